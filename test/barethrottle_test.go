package test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

// throttleFor answers with a throttle for that long from now.
func throttleFor(span, hint time.Duration) func(context.Context) error {
	until := time.Now().Add(span)
	return func(context.Context) error {
		if time.Now().Before(until) {
			return sluice.Throttled(nil, hint)
		}
		return nil
	}
}

var knownWindows = map[string][]sluice.Limit{
	"no limit": nil, "a minute": {{Quota: 1000, Per: time.Minute}}, "a second": perSecond(100),
}

func TestAThrottleWithNoUsefulHintIsOutwaited(t *testing.T) {
	for name, limits := range knownWindows {
		for _, hint := range []time.Duration{0, ms, time.Second} {
			for _, span := range []time.Duration{5 * time.Second, 20 * time.Second} {
				t.Run(fmt.Sprint(name, "/", hint, "/", span), func(t *testing.T) {
					var slowest time.Duration
					for range 20 {
						synctest.Test(t, func(t *testing.T) {
							began := time.Now()
							require.NoError(t, do(t.Context(), newGuard(t, sluice.Config{Limits: limits}), sluice.Call{}, throttleFor(span, hint)))
							slowest = max(slowest, time.Since(began))
						})
					}
					t.Log(slowest)
					assert.Less(t, slowest, time.Minute)
				})
			}
		}
	}
}

func TestRetriesAfterABareThrottleFitTheCallersTime(t *testing.T) {
	for name, limits := range knownWindows {
		for _, row := range []struct {
			call                  sluice.Call
			deadline, least, most time.Duration
		}{
			{sluice.Call{}, time.Hour, 25 * time.Second, time.Minute},
			{sluice.Call{}, 10 * time.Second, 6 * time.Second, 10 * time.Second},
			{sluice.Call{MaxWait: 2 * time.Second}, time.Hour, time.Second, 2100 * ms},
			{sluice.Call{Attempts: 2}, time.Hour, time.Second, 20 * time.Second},
			{sluice.Call{MaxWait: sluice.NoWait}, time.Hour, 0, 0},
		} {
			synctest.Test(t, func(t *testing.T) {
				began := time.Now()
				e := errorOf(t, doWithin(row.deadline, newGuard(t, sluice.Config{Limits: limits}), row.call, throttleFor(time.Hour, 0)))
				assert.Equal(t, sluice.ReasonThrottled, e.Reason)
				assert.WithinRange(t, time.Now(), began.Add(row.least), began.Add(row.most), "%s, %+v", name, row)
			})
		}
	}
}

func TestOneBareThrottleCostsLittleUnderAShortWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		require.NoError(t, do(t.Context(), newGuard(t, sluice.Config{Limits: perSecond(100)}), sluice.Call{}, throttleFor(ms, 0)))
		assert.LessOrEqual(t, time.Since(began), 125*ms)
	})
}

func TestManyCallersOutwaitABareThrottle(t *testing.T) {
	for name, limits := range knownWindows {
		synctest.Test(t, func(t *testing.T) {
			g, provider := newGuard(t, sluice.Config{Limits: limits}), throttleFor(5*time.Second, 0)
			var failed atomic.Int32
			stop := arrivals(8, 1, func(context.Context) {
				if do(t.Context(), g, sluice.Call{}, provider) != nil {
					failed.Add(1)
				}
			})
			time.Sleep(10 * time.Second)
			stop()
			assert.Zero(t, failed.Load(), name)
		})
	}
}

func TestAHintStandsWhileOtherCallsGetThrough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, began := newGuard(t, sluice.Config{}), time.Now()
		defer flood(1, func(ctx context.Context) error {
			return do(ctx, g, sluice.Call{Priority: sluice.Critical}, replyIn(ms))
		})()
		attempts := 0
		require.NoError(t, do(t.Context(), g, sluice.Call{}, func(context.Context) error {
			if time.Sleep(10 * ms); attempts == 3 {
				return nil
			}
			attempts++
			return sluice.Mark(errDown, sluice.Verdict{Class: sluice.ClassThrottled, RetryAfter: time.Second, KeepRate: true})
		}))
		assert.Equal(t, 3040*ms, time.Since(began))
	})
}

func TestAHintStandsAfterAnIdleSpellOrABrokenStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{})
		g.Hold(t.Context(), sluice.Call{}).Release(sluice.Throttled(nil, 100*ms))
		for range 3 {
			time.Sleep(20 * time.Second)
			e := errorOf(t, do(t.Context(), g, sluice.Call{Attempts: 1}, throttleFor(ms, 100*ms)))
			assert.Equal(t, 100*ms, e.RetryAfter)
		}
	})
}

func TestAHintThatCountsDownIsFollowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, hints := time.Now(), []time.Duration{10 * time.Second, time.Second, 100 * ms}
		require.NoError(t, do(t.Context(), newGuard(t, sluice.Config{}), sluice.Call{}, func(context.Context) error {
			if len(hints) == 0 {
				return nil
			}
			defer func() { hints = hints[1:] }()
			return sluice.Mark(errDown, sluice.Verdict{Class: sluice.ClassThrottled, RetryAfter: hints[0], KeepRate: true})
		}))
		assert.Equal(t, 11_100*ms, time.Since(began))
	})
}

func TestALoadOutwaitsABareThrottleButNotItsReadersDeadline(t *testing.T) {
	for name, row := range map[string]struct{ throttled, joins, deadline time.Duration }{
		"a patient reader":        {5 * time.Second, 0, time.Hour},
		"a reader in a hurry":     {ms, 0, 3 * time.Second},
		"one who finds it asleep": {9 * time.Second, 10 * time.Second, 3 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			provider := throttleFor(row.throttled, 0)
			c, err := sluice.NewCache(newGuard(t, sluice.Config{Limits: knownWindows["a minute"]}), sluice.CacheConfig[int, int]{
				TTL: time.Minute, Load: func(ctx context.Context, _ int) (int, error) { return 1, provider(ctx) },
			})
			require.NoError(t, err)
			go func() { _, _ = c.Get(t.Context(), 1) }()
			time.Sleep(row.joins)
			ctx, cancel := context.WithTimeout(t.Context(), row.deadline)
			defer cancel()
			_, err = c.Get(ctx, 1)
			assert.NoError(t, err, name)
		})
	}
}
