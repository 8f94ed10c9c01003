package test

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

func TestAutoUsesTheQuotaOnEveryNetwork(t *testing.T) {
	sliding := perSecond(100)[0]
	with := func(kind sluice.Kind, quota, burst int) sluice.Limit {
		return sluice.Limit{Name: "app", Quota: quota, Per: time.Second, Kind: kind, Burst: burst}
	}
	someSlow := func(r *rand.Rand, elapsed time.Duration) (out, back time.Duration) {
		if out, back = regional(r, elapsed); r.IntN(5) == 0 {
			back += 3 * time.Second
		}
		return out, back
	}
	for _, row := range []struct {
		name    string
		limit   sluice.Limit
		network network
		least   float64
		extra   bool // it runs only with -all
	}{
		{"near", sliding, near, 98, false},
		{"far", sliding, far, 95, false},
		{"jitter", sliding, jittery, 94, false},
		{"stalls", sliding, stalling, 94, false},
		{"freezes", sliding, freezing(5*time.Second, 600*ms), 91, false},
		{"slow replies", sliding, slowReplies, 78, false},
		{"frozen from the start", sliding, freezing(0, 600*ms), 91, true},
		{"long freezes", sliding, freezing(5*time.Second, 3*time.Second), 78, true},
		{"jitter both ways", sliding, delays(ms, 45*ms, ms, 45*ms), 93, true},
		{"a fifth of the replies slow", sliding, someSlow, 78, true},
		{"a burst, freezes", with(sluice.Sliding, 100, 50), freezing(5*time.Second, 600*ms), 91, true},
		{"5 a second, jitter", with(sluice.Sliding, 5, 1), jittery, 94, false},
		{"1 a second, far", with(sluice.Sliding, 1, 1), far, 82, false},
		{"fixed, far", with(sluice.Fixed, 100, 1), far, 94, true},
		{"fixed, freezes", with(sluice.Fixed, 100, 20), freezing(5*time.Second, 600*ms), 91, false},
		{"bucket, jitter", with(sluice.Bucket, 100, 10), jittery, 98, true},
		{"bucket, freezes", with(sluice.Bucket, 100, 10), freezing(5*time.Second, 600*ms), 94, false},
		{"bucket, stalls", with(sluice.Bucket, 100, 10), stalling, 98, true},
		{"a bucket of one, jitter", with(sluice.Bucket, 2, 1), jittery, 92, false},
		{"a bucket too shallow for the round trip", with(sluice.Bucket, 100, 5), far, 77, false},
	} {
		if row.extra && !*all {
			continue
		}
		t.Run(row.name, func(t *testing.T) {
			least, runs := 200.0, uint64(1)
			if *all {
				runs = uint64(*seeds / 4)
			}
			for seed := range runs {
				synctest.Test(t, func(t *testing.T) {
					l := newLink(row.network, seed, row.limit)
					defer flood(min(400, 4*row.limit.Quota), l.through(autoGuard(t, row.limit), sluice.Call{}))()
					least = min(least, 100*l.usedDuring(spanOf(30*time.Second, 5*time.Minute))/float64(row.limit.Quota))
					assert.Zero(t, l.Stats().Throttled, "seed %d", seed)
				})
			}
			t.Logf("%.1f%% used, in the worst of %d runs", least, runs)
			assert.GreaterOrEqual(t, least, row.least)
		})
	}
}

func TestAutoFollowsTheNetworkAndStatsGiveTheHeadroom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, g := newLink(near, 1, perSecond(40)...), autoGuard(t, perSecond(40)...)
		assert.InDelta(t, 0.2, g.Stats().Limits[0].Headroom, 0, "before any reply")
		defer flood(100, l.through(g, sluice.Call{}))()
		for _, step := range []struct {
			network  network
			headroom float64
		}{{near, 0.007}, {slowReplies, 0.2}, {far, 0.038}} {
			l.reroute(step.network)
			time.Sleep(20 * time.Second)
			used, s := l.usedDuring(10*time.Second), g.Stats().Limits[0]
			assert.InDelta(t, step.headroom, s.Headroom, 0.003)
			assert.InDelta(t, 40*(1-s.Headroom), s.Rate, 0.01)
			assert.InDelta(t, s.Rate, used, 1)
		}
		assert.Zero(t, l.Stats().Throttled)
		assert.InDelta(t, 0.1, newGuard(t, sluice.Config{Limits: perSecond(1), Utilization: 0.9}).Stats().Limits[0].Headroom, 0)
	})
}

