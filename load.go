package sluice

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/cache/loader"
	"github.com/sluice/sluice/internal/cache/table"
	"github.com/sluice/sluice/internal/redact"
)

// KeyErrors holds an error for each key that failed. LoadMany returns it to fail
// some keys only, and then only those are retried. [Cache.GetMany] returns it too.
// A [Mark] around it holds for the errors in it that have no class of their own.
type KeyErrors[K comparable] map[K]error

// Error gives the number of keys, and one of their errors.
func (e KeyErrors[K]) Error() string {
	for _, err := range e {
		return fmt.Sprintf("%d of the keys failed, one with: %s", len(e), redact.URLs(fmt.Sprint(err)))
	}
	return "no key failed"
}

// Unwrap returns the errors of all the keys.
func (e KeyErrors[K]) Unwrap() []error { return slices.Collect(maps.Values(e)) }

// equalsItself is false for a key that holds a NaN, which no map could find again.
func equalsItself[K comparable](key K) bool {
	same := key
	return same == key
}

// callFor returns the Call that loads key, with its priority set apart, since
// keys of all priorities travel together.
func (c *Cache[K, V]) callFor(key K) (group Call, priority Priority, _ *Error) {
	if !equalsItself(key) {
		return group, priority, invalid(errors.New("the key holds a NaN"))
	}
	if c.config.CheckKey != nil {
		if err := c.config.CheckKey(key); err != nil {
			return group, priority, invalid(err)
		}
	}
	group = c.config.Call
	if c.config.CallFor != nil {
		if group = c.config.CallFor(key); !group.valid() {
			return Call{}, priority, invalid(group.fault())
		}
	}
	priority, group.Priority = group.Priority, Normal
	return group, priority, nil
}

// A batchGroup holds the Call that keys must share to travel together. Given Call
// itself, the compiler spells out its fields in the name of each of the loader's
// functions, which adds 20 KB to a binary for each type of cache.
type batchGroup = any

// A carrier takes one batch through the guard.
type carrier[K comparable, V any] struct {
	*Cache[K, V]
	batch     *loader.Batch[K, batchGroup, V]
	attempts  int
	keyErrors map[K]*Error // of the last attempt
}

func (c *Cache[K, V]) carry(b *loader.Batch[K, batchGroup, V]) {
	cr := carrier[K, V]{Cache: c, batch: b}
	returned := false
	defer func() {
		if returned {
			return
		}
		fault := fmt.Errorf("cache %q: a load ended its goroutine", c.name())
		if p := recover(); p != nil {
			fault = fmt.Errorf("cache %q: a load panicked: %v", c.name(), p)
		}
		cr.keyErrors = nil
		defer cr.fail(&Error{Reason: ReasonFailed, Attempts: cr.attempts, Err: fault}) // whatever OnEvent does
		c.guard.fault(fault)
	}()
	if err := cr.call(); err != nil {
		cr.fail(err)
	}
	returned = true
}

func (c *carrier[K, V]) call() *Error {
	o := oversight{timeout: c.config.LoadTimeout, handle: &c.batch.Handle, onRetry: c.stumble}
	if retry := c.guard.config.Retry.Timeout; retry > 0 {
		o.timeout = min(o.timeout, retry)
	}
	for {
		group, level := c.batch.Call()
		call := group.(Call)
		call.Priority = priorityAt(level)
		_, err := run(c.batch.Context, c.guard, &call, &o, c.attempt)
		// A refusal at one priority must not answer a reader who came with a higher.
		if err == nil || err.Attempts > 0 || !c.batch.Outranked() {
			return err
		}
	}
}

func (c *carrier[K, V]) stumble(e *Error, otherKey bool) {
	if otherKey {
		c.batch.Stumble(nil, 0)
	} else {
		c.batch.Stumble(e, min(e.Verdict.RetryAfter, meter.Horizon))
	}
}

