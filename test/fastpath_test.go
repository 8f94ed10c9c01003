package test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

// A call that finds its only limit's bucket full is the cheapest to admit, and must
// still heed everything else.
func TestAFullBucketExcusesNothingElse(t *testing.T) {
	now := sluice.Call{MaxWait: sluice.NoWait, Attempts: 1}
	for name, c := range map[string]struct {
		config sluice.Config
		before func(t *testing.T, g *sluice.Guard)
		cost   int
		want   sluice.Reason
	}{
		"closed": {want: sluice.ReasonClosed, before: func(t *testing.T, g *sluice.Guard) { require.NoError(t, g.Close()) }},
		"degraded": {want: sluice.ReasonShed, before: func(t *testing.T, g *sluice.Guard) {
			s := g.Settings()
			s.Degraded, s.ShedBelow = true, sluice.Critical
			require.NoError(t, g.Update(s))
		}},
		"paused": {want: sluice.ReasonThrottled, before: func(t *testing.T, g *sluice.Guard) {
			_ = do(t.Context(), g, now, failWith(sluice.Mark(errDown, sluice.Verdict{Class: sluice.ClassThrottled, RetryAfter: time.Minute, KeepRate: true})))
		}},
		"breaker open": {
			config: sluice.Config{Breaker: sluice.BreakerConfig{Failures: 1}}, want: sluice.ReasonBreakerOpen,
			before: func(t *testing.T, g *sluice.Guard) { _ = do(t.Context(), g, now, failWith(errDown)) },
		},
		"no slot": {config: sluice.Config{MaxInFlight: 1}, want: sluice.ReasonLimited, before: func(t *testing.T, g *sluice.Guard) {
			go func() { _ = do(t.Context(), g, now, func(ctx context.Context) error { <-ctx.Done(); return nil }) }()
		}},
		"window full": {want: sluice.ReasonLimited, cost: 100, before: func(t *testing.T, g *sluice.Guard) {
			require.NoError(t, g.Wait(t.Context(), now))
		}},
		"a costly call waits": {want: sluice.ReasonLimited, before: func(t *testing.T, g *sluice.Guard) {
			require.NoError(t, g.Wait(t.Context(), now))
			go func() { _ = g.Wait(t.Context(), sluice.Call{Cost: 100}) }()
		}},
		"too costly": {
			config: sluice.Config{Limits: []sluice.Limit{{Quota: 100, Per: time.Second, Kind: sluice.Bucket}}},
			cost:   101, want: sluice.ReasonInvalid,
		},
		"the store fails": {
			config: sluice.Config{
				Limits: []sluice.Limit{{Quota: 100, Per: time.Hour}},
				Store:  hookedStore(func() error { return errDown }),
			},
			want: sluice.ReasonStore,
		},
		"another's turn": {
			config: sluice.Config{Limits: perSecond(1), Partition: sluice.Partition{Instances: 5, Rank: 4}},
			want:   sluice.ReasonLimited,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				config, call := c.config, now
				if config.Limits == nil {
					config.Limits = perSecond(100)
				}
				g := newGuard(t, config)
				if time.Sleep(time.Millisecond); c.before != nil {
					c.before(t, g)
				}
				time.Sleep(200 * time.Millisecond)
				call.Cost = c.cost
				require.Equal(t, c.want, errorOf(t, do(t.Context(), g, call, succeed)).Reason)
			})
		})
	}
}

func TestAFullBucketKeepsToALearnedRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: perSecond(100)})
		_ = do(t.Context(), g, sluice.Call{Attempts: 1}, failWith(sluice.Throttled(nil, time.Second)))
		for range 3 { // until the pause is forgotten
			time.Sleep(time.Second)
			require.NoError(t, do(t.Context(), g, sluice.Call{}, succeed))
		}
		time.Sleep(13 * time.Millisecond) // the configured interval is 12.5 ms
		require.Zero(t, allowedNow(g, sluice.Call{}))
	})
}

// Like calls in a row share one decision, which must end with whatever would change it.
func TestLikeCallsInARow(t *testing.T) {
	start := func(t *testing.T) (*sluice.Guard, sluice.Call) {
		g := touchyGuard(t, sluice.Config{Limits: []sluice.Limit{
			{Quota: 100, Burst: 100, Per: time.Second}, {Quota: 30, Burst: 1000, Per: time.Second, By: sluice.ByAccount},
		}})
		call := sluice.Call{Endpoint: "orders", Account: "a", Cost: 2, MaxWait: sluice.NoWait}
		for range 5 {
			require.NoError(t, do(t.Context(), g, call, succeed))
		}
		return g, call
	}
	cacheCase(t, "are counted, and stop at the narrowest limit", func(t *testing.T) {
		g, call := start(t)
		s := g.Stats()
		require.Equal(t, []uint64{5, 5, 10, 10, 0}, []uint64{s.Calls, s.Admitted, s.Limits[0].Spent, s.Accounts[0].Units, uint64(s.InFlight)})
		require.Equal(t, 10, spendAll(g, call))
		call.Account = "b"
		require.Equal(t, 15, spendAll(g, call))
	})
	cacheCase(t, "are charged as of when they left", func(t *testing.T) {
		g, call := start(t)
		time.Sleep(1250 * time.Millisecond)
		require.Equal(t, 15, spendAll(g, call))
	})
	cacheCase(t, "heed a pause", func(t *testing.T) {
		g, call := start(t)
		throttleOnce(t, g, call, sluice.Verdict{})
		require.ErrorIs(t, do(t.Context(), g, call, succeed), sluice.ErrLimited)
	})
	cacheCase(t, "heed Close", func(t *testing.T) {
		g, call := start(t)
		require.NoError(t, g.Close())
		require.ErrorIs(t, do(t.Context(), g, call, succeed), sluice.ErrClosed)
	})
}

func TestLikeCallsFromManyGoroutinesTakeExactlyTheQuota(t *testing.T) {
	g := newGuard(t, sluice.Config{Limits: []sluice.Limit{{Quota: 50_000, Burst: 50_000, Per: time.Hour}}})
	var allowed atomic.Int64
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() { allowed.Add(int64(spendAll(g, sluice.Call{}))) })
	}
	callers.Wait()
	require.EqualValues(t, 50_000, allowed.Load())
	require.EqualValues(t, 50_004, g.Stats().Calls)
}
