package loader

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/cache/table"
	"github.com/sluice/sluice/internal/nocompare"
)

// A Flight is the load of one key, shared by its readers. The loader's lock
// guards its fields.
type Flight[K, G comparable, V any] struct {
	key      K
	ctx      context.Context // for its values
	units    *meter.Cost
	batch    *Batch[K, G, V] // nil once finished
	priority int             // of its most urgent reader
	readers  int
	wanted   bool // it goes on even with no readers
	timed    bool // the key's task began it
	sent     bool // an attempt is under way
	sentAt   time.Duration
	void     bool             // its result is for its readers only
	older    *Flight[K, G, V] // the one that was too old for this one's first reader
	result   Result[K, V]
	news     chan struct{} // made on demand, and closed at the next change
}

// A Result is how the load of a key ended.
type Result[K comparable, V any] struct {
	_     nocompare.Marker
	Entry *table.Entry[K, V]
	Err   error
	// Drop says that the table must hold nothing for the key.
	Drop bool
}

// Progress is the state of a Flight.
type Progress[K comparable, V any] struct {
	Done bool
	Result[K, V]
	// Due, if not zero, is the earliest that the next attempt can leave.
	Due time.Duration
	// Delay says what holds up its permit, if that is known.
	Delay admit.Refusal
	// LastErr is the error of an attempt that is being retried.
	LastErr error
	// Sent says that an attempt is under way.
	Sent bool
	// News is closed when any of this changes.
	News <-chan struct{}
}

// Progress returns the state of f.
func (l *Loader[K, G, V]) Progress(f *Flight[K, G, V]) Progress[K, V] {
	l.mu.Lock()
	defer l.mu.Unlock()
	if f.batch == nil {
		return Progress[K, V]{Done: true, Result: f.result}
	}
	if f.news == nil {
		f.news = make(chan struct{})
	}
	return Progress[K, V]{Due: f.batch.leavesAt, Delay: f.batch.delay, LastErr: f.batch.lastErr, Sent: f.sent, News: f.news}
}

// Leave ends a reader's interest in f. When the last has left, a flight that is
// not under way is given up, unless one of them still wanted it and there is room.
func (l *Loader[K, G, V]) Leave(f *Flight[K, G, V], stillWanted bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f.readers--
	f.wanted = f.wanted || stillWanted && l.loading <= l.maxUnattended()
	if f.batch != nil && !f.sent && f.abandoned() {
		l.finishLocked(f, Result[K, V]{})
		l.planLocked()
	}
}

// maxUnattended is where loads without readers stop, so that they shed no reader.
func (l *Loader[K, G, V]) maxUnattended() int { return l.MaxLoads - l.MaxLoads/2 }

func (f *Flight[K, G, V]) abandoned() bool { return f.readers == 0 && (!f.wanted || f.void) }

// voidOlder keeps the results of the key's earlier flights off the table.
func (f *Flight[K, G, V]) voidOlder() {
	for f.older != nil {
		older := f.older
		f.older, older.void = nil, true
		f = older
	}
}

func (f *Flight[K, G, V]) notify() {
	if f.news != nil {
		close(f.news)
		f.news = nil
	}
}

// newFlightLocked takes the key's new readers from any other flight. That one may still
// store its value if it ends first, or overlapping loads would never store any.
func (l *Loader[K, G, V]) newFlightLocked(ctx context.Context, key K, units *meter.Cost) *Flight[K, G, V] {
	f := &Flight[K, G, V]{key: key, ctx: ctx, units: units, older: l.flights[key]}
	l.flights[key] = f
	l.loading++
	if t := l.tasks[key]; t != nil {
		l.requeueLocked(t)
	}
	return f
}

// finishLocked stores the result, unless it is void, and then lets its readers see it.
func (l *Loader[K, G, V]) finishLocked(f *Flight[K, G, V], r Result[K, V]) {
	f.voidOlder()
	if !f.void {
		l.storeLocked(f.key, r)
	}
	if l.flights[f.key] == f {
		delete(l.flights, f.key)
		if t := l.tasks[f.key]; t != nil {
			l.rescheduleLocked(t, f, r)
		}
	}
	l.loading--
	l.unbatchLocked(f)
	f.result = r
	f.notify()
}

func (l *Loader[K, G, V]) storeLocked(key K, r Result[K, V]) {
	switch {
	case r.Drop:
		l.Table.Remove(key)
	case r.Entry != nil:
		l.Table.Put(r.Entry)
	}
}
