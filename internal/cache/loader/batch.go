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

	tasks     minheap.Heap[time.Duration, *task[K, G, V]] // by when due, except those being loaded
	refresher *Batch[K, G, V]                             // the unsent batch that a task began
	heldUntil time.Duration                               // no refresh starts before this
	inAgenda  minheap.Slot
}

func (l *Loader[K, G, V]) groupLocked(id G) *group[K, G, V] {
	g := l.groups[id]
	if g == nil {
		g = &group[K, G, V]{id: id}
		l.groups[id] = g
	}
	return g
}

func (l *Loader[K, G, V]) releaseLocked(g *group[K, G, V]) {
	if g.users--; g.users == 0 {
		delete(l.groups, g.id)
	}
}

// A Batch is one guarded call, and the keys that it loads. The loader's lock guards
// its unexported fields.
type Batch[K, G comparable, V any] struct {
	// Context has the values of the first key's reader. It ends when no key is left.
	Context context.Context
	// Handle must go with the call's requests, so that it can be promoted.
	Handle admit.Handle

	loader   *Loader[K, G, V]
	group    *group[K, G, V]
	cancel   context.CancelFunc
	priority int
	asked    int // the priority that Run was told
	flights  []*Flight[K, G, V]
	filling  *list.Element // nil once sent
	refresh  bool          // a task began it
	running  bool          // an attempt is under way
	refused  bool          // at its priority, and about to say so
	hurry    chan struct{} // ends the linger
	due      time.Duration // of the task that began it, if one did
	leavesAt time.Duration
	delay    admit.Refusal // what it waits for, if that is a permit
	lastErr  error
	rest     *time.Timer // see Rest
	restEnds time.Duration
}

// batchLocked adds f to the group's newest batch of its priority, or to a new one.
func (l *Loader[K, G, V]) batchLocked(f *Flight[K, G, V], g *group[K, G, V], priority int) {
	var b *Batch[K, G, V]
	if newest := g.filling[priority].Back(); newest != nil {
		b = newest.Value.(*Batch[K, G, V])
	}
	if b == nil || len(b.flights) >= l.MaxBatch {
		b = l.launchLocked(f.ctx, g, priority, false)
	}
	b.addLocked(f)
}

func (b *Batch[K, G, V]) addLocked(f *Flight[K, G, V]) {
	f.batch, b.flights = b, append(b.flights, f)
	if len(b.flights) >= b.loader.MaxBatch {
		b.stopLingeringLocked()
	}
	f.notify()
}

func (b *Batch[K, G, V]) stopLingeringLocked() {
	if b.hurry != nil {
		close(b.hurry)
		b.hurry = nil
	}
}

// unbatchLocked takes f out of its batch, and calls off one that has nothing left to do.
func (l *Loader[K, G, V]) unbatchLocked(f *Flight[K, G, V]) {
	b := f.batch
	i := len(b.flights) - 1
	for b.flights[i] != f {
		i--
	}
	f.batch, b.flights = nil, slices.Delete(b.flights, i, i+1)
	if len(b.flights) == 0 && !b.running {
		b.stopFillingLocked()
		b.cancel()
	}
}

func (b *Batch[K, G, V]) stopFillingLocked() {
	if b.filling != nil {
		b.group.filling[b.priority].Remove(b.filling)
		b.filling = nil
	}
	if g := b.group; g.refresher == b {
		g.refresher = nil
		b.loader.enterLocked(g)
	}
}

func (l *Loader[K, G, V]) launchLocked(ctx context.Context, g *group[K, G, V], priority int, refresh bool) *Batch[K, G, V] {
	b := &Batch[K, G, V]{loader: l, group: g, priority: priority, refresh: refresh}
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
		if hurry != nil {
			linger := time.NewTimer(l.Linger)
			defer linger.Stop()
			select {
			case <-linger.C:
			case <-hurry:
			case <-b.Context.Done():
			}
		}
		l.Run(b)
	})
	return b
}

// End forgets the batch, once its call is over.
func (b *Batch[K, G, V]) End() {
	l := b.loader
	l.mu.Lock()
	defer l.mu.Unlock()
	b.stopFillingLocked()
	b.cancel()
	delete(l.batches, b)
	l.releaseLocked(b.group)
	if b.refresh {
		l.refreshing--
	}
	l.planLocked()
}

// promoteLocked lets f go at the priority of its most urgent reader. Keys that are not
// urgent are left behind, so that they cannot crowd out others that are.
func (l *Loader[K, G, V]) promoteLocked(f *Flight[K, G, V], priority int) {
	b := f.batch
	switch {
	case priority <= b.priority:
	case b.filling != nil && l.MaxBatch > 1:
		l.unbatchLocked(f)
		l.batchLocked(f, b.group, priority)
		l.planLocked()
	default:
		b.stopFillingLocked()
		b.raiseLocked(priority)
		l.planLocked()
	}
}

// raiseLocked is for a batch that has stopped filling. It holds for the retries too.
func (b *Batch[K, G, V]) raiseLocked(priority int) {
	if priority > b.priority {
		b.priority, b.leavesAt, b.delay = priority, 0, admit.Refusal{}
		b.loader.Limiter.Promote(&b.Handle, priority)
	}
}
