package test

import (
	"context"
	"errors"
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

func TestCacheReading(t *testing.T) {
	cacheCase(t, "a value serves until its TTL", func(t *testing.T) {
		g, o := newGuard(t, sluice.Config{}), &origin{}
		c := o.cache(t, g, intCacheConfig{Call: sluice.Call{Endpoint: "items"}, RefreshAt: 1})
		require.Equal(t, sluice.Result[int]{Value: 1}, mustGet(t, c, 7))
		passTime(time.Minute - 1)
		require.Equal(t, sluice.Result[int]{Value: 1, Age: time.Minute - 1}, mustGet(t, c, 7))
		passTime(1)
		require.Equal(t, sluice.Result[int]{Value: 2}, mustGet(t, c, 7))
		require.Equal(t, sluice.CacheStats{
			Name: "items", Entries: 1, Cost: 1, Hits: 1, Misses: 2, Loads: 2, LoadedKeys: 2, Saved: 1, MaxBatch: 1,
		}, cacheStats(g))
		require.EqualValues(t, 2, g.Stats().Admitted, "a hit takes no permit")
	})

	cacheCase(t, "5,000 callers on one cold key make one call", func(t *testing.T) {
		o := &origin{latency: 100 * time.Millisecond}
		c := o.cache(t, newGuard(t, sluice.Config{Limits: perSecond(10)}), intCacheConfig{})
		var answered atomic.Int32
		var wg sync.WaitGroup
		for range 5000 {
			wg.Go(func() {
				if r, err := c.Get(t.Context(), 1); err == nil && r.Value == 1 {
					answered.Add(1)
				}
			})
		}
		wg.Wait()
		t.Logf("%d callers answered by %d call", answered.Load(), o.loads())
		require.EqualValues(t, 5000, answered.Load())
		require.Equal(t, 1, o.loads())
	})

	cacheCase(t, "jitter spreads expiry over the last tenth of the TTL", func(t *testing.T) {
		c, err := sluice.NewCache(newGuard(t, sluice.Config{}), intCacheConfig{Load: new(origin).load, TTL: 100 * time.Second, StaleFor: time.Second})
		require.NoError(t, err)
		for key := range 1000 {
			c.Set(key, 0)
		}
		expiredAfter := func(d time.Duration) (n int) {
			passTime(d)
			for key := range 1000 {
				r, ok := c.Peek(key)
				require.True(t, ok, "jitter does not shorten StaleFor")
				if r.Stale {
					n++
				}
			}
			return n
		}
		require.Zero(t, expiredAfter(90*time.Second))
		require.InDelta(t, 500, expiredAfter(5*time.Second), 120)
		require.Equal(t, 1000, expiredAfter(5*time.Second))
	})

	cacheCase(t, "TTLFor chooses by key and value", func(t *testing.T) {
		c := new(origin).cache(t, newGuard(t, sluice.Config{}), intCacheConfig{
			TTLFor: func(key, value int) time.Duration { return time.Duration(key*value) * time.Second },
		})
		require.Equal(t, 1, mustGet(t, c, -1).Value)
		require.False(t, holdsKey(c, -1), "a negative TTL keeps nothing")
		c.Set(0, 1)
		c.Set(2, 5)
		c.Set(3, 1)
		c.Set(3, -1)
		require.False(t, holdsKey(c, 3), "not even the value before")
		passTime(10*time.Second - 1)
		require.True(t, holdsKey(c, 2))
		passTime(1)
		require.False(t, holdsKey(c, 2))
		require.True(t, holdsKey(c, 0), "zero means TTL")
	})

	cacheCase(t, "SetTTL reaches the values held", func(t *testing.T) {
		c := new(origin).cache(t, newGuard(t, sluice.Config{}), intCacheConfig{
			TTLFor: func(key, _ int) time.Duration { return time.Duration(key) * time.Hour },
		})
		c.Set(0, 5)
		c.Set(1, 6)
		passTime(2 * time.Minute)
		require.False(t, holdsKey(c, 0))
		require.NoError(t, c.SetTTL(time.Hour, 0))
		require.Equal(t, sluice.Result[int]{Value: 5, Age: 2 * time.Minute}, mustGet(t, c, 0))

		require.ErrorContains(t, c.SetTTL(0, 0), "TTL")
		require.ErrorContains(t, c.SetTTL(time.Second, -1), "StaleFor")
		require.Equal(t, 5, mustGet(t, c, 0).Value, "a bad change changes nothing")

		require.NoError(t, c.SetTTL(time.Second, time.Hour))
		r, _ := c.Peek(0)
		require.True(t, r.Stale)
		require.Equal(t, 1, mustGet(t, c, 0).Value)
		require.Equal(t, 6, mustGet(t, c, 1).Value, "the choice of TTLFor stays")
	})

	cacheCase(t, "a missing key costs one call per NotFoundTTL", func(t *testing.T) {
		for ttl, loads := range map[time.Duration]int{0: 2, 10 * time.Second: 6, -1: 60} {
			o := &origin{err: sluice.ErrNotFound}
			c := o.cache(t, newGuard(t, sluice.Config{}), intCacheConfig{NotFoundTTL: ttl})
			for range 60 {
				require.ErrorIs(t, getError(t, c, 1), sluice.ErrNotFound)
				passTime(time.Second)
			}
			require.Equal(t, loads, o.loads())
		}
	})

	cacheCase(t, "a junk key costs nothing", func(t *testing.T) {
		g, junk := newGuard(t, sluice.Config{}), errors.New("junk")
		c := new(origin).cache(t, g, intCacheConfig{
			CheckKey: func(key int) error { return map[int]error{0: junk}[key] },
			CallFor:  func(key int) sluice.Call { return sluice.Call{Cost: key} },
		})
		require.ErrorIs(t, getError(t, c, 0), junk)
		require.ErrorContains(t, getError(t, c, -1), "Call.Cost")
		_, err := c.Get(sluice.WithPriority(t.Context(), 9), 1)
		require.Equal(t, sluice.ReasonInvalid, errorOf(t, err).Reason)
		require.ErrorIs(t, c.KeepWarm(time.Second, 1, 0), junk)
		require.Zero(t, g.Stats().Calls)
		require.Zero(t, cacheStats(g).Warm)
		require.EqualValues(t, 2, cacheStats(g).Rejected)
	})

	cacheCase(t, "a NaN key is refused and never held", func(t *testing.T) {
		g := newGuard(t, sluice.Config{})
		c := openCache(t, g, sluice.CacheConfig[float64, int]{Load: func(context.Context, float64) (int, error) { return 1, nil }})
		c.Set(math.NaN(), 1)
		c.Invalidate(math.NaN())
		_, err := c.Get(t.Context(), math.NaN())
		require.ErrorContains(t, err, "NaN")
		require.Zero(t, cacheStats(g).Entries)
	})

	cacheCase(t, "a value that comes with a throttle is not kept", func(t *testing.T) {
		c := (&origin{err: sluice.Throttled(nil, time.Hour)}).cache(t, newGuard(t, sluice.Config{}), intCacheConfig{})
		require.ErrorIs(t, getError(t, c, 1), sluice.ErrLimited)
		require.False(t, holdsKey(c, 1))
	})
}

func TestCacheHitAllocatesNothing(t *testing.T) {
	c := openCache(t, newGuard(t, sluice.Config{Limits: perSecond(10)}), sluice.CacheConfig[string, string]{
		TTL: time.Hour, Load: func(_ context.Context, key string) (string, error) { return key, nil },
	})
	c.Set("key", "value")
	ctx, right := t.Context(), 0
	allocs := testing.AllocsPerRun(999, func() {
		if r, _ := c.Get(ctx, "key"); r.Value == "value" {
			right++
		}
	})
	t.Logf("%v allocations per hit", allocs)
	require.Zero(t, allocs)
	require.Equal(t, 1000, right)
}

func TestCacheGetFresh(t *testing.T) {
	cacheCase(t, "it loads when the value is too old", func(t *testing.T) {
		c := new(origin).cache(t, newGuard(t, sluice.Config{}), intCacheConfig{})
		mustGet(t, c, 1)
		passTime(5 * time.Second)
		for _, step := range []struct {
			maxAge time.Duration
			value  int
		}{{6 * time.Second, 1}, {5 * time.Second, 2}, {math.MaxInt64, 2}, {0, 3}, {-1, 4}} {
			require.Equal(t, step.value, startGetFresh(t.Context(), c, 1, step.maxAge).value(t), "maxAge %v", step.maxAge)
		}
		require.Equal(t, 4, mustGet(t, c, 1).Value)
	})

	cacheCase(t, "it never degrades", func(t *testing.T) {
		c := (&origin{err: errDown}).cache(t, newGuard(t, sluice.Config{}), intCacheConfig{
			StaleFor: time.Hour, Fallback: func(context.Context, int, error) (int, error) { return -1, nil },
		})
		c.Set(1, 1)
		passTime(2 * time.Minute)
		_, err := c.GetFresh(t.Context(), 1, math.MaxInt64)
		require.ErrorIs(t, err, errDown)
	})

	cacheCase(t, "it joins only a load that was sent recently enough", func(t *testing.T) {
		c := (&origin{latency: 10 * time.Second}).cache(t, newGuard(t, sluice.Config{}), intCacheConfig{})
		first := startGet(t.Context(), c, 1)
		passTime(3 * time.Second)
		lax, strict := startGetFresh(t.Context(), c, 1, 4*time.Second), startGetFresh(t.Context(), c, 1, 2*time.Second)
		require.Equal(t, []int{1, 1, 2}, []int{first.value(t), lax.value(t), strict.value(t)})
		require.Equal(t, 2, mustGet(t, c, 1).Value)
	})

	cacheCase(t, "loads that keep overlapping still store their values", func(t *testing.T) {
		c := (&origin{latency: 1500 * time.Millisecond}).cache(t, newGuard(t, sluice.Config{}), intCacheConfig{})
		for range 10 {
			startGetFresh(t.Context(), c, 1, 0)
			passTime(time.Second)
		}
		r, _ := c.Peek(1)
		require.Equal(t, 9, r.Value)
	})
}

func TestCacheBounds(t *testing.T) {
	cacheCase(t, "MaxEntries is the real capacity", func(t *testing.T) {
		for _, capacity := range []int{1, 2, 1000} {
			g := newGuard(t, sluice.Config{})
			c := new(origin).cache(t, g, intCacheConfig{MaxEntries: capacity})
			for _, keys := range []int{capacity, 3 * capacity} {
				held := 0
				for key := range keys {
					c.Set(key, key)
				}
				for key := range keys {
					if holdsKey(c, key) {
						held++
					}
				}
				require.Equal(t, capacity, held)
				require.Equal(t, capacity, cacheStats(g).Entries)
			}
		}
	})

	cacheCase(t, "a new key gets into a cache full of hot ones with one load", func(t *testing.T) {
		o := &origin{}
		c := o.cache(t, newGuard(t, sluice.Config{}), intCacheConfig{MaxEntries: 200})
		for i := range 200 * 20 {
			mustGet(t, c, i%200)
		}
		for i := range 200 * 3 {
			mustGet(t, c, 1000+i/3)
		}
		require.Equal(t, 400, o.loads())
	})

	cacheCase(t, "MaxCost holds when values grow", func(t *testing.T) {
		g := newGuard(t, sluice.Config{})
		c := new(origin).cache(t, g, intCacheConfig{MaxCost: 1000, Cost: func(_, value int) int64 { return int64(value) }})
		for _, cost := range []int{0, 10, 50} {
			for key := range 100 {
				c.Set(key, cost)
			}
			require.EqualValues(t, min(100*max(cost, 1), 1000), cacheStats(g).Cost)
		}
		c.Set(99, 901)
		require.False(t, holdsKey(c, 99))
		require.EqualValues(t, 950, cacheStats(g).Cost)
	})

	cacheCase(t, "distinct keys and accounts leave nothing behind", func(t *testing.T) {
		g := newGuard(t, sluice.Config{})
		c := openCache(t, g, intCacheConfig{
			MaxEntries: 100, ReloadAfter: time.Second,
			CallFor: func(key int) sluice.Call { return sluice.Call{Account: time.Duration(key).String()} },
			Load:    func(_ context.Context, key int) (int, error) { return key, map[int]error{0: sluice.ErrNotFound}[key%2] },
		})
		next := 0
		heapAfter := func(keys int) int64 {
			for range keys {
				next++
				_, _ = c.Get(t.Context(), next)
				c.Invalidate(-next)
				time.Sleep(100 * time.Millisecond)
			}
			return cacheHeap()
		}
		before := heapAfter(500)
		require.Less(t, heapAfter(8000)-before, int64(8000*16), "under 16 bytes a key")
		require.Equal(t, 100, cacheStats(g).Entries)
	})

	cacheCase(t, "past MaxLoads only Critical readers get in", func(t *testing.T) {
		c := (&origin{latency: time.Second}).cache(t, newGuard(t, sluice.Config{}), intCacheConfig{MaxLoads: 2, StaleFor: time.Hour})
		c.Set(9, 9)
		passTime(time.Minute)
		startGet(t.Context(), c, 1)
		startGet(t.Context(), c, 2)
		shed := getError(t, c, 3)
		require.Equal(t, []any{sluice.ReasonShed, "MaxLoads"}, []any{shed.Reason, shed.Limit})
		require.True(t, mustGet(t, c, 9).Stale)

		urgent := sluice.WithPriority(t.Context(), sluice.Critical)
		critical, joined := startGet(urgent, c, 3), startGet(t.Context(), c, 1)
		require.ErrorIs(t, startGet(urgent, c, 4).wait().err, sluice.ErrLimited)
		require.Equal(t, []int{3, 1}, []int{critical.value(t), joined.value(t)})
	})

	cacheCase(t, "loads left behind by stale answers shed no reader", func(t *testing.T) {
		c := new(origin).cache(t, busyGuard(t), intCacheConfig{TTL: time.Millisecond, MaxLoads: 10, StaleFor: time.Hour, StaleWait: -1})
		for key := range 30 {
			c.Set(key, 0)
			passTime(time.Millisecond)
			require.True(t, mustGet(t, c, key).Stale)
		}
		require.Equal(t, 6, mustGet(t, c, 100).Value)
	})
}

func cacheHeap() int64 {
	synctest.Wait()
	return liveHeap()
}

func TestCachePeekBesideWrites(t *testing.T) {
	c := new(origin).cache(t, newGuard(t, sluice.Config{}), intCacheConfig{
		TTL: time.Hour, MaxCost: 100, Cost: func(_, value int) int64 { return int64(1 + value%2) },
	})
	c.Set(1, 0)
	var missed atomic.Int32
	stop := flood(1, func(context.Context) error {
		if !holdsKey(c, 1) {
			missed.Add(1)
		}
		runtime.Gosched()
		return nil
	})
	for value := range 1000 {
		c.Set(1, value)
	}
	stop()
	require.Zero(t, missed.Load())
}

func TestCacheClose(t *testing.T) {
	for _, closed := range []string{"cache", "guard"} {
		cacheCase(t, "closing the "+closed+" in mid-flight answers everyone at once", func(t *testing.T) {
			g, o := newGuard(t, sluice.Config{Limits: perSecond(1)}), &origin{latency: time.Hour}
			c := o.cache(t, g, intCacheConfig{
				MaxBatch: 2, Linger: time.Minute, ReloadAfter: time.Second,
				Fallback: func(context.Context, int, error) (int, error) { return -1, nil },
			})
			c.Set(9, 9)
			var reads []*pendingRead
			for key := range 5 { // two are sent, two wait for a permit, and one lingers
				reads = append(reads, startGet(t.Context(), c, key))
			}
			c.Invalidate(0)
			require.NoError(t, c.KeepWarm(time.Second, 7, 8))
			began := time.Now()
			require.NoError(t, map[string]func() error{"cache": c.Close, "guard": g.Close}[closed]())
			for _, r := range reads {
				require.ErrorIs(t, r.wait().err, sluice.ErrClosed)
			}
			require.Zero(t, time.Since(began))

			c.Set(9, 9)
			c.Invalidate(1)
			c.StopWarm(7)
			require.ErrorIs(t, getError(t, c, 9), sluice.ErrClosed)
			require.ErrorIs(t, c.KeepWarm(time.Second, 1), sluice.ErrClosed)
			require.NoError(t, c.Close())
			require.Empty(t, g.Stats().Caches)
			passTime(time.Hour)
			require.Equal(t, 1, o.loads())
		})
	}

	cacheCase(t, "a load may close its own cache", func(t *testing.T) {
		var c *intCache
		c = openCache(t, newGuard(t, sluice.Config{}), intCacheConfig{Load: func(context.Context, int) (int, error) { return 1, c.Close() }})
		require.ErrorIs(t, getError(t, c, 1), sluice.ErrClosed)
		passTime(5 * time.Second) // as long as Close waits for a load
		require.NoError(t, c.Close())
	})

	cacheCase(t, "it is safe beside readers and writers", func(t *testing.T) {
		g := newGuard(t, sluice.Config{})
		for range 20 {
			c := new(origin).cache(t, g, intCacheConfig{MaxEntries: 10, MaxBatch: 3})
			var wg sync.WaitGroup
			for worker := range 4 {
				wg.Go(func() {
					for key := range 40 {
						if worker == 0 && key == 20 {
							assert.NoError(t, c.Close())
						}
						c.Set(key+1, key)
						c.Invalidate(key - 1)
						if _, err := c.Get(t.Context(), key); err != nil {
							assert.ErrorIs(t, err, sluice.ErrClosed)
						}
					}
				})
			}
			wg.Wait()
		}
	})
}
