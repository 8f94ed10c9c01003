// Package line decides whether a call may pass its gates, and orders those that
// must wait: by priority, then by arrival or by the accounts' turns (see fair.go), with no
// waiter holding up one that needs other gates. Nothing here locks, sets timers or charges a gate.
//
// Waiters form a tree: group, endpoint, account. All the waiters under a node need
// the gates of that node's level, and each node knows the first of its waiters
// that is not asleep. Dispatch puts the root's first to Decide. If a gate stops
// it, the node of that gate's level goes to sleep with everything under it, so the
// cost of admitting one waiter does not grow with the number that are stuck.
//
// A sleeping node either claims gates or follows a claim: see claims.go. Which gate is
// to blame for a wait is in blame.go.
package line

import (
	"cmp"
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
	// Charge records a call that leaves. The line never calls it, but its owner does.
	Charge(now meter.Now, cost int64, serial uint64)
}

// A Hopeful gate may open before ReadyAt says, since calls under way may give back
// what they took, or other instances may lend.
type Hopeful interface {
	// Hopes reports whether that is so for a call of that cost.
	Hopes(now meter.Now, cost int64) bool
	// Outlook is the soonest that cost can pass, and a guess at when it will if ahead
	// passes first. The first is Never only if the second is.
	Outlook(now meter.Now, cost, ahead int64, priority int) (soonest, likely time.Duration)
}

// A Lazy gate opens only once a waiter has stopped at it, so it holds up nobody before that.
type Lazy interface{ Lazy() }

