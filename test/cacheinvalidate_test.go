package test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

func TestCacheInvalidate(t *testing.T) {
	slowCache := func(t *testing.T) *intCache {
		return (&origin{latency: time.Second}).cache(t, newGuard(t, sluice.Config{}), intCacheConfig{})
	}

	cacheCase(t, "a write is visible when it returns", func(t *testing.T) {
		c := new(origin).cache(t, newGuard(t, sluice.Config{}), intCacheConfig{MaxEntries: 20})
		for key := range 300 {
			c.Set(key, -1)
			c.Set(key, -2)
			require.Equal(t, -2, mustGet(t, c, key).Value)
			if key%2 == 0 {
				c.Invalidate(key)
				require.False(t, holdsKey(c, key))
			}
		}
	})

	cacheCase(t, "a load under way answers its readers and is not stored", func(t *testing.T) {
		c := slowCache(t)
		r := startGet(t.Context(), c, 1)
		c.Invalidate(1)
		require.Equal(t, 1, r.value(t))
		require.False(t, holdsKey(c, 1))
	})

	cacheCase(t, "new readers do not join it", func(t *testing.T) {
		c := slowCache(t)
		startGet(t.Context(), c, 1)
		passTime(time.Second / 2)
		c.Invalidate(1)
		require.Equal(t, 2, mustGet(t, c, 1).Value)
	})

	cacheCase(t, "nor is a load stored that GetFresh had overtaken", func(t *testing.T) {
		c := slowCache(t)
		r := startGet(t.Context(), c, 1)
		passTime(time.Second / 2)
		startGetFresh(t.Context(), c, 1, 0)
		c.Invalidate(1)
		require.Equal(t, 1, r.value(t))
		require.False(t, holdsKey(c, 1))
	})

	cacheCase(t, "a load not yet sent stands", func(t *testing.T) {
		c := new(origin).cache(t, busyGuard(t), intCacheConfig{})
		r := startGet(t.Context(), c, 1)
		c.Invalidate(1)
		require.Equal(t, []int{1, 1}, []int{mustGet(t, c, 1).Value, r.value(t)})
	})

	cacheCase(t, "a refresh that it overtook is not retried", func(t *testing.T) {
		o := &origin{latency: time.Second, err: errDown}
		c := o.cache(t, newGuard(t, sluice.Config{}), intCacheConfig{})
		c.Set(1, 0)
		passTime(55 * time.Second)
		mustGet(t, c, 1)
		passTime(0)
		c.Invalidate(1)
		passTime(time.Minute)
		require.Equal(t, 1, o.loads())
	})

	cacheCase(t, "Set answers the readers and outlasts their load", func(t *testing.T) {
		c := slowCache(t)
		r := startGet(t.Context(), c, 1)
		c.Set(1, 50)
		require.Equal(t, []any{50, time.Duration(0)}, []any{r.value(t), r.took})
		passTime(2 * time.Second)
		require.Equal(t, 50, mustGet(t, c, 1).Value)
	})

	cacheCase(t, "a warm key is loaded again at once", func(t *testing.T) {
		c := slowCache(t)
		require.NoError(t, c.KeepWarm(time.Hour, 1))
		passTime(10 * time.Second)
		c.Invalidate(1)
		passTime(time.Second)
		r, _ := c.Peek(1)
		require.Equal(t, 2, r.Value)
	})

	cacheCase(t, "ReloadAfter loads once more, if the key was read meanwhile", func(t *testing.T) {
		o, began := &origin{}, time.Now()
		c := o.cache(t, newGuard(t, sluice.Config{}), intCacheConfig{TTL: time.Hour, ReloadAfter: time.Minute, MaxBatch: 5})
		c.Invalidate(1)
		c.Invalidate(2)
		mustGet(t, c, 1)
		passTime(59 * time.Second)
		mustGet(t, c, 3) // no spare place may take it early
		passTime(10 * time.Minute)
		require.Equal(t, [][]int{{1}, {3}, {1}}, o.sent())
		require.Equal(t, began.Add(time.Minute), o.all()[2])
	})

	cacheCase(t, "a reload that there is no room for is reported", func(t *testing.T) {
		events := new(sluicetest.Recorder)
		c := new(origin).cache(t, newGuard(t, sluice.Config{OnEvent: events.OnEvent}), intCacheConfig{MaxEntries: 2, MaxLoads: 2, ReloadAfter: time.Minute})
		for key := range 3 {
			c.Invalidate(key)
		}
		require.Len(t, events.Events(sluice.EventFault), 1)
	})
}

