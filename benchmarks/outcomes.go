package main

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice"
)

func outcomeParts() []part {
	return []part{
		{"outcome/steady", steady().measure},
		{"outcome/spikes", spikes().measure},
		{"outcome/flood", flood().measure},
		{"outcome/overstated", overstated().measure},
		{"outcome/outage", outage().measure},
		{"outcome/churn", churn().measure},
		{"outcome/weakened", weakened().measure},
		{"outcome/tail", longTail().measure},
		{"outcome/cache", cached().measure},
	}
}

var (
	everySide = append([]side{sluiceSide}, peers...)

	throttlesColumn = column{"Throttles", "%.0f"}
	usedColumn      = column{"Quota used", "%.1f%%"}
	failedColumn    = column{"Errors to callers", "%.0f"}
)

func enter(sides []side, setup string, play func(*world, side) []float64) []entrant {
	var entrants []entrant
	for _, s := range sides {
		entrants = append(entrants, entrant{s.name, setup, func(w *world) []float64 { return play(w, s) }})
	}
	return entrants
}

// overload calls flat out for a minute at a provider that allows perSecond.
func overload(perSecond int) func(*world, side) []float64 {
	return func(w *world, s side) []float64 {
		w.provider.SetQuota("app", perSecond)
		var seen tally
		w.saturate(w.ctx, s.build(w.ctx, setup{}), 20, &seen)
		time.Sleep(time.Minute)
		throttles, used := w.usage(float64(perSecond))
		return []float64{throttles, used, seen.failures()}
	}
}

func steady() scenario {
	return scenario{
		"Steady overload",
		"The provider allows 100 calls in any second, counts each after up to 30 ms of jitter, and says how long to wait. " +
			"Here and below, every side aims at 95% of that with a burst of 1 unless stated. 20 callers call flat out for 60 s.",
		[]column{throttlesColumn, usedColumn, failedColumn},
		enter(everySide, "burst 1", overload(quota)),
	}
}

func overstated() scenario {
	return scenario{
		"A quota lower than published",
		"20 callers call flat out for 60 s. The sides are told of 100 calls a second, and the provider allows 50.",
		[]column{throttlesColumn, usedColumn, failedColumn},
		enter(everySide, "burst 1", overload(quota/2)),
	}
}

func spikes() scenario {
	withBurst := func(burst int) func(*world, side) []float64 {
		return func(w *world, s side) []float64 {
			do := s.build(w.ctx, setup{burst: burst})
			var seen tally
			for range 10 {
				for range 150 {
					w.callers.Go(func() { _ = seen.time(func() (int, error) { return do(w.ctx, w.call) }) })
				}
				time.Sleep(5*time.Second + time.Duration(w.random.Int64N(int64(time.Second))))
			}
			w.callers.Wait()
			return []float64{float64(w.provider.Stats().Throttled), seen.failures(), seen.latency(0.5), seen.latency(0.99)}
		}
	}
	return scenario{
		"Spikes",
		"150 calls arrive at once, ten times, 5 to 6 s apart. Latency is that of the calls that succeeded.",
		[]column{throttlesColumn, failedColumn, {"p50", "%.0f ms"}, {"p99", "%.0f ms"}},
		slices.Concat(enter(everySide, "burst 1", withBurst(1)), enter(everySide, "burst 50", withBurst(50))),
	}
}

func flood() scenario {
	play := func(w *world, bulk, urgent doFunc) []float64 {
		var seen tally
		w.saturate(sluice.WithPriority(w.ctx, sluice.Background), bulk, 500, new(tally))
		ctx := sluice.WithPriority(w.ctx, sluice.Critical)
		w.arrive(5, time.Minute, func() func() {
			return func() { _ = seen.time(func() (int, error) { return urgent(ctx, w.call) }) }
		})
		throttles, used := w.usage(quota)
		time.Sleep(10 * time.Second) // for the last urgent calls to finish
		return []float64{seen.latency(0.99), seen.failures(), throttles, used}
	}
	return scenario{
		"Urgent calls in a flood",
		"500 background callers call flat out for 60 s, beside 5 urgent calls a second. The provider itself takes 20 to 50 ms. " +
			"The peers' rate limiters have no priorities, so they are also shown with a fifth of the quota set aside.",
		[]column{{"Urgent p99", "%.0f ms"}, {"Urgent errors", "%.0f"}, throttlesColumn, usedColumn},
		slices.Concat(
			enter(everySide, "one limiter", func(w *world, s side) []float64 {
				do := s.build(w.ctx, setup{})
				return play(w, do, do)
			}),
			enter(peers, "two limiters", func(w *world, s side) []float64 {
				return play(w, s.build(w.ctx, setup{quota: quota * 4 / 5}), s.build(w.ctx, setup{quota: quota / 5}))
			})),
	}
}

