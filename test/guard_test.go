package test

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"net/url"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sluice/sluice"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestABadConfigNamesItsField(t *testing.T) {
	limit := func(l sluice.Limit) sluice.Config { return sluice.Config{Limits: []sluice.Limit{l}} }
	for field, config := range map[string]sluice.Config{
		"Name is longer":          {Name: strings.Repeat("n", 2000)},
		"Utilization is NaN":      {Utilization: math.NaN()},
		"Utilization is 1.5":      {Utilization: 1.5},
		"MaxWait":                 {MaxWait: -1},
		"MaxWaiters":              {MaxWaiters: -1},
		"MaxInFlight":             {MaxInFlight: -1},
		"MaxScopes":               {MaxScopes: -1},
		"Retry.Attempts":          {Retry: sluice.RetryConfig{Attempts: -1}},
		"Retry.Budget":            {Retry: sluice.RetryConfig{Budget: math.NaN()}},
		"Retry.Cap":               {Retry: sluice.RetryConfig{Base: 2, Cap: 1}},
		"Breaker.Ratio":           {Breaker: sluice.BreakerConfig{Ratio: 2}},
		"Breaker.MaxCooldown":     {Breaker: sluice.BreakerConfig{Cooldown: 2, MaxCooldown: 1}},
		"Partition.Rank":          {Partition: sluice.Partition{Instances: 2, Rank: 3}},
		"Limits has 33":           {Limits: make([]sluice.Limit, 33)},
		`Limits[1].Name "app" is`: {Limits: append(perSecond(1), perSecond(2)...)},
		"Limits[0].Quota":         limit(sluice.Limit{Per: time.Second}),
		"Limits[0].Per is 0s":     limit(sluice.Limit{Quota: 1}),
		"Limits[0].Per is set":    limit(sluice.Limit{Quota: 1, Per: time.Hour, Kind: sluice.Daily}),
		"Limits[0].Burst":         limit(sluice.Limit{Quota: 1, Per: time.Second, Burst: -1}),
		"Limits[0].Kind":          limit(sluice.Limit{Quota: 1, Per: time.Second, Kind: 9}),
		"Limits[0].By":            limit(sluice.Limit{Quota: 1, Per: time.Second, By: 9}),
		"Limits[0].Reserve":       limit(sluice.Limit{Quota: 1, Per: time.Second, Reserve: 0.5}),
	} {
		_, err := sluice.New(config)
		assert.ErrorContains(t, err, field)
	}
}

func TestExtremeValuesDoNotOverflow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const forever = time.Duration(math.MaxInt64)
		g := newGuard(t, sluice.Config{
			Limits:  []sluice.Limit{{Quota: math.MaxInt, Per: time.Second, Burst: math.MaxInt}, {Quota: 2, Per: 366 * 24 * time.Hour}},
			MaxWait: forever, MaxPause: forever,
			Breaker: sluice.BreakerConfig{Cooldown: forever},
		})
		require.Equal(t, 1, allowedNow(g, sluice.Call{}))
		require.Error(t, do(t.Context(), g, sluice.Call{Attempts: 1}, failWith(sluice.Throttled(nil, forever))))
		ok, retryAfter := g.Allow(sluice.Call{})
		assert.False(t, ok)
		assert.Greater(t, retryAfter, 10*366*24*time.Hour)
	})
}

func TestABadCallIsRefusedWithItsCause(t *testing.T) {
	g := newGuard(t, sluice.Config{})
	for field, call := range map[string]sluice.Call{
		"Call.Cost": {Cost: -1}, "Call.Attempts": {Attempts: -1}, "Call.Priority": {Priority: 7},
		"Call.Account": {Account: strings.Repeat("a", 1025)},
	} {
		err := do(t.Context(), g, call, succeed)
		assert.Equal(t, sluice.ReasonInvalid, errorOf(t, err).Reason)
		assert.ErrorContains(t, err, field)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	assert.ErrorIs(t, do(ctx, g, sluice.Call{}, succeed), context.Canceled)
	assert.Zero(t, g.Stats().Admitted)
}

func TestAPanicOrGoexitLeavesNoSlotTaken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{MaxInFlight: 1, Classify: func(error) sluice.Verdict { panic("classify") }})
		assert.PanicsWithValue(t, "fn", func() { _ = do(t.Context(), g, sluice.Call{}, func(context.Context) error { panic("fn") }) })
		assert.PanicsWithValue(t, "classify", func() { _ = do(t.Context(), g, sluice.Call{}, failWith(errDown)) })
		go func() {
			_ = do(t.Context(), g, sluice.Call{}, func(context.Context) error { runtime.Goexit(); return nil })
		}()
		synctest.Wait()
		assert.NoError(t, do(t.Context(), g, sluice.Call{MaxWait: sluice.NoWait}, succeed))
	})
}

func TestCloseRefusesWaitersAndLetsAttemptsFinish(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: perSecond(1)})
		finish := heldCall(t.Context(), g)
		waiter := lineUp(t.Context(), g, sluice.Call{})
		require.NoError(t, g.Close())
		require.NoError(t, g.Close())
		assert.ErrorIs(t, <-waiter, sluice.ErrClosed)
		assert.NoError(t, finish(nil))
		assert.ErrorIs(t, do(t.Context(), g, sluice.Call{}, succeed), sluice.ErrClosed)
		assert.Zero(t, allowedNow(g, sluice.Call{}))
	})
}

func TestSecretsReachNoErrorOrLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		g := newGuard(t, sluice.Config{Logger: slog.New(slog.NewTextHandler(&log, nil)), Retry: sluice.RetryConfig{Attempts: 2}})
		failure := &url.Error{Op: "Get", URL: "https://me:SECRET@api.example/rest?session=SECRET", Err: errors.New("refused")}
		err := do(t.Context(), g, sluice.Call{}, failWith(failure))
		assert.EqualError(t, err, `sluice: failed after 2 attempts, retry in 100ms: Get "https://api.example/rest": refused`)
		assert.Contains(t, log.String(), "sluice: retry")
		assert.NotContains(t, log.String(), "SECRET")
	})
}

func TestNames(t *testing.T) {
	assert.Equal(t, "background critical invalid monthly not_found account", strings.Join([]string{
		sluice.Background.String(), sluice.Critical.String(), sluice.Priority(5).String(),
		sluice.Monthly.String(), sluice.ClassNotFound.String(), sluice.ScopeAccount.String(),
	}, " "))
}
