package test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/fakestore"
)

// A call that finds its only limit's bucket full takes a shorter path, which must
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
				Store:  fakestore.New().OnWrite(func() error { return errDown }),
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
