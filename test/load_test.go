package test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

type cacheTraceKey struct{}

func TestCacheSharedLoad(t *testing.T) {
	cacheCase(t, "the first of three readers cancels", func(t *testing.T) {
		o := &origin{latency: time.Second}
		c := o.cache(t, newGuard(t, sluice.Config{}), intCacheConfig{})
		ctx, cancel := context.WithCancel(t.Context())
		first, second, third := startGet(ctx, c, 1), startGet(t.Context(), c, 1), startGet(t.Context(), c, 1)
		cancel()
		require.ErrorIs(t, first.wait().err, context.Canceled)
		require.Zero(t, first.took)
		require.Equal(t, []int{1, 1, 1}, []int{second.value(t), third.value(t), o.loads()})
	})

	cacheCase(t, "one that all have left costs nothing if unsent", func(t *testing.T) {
		g := busyGuard(t)
		c := new(origin).cache(t, g, intCacheConfig{})
		ctx, cancel := context.WithCancel(t.Context())
		startGet(ctx, c, 1)
		cancel()
		require.ErrorIs(t, startGet(ctx, c, 2).wait().err, context.Canceled)
		passTime(time.Minute)
		require.EqualValues(t, 1, g.Stats().Admitted)
		require.Empty(t, g.Stats().Errors)
	})

	cacheCase(t, "if sent it is kept, but not retried", func(t *testing.T) {
		for _, err := range []error{nil, errDown} {
			o := &origin{latency: time.Second, err: err}
			c := o.cache(t, newGuard(t, sluice.Config{}), intCacheConfig{})
			ctx, cancel := context.WithCancel(t.Context())
			startGet(ctx, c, 1)
			cancel()
			passTime(30 * time.Second)
			require.Equal(t, 1, o.loads())
			require.Equal(t, err == nil, holdsKey(c, 1))
		}
	})

	cacheCase(t, "it has the reader's values and a timeout of its own", func(t *testing.T) {
		for retryTimeout, want := range map[time.Duration]time.Duration{0: 7 * time.Second, 3 * time.Second: 3 * time.Second} {
			c := openCache(t, newGuard(t, sluice.Config{Retry: sluice.RetryConfig{Timeout: retryTimeout}}), sluice.CacheConfig[int, []any]{
				LoadTimeout: 7 * time.Second,
				Load: func(ctx context.Context, _ int) ([]any, error) {
					deadline, _ := ctx.Deadline()
					return []any{ctx.Value(cacheTraceKey{}), time.Until(deadline)}, nil
				},
			})
			ctx, cancel := context.WithTimeout(context.WithValue(t.Context(), cacheTraceKey{}, "trace"), time.Second)
			r, err := c.Get(ctx, 1)
			cancel()
			require.NoError(t, err)
			require.Equal(t, []any{"trace", want}, r.Value)
		}
	})

	for _, maxBatch := range []int{0, 2} {
		cacheCase(t, "it leaves at its most urgent reader's priority with MaxBatch "+strconv.Itoa(maxBatch), func(t *testing.T) {
			o := &origin{}
			c := o.cache(t, busyGuard(t), intCacheConfig{MaxBatch: maxBatch, Call: sluice.Call{Priority: sluice.Background}})
			var last *pendingRead
			for key := range 20 {
				last = startGet(t.Context(), c, key)
			}
			ctx, cancel := context.WithTimeout(sluice.WithPriority(t.Context(), sluice.Critical), 2*time.Second)
			defer cancel()
			require.Equal(t, []int{1, 1}, []int{startGet(ctx, c, 19).value(t), last.value(t)})
			require.Equal(t, []int{19, 0}[:max(maxBatch, 1)], o.sent()[0])
		})
	}

	cacheCase(t, "a refusal does not answer a more urgent reader", func(t *testing.T) {
		refusing := make(chan struct{})
		g := newGuard(t, sluice.Config{OnEvent: func(context.Context, sluice.Event) { <-refusing }})
		require.NoError(t, g.Update(sluice.Settings{Degraded: true, ShedBelow: sluice.Critical}))
		c := new(origin).cache(t, g, intCacheConfig{})
		startGet(t.Context(), c, 1)
		urgent := startGet(sluice.WithPriority(t.Context(), sluice.Critical), c, 1)
		close(refusing)
		require.Equal(t, 1, urgent.value(t))
	})

	cacheCase(t, "a retry may use another app key at once", func(t *testing.T) {
		var tried atomic.Int32
		c := openCache(t, newGuard(t, sluice.Config{Keys: []sluice.Key{{Name: "a"}, {Name: "b"}}}), intCacheConfig{
			StaleFor: time.Hour,
			Load: func(context.Context, int) (int, error) {
				if tried.Add(1) == 1 {
					return 0, sluice.Throttled(nil, time.Hour)
				}
				return 2, nil
			},
		})
		c.Set(1, 1)
		passTime(time.Minute)
		require.Equal(t, sluice.Result[int]{Value: 2}, mustGet(t, c, 1))
	})
}

