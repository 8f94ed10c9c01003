package admit

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit/line"
	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/admit/peer"
	"github.com/sluice/sluice/internal/doubling"
	"github.com/sluice/sluice/internal/minheap"
)

const (
	// pursuitGap is the least time between two looks at a want.
	pursuitGap = 5 * time.Millisecond
	// keepWant is how long a want that nobody needs remembers who refused it.
	keepWant = 2 * time.Second
	// A peer that refuses is left alone for twice as long each time. The most is
	// rarestAsk for each peer, so a want that all refuse asks twice a second in any fleet.
	firstRest, rarestAsk = 5 * time.Millisecond, 500 * time.Millisecond
)

// A trade is what a gate keeps if its limit is shared by message.
type trade struct {
	want *want
	// tradedAt is when the gate last lent, or paid with a loan.
	tradedAt time.Duration
	// paid is the part of the latest charge that loans paid.
	paid int64
	// owesUntil is when the top-ups are paid off. Until then loans must not get round them.
	owesUntil time.Duration
	// patience is the least of the calls seen here, and holds until patientUntil.
	patience, patientUntil time.Duration
}

// A want is a gate's search for more than its own share. It begins when the gate holds up
// a call, and ends once none has needed it for a while.
type want struct {
	gate     *quotaGate
	slot     minheap.Slot
	idle     bool // the next call that is held up must have it pursued
	lookedAt time.Duration
	neededAt time.Duration
	// refused is the last call that was turned away, at refusedAt.
	refused   Request
	key       *key
	refusedAt time.Duration

	contacts map[*peer.Peer]*contact
	// urgency is one above the priority that the latest questions were for. A refusal
	// says nothing of more urgent calls.
	urgency int

	loanSearch
	giftSearch
}

// A contact is where a want stands with one peer.
type contact struct {
	peer      *peer.Peer
	notBefore time.Duration
	lendsAt   time.Duration // the soonest that it will have room, by its own word
	surplusAt time.Duration // the soonest that it will lend to calls that are not sure
	order     int           // among the live peers
	refusals  int           // in a row
	unable    bool          // its last refusal was not for want of units
	question  *question     // the latest, until it is answered
}

// A question is an Ask or a Plea that has been sent. Only its first answer counts.
type question struct {
	nonce   uint64
	contact *contact
	sentAt  time.Duration
	// overdueAt is zero once it is no longer waited for, though an answer may yet come.
	overdueAt time.Duration

	// An Ask is for so many calls, at these wants.
	calls int64
	parts []askedPart
	// A Plea is for this limit, and is repeated until it is answered.
	limit *limit
	plea  *peer.Plea
	tries int
}

func (q *question) awaited() bool { return q != nil && q.overdueAt != 0 }

func (q *question) stopAwaiting() {
	if q.awaited() {
		q.overdueAt = 0
		for _, p := range q.parts {
			p.want.awaited -= q.calls * p.cost
		}
	}
}

// wantAt returns the gate's want, making it if there is room.
func (x *exchange) wantAt(now meter.Now, g *quotaGate) *want {
	if g.trade.want == nil && x.wants.Len() < maxOpen {
		w := &want{gate: g, idle: true, lookedAt: -meter.Horizon, neededAt: now.Mono, refusedAt: -meter.Horizon, contacts: map[*peer.Peer]*contact{}}
		w.lenders, g.trade.want = int(g.Rule().Size)-1, w
		x.schedule(now, w, now.Mono+keepWant)
	}
	return g.trade.want
}

// need says that g falls short of a call of that urgency. It returns the want, if there is one.
func (x *exchange) need(now meter.Now, g *quotaGate, urgency int) *want {
	w := x.wantAt(now, g)
	if w != nil {
		if w.neededAt = now.Mono; w.idle || urgency > w.urgency {
			x.pursue(now, w)
		}
	}
	return w
}

// holdsUpLocked is told of each call that a gate has stopped, or has refused.
func (l *Limiter) holdsUpLocked(now meter.Now, at line.Gate, k *key, r *Request, refused bool) {
	g := quotaOf(at)
	if g == nil || g.trade == nil {
		return
	}
	cost := g.limit.costOf(r)
	if g.limit.holding == nil && !g.Rule().Lendable(cost) {
		return
	}
	if w := l.meters.exchange.need(now, g, r.Priority+1); w != nil && refused {
		w.refused, w.key, w.refusedAt = *r, k, now.Mono
		w.refused.Handle = nil
		w.demand.add(now.Mono, cost)
	}
}

func (x *exchange) pursue(now meter.Now, w *want) {
	w.idle = false
	x.schedule(now, w, max(now.Mono, w.lookedAt+pursuitGap))
}

func (x *exchange) pursueAll(now meter.Now) {
	for _, w := range slices.Collect(x.wants.All) {
		if !w.idle {
			x.pursue(now, w)
		}
	}
}

