package admit

import (
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit/line"
	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/admit/peer"
)

const (
	// slotWidth is how close together calls must fall to be lent as one slot.
	slotWidth = 4 * time.Millisecond
	// mindPatienceFor is how long a gate lends with one of its own callers in mind.
	mindPatienceFor = 10 * time.Second
)

// A lentPart is one limit's part in a loan.
type lentPart struct {
	*quotaGate
	cost int64
}

// notePatienceLocked tells the gates of the route just found how long its call can wait.
// One that takes turns cannot wait at any other gate, or it would miss each turn.
func (l *Limiter) notePatienceLocked(now meter.Now, patience time.Duration) {
	for _, s := range l.route.steps {
		if g := quotaOf(s.Gate); g != nil && g.Rule().Cycle() > 0 {
			patience = 0
		}
	}
	for _, s := range l.route.steps {
		if g := quotaOf(s.Gate); g != nil && g.trade != nil && (patience <= g.trade.patience || now.Mono >= g.trade.patientUntil) {
			g.trade.patience, g.trade.patientUntil = max(patience, 0), now.Mono+mindPatienceFor
		}
	}
}

// lendLocked answers an Ask, and reports whether this instance has the limits that it names.
func (l *Limiter) lendLocked(now meter.Now, to *peer.Peer, ask *peer.Ask) (understood bool) {
	x, answer := l.meters.exchange, &peer.Answer{Nonce: ask.Nonce, Busy: true}
	defer x.send(to, peer.Message{Answer: answer}) // a refusal too, so that the peer backs off
	parts := make([]lentPart, len(ask.Parts))
	for i, p := range ask.Parts {
		m := x.limits[p.Limit]
		if m == nil || !m.quota.Kind.Paced() || !m.hasSubject(p.Subject) {
			return false
		}
		if parts[i] = (lentPart{l.meters.gateFor(now, m, p.Subject), p.Cost}); parts[i].quotaGate == nil {
			return true
		}
	}
	// A peer that counts fewer may have left this instance out, and be about to take its share.
	if l.closed || now.Mono < l.meters.fleet.view.ReadyAt() || ask.Fleet < x.fleetSize() {
		return true
	}
	calls := ask.Calls[0]
	for _, p := range parts {
		if !p.mayBorrow(now, p.cost) || p.NeedsReply(now, p.cost) {
			return true
		}
		// The last process here may have spent or lent this share, and left no record of that.
		if young := p.limit.openedAt + peer.Reach + p.Rule().Memory() - now.Mono; young > 0 {
			answer.Again, answer.Busy = min(young, meter.Horizon), false
			return true
		}
		if outranks, clearAt := l.ownWaitersLocked(now, p); outranks == line.Priorities {
			calls, answer.Again = 0, max(answer.Again, clearAt-now.Mono)
		} else if outranks > 0 {
			calls, answer.Again = min(calls, ask.Calls[outranks]), max(answer.Again, clearAt-now.Mono)
		}
	}
	answer.Again = min(answer.Again, lookAhead) // waiters may give up
	if calls > 0 {
		x.lend(now, parts, calls, ask, answer)
	}
	return true
}

// ownWaitersLocked returns the least priority that outranks all who wait at p, which is zero
// if nobody does, and when they should have gone.
func (l *Limiter) ownWaitersLocked(now meter.Now, p lentPart) (outranks int, clearAt time.Duration) {
	demand := l.waiting.Demand(p.inLine(), p.limit.unit)
	if demand.First != nil {
		outranks = demand.First.Priority + 1
	}
	for outranks < line.Priorities && demand.Units[outranks] > 0 {
		outranks++
	}
	return outranks, p.Meter.ReadyAt(now, 1, max(demand.Units[0]-1, 0))
}

// lend pays for up to that many calls, each at the first instant that all the parts have room.
// A call that may never come gets only their surplus, since a burst can take long to come back.
func (x *exchange) lend(now meter.Now, parts []lentPart, calls int64, ask *peer.Ask, answer *peer.Answer) {
	hold := ask.Hold
	reach := min(lookAhead, peer.Reach-hold)
	for lent := range calls {
		from := now.Mono
		for _, p := range parts {
			from = max(from, p.Meter.ReadyAt(now, p.cost, 0))
		}
		if from-now.Mono > reach {
			// Early enough to ask twice before that room goes to waste.
			answer.Again, answer.Busy = min(from-now.Mono-min(3*hold, lookAhead/2, reach), meter.Horizon), false
			if slices.ContainsFunc(parts, func(p lentPart) bool { return p.openUnits > 0 }) { // a refund may come sooner
				answer.Again = min(answer.Again, rarestAsk)
			}
			return
		}
		if lent >= ask.Sure {
			for _, p := range parts {
				from = max(from, p.SurplusAt(now, p.cost, hold))
			}
		}
		offset := from - now.Mono
		if offset > reach {
			answer.Again, answer.Surplus, answer.Busy = askGap, min(offset-reach, meter.Horizon), false
			return
		}
		for _, p := range parts {
			if !p.spares(now, offset, hold) {
				return
			}
		}
		if last := len(answer.Slots) - 1; last >= 0 && offset+hold-answer.Slots[last].Until <= slotWidth {
			answer.Slots[last].From = max(answer.Slots[last].From, offset)
			answer.Slots[last].Calls++
		} else {
			answer.Slots = append(answer.Slots, peer.Slot{From: offset, Until: offset + hold, Calls: 1})
		}
		for _, p := range parts {
			p.lend(now, meter.Loan{From: from, Until: from + hold, Units: p.cost})
		}
		x.lentUntil = max(x.lentUntil, from+hold)
	}
}

// spares reports whether p can be lent at that offset. A call of its own must still be
// served in time afterwards, and the store must cover the loan.
func (p lentPart) spares(now meter.Now, offset, hold time.Duration) bool {
	if t, rate := p.trade, p.Rule().Pace(nil); now.Mono < t.patientUntil {
		lost := int64(math.Ceil(rate * hold.Seconds()))
		if p.Meter.ReadyAt(now, p.cost, p.cost+lost) > now.Mono+t.patience || offset > t.patience {
			return false
		}
	}
	if lease := p.leaseToAwait(now, p.cost, false); lease != nil {
		lease.await(now, p.cost, meter.Never)
		return false
	}
	return true
}

func (p lentPart) lend(now meter.Now, loan meter.Loan) {
	p.Lend(now, loan)
	p.trade.tradedAt = now.Mono
	p.limit.usage.lent += uint64(loan.Units)
	if p.limit.records != nil {
		p.spendLease(now, loan.Units)
	}
}
