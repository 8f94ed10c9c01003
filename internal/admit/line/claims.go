package line

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit/meter"
)

// A queue is the line's state at one gate.
//
// A node that sleeps until a known time claims the gate that stopped it, and the
// narrower ones that it had passed. A later waiter may use a claimed gate only
// if the claimer will still get through on time; otherwise it follows, sleeping
// until a claim there ends. So cheap calls do not starve a costly one, and calls
// that need one gate do not starve a call that needs two.
type queue[G Gate] struct {
	gate      Gate
	claimers  []*node[G]
	followers []*node[G]
	// waiters and units count those whose bottleneck this is.
	waiters int
	units   byPriority
}

func (l *Line[G]) queueAt(g Gate) *queue[G] {
	q := l.queues[g]
	if q == nil {
		if l.queues == nil {
			l.queues = map[Gate]*queue[G]{}
		}
		q = &queue[G]{gate: g}
		l.queues[g] = q
	}
	return q
}

func (l *Line[G]) tidy(q *queue[G]) {
	if q.waiters == 0 && len(q.claimers) == 0 && len(q.followers) == 0 {
		delete(l.queues, q.gate)
	}
}

func (l *Line[G]) claim(n *node[G], gates []G, due time.Duration) {
	for _, g := range gates {
		q := l.queueAt(g)
		q.claimers, n.claims = append(q.claimers, n), append(n.claims, q)
	}
	n.asleep, n.due = true, due
	l.sleepers.Set(&n.inSleepers, n, int64(due))
	l.offer(n)
}

func (l *Line[G]) follow(n *node[G], g G) {
	n.asleep, n.follows = true, l.queueAt(g)
	n.follows.followers = append(n.follows.followers, n)
	l.offer(n)
}

// wake ends n's sleep, if any, and that of those who followed it.
func (l *Line[G]) wake(n *node[G]) {
	claims := n.claims
	for _, q := range claims {
		q.claimers = without(q.claimers, n)
	}
	if q := n.follows; q != nil {
		q.followers = without(q.followers, n)
		l.tidy(q)
	}
	n.asleep, n.claims, n.follows = false, nil, nil
	l.sleepers.Remove(&n.inSleepers)
	l.offer(n)
	for _, q := range claims {
		l.wakeFollowers(q)
		l.tidy(q)
	}
}

func (l *Line[G]) wakeFollowers(q *queue[G]) {
	for len(q.followers) > 0 {
		l.wake(q.followers[len(q.followers)-1])
	}
}

// without searches from the end, where wakeFollowers takes from.
func without[G Gate](nodes []*node[G], n *node[G]) []*node[G] {
	i := len(nodes) - 1
	for nodes[i] != n {
		i--
	}
	return slices.Delete(nodes, i, i+1)
}

// yields returns the time due of an earlier waiter whom passing g would delay,
// or zero if there is none.
func (l *Line[G]) yields(now meter.Now, g G, cost, rank int64) time.Duration {
	if q := l.queues[g]; q != nil {
		for _, n := range q.claimers {
			if w := n.first; w.Rank() < rank && g.ReadyAt(now, w.Cost, cost, w.Priority) > n.due {
				return n.due
			}
		}
	}
	return 0
}

// YieldsUntil returns the instant before which a new call must leave g to a
// waiter, or zero if it need not.
func (l *Line[G]) YieldsUntil(now meter.Now, g G, cost int64, priority int) time.Duration {
	return l.yields(now, g, cost, rank(priority, lastArrival))
}

// Poke wakes those who wait for g. Dispatch must follow.
func (l *Line[G]) Poke(g G) {
	if q := l.queues[g]; q != nil {
		for len(q.claimers) > 0 {
			l.wake(q.claimers[len(q.claimers)-1])
		}
	}
}

// Knows reports whether any waiter refers to g.
func (l *Line[G]) Knows(g G) bool { return l.queues[g] != nil }

// Queued is the number of units, of the given priority or above, whose
// bottleneck is g.
func (l *Line[G]) Queued(g G, priority int) int64 {
	if q := l.queues[g]; q != nil {
		return q.units.from(priority)
	}
	return 0
}