// A Step is one gate of a call's route, with what the call costs there. A gate
// always counts the same unit. With more than four fields, the compiler would build a Step by copying.
type Step struct {
	Gate Gate
	Unit meter.Unit
	// Slot says that the gate counts open calls.
	Slot bool
	Cost int64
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

// A Client is the owner of a Waiter. Dispatch calls these
// methods, and they must not call it.
type Client interface {
	// Route returns the gates to pass, narrowest first. It may instead remove
	// the waiter from the line and return false.
	Route(now meter.Now) ([]Step, bool)
	// Stopped says that the first of the rest of the route holds the waiter until due.
	Stopped(now meter.Now, rest []Step, due time.Duration)
	// Admit is called, after the waiter's removal, when it can pass the route just given.
	Admit(now meter.Now)
}

// A Waiter is a call in the line. Its fields must not change while it is there.
type Waiter struct {
	Client   Client
	Cost     meter.Cost
	Priority int
	// TurnCost, which must be positive in a fair line, is how long its turn lasts.
	TurnCost int64

	arrival    int64
	turn       int64 // in a fair line, once it is the first of its lane
	account    *account
	metSlot    bool  // a slot has stopped it
	lane       *node // nil outside the line
	slot       minheap.Slot
	bottleneck *queue
	older      *Waiter // of the same priority and, in a fair line, account
	newer      *Waiter
	index      int // in Line.all
	marks      []mark
	fewMarks   [3]mark // spares most routes an allocation
}

// Seniority orders waiters by priority and then arrival, least first.
func (w *Waiter) Seniority() int64 { return rank(w.Priority, w.arrival) }

// Rank is the place in the order of a waiter that is the first of its lane, least first.
func (w *Waiter) Rank() int64 { return rank(w.Priority, w.place()) }

func (w *Waiter) place() int64 { return cmp.Or(w.turn, w.arrival) }

// Waiting reports whether the waiter is in the line.
func (w *Waiter) Waiting() bool { return w.lane != nil }

// Newcomer is the arrival of a call that is not in the line: after all who are.
const Newcomer = 1<<60 - 1

func rank(priority int, arrival int64) int64 { return int64(Priorities-1-priority)<<60 | arrival }

// A Line holds the waiters of one guard. The zero Line is empty.
type Line struct {
	root     node
	groups   map[Signature]*node
	sleepers minheap.Heap[time.Duration, *node] // the claimers, by when they wake
	queues   map[Gate]*queue                    // only the gates that some waiter refers to
	newest   [Priorities]*Waiter
	counts   [Priorities]int
	all      []*Waiter
	watches  map[Gate]*stopwatch
	arrivals int64
	rotas    *[Priorities]rota // nil unless the line is fair
}

// BeFair makes the accounts of each priority take turns. The line must be empty.
func (l *Line) BeFair() { l.rotas = new([Priorities]rota) }

// Fair reports whether accounts take turns.
func (l *Line) Fair() bool { return l.rotas != nil }

// ForgetTurns lets all accounts begin level, if nobody is waiting.
func (l *Line) ForgetTurns() {
	if l.Len() == 0 && l.Fair() {
		clear(l.rotas[:])
	}
}

// newestOf returns the end of the list that w is in.
func (l *Line) newestOf(w *Waiter) **Waiter {
	if w.account != nil {
		return &w.account.newest
	}
	return &l.newest[w.Priority]
}

// Len is the number of waiters.
func (l *Line) Len() int { return len(l.all) }

// Counts is the number of waiters of each priority.
func (l *Line) Counts() [Priorities]int { return l.counts }

// Add puts w in the line. It counts towards the queue of its bottleneck, the
// gate expected to delay it most. A waiter that was in the line before keeps its
// time of arrival. Dispatch must follow.
func (l *Line) Add(now time.Duration, w *Waiter, path Path, route []Step, bottleneck Gate) {
	w.index, l.all = len(l.all), append(l.all, w)
	l.startWatches(now, w, route)
	if w.arrival == 0 {
		l.arrivals++
		w.arrival = l.arrivals
	}
	if l.Fair() {
		w.account = l.rotas[w.Priority].join(path.Account)
	}
	newest := l.newestOf(w)
	if w.older = *newest; w.older != nil {
		w.older.newer = w
	}
	*newest = w
	w.lane, w.bottleneck = l.laneFor(path), l.queueAt(bottleneck)
	l.count(w, 1)
	w.lane.waiters.Put(&w.slot, w, w.Seniority())
	l.refresh(w.lane)
}

// Remove takes w out of the line. Dispatch must follow.
func (l *Line) Remove(w *Waiter) {
	last := len(l.all) - 1
	l.all[w.index], l.all[last].index = l.all[last], w.index
	l.all[last], l.all = nil, l.all[:last]
	l.stopWatches(w)
	if w.older != nil {
		w.older.newer = w.newer
	}
	if w.newer != nil {
		w.newer.older = w.older
	} else {
		*l.newestOf(w) = w.older
	}
	if w.turn != 0 {
		l.rotas[w.Priority].giveUp(w)
	}
	l.count(w, -1)
	l.tidy(w.bottleneck)
	lane := w.lane
	w.lane, w.bottleneck, w.older, w.newer, w.account, w.turn = nil, nil, nil, nil, nil, 0
	lane.waiters.Remove(&w.slot)
	l.refresh(lane)
	l.prune(lane)
}

func (l *Line) count(w *Waiter, sign int) {
	l.counts[w.Priority] += sign
	w.bottleneck.waiters += sign
	w.bottleneck.backlog.add(w.Priority, &w.Cost, int64(sign))
	w.lane.backlog.add(w.Priority, &w.Cost, int64(sign))
	if l.Fair() {
		l.rotas[w.Priority].recount(w.account, int64(sign))
	}
}

// Last returns the newest waiter of the lowest priority, or nil. In a fair line it is the
// newest of the account that has the most.
func (l *Line) Last() *Waiter {
	for p, w := range l.newest {
		if l.Fair() && l.counts[p] > 0 {
			most, _ := l.rotas[p].waiting.Min()
			return most.newest
		}
		if w != nil {
			return w
		}
	}
	return nil
}

// All returns the waiters in no order. It is valid until one is added or removed.
func (l *Line) All() []*Waiter { return l.all }

// Dispatch admits every waiter that can leave, and returns when to call it next.
// Afterwards every waiter is asleep, or under a node that is.
func (l *Line) Dispatch(now meter.Now) time.Duration {
	for l.sleepers.Len() > 0 {
		n, due := l.sleepers.Min()
		if due > now.Mono {
			break
		}
		l.wake(n)
	}
	for l.root.first != nil {
		l.serve(now, l.root.first)
	}
	if l.sleepers.Len() == 0 {
		l.ForgetTurns()
		return meter.Never
	}
	_, due := l.sleepers.Min()
	return due
}

func (l *Line) serve(now meter.Now, w *Waiter) {
	if n := w.lane.follower(); n != nil { // a waitlist has put it forward
		l.wake(n)
		return
	}
	route, ok := w.Client.Route(now)
	if !ok {
		return
	}
	if stop, held := l.Decide(now, route, w.Priority, w.place()); held {
		l.sleep(now, w, route, stop)
		return
	}
	if l.Fair() {
		l.rotas[w.Priority].take(w)
	}
	l.Remove(w)
	w.Client.Admit(now)
}
