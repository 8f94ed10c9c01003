package main

import (
	"context"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

// A scenario's durations, and its results, are in simulated time.
type scenario struct {
	speed          int // simulated seconds in a real one
	warmUp, length time.Duration
	// jitter is added to the machine's own delays, which speed magnifies.
	jitter time.Duration
}

func (s scenario) real(d time.Duration) time.Duration      { return d / time.Duration(s.speed) }
func (s scenario) simulated(d time.Duration) time.Duration { return d * time.Duration(s.speed) }

type result struct {
	planned, mean             float64
	peak, throttles, failures int
	oldestHot, oldestCold     time.Duration
}

// run reads every offer once a second while the strategy keeps them fresh.
func (s scenario) run(how strategy) (result, error) {
	plan, err := how.plan()
	if err != nil {
		return result{}, err
	}
	second := s.real(time.Second)
	api := sluicetest.NewProvider(sluicetest.ProviderConfig{
		Limits:  []sluice.Limit{{Name: "app", Quota: quota, Per: second}},
		Jitter:  s.real(s.jitter),
		Latency: second / 10,
	})
	g, err := sluice.New(sluice.Config{
		Limits:      []sluice.Limit{{Name: "app", Quota: quota, Per: second}},
		Utilization: sluice.Auto,
		MaxWait:     s.real(5 * time.Minute),
	})
	if err != nil {
		return result{}, err
	}
	defer g.Close()
	cache, err := s.watch(g, api, how)
	if err != nil {
		return result{}, err
	}

	r := result{planned: plan.Rate}
	ids := offerIDs()
	readFor := func(d time.Duration) (oldestHot, oldestCold time.Duration) {
		for end := time.Now().Add(s.real(d)); time.Now().Before(end); time.Sleep(second) {
			found, _ := cache.GetMany(context.Background(), ids) // what failed is missing
			r.failures += len(ids) - len(found)
			now := time.Now()
			for id, read := range found {
				if age := s.simulated(now.Sub(read.Value.fetched)); id < hotOffers {
					oldestHot = max(oldestHot, age)
				} else {
					oldestCold = max(oldestCold, age)
				}
			}
		}
		return oldestHot, oldestCold
	}
	readFor(s.warmUp)
	before, start := api.Stats(), time.Now()
	r.oldestHot, r.oldestCold = readFor(s.length)
	after := api.Stats()

	r.mean = float64(after.Calls()-before.Calls()) / s.simulated(time.Since(start)).Seconds()
	r.peak, r.throttles = after.Peak["app"], after.Throttled
	return r, nil
}
