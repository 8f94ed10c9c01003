package test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

func TestEachClassIsRetriedAsItDeserves(t *testing.T) {
	mark := func(v sluice.Verdict) error { return sluice.Mark(errDown, v) }
	for _, c := range []struct {
		name     string
		err      error
		call     sluice.Call
		attempts int
		reason   sluice.Reason
		is       error
	}{
		{"unmarked", errDown, sluice.Call{}, 4, sluice.ReasonFailed, errDown},
		{"own attempts", errDown, sluice.Call{Attempts: 2}, 2, sluice.ReasonFailed, errDown},
		{"not idempotent", errDown, sluice.Call{NonIdempotent: true}, 1, sluice.ReasonFailed, errDown},
		{"not applied", mark(sluice.Verdict{NotApplied: true}), sluice.Call{NonIdempotent: true}, 4, sluice.ReasonFailed, errDown},
		{"no retry", mark(sluice.Verdict{NoRetry: true}), sluice.Call{}, 1, sluice.ReasonFailed, errDown},
		{"nonsense", mark(sluice.Verdict{Class: 99, Scope: 99, RetryAfter: -1}), sluice.Call{}, 4, sluice.ReasonFailed, errDown},
		{"throttled", sluice.Throttled(nil, 0), sluice.Call{NonIdempotent: true}, 4, sluice.ReasonThrottled, sluice.ErrLimited},
		{"exhausted", mark(sluice.Verdict{Class: sluice.ClassExhausted}), sluice.Call{}, 1, sluice.ReasonExhausted, sluice.ErrExhausted},
		{"unauthorized", fmt.Errorf("token: %w", sluice.ErrUnauthorized), sluice.Call{}, 1, sluice.ReasonUnauthorized, sluice.ErrUnauthorized},
		{"permanent", fmt.Errorf("wrapped: %w", sluice.Permanent(errDown)), sluice.Call{}, 1, sluice.ReasonPermanent, errDown},
		{"not found", sluice.ErrNotFound, sluice.Call{}, 1, sluice.ReasonNotFound, sluice.ErrNotFound},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				attempts := 0
				err := do(t.Context(), newGuard(t, sluice.Config{}), c.call, func(context.Context) error { attempts++; return c.err })
				assert.Equal(t, c.attempts, attempts)
				assert.Equal(t, c.attempts, errorOf(t, err).Attempts)
				assert.Equal(t, c.reason, errorOf(t, err).Reason)
				assert.ErrorIs(t, err, c.is)
				assert.ErrorIs(t, err, c.err)
			})
		})
	}
}

func TestClassifyJudgesOnlyUnmarkedErrors(t *testing.T) {
	g := newGuard(t, sluice.Config{Classify: func(error) sluice.Verdict { return sluice.Verdict{Class: sluice.ClassNotFound} }})
	assert.ErrorIs(t, do(t.Context(), g, sluice.Call{}, failWith(errDown)), sluice.ErrNotFound)
	assert.NotErrorIs(t, do(t.Context(), g, sluice.Call{}, failWith(sluice.Permanent(errDown))), sluice.ErrNotFound)
	assert.NoError(t, sluice.Permanent(nil))
}

func TestBackoffHasFullJitterUnderItsCapAndNeverStops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{
			Retry:   sluice.RetryConfig{Attempts: 400, Base: time.Second, Cap: 20 * time.Second},
			Breaker: sluice.BreakerConfig{Failures: 1000},
		})
		var attempts timeline
		require.Error(t, do(t.Context(), g, sluice.Call{}, func(context.Context) error { attempts.mark(); return errDown }))
		times := attempts.all()
		require.Len(t, times, 400)
		bound, low, high := time.Second, 0, 0
		for i := 1; i < len(times); i++ {
			delay := times[i].Sub(times[i-1])
			require.LessOrEqual(t, delay, bound+1)
			if delay < bound/4 {
				low++
			} else if delay > bound*3/4 {
				high++
			}
			bound = min(2*bound, 20*time.Second)
		}
		assert.Greater(t, min(low, high), 40)
	})
}

func TestRetriesPayQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: perSecond(1), Utilization: 1})
		var seen timeline
		for range 10 {
			require.NoError(t, do(t.Context(), g, sluice.Call{}, func(context.Context) error {
				seen.mark()
				if len(seen.all())%2 == 1 {
					return errDown
				}
				return nil
			}))
		}
		assert.Len(t, seen.all(), 20)
		assert.Equal(t, 1, seen.peak(time.Second))
	})
}

func TestTheBudgetBoundsRetriesInAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Retry: sluice.RetryConfig{Cap: time.Millisecond}, Breaker: sluice.BreakerConfig{Failures: 1 << 20}})
		for range 1000 {
			require.ErrorIs(t, do(t.Context(), g, sluice.Call{}, failWith(errDown)), errDown)
		}
		assert.InDelta(t, 210, g.Stats().Retries, 2)
	})
}

