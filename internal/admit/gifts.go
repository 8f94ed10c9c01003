package admit

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit/line"
	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/admit/peer"
)

// A gift counts once because its plea is open only until the first answer. The giver
// remembers it only so as not to pay twice when a plea is repeated.
const (
	// lowWater is the part of a share below which more is asked for, before calls have to wait.
	lowWater = 8
	// pleaPatience is the least time that an answer is waited for. The giver may have a disk to write.
	pleaPatience = 100 * time.Millisecond
	// hopefulTries is how often a plea goes unanswered before calls stop waiting for it.
	hopefulTries = 20
	// pleadFor is how long after a call a gate goes on asking.
	pleadFor = time.Second
	// unheardFor is the RetryAfter of a call that is refused while some peer cannot be asked.
	unheardFor = 5 * time.Second
)

// A giftSearch is the part of a want that a day or month uses.
type giftSearch struct {
	// dry is the urgency up to which nobody who can be reached has anything to give.
	dry int
	// unheard says that some instances could not be reached, or could not give what they may have.
	unheard bool
}

// A gift is the answer to a plea. It is sent once the write that pays for it is done.
type gift struct {
	to     *peer.Peer
	answer peer.Answer
	paidBy write
}

func (g *quotaGate) runsLow(now meter.Now) bool {
	return g.Spendable(now, false) < max(1, g.Rule().Units/g.Rule().Size/lowWater)
}

// topUp asks for more if g is running low.
func (g *quotaGate) topUp(now meter.Now) {
	if g.runsLow(now) {
		g.limit.exchange.need(now, g, 0)
	}
}

// expectsGift reports whether a call that g has no room for should wait for one.
func (g *quotaGate) expectsGift(priority int) bool {
	switch {
	case g.limit.holding == nil:
		return false
	case g.trade.want == nil:
		return g.limit.exchange.wants.Len() < maxOpen
	}
	return priority >= g.trade.want.dry
}

// exhaustedFor is the RetryAfter of a call that expects no gift, given that of the period.
func (g *quotaGate) exhaustedFor(reset time.Duration) time.Duration {
	if g.limit.holding != nil && (g.trade.want == nil || g.trade.want.unheard) {
		return min(reset, unheardFor)
	}
	return reset
}

// seekGiftsLocked asks one peer at a time for more. It returns when to look again, or Never
// if nobody needs w.
func (l *Limiter) seekGiftsLocked(now meter.Now, w *want, demand line.Demand) time.Duration {
	x, g, h := l.meters.exchange, w.gate, w.gate.limit.holding
	plea, urgency := w.shortfall(now, demand)
	if urgency == 0 && (now.Mono >= w.neededAt+pleadFor || !g.runsLow(now)) {
		w.dry = 0
		return x.repeatPleas(now, w)
	}
	live := x.peers.Live()
	ready, next := w.contactsFor(now, live, urgency)
	next = min(next, x.callMissing(now, len(live)), now.Mono+pleadFor/4)
	unrefused := func(p *peer.Peer) bool { return w.contacts[p].refusals == 0 }
	hopeful := h.deciding() || slices.ContainsFunc(live, unrefused) || x.missing(len(live)) > 0 && x.hellos <= hopefulHellos

	var sure bool
	if plea.Period, sure = h.period(now); !sure {
		hopeful = false
	} else if len(ready) > 0 && !slices.ContainsFunc(live, func(p *peer.Peer) bool { return w.contacts[p].question.awaited() }) {
		x.plead(now, ready[0], g.limit, plea)
	}
	w.unheard = !sure || x.missing(len(live)) > 0 || slices.ContainsFunc(live, func(p *peer.Peer) bool {
		c := w.contacts[p]
		return c.unable || c.question != nil && c.question.tries >= hopefulTries
	})
	if !hopeful && urgency > w.dry {
		w.dry = urgency
		l.waiting.Poke(now, g.inLine())
	}
	if urgency > 0 && !h.call.Decided() && !h.call.Running() {
		h.call.Start(now.Mono)
		x.wakeBy(now, now.Mono)
	}
	return next
}

// shortfall describes the most urgent calls that w's gate has no room for. Urgency is zero if there are none.
func (w *want) shortfall(now meter.Now, demand line.Demand) (plea peer.Plea, urgency int) {
	g := w.gate
	plea = peer.Plea{Subject: g.subject, Has: max(-meter.MostHeld, min(g.Spendable(now, false), meter.MostHeld))}
	for p, waiting := range demand.Units {
		if demand.First != nil && p == demand.First.Priority {
			waiting = max(waiting, 1) // even with no estimate
		}
		if now.Mono < w.refusedAt+pleadFor && p == w.refused.Priority {
			waiting = max(waiting, g.limit.costOf(&w.refused), 1)
		}
		if needs := waiting - g.Spendable(now, p == Critical); waiting > 0 && needs > 0 {
			plea.Needs, plea.Priority, urgency = min(needs, meter.MostHeld), p, p+1
		}
	}
	return plea, urgency
}

// plead repeats the peer's last plea if that is unanswered, since it may have been paid for.
func (x *exchange) plead(now meter.Now, c *contact, m *limit, plea peer.Plea) {
	if !x.mayAsk(now) {
		return
	}
	q := c.question
	if q == nil || q.plea.Period != plea.Period {
		plea.Nonce = newNonce()
		q = &question{nonce: plea.Nonce, contact: c, limit: m, plea: &plea}
	}
	x.ask(now, q, peer.Message{Plea: q.plea}, max(pleaPatience, 2*c.peer.Hold()))
}