func TestCacheBatching(t *testing.T) {
	cacheCase(t, "500 separate cold reads make at most 27 calls", func(t *testing.T) {
		o := &origin{latency: 30 * time.Millisecond}
		c := o.cache(t, newGuard(t, sluice.Config{Limits: perSecond(10)}), intCacheConfig{MaxBatch: 20})
		var reads []*pendingRead
		for key := range 500 {
			reads = append(reads, startGet(t.Context(), c, key))
			time.Sleep(time.Millisecond)
		}
		for key, r := range reads {
			number := r.value(t)
			require.Contains(t, o.sent()[number-1], key)
		}
		t.Logf("%d calls, at most %d in a second", o.loads(), o.peak(time.Second))
		require.LessOrEqual(t, o.loads(), 27)
		require.LessOrEqual(t, o.peak(time.Second), 10)
		require.Equal(t, keysUpTo(500), slices.Concat(o.sent()...), "each once, in order")
		require.Len(t, slices.MaxFunc(o.sent(), func(a, b []int) int { return len(a) - len(b) }), 20)
	})

	cacheCase(t, "a batch lingers until it is full or a Critical key comes", func(t *testing.T) {
		o := &origin{}
		c := o.cache(t, newGuard(t, sluice.Config{}), intCacheConfig{MaxBatch: 3, Linger: time.Second})
		first := startGet(t.Context(), c, 1)
		passTime(time.Second / 2)
		startGet(t.Context(), c, 2)
		require.Equal(t, time.Second, first.wait().took)
		startGet(t.Context(), c, 3)
		startGet(t.Context(), c, 4)
		require.Zero(t, startGet(t.Context(), c, 5).wait().took)
		startGet(t.Context(), c, 6)
		require.Zero(t, startGet(sluice.WithPriority(t.Context(), sluice.Critical), c, 7).wait().took)
		require.Equal(t, [][]int{{1, 2}, {3, 4, 5}, {7, 6}}, o.sent())
	})

	cacheCase(t, "urgent keys go first, and accounts never mix", func(t *testing.T) {
		o := &origin{}
		c := o.cache(t, busyGuard(t), intCacheConfig{
			MaxBatch: 3,
			CallFor: func(key int) sluice.Call {
				return sluice.Call{Account: strconv.Itoa(key / 100), Priority: sluice.Priority(key/10%10 - 1)}
			},
		})
		for _, key := range []int{1, 2, 11, 111, 21, 12, 101} {
			startGet(t.Context(), c, key)
		}
		passTime(10 * time.Second)
		require.Equal(t, [][]int{{21, 11, 12}, {111, 101}, {1, 2}}, o.sent())
	})

	cacheCase(t, "a key keeps its priority when a lesser batch takes it", func(t *testing.T) {
		g, o := newGuard(t, sluice.Config{}), &origin{latency: time.Second, err: errDown}
		c := o.cache(t, g, intCacheConfig{MaxBatch: 2, Linger: time.Minute})
		r := startGet(t.Context(), c, 1)
		require.NoError(t, c.KeepWarm(time.Hour, 2))
		passTime(0)
		require.Equal(t, [][]int{{2, 1}}, o.sent())
		o.fail(nil)
		require.NoError(t, g.Update(sluice.Settings{Degraded: true, ShedBelow: sluice.Normal}))
		require.Equal(t, 2, r.value(t))
	})

	cacheCase(t, "each key of a reply has its own outcome", func(t *testing.T) {
		const good, missing, forbidden, flaky, broken, held = 0, 1, 2, 3, 4, 5
		denied := errors.New("denied")
		var sent [][]int
		c := openCache(t, newGuard(t, sluice.Config{}), intCacheConfig{
			LoadMany: func(_ context.Context, keys []int) (map[int]int, error) {
				sent = append(sent, slices.Clone(keys))
				clear(keys) // the slice is the load's own
				failed := sluice.KeyErrors[int]{forbidden: sluice.Permanent(denied), broken: errDown}
				if len(sent) == 1 {
					failed[flaky] = errors.New("flaky")
				}
				return map[int]int{good: 10, flaky: 13, 99: 99}, failed
			},
		})
		c.Set(held, 15)
		results, err := c.GetMany(t.Context(), []int{good, missing, forbidden, flaky, broken, held, good})
		require.Len(t, results, 3)
		require.Equal(t, []int{10, 13, 15}, []int{results[good].Value, results[flaky].Value, results[held].Value})
		var failed sluice.KeyErrors[int]
		require.ErrorAs(t, err, &failed)
		require.Len(t, failed, 2)
		require.Equal(t, sluice.ReasonPermanent, errorOf(t, failed[forbidden]).Reason)
		require.Equal(t, 4, errorOf(t, failed[broken]).Attempts)
		require.ErrorIs(t, failed[broken], errDown)
		require.ErrorIs(t, err, denied)
		require.False(t, holdsKey(c, 99), "nobody asked for it")

		results, err = c.GetMany(t.Context(), []int{good, missing})
		require.NoError(t, err)
		require.Len(t, results, 1)
		require.Equal(t, [][]int{{good, missing, forbidden, flaky, broken}, {flaky, broken}, {broken}, {broken}}, sent)
	})

	cacheCase(t, "throttled keys are retried after the longest of their waits", func(t *testing.T) {
		o := &origin{err: sluice.KeyErrors[int]{0: errDown, 1: sluice.Throttled(nil, time.Second), 2: sluice.Throttled(nil, 9*time.Second)}}
		c := o.cache(t, newGuard(t, sluice.Config{Retry: sluice.RetryConfig{Attempts: 2}}), intCacheConfig{MaxBatch: 3})
		_, err := c.GetMany(t.Context(), keysUpTo(3))
		require.ErrorIs(t, err, sluice.ErrLimited)
		require.GreaterOrEqual(t, o.all()[1].Sub(o.all()[0]), 9*time.Second)
	})

	cacheCase(t, "GetMany splits its keys by MaxBatch", func(t *testing.T) {
		for maxBatch, loads := range map[int]int{0: 45, 20: 3} {
			o := &origin{}
			results, err := o.cache(t, newGuard(t, sluice.Config{}), intCacheConfig{MaxBatch: maxBatch}).GetMany(t.Context(), keysUpTo(45))
			require.NoError(t, err)
			require.Equal(t, []int{45, loads}, []int{len(results), o.loads()})
		}
	})
}

