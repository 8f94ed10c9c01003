package line

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit/meter"
)

// A queue is the line's state at one gate.
//
// A node that sleeps until its gate is due claims that gate, and the narrower ones
// that it had passed. A later call may use a claimed gate only if the claimer will
// still get through on time. So cheap calls do not starve a costly one, and calls
// that need one gate do not starve a call that needs two.
//
// No time is due at a slot, so a node that sleeps there holds up nobody. It could then find
// the slot and its other gates taken by turns for ever. So once a slot has stopped a waiter,
// each later sleep claims all the slots on its route, and keeps them free if no time is due.
//
// A node that cannot go before some claimer follows instead: it joins a waitlist.
// When a claim ends, the gate's waitlists open and put their nodes forward one at a
// time, by rank, until one has to follow again. Waking them all would make a line
// of many lanes quadratic.
//
// A waitlist is closed only while its gate has a claim, whose end will open it.
type queue struct {
	gate   Gate
	claims []claim
	// waitlists has one for each group, since a group that sleeps must not keep
	// another's nodes from being put forward.
	waitlists []*node
	// waiters and backlog count those whose bottleneck this is.
	waiters int
	backlog backlog
}

type claim struct {
	by       *node
	cost     int64
	stopped  bool // here, and not at another gate
	keepFree bool
}

// lastMoment is when the gate must be ready for the claimer.
func (c *claim) lastMoment(now meter.Now) time.Duration {
	if c.keepFree {
		return now.Mono
	}
	return c.by.due
}

func (l *Line) queueAt(g Gate) *queue {
	q := l.queues[g]
	if q == nil {
		if l.queues == nil {
			l.queues = map[Gate]*queue{}
		}
		q = &queue{gate: g}
		l.queues[g] = q
	}
	return q
}

func (q *queue) stops() bool { return len(q.claims) > 0 && q.claims[len(q.claims)-1].stopped }

func (l *Line) tidy(q *queue) {
	if q.waiters == 0 && len(q.claims) == 0 && len(q.waitlists) == 0 {
		delete(l.queues, q.gate)
	}
}

// sleep puts to sleep the node whose waiters all need the gate that stopped w.
func (l *Line) sleep(now meter.Now, w *Waiter, route []Step, stop Stop) {
	gate := route[stop.index].Gate
	n, q := w.lane.at(gate.Level()), l.queueAt(gate)
	n.asleep = true
	l.timeGates(now, w, route, stop)
	goesFirst := func(c claim) bool { return c.stopped && c.by.due <= stop.due && c.by.first.Rank() < w.Rank() }
	if stop.yields || slices.ContainsFunc(q.claims, goesFirst) {
		l.follow(n, q)
	} else {
		w.Client.Stopped(now, route[stop.index:], stop.due)
		l.claim(n, w, route, stop)
	}
	l.offer(n)
}

func (l *Line) claim(n *node, w *Waiter, route []Step, stop Stop) {
	for i, s := range route {
		if keeps := s.Slot && w.metSlot; keeps || i <= stop.index {
			q, c := l.queueAt(s.Gate), claim{n, s.Cost, i == stop.index, keeps && stop.due == meter.Never}
			q.claims, n.claimed = append(q.claims, c), append(n.claimed, q)
		}
	}
	w.metSlot = w.metSlot || route[stop.index].Slot
	n.due = stop.due
	l.sleepers.Put(&n.inSleepers, n, stop.due)
}

func (l *Line) follow(n *node, q *queue) {
	parent := n.parent
	for parent != &l.root && parent.parent != &l.root {
		parent = parent.parent
	}
	i := slices.IndexFunc(q.waitlists, func(list *node) bool { return list.parent == parent })
	if i < 0 {
		i, q.waitlists = len(q.waitlists), append(q.waitlists, &node{parent: parent, listAt: q})
	}
	list := q.waitlists[i]
	n.follows, list.asleep = list, true
	list.awake.Put(&n.inWaitlist, n, n.first.Rank())
	l.refresh(list)
}

// wake ends n's sleep, if any, and opens the waitlists of the gates that it claimed.
func (l *Line) wake(n *node) {
	claimed, list := n.claimed, n.follows
	n.asleep, n.claimed, n.follows = false, nil, nil
	for _, q := range claimed {
		q.dropClaim(n)
	}
	l.sleepers.Remove(&n.inSleepers)
	if list != nil {
		l.unlist(n, list)
	}
	l.offer(n)
	for _, q := range claimed {
		for _, list := range q.waitlists {
			list.asleep = false
			l.offer(list)
		}
		l.tidy(q)
	}
}

// dropClaim searches from the end, where Poke takes from.
func (q *queue) dropClaim(n *node) {
	i := len(q.claims) - 1
	for q.claims[i].by != n {
		i--
	}
	q.claims = slices.Delete(q.claims, i, i+1)
}

func (l *Line) unlist(n, list *node) {
	if list.awake.Remove(&n.inWaitlist); list.awake.Len() == 0 {
		// Into a copy, since a wake further up the stack may be ranging over them.
		q := list.listAt
		q.waitlists = slices.DeleteFunc(slices.Clone(q.waitlists), func(other *node) bool { return other == list })
		l.tidy(q)
	}
	l.refresh(list)
}

// yieldUntil returns the time due of a waiter who ranks ahead and whom taking the
// step would delay, or zero if there is none. A call with no estimate is not free.
func (l *Line) yieldUntil(now meter.Now, s *Step, rank int64) time.Duration {
	if q := l.queues[s.Gate]; q != nil {
		for _, c := range q.claims {
			if w := c.by.first; w.Rank() < rank && s.Gate.ReadyAt(now, c.cost, max(s.Cost, 1), w.Priority) > c.lastMoment(now) {
				return c.by.due
			}
		}
	}
	return 0
}

// Poke wakes those who wait for g. Dispatch must follow.
func (l *Line) Poke(now meter.Now, g Gate) {
	if len(l.all) == 0 {
		return
	}
	if s := l.watches[g]; s != nil && s.until == meter.Never { // nothing else would tell that it has opened
		s.set(now, now.Mono)
	}
	if q := l.queues[g]; q != nil {
		for len(q.claims) > 0 {
			l.wake(q.claims[len(q.claims)-1].by)
		}
	}
}

// Knows reports whether any waiter refers to g.
func (l *Line) Knows(g Gate) bool { return l.queues[g] != nil }

// A Demand is the waiters that one gate holds up, or that have claimed it.
type Demand struct {
	// First is the best ranked of those that have claimed it, or nil.
	First *Waiter
	// Units sums their costs, for each priority and those above it.
	Units [Priorities]int64
}

// Demand describes the waiters at g, which counts that unit.
func (l *Line) Demand(g Gate, unit meter.Unit) (d Demand) {
	q := l.queues[g]
	if q == nil {
		return d
	}
	for _, c := range q.claims {
		w := c.by.first
		if d.First == nil || w.Rank() < d.First.Rank() {
			d.First = w
		}
		for p := range d.Units {
			d.Units[p] += w.lane.backlog.from(p, unit)
		}
	}
	for p := range d.Units {
		d.Units[p] = max(d.Units[p], q.backlog.from(p, unit))
	}
	return d
}
