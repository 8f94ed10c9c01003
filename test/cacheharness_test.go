package test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

type (
	intCache       = sluice.Cache[int, int]
	intCacheConfig = sluice.CacheConfig[int, int]
)

// cacheCase runs a subtest in virtual time.
func cacheCase(t *testing.T, name string, test func(*testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// An origin answers each key with the number of its load, counted from 1, and
// records the loads.
type origin struct {
	timeline
	latency time.Duration

	state   sync.Mutex
	batches [][]int
	err     error
}

func (o *origin) loadMany(ctx context.Context, keys []int) (map[int]int, error) {
	o.state.Lock()
	o.mark()
	o.batches = append(o.batches, keys)
	number, err := len(o.batches), o.err
	o.state.Unlock()
	if o.latency > 0 {
		select {
		case <-time.After(o.latency):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	values := map[int]int{}
	for _, key := range keys {
		values[key] = number
	}
	return values, err
}

func (o *origin) load(ctx context.Context, key int) (int, error) {
	values, err := o.loadMany(ctx, []int{key})
	return values[key], err
}

func (o *origin) fail(err error) {
	o.state.Lock()
	defer o.state.Unlock()
	o.err = err
}

func (o *origin) sent() [][]int {
	o.state.Lock()
	defer o.state.Unlock()
	return slices.Clone(o.batches)
}

func (o *origin) loads() int { return len(o.sent()) }

// timesOf returns when each key was loaded.
func (o *origin) timesOf() map[int][]time.Time {
	batches, times, byKey := o.sent(), o.all(), map[int][]time.Time{}
	for i, keys := range batches {
		for _, key := range keys {
			byKey[key] = append(byKey[key], times[i])
		}
	}
	return byKey
}

// cache loads from o, in batches if MaxBatch is set. TTL defaults to a minute,
// and Jitter to none.
func (o *origin) cache(t testing.TB, g *sluice.Guard, config intCacheConfig) *intCache {
	t.Helper()
	if config.MaxBatch > 0 {
		config.LoadMany = o.loadMany
	} else {
		config.Load = o.load
	}
	return openCache(t, g, config)
}

func openCache[K comparable, V any](t testing.TB, g *sluice.Guard, config sluice.CacheConfig[K, V]) *sluice.Cache[K, V] {
	t.Helper()
	if config.TTL == 0 {
		config.TTL = time.Minute
	}
	if config.Jitter == 0 {
		config.Jitter = -1
	}
	c, err := sluice.NewCache(g, config)
	require.NoError(t, err)
	return c
}

func cacheStats(g *sluice.Guard) sluice.CacheStats { return g.Stats().Caches[0] }

func mustGet(t testing.TB, c *intCache, key int) sluice.Result[int] {
	t.Helper()
	r, err := c.Get(t.Context(), key)
	require.NoError(t, err)
	return r
}

func getError(t testing.TB, c *intCache, key int) *sluice.Error {
	t.Helper()
	_, err := c.Get(t.Context(), key)
	return errorOf(t, err)
}

func holdsKey(c *intCache, key int) bool {
	_, ok := c.Peek(key)
	return ok
}

func keysUpTo(n int) []int {
	keys := make([]int, n)
	for i := range keys {
		keys[i] = i
	}
	return keys
}

// A pendingRead is a read on a goroutine of its own.
type pendingRead struct {
	sluice.Result[int]
	err  error
	took time.Duration
	done chan struct{}
}

// startRead returns once the read has ended or is waiting.
func startRead(read func() (sluice.Result[int], error)) *pendingRead {
	r, began := &pendingRead{done: make(chan struct{})}, time.Now()
	go func() {
		defer close(r.done)
		r.Result, r.err = read()
		r.took = time.Since(began)
	}()
	synctest.Wait()
	return r
}

func startGet(ctx context.Context, c *intCache, key int) *pendingRead {
	return startRead(func() (sluice.Result[int], error) { return c.Get(ctx, key) })
}

func startGetFresh(ctx context.Context, c *intCache, key int, maxAge time.Duration) *pendingRead {
	return startRead(func() (sluice.Result[int], error) { return c.GetFresh(ctx, key, maxAge) })
}

func (r *pendingRead) wait() *pendingRead {
	<-r.done
	return r
}

func (r *pendingRead) value(t testing.TB) int {
	t.Helper()
	require.NoError(t, r.wait().err)
	return r.Value
}

// passTime sleeps, and lets whatever is due at that instant happen.
func passTime(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// busyGuard allows one call a second, and has just spent one.
func busyGuard(t testing.TB) *sluice.Guard {
	t.Helper()
	g := newGuard(t, sluice.Config{Limits: perSecond(1), Utilization: 1})
	require.NoError(t, g.Wait(t.Context(), sluice.Call{}))
	return g
}
