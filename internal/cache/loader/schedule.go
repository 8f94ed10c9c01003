package loader

import (
	"context"
	"math"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/doubling"
	"github.com/sluice/sluice/internal/minheap"
	"github.com/sluice/sluice/internal/nocompare"
)

const (
	never = meter.Never
	// maxRefreshing bounds the batches, and so the goroutines, that tasks begin.
	maxRefreshing = 32
	shortestHold  = 100 * time.Millisecond
	longestHold   = time.Minute
	// lookAhead bounds the search for keys soon due, in batches.
	lookAhead = 8
)

// A task is a key's wish to be loaded later, for up to three reasons. Each is an
// instant, or never.
type task[K, G comparable, V any] struct {
	_     nocompare.Marker
	key   K
	group *group[K, G, V]
	units *meter.Cost
	ctx   context.Context
	slot  minheap.Slot

	warmAt, every   time.Duration
	refreshAt, lead time.Duration // a spare place may take it lead early
	reloadAt        time.Duration // only a load sent after this will do
	failures        uint8
}

func (t *task[K, G, V]) due() time.Duration { return min(t.warmAt, t.refreshAt, t.reloadAt) }

func (t *task[K, G, V]) soon(now time.Duration) bool {
	return t.warmAt-t.every/2 <= now || t.refreshAt-t.lead <= now || t.reloadAt <= now
}

// taskLocked returns the key's task. It makes one only if there is room.
func (l *Loader[K, G, V]) taskLocked(key K, load Load[G], room bool) *task[K, G, V] {
	t := l.tasks[key]
	if t == nil && room && !l.closed {
		t = &task[K, G, V]{key: key, group: l.groupLocked(load.Group), ctx: context.Background(), warmAt: never, refreshAt: never, reloadAt: never}
		t.group.users++
		l.tasks[key] = t
	}
	if t != nil {
		t.units = load.Units
	}
	return t
}

func (l *Loader[K, G, V]) roomForSingleLocked() bool { return len(l.tasks)-l.warm < l.MaxTasks }

// refresh loads a key at the given instant, or up to lead before it, if it is
// still on the table. It reports whether there was room to note that.
func (l *Loader[K, G, V]) refresh(ctx context.Context, key K, load Load[G], at, lead time.Duration) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := l.taskLocked(key, load, l.roomForSingleLocked())
	if t != nil {
		t.ctx, t.refreshAt, t.lead = ctx, at, lead
		l.requeueLocked(t)
		l.planLocked()
	}
	return t != nil
}

// Reload is like refresh, but no earlier load stands in for it.
func (l *Loader[K, G, V]) Reload(key K, load Load[G], at time.Duration) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := l.taskLocked(key, load, l.roomForSingleLocked())
	if t != nil {
		t.reloadAt = at
		l.requeueLocked(t)
		l.planLocked()
	}
	return t != nil || l.closed
}

// requeueLocked puts t where it belongs: out of the queue while its key is being
// loaded, and gone once it has no reason left.
func (l *Loader[K, G, V]) requeueLocked(t *task[K, G, V]) {
	g := t.group
	if t.due() == never || l.flights[t.key] != nil {
		g.tasks.Remove(&t.slot)
	} else {
		g.tasks.Put(&t.slot, t, t.due())
	}
	l.enterLocked(g)
	if t.due() == never {
		delete(l.tasks, t.key)
		l.releaseLocked(g)
	}
}

// enterLocked brings the agenda up to date with g. A group has one refresh waiting for
// a permit at a time, so overdue keys wait here, in order, and slip evenly.
func (l *Loader[K, G, V]) enterLocked(g *group[K, G, V]) {
	if g.tasks.Len() == 0 || g.refresher != nil {
		l.agenda.Remove(&g.inAgenda)
		return
	}
	_, due := g.tasks.Min()
	l.agenda.Put(&g.inAgenda, g, max(due, g.heldUntil))
}

// planLocked starts the refreshes that are due, and sets the timer for the next.
func (l *Loader[K, G, V]) planLocked() {
	for !l.closed && l.agenda.Len() > 0 && l.refreshing < maxRefreshing && l.loading < l.maxUnattended() {
		g, at := l.agenda.Min()
		if wait := at - l.Now(); wait > 0 {
			if l.timer == nil {
				l.timer = time.AfterFunc(wait, l.ring)
			} else {
				l.timer.Reset(wait)
			}
			return
		}
		t, due := g.tasks.Min()
		if f := l.beginLocked(t); f != nil {
			l.refreshing++
			g.refresher = l.launchLocked(t.ctx, g, 0, true)
			g.refresher.due = due
			g.refresher.addLocked(f)
			l.enterLocked(g)
		}
	}
	if l.timer != nil {
		l.timer.Stop()
	}
}

func (l *Loader[K, G, V]) ring() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.planLocked()
}

// beginLocked makes the flight of a task, unless there is no longer an entry to refresh.
func (l *Loader[K, G, V]) beginLocked(t *task[K, G, V]) *Flight[K, G, V] {
	if t.every == 0 && l.Table.Peek(t.key) == nil {
		if t.refreshAt = never; t.reloadAt <= l.Now() {
			t.reloadAt = never
		}
		l.requeueLocked(t)
		return nil
	}
	f := l.newFlightLocked(t.ctx, t.key, t.units)
	f.wanted, f.timed = true, true
	return f
}

// takeDueLocked fills b's spare places with keys that are due, or soon will be.
func (l *Loader[K, G, V]) takeDueLocked(b *Batch[K, G, V], tab *admit.Tab, now time.Duration) {
	var passed []*task[K, G, V]
	queue := &b.group.tasks
	for queue.Len() > 0 && len(b.flights) < l.MaxBatch && len(passed)/lookAhead < l.MaxBatch && l.loading < l.maxUnattended() {
		if t, _ := queue.Min(); !t.soon(now) {
			queue.Remove(&t.slot)
			passed = append(passed, t)
		} else if !b.growLocked(tab, t.units) {
			break
		} else if f := l.beginLocked(t); f != nil {
			b.addLocked(f)
		}
	}
	for _, t := range passed {
		l.requeueLocked(t)
	}
}

// rescheduleLocked moves t on, now that a flight of its key has ended.
func (l *Loader[K, G, V]) rescheduleLocked(t *task[K, G, V], f *Flight[K, G, V], r Result[K, V]) {
	now := l.Now()
	switch {
	case r.Entry != nil || r.Drop:
		t.refreshAt, t.failures, t.ctx = never, 0, context.Background()
		if t.reloadAt <= f.sentAt {
			t.reloadAt = never
		}
		// A reader's load leaves the phase alone, or a rush of them would bunch the keys.
		if t.every > 0 && (f.timed || t.warmAt <= now) {
			if late := f.sentAt - t.warmAt; late < 0 || late > t.every/2 {
				t.warmAt = f.sentAt
			}
			t.warmAt += t.every
		}
	case r.Err != nil && (f.sent || f.batch.lastErr != nil):
		t.refreshAt, t.failures = never, min(t.failures, math.MaxUint8-1)+1
		wait := doubling.Delay(int(t.failures), time.Second, longestHold)
		if t.every > 0 {
			t.warmAt = max(t.warmAt, now+min(wait, t.every))
		}
		t.reloadAt = max(t.reloadAt, now+wait)
	case r.Err != nil: // refused, so it keeps its place until the group is let go
		t.refreshAt = never
	}
	l.requeueLocked(t)
}
