package test

import (
	"context"
	"errors"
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

func TestAReplyIsLearnedFromOnce(t *testing.T) {
	throttle := sluice.Throttled(nil, 5*time.Second)
	for name, result := range map[string]func(error) error{
		"returned":     func(err error) error { return err },
		"flattened":    func(err error) error { return errors.New(err.Error()) },
		"ignored":      func(error) error { return nil },
		"marked again": func(error) error { return throttle },
	} {
		inBubble(t, name, func(t *testing.T) {
			events := new(sluicetest.Recorder)
			g := newGuard(t, sluice.Config{OnEvent: events.OnEvent})
			e := errorOf(t, g.Delegate(t.Context(), oneTry, 0, func(ctx context.Context) error {
				return result(do(ctx, g, sluice.Call{Endpoint: "host"}, failWith(throttle)))
			}))
			assert.Equal(t, sluice.ReasonThrottled, e.Reason)
			assert.Equal(t, 5*time.Second, e.RetryAfter)
			s := g.Stats()
			assert.EqualValues(t, 1, s.Throttles)
			assert.Len(t, s.Pauses, 1)
			assert.Equal(t, []sluice.ErrorCount{{Reason: sluice.ReasonThrottled, Count: 1}}, s.Errors)
			assert.Len(t, events.Events(sluice.EventThrottle), 1)
		})
	}
}

func TestAThrottleThatOnlyTheFunctionSeesIsLearned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{})
		require.ErrorIs(t, g.Delegate(t.Context(), oneTry, 0, func(ctx context.Context) error {
			return sluice.Throttled(do(ctx, g, sluice.Call{}, succeed), time.Second)
		}), sluice.ErrLimited)
		assert.Len(t, g.Stats().Pauses, 1)
	})
}

func TestOnlyOneLevelRetries(t *testing.T) {
	for _, second := range []bool{false, true} {
		inBubble(t, fmt.Sprint("second guard: ", second), func(t *testing.T) {
			g := newGuard(t, sluice.Config{})
			inner, sent := g, 0
			if second {
				inner = newGuard(t, sluice.Config{})
			}
			failTwice := func(context.Context) error {
				if sent++; sent > 2 {
					return nil
				}
				return errDown
			}
			err := g.Delegate(t.Context(), sluice.Call{Attempts: 2}, 0, sending(inner, sluice.Call{}, failTwice))
			if second {
				require.NoError(t, err)
				assert.Equal(t, 3, sent)
				assert.Zero(t, g.Stats().Retries, "the call retries, and not the attempt")
			} else {
				require.ErrorIs(t, err, errDown)
				assert.Equal(t, 2, sent)
			}

			writes := 0
			sent = 0
			require.NoError(t, g.Delegate(t.Context(), sluice.Call{}, 0, func(ctx context.Context) error {
				return errors.Join(do(ctx, inner, sluice.Call{}, func(context.Context) error { writes++; return nil }), do(ctx, inner, sluice.Call{}, failTwice))
			}))
			assert.Equal(t, []int{1, 3}, []int{writes, sent}, "a later call retries by itself")
		})
	}
}

func TestAReadRetriesByItselfInAnAttemptThatCannot(t *testing.T) {
	for endpoint, want := range map[string]int{"lookup": 4, "": 1} {
		inBubble(t, "endpoint "+endpoint, func(t *testing.T) {
			g, sent := newGuard(t, sluice.Config{}), 0
			read := sending(g, sluice.Call{Endpoint: endpoint}, func(context.Context) error { sent++; return errDown })
			require.ErrorIs(t, g.Delegate(t.Context(), sluice.Call{NonIdempotent: true}, 0, read), errDown)
			assert.Equal(t, want, sent)
		})
	}
}