func TestCacheRelayedInvalidation(t *testing.T) {
	cacheCase(t, "Set and Invalidate reach the cache of the same name, with no echo", func(t *testing.T) {
		hub := instantHub()
		guards := []*sluice.Guard{guardOn(t, hub, sluice.Config{}), guardOn(t, hub, sluice.Config{})}
		o := &origin{latency: time.Second}
		here, there := o.cache(t, guards[0], intCacheConfig{}), o.cache(t, guards[1], intCacheConfig{})
		other := o.cache(t, guards[1], intCacheConfig{Name: "other"})
		for _, c := range []*intCache{there, other} {
			_, err := c.GetMany(t.Context(), keysUpTo(3))
			require.NoError(t, err)
		}
		loading := startGet(t.Context(), there, 3)
		here.Invalidate(1)
		here.Set(2, 50)
		here.Invalidate(3)
		loading.wait()
		require.Equal(t, []bool{true, false, false, false}, []bool{holdsKey(there, 0), holdsKey(there, 1), holdsKey(there, 2), holdsKey(there, 3)})
		require.True(t, holdsKey(here, 2) && holdsKey(other, 1))
		require.Len(t, hub.messages(), 3)
	})

	cacheCase(t, "a key that would arrive as another is reported", func(t *testing.T) {
		type hidden struct{ id int }
		events := new(sluicetest.Recorder)
		hub := instantHub()
		c := openCache(t, guardOn(t, hub, sluice.Config{OnEvent: events.OnEvent}), sluice.CacheConfig[hidden, int]{Load: func(context.Context, hidden) (int, error) { return 0, nil }})
		c.Invalidate(hidden{7})
		require.Empty(t, hub.messages())
		require.ErrorContains(t, events.Events(sluice.EventFault)[0].Err, "not relayed")
	})

	cacheCase(t, "a Relay that panics leaves no goroutine", func(t *testing.T) {
		port := instantHub().port()
		g := newGuard(t, sluice.Config{Partition: sluice.Partition{Relay: port}})
		c := new(origin).cache(t, g, intCacheConfig{})
		port.trouble = func() { panic("boom") }
		require.Panics(t, func() { new(origin).cache(t, g, intCacheConfig{Name: "other"}) })
		require.ErrorContains(t, c.Close(), "cancel panicked")
		require.ErrorIs(t, getError(t, c, 1), sluice.ErrClosed)
		port.trouble = nil
	})
}

// The model is a provider whose keys have rising versions. Once Set or Invalidate
// has returned, no read that begins may see an earlier version, here or after a restart.
func TestCacheWritesWinOverLoadsInFlight(t *testing.T) {
	var checked atomic.Int32
	for seed := range uint64(60) {
		cacheCase(t, fmt.Sprint("seed ", seed), func(t *testing.T) {
			const keys = 4
			random := rand.New(rand.NewPCG(seed, 0))
			millis := func(n int) time.Duration { return time.Duration(random.IntN(n)) * time.Millisecond }
			var version, floor [keys]atomic.Int64
			var loads atomic.Uint64
			config := intCacheConfig{
				TTL: 20*time.Millisecond + millis(200), StaleFor: time.Hour, StaleWait: millis(60) - 1, Linger: millis(5), ReloadAfter: millis(30),
				MaxBatch: 1 + random.IntN(3), MaxEntries: 2 + random.IntN(20), MaxLoads: 2 + random.IntN(20),
				LoadMany: func(_ context.Context, batch []int) (map[int]int, error) {
					values, luck := map[int]int{}, rand.New(rand.NewPCG(seed, loads.Add(1)))
					for _, key := range batch {
						values[key] = int(version[key].Load())
					}
					time.Sleep(time.Duration(luck.IntN(80)) * time.Millisecond)
					return values, []error{errDown, sluice.KeyErrors[int]{batch[0]: errDown}, nil}[min(luck.IntN(8), 2)]
				},
			}
			guard := sluice.Config{Limits: perSecond(30 + random.IntN(300)), Retry: sluice.RetryConfig{Base: 5 * time.Millisecond}, Store: new(sluicetest.Store)}
			g := newGuard(t, guard)
			c := openCache(t, g, config)
			peek := func(c *intCache) {
				for key := range keys {
					if r, ok := c.Peek(key); ok {
						require.GreaterOrEqual(t, int64(r.Value), floor[key].Load(), "key %d as held", key)
					}
				}
			}

			var readers sync.WaitGroup
			for range 120 {
				switch key, action := random.IntN(keys), random.IntN(12); action {
				case 0, 1:
					v := version[key].Add(1)
					c.Invalidate(key)
					floor[key].Store(v)
				case 2:
					v := version[key].Add(1)
					c.Set(key, int(v))
					floor[key].Store(v)
				case 3:
					require.NoError(t, c.KeepWarm(10*time.Millisecond+millis(100), key))
					c.StopWarm(random.IntN(keys))
				default:
					priority, timeout, maxAge := sluice.Priority(random.IntN(3)-1), millis(300), millis(20)
					readers.Go(func() {
						ctx, cancel := context.WithTimeout(sluice.WithPriority(t.Context(), priority), timeout)
						defer cancel()
						read, least := c.Get, floor[key].Load()
						if action < 7 {
							read = func(ctx context.Context, key int) (sluice.Result[int], error) { return c.GetFresh(ctx, key, maxAge) }
						}
						if r, err := read(ctx, key); err == nil {
							checked.Add(1)
							assert.GreaterOrEqual(t, int64(r.Value), least, "key %d as read", key)
						}
					})
				}
				time.Sleep(millis(3) * time.Duration(random.IntN(15)))
				peek(c)
			}
			readers.Wait()

			c.StopWarm(keysUpTo(keys)...)
			passTime(2 * time.Hour)
			require.Zero(t, g.Stats().InFlight)
			require.NoError(t, c.SetTTL(config.TTL, 10*time.Hour))
			peek(c)
			require.NoError(t, g.Close())
			config.StaleFor = 10 * time.Hour
			peek(openCache(t, newGuard(t, guard), config))
		})
	}
	t.Logf("%d answers checked", checked.Load())
	require.Positive(t, checked.Load())
}
