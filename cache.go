package sluice

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/cache/loader"
	"github.com/sluice/sluice/internal/cache/record"
	"github.com/sluice/sluice/internal/cache/saver"
	"github.com/sluice/sluice/internal/cache/table"
	"github.com/sluice/sluice/internal/callback"
	"github.com/sluice/sluice/internal/check"
)

// A Cache holds values loaded through a [Guard]. However many callers want a
// key, it is loaded once, at the priority of the most urgent. It is safe for
// concurrent use. Readers share a value, so they must not change it.
type Cache[K comparable, V any] struct {
	config CacheConfig[K, V]
	guard  *Guard
	began  time.Time
	table  *table.Table[K, V]
	loader *loader.Loader[K, loadGroup, V]
	saver  *saver.Saver[K, V] // nil without a Store

	misses, stale, fallbacks, rejected atomic.Uint64

	unsubscribe func() error
	close       func() error
}

// A Result is a cache's answer.
type Result[V any] struct {
	Value V
	// Age is the time since the value was loaded.
	Age time.Duration
	// Stale says that the value is past its TTL, and stands in for one that could
	// not be loaded in time.
	Stale bool
	// Fallback says that the value came from [CacheConfig.Fallback].
	Fallback bool
}

// NewCache returns a cache, or an error that names each bad field of the config.
// If the guard has a Store, the entries saved there are restored.
func NewCache[K comparable, V any](g *Guard, config CacheConfig[K, V]) (*Cache[K, V], error) {
	var bad check.Fields
	bad.Require(g != nil, "the Guard is nil")
	config.complete(&bad)
	if err := bad.Err("sluice"); err != nil {
		return nil, err
	}
	c := &Cache[K, V]{config: config, guard: g, began: time.Now()}
	c.saver = c.newSaver()
	capacity, entries := config.capacity()
	var err error
	if c.table, err = table.New(capacity, entries, c.saver.Note); err != nil {
		return nil, fmt.Errorf("sluice: %w", err)
	}
	c.table.SetTTL(min(config.TTL, meter.Horizon), config.StaleFor)
	c.loader = loader.New(loader.Config[K, loadGroup, V]{
		Table: c.table, Limiter: g.limiter, Now: c.now, Run: c.runBatch, Linger: config.Linger,
		RefreshAt: config.RefreshAt, RefreshGroup: c.refreshGroup, RetryBase: g.config.Retry.Base, RetryCap: g.config.Retry.Cap,
		MaxBatch: config.MaxBatch, MaxLoads: config.MaxLoads, MaxWarm: config.MaxWarm, MaxTasks: max(config.MaxLoads, int(entries)),
	})
	if err := c.open(); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Cache[K, V]) open() error {
	opened := false
	defer func() { // the Store or the Relay may also panic
		if !opened {
			c.loader.Close()
		}
	}()
	if err := c.saver.Restore(c.revive); err != nil {
		return err
	}
	c.close = sync.OnceValue(c.shutDown)
	c.unsubscribe = c.guard.subscribe(c.topic(), c.invalidationRelayed)
	if err := c.guard.attach(c); err != nil {
		c.guard.fault(c.unsubscribe())
		return err
	}
	opened = true
	return nil
}

func (c *Cache[K, V]) now() time.Duration { return time.Since(c.began) }

// Get returns the value of key, loading it if there is no fresh one. If the
// provider is throttling, failing or slow, it returns the last good value as
// Stale, or else the fallback, or else an [*Error].
func (c *Cache[K, V]) Get(ctx context.Context, key K) (Result[V], error) {
	return c.get(ctx, key, anyAge)
}

// GetFresh is like Get, but accepts only a value younger than maxAge, and never
// a stale one or a fallback. With a maxAge of zero it always loads.
func (c *Cache[K, V]) GetFresh(ctx context.Context, key K, maxAge time.Duration) (Result[V], error) {
	return c.get(ctx, key, min(max(maxAge, 0), meter.Horizon))
}

// anyAge is the maxAge of a read that may degrade.
const anyAge = meter.Never

func (c *Cache[K, V]) get(ctx context.Context, key K, maxAge time.Duration) (Result[V], error) {
	now := c.now()
	if e, hit := c.table.Read(key, now, maxAge); hit {
		return c.hit(ctx, e, now)
	}
	var result Result[V]
	var err error
	c.miss(ctx, []K{key}, maxAge, func(_ K, r Result[V], e error) { result, err = r, e })
	return result, err
}

