// Package loader decides which keys of a cache are loaded, when, and together
// with which others. It shares one load among a key's readers, fills batches
// while they wait for their permits, and runs timed refreshes. All writes to the
// table pass through it, so that a Set or Invalidate wins over a load under way.
package loader

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/cache/table"
	"github.com/sluice/sluice/internal/callback"
	"github.com/sluice/sluice/internal/minheap"
	"github.com/sluice/sluice/internal/nocompare"
	"github.com/sluice/sluice/internal/recent"
)

// The errors of a load that never began.
var (
	ErrFull   = errors.New("too many loads")
	ErrClosed = errors.New("closed")
)

// Config configures a Loader. Keys of type K share a batch only if they are in
// the same group, of type G.
type Config[K, G comparable, V any] struct {
	Table   *table.Table[K, V]
	Limiter *admit.Limiter
	// Now is the table's clock.
	Now func() time.Duration
	// Run loads a batch, on a goroutine of its own. It must Complete every key,
	// and then End the batch.
	Run    func(*Batch[K, G, V])
	Linger time.Duration
	// RefreshAt is the fraction of its life at which a key that is read is loaded
	// anew. RefreshGroup returns its group, or false if it is not to be; it may run
	// the user's code, and is called with no lock held.
	RefreshAt    float64
	RefreshGroup func(K) (Load[G], bool)
	// RetryBase and RetryCap bound the delay after a failed refresh.
	RetryBase, RetryCap time.Duration
	// MaxTasks bounds the single refreshes that are scheduled.
	MaxBatch, MaxLoads, MaxWarm, MaxTasks int
}

// A Loader is safe for concurrent use.
type Loader[K, G comparable, V any] struct {
	Config[K, G, V]
	// Running counts the goroutines of the batches, those of abandoned loads included.
	Running callback.Group

	// warming makes KeepWarm and StopWarm, which take mu many times, each one step.
	warming sync.Mutex

	// mu guards the rest, and all flights, batches, groups and tasks. The locks of the
	// table, the saver and the limiter are taken under it.
	mu      sync.Mutex
	closed  bool
	flights map[K]*Flight[K, G, V] // those that a new reader may join
	loading int                    // these and the superseded ones
	groups  map[G]*group[K, G, V]
	batches map[*Batch[K, G, V]]struct{}
	// underWay counts each key's loads that have not returned, abandoned ones included.
	underWay map[K]int

	tasks      map[K]*task[K, G, V]
	warm       int
	spread     float64                                      // the phase of the last key kept warm
	agenda     minheap.Heap[time.Duration, *group[K, G, V]] // by when each can start a refresh
	refreshing int
	timer      *time.Timer
	counts     Counts
	loads      recent.Count
}

// Counts are running totals, and the state of the keys kept warm.
type Counts struct {
	Loads, Keys, Refreshes uint64
	RecentLoads            uint64
	Warm                   int
	Slip                   time.Duration
}

// New returns a loader.
func New[K, G comparable, V any](c Config[K, G, V]) *Loader[K, G, V] {
	return &Loader[K, G, V]{
		Config: c, flights: map[K]*Flight[K, G, V]{}, groups: map[G]*group[K, G, V]{},
		batches: map[*Batch[K, G, V]]struct{}{}, underWay: map[K]int{}, tasks: map[K]*task[K, G, V]{},
	}
}

// A Load says how a key is loaded: in which group, and what it adds to the estimate of
// its batch. Units is nil for nothing, and never changes.
type Load[G comparable] struct {
	_     nocompare.Marker
	Group G
	Units *meter.Cost
}

// A Want is a reader's wish for one key.
type Want[K, G comparable, V any] struct {
	Key K
	Load[G]
	Priority int
	// Join sets one of these: an entry that has arrived meanwhile, a flight to
	// follow and then Leave, or the reason for neither.
	Entry  *table.Entry[K, V]
	Flight *Flight[K, G, V]
	Err    error
}

