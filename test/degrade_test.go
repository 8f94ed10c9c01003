package test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

// staleCache holds the value 100 for key 1, expired a minute ago.
func staleCache(t *testing.T, g *sluice.Guard, o *origin, config intCacheConfig) *intCache {
	t.Helper()
	config.StaleFor = time.Hour
	c := o.cache(t, g, config)
	c.Set(1, 100)
	passTime(2 * time.Minute)
	return c
}

var staleAnswer = sluice.Result[int]{Value: 100, Age: 2 * time.Minute, Stale: true}

func negatedKey(_ context.Context, key int, _ error) (int, error) { return -key, nil }

func TestDegradeOrder(t *testing.T) {
	spend := func(g *sluice.Guard) { _ = do(context.Background(), g, sluice.Call{Attempts: 1}, failWith(errDown)) }
	for name, trouble := range map[string]struct {
		config  sluice.Config
		prepare func(*sluice.Guard)
		err     error
		reason  sluice.Reason
	}{
		"failing":      {err: errDown, reason: sluice.ReasonFailed},
		"throttled":    {err: sluice.Throttled(nil, time.Hour), reason: sluice.ReasonThrottled},
		"credit spent": {err: sluice.Mark(errDown, sluice.Verdict{Class: sluice.ClassExhausted}), reason: sluice.ReasonExhausted},
		"day spent": {
			config:  sluice.Config{Limits: []sluice.Limit{{Name: "day", Quota: 1, Kind: sluice.Daily}}},
			prepare: spend, reason: sluice.ReasonExhausted,
		},
		"limited": {
			config:  sluice.Config{Limits: []sluice.Limit{{Name: "hour", Quota: 1, Per: time.Hour}}},
			prepare: spend, reason: sluice.ReasonLimited,
		},
		"breaker open": {
			config:  sluice.Config{Breaker: sluice.BreakerConfig{Failures: 1, Cooldown: time.Hour}},
			prepare: spend, reason: sluice.ReasonBreakerOpen,
		},
	} {
		cacheCase(t, name, func(t *testing.T) {
			events := new(sluicetest.Recorder)
			trouble.config.OnEvent = func(ctx context.Context, e sluice.Event) {
				if ctx.Value(cacheTraceKey{}) != nil {
					events.OnEvent(ctx, e)
				}
			}
			g := newGuard(t, trouble.config)
			c := staleCache(t, g, &origin{err: trouble.err}, intCacheConfig{
				Call: sluice.Call{Endpoint: map[bool]string{true: "items"}[trouble.prepare == nil]}, Name: "prices",
				Fallback: func(_ context.Context, key int, err error) (int, error) {
					assert.Equal(t, trouble.reason, errorOf(t, err).Reason)
					return -key, map[int]error{3: errors.New("no fallback")}[key]
				},
			})
			if trouble.prepare != nil {
				trouble.prepare(g)
			}
			ctx := context.WithValue(t.Context(), cacheTraceKey{}, "trace")
			require.Equal(t, staleAnswer, startGet(ctx, c, 1).wait().Result, "at once, with no wait for retries")
			require.Equal(t, sluice.Result[int]{Value: -2, Fallback: true}, startGet(ctx, c, 2).wait().Result)
			require.False(t, holdsKey(c, 2))
			e := getError(t, c, 3)
			require.Equal(t, trouble.reason, e.Reason)
			require.Positive(t, e.RetryAfter)

			stale := events.Events(sluice.EventStale)
			require.Len(t, stale, 2)
			require.Equal(t, []any{"prices", 2 * time.Minute, trouble.reason}, []any{stale[0].Cache, stale[0].Age, stale[0].Reason})
			require.Equal(t, []uint64{1, 1}, []uint64{cacheStats(g).Stale, cacheStats(g).Fallbacks})
		})
	}
}

