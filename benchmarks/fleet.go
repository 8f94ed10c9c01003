package main

import (
	"fmt"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

const (
	fleetSize    = 5
	offered      = 200 // calls a second, by the whole fleet
	fleetMaxWait = 500 * time.Millisecond
)

// fleetEffort holds the times of one run. After the warm-up the window has three
// spans: before an outage, during it and after it.
type fleetEffort struct {
	warmUp, before, outage, after time.Duration
	poll                          time.Duration // of gossip and discovery, or zero for their defaults
}

var (
	fullFleet  = fleetEffort{warmUp: 3 * time.Second, before: 2 * time.Second, outage: 3 * time.Second, after: 5 * time.Second}
	quickFleet = fleetEffort{before: 200 * time.Millisecond, outage: 100 * time.Millisecond, after: 100 * time.Millisecond, poll: 50 * time.Millisecond}
)

func (e fleetEffort) window() time.Duration { return e.before + e.outage + e.after }

func fleetParts() []part { return []part{{"fleet/use", useOfQuota}, {"fleet/cost", costBesideRedis}} }

// outageOf says what is stopped in mid-run.
type outageOf int

const (
	nothing outageOf = iota
	redisServer
	idlePeer
)

type fleetScenario struct {
	name  string
	busy  int // the members that share the load
	stops outageOf
	sides []fleetSide
}

var fleetScenarios = []fleetScenario{
	{"all load on one", 1, nothing, []fleetSide{borrowing, redisRate, notBorrowing}},
	{"even load", fleetSize, nothing, []fleetSide{borrowing, redisRate, notBorrowing}},
	{"all on one, Redis stopped", 1, redisServer, []fleetSide{borrowing, redisRate}},
	{"all on one, an idle peer killed", 1, idlePeer, []fleetSide{borrowing, redisRate}},
}

func useOfQuota(t *testing.T, e effort) table {
	result := table{
		title: "A fleet of real processes",
		method: fmt.Sprintf("%d processes call a provider on loopback that allows %d calls in any second, and every side aims at %v%% of that. "+
			"%d calls a second arrive at random, wait up to %v and are not retried. "+
			"redis_rate has a burst of %d, waits for RetryAfter, and refuses a call if it cannot reach Redis. "+
			"Real time; one run of %v after a warm-up of %v, whose throttles count too. "+
			"What is stopped is killed %v into the run, and started again at the same address %v later.",
			fleetSize, quota, 100*utilization, offered, fleetMaxWait, redisBurst, e.fleet.window(), e.fleet.warmUp, e.fleet.before, e.fleet.outage),
		header:  []string{"Set-up", "Side", "Quota used", "Used while stopped", "Throttles"},
		skipped: whyNoRedis(),
	}
	if result.skipped != "" {
		return result
	}
	for _, s := range fleetScenarios {
		for _, side := range s.sides {
			cells := []string{"n/a: it uses no Redis", "", ""}
			if s.stops != redisServer || side == redisRate {
				cells = s.play(t, side, e.fleet)
			}
			result.rows = append(result.rows, append([]string{s.name, string(side)}, cells...))
		}
	}
	return result
}

// play runs a new provider and a new fleet, and returns the measured cells of a row.
func (s fleetScenario) play(t *testing.T, side fleetSide, e fleetEffort) []string {
	provider := sluicetest.NewProvider(sluicetest.ProviderConfig{Limits: []sluice.Limit{{Name: "app", Quota: quota, Per: time.Second}}})
	server := httptest.NewServer(provider)
	defer server.Close()

	addrs := freeAddrs(t, 1+fleetSize)
	cfg := memberConfig{Side: side, Provider: server.URL, Redis: addrs[0], Fleet: newGossipFleet(addrs[1:], e.poll)}
	var victim *process
	if side == redisRate {
		redis := startRedis(t, cfg.Redis)
		defer redis.stop(t)
		if s.stops == redisServer {
			victim = redis
		}
	}
	members := make([]*process, fleetSize)
	for cfg.Index = range members {
		members[cfg.Index] = startMember(t, cfg)
		defer members[cfg.Index].stop(t)
	}
	if s.stops == idlePeer {
		victim = members[fleetSize-1]
	}
	for _, m := range members {
		m.awaitReady(t)
	}
	for _, m := range members[:s.busy] {
		m.tell(t, fmt.Sprint(offered/s.busy))
	}

	time.Sleep(e.warmUp)
	began, whileStopped := readMeter(provider), ""
	if victim == nil {
		time.Sleep(e.window())
	} else {
		time.Sleep(e.before)
		victim.stop(t)
		stopped := readMeter(provider)
		time.Sleep(e.outage)
		whileStopped = readMeter(provider).usedSince(stopped)
		victim.start(t)
		time.Sleep(e.after)
	}
	ended := readMeter(provider)
	if victim != nil {
		victim.awaitReady(t) // or the row would not show what it says
	}
	return []string{ended.usedSince(began), whileStopped, fmt.Sprint(ended.Throttled)}
}

// A reading is the provider's counts at one moment.
type reading struct {
	sluicetest.ProviderStats
	at time.Time
}

func readMeter(p *sluicetest.Provider) reading { return reading{p.Stats(), time.Now()} }

func (r reading) usedSince(earlier reading) string {
	return fmt.Sprintf("%.1f%%", 100*float64(r.Served-earlier.Served)/quota/r.at.Sub(earlier.at).Seconds())
}