func TestAThrottlePausesItsScopeForEveryCaller(t *testing.T) {
	calls := []sluice.Call{{Endpoint: "a", Account: "x"}, {Endpoint: "a", Account: "y"}, {Endpoint: "b", Account: "x"}, {Endpoint: "b", Account: "y"}}
	for scope, paused := range map[sluice.Scope][]bool{
		sluice.ScopeCall:     {true, false, false, false},
		sluice.ScopeEndpoint: {true, true, false, false},
		sluice.ScopeAccount:  {true, false, true, false},
		sluice.ScopeApp:      {true, true, true, true},
	} {
		for i, call := range calls {
			t.Run(fmt.Sprint(scope, "/", call.Endpoint, call.Account), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					g := newGuard(t, sluice.Config{})
					throttle := sluice.Mark(errDown, sluice.Verdict{Class: sluice.ClassThrottled, RetryAfter: time.Minute, Scope: scope, NoRetry: true})
					require.ErrorIs(t, do(t.Context(), g, calls[0], failWith(throttle)), sluice.ErrLimited)
					assert.Equal(t, map[bool]time.Duration{true: time.Minute}[paused[i]], timeToLeave(t, g, call))
				})
			})
		}
	}
}

func TestAThrottleIsRetriedAtTheProvidersTime(t *testing.T) {
	for _, maxPause := range []time.Duration{0, time.Second} {
		synctest.Test(t, func(t *testing.T) {
			g := newGuard(t, sluice.Config{MaxPause: maxPause})
			start := time.Now()
			require.NoError(t, do(t.Context(), g, sluice.Call{}, func(context.Context) error {
				if time.Since(start) == 0 {
					return sluice.Throttled(errDown, 7*time.Second)
				}
				return nil
			}))
			assert.Equal(t, 7*time.Second, time.Since(start))
		})
	}
}

func TestAWaitBeyondTheDeadlineReturnsAtOnceAndThePauseIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{MaxPause: 10 * time.Minute})
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		start := time.Now()
		e := errorOf(t, do(ctx, g, sluice.Call{}, failWith(sluice.Throttled(errDown, time.Hour))))
		assert.Zero(t, time.Since(start))
		assert.Equal(t, time.Hour, e.RetryAfter)
		assert.Equal(t, 1, e.Attempts)

		e = errorOf(t, do(ctx, g, sluice.Call{}, succeed))
		assert.Equal(t, sluice.ReasonThrottled, e.Reason)
		assert.Equal(t, 10*time.Minute, e.RetryAfter)
		time.Sleep(e.RetryAfter)
		assert.NoError(t, do(t.Context(), g, sluice.Call{}, succeed))
	})
}

func TestAnExhaustedScopeIsRefusedLocallyUntilItsReset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{})
		spent := sluice.Mark(errDown, sluice.Verdict{Class: sluice.ClassExhausted, RetryAfter: 30 * time.Second, Scope: sluice.ScopeAccount})
		require.ErrorIs(t, do(t.Context(), g, sluice.Call{Account: "x"}, failWith(spent)), sluice.ErrExhausted)
		time.Sleep(10 * time.Second)
		err := do(t.Context(), g, sluice.Call{Account: "x", Endpoint: "other"}, succeed)
		assert.ErrorIs(t, err, sluice.ErrExhausted)
		assert.Equal(t, 20*time.Second, errorOf(t, err).RetryAfter)
		assert.NoError(t, do(t.Context(), g, sluice.Call{Account: "y"}, succeed))
		time.Sleep(20 * time.Second)
		assert.NoError(t, do(t.Context(), g, sluice.Call{Account: "x"}, succeed))
	})
}

func hangUntilDone(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestEachAttemptHasItsOwnTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Retry: sluice.RetryConfig{Timeout: time.Second, Attempts: 3}})
		start := time.Now()
		err := do(t.Context(), g, sluice.Call{}, hangUntilDone)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, sluice.ReasonFailed, errorOf(t, err).Reason)
		assert.WithinRange(t, time.Now(), start.Add(3*time.Second), start.Add(3301*time.Millisecond))
	})
}

func TestAnInterruptedBackoffKeepsTheProvidersError(t *testing.T) {
	for _, want := range []error{context.Canceled, sluice.ErrClosed} {
		synctest.Test(t, func(t *testing.T) {
			g := newGuard(t, sluice.Config{Retry: sluice.RetryConfig{Base: time.Minute}})
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			answer := make(chan error)
			go func() { answer <- do(ctx, g, sluice.Call{}, failWith(errDown)) }()
			synctest.Wait()
			if errors.Is(want, sluice.ErrClosed) {
				require.NoError(t, g.Close())
			} else {
				cancel()
			}
			err := <-answer
			assert.ErrorIs(t, err, want)
			assert.ErrorIs(t, err, errDown)
		})
	}
}