func TestAutoFallsBackWhereItWouldUseLessThanTheDefault(t *testing.T) {
	slowBy := func(oneIn int, by time.Duration) network {
		return func(r *rand.Rand, elapsed time.Duration) (out, back time.Duration) {
			if out, back = near(r, elapsed); r.IntN(oneIn) == 0 {
				back += by
			}
			return out, back
		}
	}
	bucket := sluice.Limit{Name: "app", Quota: 10, Per: time.Second, Kind: sluice.Bucket}
	for name, row := range map[string]struct {
		limit   sluice.Limit
		network network
	}{
		"replies that take long to show it": {bucket, slowBy(1, 20*time.Second)},
		"rare slow replies":                 {bucket, slowBy(50, 3*time.Second)},
		"timeouts":                          {perSecond(10)[0], slowBy(8, 5*time.Second)},
	} {
		synctest.Test(t, func(t *testing.T) {
			l := newLink(near, 1, row.limit)
			g := newGuard(t, sluice.Config{Limits: []sluice.Limit{row.limit}, Utilization: sluice.Auto, Retry: sluice.RetryConfig{Attempts: 1}})
			defer flood(200, func(ctx context.Context) error {
				return do(ctx, g, sluice.Call{}, func(context.Context) error {
					if began := time.Now(); l.call(sluice.Call{}) != nil || time.Since(began).Truncate(time.Second) == 5*time.Second {
						return context.DeadlineExceeded
					}
					return nil
				})
			})()
			time.Sleep(20 * time.Second)
			l.reroute(row.network)
			assert.Greater(t, l.usedDuring(5*time.Minute), 7.3, name)
			l.reroute(near)
			time.Sleep(9 * time.Minute)
			assert.Greater(t, l.usedDuring(10*time.Second), 9.0, name)
		})
	}
}

func TestAThrottleEndsAutosCredit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, g := newLink(far, 1, perSecond(20)...), autoGuard(t, perSecond(20)...)
		defer flood(30, l.through(g, sluice.Call{}))()
		time.Sleep(20 * time.Second)
		require.Less(t, g.Stats().Limits[0].Headroom, 0.05)
		require.Error(t, do(t.Context(), g, sluice.Call{Attempts: 1}, failWith(sluice.Throttled(nil, ms))))
		time.Sleep(20 * time.Second)
		assert.Greater(t, g.Stats().Limits[0].Headroom, 0.17)
	})
}

func TestAutoKeepsTheFixedHeadroomForCallsWithNoReply(t *testing.T) {
	for _, kind := range []sluice.Kind{sluice.Sliding, sluice.Fixed, sluice.Bucket} {
		for name, act := range map[string]func(context.Context, *sluice.Guard) error{
			"Wait": func(ctx context.Context, g *sluice.Guard) error { return g.Wait(ctx, sluice.Call{}) },
			"a refused connection": func(ctx context.Context, g *sluice.Guard) error {
				return do(ctx, g, sluice.Call{Attempts: 1}, failWith(errDown))
			},
		} {
			if kind == sluice.Fixed && name != "Wait" { // whose headroom is only at the end of a window
				continue
			}
			synctest.Test(t, func(t *testing.T) {
				g := newGuard(t, sluice.Config{
					Limits: []sluice.Limit{{Quota: 20, Per: time.Second, Kind: kind}}, Utilization: sluice.Auto, Breaker: sluice.BreakerConfig{Failures: 1 << 20},
				})
				defer flood(3, func(ctx context.Context) error { return act(ctx, g) })()
				time.Sleep(20 * time.Second)
				assert.InDelta(t, 16*20, g.Stats().Admitted, 20, "%v, %s", kind, name)
			})
		}
	}
}

