package sluice

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/cache/loader"
	"github.com/sluice/sluice/internal/cache/table"
	"github.com/sluice/sluice/internal/callback"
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
func (e KeyErrors[K]) Unwrap() (errs []error) {
	for _, err := range e {
		errs = append(errs, err)
	}
	return errs
}

// equalsItself is false for a key that holds a NaN, which no map could find again.
func equalsItself[K comparable](key K) bool {
	same := key
	return same == key
}

// A loadGroup is the Call that keys must share to be loaded together. The compiler spells out
// a type argument's fields in the name of each function that it makes, so Call itself would
// add 50 KB to a binary.
type loadGroup struct{ Call }

// callFor returns the Call that loads key, with its priority and units set apart, since
// keys that differ in those travel together.
func (c *Cache[K, V]) callFor(key K) (load loader.Load[loadGroup], priority Priority, _ *Error) {
	if !equalsItself(key) {
		return load, priority, invalid(errors.New("the key holds a NaN"))
	}
	if c.config.CheckKey != nil {
		if err := c.config.CheckKey(key); err != nil {
			return load, priority, invalid(err)
		}
	}
	group := c.config.Call
	if c.config.CallFor != nil {
		group = c.config.CallFor(key)
		if err := group.validate(); err != nil {
			return load, priority, invalid(err)
		}
	}
	if group.Units != (Units{}) {
		load.Units = new(meter.Cost)
		group.Units.describe(load.Units)
	}
	priority, group.Priority, group.Units = group.Priority, Normal, Units{}
	load.Group.Call = group
	return load, priority, nil
}

// refreshGroup returns the Call that would refresh key, and whether one should.
func (c *Cache[K, V]) refreshGroup(key K) (loader.Load[loadGroup], bool) {
	if c.guard.settings.Load().Degraded {
		return loader.Load[loadGroup]{}, false
	}
	load, _, err := c.callFor(key)
	return load, err == nil
}

// A loadObserver is how a cache follows the call that loads its keys. That runs on a
// goroutine of ours, where the user's code may run only under the batch's Watch.
type loadObserver interface {
	// verdict stands in for Classify, which the load has already asked.
	verdict(error) Verdict
	// servedSome reports whether an attempt that failed has brought some of its keys.
	servedSome() bool
	// retrying is told of a retry that waits for the timer, which is set for delay.
	retrying(_ *failure, _ *time.Timer, delay time.Duration)
	// estimate sets the units of the next attempt, from the keys that are left.
	estimate()
}

const (
	// staleAfter is how long a load may hold its permit before it is sent.
	staleAfter = 25 * time.Millisecond
	// staleRetakes bounds the permits in a row that a load gives back, so that it is
	// sent even on a machine that is always that slow.
	staleRetakes = 3
)

// A batchCall takes one batch through the guard.
type batchCall[K comparable, V any] struct {
	cache    *Cache[K, V]
	batch    *loader.Batch[K, loadGroup, V]
	x        execution
	attempts int
	last     fetched[K, V]
}

// fetched is what one attempt brought.
type fetched[K comparable, V any] struct {
	results   map[K]loader.Result[K, V] // of the keys that are done with
	keyErrors map[K]*Error              // of those that may be retried, if they failed singly
	err       error                     // what the guard is told
	verdict   Verdict
	judged    bool // verdict is that of err
}

func (c *Cache[K, V]) runBatch(batch *loader.Batch[K, loadGroup, V]) {
	b := &batchCall[K, V]{cache: c, batch: batch}
	b.conclude(b.call)
}

// conclude runs the rest of the call, and ends the batch.
func (b *batchCall[K, V]) conclude(rest func() *Error) {
	var err *Error
	// Even the methods of the user's errors may panic.
	if crash := callback.Contain("a load", func() error { err = rest(); return nil }); crash != nil {
		err = b.crashed(crash)
	}
	if err != nil {
		b.fail(err)
	}
	b.batch.End()
}

// crashed reports a panic or Goexit, which is not retried and says nothing of the provider.
func (b *batchCall[K, V]) crashed(crash error) *Error {
	b.x.abandon()
	b.last, crash = fetched[K, V]{}, fmt.Errorf("cache %q: %w", b.cache.name(), crash)
	b.cache.guard.fault(crash)
	return &Error{Reason: ReasonFailed, Attempts: b.attempts, Err: crash}
}

func (b *batchCall[K, V]) call() *Error {
	if b.cache.loader.Choked() {
		return loadError(loader.ErrFull)
	}
	for {
		call, level := b.batch.Call()
		call.Priority = priorityAt(level)
		b.x = execution{load: b, delegates: true}
		b.x.begin(b.batch.Context, b.cache.guard, &call.Call)
		b.x.request.Handle, b.x.timeout = &b.batch.Handle, min(b.cache.config.LoadTimeout, cmp.Or(b.x.timeout, meter.Never))
		_, err := run(&b.x, b.attempt)
		// A refusal at one priority must not answer a reader who came with a higher.
		if err == nil || err.Attempts > 0 || !b.batch.Outranked() {
			return err
		}
	}
}

func (b *batchCall[K, V]) verdict(err error) Verdict {
	if b.last.judged {
		return b.last.verdict
	}
	return b.x.delegation.verdict(err, nil)
}

func (b *batchCall[K, V]) servedSome() bool { return len(b.last.results) > 0 }

func (b *batchCall[K, V]) estimate() {
	r := &b.x.request
	r.Cost = meter.Cost{meter.Requests: r.Cost[meter.Requests]}
	b.batch.Estimate(r)
}

