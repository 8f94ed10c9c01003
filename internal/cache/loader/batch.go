package loader

import (
	"container/list"
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/admit/line"
	"github.com/sluice/sluice/internal/minheap"
)

// A group holds the batches and tasks of the keys that may travel together.
type group[K, G comparable, V any] struct {
	id      G
	users   int                        // batches and tasks; it is forgotten at zero
	filling [line.Priorities]list.List // the batches not yet sent, oldest first

	tasks     minheap.Heap[*task[K, G, V]] // by when due, except those being loaded
	refresher *Batch[K, G, V]              // the unsent batch that a task began
	heldUntil time.Duration                // no refresh starts before this
	inAgenda  minheap.Slot
}

func (l *Loader[K, G, V]) group(id G) *group[K, G, V] {
	g := l.groups[id]
	if g == nil {
		g = &group[K, G, V]{id: id}
		l.groups[id] = g
	}
	return g
}

func (l *Loader[K, G, V]) release(g *group[K, G, V]) {
	if g.users--; g.users == 0 {
		delete(l.groups, g.id)
	}
}

// A Batch is one guarded call, and the keys that it carries.
type Batch[K, G comparable, V any] struct {
	// Context has the values of the first key's reader. It ends when no key is left.
	Context context.Context
	// Handle must go with the call's requests, so that it can be promoted.
	Handle admit.Handle

	loader   *Loader[K, G, V]
	group    *group[K, G, V]
	cancel   context.CancelFunc
	priority int
	asked    int // the priority that Carry was told
	flights  []*Flight[K, G, V]
	filling  *list.Element // nil once sent
	running  bool          // an attempt is under way
	refused  bool          // at its priority, and about to say so
	hurry    chan struct{} // ends the linger
	due      time.Duration // of the task that began it, if one did
	leavesAt time.Duration
	delay    admit.Refusal // what it waits for, if that is a permit
	stumble  error
}

// board adds f to the group's newest batch of its priority, or to a new one.
func (l *Loader[K, G, V]) board(f *Flight[K, G, V], g *group[K, G, V], priority int) {
	var b *Batch[K, G, V]
	if newest := g.filling[priority].Back(); newest != nil {
		b = newest.Value.(*Batch[K, G, V])
	}
	if b == nil || len(b.flights) >= l.MaxBatch {
		b = l.launch(f.ctx, g, priority, false)
	}
	b.add(f)
}

func (b *Batch[K, G, V]) add(f *Flight[K, G, V]) {
	f.batch, b.flights = b, append(b.flights, f)
	if len(b.flights) >= b.loader.MaxBatch {
		b.stopLingering()
	}
	f.notify()
}

func (b *Batch[K, G, V]) stopLingering() {
	if b.hurry != nil {
		close(b.hurry)
		b.hurry = nil
	}
}

// unboard takes f out of its batch, and calls off one that has nothing left to do.
func (l *Loader[K, G, V]) unboard(f *Flight[K, G, V]) {
	b := f.batch
	i := len(b.flights) - 1
	for b.flights[i] != f {
		i--
	}
	f.batch, b.flights = nil, slices.Delete(b.flights, i, i+1)
	if len(b.flights) == 0 && !b.running {
		b.stopFilling()
		b.cancel()
	}
}

func (b *Batch[K, G, V]) stopFilling() {
	if b.filling != nil {
		b.group.filling[b.priority].Remove(b.filling)
		b.filling = nil
	}
	if g := b.group; g.refresher == b {
		g.refresher = nil
		b.loader.enter(g)
	}
}

func (l *Loader[K, G, V]) launch(ctx context.Context, g *group[K, G, V], priority int, refresh bool) *Batch[K, G, V] {
	b := &Batch[K, G, V]{loader: l, group: g, priority: priority}
	b.Context, b.cancel = context.WithCancel(context.WithoutCancel(ctx))
	b.Handle.OnDelay = b.delayed
	b.filling = g.filling[priority].PushBack(b)
	if l.Linger > 0 && !refresh && priority < admit.Critical {
		b.hurry = make(chan struct{})
	}
	g.users++
	l.batches[b] = struct{}{}
	hurry := b.hurry
	l.Running.Go(func() {
		defer l.land(b, refresh)
		if hurry != nil {
			linger := time.NewTimer(l.Linger)
			defer linger.Stop()
			select {
			case <-linger.C:
			case <-hurry:
			case <-b.Context.Done():
			}
		}
		l.Carry(b)
	})
	return b
}

func (l *Loader[K, G, V]) land(b *Batch[K, G, V], refresh bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	b.stopFilling()
	b.cancel()
	delete(l.batches, b)
	l.release(b.group)
	if refresh {
		l.refreshing--
	}
	l.plan()
}

// promote lets f go at the priority of its most urgent reader. Keys that are not
// urgent are left behind, so that they cannot crowd out others that are.
func (l *Loader[K, G, V]) promote(f *Flight[K, G, V], priority int) {
	b := f.batch
	switch {
	case priority <= b.priority:
	case b.filling != nil && l.MaxBatch > 1:
		l.unboard(f)
		l.board(f, b.group, priority)
		l.plan()
	default:
		b.stopFilling()
		b.raise(priority)
		l.plan()
	}
}

// raise is for a batch that has stopped filling. It holds for the retries too.
func (b *Batch[K, G, V]) raise(priority int) {
	if priority > b.priority {
		b.priority, b.leavesAt, b.delay = priority, 0, admit.Refusal{}
		b.loader.Limiter.Promote(&b.Handle, priority)
	}
}
