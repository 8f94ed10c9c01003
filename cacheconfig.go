package sluice

import (
	"cmp"
	"context"
	"time"

	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/check"
)

// CacheConfig configures a [Cache]. It needs TTL, and Load or LoadMany.
type CacheConfig[K comparable, V any] struct {
	// Name identifies the cache in statistics, the Store and the Relay. The
	// default is Call.Endpoint, or else "cache". With a Store or a Relay it must
	// differ from that of the guard's other caches.
	Name string
	// Call describes each load. CallFor, if set, chooses it for each key instead.
	// Only keys with the same Call, Priority and Units aside, share a batch. Units is
	// the estimate for one key, and a batch is charged the sum.
	Call    Call
	CallFor func(K) Call

	// Load fetches one key, and returns [ErrNotFound] if it does not exist. The
	// guard runs it as [Guard.Delegate] does, so it may use a guarded client. Its context
	// carries the values, but not the deadline, of a reader that caused the load.
	Load func(context.Context, K) (V, error)
	// LoadMany fetches several keys in one call. Keys missing from its map are
	// not found. To fail some keys only, it returns [KeyErrors] beside the map.
	LoadMany func(context.Context, []K) (map[K]V, error)
	// MaxBatch bounds the keys given to LoadMany. Default 100.
	MaxBatch int
	// Linger is how long a batch that is not full waits for more keys before it
	// asks for a permit. Critical keys do not linger. Default none.
	Linger time.Duration
	// LoadTimeout bounds each attempt to load. One that ignores its context is
	// abandoned then, as a transient failure, and reported as an [EventFault]. It no
	// longer counts towards MaxInFlight. While 1,024 of those still hang, the keys that keep
	// hanging are shed, and at 4,096 all loads are. Default 30 seconds.
	LoadTimeout time.Duration
	// CheckKey, if set, refuses junk keys before they cost quota.
	CheckKey func(K) error

	// TTL is how long a value stays fresh.
	TTL time.Duration
	// TTLFor, if set, chooses the TTL of each value. Zero means TTL. A negative
	// one hands the value to the readers waiting for it and keeps nothing.
	TTLFor func(K, V) time.Duration
	// Jitter is the largest fraction by which a TTL is shortened at random, so
	// that keys loaded together do not expire together. Default 0.1; negative for none.
	Jitter float64
	// RefreshAt is the fraction of its TTL at which a key that is being read is
	// loaded anew in the background. Default 0.9; 1 turns that off.
	RefreshAt float64
	// NotFoundTTL is how long a key stays known as absent. Default 30 seconds;
	// negative for not at all.
	NotFoundTTL time.Duration
	// ReloadAfter, if set, loads a key once more this long after Invalidate if it
	// was read meanwhile, for providers that serve the old value after a write.
	ReloadAfter time.Duration

	// StaleFor is how long after its TTL a value may stand in for one that cannot
	// be loaded. Default none.
	StaleFor time.Duration
	// StaleWait is how long a reader waits for a load when it could have a stale
	// value. Default 1 second; negative to answer stale at once.
	StaleWait time.Duration
	// Fallback, if set, answers when the provider is unavailable and there is no
	// stale value. It is given the error that Get would return.
	Fallback func(context.Context, K, error) (V, error)

	// MaxEntries bounds the entries held. Default 10,000.
	MaxEntries int
	// Cost and MaxCost bound the cache by size in place of MaxEntries. A value that
	// costs more than nine tenths of MaxCost is not kept, and a full cache may turn
	// away one that costs more than a tenth.
	Cost    func(K, V) int64
	MaxCost int64
	// MaxLoads bounds the keys being loaded or waiting to be. Critical readers may
	// exceed it by a tenth, and loads with no reader stop at half. Default 10,000.
	MaxLoads int
	// MaxWarm bounds the keys kept warm. Default 1,000,000.
	MaxWarm int
	// MemoryOnly keeps the entries out of the guard's Store. Otherwise they are
	// saved as JSON, so K and V must survive encoding/json.
	MemoryOnly bool
}

func (c *CacheConfig[K, V]) complete(f *check.Fields) {
	c.Name = cmp.Or(c.Name, c.Call.Endpoint, "cache")
	f.Require(len(c.Name) <= maxNameLen, "Name is longer than %d bytes", maxNameLen)
	f.Add(c.Call.validate())
	f.Require((c.Load == nil) != (c.LoadMany == nil), "exactly one of Load and LoadMany must be set")
	check.OrDefault(f, "Linger", &c.Linger, 0)
	if c.LoadMany == nil {
		f.Require(c.MaxBatch <= 1 && c.Linger == 0, "MaxBatch and Linger need LoadMany")
		check.OrDefault(f, "MaxBatch", &c.MaxBatch, 1)
	} else {
		check.OrDefault(f, "MaxBatch", &c.MaxBatch, 100)
	}
	check.OrDefault(f, "LoadTimeout", &c.LoadTimeout, 30*time.Second)

	checkTTL(f, c.TTL, c.StaleFor)
	c.Jitter, c.NotFoundTTL = max(0, cmp.Or(c.Jitter, 0.1)), cmp.Or(c.NotFoundTTL, 30*time.Second)
	f.Require(c.Jitter < 1, "Jitter is %v; it must be below 1", c.Jitter)
	check.OrDefault(f, "RefreshAt", &c.RefreshAt, 0.9)
	f.Require(c.RefreshAt <= 1, "RefreshAt is %v; it must be at most 1", c.RefreshAt)
	check.OrDefault(f, "ReloadAfter", &c.ReloadAfter, 0)
	c.StaleWait = min(max(0, cmp.Or(c.StaleWait, time.Second)), meter.Horizon)
	c.ReloadAfter = min(c.ReloadAfter, meter.Horizon)

	check.OrDefault(f, "MaxCost", &c.MaxCost, 0)
	f.Require((c.Cost != nil) == (c.MaxCost > 0), "Cost and MaxCost must be set together")
	f.Require(c.Cost == nil || c.MaxEntries == 0, "MaxEntries and MaxCost are both set; choose one")
	check.OrDefault(f, "MaxEntries", &c.MaxEntries, 10_000)
	check.OrDefault(f, "MaxLoads", &c.MaxLoads, 10_000)
	check.OrDefault(f, "MaxWarm", &c.MaxWarm, 1_000_000)
}

func checkTTL(f *check.Fields, ttl, staleFor time.Duration) {
	f.Require(ttl > 0, "TTL is %v; it must be above zero", ttl)
	check.OrDefault(f, "StaleFor", &staleFor, 0)
}

// capacity is the total cost allowed, and a guess at the number of entries that
// sizes ristretto's counters.
func (c *CacheConfig[K, V]) capacity() (cost, entries int64) {
	if c.Cost != nil {
		return c.MaxCost, min(c.MaxCost, 100_000)
	}
	return int64(c.MaxEntries), int64(min(c.MaxEntries, 10_000_000))
}
