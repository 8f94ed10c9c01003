package test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

func shareOf(g *sluice.Guard) float64 { return g.Stats().Limits[0].Share }

type discoverFunc = func(context.Context) (sluice.Fleet, error)

// A scriptedDiscovery answers as the test tells it to.
type scriptedDiscovery struct{ answer atomic.Pointer[discoverFunc] }

func answering(size int) *scriptedDiscovery {
	d := &scriptedDiscovery{}
	d.report(size)
	return d
}

func (d *scriptedDiscovery) set(answer discoverFunc) { d.answer.Store(&answer) }

func (d *scriptedDiscovery) report(size int) {
	d.set(func(context.Context) (sluice.Fleet, error) { return sluice.Fleet{Size: size}, nil })
}

func (d *scriptedDiscovery) breakWith(outage func(context.Context) error) {
	d.set(func(ctx context.Context) (sluice.Fleet, error) { return sluice.Fleet{Size: 1}, outage(ctx) })
}

// partition has a floor of 2, polls each second and settles in 6.
func (d *scriptedDiscovery) partition() sluice.Partition {
	return sluice.Partition{
		Instances: 2, Interval: time.Second, Settle: 6 * time.Second,
		Discover: func(ctx context.Context) (sluice.Fleet, error) { return (*d.answer.Load())(ctx) },
	}
}

func TestPartitionStaticFleetsAreNeverThrottled(t *testing.T) {
	for name, c := range map[string]struct {
		limit     sluice.Limit
		instances int
		ranked    bool
		perSecond float64
	}{
		"no ranks drop the remainder": {sluice.Limit{Quota: 20}, 3, false, 18 * 0.8},
		"ranks share it out":          {sluice.Limit{Quota: 20}, 3, true, 20 * 0.8},
		"bursts are divided":          {sluice.Limit{Quota: 21, Burst: 21}, 3, false, 21 * 0.8},
		"fixed":                       {sluice.Limit{Quota: 21, Burst: 21, Kind: sluice.Fixed}, 3, true, 21 * 0.8},
		"bucket":                      {sluice.Limit{Quota: 20, Burst: 7, Kind: sluice.Bucket}, 3, false, 20 * 0.8},
		"five share two a second":     {sluice.Limit{Quota: 2}, 5, true, 2 * 0.8 / 1.05},
		"turns in fixed windows":      {sluice.Limit{Quota: 2, Kind: sluice.Fixed}, 5, true, 2 * 0.8 / 1.05},
		"turns at a leaky bucket":     {sluice.Limit{Quota: 4, Kind: sluice.Bucket}, 3, true, 4 * 0.8 / 1.05},
		"turns at a small bucket":     {sluice.Limit{Quota: 4, Burst: 2, Kind: sluice.Bucket}, 5, true, 4 * 0.8 / 1.05},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := c.limit
				l.Per = time.Second
				p := sluicetest.NewProvider(sluicetest.ProviderConfig{Jitter: 45 * time.Millisecond, Limits: []sluice.Limit{l}})
				for i := range c.instances {
					partition := sluice.Partition{Instances: c.instances}
					if c.ranked {
						partition.Rank = i + 1
					}
					g := newGuard(t, sluice.Config{Limits: []sluice.Limit{l}, Partition: partition})
					assert.False(t, g.Stats().Fleet.Weakened)
					defer flood(3, func(ctx context.Context) error { return send(ctx, g, p, sluice.Call{}) })()
				}
				time.Sleep(5 * time.Second)
				rate, _ := providerOver(p, 30*time.Second)
				t.Logf("%.2f/s, %d throttles", rate, p.Stats().Throttled)
				assert.Zero(t, p.Stats().Throttled)
				assert.InEpsilon(t, c.perSecond, rate, 0.03)
			})
		})
	}
}

func TestPartitionRanksStaggerTheirCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sent timeline
		for rank := 1; rank <= 4; rank++ {
			g := newGuard(t, sluice.Config{Limits: perSecond(20), Utilization: 1, Partition: sluice.Partition{Instances: 4, Rank: rank}})
			defer markPermits(g, 2, &sent)()
		}
		time.Sleep(5 * time.Second)
		times := sent.all()[8:]
		for i := range times[1:] {
			assert.InDelta(t, 50*time.Millisecond, times[i+1].Sub(times[i]), float64(time.Millisecond))
		}
	})
}

func TestPartitionSmallSharesWithoutRanksKeepTheAverage(t *testing.T) {
	for _, limit := range []sluice.Limit{{Quota: 2}, {Quota: 10, Kind: sluice.Bucket}} {
		synctest.Test(t, func(t *testing.T) {
			limit.Per = time.Second
			g := newGuard(t, sluice.Config{Limits: []sluice.Limit{limit}, Partition: sluice.Partition{Instances: 5}})
			assert.True(t, g.Stats().Fleet.Weakened)
			var sent timeline
			defer markPermits(g, 2, &sent)()
			time.Sleep(100 * time.Second)
			assert.InDelta(t, limit.Quota*80/5, len(sent.all()), 1)
		})
	}
}

func TestPartitionRefusesABadConfig(t *testing.T) {
	for want, p := range map[string]sluice.Partition{
		"Partition.Instances is -1": {Instances: -1},
		"Partition.Rank is -1":      {Rank: -1},
		"Partition.Rank is 4":       {Instances: 3, Rank: 4},
		"Partition.Interval is -1s": {Interval: -time.Second},
		"Partition.Settle is -1s":   {Settle: -time.Second},
		"Partition.Settle is 1s":    {Settle: time.Second, Interval: time.Minute},
	} {
		_, err := sluice.New(sluice.Config{Partition: p})
		assert.ErrorContains(t, err, want)
	}
}