// GetMany is Get for several keys, whose loads travel together. Keys that are not
// found are left out. If others fail, the error is a [KeyErrors], and the map
// still holds the rest.
func (c *Cache[K, V]) GetMany(ctx context.Context, keys []K) (map[K]Result[V], error) {
	results, failed := make(map[K]Result[V], len(keys)), KeyErrors[K]{}
	answer := func(key K, r Result[V], err error) {
		if err == nil {
			results[key] = r
		} else if !errors.Is(err, ErrNotFound) {
			failed[key] = err
		}
	}
	var missing []K
	seen, now := make(map[K]bool, len(keys)), c.now()
	for _, key := range keys {
		if seen[key] {
			continue
		}
		seen[key] = true
		if e, hit := c.table.Read(key, now, anyAge); hit {
			r, err := c.hit(ctx, e, now)
			answer(key, r, err)
		} else {
			missing = append(missing, key)
		}
	}
	if len(missing) > 0 {
		c.miss(ctx, missing, anyAge, answer)
	}
	if len(failed) > 0 {
		return results, failed
	}
	return results, nil
}

func (c *Cache[K, V]) hit(ctx context.Context, e *table.Entry[K, V], now time.Duration) (Result[V], error) {
	if e.Absent != nil {
		return Result[V]{}, e.Absent
	}
	if int64(now) >= e.NextLook.Load() {
		c.loader.ConsiderRefresh(undelegated(ctx), e, now)
	}
	return Result[V]{Value: e.Value, Age: max(0, now-e.LoadedAt)}, nil
}

// Peek returns the value held for key, fresh or stale, and loads nothing. Load
// may call it, to revalidate the old value.
func (c *Cache[K, V]) Peek(key K) (Result[V], bool) {
	e, now := c.loader.Peek(key), c.now()
	if !c.table.Usable(e, now) {
		return Result[V]{}, false
	}
	return c.describe(e, now), true
}

func (c *Cache[K, V]) describe(e *table.Entry[K, V], now time.Duration) Result[V] {
	return Result[V]{Value: e.Value, Age: now - e.LoadedAt, Stale: !c.table.Fresh(e, now)}
}

// Set stores a value, which wins over any load under way and answers its readers.
// With a Relay, the other instances invalidate the key.
func (c *Cache[K, V]) Set(key K, value V) {
	if !equalsItself(key) {
		return
	}
	r := c.found(key, value, 0)
	c.loader.Set(r.Entry, !r.Drop)
	c.invalidateElsewhere(key)
}

// Invalidate forgets key, on the other instances too if there is a Relay. No later
// reader sees the old value, stale or not, or that of a load already under way.
// After Close it no longer reaches the copy in the Store.
func (c *Cache[K, V]) Invalidate(key K) {
	if equalsItself(key) {
		c.invalidateHere(key)
		c.invalidateElsewhere(key)
	}
}

// invalidateElsewhere reports a key that would arrive as another.
func (c *Cache[K, V]) invalidateElsewhere(key K) {
	if c.guard.Relay() == nil {
		return
	}
	if err := callback.Contain("encoding a key", func() error { _, err := record.Name(key); return err }); err != nil {
		c.guard.fault(fmt.Errorf("cache %q: an invalidation was not relayed: %w", c.name(), err))
		return
	}
	c.guard.publish(c.topic(), key)
}

func (c *Cache[K, V]) invalidationRelayed(message []byte) error {
	var key K
	err := json.Unmarshal(message, &key)
	if err == nil {
		c.invalidateHere(key)
	}
	return err
}

func (c *Cache[K, V]) invalidateHere(key K) {
	c.loader.Invalidate(key)
	c.saver.Hurry()
	if c.config.ReloadAfter == 0 {
		return
	}
	if load, _, err := c.callFor(key); err == nil && !c.loader.Reload(key, load, c.now()+c.config.ReloadAfter) {
		c.guard.fault(fmt.Errorf("cache %q: too many reloads are pending, so one was skipped", c.name()))
	}
}

// KeepWarm loads each key at the given interval, at Background priority, whether
// or not it is read. The first loads are spread over one interval. For a key that
// is already kept warm it changes the interval. Give the keys a TTL longer than
// the interval, or readers will find them expired. On an error no key is taken.
func (c *Cache[K, V]) KeepWarm(every time.Duration, keys ...K) error {
	if every < time.Millisecond || every > maxPer {
		return fmt.Errorf("sluice: KeepWarm: the interval is %v; it must be from 1ms to 366 days", every)
	}
	grouped := make([]loader.Grouped[K, loadGroup], len(keys))
	for i, key := range keys {
		load, _, err := c.callFor(key)
		if err != nil {
			return err
		}
		grouped[i].Key, grouped[i].Load = key, load
	}
	switch err := c.loader.KeepWarm(every, grouped); {
	case errors.Is(err, loader.ErrClosed):
		return ErrClosed
	case err != nil:
		return fmt.Errorf("sluice: KeepWarm: %w", err)
	}
	return nil
}

