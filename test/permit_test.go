package test

import (
	"context"
	"fmt"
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

func TestACallThatWasNotSentIsRefunded(t *testing.T) {
	for _, l := range []sluice.Limit{
		{Per: time.Minute, Burst: 3}, {Per: time.Minute, Burst: 3, Kind: sluice.Fixed},
		{Per: time.Minute, Burst: 3, Kind: sluice.Bucket, By: sluice.ByAccount}, {Kind: sluice.Daily},
	} {
		cacheCase(t, l.Kind.String(), func(t *testing.T) {
			l.Quota = 3
			g := newGuard(t, sluice.Config{Limits: []sluice.Limit{l}, Breaker: sluice.BreakerConfig{Failures: 1}})
			spendSome(t, g, sluice.Call{}, 1)
			for range 10 {
				e := errorOf(t, do(t.Context(), g, sluice.Call{Cost: 2}, failWith(fmt.Errorf("signing: %w", sluice.NotSent(errDown)))))
				require.Equal(t, sluice.ReasonPermanent, e.Reason)
				require.ErrorIs(t, e, errDown)
			}
			assert.Equal(t, 2, spendAll(g, sluice.Call{}))
		})
	}
	assert.NoError(t, sluice.NotSent(nil))
}

func TestARefundWakesAWaiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: perSecond(1)})
		finish, began := heldCall(t.Context(), g), time.Now()
		waiter := lineUp(t.Context(), g, sluice.Call{})
		require.Error(t, finish(sluice.NotSent(errDown)))
		require.NoError(t, <-waiter)
		assert.Zero(t, time.Since(began))
	})
}

func TestAnInnerGuardsNotSentRefundsOnlyThatGuard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		outer, inner := newGuard(t, sluice.Config{Limits: dailyLimit(5)}), newGuard(t, sluice.Config{Limits: dailyLimit(5)})
		require.Error(t, do(t.Context(), outer, sluice.Call{}, func(ctx context.Context) error {
			return do(ctx, inner, sluice.Call{}, failWith(sluice.ErrStalePermit))
		}))
		assert.Equal(t, []int{4, 5}, []int{spendAll(outer, sluice.Call{}), spendAll(inner, sluice.Call{})})
		assert.EqualValues(t, 11+5, inner.Stats().Admitted, "a permit is taken again ten times")
	})
}

func TestStalePermitsAreTakenAgainAndCountNoAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		events := new(sluicetest.Recorder)
		g, stallEnds := newGuard(t, sluice.Config{Limits: perSecond(20), OnEvent: events.OnEvent}), time.Now().Add(3*time.Second)
		var sent timeline
		var callers sync.WaitGroup
		for range 100 {
			callers.Go(func() {
				assert.NoError(t, do(t.Context(), g, sluice.Call{Attempts: 1, NonIdempotent: true}, func(context.Context) error {
					if stall := time.Until(stallEnds); stall > 0 {
						time.Sleep(stall)
						return sluice.ErrStalePermit
					}
					sent.mark()
					return nil
				}))
			})
		}
		callers.Wait()
		assert.LessOrEqual(t, sent.peak(time.Second), 20)
		s := g.Stats()
		assert.Equal(t, []uint64{100, 0}, []uint64{s.Calls, s.Retries})
		assert.Empty(t, s.Errors)
		assert.Empty(t, events.Events())
	})
}

// This runs on the real clock, since a virtual one stands still while a lock is held. A busy
// machine can bunch the loads now and then, but a lock that is held too long does so every time.
func TestWarmingAMillionKeysBunchesNoLoads(t *testing.T) {
	for range 3 {
		if peakWhileWarming(t) <= 100 {
			return
		}
	}
	t.Error("over 100 loads began in one second, in every round")
}

func peakWhileWarming(t *testing.T) int {
	keys := keysUpTo(1_000_000)
	for i := range keys {
		keys[i] = -1 - i
	}
	o := &origin{}
	c := o.cache(t, newGuard(t, sluice.Config{Limits: perSecond(100)}), intCacheConfig{})
	var next atomic.Int64
	stop := flood(400, func(ctx context.Context) error { _, err := c.Get(ctx, int(next.Add(1))); return err })
	require.Eventually(t, func() bool { return next.Load() >= 400 }, time.Minute, time.Millisecond)
	require.NoError(t, c.KeepWarm(365*24*time.Hour, keys...))
	c.StopWarm(keys...)
	before := o.loads()
	require.Eventually(t, func() bool { return o.loads() > before+80 }, time.Minute, 10*time.Millisecond)
	stop()
	t.Logf("at most %d loads began in one second", o.peak(time.Second))
	return o.peak(time.Second)
}

func TestACallThatWasNotSentKeepsItsPartOfAReportedBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, critical := newGuard(t, sluice.Config{}), sluice.Call{Priority: sluice.Critical}
		require.NoError(t, do(t.Context(), g, critical, func(ctx context.Context) error {
			g.Observe(ctx, critical, sluice.Allowance{Quota: 100, Remaining: 3, Reset: time.Hour, Scope: sluice.ScopeApp})
			return nil
		}))
		for range 5 {
			require.ErrorIs(t, do(t.Context(), g, critical, failWith(sluice.NotSent(errDown))), errDown)
		}
		assert.Equal(t, 3, spendAll(g, critical))
	})
}
