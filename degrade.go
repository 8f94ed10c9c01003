package sluice

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/cache/loader"
	"github.com/sluice/sluice/internal/cache/table"
)

var errSlowLoad = errors.New("the load took longer than StaleWait")

const maxLoadsBound = "MaxLoads"

// A read is one caller's wait for the keys that it missed.
type read[K comparable, V any] struct {
	cache    *Cache[K, V]
	ctx      context.Context
	degrades bool          // it accepts a stale value or a fallback
	staleAt  time.Duration // when a stale value becomes good enough
	deadline time.Duration
}

// miss answers each key with a loaded value, a stale one, the fallback or an error.
func (c *Cache[K, V]) miss(ctx context.Context, keys []K, maxAge time.Duration, answer func(K, Result[V], error)) {
	c.misses.Add(uint64(len(keys)))
	now := c.now()
	r := read[K, V]{cache: c, ctx: ctx, degrades: maxAge == anyAge, staleAt: now + c.config.StaleWait, deadline: meter.Never}
	if deadline, ok := ctx.Deadline(); ok {
		r.deadline = now + min(time.Until(deadline), meter.Horizon)
	}

	wants := make([]loader.Want[K, loadGroup, V], 0, len(keys))
	for _, key := range keys {
		load, priority, refused := r.admit(key)
		var held *table.Entry[K, V]
		if refused != nil {
			held = r.held(key)
		} else if c.guard.settings.Load().Degraded {
			if held = r.held(key); held != nil {
				refused = &Error{Reason: ReasonShed, Limit: "Degraded"}
			}
		}
		if refused == nil {
			wants = append(wants, loader.Want[K, loadGroup, V]{Key: key, Load: load, Priority: priority.level()})
		} else {
			result, err := r.degrade(key, load.Group.Call, held, refused)
			answer(key, result, err)
		}
	}
	r.makeWay(wants)
	c.loader.Join(ctx, wants, min(maxAge, meter.Horizon))
	defer func() { // Fallback may panic
		for _, w := range wants {
			if w.Flight != nil {
				c.loader.Leave(w.Flight, false)
			}
		}
	}()
	for i := range wants {
		result, err := r.await(&wants[i])
		answer(wants[i].Key, result, err)
	}
}

// makeWay frees what the loads need, if the reader is an attempt of the same guard. It may have
// to wait for one that another has begun, which cannot take over its permit.
func (r *read[K, V]) makeWay(wants []loader.Want[K, loadGroup, V]) {
	d := delegationIn(r.ctx).on(r.cache.guard)
	for i := 0; d != nil && i < len(wants); i++ {
		if w := &wants[i]; i == 0 || w.Group != wants[i-1].Group {
			d.transfer.MakeWay(&admit.Request{Endpoint: w.Group.Endpoint, Account: w.Group.Account, Priority: w.Priority, Attempt: true})
		}
	}
}

// admit says how key is to be loaded, or why it is not to be.
func (r *read[K, V]) admit(key K) (loader.Load[loadGroup], Priority, *Error) {
	load, priority, err := r.cache.callFor(key)
	switch priority = priorityIn(r.ctx, priority); {
	case err != nil:
		r.cache.rejected.Add(1)
	case !priority.valid():
		err = invalid((&Call{Priority: priority}).validate())
	case r.ctx.Err() != nil:
		err = canceled(r.ctx.Err())
	}
	return load, priority, err
}

// held returns the entry that may stand in for a load of key, or nil.
func (r *read[K, V]) held(key K) *table.Entry[K, V] {
	if !r.degrades {
		return nil
	}
	if e := r.cache.loader.Peek(key); r.cache.table.Usable(e, r.cache.now()) {
		return e
	}
	return nil
}

func (r *read[K, V]) await(w *loader.Want[K, loadGroup, V]) (Result[V], error) {
	outcome := loader.Result[K, V]{Entry: w.Entry, Err: w.Err}
	var held *table.Entry[K, V]
	if f := w.Flight; f != nil {
		outcome, held = r.follow(w)
		w.Flight = nil
		// After a stale answer the load goes on, for the next reader's sake.
		r.cache.loader.Leave(f, held != nil)
	} else if w.Err != nil {
		held = r.held(w.Key)
	}
	switch e := outcome.Entry; {
	case e == nil:
		err := loadError(outcome.Err)
		if err.Limit == maxLoadsBound {
			r.cache.guard.limiter.CountRefusal(&admit.Request{Endpoint: w.Group.Endpoint, Account: w.Group.Account, Priority: w.Priority}, maxLoadsBound)
		}
		if d := delegationIn(r.ctx); d != nil {
			d.missed(r.cache.guard, err)
		}
		return r.degrade(w.Key, w.Group.Call, held, err)
	case e.Absent != nil:
		return Result[V]{}, e.Absent
	default:
		now := r.cache.now()
		e.LastRead.Store(int64(now))
		return Result[V]{Value: e.Value, Age: now - e.LoadedAt}, nil
	}
}