func outage() scenario {
	withCooldown := func(cooldown time.Duration) func(*world, side) []float64 {
		return func(w *world, s side) []float64 {
			do := s.build(w.ctx, setup{cooldown: cooldown})
			var seen tally
			var mu sync.Mutex
			var lastError time.Duration
			call := func() {
				if seen.time(func() (int, error) { return do(w.ctx, w.call) }) != nil {
					mu.Lock()
					defer mu.Unlock()
					lastError = w.now()
				}
			}
			next := func() func() { return call }
			length := 20*time.Second + time.Duration(w.random.Int64N(int64(70*time.Second)))
			w.arrive(50, 5*time.Second, next)
			w.provider.SetDown(true)
			w.arrive(50, length, next)
			w.provider.SetDown(false)
			mended := w.now()
			w.arrive(50, 70*time.Second, next)
			w.callers.Wait()
			return []float64{float64(w.provider.Stats().Failed), max(lastError-mended, 0).Seconds(), seen.failures()}
		}
	}
	withBreakers := []side{sluiceSide, {"failsafe-go", newFailsafe}, {"glue", newGlue}}
	return scenario{
		"An outage",
		"50 calls arrive each second, and the provider fails for 20 to 90 s. Recovery runs from its return to the last error. " +
			"Breakers open after 20 failures. By default sluice probes after 1 s, doubling up to 30 s, and the others after 60 s. " +
			"x/time and uber ratelimit have no breaker and no retries.",
		[]column{{"Calls wasted", "%.0f"}, {"Recovery", "%.1f s"}, failedColumn},
		slices.Concat(enter(everySide, "default cooldown", withCooldown(0)), enter(withBreakers, "cooldown 5 s", withCooldown(5*time.Second))),
	}
}

const firstFleet = 3

func churn() scenario {
	const lag, phase = 2 * time.Second, 20 * time.Second
	sizes := []int{firstFleet, 8, 4}
	sizeAt := func(at time.Duration) int { return sizes[min(int(max(at, 0)/phase), len(sizes)-1)] }
	withDelay := func(delay time.Duration) func(*world, side) []float64 {
		return func(w *world, s side) []float64 {
			var seen tally
			var stops []context.CancelFunc
			for step, size := range sizes {
				for rank := len(stops) + 1; rank <= size; rank++ {
					ctx, stop := context.WithCancel(w.ctx)
					stops = append(stops, stop)
					do := s.build(ctx, setup{fleet: func() sluice.Fleet {
						listed := sizeAt(w.now() - lag)
						if rank > listed {
							return sluice.Fleet{Size: listed + 1}
						}
						return sluice.Fleet{Size: listed, Rank: rank}
					}})
					time.AfterFunc(delay*time.Duration(min(step, 1)), func() { w.saturate(ctx, do, 4, &seen) })
				}
				for _, stop := range stops[size:] {
					stop()
				}
				time.Sleep(phase)
			}
			throttles, used := w.usage(quota)
			return []float64{throttles, used}
		}
	}
	return scenario{
		"Fleet churn",
		"3 instances grow to 8 and shrink to 4, 20 s each, at full load. All poll a count that is 2 s late, and the peers divide their rate by it. " +
			"sluice has a Settle of 3 s, so the peers are also shown with newcomers that sleep as long.",
		[]column{throttlesColumn, usedColumn},
		slices.Concat(enter(everySide, "polled count", withDelay(0)), enter(peers, "newcomers sleep", withDelay(settle))),
	}
}

func cached() scenario {
	keys := keyNames(300)
	var entrants []entrant
	for _, s := range cacheSides {
		entrants = append(entrants, entrant{s.name, "TTL 10 s", func(w *world) []float64 {
			get := s.build(w.ctx, cacheSetup{setup: setup{cooldown: 5 * time.Second}, ttl: 10 * time.Second, staleFor: time.Hour, load: w.call})
			popular := rand.NewZipf(w.random, 1.1, 1, uint64(len(keys)-1))
			var mu sync.Mutex
			var oldest float64
			read := func(seen *tally) func() func() {
				return func() func() {
					key := keys[popular.Uint64()]
					return func() {
						_ = seen.time(func() (int, error) {
							loadedAt, err := get(w.ctx, key)
							mu.Lock()
							defer mu.Unlock()
							if err == nil {
								oldest = math.Max(oldest, w.now().Seconds()-float64(loadedAt)/1000)
							}
							return loadedAt, err
						})
					}
				}
			}
			var healthy, down tally
			w.arrive(300, 20*time.Second, read(new(tally)))
			warmUp := w.provider.Stats().Calls()
			w.arrive(300, 40*time.Second, read(&healthy))
			w.callers.Wait()
			values := []float64{float64(w.provider.Stats().Calls() - warmUp), healthy.latency(0.99), oldest}
			w.provider.SetDown(true)
			w.arrive(300, 30*time.Second, read(&down))
			w.callers.Wait()
			return append(values, float64(w.provider.Stats().Failed), down.latency(0.99), down.failures())
		}})
	}
	return scenario{
		"A cache through an outage",
		"300 reads a second over 300 keys of Zipf popularity: 20 s to warm up, 40 s healthy, and then 30 s of outage. " +
			"Values may be served stale for an hour. The peers load through the glue, and all breakers cool down for 5 s.",
		[]column{
			{"Healthy: provider calls", "%.0f"}, {"Healthy: p99", "%.0f ms"}, {"Healthy: oldest answer", "%.0f s"},
			{"Outage: calls wasted", "%.0f"}, {"Outage: p99", "%.0f ms"}, {"Outage: errors", "%.0f"},
		},
		entrants,
	}
}