func TestDegradeNeverHidesARefusal(t *testing.T) {
	for _, err := range []error{sluice.ErrNotFound, sluice.ErrUnauthorized, sluice.Permanent(errors.New("forbidden"))} {
		cacheCase(t, err.Error(), func(t *testing.T) {
			o := &origin{err: err}
			c := staleCache(t, newGuard(t, sluice.Config{}), o, intCacheConfig{Fallback: negatedKey})
			require.ErrorIs(t, getError(t, c, 1), err)
			o.fail(errDown)
			passTime(time.Minute)
			require.Equal(t, sluice.Result[int]{Value: -1, Fallback: true}, mustGet(t, c, 1), "the old value is gone")
		})
	}

	cacheCase(t, "nor outlives Invalidate", func(t *testing.T) {
		c := staleCache(t, newGuard(t, sluice.Config{}), &origin{err: errDown, latency: 2 * time.Second}, intCacheConfig{})
		waiting := startGet(t.Context(), c, 1)
		c.Invalidate(1)
		require.ErrorIs(t, waiting.wait().err, errDown)
		require.ErrorIs(t, getError(t, c, 1), errDown)
	})

	cacheCase(t, "nor StaleFor", func(t *testing.T) {
		c := staleCache(t, newGuard(t, sluice.Config{}), &origin{err: errDown}, intCacheConfig{})
		passTime(59*time.Minute - 1)
		require.True(t, holdsKey(c, 1))
		passTime(1)
		require.ErrorIs(t, getError(t, c, 1), errDown)
	})
}

func TestDegradeOutOfTime(t *testing.T) {
	for name, step := range map[string]struct{ staleWait, deadline, want time.Duration }{
		"StaleWait by default": {0, time.Hour, time.Second},
		"StaleWait":            {3 * time.Second, time.Hour, 3 * time.Second},
		"no StaleWait":         {-1, time.Hour, 0},
		"the deadline":         {0, time.Millisecond, time.Millisecond},
	} {
		cacheCase(t, "a slow load is waited for until "+name, func(t *testing.T) {
			events := new(sluicetest.Recorder)
			c := staleCache(t, newGuard(t, sluice.Config{OnEvent: events.OnEvent}), &origin{latency: 10 * time.Second}, intCacheConfig{StaleWait: step.staleWait})
			ctx, cancel := context.WithTimeout(t.Context(), step.deadline)
			defer cancel()
			r := startGet(ctx, c, 1).wait()
			require.Equal(t, []any{100, true, step.want}, []any{r.value(t), r.Stale, r.took})
			if step.want > 0 {
				require.NotEqual(t, sluice.ReasonLimited, events.Events(sluice.EventStale)[0].Reason, "no limit is to blame")
			}
			passTime(10 * time.Second)
			require.Equal(t, 1, mustGet(t, c, 1).Value, "the load went on")
		})
	}

	cacheCase(t, "a quick load beats the stale value", func(t *testing.T) {
		c := staleCache(t, newGuard(t, sluice.Config{}), &origin{latency: time.Second / 2}, intCacheConfig{})
		require.Equal(t, sluice.Result[int]{Value: 1}, mustGet(t, c, 1))
	})

	cacheCase(t, "a permit that will come too late is not waited for", func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: []sluice.Limit{{Name: "slow", Quota: 1, Per: 10 * time.Second}}, Utilization: 1})
		c := staleCache(t, g, &origin{}, intCacheConfig{})
		mustGet(t, c, 2)
		require.Equal(t, staleAnswer, mustGet(t, c, 1))

		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		cold := startGet(ctx, c, 3).wait()
		require.ErrorIs(t, cold.err, sluice.ErrLimited)
		require.Zero(t, cold.took)
		require.InDelta(t, 20, errorOf(t, cold.err).RetryAfter.Seconds(), 0.1)
		passTime(30 * time.Second)
		require.Equal(t, 2, mustGet(t, c, 1).Value)
		require.False(t, holdsKey(c, 3))
	})

	cacheCase(t, "nor is a retry", func(t *testing.T) {
		c := (&origin{err: sluice.Throttled(errDown, 30*time.Second)}).cache(t, newGuard(t, sluice.Config{}), intCacheConfig{})
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		r := startGet(ctx, c, 1).wait()
		e := errorOf(t, r.err)
		require.Equal(t, []any{sluice.ReasonThrottled, 30 * time.Second, time.Duration(0)}, []any{e.Reason, e.RetryAfter, r.took})
	})

	cacheCase(t, "a deadline keeps the provider's last error", func(t *testing.T) {
		c := (&origin{err: errDown, latency: time.Second}).cache(t, newGuard(t, sluice.Config{}), intCacheConfig{})
		ctx, cancel := context.WithTimeout(t.Context(), 1500*time.Millisecond)
		defer cancel()
		_, err := c.Get(ctx, 1)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorIs(t, err, errDown)
	})

	cacheCase(t, "a reader who cancels gets no stand-in", func(t *testing.T) {
		c := staleCache(t, newGuard(t, sluice.Config{}), &origin{latency: time.Second}, intCacheConfig{Fallback: negatedKey})
		ctx, cancel := context.WithCancel(t.Context())
		r := startGet(ctx, c, 1)
		cancel()
		require.ErrorIs(t, r.wait().err, context.Canceled)
	})
}