// Join finds or starts a load for each key. A value, or a load already sent,
// will do only if it is younger than maxAge.
func (l *Loader[K, G, V]) Join(ctx context.Context, wants []Want[K, G, V], maxAge time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.Now()
	for i := range wants {
		w := &wants[i]
		if l.closed {
			w.Err = ErrClosed
		} else if e := l.Table.Peek(w.Key); l.Table.Fresh(e, now) && now-e.LoadedAt < maxAge {
			w.Entry = e
		} else {
			w.Flight, w.Err = l.joinLocked(ctx, w, now-maxAge)
		}
	}
}

func (l *Loader[K, G, V]) joinLocked(ctx context.Context, w *Want[K, G, V], sentAfter time.Duration) (*Flight[K, G, V], error) {
	f := l.flights[w.Key]
	if f != nil && (!f.sent || f.sentAt > sentAfter) && (!f.batch.refused || w.Priority <= f.batch.priority) {
		f.readers, f.priority = f.readers+1, max(f.priority, w.Priority)
		l.promoteLocked(f, w.Priority)
		return f, nil
	}
	if over := l.loading - l.MaxLoads; over >= 0 && (w.Priority < admit.Critical || over > l.MaxLoads/10) {
		return nil, ErrFull
	}
	f = l.newFlightLocked(ctx, w.Key, w.Units)
	f.readers, f.priority = 1, w.Priority
	l.batchLocked(f, l.groupLocked(w.Group), w.Priority)
	return f, nil
}

// Set puts e on the table, or drops its key's entry if keep is false, and gives
// e to the readers who are waiting for the key.
func (l *Loader[K, G, V]) Set(e *table.Entry[K, V], keep bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := Result[K, V]{Entry: e, Drop: !keep}
	if f := l.flights[e.Key]; f != nil {
		f.sentAt = l.Now()
		l.finishLocked(f, r)
	} else {
		l.storeLocked(e.Key, r)
		if t := l.tasks[e.Key]; t != nil {
			t.refreshAt = never // that was for the value replaced
			l.requeueLocked(t)
		}
	}
	l.planLocked()
}

// Peek is the table's Peek, but does not miss an entry that a write is moving.
func (l *Loader[K, G, V]) Peek(key K) *table.Entry[K, V] {
	if e := l.Table.Peek(key); e != nil {
		return e
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.Table.Peek(key)
}

// Invalidate drops the entry of key. A load already sent still answers its own
// readers, but its value is not kept.
func (l *Loader[K, G, V]) Invalidate(key K) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.Table.Remove(key)
	if f := l.flights[key]; f != nil {
		f.voidOlder()
		if f.sent {
			f.void = true
			delete(l.flights, key)
		}
	}
	if t := l.tasks[key]; t != nil {
		if t.refreshAt = never; t.every > 0 {
			t.refreshAt = l.Now()
		}
		l.requeueLocked(t)
		l.planLocked()
	}
}

// Counts returns the running totals.
func (l *Loader[K, G, V]) Counts() Counts {
	l.mu.Lock()
	defer l.mu.Unlock()
	c, now := l.counts, l.Now()
	c.Warm, c.Loads, c.RecentLoads = l.warm, l.loads.Total, l.loads.Sum(now)
	for _, g := range l.groups {
		if g.tasks.Len() > 0 {
			_, due := g.tasks.Min()
			c.Slip = max(c.Slip, now-due)
		}
		if b := g.refresher; b != nil {
			c.Slip = max(c.Slip, now-b.due)
		}
	}
	return c
}

// Close fails every load with ErrClosed and closes the table.
func (l *Loader[K, G, V]) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	if l.timer != nil {
		l.timer.Stop()
	}
	l.tasks, l.warm = nil, 0
	for b := range l.batches {
		for len(b.flights) > 0 {
			l.finishLocked(b.flights[len(b.flights)-1], Result[K, V]{Err: ErrClosed})
		}
		b.cancel()
	}
	l.Table.Close()
}