// follow waits for a load until it ends, or until waiting has become pointless.
// It also returns the held entry that it went by, which may be gone a moment later.
func (r *read[K, V]) follow(w *loader.Want[K, loadGroup, V]) (loader.Result[K, V], *table.Entry[K, V]) {
	for {
		p, now := r.cache.loader.Progress(w.Flight), r.cache.now()
		if p.Entry != nil {
			return p.Result, nil
		}
		held := r.held(w.Key)
		stale, patience := held != nil, r.deadline
		if stale {
			patience = min(patience, r.staleAt)
		}
		switch {
		case p.Done:
		case r.ctx.Err() != nil:
			p.Err = canceled(r.ctx.Err()).after(loadError(p.LastErr))
		case p.LastErr != nil && (stale || p.Due > patience):
			p.Err = p.LastErr
		case p.Sent && stale && now >= r.staleAt:
			p.Err = &Error{Reason: ReasonFailed, Err: errSlowLoad}
		case p.Due > max(patience, now), stale && now >= r.staleAt:
			p.Delay.Cause, p.Delay.RetryAfter = cmp.Or(p.Delay.Cause, admit.Limited), max(p.Due-now, meter.Lateness)
			p.Err = refusalError(r.ctx, &p.Delay)
		default:
			if p.LastErr != nil && r.deadline != meter.Never {
				r.cache.loader.Hurry(w.Flight, (r.deadline-now)/2)
			}
			r.sleep(p.News, stale, r.staleAt-now)
			continue
		}
		return p.Result, held
	}
}

func (r *read[K, V]) sleep(news <-chan struct{}, timed bool, d time.Duration) {
	var timeout <-chan time.Time
	if timed {
		timer := time.NewTimer(d)
		defer timer.Stop()
		timeout = timer.C
	}
	select {
	case <-news:
	case <-timeout:
	case <-r.ctx.Done():
	}
}

// degrade answers in place of a load that failed with err.
func (r *read[K, V]) degrade(key K, call Call, held *table.Entry[K, V], err *Error) (Result[V], error) {
	if !r.degrades || !err.unavailable() {
		return Result[V]{}, err
	}
	var result Result[V]
	switch {
	case held != nil:
		if result = r.cache.describe(held, r.cache.now()); !result.Stale { // it has just arrived
			return result, nil
		}
		r.cache.stale.Add(1)
	case r.cache.config.Fallback == nil:
		return Result[V]{}, err
	default:
		value, fallbackErr := r.cache.config.Fallback(r.ctx, key, err)
		if fallbackErr != nil {
			return Result[V]{}, err
		}
		r.cache.fallbacks.Add(1)
		result = Result[V]{Value: value, Fallback: true}
	}
	r.cache.guard.emit(r.ctx, Event{Kind: EventStale, Call: call, Cache: r.cache.name(), Age: result.Age, Reason: err.Reason, Limit: err.Limit, Err: err.Err})
	return result, nil
}

// unavailable reports whether the provider could not answer, as opposed to
// having answered no or the caller having gone.
func (e *Error) unavailable() bool {
	switch e.Reason {
	case ReasonLimited, ReasonThrottled, ReasonShed, ReasonExhausted, ReasonBreakerOpen, ReasonPaused, ReasonStore, ReasonFailed:
		return true
	case ReasonCanceled:
		return errors.Is(e.cause, context.DeadlineExceeded)
	}
	return false
}

// loadError returns the *Error behind one of the loader's errors, or nil for nil.
func loadError(err error) *Error {
	var e *Error
	switch {
	case err == nil, errors.As(err, &e):
		return e
	case errors.Is(err, loader.ErrFull):
		return &Error{Reason: ReasonShed, Limit: maxLoadsBound, RetryAfter: time.Second}
	}
	return &Error{Reason: ReasonClosed}
}
