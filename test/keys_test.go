package test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

func keysOf(limits []sluice.Limit, names ...string) (keys []sluice.Key) {
	for _, name := range names {
		keys = append(keys, sluice.Key{Name: name, Limits: limits})
	}
	return keys
}

// keysChosen makes n calls in turn, and counts those that each key carried.
func keysChosen(t *testing.T, g *sluice.Guard, call sluice.Call, n int) map[string]int {
	t.Helper()
	chosen := map[string]int{}
	for range n {
		require.NoError(t, do(t.Context(), g, call, func(ctx context.Context) error { chosen[sluice.KeyName(ctx)]++; return nil }))
	}
	return chosen
}

// failKey makes a call that meets err with the named key, and succeeds with any other.
func failKey(t *testing.T, g *sluice.Guard, call sluice.Call, name string, err error) error {
	return do(t.Context(), g, call, func(ctx context.Context) error {
		if sluice.KeyName(ctx) == name {
			return err
		}
		return nil
	})
}

func TestKeysAddUpAndCarryOnWhenOneIsRevoked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := sluicetest.NewProvider(sluicetest.ProviderConfig{
			Keys:   keysOf(perSecond(10), "a", "b", "c"),
			Jitter: 45 * time.Millisecond, Latency: 20 * time.Millisecond,
		})
		g := newGuard(t, sluice.Config{Keys: keysOf(perSecond(10), "a", "b", "c")})
		var failed atomic.Int64
		defer flood(20, func(ctx context.Context) error {
			err := send(ctx, g, p, sluice.Call{})
			if err != nil {
				failed.Add(1)
			}
			return err
		})()

		three, _ := providerOver(p, 20*time.Second)
		p.SetRevoked("b", true)
		two, _ := providerOver(p, 90*time.Second)
		assert.True(t, g.Stats().Keys[1].Revoked)
		p.SetRevoked("b", false)
		time.Sleep(time.Minute)
		again, _ := providerOver(p, 10*time.Second)

		s := p.Stats()
		t.Logf("%.1f/s with three keys, %.1f/s with one revoked, %.1f/s once restored; %d throttles, %d attempts with the revoked key, %d calls failed",
			three, two, again, s.Throttled, s.Failed, failed.Load())
		assert.GreaterOrEqual(t, min(three, again), 23.0)
		assert.GreaterOrEqual(t, two, 15.5)
		assert.Zero(t, s.Throttled)
		assert.LessOrEqual(t, s.Failed, 4)
		assert.Zero(t, failed.Load())
	})
}

func TestKeysKeepToTheLimitThatTheyShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := sluicetest.NewProvider(sluicetest.ProviderConfig{Jitter: 45 * time.Millisecond, Limits: perSecond(20), Keys: keysOf(perSecond(10), "a", "b", "c")})
		g := newGuard(t, sluice.Config{Limits: perSecond(20), Keys: keysOf(perSecond(10), "a", "b", "c")})
		defer flood(20, func(ctx context.Context) error { return send(ctx, g, p, sluice.Call{}) })()
		rate, throttled := providerOver(p, 20*time.Second)
		assert.InDelta(t, 16, rate, 0.3)
		assert.Zero(t, throttled)
		for _, k := range g.Stats().Keys {
			assert.InDelta(t, 320/3, k.Admitted, 15, k.Name)
		}
	})
}

func TestKeysPassOverOneThatIsThrottledSpentOrRevoked(t *testing.T) {
	for name, err := range map[string]error{
		"throttled":       sluice.Throttled(nil, 30*time.Second),
		"app throttled":   sluice.Mark(errDown, sluice.Verdict{Class: sluice.ClassThrottled, Scope: sluice.ScopeApp, RetryAfter: time.Hour}),
		"credit is spent": sluice.Mark(errDown, sluice.Verdict{Class: sluice.ClassExhausted, Scope: sluice.ScopeApp}),
		"revoked":         sluice.ErrUnauthorized,
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g := newGuard(t, sluice.Config{Limits: perSecond(50), Keys: keysOf(perSecond(100), "a", "b")})
				began := time.Now()
				require.NoError(t, failKey(t, g, sluice.Call{}, "a", err))
				assert.Less(t, time.Since(began), 30*time.Millisecond)
				assert.Equal(t, map[string]int{"b": 10}, keysChosen(t, g, sluice.Call{}, 10))
				assert.NotContains(t, slowedLimits(g), "app", "one key's throttle does not slow the others")
			})
		})
	}
}

