package test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

func TestAPauseCoversItsTargetAlone(t *testing.T) {
	calls := []sluice.Call{{Account: "a", Endpoint: "x"}, {Account: "a", Endpoint: "y"}, {Account: "b", Endpoint: "x"}, {Account: "a"}, {Endpoint: "x"}, {}}
	for target, scope := range map[sluice.Target]sluice.Scope{
		{Account: "a"}: sluice.ScopeAccount, {Endpoint: "x"}: sluice.ScopeEndpoint, {Account: "a", Endpoint: "x"}: sluice.ScopeCall,
	} {
		synctest.Test(t, func(t *testing.T) {
			g := newGuard(t, sluice.Config{Keys: []sluice.Key{{Name: "1"}, {Name: "2"}}})
			require.NoError(t, g.Pause(target, 48*time.Hour))
			time.Sleep(47 * time.Hour)
			for _, call := range calls {
				err := do(t.Context(), g, call, succeed)
				if target.Account != "" && target.Account != call.Account || target.Endpoint != "" && target.Endpoint != call.Endpoint {
					assert.NoError(t, err)
					continue
				}
				require.ErrorIs(t, err, sluice.ErrPaused)
				assert.Equal(t, &sluice.Error{Reason: sluice.ReasonPaused, Scope: scope, RetryAfter: time.Hour}, sluice.Refusal(err))
				assert.ErrorIs(t, g.Wait(t.Context(), call), sluice.ErrPaused)
			}
			assert.Equal(t, []sluice.PausedTarget{{Target: target, Left: time.Hour}}, g.Stats().PausedTargets)
			time.Sleep(time.Hour)
			assert.NoError(t, do(t.Context(), g, calls[0], succeed))
			assert.Empty(t, g.Stats().PausedTargets)
		})
	}
}

func TestAPauseRefusesTheWaitersAndLastsUntilResume(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, shop := newGuard(t, sluice.Config{Limits: perSecond(1)}), sluice.Target{Account: "shop"}
		defer queueUp(g, 10, onEndpoints("shop", 3))()
		defer queueUp(g, 2, onEndpoints("other", 1))()
		require.NoError(t, g.Pause(shop, sluice.Forever))
		assert.Equal(t, 2, g.Stats().Waiting[sluice.Normal])

		time.Sleep(1000 * time.Hour)
		assert.Zero(t, errorOf(t, do(t.Context(), g, sluice.Call{Account: "shop"}, succeed)).RetryAfter)
		assert.Equal(t, sluice.Forever, g.Stats().PausedTargets[0].Left)
		assert.False(t, g.Resume(sluice.Target{Account: "shop", Endpoint: "0"}))
		assert.True(t, g.Resume(shop))
		assert.NoError(t, do(t.Context(), g, sluice.Call{Account: "shop"}, succeed))
		assert.False(t, g.Resume(shop))
	})
}

func TestPausesAreBoundedAndNeverForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{MaxScopes: 2})
		assert.ErrorContains(t, g.Pause(sluice.Target{}, time.Hour), "needs an Account or an Endpoint")
		assert.ErrorContains(t, g.Pause(sluice.Target{Account: "a"}, 0), "Forever")
		require.NoError(t, g.Pause(sluice.Target{Account: "a"}, sluice.Forever))
		require.NoError(t, g.Pause(sluice.Target{Account: "b"}, time.Hour))
		assert.ErrorContains(t, g.Pause(sluice.Target{Account: "c"}, time.Hour), "MaxScopes")
		require.NoError(t, g.Pause(sluice.Target{Account: "b"}, time.Minute))
		time.Sleep(time.Minute)
		require.NoError(t, g.Pause(sluice.Target{Account: "c"}, time.Hour))
		assert.ErrorIs(t, do(t.Context(), g, sluice.Call{Account: "a"}, succeed), sluice.ErrPaused)
		require.NoError(t, g.Close())
		assert.ErrorIs(t, g.Pause(sluice.Target{Account: "c"}, time.Hour), sluice.ErrClosed)
	})
}

func TestRefreshesGoOnAfterResume(t *testing.T) {
	for _, warm := range []bool{false, true} {
		inBubble(t, fmt.Sprint("kept warm: ", warm), func(t *testing.T) {
			g, o, target := newGuard(t, sluice.Config{}), &origin{}, sluice.Target{Endpoint: "items"}
			c := o.cache(t, g, intCacheConfig{Call: sluice.Call{Endpoint: "items"}, TTL: 10 * time.Minute, Jitter: -1, RefreshAt: 0.5})
			pass := func(seconds int) {
				for range seconds {
					if !warm {
						_, err := c.Get(t.Context(), 1)
						require.NoError(t, err)
					}
					time.Sleep(time.Second)
				}
				synctest.Wait()
			}
			lag := 31 // the refused refreshes of a key back off, up to Retry.Cap
			if warm {
				require.NoError(t, c.KeepWarm(10*time.Second, 1))
				lag = 1
			}
			pass(290)
			require.NoError(t, g.Pause(target, 24*time.Hour))
			before := o.loads()
			pass(30)
			require.Equal(t, before, o.loads())
			g.Resume(target)
			pass(lag)
			assert.Greater(t, o.loads(), before)
		})
	}
}