func TestAutoCountsACallUntilItsReplyButNotForEver(t *testing.T) {
	for name, row := range map[string]struct {
		attempt    func(context.Context, *sluice.Guard) error
		next       time.Duration
		unanswered bool
	}{
		"a reply":           {func(context.Context, *sluice.Guard) error { time.Sleep(700 * ms); return nil }, 1700 * ms, false},
		"an error in reply": {func(context.Context, *sluice.Guard) error { time.Sleep(100 * ms); return sluice.ErrNotFound }, 1100 * ms, false},
		"no reply":          {func(context.Context, *sluice.Guard) error { time.Sleep(100 * ms); return errDown }, 1250 * ms, true},
		"a late failure":    {func(context.Context, *sluice.Guard) error { time.Sleep(2 * time.Second); return errDown }, 3 * time.Second, true},
		"a hang":            {func(context.Context, *sluice.Guard) error { time.Sleep(time.Minute); return nil }, 6 * time.Second, true},
		"nothing sent":      {func(context.Context, *sluice.Guard) error { return sluice.NotSent(errDown) }, 0, false},
		"headers, then a long body": {func(ctx context.Context, g *sluice.Guard) error {
			time.Sleep(100 * ms)
			g.Replied(ctx)
			time.Sleep(time.Minute)
			return nil
		}, 1100 * ms, false},
		"another guard's headers": {func(ctx context.Context, _ *sluice.Guard) error {
			inner := autoGuard(t, perSecond(1)...)
			defer inner.Close()
			defer time.Sleep(700 * ms)
			return do(ctx, inner, sluice.Call{}, func(ctx context.Context) error { inner.Replied(ctx); return nil })
		}, 1700 * ms, false},
	} {
		for _, kind := range []sluice.Kind{sluice.Sliding, sluice.Bucket} {
			synctest.Test(t, func(t *testing.T) {
				g := autoGuard(t, sluice.Limit{Quota: 1, Per: time.Second, Kind: kind})
				go do(t.Context(), g, sluice.Call{Attempts: 1}, func(ctx context.Context) error { return row.attempt(ctx, g) }) //nolint:errcheck // some fail
				synctest.Wait()
				took, most := timeToLeave(t, g, sluice.Call{}), row.next+15*ms
				if kind == sluice.Bucket && row.unanswered { // its headroom is in the refill, which begins only then
					most += 250 * ms
				}
				assert.True(t, row.next-15*ms <= took && took <= most, "%s, %v: %v", name, kind, took)
				time.Sleep(time.Minute)
			})
		}
	}
}

func TestAutoLetsAFixedWindowEndOnTheClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := autoGuard(t, sluice.Limit{Quota: 60, Per: time.Minute, Burst: 60, Kind: sluice.Fixed})
		time.Sleep(50 * time.Second)
		for range 60 {
			require.NoError(t, do(t.Context(), g, sluice.Call{}, succeed))
		}
		assert.Equal(t, 11*time.Second, timeToLeave(t, g, sluice.Call{}), "a second is left for the clocks to differ by")
	})
}

func TestAutoCountsCorrectedUnits(t *testing.T) {
	measure := func(kind sluice.Kind, n network, utilization float64) (used float64) {
		synctest.Test(t, func(t *testing.T) {
			limit := sluice.Limit{Name: "tokens", Quota: 10_000, Per: time.Second, Kind: kind, Burst: 5000, Unit: sluice.Tokens}
			l, g := newLink(n, 1, limit), newGuard(t, sluice.Config{Limits: []sluice.Limit{limit}, Utilization: utilization})
			var calls atomic.Int64
			stop := flood(50, func(ctx context.Context) error {
				return do(ctx, g, estimate(800), func(ctx context.Context) error {
					cost := 100 + int(calls.Add(1)%5)*100
					defer sluice.Correct(ctx, sluice.Units{InputTokens: cost})
					return l.call(sluice.Call{Cost: cost, Units: sluice.Units{InputTokens: cost}})
				})
			})
			used = l.usedDuring(30*time.Second) / 100
			stop()
			t.Logf("%v: %.1f%% used", kind, used)
			assert.Zero(t, l.Stats().Throttled)
			assert.EqualValues(t, l.Stats().Cost, g.Stats().Limits[0].Spent)
			assert.Zero(t, g.Stats().Limits[0].Open)
		})
		return used
	}
	assert.Greater(t, measure(sluice.Sliding, freezing(5*time.Second, 600*ms), sluice.Auto), 85.0)
	assert.Greater(t, measure(sluice.Bucket, freezing(5*time.Second, 600*ms), sluice.Auto), 94.0)
	for _, kind := range []sluice.Kind{sluice.Sliding, sluice.Bucket} {
		assert.Greater(t, measure(kind, slowReplies, sluice.Auto), 0.9*measure(kind, slowReplies, 0), "no worse than the default, once it has begun")
	}
}

