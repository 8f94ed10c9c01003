package test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

// readEvery reads key 1 at that interval, for the whole span.
func readEvery(t *testing.T, c *intCache, interval, span time.Duration) {
	t.Helper()
	for end := time.Now().Add(span); time.Now().Before(end); time.Sleep(interval) {
		mustGet(t, c, 1)
	}
}

func TestRefreshAhead(t *testing.T) {
	for _, interval := range []time.Duration{300 * time.Millisecond, 7 * time.Second, 25 * time.Second, 50 * time.Second} {
		for _, latency := range []time.Duration{50 * time.Millisecond, 3 * time.Second} {
			cacheCase(t, fmt.Sprintf("read every %v and loaded in %v, a key misses once", interval, latency), func(t *testing.T) {
				g, o := newGuard(t, sluice.Config{Limits: perSecond(10)}), &origin{latency: latency}
				readEvery(t, o.cache(t, g, intCacheConfig{Jitter: 0.1}), interval, 20*time.Minute)
				s := cacheStats(g)
				t.Logf("%d hits, %d miss, %d loads", s.Hits, s.Misses, s.Loads)
				require.EqualValues(t, 1, s.Misses)
				require.Equal(t, s.Loads-1, s.Refreshes)
				require.LessOrEqual(t, s.Loads, uint64(26), "one in 48.6 s at most")
			})
		}
	}

	cacheCase(t, "a slow load starts early", func(t *testing.T) {
		g := newGuard(t, sluice.Config{})
		readEvery(t, (&origin{latency: 20 * time.Second}).cache(t, g, intCacheConfig{}), time.Second, 10*time.Minute)
		require.EqualValues(t, 1, cacheStats(g).Misses)
	})

	cacheCase(t, "it happens at RefreshAt, and stops with the reads", func(t *testing.T) {
		o, began := &origin{}, time.Now()
		readEvery(t, o.cache(t, newGuard(t, sluice.Config{}), intCacheConfig{RefreshAt: 0.5}), time.Second, 35*time.Second)
		passTime(time.Hour)
		require.Equal(t, []time.Time{began, began.Add(30 * time.Second)}, o.all())
	})

	cacheCase(t, "it yields to other calls", func(t *testing.T) {
		g, o := busyGuard(t), &origin{}
		c := o.cache(t, g, intCacheConfig{Call: sluice.Call{Priority: sluice.Critical}})
		c.Set(1, 0)
		passTime(55 * time.Second)
		mustGet(t, c, 2)
		mustGet(t, c, 1)
		passTime(0)
		require.Equal(t, 1, g.Stats().Waiting[sluice.Background])
		require.NoError(t, g.Wait(t.Context(), sluice.Call{}))
		require.Equal(t, 1, o.loads())
		passTime(2 * time.Second)
		require.Equal(t, 2, mustGet(t, c, 1).Value)
	})

	cacheCase(t, "it backs off while it fails", func(t *testing.T) {
		o := &origin{err: errDown}
		c := o.cache(t, newGuard(t, sluice.Config{Retry: sluice.RetryConfig{Attempts: 1}}), intCacheConfig{TTL: 64 * time.Second, RefreshAt: 0.25})
		c.Set(1, 0)
		readEvery(t, c, 100*time.Millisecond, 40*time.Second)
		times := o.all()
		require.Len(t, times, 5)
		for i, want := range []float64{1, 2, 4, 8} {
			require.InDelta(t, want, times[i+1].Sub(times[i]).Seconds(), 0.11)
		}
		o.fail(nil)
		readEvery(t, c, 100*time.Millisecond, 10*time.Second)
		require.Equal(t, 6, mustGet(t, c, 1).Value)
	})

	for name, overtake := range map[string]func(*intCache){
		"Set": func(c *intCache) { c.Set(1, 1) }, "Invalidate": func(c *intCache) { c.Invalidate(1) }, "eviction": func(c *intCache) { c.Set(2, 2) },
	} {
		cacheCase(t, name+" calls it off", func(t *testing.T) {
			o := &origin{}
			c := o.cache(t, newGuard(t, sluice.Config{}), intCacheConfig{MaxEntries: 1})
			c.Set(1, 0)
			passTime(40 * time.Second)
			mustGet(t, c, 1)
			overtake(c)
			passTime(time.Hour)
			require.Zero(t, o.loads())
		})
	}

	cacheCase(t, "with no room to note it, a later read asks again", func(t *testing.T) {
		o := &origin{}
		c := o.cache(t, newGuard(t, sluice.Config{}), intCacheConfig{MaxEntries: 1, MaxLoads: 1, ReloadAfter: 56 * time.Second})
		c.Invalidate(2)
		c.Set(1, 0)
		readEvery(t, c, time.Second, 56*time.Second)
		require.Zero(t, o.loads())
		readEvery(t, c, time.Second, 3*time.Second)
		require.Equal(t, 1, o.loads())
	})

	cacheCase(t, "spare places take the keys soon due", func(t *testing.T) {
		o := &origin{}
		c := o.cache(t, newGuard(t, sluice.Config{}), intCacheConfig{MaxBatch: 10})
		c.Set(1, 0)
		passTime(20 * time.Second)
		c.Set(2, 0)
		passTime(25 * time.Second)
		_, err := c.GetMany(t.Context(), []int{1, 2}) // due in 9 s and in 29 s
		require.NoError(t, err)
		mustGet(t, c, 3)
		passTime(time.Hour)
		require.Equal(t, [][]int{{3, 1}, {2}}, o.sent())
	})
}