func TestDiscoveryShrinksAtOnceAndGrowsLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, events := answering(1), new(sluicetest.Recorder)
		g := newGuard(t, sluice.Config{Limits: perSecond(100), Partition: d.partition(), OnEvent: events.OnEvent})
		assert.True(t, g.Ready(), "the fleet is within the floor")
		assert.EqualValues(t, 50, shareOf(g))
		time.Sleep(time.Millisecond)
		d.report(10)
		time.Sleep(time.Second)
		assert.EqualValues(t, 10, shareOf(g))
		d.report(4)
		time.Sleep(time.Second + 7248*time.Millisecond)
		assert.Equal(t, sluice.FleetStats{Size: 4, Divisor: 10, Ready: true}, g.Stats().Fleet)
		time.Sleep(time.Millisecond)
		assert.EqualValues(t, 25, shareOf(g))
		assert.Equal(t, []sluice.Fleet{{Size: 1}, {Size: 10}, {Size: 4}}, fleetChanges(events))
		require.NoError(t, g.Close())
		assert.False(t, g.Ready())
	})
}

func TestDiscoveryJoinerSettlesAndStartsEmpty(t *testing.T) {
	for _, by := range []sluice.By{0, sluice.ByAccount} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			g := newGuard(t, sluice.Config{
				Limits: []sluice.Limit{{Quota: 100, Per: time.Second, Burst: 100, By: by}}, Partition: answering(4).partition(),
			})
			e := errorOf(t, g.Wait(t.Context(), sluice.Call{MaxWait: time.Second}))
			assert.InDelta(t, 6, e.RetryAfter.Seconds(), 0.051)
			var sent timeline
			defer markPermits(g, 30, &sent)()
			time.Sleep(6*time.Second - 1)
			assert.False(t, g.Ready())
			time.Sleep(time.Nanosecond)
			assert.True(t, g.Ready())
			time.Sleep(time.Second)
			assert.Equal(t, 6050*time.Millisecond, sent.all()[0].Sub(began))
			assert.Equal(t, 1, sent.peak(49*time.Millisecond))
		})
	}
}

func TestDiscoveryThatBreaksKeepsTheLastCount(t *testing.T) {
	answer := func(f sluice.Fleet) discoverFunc {
		return func(context.Context) (sluice.Fleet, error) { return f, nil }
	}
	for want, broken := range map[string]discoverFunc{
		"no such host":      func(ctx context.Context) (sluice.Fleet, error) { return sluice.Fleet{Size: 1}, discoveryFails(ctx) },
		"deadline exceeded": func(ctx context.Context) (sluice.Fleet, error) { return sluice.Fleet{Size: 1}, discoveryHangs(ctx) },
		"Discover panicked": func(context.Context) (sluice.Fleet, error) { panic("oops") },
		"got size 0":        answer(sluice.Fleet{}),
		"got size 1000001":  answer(sluice.Fleet{Size: 1_000_001}),
		"rank -1":           answer(sluice.Fleet{Size: 1, Rank: -1}),
	} {
		t.Run(want, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d, events := answering(5), new(sluicetest.Recorder)
				g := newGuard(t, sluice.Config{Limits: perSecond(100), Partition: d.partition(), OnEvent: events.OnEvent})
				time.Sleep(10 * time.Second)
				d.set(broken)
				time.Sleep(time.Minute)
				assert.Equal(t, sluice.FleetStats{Size: 5, Divisor: 5, Ready: true, Failing: true}, g.Stats().Fleet)
				assert.Contains(t, faultText(events), want)
				d.report(10)
				time.Sleep(4 * time.Second)
				assert.Equal(t, sluice.FleetStats{Size: 10, Divisor: 10, Ready: true}, g.Stats().Fleet)
			})
		})
	}
}

func TestDiscoveryMustAnswerBeforeAnythingIsSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, began := answering(1), time.Now()
		d.breakWith(discoveryHangs)
		g := newGuard(t, sluice.Config{Limits: perSecond(100), Partition: d.partition()})
		assert.Equal(t, 250*time.Millisecond, time.Since(began))
		assert.Equal(t, "Settle", errorOf(t, g.Wait(t.Context(), sluice.Call{})).Limit)
		assert.False(t, g.Ready())
		time.AfterFunc(10*time.Second, func() { d.report(2) })
		assert.NoError(t, g.Wait(t.Context(), sluice.Call{}))
	})
}

func TestDiscoveryOutageDoesNotCountTowardsSettling(t *testing.T) {
	for _, outage := range []func(context.Context) error{discoveryFails, discoveryHangs} {
		synctest.Test(t, func(t *testing.T) {
			d := answering(5)
			g := newGuard(t, sluice.Config{Partition: d.partition()})
			time.Sleep(1500 * time.Millisecond)
			d.breakWith(outage) // from the poll at 2 s to that at 12 s
			time.Sleep(10 * time.Second)
			d.report(5)
			assert.NoError(t, g.Wait(t.Context(), sluice.Call{}))
			assert.Equal(t, "00:00:16", time.Now().UTC().Format(time.TimeOnly))
		})
	}
}

func TestDiscoveryThatIgnoresItsContextIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, release := answering(1), make(chan struct{})
		defer close(release)
		var calls atomic.Int64
		d.breakWith(func(context.Context) error { calls.Add(1); <-release; return nil })
		g := newGuard(t, sluice.Config{Partition: d.partition()})
		time.Sleep(time.Minute)
		assert.EqualValues(t, 4, calls.Load())
		closing := time.Now()
		assert.NoError(t, g.Close())
		assert.Equal(t, 5*time.Second, time.Since(closing))
	})
}
