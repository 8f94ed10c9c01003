package main

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/maypok86/otter/v2"
	"github.com/viccon/sturdyc"
	"golang.org/x/sync/singleflight"

	"github.com/sluice/sluice"
)

const capacity = 10_000

type getFunc = func(ctx context.Context, key string) (int, error)

// A cacheSide builds a read-through cache whose values are fresh for ttl, and
// may be served for staleFor more. The peers load through the glue.
type cacheSide struct {
	name  string
	build func(ctx context.Context, s cacheSetup) getFunc
}

type cacheSetup struct {
	setup
	ttl, staleFor time.Duration
	load          work
	room          int // the entries that fit, if not capacity
}

func (s cacheSetup) capacity() int { return cmp.Or(s.room, capacity) }

var cacheSides = []cacheSide{{"sluice", newSluiceCache}, {"sturdyc", newSturdyc}, {"otter", newOtter}, {"glue", newGlueCache}}

func (s cacheSetup) guardedLoad(ctx context.Context) work {
	do := newGlue(ctx, s.setup)
	return func(ctx context.Context) (int, error) { return do(ctx, s.load) }
}

func newSluiceCache(ctx context.Context, s cacheSetup) getFunc {
	cache := must(sluice.NewCache(newSluice(ctx, s.setup), sluice.CacheConfig[string, int]{
		TTL: s.ttl, StaleFor: s.staleFor, MaxEntries: s.capacity(),
		Load: func(ctx context.Context, _ string) (int, error) { return s.load(ctx) },
	}))
	return func(ctx context.Context, key string) (int, error) {
		r, err := cache.Get(ctx, key)
		return r.Value, err
	}
}

// sturdycClient has the shards and eviction of sturdyc's README, and refreshes
// early at the same ages as sluice. The eviction job could never be stopped.
func sturdycClient(s cacheSetup) *sturdyc.Client[int] {
	return sturdyc.New[int](s.capacity(), 10, s.ttl+s.staleFor, 10,
		sturdyc.WithEarlyRefreshes(s.ttl*8/10, s.ttl*9/10, s.ttl, retryBase),
		sturdyc.WithNoContinuousEvictions(), sturdyc.WithLog(slog.New(slog.DiscardHandler)))
}

func newSturdyc(ctx context.Context, s cacheSetup) getFunc {
	client, load := sturdycClient(s), s.guardedLoad(ctx)
	return func(ctx context.Context, key string) (int, error) {
		value, err := client.GetOrFetch(ctx, key, load)
		if err != nil && errors.Is(err, sturdyc.ErrOnlyCachedRecords) {
			return value, nil
		}
		return value, err
	}
}

func newOtter(ctx context.Context, s cacheSetup) getFunc {
	cache := otter.Must(&otter.Options[string, int]{
		MaximumSize:       s.capacity(),
		ExpiryCalculator:  otter.ExpiryWriting[string, int](s.ttl + s.staleFor),
		RefreshCalculator: otter.RefreshWriting[string, int](s.ttl * 9 / 10),
		Logger:            &otter.NoopLogger{},
	})
	context.AfterFunc(ctx, func() { cache.StopAllGoroutines() })
	load := s.guardedLoad(ctx)
	loader := otter.LoaderFunc[string, int](func(ctx context.Context, _ string) (int, error) { return load(ctx) })
	return func(ctx context.Context, key string) (int, error) { return cache.Get(ctx, key, loader) }
}

// newGlueCache is a map behind singleflight, with no bound and no early refresh.
func newGlueCache(ctx context.Context, s cacheSetup) getFunc {
	type entry struct {
		value  int
		loaded time.Time
	}
	var mu sync.RWMutex
	var flights singleflight.Group
	entries, load := map[string]entry{}, s.guardedLoad(ctx)
	return func(ctx context.Context, key string) (int, error) {
		mu.RLock()
		held, ok := entries[key]
		mu.RUnlock()
		if ok && time.Since(held.loaded) < s.ttl {
			return held.value, nil
		}
		value, err, _ := flights.Do(key, func() (any, error) {
			value, err := load(ctx)
			if err == nil {
				mu.Lock()
				defer mu.Unlock()
				entries[key] = entry{value, time.Now()}
			}
			return value, err
		})
		if err != nil && ok && time.Since(held.loaded) < s.ttl+s.staleFor {
			return held.value, nil
		}
		return value.(int), err
	}
}
