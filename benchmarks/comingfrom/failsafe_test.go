package comingfrom

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/ratelimiter"
	"github.com/failsafe-go/failsafe-go/retrypolicy"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

var errDown = errors.New("the provider is down")

func withFailsafe(ctx context.Context, fetch fetcher) (string, error) {
	executor := failsafe.With(
		retrypolicy.NewBuilder[string]().WithMaxAttempts(3).WithBackoff(time.Second, time.Minute).Build(),
		circuitbreaker.NewBuilder[string]().WithFailureThreshold(5).WithDelay(10*time.Second).Build(),
		ratelimiter.NewSmoothBuilder[string](10, time.Second).WithMaxWaitTime(5*time.Second).Build(),
	)
	order, err := executor.WithContext(ctx).Get(func() (string, error) { return fetch(ctx) })
	return order, err
}

func withSluice(ctx context.Context, fetch fetcher) (string, error) {
	g, err := sluice.New(sluice.Config{
		Retry:       sluice.RetryConfig{Attempts: 3, Base: time.Second, Cap: time.Minute},
		Breaker:     sluice.BreakerConfig{Failures: 5, Cooldown: 10 * time.Second},
		Limits:      []sluice.Limit{{Quota: 10, Per: time.Second}},
		MaxWait:     5 * time.Second,
		Utilization: sluice.Auto,
	})
	if err != nil {
		return "", err
	}
	defer g.Close()
	order, err := sluice.Do(ctx, g, sluice.Call{Endpoint: "orders"}, fetch)
	return order, err
}

func TestTheSameAttemptsAsFailsafe(t *testing.T) {
	for name, call := range map[string]func(context.Context, fetcher) (string, error){"failsafe": withFailsafe, "sluice": withSluice} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				attempts := 0
				_, err := call(t.Context(), func(context.Context) (string, error) {
					attempts++
					return "", errDown
				})
				assert.ErrorIs(t, err, errDown)
				assert.Equal(t, 3, attempts)
			})
		})
	}
}

func TestOnlySluiceWaitsByDefault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		executor := failsafe.With(ratelimiter.NewSmooth[any](10, time.Second))
		require.NoError(t, executor.Run(func() error { return nil }))
		assert.ErrorIs(t, executor.Run(func() error { return nil }), ratelimiter.ErrExceeded)

		g := guard(t, sluice.Config{Limits: []sluice.Limit{{Quota: 10, Per: time.Second}}})
		require.NoError(t, g.Wait(t.Context(), sluice.Call{}))
		assert.ErrorIs(t, g.Wait(t.Context(), sluice.Call{MaxWait: sluice.NoWait}), sluice.ErrLimited)
		assert.NoError(t, g.Wait(t.Context(), sluice.Call{}))
	})
}

func TestOnlyFailsafeBlamesTheProviderForItsOwnLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		breaker := circuitbreaker.NewBuilder[any]().WithFailureThreshold(5).Build()
		executor := failsafe.With(breaker, ratelimiter.NewSmooth[any](10, time.Second))
		g := guard(t, sluice.Config{Limits: []sluice.Limit{{Quota: 10, Per: time.Second}}, Breaker: sluice.BreakerConfig{Failures: 5}})
		var theirs, ours error
		for range 10 {
			theirs = executor.Run(func() error { return nil })
			_, ours = sluice.Do(t.Context(), g, sluice.Call{MaxWait: sluice.NoWait}, func(context.Context) (string, error) { return "", nil })
		}
		assert.ErrorIs(t, theirs, circuitbreaker.ErrOpen)
		assert.ErrorIs(t, ours, sluice.ErrLimited)
	})
}