// widestGap is the longest time between two loads of one key, and the least and
// most loads of any.
func widestGap(o *origin) (gap time.Duration, least, most int) {
	var counts []int
	for _, times := range o.timesOf() {
		counts = append(counts, len(times))
		for i := range times[1:] {
			gap = max(gap, times[i+1].Sub(times[i]))
		}
	}
	return gap, slices.Min(counts), slices.Max(counts)
}

func TestRefreshWarmKeys(t *testing.T) {
	cacheCase(t, "they load at their interval, spread evenly", func(t *testing.T) {
		g, o := newGuard(t, sluice.Config{}), &origin{latency: 50 * time.Millisecond}
		c := o.cache(t, g, intCacheConfig{})
		require.NoError(t, c.KeepWarm(30*time.Second, keysUpTo(150)...))
		passTime(2*time.Minute - 1)
		gap, least, most := widestGap(o)
		require.Equal(t, []any{30 * time.Second, 4, 4, 600}, []any{gap, least, most, o.loads()})
		require.LessOrEqual(t, o.peak(time.Second), 7, "5 a second on average")
		_, err := c.GetMany(t.Context(), keysUpTo(150))
		require.NoError(t, err)
		s := cacheStats(g)
		require.Equal(t, []any{150, uint64(0), time.Duration(0)}, []any{s.Warm, s.Misses, s.Slip})
	})

	cacheCase(t, "they fill batches", func(t *testing.T) {
		o := &origin{}
		require.NoError(t, o.cache(t, newGuard(t, sluice.Config{}), intCacheConfig{MaxBatch: 20}).KeepWarm(30*time.Second, keysUpTo(200)...))
		passTime(5 * time.Minute)
		gap, _, _ := widestGap(o)
		require.LessOrEqual(t, gap, 30*time.Second)
		require.InDelta(t, 100, o.loads(), 12)
	})

	cacheCase(t, "the set and the intervals can change", func(t *testing.T) {
		g, o := newGuard(t, sluice.Config{}), &origin{}
		c := o.cache(t, g, intCacheConfig{MaxWarm: 3})
		require.NoError(t, c.KeepWarm(time.Hour, 1, 2, 2))
		require.ErrorContains(t, c.KeepWarm(time.Hour, 3, 4), "MaxWarm")
		require.ErrorContains(t, c.KeepWarm(0, 3), "interval")
		require.ErrorContains(t, c.KeepWarm(400*24*time.Hour, 3), "interval")
		require.NoError(t, c.KeepWarm(time.Second, 2, 3))
		require.Equal(t, 3, cacheStats(g).Warm)
		passTime(10 * time.Second)
		c.StopWarm(2, 2, 4)
		passTime(10 * time.Second)
		times := o.timesOf()
		require.Equal(t, []int{1, 10, 20, 2}, []int{len(times[1]), len(times[2]), len(times[3]), cacheStats(g).Warm})
		require.True(t, holdsKey(c, 2))
	})

	cacheCase(t, "short of quota they slip evenly, and readers go first", func(t *testing.T) {
		g, o := busyGuard(t), &origin{}
		c := o.cache(t, g, intCacheConfig{})
		require.NoError(t, c.KeepWarm(10*time.Second, keysUpTo(40)...))
		passTime(400 * time.Second)
		gap, least, most := widestGap(o)
		t.Logf("widest gap %v, %d to %d loads a key, slip %v", gap, least, most, cacheStats(g).Slip)
		require.LessOrEqual(t, most-least, 1)
		require.LessOrEqual(t, gap, 42*time.Second)
		require.InDelta(t, 30, cacheStats(g).Slip.Seconds(), 2)
		require.LessOrEqual(t, startGet(t.Context(), c, 99).wait().took, time.Second+5*time.Millisecond)
	})

	cacheCase(t, "a failing key backs off and recovers", func(t *testing.T) {
		o := &origin{err: errDown}
		c := o.cache(t, newGuard(t, sluice.Config{Retry: sluice.RetryConfig{Attempts: 1}}), intCacheConfig{})
		require.NoError(t, c.KeepWarm(time.Hour, 1))
		passTime(30 * time.Second)
		require.Equal(t, 5, o.loads(), "at 0, 1, 3, 7 and 15 s")
		o.fail(nil)
		passTime(59 * time.Minute)
		require.Equal(t, 6, o.loads())
	})

	cacheCase(t, "refused keys do not spin, and resume", func(t *testing.T) {
		g, o := newGuard(t, sluice.Config{}), &origin{}
		require.NoError(t, g.Update(sluice.Settings{Degraded: true}))
		require.NoError(t, o.cache(t, g, intCacheConfig{}).KeepWarm(time.Second, keysUpTo(100)...))
		passTime(10 * time.Second)
		require.Zero(t, o.loads())
		require.LessOrEqual(t, g.Stats().Calls, uint64(101))
		require.NoError(t, g.Update(sluice.Settings{}))
		passTime(2 * time.Second)
		require.Len(t, o.timesOf(), 100)
	})

	cacheCase(t, "a paused account does not hold up another", func(t *testing.T) {
		g, o := newGuard(t, sluice.Config{}), &origin{}
		require.Error(t, do(t.Context(), g, sluice.Call{Account: "0", Attempts: 1}, failWith(sluice.Throttled(nil, 50*time.Second))))
		c := o.cache(t, g, intCacheConfig{CallFor: func(key int) sluice.Call { return sluice.Call{Account: strconv.Itoa(key % 2)} }})
		require.NoError(t, c.KeepWarm(10*time.Second, keysUpTo(200)...))
		passTime(30*time.Second - 1)
		require.Equal(t, 300, o.loads())
	})
}

func TestRefreshWarmKeysAtScale(t *testing.T) {
	cacheCase(t, "fixed goroutines and linear memory", func(t *testing.T) {
		measure := func(keys int) (goroutines int, bytes int64) {
			g := newGuard(t, sluice.Config{})
			defer g.Close()
			c := openCache(t, g, intCacheConfig{
				MaxEntries: 100, LoadTimeout: time.Hour,
				Load: func(ctx context.Context, _ int) (int, error) { <-ctx.Done(); return 0, ctx.Err() },
			})
			heap, running := cacheHeap(), runtime.NumGoroutine()
			require.NoError(t, c.KeepWarm(time.Second, keysUpTo(keys)...))
			passTime(time.Minute) // every key is overdue, and the provider hangs
			bytes, goroutines = cacheHeap()-heap, runtime.NumGoroutine()-running
			t.Logf("%d warm keys: %d goroutines, %d bytes each", keys, goroutines, bytes/int64(keys))
			return goroutines, bytes
		}
		fewGoroutines, fewBytes := measure(10_000)
		goroutines, bytes := measure(100_000)
		require.LessOrEqual(t, max(fewGoroutines, goroutines), 32)
		require.InDelta(t, 10, float64(bytes)/float64(fewBytes), 2)
	})
}
