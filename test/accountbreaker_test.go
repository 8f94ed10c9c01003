package test

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

func ordersOf(account string) sluice.Call {
	return sluice.Call{Endpoint: "orders", Account: account, Attempts: 1}
}

func TestAnAccountsFailuresAreItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		events := new(sluicetest.Recorder)
		g := newGuard(t, sluice.Config{OnEvent: events.OnEvent})
		failTimes(t, g, 20, ordersOf("broken"), errDown)
		failTimes(t, g, 20, sluice.Call{Endpoint: "prices", Attempts: 1}, errDown)
		opened := events.Events(sluice.EventBreaker)
		require.Len(t, opened, 2)
		assert.Equal(t, []sluice.Scope{sluice.ScopeCall, sluice.ScopeEndpoint}, []sluice.Scope{opened[0].Scope, opened[1].Scope})
		refusal := errorOf(t, do(t.Context(), g, ordersOf("broken"), succeed))
		assert.Equal(t, &sluice.Error{Reason: sluice.ReasonBreakerOpen, Scope: sluice.ScopeCall, RetryAfter: time.Second}, refusal)
		assert.Contains(t, g.Stats().Breakers, sluice.BreakerStats{Endpoint: "orders", Account: "broken", State: sluice.BreakerOpen, Failures: 20, RetryAfter: time.Second})
		assert.NoError(t, do(t.Context(), g, sluice.Call{Endpoint: "items", Account: "broken"}, succeed))

		failTimes(t, g, 1, ordersOf("healthy"), errDown) // a stray one
		failTimes(t, g, 1, ordersOf(""), errDown)
		assert.NoError(t, do(t.Context(), g, ordersOf("healthy"), succeed))
		assert.ErrorIs(t, do(t.Context(), g, ordersOf("broken"), succeed), sluice.ErrBreakerOpen, "another's success does not close it")
		time.Sleep(time.Second)
		assert.NoError(t, do(t.Context(), g, ordersOf("broken"), succeed))
		assert.Equal(t, []sluice.BreakerStats{{Endpoint: "orders", State: sluice.BreakerClosed}}, g.Stats().Breakers[1:])
	})
}

func TestAHealthyAccountIsNeverRefusedBesideBrokenOnes(t *testing.T) {
	for name, c := range map[string]struct {
		broken  int
		breaker sluice.BreakerConfig
	}{
		"one": {broken: 1}, "three": {broken: 3},
		"a ratio": {1, sluice.BreakerConfig{Ratio: 0.3}}, "a touchy breaker": {1, sluice.BreakerConfig{Failures: 1}},
	} {
		synctest.Test(t, func(t *testing.T) {
			g := newGuard(t, sluice.Config{Breaker: c.breaker})
			var sent atomic.Int64
			for i := range c.broken {
				defer flood(1, func(ctx context.Context) error {
					defer time.Sleep(100 * time.Millisecond)
					return do(ctx, g, ordersOf(strconv.Itoa(i)), func(context.Context) error { sent.Add(1); time.Sleep(time.Second / 7); return errDown })
				})()
			}
			for range 12 {
				time.Sleep(10 * time.Second)
				require.NoError(t, do(t.Context(), g, ordersOf("healthy"), succeed), name)
			}
			assert.LessOrEqual(t, int(sent.Load()), 30*c.broken, name)
		})
	}
}

func TestAStrayFailureBesideBrokenAccountsLocksNobodyOut(t *testing.T) {
	for _, after := range []time.Duration{5 * time.Second, 2 * time.Minute, 20 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			g := newGuard(t, sluice.Config{})
			for i := range 2 {
				defer flood(1, func(ctx context.Context) error {
					defer time.Sleep(time.Second)
					return do(ctx, g, ordersOf(strconv.Itoa(i)), failWith(errDown))
				})()
			}
			time.Sleep(after + time.Millisecond)
			failTimes(t, g, 1, ordersOf("healthy"), errDown)
			assert.NoError(t, do(t.Context(), g, ordersOf("healthy"), succeed), "after %v", after)
		})
	}
}

func TestAnOutageIsCaughtAsFastWithAnyNumberOfAccounts(t *testing.T) {
	for name, accountOf := range map[string]func(i int) string{
		"none":   func(int) string { return "" },
		"one":    func(int) string { return "shop" },
		"two":    func(i int) string { return strconv.Itoa(i % 2) },
		"skewed": func(i int) string { return strconv.FormatBool(i%20 == 0) },
		"100":    func(i int) string { return strconv.Itoa(i % 100) },
		"10,000": func(i int) string { return strconv.Itoa(i % 10_000) },
	} {
		synctest.Test(t, func(t *testing.T) {
			g, sent, next := newGuard(t, sluice.Config{}), 0, 0
			call := func(outcome error) error {
				next++
				return do(t.Context(), g, ordersOf(accountOf(next)), func(context.Context) error { sent++; return outcome })
			}
			for range 200 {
				_ = call(errDown)
			}
			caughtAfter := sent
			for range 600 {
				time.Sleep(200 * time.Millisecond)
				_ = call(errDown)
			}
			t.Logf("%s: caught after %d attempts, and probed %d times in two minutes", name, caughtAfter, sent-caughtAfter)
			assert.InDelta(t, 20, caughtAfter, 5, name)
			assert.LessOrEqual(t, sent-caughtAfter, 16, name)

			time.Sleep(30 * time.Second)
			for range 100 {
				require.NoError(t, call(nil), name)
			}
		})
	}
}

func TestAnAccountThatFailsOftenOpensItsOwnRatio(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Breaker: sluice.BreakerConfig{Ratio: 0.5}})
		flaky := func(account string) (opened bool) {
			_ = do(t.Context(), g, ordersOf(account), succeed)
			_ = do(t.Context(), g, ordersOf(account), failWith(errDown))
			return errors.Is(do(t.Context(), g, ordersOf(account), failWith(errDown)), sluice.ErrBreakerOpen)
		}
		for range 7 {
			flaky("flaky")
		}
		assert.True(t, flaky("flaky"))
		assert.NoError(t, do(t.Context(), g, ordersOf("healthy"), succeed))
		failTimes(t, g, 1, ordersOf("second"), errDown)
		failTimes(t, g, 1, ordersOf("third"), errDown)
		assert.Equal(t, sluice.ScopeEndpoint, errorOf(t, do(t.Context(), g, ordersOf("healthy"), succeed)).Scope)
	})
}

func TestTheBreakerOfAnAccountThatNeverReturnsIsForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{})
		failTimes(t, g, 1, ordersOf("gone"), errDown)
		time.Sleep(11 * time.Minute)
		require.NoError(t, do(t.Context(), g, ordersOf("healthy"), succeed))
		assert.Equal(t, []sluice.BreakerStats{{Endpoint: "orders", State: sluice.BreakerClosed}}, g.Stats().Breakers)
	})
}