// StopWarm stops keeping the keys warm. Their values stay until they expire.
func (c *Cache[K, V]) StopWarm(keys ...K) { c.loader.StopWarm(keys) }

// SetTTL changes TTL and StaleFor, for the values already held too. A TTL that
// TTLFor chose stays.
func (c *Cache[K, V]) SetTTL(ttl, staleFor time.Duration) error {
	var bad check.Fields
	checkTTL(&bad, ttl, staleFor)
	if len(bad) == 0 {
		c.table.SetTTL(min(ttl, meter.Horizon), staleFor)
	}
	return bad.Err("sluice")
}

// Close answers the waiting readers and all later ones with [ErrClosed], cancels
// the loads, and saves the entries to the Store. Closing the guard does this too.
func (c *Cache[K, V]) Close() error { return c.close() }

func (c *Cache[K, V]) shutDown() error {
	defer c.guard.detach(c)
	err := c.unsubscribe()
	c.loader.Close()
	c.loader.Running.Wait()
	return errors.Join(err, c.saver.Close())
}

func (c *Cache[K, V]) start()        { c.saver.Start() }
func (c *Cache[K, V]) name() string  { return c.config.Name }
func (c *Cache[K, V]) topic() string { return "cache/" + c.name() }
func (c *Cache[K, V]) shares() bool  { return c.saver != nil || c.guard.Relay() != nil }

func (c *Cache[K, V]) stats() (_ CacheStats, recentLoads uint64, storeFailing bool) {
	entries, cost, hits := c.table.Stats()
	loads, misses := c.loader.Counts(), c.misses.Load()
	s := CacheStats{
		Name: c.name(), Entries: int(entries), Cost: cost, Hits: hits, Misses: misses,
		Stale: c.stale.Load(), Fallbacks: c.fallbacks.Load(), Rejected: c.rejected.Load(),
		Loads: loads.Loads, LoadedKeys: loads.Keys, Refreshes: loads.Refreshes, Saved: max(hits+misses, loads.Loads) - loads.Loads,
		MaxBatch: c.config.MaxBatch, Warm: loads.Warm, Slip: loads.Slip,
	}
	s.Restored, s.Dropped, storeFailing = c.saver.Counts()
	return s, loads.RecentLoads, storeFailing
}

// maxCaches bounds the open caches of one guard.
const maxCaches = 1024

// An attachedCache is a Cache of any type, as its guard sees it.
type attachedCache interface {
	name() string
	// shares reports whether the name is used outside this process.
	shares() bool
	// start begins its background work. The guard calls it, so that its Close cannot come first.
	start()
	stats() (_ CacheStats, recentLoads uint64, storeFailing bool)
	Close() error
}

func (g *Guard) attach(c attachedCache) error {
	g.cachesMu.Lock()
	defer g.cachesMu.Unlock()
	switch {
	case g.life.Err() != nil:
		return ErrClosed
	case len(g.caches) == maxCaches:
		return fmt.Errorf("sluice: the guard already has %d caches", maxCaches)
	}
	for _, other := range g.caches {
		if other.name() == c.name() && other.shares() && c.shares() {
			return fmt.Errorf("sluice: bad config: Name %q is that of another cache; with a Store or a Relay each needs its own", c.name())
		}
	}
	g.caches = append(g.caches, c)
	c.start()
	return nil
}

func (g *Guard) detach(c attachedCache) {
	g.cachesMu.Lock()
	defer g.cachesMu.Unlock()
	g.caches = slices.DeleteFunc(g.caches, func(other attachedCache) bool { return other == c })
}

func (g *Guard) attachedCaches() []attachedCache {
	g.cachesMu.Lock()
	defer g.cachesMu.Unlock()
	return slices.Clone(g.caches)
}

// closeCaches closes them side by side, so that a store that hangs is waited for once.
func (g *Guard) closeCaches() error {
	caches := g.attachedCaches()
	errs := make([]error, len(caches))
	var closing sync.WaitGroup
	for i, c := range caches {
		closing.Go(func() { errs[i] = c.Close() })
	}
	closing.Wait()
	return errors.Join(errs...)
}