func (c *carrier[K, V]) attempt(ctx context.Context) (none struct{}, _ error) {
	keys := c.batch.Send()
	if len(keys) == 0 {
		return none, Permanent(context.Canceled) // which tells the breaker nothing
	}
	c.attempts, c.keyErrors = c.attempts+1, nil
	began := c.now()
	values, err := c.fetch(ctx, keys)
	var failed KeyErrors[K]
	if err != nil && (c.config.LoadMany == nil || !errors.As(err, &failed)) {
		return none, err
	}

	results := make(map[K]loader.Result[K, V], len(keys))
	classify := c.guard.config.Classify
	if mark := outerMark(err); mark != nil {
		classify = func(error) Verdict { return mark.verdict }
	}
	var worst *Error
	for _, key := range keys {
		keyErr := failed[key]
		if value, ok := values[key]; ok && keyErr == nil {
			results[key] = c.found(key, value, c.now()-began)
			continue
		}
		if keyErr == nil {
			keyErr = ErrNotFound
		}
		v := verdictOn(keyErr, classify)
		e := &Error{Reason: v.Class.reason(), Attempts: c.attempts, Err: keyErr, Verdict: v}
		if !e.unavailable() {
			results[key] = c.failed(key, e)
			continue
		}
		if worst == nil {
			c.keyErrors = map[K]*Error{}
		}
		if c.keyErrors[key] = e; worst == nil || graver(v, worst.Verdict) {
			worst = e
		}
	}
	c.batch.Settle(results)
	if worst != nil {
		return none, Mark(worst.Err, worst.Verdict)
	}
	return none, nil
}

// graver picks the verdict that governs a batch's retry, so that no key goes early.
func graver(a, b Verdict) bool {
	return cmp.Or(cmp.Compare(a.Class, b.Class), cmp.Compare(a.RetryAfter, b.RetryAfter)) > 0
}

func (c *carrier[K, V]) fetch(ctx context.Context, keys []K) (map[K]V, error) {
	if c.config.LoadMany != nil {
		return c.config.LoadMany(ctx, slices.Clone(keys))
	}
	value, err := c.config.Load(ctx, keys[0])
	return map[K]V{keys[0]: value}, err
}

// fail ends the keys that are left in the batch.
func (c *carrier[K, V]) fail(err *Error) {
	if c.batch.Context.Err() != nil { // called off, with no keys left
		return
	}
	c.guard.errors.add(err.Reason, err.Limit)
	if err.Attempts == 0 || err.unavailable() && err.Reason != ReasonFailed {
		c.batch.HoldGroup(err.RetryAfter)
	}
	results := map[K]loader.Result[K, V]{}
	for _, key := range c.batch.Keys() {
		own := *err
		if e := c.keyErrors[key]; e != nil {
			own.Err, own.Verdict = e.Err, e.Verdict
		}
		results[key] = c.failed(key, &own)
	}
	c.batch.Settle(results)
	for key := range results {
		c.backOffRefresh(key, err.RetryAfter)
	}
}

// found prepares a value for the table. It runs the user's TTLFor and Cost, so no
// lock may be held.
func (c *Cache[K, V]) found(key K, value V, took time.Duration) loader.Result[K, V] {
	now := c.now()
	e := &table.Entry[K, V]{Key: key, Value: value, LoadedAt: now, Took: took, Cost: 1, Jitter: rand.Float64() * c.config.Jitter}
	e.LastRead.Store(int64(now))
	if c.config.TTLFor != nil {
		e.TTL = min(c.config.TTLFor(key, value), meter.Horizon)
	}
	if c.config.Cost != nil {
		e.Cost = max(1, c.config.Cost(key, value))
	}
	return loader.Result[K, V]{Entry: e, Drop: e.TTL < 0}
}

// absentPerCache bounds the not-found entries of a cache that is bounded by cost.
const absentPerCache = 10_000

// failed says what an error does to the key's entry.
func (c *Cache[K, V]) failed(key K, err *Error) loader.Result[K, V] {
	if err.Reason == ReasonNotFound && c.config.NotFoundTTL > 0 {
		return loader.Result[K, V]{Entry: &table.Entry[K, V]{
			Key: key, Absent: err, LoadedAt: c.now(), TTL: c.config.NotFoundTTL, Cost: max(1, c.config.MaxCost/absentPerCache),
		}}
	}
	refusedByProvider := err.Reason == ReasonNotFound || err.Reason == ReasonPermanent || err.Reason == ReasonUnauthorized
	return loader.Result[K, V]{Err: err, Drop: refusedByProvider}
}