func (b *batchCall[K, V]) retrying(f *failure, timer *time.Timer, delay time.Duration) {
	if v := f.Verdict; v.Class == ClassThrottled && delay > v.RetryAfter { // it is only a guess, made with no deadline in mind
		b.batch.Rest(timer, delay)
	}
	if f.effects.OtherKey {
		b.batch.Retry(nil, 0)
	} else {
		b.batch.Retry(f.Error, min(f.Verdict.RetryAfter, meter.Horizon))
	}
}

func (b *batchCall[K, V]) attempt(ctx context.Context) (none struct{}, _ error) {
	b.last.judged = false
	keys, fresh := b.batch.Send(b.x.permit.Tab, func() bool { return b.x.permit.Age() <= staleAfter || b.x.retakes >= staleRetakes })
	switch {
	case !fresh:
		return none, ErrStalePermit
	case len(keys) == 0:
		return none, NotSent(context.Canceled)
	}
	b.attempts, b.last = b.attempts+1, fetched[K, V]{}

	// While the user's code runs, the permit belongs to a copy of b that can go on without it.
	heir, d := *b, b.x.delegation
	heir.x.load, b.x.holding = &heir, false
	b.batch.Watch(keys, b.cache.config.LoadTimeout, func() { b.last = b.cache.fetch(ctx, d, keys, b.attempts) }, func(cause error) {
		heir.conclude(func() *Error { return heir.takeOver(cause) })
	})
	b.x.holding = true

	if b.last.results != nil {
		b.batch.Complete(b.last.results)
	}
	if isStale(b.last.err) { // the load says so itself
		b.attempts--
		b.batch.Retry(nil, 0)
	}
	return none, b.last.err
}

var errAbandoned = fmt.Errorf("a load ignored the end of its context, and was abandoned: %w", context.DeadlineExceeded)

// takeOver goes on with a call whose attempt has crashed or been abandoned.
func (b *batchCall[K, V]) takeOver(cause error) *Error {
	if !errors.Is(cause, callback.ErrSlow) {
		return b.crashed(cause)
	}
	failed := b.x.fail(errAbandoned)
	if failed.Reason != ReasonCanceled { // by Close
		b.cache.guard.fault(fmt.Errorf("cache %q: %w", b.cache.name(), errAbandoned))
	}
	if final := b.x.backOff(failed); final != nil {
		return final
	}
	_, err := run(&b.x, b.attempt)
	return err
}

// fetch runs all the user's code of one attempt: the load, Classify, TTLFor and Cost.
func (c *Cache[K, V]) fetch(ctx context.Context, d *delegation, keys []K, attempt int) (got fetched[K, V]) {
	began, classify := c.now(), c.guard.config.Classify
	values, err := c.loadKeys(ctx, keys)
	var failed KeyErrors[K]
	if err = d.conclude(err); err != nil && (c.config.LoadMany == nil || !errors.As(err, &failed)) {
		return fetched[K, V]{err: err, verdict: d.verdict(err, classify), judged: true}
	}

	got.results = make(map[K]loader.Result[K, V], len(keys))
	if mark := outerMark(err); mark != nil {
		classify = func(error) Verdict { return mark.verdict }
	}
	var worst *Error
	for _, key := range keys {
		keyErr := failed[key]
		if value, ok := values[key]; ok && keyErr == nil {
			got.results[key] = c.found(key, value, c.now()-began)
			continue
		}
		if keyErr == nil {
			keyErr = ErrNotFound
		}
		v := d.verdict(keyErr, classify)
		e := &Error{Reason: v.Class.reason(), Attempts: attempt, Err: keyErr, Verdict: v}
		if !e.unavailable() {
			got.results[key] = c.failed(key, e)
			continue
		}
		if worst == nil {
			got.keyErrors = map[K]*Error{}
		}
		if got.keyErrors[key] = e; worst == nil || graver(v, worst.Verdict) {
			worst = e
		}
	}
	if worst != nil {
		got.err, got.verdict, got.judged = Mark(worst.Err, worst.Verdict), worst.Verdict, true
	}
	return got
}

// graver picks the verdict that governs a batch's retry, so that no key goes early.
func graver(a, b Verdict) bool {
	return cmp.Or(cmp.Compare(a.Class, b.Class), cmp.Compare(a.RetryAfter, b.RetryAfter)) > 0
}

func (c *Cache[K, V]) loadKeys(ctx context.Context, keys []K) (map[K]V, error) {
	if c.config.LoadMany != nil {
		return c.config.LoadMany(ctx, slices.Clone(keys))
	}
	value, err := c.config.Load(ctx, keys[0])
	return map[K]V{keys[0]: value}, err
}

// fail ends the keys that are left in the batch.
func (b *batchCall[K, V]) fail(err *Error) {
	if b.batch.Context.Err() != nil { // called off, with no keys left
		return
	}
	if r := Refusal(err.Err); r != nil && r.Reason == err.Reason && b.attempts == 1 {
		err = r // the load's own call was refused, so to its readers the load was
	}
	if !b.x.heir {
		b.cache.guard.countError(err)
	}
	wait := err.RetryAfter
	if errors.Is(err, ErrPaused) { // which an operator may end at any moment
		wait = time.Second
	}
	if err.Attempts == 0 || err.unavailable() && err.Reason != ReasonFailed && !err.Verdict.Isolated {
		b.batch.HoldGroup(wait)
	}
	results := map[K]loader.Result[K, V]{}
	for _, key := range b.batch.Keys() {
		own := *err
		if e := b.last.keyErrors[key]; e != nil {
			own.Err, own.Verdict = e.Err, e.Verdict
		}
		results[key] = b.cache.failed(key, &own)
	}
	b.batch.Complete(results)
	for key := range results {
		b.cache.loader.BackOff(key, wait)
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