func TestWhatInnerFailuresDoToTheAttempt(t *testing.T) {
	type calls struct {
		fails    func(sluice.Call, error) error
		withheld func(_ error, disguised bool) (reveal func())
	}
	throttle, write := sluice.Throttled(nil, time.Second), sluice.Call{NonIdempotent: true}
	elsewhere := sluice.Call{Endpoint: "elsewhere"}
	onAnotherGuard := map[string]sluice.Reason{
		"withheld": "", "an expired token that is ignored": "", "withheld behind another error": sluice.ReasonFailed,
	}
	for name, c := range map[string]struct {
		outer   sluice.Call
		fn      func(calls) error
		want    sluice.Reason
		unknown bool
	}{
		"an error that is dealt with": {fn: func(c calls) error { _ = c.fails(write, errDown); return nil }},
		"a fallback":                  {fn: func(c calls) error { _ = c.fails(write, throttle); return c.fails(write, nil) }},
		"an optional second call":     {fn: func(c calls) error { _, _ = c.fails(write, nil), c.fails(oneTry, throttle); return nil }},
		"withheld":                    {fn: func(c calls) error { c.withheld(errDown, false); return nil }, want: sluice.ReasonFailed},
		"a withheld throttle":         {fn: func(c calls) error { c.withheld(throttle, false); return nil }, want: sluice.ReasonThrottled},
		"disguised":                   {fn: func(c calls) error { c.withheld(errDown, true); return nil }, want: sluice.ReasonFailed},
		"withheld and revealed":       {fn: func(c calls) error { c.withheld(errDown, true)(); return nil }},
		"withheld and expected":       {fn: func(c calls) error { c.withheld(sluice.ErrNotFound, false); return nil }},
		"withheld, with a fallback":   {fn: func(c calls) error { c.withheld(throttle, false); return c.fails(elsewhere, nil) }},
		"withheld, and optional":      {fn: func(c calls) error { c.withheld(errDown, false); return c.fails(write, nil) }},
		"a withheld throttle, before another call to the same place": {fn: func(c calls) error {
			c.withheld(throttle, false)
			assert.NotNil(t, sluice.Refusal(c.fails(write, nil)))
			return nil
		}, want: sluice.ReasonThrottled},
		"an expired token that is renewed": {fn: func(c calls) error { c.withheld(sluice.ErrUnauthorized, true); return c.fails(elsewhere, nil) }},
		"an expired token that is ignored": {fn: func(c calls) error { c.withheld(sluice.ErrUnauthorized, true); return nil }, want: sluice.ReasonUnauthorized},
		"an unknown outcome, flattened": {fn: func(c calls) error {
			return errors.New(c.fails(sluice.Call{}, sluice.Mark(errDown, sluice.Verdict{UnknownOutcome: true})).Error())
		}, want: sluice.ReasonFailed, unknown: true},
		"withheld behind another error": {
			fn: func(c calls) error { c.withheld(sluice.Permanent(errDown), false); return errors.New("status 400") }, want: sluice.ReasonPermanent,
		},
		"disguised, and misread": {fn: func(c calls) error { c.withheld(throttle, true); return sluice.ErrNotFound }, want: sluice.ReasonThrottled},
		"disguised, before another call": {fn: func(c calls) error {
			c.withheld(throttle, true)
			assert.NotNil(t, sluice.Refusal(c.fails(write, nil)))
			return nil
		}, want: sluice.ReasonThrottled},
		"a write of unknown outcome": {
			fn: func(c calls) error { _ = c.fails(write, errDown); return throttle }, want: sluice.ReasonThrottled, unknown: true,
		},
		"a throttled write": {outer: write, fn: func(c calls) error { return c.fails(write, throttle) }, want: sluice.ReasonThrottled},
		"half of what may not be repeated": {
			outer: write, fn: func(c calls) error { return errors.Join(c.fails(write, nil), c.fails(oneTry, throttle)) }, want: sluice.ReasonThrottled, unknown: true,
		},
	} {
		for _, second := range []bool{false, true} {
			if want, differs := onAnotherGuard[name]; second && differs {
				c.want = want
			}
			inBubble(t, name, func(t *testing.T) {
				g := newGuard(t, sluice.Config{Retry: sluice.RetryConfig{Attempts: 1}})
				inner := g
				if second {
					inner = newGuard(t, sluice.Config{Retry: sluice.RetryConfig{Attempts: 1}})
				}
				err := g.Delegate(t.Context(), c.outer, 0, func(ctx context.Context) error {
					fails := func(call sluice.Call, err error) error { return do(ctx, inner, call, failWith(err)) }
					return c.fn(calls{fails, func(err error, disguised bool) func() {
						return sluice.Withhold(ctx, fails(sluice.Call{}, err), disguised)
					}})
				})
				if c.want == "" {
					require.NoError(t, err)
					return
				}
				assert.Equal(t, c.want, errorOf(t, err).Reason)
				assert.Equal(t, c.unknown, errorOf(t, err).Verdict.UnknownOutcome)
			})
		}
	}
}

