package test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

// allowedNow counts the calls that Allow admits in a row.
func allowedNow(g *sluice.Guard, call sluice.Call) (n int) {
	for ok, _ := g.Allow(call); ok; ok, _ = g.Allow(call) {
		n++
	}
	return n
}

func TestJitterWithinTheHeadroomDrawsNoThrottle(t *testing.T) {
	for _, c := range []struct {
		utilization float64
		burst       int
		least       float64
	}{{0.95, 1, 0.94}, {0, 50, 0.79}, {0, 100, 0.79}} {
		t.Run(fmt.Sprintf("utilization=%v/burst=%d", c.utilization, c.burst), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := sluicetest.NewProvider(sluicetest.ProviderConfig{
					Limits: []sluice.Limit{{Name: "app", Quota: 100, Per: time.Second}}, Jitter: 45 * time.Millisecond, Seed: 1,
				})
				g := newGuard(t, sluice.Config{Limits: []sluice.Limit{{Quota: 100, Per: time.Second, Burst: c.burst}}, Utilization: c.utilization})
				for range 3 { // the idle spells refill the burst
					stop := flood(120, func(ctx context.Context) error { return send(ctx, g, p, sluice.Call{}) })
					time.Sleep(20 * time.Second)
					stop()
					time.Sleep(3 * time.Second)
				}
				used := float64(p.Stats().Served) / 6000
				t.Logf("%d throttles, %.1f%% used", p.Stats().Throttled, 100*used)
				assert.Zero(t, p.Stats().Throttled)
				assert.GreaterOrEqual(t, used, c.least)
			})
		})
	}
}

func TestStackedLimitsDoNotBunchCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Utilization: 1, Limits: []sluice.Limit{
			{Quota: 100, Per: time.Second, Burst: 30},
			{Quota: 20, Per: time.Second, Burst: 20, Endpoints: []string{"orders"}},
		}})
		var all, orders timeline
		stopSync := flood(50, func(ctx context.Context) error {
			return do(ctx, g, sluice.Call{Endpoint: "items"}, func(context.Context) error { all.mark(); return nil })
		})
		stopOrders := flood(50, func(ctx context.Context) error {
			return do(ctx, g, sluice.Call{Endpoint: "orders"}, func(context.Context) error { all.mark(); orders.mark(); return nil })
		})
		time.Sleep(10 * time.Second)
		stopSync()
		stopOrders()
		assert.Equal(t, 100, all.peak(time.Second))
		assert.Equal(t, 20, orders.peak(time.Second))
	})
}

func TestFiveAMinuteHoldsAroundTheBoundary(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: []sluice.Limit{{Quota: 5, Per: time.Minute, Burst: 5}}, Utilization: 1, MaxWait: time.Hour})
		time.Sleep(59 * time.Second)
		var sent timeline
		for range 10 {
			require.NoError(t, g.Wait(t.Context(), sluice.Call{}))
			sent.mark()
		}
		assert.Equal(t, 5, sent.peak(time.Minute))
	})
}

func TestKindsDifferAfterABurst(t *testing.T) {
	for kind, want := range map[sluice.Kind]int{sluice.Sliding: 0, sluice.Bucket: 5, sluice.Fixed: 5} {
		t.Run(kind.String(), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g := newGuard(t, sluice.Config{Limits: []sluice.Limit{{Quota: 10, Per: time.Second, Burst: 10, Kind: kind}}, Utilization: 1})
				time.Sleep(700 * time.Millisecond)
				require.Equal(t, 10, allowedNow(g, sluice.Call{}))
				time.Sleep(501 * time.Millisecond)
				assert.Equal(t, want, allowedNow(g, sluice.Call{}))
			})
		})
	}
}

func TestTwentyCallsAtEightASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: perSecond(10)})
		start := time.Now()
		for range 20 {
			require.NoError(t, g.Wait(t.Context(), sluice.Call{}))
		}
		assert.InDelta(t, 2375*time.Millisecond, time.Since(start), float64(time.Microsecond))
	})
}

func TestALateCallerLosesNoRateAndAPausedOneGainsNoBurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: perSecond(10_000), Utilization: 1})
		start := time.Now()
		for range 5000 {
			before := time.Now()
			require.NoError(t, g.Wait(t.Context(), sluice.Call{}))
			if time.Since(before) > 0 {
				time.Sleep(time.Millisecond) // as a real timer would be late
			}
		}
		assert.InEpsilon(t, 500*time.Millisecond, time.Since(start), 0.01)

		time.Sleep(1500 * time.Millisecond)
		assert.Equal(t, 1, allowedNow(g, sluice.Call{}))
	})
}

func TestAllowSaysWhenToComeBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: perSecond(10)})
		require.Equal(t, 1, allowedNow(g, sluice.Call{}))
		_, retryAfter := g.Allow(sluice.Call{})
		require.Equal(t, 125*time.Millisecond, retryAfter)
		time.Sleep(retryAfter)
		assert.Equal(t, 1, allowedNow(g, sluice.Call{}))

		for _, hopeless := range []sluice.Call{{Cost: 11}, {Cost: -1}} {
			ok, retryAfter := g.Allow(hopeless)
			assert.False(t, ok)
			assert.Zero(t, retryAfter)
		}
	})
}

func TestARefusedCallLeavesNoTrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Utilization: 1, Limits: []sluice.Limit{
			{Name: "app", Quota: 10, Per: time.Second, Burst: 10},
			{Name: "shop", Quota: 1, Per: time.Second, By: sluice.ByAccount},
		}})
		require.Equal(t, 1, allowedNow(g, sluice.Call{Account: "busy"}))
		for range 100 {
			e := errorOf(t, g.Wait(t.Context(), sluice.Call{Account: "busy", MaxWait: sluice.NoWait}))
			require.Equal(t, "shop", e.Limit)
			require.Equal(t, sluice.ScopeAccount, e.Scope)
		}
		for i := range 9 {
			assert.Equal(t, 1, allowedNow(g, sluice.Call{Account: fmt.Sprint(i)}))
		}
	})
}

func TestCostMayExceedTheBurstButNotTheShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: perSecond(100), Utilization: 1, Partition: sluice.Partition{Instances: 2}})
		start := time.Now()
		require.NoError(t, g.Wait(t.Context(), sluice.Call{Cost: 50}))
		require.NoError(t, g.Wait(t.Context(), sluice.Call{}))
		assert.Equal(t, time.Second, time.Since(start))

		err := g.Wait(t.Context(), sluice.Call{Cost: 51})
		assert.Equal(t, sluice.ReasonInvalid, errorOf(t, err).Reason)
		assert.ErrorContains(t, err, "Call.Cost is 51, but this instance's share is 50")
	})
}

func TestADrainedAccountIsNeverForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{MaxScopes: 100, Limits: []sluice.Limit{{Quota: 5, Per: time.Minute, Burst: 5, By: sluice.ByAccount}}})
		admitted := map[int]int{}
		for range 200 {
			for account := range 101 {
				admitted[account] += allowedNow(g, sluice.Call{Account: fmt.Sprint(account)})
			}
		}
		for account := range 100 {
			require.Equal(t, 5, admitted[account])
		}
		e := errorOf(t, g.Wait(t.Context(), sluice.Call{Account: "100"}))
		assert.Equal(t, sluice.ReasonShed, e.Reason)
		assert.Equal(t, "MaxScopes", e.Limit)

		time.Sleep(2 * time.Minute)
		assert.Equal(t, 5, allowedNow(g, sluice.Call{Account: "100"}))
	})
}

func TestMaxInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{MaxInFlight: 3})
		var began timeline
		var wg sync.WaitGroup
		start := time.Now()
		for range 9 {
			wg.Go(func() {
				assert.NoError(t, do(t.Context(), g, sluice.Call{}, func(context.Context) error {
					began.mark()
					time.Sleep(time.Second)
					return nil
				}))
			})
		}
		synctest.Wait()
		assert.Equal(t, 3, g.Stats().InFlight)
		for _, patience := range []time.Duration{sluice.NoWait, 500 * time.Millisecond} {
			assert.Equal(t, "MaxInFlight", errorOf(t, do(t.Context(), g, sluice.Call{MaxWait: patience}, succeed)).Limit)
		}
		assert.NoError(t, g.Wait(t.Context(), sluice.Call{MaxWait: sluice.NoWait}), "Wait takes no slot")
		wg.Wait()
		assert.Equal(t, 3, began.peak(time.Second))
		assert.Equal(t, 3*time.Second, time.Since(start))
	})
}

func TestRemainingNamesTheTightestLimitAndChargesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Utilization: 1, Limits: []sluice.Limit{
			{Name: "app", Quota: 100, Per: time.Second, Burst: 100, Endpoints: []string{"items"}},
			{Name: "shop", Quota: 10, Per: time.Second, Burst: 10, By: sluice.ByAccount, Endpoints: []string{"items"}},
		}})
		call := sluice.Call{Endpoint: "items", Account: "a", Cost: 4}
		require.NoError(t, g.Wait(t.Context(), call))
		for range 2 {
			left, ok := g.Remaining(call)
			assert.True(t, ok)
			assert.Equal(t, sluice.Allowance{Limit: "shop", Quota: 10, Remaining: 6, Reset: time.Second, Scope: sluice.ScopeCall}, left)
		}
		for _, unlimited := range []sluice.Call{{Endpoint: "other"}, {Cost: -1}} {
			_, ok := g.Remaining(unlimited)
			assert.False(t, ok)
		}
	})
}

func TestAllowBehindAWholeFixedWindowOfWaiters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: []sluice.Limit{{Quota: 5, Burst: 20, Per: time.Second, Kind: sluice.Fixed}}})
		require.Equal(t, 5, allowedNow(g, sluice.Call{}))
		var waiters sync.WaitGroup
		for range 5 {
			waiters.Go(func() { assert.NoError(t, g.Wait(t.Context(), sluice.Call{})) })
		}
		synctest.Wait()
		ok, retryAfter := g.Allow(sluice.Call{})
		assert.False(t, ok)
		assert.GreaterOrEqual(t, retryAfter, time.Second)
		waiters.Wait()
	})
}