func TestCacheKeyErrorsHideSecrets(t *testing.T) {
	err := sluice.KeyErrors[string]{"SECRET": errors.New("GET https://api.example/item?session=SECRET failed")}
	require.ErrorContains(t, err, "1 of the keys failed")
	require.NotContains(t, err.Error(), "SECRET")
	require.EqualError(t, sluice.KeyErrors[int]{}, "no key failed")
}

func TestCacheCallbacksThatDoNotReturn(t *testing.T) {
	for how, leave := range map[string]func(){"panics": func() { panic("boom") }, "exits": runtime.Goexit} {
		// once leaves the first time that it is called.
		newOnce := func() func() {
			var left atomic.Bool
			return func() {
				if !left.Swap(true) {
					leave()
				}
			}
		}

		for _, callback := range []string{"Load", "LoadMany", "TTLFor", "Cost", "Classify"} {
			cacheCase(t, callback+" "+how+" in a load", func(t *testing.T) {
				once, events, o := newOnce(), new(sluicetest.Recorder), &origin{latency: time.Second}
				guard, config := sluice.Config{MaxInFlight: 1, OnEvent: events.OnEvent}, intCacheConfig{Load: o.load}
				switch callback {
				case "Load":
					config.Load = func(ctx context.Context, key int) (int, error) { defer once(); return o.load(ctx, key) }
				case "LoadMany":
					config.Load = nil
					config.LoadMany = func(ctx context.Context, keys []int) (map[int]int, error) { defer once(); return o.loadMany(ctx, keys) }
				case "TTLFor":
					config.TTLFor = func(int, int) time.Duration { once(); return 0 }
				case "Cost":
					config.MaxCost, config.Cost = 10, func(int, int) int64 { once(); return 1 }
				case "Classify":
					o.fail(errDown)
					guard.Classify = func(error) sluice.Verdict { once(); return sluice.Verdict{} }
				}
				c := openCache(t, newGuard(t, guard), config)
				for _, r := range []*pendingRead{startGet(t.Context(), c, 1), startGet(t.Context(), c, 1), startGet(t.Context(), c, 1)} {
					e := errorOf(t, r.wait().err)
					require.Equal(t, []any{sluice.ReasonFailed, 1}, []any{e.Reason, e.Attempts})
				}
				require.Len(t, events.Events(sluice.EventFault), 1)
				o.fail(nil)
				require.Equal(t, 2, mustGet(t, c, 1).Value)
			})
		}

		cacheCase(t, "OnEvent "+how+" on hearing of a panic", func(t *testing.T) {
			g := newGuard(t, sluice.Config{OnEvent: func(context.Context, sluice.Event) { leave() }})
			c := openCache(t, g, intCacheConfig{Load: func(context.Context, int) (int, error) { panic("first") }})
			require.ErrorContains(t, getError(t, c, 1), "panicked: first")
		})

		for _, callback := range []string{"CheckKey", "CallFor", "Fallback", "TTLFor"} {
			cacheCase(t, callback+" "+how+" on the caller's goroutine", func(t *testing.T) {
				once, o := newOnce(), &origin{err: sluice.Mark(errDown, sluice.Verdict{NoRetry: true})}
				var config intCacheConfig
				use := func(c *intCache) { _, _ = c.GetMany(t.Context(), keysUpTo(5)) }
				switch callback {
				case "CheckKey":
					config.CheckKey = func(int) error { once(); return nil }
				case "CallFor":
					config.CallFor = func(int) sluice.Call { once(); return sluice.Call{} }
				case "Fallback":
					config.Fallback = func(context.Context, int, error) (int, error) { once(); return 0, nil }
				case "TTLFor":
					config.TTLFor = func(int, int) time.Duration { once(); return 0 }
					use = func(c *intCache) { c.Set(1, 1) }
				}
				g := busyGuard(t)
				c := o.cache(t, g, config)
				var wg sync.WaitGroup
				wg.Go(func() {
					defer func() { assert.Equal(t, how == "panics", recover() != nil) }()
					use(c)
					t.Error("the call returned")
				})
				wg.Wait()
				before := o.loads()
				passTime(time.Minute)
				require.Equal(t, before, o.loads(), "the caller's other loads are called off")
				o.fail(nil)
				require.Equal(t, before+1, mustGet(t, c, 1).Value)
			})
		}
	}

	cacheCase(t, "callbacks may use the cache", func(t *testing.T) {
		g := newGuard(t, sluice.Config{})
		var c *intCache
		var calls atomic.Int32
		reenter := func() { c.StopWarm(0); g.Stats(); calls.Add(1) }
		c = openCache(t, g, intCacheConfig{
			Load:     func(context.Context, int) (int, error) { reenter(); c.Invalidate(0); return 1, nil },
			CheckKey: func(int) error { reenter(); return nil },
			CallFor:  func(int) sluice.Call { reenter(); return sluice.Call{} },
			TTLFor:   func(int, int) time.Duration { reenter(); return 0 },
			MaxCost:  10, Cost: func(int, int) int64 { reenter(); return 1 },
		})
		mustGet(t, c, 1)
		require.EqualValues(t, 5, calls.Load())
	})
}

func TestCacheKeyErrorsKeepAMarkAroundThem(t *testing.T) {
	cacheCase(t, "a throttle pauses the retry, and a key's own mark stands", func(t *testing.T) {
		var loads timeline
		c := openCache(t, newGuard(t, sluice.Config{}), intCacheConfig{LoadMany: func(context.Context, []int) (map[int]int, error) {
			if loads.mark(); len(loads.all()) > 1 {
				return map[int]int{1: 1, 2: 2, 3: 3}, nil
			}
			return nil, sluice.Throttled(sluice.KeyErrors[int]{1: errDown, 2: sluice.Permanent(errDown)}, 5*time.Second)
		}})
		got, err := c.GetMany(t.Context(), []int{1, 2, 3})
		assert.Len(t, got, 1)
		assert.Equal(t, sluice.ReasonPermanent, errorOf(t, err).Reason)
		times := loads.all()
		assert.Equal(t, 5*time.Second, times[1].Sub(times[0]))
	})
}
