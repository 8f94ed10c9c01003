package loader

import (
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit"
)

// Call returns the group and the priority to call with.
func (b *Batch[K, G, V]) Call() (group G, priority int) {
	b.loader.mu.Lock()
	defer b.loader.mu.Unlock()
	b.asked = b.priority
	return b.group.id, b.priority
}

func (b *Batch[K, G, V]) delayed(expected time.Duration, why admit.Refusal) {
	b.loader.mu.Lock()
	defer b.loader.mu.Unlock()
	if b.priority == b.asked { // or else the estimate is for a lower priority
		b.leavesAt, b.delay = b.loader.Now()+expected, why
		b.notifyLocked()
	}
}

func (b *Batch[K, G, V]) notifyLocked() {
	for _, f := range b.flights {
		f.notify()
	}
}

// Send begins an attempt, and returns its keys. There are none if the batch has
// just been called off. The first attempt fills its spare places.
//
// The lock comes between the permit and the call, so once Send has it, it asks
// whether the permit is still fresh. It returns false if not, or if the permit's tab,
// which may be nil, is for keys that have left and too small for the rest.
func (b *Batch[K, G, V]) Send(tab *admit.Tab, fresh func() bool) (_ []K, ok bool) {
	l := b.loader
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(b.flights) == 0 {
		return nil, true
	}
	if !fresh() || !b.fitLocked(tab) {
		return nil, false
	}
	now := l.Now()
	if b.filling != nil {
		b.stopFillingLocked()
		b.takeWaitingLocked(tab)
		l.takeDueLocked(b, tab, now)
		b.fitLocked(tab) // room may have been made for a refresh that was no longer needed
		l.planLocked()
	}
	b.running, b.leavesAt, b.delay = true, 0, admit.Refusal{}
	if b.shedHungLocked(); len(b.flights) == 0 {
		return nil, true
	}
	keys := make([]K, len(b.flights))
	for i, f := range b.flights {
		keys[i], f.sent, f.sentAt = f.key, true, now
		l.underWay[f.key]++
		if f.readers == 0 {
			l.counts.Refreshes++
		}
	}
	l.loads.Add(now, 1)
	l.counts.Keys += uint64(len(keys))
	return keys, true
}

const (
	// heedWithin is how long a load has to return once its context has ended.
	heedWithin = 20 * time.Millisecond
	// maxAbandoned is the number of hung loads at which no more are started.
	maxAbandoned = 4096
	// From a quarter of that, a key with hungPerKey loads under way gets no more, so that
	// a few keys that always hang cannot use up the bound.
	hungPerKey = 8
)

func (b *Batch[K, G, V]) shedHungLocked() {
	l := b.loader
	if l.Running.Abandoned() < maxAbandoned/4 {
		return
	}
	for _, f := range b.latestFirst() {
		if l.underWay[f.key] >= hungPerKey {
			f.sent = true // so that its refreshes back off
			l.finishLocked(f, Result[K, V]{Err: ErrFull})
		}
	}
	l.planLocked()
}

// Watch runs the user's part of an attempt at the keys that Send gave, on the batch's
// goroutine. If that crashes or outlasts the timeout, Watch never returns, and heir must
// go on with the batch.
func (b *Batch[K, G, V]) Watch(keys []K, timeout time.Duration, load func(), heir func(error)) {
	ctx, cancel := context.WithTimeout(b.Context, timeout)
	defer cancel()
	defer b.loader.returned(keys)
	b.loader.Running.Watch(ctx, heedWithin, "a load", load, heir)
}

func (l *Loader[K, G, V]) returned(keys []K) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, key := range keys {
		if l.underWay[key]--; l.underWay[key] == 0 {
			delete(l.underWay, key)
		}
	}
}

// Choked reports whether so many abandoned loads still hang that no more may start.
func (l *Loader[K, G, V]) Choked() bool { return l.Running.Abandoned() >= maxAbandoned }

// takeWaitingLocked takes keys from the group's other unsent batches, most urgent first.
func (b *Batch[K, G, V]) takeWaitingLocked(tab *admit.Tab) {
	for priority := len(b.group.filling) - 1; priority >= 0; priority-- {
		for others := &b.group.filling[priority]; others.Len() > 0 && len(b.flights) < b.loader.MaxBatch; {
			f := others.Front().Value.(*Batch[K, G, V]).flights[0]
			if !b.growLocked(tab, f.units) {
				return
			}
			b.loader.unbatchLocked(f)
			b.addLocked(f)
			b.raiseLocked(priority)
		}
	}
}

// Complete ends an attempt. The keys that have a result are finished, and the rest
// stay for a retry.
func (b *Batch[K, G, V]) Complete(results map[K]Result[K, V]) {
	l := b.loader
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, f := range b.latestFirst() {
		if r, ok := results[f.key]; ok {
			l.finishLocked(f, r)
		}
	}
	l.planLocked()
}

// Retry says that the attempt failed, and will be retried no earlier than after
// wait. Readers are shown err, which is nil if the retry should go well.
func (b *Batch[K, G, V]) Retry(err error, wait time.Duration) {
	l := b.loader
	l.mu.Lock()
	defer l.mu.Unlock()
	b.running, b.lastErr, b.leavesAt = false, err, l.Now()+wait
	for _, f := range b.latestFirst() {
		if f.sent = false; f.abandoned() {
			l.finishLocked(f, Result[K, V]{})
		}
	}
	if len(b.flights) == 0 {
		b.cancel()
	}
	b.notifyLocked()
	l.planLocked()
}

// Rest says that the next attempt waits for a timer, set for that long, which Hurry may bring forward.
func (b *Batch[K, G, V]) Rest(timer *time.Timer, delay time.Duration) {
	b.loader.mu.Lock()
	defer b.loader.mu.Unlock()
	b.rest, b.restEnds = timer, b.loader.Now()+delay
}

// Hurry ends any rest of f's batch within that long.
func (l *Loader[K, G, V]) Hurry(f *Flight[K, G, V], within time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if b, by := f.batch, l.Now()+within; b != nil && b.rest != nil && by < b.restEnds {
		b.rest.Reset(within)
		b.restEnds = by
	}
}

// Outranked reports whether a more urgent reader has come since Call, so that a
// refusal does not stand. If it does, later such readers get a load of their own.
func (b *Batch[K, G, V]) Outranked() bool {
	b.loader.mu.Lock()
	defer b.loader.mu.Unlock()
	b.refused = b.priority <= b.asked
	return !b.refused
}

// Keys returns the keys that are left, and lets no more join.
func (b *Batch[K, G, V]) Keys() []K {
	b.loader.mu.Lock()
	defer b.loader.mu.Unlock()
	b.stopFillingLocked()
	keys := make([]K, len(b.flights))
	for i, f := range b.flights {
		keys[i] = f.key
	}
	return keys
}

// HoldGroup starts no refresh in the batch's group for a while. Otherwise each
// overdue key would meet the same refusal in turn.
func (b *Batch[K, G, V]) HoldGroup(d time.Duration) {
	l := b.loader
	l.mu.Lock()
	defer l.mu.Unlock()
	b.group.heldUntil = l.Now() + min(max(d, shortestHold), longestHold)
	l.enterLocked(b.group)
}

// latestFirst returns a copy of the flights, so that they can be finished one by one.
func (b *Batch[K, G, V]) latestFirst() []*Flight[K, G, V] {
	flights := slices.Clone(b.flights)
	slices.Reverse(flights)
	return flights
}
