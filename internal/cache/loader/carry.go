package loader

import (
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

func (b *Batch[K, G, V]) delayed(expected time.Duration) {
	b.loader.mu.Lock()
	defer b.loader.mu.Unlock()
	if b.priority == b.asked { // or else the estimate is for a lower priority
		b.leavesAt, b.delay = b.loader.Now()+expected, b.Handle.Delay
		b.notify()
	}
}

func (b *Batch[K, G, V]) notify() {
	for _, f := range b.flights {
		f.notify()
	}
}

// Send begins an attempt, and returns its keys. There are none if the batch has
// just been called off. The first attempt fills its spare places.
func (b *Batch[K, G, V]) Send() []K {
	l := b.loader
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(b.flights) == 0 {
		return nil
	}
	now := l.Now()
	if b.filling != nil {
		b.stopFilling()
		b.takeWaiting()
		l.takeDue(b, now)
		l.plan()
	}
	b.running, b.leavesAt, b.delay = true, 0, admit.Refusal{}
	keys := make([]K, len(b.flights))
	for i, f := range b.flights {
		keys[i], f.sent, f.sentAt = f.key, true, now
		if f.readers == 0 {
			l.counts.Refreshes++
		}
	}
	l.counts.Loads++
	l.counts.Keys += uint64(len(keys))
	return keys
}

// takeWaiting takes keys from the group's other unsent batches, most urgent first.
func (b *Batch[K, G, V]) takeWaiting() {
	for priority := len(b.group.filling) - 1; priority >= 0; priority-- {
		for others := &b.group.filling[priority]; others.Len() > 0 && len(b.flights) < b.loader.MaxBatch; {
			f := others.Front().Value.(*Batch[K, G, V]).flights[0]
			b.loader.unboard(f)
			b.add(f)
			b.raise(priority)
		}
	}
}

// Settle ends an attempt. The keys that have a result are finished, and the rest
// stay for a retry.
func (b *Batch[K, G, V]) Settle(results map[K]Result[K, V]) {
	l := b.loader
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, f := range slices.Backward(slices.Clone(b.flights)) {
		if r, ok := results[f.key]; ok {
			l.finish(f, r)
		}
	}
	l.plan()
}

// Stumble says that the attempt failed, and will be retried no earlier than after
// wait. Readers are shown err, which is nil if the retry should go well.
func (b *Batch[K, G, V]) Stumble(err error, wait time.Duration) {
	l := b.loader
	l.mu.Lock()
	defer l.mu.Unlock()
	b.running, b.stumble, b.leavesAt = false, err, l.Now()+wait
	for _, f := range slices.Backward(slices.Clone(b.flights)) {
		if f.sent = false; f.abandoned() {
			l.finish(f, Result[K, V]{})
		}
	}
	if len(b.flights) == 0 {
		b.cancel()
	}
	b.notify()
	l.plan()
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
	b.stopFilling()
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
	l.enter(b.group)
}