// repeatPleas follows up the unanswered pleas of a want that has enough.
func (x *exchange) repeatPleas(now meter.Now, w *want) time.Duration {
	for p, c := range w.contacts {
		if q := c.question; q != nil && !q.awaited() && p.Live() && now.Mono < w.neededAt+keepWant {
			x.plead(now, c, q.limit, *q.plea)
		}
	}
	return meter.Never
}

func (l *Limiter) takeGiftLocked(now meter.Now, q *question, a *peer.Answer) bool {
	x, h := l.meters.exchange, q.limit.holding
	q.contact.rest(now, 0, a.Gift == 0, max(1, int(q.limit.rule.Size)-1))
	q.contact.unable = a.Busy
	g := l.meters.gateFor(now, q.limit, q.plea.Subject)
	if period, _ := h.period(now); g == nil || q.limit.removed || period != q.plea.Period || !g.isIn(now, period) {
		q.limit.usage.borrowed += uint64(a.Gift)
		q.limit.usage.wasted += uint64(a.Gift)
		return true
	}
	if a.Gift > g.Rule().Units {
		return false
	}
	if a.Gift > 0 {
		g.Move(now, a.Gift)
		g.record(now)
		h.call.Held()
		q.limit.usage.borrowed += uint64(a.Gift)
		l.waiting.Poke(now, g.inLine())
	}
	if w := g.trade.want; w != nil {
		if a.Gift > 0 {
			w.dry = 0
		} else if w.urgency > 0 && (q.plea.Needs == 0 || q.plea.Priority+1 < w.urgency) { // it was asked for less than is wanted now
			q.contact.rest(now, 0, false, 0)
		}
		x.pursue(now, w)
	}
	return true
}

func (g *quotaGate) isIn(now meter.Now, p peer.Period) bool {
	end, _ := g.Period(now)
	return end == p.End
}

// giveLocked answers a plea, and reports whether this instance has the limit that it names.
func (l *Limiter) giveLocked(now meter.Now, to *peer.Peer, plea *peer.Plea) (understood bool) {
	x := l.meters.exchange
	if old, ok := x.gifts.Peek(plea.Nonce); ok && old.to == to {
		if l.leases.done(old.paidBy) {
			x.send(to, peer.Message{Answer: &old.answer})
		} else {
			x.send(to, peer.Message{}) // so that a slow disk is not taken for a dead peer
		}
		return true
	}
	if l.closed { // it may yet keep what it holds, or its heir will have it
		return true
	}
	gift := &gift{to: to, answer: peer.Answer{Nonce: plea.Nonce, Busy: true}}
	h := x.holdingOf(now, &plea.Period)
	understood = h != nil && h.quota == plea.Quota && h.limit.hasSubject(plea.Subject)
	if understood && l.leases.err != nil {
		h.record(now) // to find out when the store works again
	} else if understood && len(x.unpaid) < maxOpen {
		if g := l.meters.gateFor(now, h.limit, plea.Subject); g != nil && g.isIn(now, plea.Period) {
			l.payGiftLocked(now, g, gift, plea)
		}
	}
	x.unpaid = append(x.unpaid, gift)
	x.sendPaid()
	return understood
}

// payGiftLocked charges g with what it can spare for the plea, and puts that in the gift.
func (l *Limiter) payGiftLocked(now meter.Now, g *quotaGate, gift *gift, plea *peer.Plea) {
	units := l.sparesLocked(now, g, gift.to, plea)
	gift.answer.Gift, gift.answer.Busy = units, g.openUnits > 0 // a refund may yet come
	if units > 0 {
		g.Move(now, -units)
		g.limit.usage.lent += uint64(units)
		gift.paidBy = g.record(now)
		l.meters.exchange.gifts.Add(plea.Nonce, gift)
	}
}

// sparesLocked is the size of a gift: enough to leave the two level, if that is worth a
// write, and at least what the peer's calls need. Only critical calls are given the reserve.
func (l *Limiter) sparesLocked(now meter.Now, g *quotaGate, to *peer.Peer, plea *peer.Plea) (units int64) {
	waiting := l.waiting.Demand(g.inLine(), g.limit.unit).Units
	if spare := g.Spendable(now, false) - waiting[0]; spare > 2*max(plea.Has, 0) {
		units = min(spare, (spare-plea.Has)/2)
	}
	has, kept := g.Spendable(now, plea.Priority == Critical), waiting[plea.Priority]
	if kept > has && to.ID < l.meters.exchange.self { // both lack units, and one must give way
		if kept = 0; plea.Priority < Critical {
			kept = waiting[plea.Priority+1]
		}
	}
	return max(units, min(plea.Needs, has-kept))
}

// sendPaid sends the gifts that the store has recorded.
func (x *exchange) sendPaid() {
	x.unpaid = slices.DeleteFunc(x.unpaid, func(g *gift) bool {
		paid := x.limiter.leases.done(g.paidBy)
		if paid {
			x.send(g.to, peer.Message{Answer: &g.answer})
		}
		return paid
	})
}