func TestKeysAreNotRevokedByAnAccountsExpiredToken(t *testing.T) {
	g := newGuard(t, sluice.Config{Keys: keysOf(nil, "a", "b")})
	err := failKey(t, g, sluice.Call{Account: "shop"}, "a", sluice.ErrUnauthorized)
	assert.Equal(t, 1, errorOf(t, err).Attempts)
	assert.Equal(t, map[string]int{"a": 2, "b": 2}, keysChosen(t, g, sluice.Call{}, 4))
}

func TestKeysThatAreAllRevokedAreStillTried(t *testing.T) {
	g := newGuard(t, sluice.Config{Keys: keysOf(nil, "a", "b")})
	err := do(t.Context(), g, sluice.Call{}, failWith(sluice.ErrUnauthorized))
	assert.ErrorIs(t, err, sluice.ErrUnauthorized)
	assert.Equal(t, 2, errorOf(t, err).Attempts)
	assert.NoError(t, do(t.Context(), g, sluice.Call{}, succeed))
}

func TestKeysThatAreAllSpentGiveTheFirstReset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Keys: []sluice.Key{
			{Name: "a", Limits: []sluice.Limit{{Name: "month", Quota: 3, Kind: sluice.Monthly}}},
			{Name: "b", Limits: []sluice.Limit{{Name: "day", Quota: 2, Kind: sluice.Daily}}},
		}})
		assert.Equal(t, map[string]int{"a": 3, "b": 2}, keysChosen(t, g, sluice.Call{}, 5))
		e := errorOf(t, do(t.Context(), g, sluice.Call{}, succeed))
		assert.ErrorIs(t, e, sluice.ErrExhausted)
		assert.Equal(t, "day", e.Limit)
		assert.Equal(t, 24*time.Hour, e.RetryAfter)
	})
}

func TestKeysSetAsideForBackgroundWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Keys: []sluice.Key{
			{Name: "live", Limits: perSecond(10)}, {Name: "sync", Limits: perSecond(10), Background: true},
		}})
		background := sluice.Call{Priority: sluice.Background}
		assert.Equal(t, map[string]int{"sync": 5}, keysChosen(t, g, background, 5))
		assert.Equal(t, map[string]int{"live": 5}, keysChosen(t, g, sluice.Call{}, 5))
		require.NoError(t, failKey(t, g, sluice.Call{}, "live", sluice.ErrUnauthorized))
		assert.Equal(t, map[string]int{"sync": 5}, keysChosen(t, g, sluice.Call{}, 5))
	})
}

func TestKeysReplacedWhileCallsWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Keys: keysOf(perSecond(1), "old", "kept")})
		require.Len(t, keysChosen(t, g, sluice.Call{}, 2), 2)
		var wg sync.WaitGroup
		for range 10 {
			wg.Go(func() { assert.NotContains(t, keysChosen(t, g, sluice.Call{}, 1), "old") })
		}
		synctest.Wait()
		updateSettings(t, g, func(s *sluice.Settings) { s.Keys = keysOf(perSecond(1), "kept", "new") })
		wg.Wait()
		assert.Equal(t, []sluice.KeyStats{{Name: "kept", Admitted: 6}, {Name: "new", Admitted: 5}}, g.Stats().Keys)
	})
}

func TestKeysOfAnOuterGuardDoNotMisleadObserve(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		outer, inner := newGuard(t, sluice.Config{Keys: keysOf(nil, "a")}), newGuard(t, sluice.Config{})
		require.NoError(t, do(t.Context(), outer, sluice.Call{}, func(ctx context.Context) error {
			return do(ctx, inner, sluice.Call{}, func(ctx context.Context) error {
				inner.Observe(ctx, sluice.Call{}, sluice.Allowance{Quota: 10, Reset: time.Minute})
				return nil
			})
		}))
		_, retryAfter := inner.Allow(sluice.Call{})
		assert.Equal(t, time.Minute, retryAfter)
	})
}