func TestACorrectionPassesAnInnerGuardThatOnlyCountsByReplies(t *testing.T) {
	outer := newGuard(t, sluice.Config{Limits: []sluice.Limit{{Quota: 1000, Per: time.Hour, Unit: sluice.Tokens}}})
	inner := autoGuard(t, perSecond(10)...)
	require.NoError(t, do(t.Context(), outer, estimate(100), func(ctx context.Context) error { return do(ctx, inner, sluice.Call{}, costs(7)) }))
	assert.EqualValues(t, 7, outer.Stats().Limits[0].Spent)
}

func TestAutoTellsASlowEndpointFromAFastOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limit := sluice.Limit{Name: "each", Quota: 20, Per: time.Second, By: sluice.ByEndpoint}
		fast, slow, g := newLink(near, 1, limit), newLink(slowReplies, 1, limit), autoGuard(t, limit)
		defer flood(50, fast.through(g, sluice.Call{Endpoint: "fast"}))()
		defer flood(50, slow.through(g, sluice.Call{Endpoint: "slow"}))()
		assert.Greater(t, fast.usedDuring(20*time.Second), 19.5)
		assert.Greater(t, slow.usedDuring(20*time.Second), 15.5)
	})
}

func TestAutoSurvivesUpdatesAndRestarts(t *testing.T) {
	for _, kind := range []sluice.Kind{sluice.Sliding, sluice.Fixed, sluice.Bucket} {
		synctest.Test(t, func(t *testing.T) {
			limit := sluice.Limit{Name: "app", Quota: 40, Per: time.Second, Kind: kind, Burst: 20}
			l, config := newLink(jittery, 1, limit), sluice.Config{Limits: []sluice.Limit{limit}, Utilization: sluice.Auto}
			withFreshStore(&config)
			for range 4 {
				g := newGuard(t, config)
				stop := flood(30, l.through(g, sluice.Call{}))
				for _, utilization := range []float64{sluice.Auto, 0.8, sluice.Auto, sluice.Auto} {
					s := g.Settings()
					s.Utilization = utilization
					text, err := json.Marshal(s.Utilization)
					require.NoError(t, err)
					require.NoError(t, json.Unmarshal(text, &s.Utilization))
					require.NoError(t, g.Update(s))
					require.NoError(t, g.Update(g.Settings()))
					assert.InDelta(t, utilization, g.Settings().Utilization, 0)
					time.Sleep(1310 * ms)
				}
				require.NoError(t, g.Close())
				defer stop() // its last calls are still out when the next guard starts
			}
			assert.Zero(t, l.Stats().Throttled, kind)
			assert.Greater(t, float64(l.Stats().Served), 0.85*40*time.Since(l.began).Seconds(), kind)
		})
	}
}

func TestAutoInAFleet(t *testing.T) {
	for _, row := range []struct {
		kind        sluice.Kind
		burst, busy int
		borrow      bool
		network     network
		least       float64
	}{
		{sluice.Sliding, 1, 5, false, freezing(5*time.Second, 600*ms), 91},
		{sluice.Sliding, 1, 5, true, regional, 95},
		{sluice.Sliding, 1, 1, true, regional, 80},
		{sluice.Fixed, 1, 1, true, regional, 78},
		{sluice.Bucket, 20, 1, true, regional, 80},
	} {
		t.Run(fmt.Sprintf("%v, %d busy, Borrow %t", row.kind, row.busy, row.borrow), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				limit := sluice.Limit{Name: "app", Quota: 100, Per: time.Second, Kind: row.kind, Burst: row.burst}
				f := newSharingFleet(t, 5, calm, sluice.Config{Limits: []sluice.Limit{limit}})
				f.startAll(func(c *sluice.Config) { c.Utilization, c.Partition.Borrow = sluice.Auto, row.borrow })
				l := newLink(row.network, 1, limit)
				for _, g := range f.guards[:row.busy] {
					defer flood(100/row.busy, l.through(g, sluice.Call{}))()
				}
				used := l.usedDuring(spanOf(15*time.Second, 5*time.Minute))
				t.Logf("%.1f%% used", used)
				assert.GreaterOrEqual(t, used, row.least)
				assert.Zero(t, l.Stats().Throttled)
			})
		})
	}
}