func TestALoadMayMakeAGuardedCall(t *testing.T) {
	for _, batched := range []bool{false, true} {
		inBubble(t, fmt.Sprint("batched: ", batched), func(t *testing.T) {
			g, sent := newGuard(t, sluice.Config{MaxInFlight: 1, Limits: []sluice.Limit{dayLimit}}), 0
			load := func(ctx context.Context, _ int) (body string, _ error) {
				sluice.Withhold(ctx, do(ctx, g, sluice.Call{Endpoint: "host"}, func(context.Context) error {
					if sent++; sent <= 2 {
						body = "THROTTLED"
						return sluice.Throttled(nil, time.Second)
					}
					body = "teapot"
					return nil
				}), true)
				return body, ctx.Err()
			}
			config := sluice.CacheConfig[int, string]{TTL: time.Hour, Load: load}
			if batched {
				config.Load, config.LoadMany = nil, func(ctx context.Context, _ []int) (map[int]string, error) {
					if body, _ := load(ctx, 1); body == "teapot" {
						return map[int]string{1: body}, nil
					}
					return map[int]string{}, nil
				}
			}
			cache, err := sluice.NewCache(g, config)
			require.NoError(t, err)
			got, err := cache.Get(t.Context(), 1)
			require.NoError(t, err)
			assert.Equal(t, "teapot", got.Value)
			assert.Equal(t, []int{3, 3}, []int{sent, limitNamed(g, "day").Used})

			require.NoError(t, g.Pause(sluice.Target{Endpoint: "host"}, time.Hour))
			_, err = cache.Get(t.Context(), 2)
			require.NotNil(t, sluice.Refusal(err))
			assert.Equal(t, sluice.ReasonPaused, errorOf(t, err).Reason)
			assert.Equal(t, 3, limitNamed(g, "day").Used)
		})
	}
}

func TestAnAttemptMayReadACacheOfItsGuard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{MaxInFlight: 1, Limits: []sluice.Limit{dayLimit, slotLimit}})
		cache, err := sluice.NewCache(g, sluice.CacheConfig[int, int]{TTL: time.Hour, Jitter: -1, Load: func(ctx context.Context, key int) (int, error) {
			return key, do(ctx, g, sluice.Call{}, succeed)
		}})
		require.NoError(t, err)
		read := func(ctx context.Context, key int) {
			_, err := cache.Get(ctx, key)
			assert.NoError(t, err)
		}
		began := time.Now()
		require.NoError(t, g.Delegate(t.Context(), sluice.Call{}, 0, func(ctx context.Context) error { read(ctx, 1); return nil }))
		assert.Equal(t, 1, limitNamed(g, "day").Used, "its own load runs on its permit")

		require.NoError(t, g.Delegate(t.Context(), sluice.Call{}, 0, func(ctx context.Context) error {
			var other sync.WaitGroup
			defer other.Wait()
			other.Go(func() { read(t.Context(), 2) })
			synctest.Wait()
			read(ctx, 2)
			return do(ctx, g, sluice.Call{}, succeed)
		}))
		assert.Equal(t, 3, limitNamed(g, "day").Used, "another's load pays, and leaves the permit for the next call")
		assert.Zero(t, time.Since(began))

		time.Sleep(59 * time.Minute)
		require.NoError(t, g.Delegate(t.Context(), sluice.Call{}, 0, func(ctx context.Context) error { read(ctx, 1); time.Sleep(time.Second); return nil }))
		synctest.Wait()
		assert.Equal(t, 5, limitNamed(g, "day").Used, "and so does a refresh")
		requireIdle(t, g)
	})
}