func TestDegradeByHand(t *testing.T) {
	cacheCase(t, "caches serve what they hold, and lesser loads are shed", func(t *testing.T) {
		events, o := new(sluicetest.Recorder), &origin{}
		g := newGuard(t, sluice.Config{OnEvent: events.OnEvent})
		c := staleCache(t, g, o, intCacheConfig{})
		require.NoError(t, g.Update(sluice.Settings{Degraded: true, ShedBelow: sluice.Critical}))
		urgent := sluice.WithPriority(t.Context(), sluice.Critical)
		require.Equal(t, staleAnswer, startGet(urgent, c, 1).wait().Result)
		require.Equal(t, "Degraded", events.Events(sluice.EventStale)[0].Limit)
		require.Equal(t, "Degraded", getError(t, c, 2).Limit)
		c.Set(3, 3)
		for range 100 {
			require.Equal(t, 3, mustGet(t, c, 3).Value)
			passTime(time.Second)
		}
		require.Zero(t, o.loads())
		require.Equal(t, []int{1, 2}, []int{startGet(urgent, c, 2).value(t), startGetFresh(urgent, c, 3, 0).value(t)})

		require.NoError(t, g.Update(sluice.Settings{}))
		require.Equal(t, sluice.Result[int]{Value: 3}, mustGet(t, c, 1))
	})
}

func TestDegradeThroughAnOutage(t *testing.T) {
	cacheCase(t, "under steady reads every key answers, and fresh calls resume within 3 s", func(t *testing.T) {
		const keys = 50
		p := sluicetest.NewProvider(sluicetest.ProviderConfig{Limits: []sluice.Limit{{Name: "app", Quota: 100, Per: time.Second}}, Latency: 20 * time.Millisecond})
		g := newGuard(t, sluice.Config{Limits: perSecond(100)})
		c := openCache(t, g, intCacheConfig{
			TTL: time.Second, StaleFor: time.Hour,
			Load: func(ctx context.Context, key int) (int, error) { return key, p.Call(ctx, sluice.Call{}) },
		})
		_, err := c.GetMany(t.Context(), keysUpTo(keys))
		require.NoError(t, err)
		p.SetDown(true)
		began := time.Now()
		time.AfterFunc(5*time.Second, func() { p.SetDown(false) })
		var recovered timeline
		var wg sync.WaitGroup
		for key := range keys {
			wg.Go(func() {
				for stale := false; time.Since(began) < time.Minute; time.Sleep(100 * time.Millisecond) {
					r, err := c.Get(t.Context(), key)
					assert.NoError(t, err)
					assert.Equal(t, key, r.Value)
					if stale = stale || r.Stale; stale && !r.Stale {
						recovered.mark()
						return
					}
				}
			})
		}
		wg.Wait()
		times := recovered.all()
		require.Len(t, times, keys)
		first, last := times[0].Sub(began)-5*time.Second, times[keys-1].Sub(began)-5*time.Second
		t.Logf("%d stale answers and %d failed calls; fresh again from %v after the outage, all by %v", cacheStats(g).Stale, p.Stats().Failed, first, last)
		require.Positive(t, first)
		require.LessOrEqual(t, first, 3*time.Second)
		require.Less(t, last, 4*time.Second)
		require.Zero(t, p.Stats().Throttled)
	})
}

func TestDegradeNamesWhatHoldsTheLoadUp(t *testing.T) {
	readWithin := func(t *testing.T, g *sluice.Guard, d time.Duration) *sluice.Error {
		ctx, cancel := context.WithTimeout(t.Context(), d)
		defer cancel()
		_, err := new(origin).cache(t, g, intCacheConfig{}).Get(ctx, 1)
		return errorOf(t, err)
	}

	cacheCase(t, "a limit", func(t *testing.T) {
		e := readWithin(t, busyGuard(t), time.Millisecond)
		assert.Equal(t, &sluice.Error{Reason: sluice.ReasonLimited, Limit: "app", Scope: sluice.ScopeApp, RetryAfter: time.Second}, e)
	})

	cacheCase(t, "the provider's pause", func(t *testing.T) {
		g := newGuard(t, sluice.Config{})
		require.Error(t, do(t.Context(), g, sluice.Call{Attempts: 1}, failWith(sluice.Throttled(nil, 10*time.Second))))
		assert.Equal(t, &sluice.Error{Reason: sluice.ReasonThrottled, Limit: "provider", RetryAfter: 10 * time.Second}, readWithin(t, g, time.Second))
	})
}