func (x *exchange) schedule(now meter.Now, w *want, at time.Duration) {
	x.wants.Put(&w.slot, w, at)
	x.wakeBy(now, at)
}

func (l *Limiter) pursueWantsLocked(now meter.Now) {
	for x := l.meters.exchange; x.wants.Len() > 0; {
		w, due := x.wants.Min()
		if due > now.Mono {
			x.wakeBy(now, due)
			return
		}
		l.pursueLocked(now, w)
	}
}

// pursueLocked asks for what w lacks, and then schedules it again or ends it.
func (l *Limiter) pursueLocked(now meter.Now, w *want) {
	x, g := l.meters.exchange, w.gate
	w.lookedAt = now.Mono
	g.followRule(now)
	g.limit.usage.wasted += uint64(w.purse.Expire(now.Mono))
	w.noteSilence(now)

	demand := l.waiting.Demand(g.inLine(), g.limit.unit)
	if demand.First != nil {
		w.neededAt = now.Mono
	}
	next := meter.Never
	switch {
	case g.limit.removed:
	case g.limit.holding != nil:
		next = l.seekGiftsLocked(now, w, demand)
	default:
		next = l.seekLoansLocked(now, w, demand)
	}
	w.idle = next == meter.Never
	for _, c := range w.contacts {
		if c.question.awaited() {
			next = min(next, c.question.overdueAt)
		}
	}
	if next == meter.Never && now.Mono >= w.neededAt+keepWant && w.awaited == 0 && w.purse.Units() == 0 {
		x.wants.Remove(&w.slot)
		g.trade.want = nil
		return
	}
	x.wants.Put(&w.slot, w, max(now.Mono+pursuitGap, min(next, now.Mono+keepWant/2)))
}

// noteSilence stops waiting for the answers that are overdue.
func (w *want) noteSilence(now meter.Now) {
	for p, c := range w.contacts {
		if q := c.question; q.awaited() && now.Mono >= q.overdueAt {
			q.stopAwaiting()
			if p.Missed(); q.tries >= hopefulTries {
				c.rest(now, 0, true, len(w.contacts))
			}
		}
		if !c.question.awaited() && (p.Gone() || !p.Live() && w.gate.limit.holding == nil) {
			delete(w.contacts, p)
		}
	}
}

// contactsFor returns the live peers that may be asked now for calls of that urgency, the
// longest rested first, and when the next of the others may.
func (w *want) contactsFor(now meter.Now, live []*peer.Peer, urgency int) (ready []*contact, next time.Duration) {
	next = meter.Never
	for _, p := range live {
		c := w.contacts[p]
		if c == nil {
			c = &contact{peer: p}
			w.contacts[p] = c
		}
		if urgency > w.urgency && c.refusals > 0 {
			c.notBefore, c.refusals = now.Mono, 0
		}
		switch {
		case c.question.awaited():
		case c.notBefore <= now.Mono:
			c.order, ready = len(ready), append(ready, c)
		default:
			next = min(next, c.notBefore)
		}
	}
	w.urgency = urgency
	slices.SortFunc(ready, func(a, b *contact) int { return cmp.Or(cmp.Compare(a.notBefore, b.notBefore), a.order-b.order) })
	return ready, next
}

// rest leaves the peer alone for at least that long, and longer with each refusal.
func (c *contact) rest(now meter.Now, least time.Duration, refused bool, peers int) {
	if !refused {
		c.refusals = 0
	} else {
		c.refusals++
		least = max(least, doubling.Delay(c.refusals, firstRest, rarestAsk*time.Duration(peers)))
	}
	c.notBefore = now.Mono + least
}

// mayAsk takes one question from the pace of messages.
func (x *exchange) mayAsk(now meter.Now) bool {
	return x.pace.AllowN(x.limiter.clock.began.Add(now.Mono), 1)
}

// ask sends m, and waits that long for the answer to q.
func (x *exchange) ask(now meter.Now, q *question, m peer.Message, patience time.Duration) {
	c := q.contact
	q.sentAt, q.overdueAt, q.tries = now.Mono, now.Mono+patience, q.tries+1
	c.question, c.notBefore = q, now.Mono
	x.questions.Add(q.nonce, q)
	x.send(c.peer, m)
}

// answeredByLocked takes the one answer that a question may have.
func (l *Limiter) answeredByLocked(now meter.Now, from *peer.Peer, a *peer.Answer) bool {
	x := l.meters.exchange
	q, open := x.questions.Peek(a.Nonce)
	if !open || q.contact.peer != from {
		return false
	}
	x.questions.Remove(a.Nonce)
	q.stopAwaiting()
	if q.contact.question == q {
		q.contact.question = nil
	}
	if q.plea != nil {
		return l.takeGiftLocked(now, q, a)
	}
	return l.takeLoansLocked(now, q, a)
}
