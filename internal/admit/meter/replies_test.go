package meter

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func autoMeter(kind Kind, units, burst int64) *Meter {
	m := new(Meter)
	m.Follow(instant(0), NewRule(Quota{
		Kind: kind, Units: units, Burst: burst, Per: time.Second, Location: time.UTC, Utilization: DefaultUtilization, Auto: true,
	}, Member{Size: 1}))
	return m
}

func instant(mono time.Duration) Now { return Now{Mono: mono, Wall: earliestTrueTime + int64(mono)} }

type trip struct {
	Estimate
	units                  int64
	sent, arrives, returns time.Duration
}

// Each call takes 20 ms each way at least, and some are held up for far longer than the fixed headroom.
func TestNoDelayOnTheWayOutExceedsTheQuota(t *testing.T) {
	const quota, burst, step = 30, 12, 2 * time.Millisecond
	for seed := range uint64(30) {
		r, kind := rand.New(rand.NewPCG(seed, 0)), Kind(seed%3)
		m := autoMeter(kind, quota, burst)
		var out, all []*trip
		for at, cost := step, int64(1); at < 20*time.Second; at += step {
			now := instant(at)
			out = slices.DeleteFunc(out, func(c *trip) bool {
				if c.returns > at {
					return false
				}
				m.Amend(now, instant(c.sent), &c.Estimate, c.flight.units, c.units)
				m.Land(now, &c.Estimate, c.sent, r.IntN(20) > 0)
				m.Close(&c.Estimate)
				return true
			})
			for m.ReadyAt(now, cost, 0) <= at {
				c := &trip{units: 1 + r.Int64N(cost), sent: at, arrives: at + 20*time.Millisecond}
				if r.IntN(10) == 0 {
					c.arrives += time.Duration(r.Int64N(int64(2 * time.Second)))
				}
				c.returns = c.arrives + 20*time.Millisecond
				m.Launch(now, &c.Estimate, cost)
				m.Open(&c.Estimate)
				out, all, cost = append(out, c), append(all, c), 1+r.Int64N(3)
			}
		}
		require.Greater(t, len(all), 150)
		slices.SortFunc(all, func(a, b *trip) int { return int(a.arrives/time.Microsecond - b.arrives/time.Microsecond) })
		for i, first := range all {
			var units int64
			for _, last := range all[i:] {
				units += last.units
				apart := last.arrives - first.arrives
				over := [...]bool{
					Sliding:  apart < time.Second && units > quota,
					Bucketed: float64(units) > burst+quota*apart.Seconds()+1e-6,
					Fixed:    first.arrives/time.Second == last.arrives/time.Second && units > quota,
				}[kind]
				if over {
					require.Failf(t, "over the quota", "seed %d: %d units in the %v from %v", seed, units, apart, first.arrives)
				}
			}
		}
	}
}

func TestRoomComesFromBlindAndAnsweredCallsInOrder(t *testing.T) {
	const ms = time.Millisecond
	m := autoMeter(Sliding, 4, 4)
	var calls [3]Estimate
	m.Charge(instant(0), 1)
	for i := range calls {
		m.Launch(instant(0), &calls[i], 1)
	}
	m.Land(instant(100*ms), &calls[0], 0, true)
	m.Land(instant(400*ms), &calls[1], 0, true)
	for cost, want := range map[int64]time.Duration{1: 1100 * ms, 2: 1250 * ms, 3: 1400 * ms, 4: 1500 * ms} {
		assert.InDelta(t, want, m.ReadyAt(instant(500*ms), cost, 0), float64(3*ms), "cost %d", cost)
		assert.Equal(t, cost == 4, m.NeedsReply(instant(500*ms), cost))
	}

	restored := autoMeter(Sliding, 4, 4)
	restored.Restore(instant(500*ms), m.Save(instant(500*ms)), Lease{})
	assert.EqualValues(t, 4, restored.Outstanding(instant(time.Second)), "a call that is out is saved too")
}

func TestCreditIsEarnedByManyRepliesThatAreAlike(t *testing.T) {
	const ms = time.Millisecond
	credit := func(replies int, trips ...time.Duration) time.Duration {
		m := autoMeter(Sliding, 100, 1)
		for i := range replies {
			m.Trips().add(time.Duration(i)*10*ms, trips[i%len(trips)], true, m.rule)
		}
		return m.Trips().credit
	}
	assert.Equal(t, 170*ms, credit(1000, 200*ms))
	assert.Zero(t, credit(20, 200*ms))
	assert.Zero(t, credit(1000, 20*ms, 200*ms))
}
