// Package line orders the calls that wait for permits: by priority, then by
// arrival, with no waiter holding up one that needs other gates.
//
// Waiters form a tree: group, endpoint, account. All the waiters under a node
// need the gates of that node's level. When such a gate stops the node's first
// waiter, the whole node sleeps, so the cost of admitting one waiter does not
// grow with the number that are stuck. Nothing here locks or sets timers.
package line

import (
	"time"

	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/minheap"
)

// Priorities is the number of priorities. They count from zero, lowest first.
const Priorities = 3

// A Level says how widely a gate is shared.
type Level int8

// The levels, narrowest first.
const (
	Account Level = iota
	Endpoint
	Group
)

// A Gate is something that a call must pass. Gates are compared with ==.
type Gate interface {
	Level() Level
	// ReadyAt is when cost may pass, if ahead passes first. After a Never, or
	// when the answer comes forward, the line must be poked.
	ReadyAt(now meter.Now, cost, ahead int64, priority int) time.Duration
	// Expect says that a waiter will wake for this gate at due.
	Expect(now meter.Now, due time.Duration)
}

// A Path places a waiter in the tree. Waiters with the same Group must need the
// same gates of that level, and so on down.
type Path struct {
	Group             Signature
	Endpoint, Account string
}

// A Signature identifies a set of group gates.
type Signature struct {
	Key    int
	Limits uint64
	Slot   bool
}

// A Client is the owner of a Waiter. G is its type of gate.
type Client[G Gate] interface {
	// Route returns the gates to pass, narrowest first. It may instead remove
	// the waiter from the line and return false.
	Route(now meter.Now) ([]G, bool)
	// Admit is called, after the waiter's removal, when it can pass them all.
	Admit(now meter.Now, route []G)
}

// A Waiter is a call in the line. Its fields must not change while it is there.
type Waiter[G Gate] struct {
	Client   Client[G]
	Cost     int64
	Priority int

	arrival    int64
	lane       *node[G]
	slot       minheap.Slot
	bottleneck *queue[G]
	older      *Waiter[G]
	newer      *Waiter[G]
}

// Rank is the waiter's place in the order, least first.
func (w *Waiter[G]) Rank() int64 { return rank(w.Priority, w.arrival) }

// Waiting reports whether the waiter is in the line.
func (w *Waiter[G]) Waiting() bool { return w.lane != nil }

const lastArrival = 1<<60 - 1

func rank(priority int, arrival int64) int64 { return int64(Priorities-1-priority)<<60 | arrival }

// A Line holds the waiters of one guard. The zero Line is empty.
type Line[G Gate] struct {
	root     node[G]
	groups   map[Signature]*node[G]
	sleepers minheap.Heap[*node[G]] // by the instant to wake
	queues   map[Gate]*queue[G]
	newest   [Priorities]*Waiter[G]
	counts   [Priorities]int
	length   int
	arrivals int64
}

// Len is the number of waiters.
func (l *Line[G]) Len() int { return l.length }

// Counts is the number of waiters of each priority.
func (l *Line[G]) Counts() [Priorities]int { return l.counts }

// Add puts w in the line. It counts towards the queue of its bottleneck, the
// gate expected to delay it most. A waiter that was in the line before keeps its
// time of arrival.
func (l *Line[G]) Add(w *Waiter[G], path Path, bottleneck G) {
	if w.arrival == 0 {
		l.arrivals++
		w.arrival = l.arrivals
	}
	if w.older = l.newest[w.Priority]; w.older != nil {
		w.older.newer = w
	}
	l.newest[w.Priority] = w
	w.lane, w.bottleneck = l.laneFor(path), l.queueAt(bottleneck)
	l.count(w, 1)
	w.lane.waiters.Set(&w.slot, w, w.Rank())
	l.refresh(w.lane)
}

// Remove takes w out of the line. Dispatch must follow.
func (l *Line[G]) Remove(w *Waiter[G]) {
	if w.older != nil {
		w.older.newer = w.newer
	}
	if w.newer != nil {
		w.newer.older = w.older
	} else {
		l.newest[w.Priority] = w.older
	}
	l.count(w, -1)
	l.tidy(w.bottleneck)
	lane := w.lane
	w.lane, w.bottleneck, w.older, w.newer = nil, nil, nil, nil
	lane.waiters.Remove(&w.slot)
	l.refresh(lane)
	l.prune(lane)
}

func (l *Line[G]) count(w *Waiter[G], sign int) {
	l.length += sign
	l.counts[w.Priority] += sign
	w.bottleneck.waiters += sign
	w.bottleneck.units[w.Priority] += int64(sign) * w.Cost
	w.lane.units[w.Priority] += int64(sign) * w.Cost
}

// Last returns the newest waiter of the lowest priority, or nil.
func (l *Line[G]) Last() *Waiter[G] {
	for _, w := range l.newest {
		if w != nil {
			return w
		}
	}
	return nil
}

// All yields the waiters, which must not be added or removed meanwhile.
func (l *Line[G]) All(yield func(*Waiter[G]) bool) {
	for _, w := range l.newest {
		for ; w != nil; w = w.older {
			if !yield(w) {
				return
			}
		}
	}
}

// Dispatch admits every waiter that can leave, and returns when to call it next.
func (l *Line[G]) Dispatch(now meter.Now) time.Duration {
	for l.sleepers.Len() > 0 {
		n, due := l.sleepers.Min()
		if time.Duration(due) > now.Mono {
			break
		}
		l.wake(n)
	}
	for l.root.first != nil {
		w := l.root.first
		if route, ok := w.Client.Route(now); ok && !l.stop(now, w, route) {
			l.Remove(w)
			w.Client.Admit(now, route)
		}
	}
	if l.sleepers.Len() == 0 {
		return meter.Never
	}
	_, due := l.sleepers.Min()
	return time.Duration(due)
}

// stop puts a node to sleep if one of the gates stops w.
func (l *Line[G]) stop(now meter.Now, w *Waiter[G], route []G) bool {
	for i, g := range route {
		if l.yields(now, g, w.Cost, w.Rank()) != 0 {
			l.follow(w.lane.at(g.Level()), g)
			return true
		}
		if due := g.ReadyAt(now, w.Cost, 0, w.Priority); due > now.Mono {
			if due != meter.Never {
				g.Expect(now, due)
			}
			l.claim(w.lane.at(g.Level()), route[:i+1], due)
			return true
		}
	}
	return false
}

// Ahead is the number of units that a new call must let through its own lane first.
func (l *Line[G]) Ahead(path Path, priority int) int64 {
	if l.length == 0 {
		return 0
	}
	if lane := l.groups[path.Group].child(path.Endpoint).child(path.Account); lane != nil {
		return lane.units.from(priority)
	}
	return 0
}

// byPriority holds a number of units for each priority.
type byPriority [Priorities]int64

func (b *byPriority) from(priority int) (units int64) {
	for _, n := range b[priority:] {
		units += n
	}
	return units
}
