package admit

import (
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/admit/ledger"
	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/admit/peer"
	"github.com/sluice/sluice/internal/admit/rollcall"
)

// A holding is what this instance has of a day or month, in place of a share worked out from
// the fleet's size. It has base units of every subject, and each gate adds the gifts of its own.
//
// Units enter the fleet in two ways only. An instance that is running when the period begins
// claims its share, and a roll call splits what nobody has claimed. After that they are only
// spent, moved or lost.
type holding struct {
	limit *limit
	// calendar is never charged. It tells the period, which closes at end, or at endsAt
	// by the monotonic clock.
	calendar meter.Meter
	end      int64
	endsAt   time.Duration

	base, quota int64
	call        *rollcall.Call
	// introduced says that the first roll call is over, so the peers know of this instance.
	introduced bool
	// wasStatic says that the store has spending of this period from before it was held. The
	// share that paid for it is claimed once the fleet's size is known.
	wasStatic bool

	will *will // once the limiter has closed
}

// openHolding follows the restoring of m's gates.
func (ms *meters) openHolding(now meter.Now, m *limit, saved map[uint64]ledger.Record) {
	h := &holding{limit: m, quota: m.quota.Units}
	m.holding = h
	h.calendar.Follow(now, m.rule)
	h.readPeriod(now)
	free := h.quota
	if record := saved[ledger.Blanket]; record.Holding != nil {
		if record.End == h.end && record.Unit == m.unit {
			h.base, h.quota, free = record.Holding.Units, record.Holding.Quota, record.Holding.Free
		}
	} else {
		for _, record := range saved {
			if record.Calendar && record.End == h.end && record.Unit == m.unit {
				h.wasStatic, free = true, 0
			}
		}
	}
	h.call = rollcall.New(ms.exchange.self, h.quota, free, ms.fleet.view.Settle())
	h.call.Start(now.Mono)
	if !h.wasStatic {
		h.record(now)
	}
}

func (h *holding) readPeriod(now meter.Now) {
	h.end, _ = h.calendar.Period(now)
	_, h.endsAt = h.calendar.Room(now)
}

// period returns the current one, and whether the clock is sure enough of it to deal in it.
func (h *holding) period(now meter.Now) (_ peer.Period, sure bool) {
	end, sure := h.calendar.Period(now)
	return peer.Period{Limit: h.limit.terms, Quota: h.quota, End: h.end}, sure && end == h.end || h.end == 0 && end == 0
}

// turnPeriod claims this instance's share if a period has begun. It must come before any
// change of the limit's rule, which is the one that was in force then.
func (ms *meters) turnPeriod(now meter.Now, h *holding) {
	was, began := h.end, h.endsAt
	if h.readPeriod(now); h.end == was && (was != 0 || now.Mono < began) {
		return
	}
	x, view, rule := ms.exchange, &ms.fleet.view, h.limit.rule
	h.base, h.wasStatic = 0, false
	free := h.quota
	// A clock that has only now been set tells nothing of who was here when the period began.
	if clockSet := was == 0 && h.end != 0; h.introduced && !clockSet && view.ReadyAt() <= began && !x.limiter.closed {
		present := max(int64(1+x.peers.Present(began-view.Settle())), view.Reported())
		h.base, free = int64(rule.Share), max(0, rule.Size-present)*(h.quota/rule.Size)
	}
	h.call = rollcall.New(x.self, h.quota, free, view.Settle())
	if free > 0 {
		h.call.Start(now.Mono)
	}
	h.record(now)
}

// followShare follows the making of the limit's rule, and gives that the holding. It reports a change.
func (ms *meters) followShare(now meter.Now, h *holding) (changed bool) {
	m := h.limit
	h.calendar.Follow(now, m.rule)
	if h.quota != m.quota.Units {
		h.followQuota(now)
	}
	if h.wasStatic && ms.fleet.view.ReadyAt() != meter.Never {
		h.base, h.wasStatic = int64(m.rule.Share), false
		h.record(now)
	}
	// A reset is overdue while the clock is in doubt.
	due := max(h.endsAt, now.Mono+1)
	if h.endsAt <= now.Mono {
		due += time.Second
	}
	ms.reshareAt = min(ms.reshareAt, due)
	ms.exchange.wakeBy(now, min(due, h.call.Due()))
	was := m.rule
	m.rule = was.Holding(h.base, h.end)
	return m.rule != was
}

// followQuota keeps the holding the same part of a quota that has changed. Gifts shrink
// with it but do not grow, since the store counts them as spent by those who gave.
func (h *holding) followQuota(now meter.Now) {
	from, to := h.quota, h.limit.quota.Units
	h.base, h.quota = meter.Rescale(h.base, from, to), to
	h.call.Rescale(to, meter.Rescale(h.call.Free(), from, to))
	for _, g := range h.limit.gates() {
		if given := g.Moved(now); given > 0 && to < from {
			g.Move(now, meter.Rescale(min(given, from), from, to)-given)
			g.record(now)
		}
	}
	h.record(now)
}

// record has the store written, if there is one, and returns the write to wait for.
func (h *holding) record(now meter.Now) write {
	if r := h.limit.records; r != nil {
		return r.book.insist(now, &r.blanket)
	}
	return 0
}

func (g *quotaGate) record(now meter.Now) write {
	if r := g.limit.records; r != nil {
		return r.book.insist(now, g.ownLease())
	}
	return 0
}

func (h *holding) saved() *ledger.Holding {
	return &ledger.Holding{Units: h.base, Free: h.call.Free(), Quota: h.quota}
}

// gainLocked adds to the base.
func (l *Limiter) gainLocked(now meter.Now, h *holding, units int64) {
	h.base = min(h.base+units, h.quota)
	h.record(now)
	l.reshareLocked(true)
}

// deciding reports whether a starter may yet be awarded a share.
func (h *holding) deciding() bool { return !h.introduced && !h.call.Decided() }

// callRollsLocked moves on each roll call, and returns what the user must be told of them.
func (l *Limiter) callRollsLocked(now meter.Now) (faults []error) {
	x := l.meters.exchange
	for _, m := range l.meters.limits {
		if h := m.holding; h != nil {
			l.stepRollLocked(now, h)
			if !h.introduced && !h.call.Running() {
				h.introduced = true
				if h.call.Fresh() {
					faults = append(faults, fmt.Errorf("limit %q: too few instances have answered to tell what is left of this period, so this one holds none of it", m.name.Limit))
				}
			}
			x.wakeBy(now, h.call.Due())
		}
	}
	x.wakeBy(now, l.meters.reshareAt)
	return faults
}

func (l *Limiter) stepRollLocked(now meter.Now, h *holding) {
	x, view, free := l.meters.exchange, &l.meters.fleet.view, h.call.Free()
	size := int(x.fleetSize())
	// A starter that discovers only itself may be yet to hear of the rest.
	if view.ReadyAt() == meter.Never || size == 1 && view.Reported() > 0 && now.Mono < h.limit.openedAt+view.Settle() {
		size = 0
	}
	move := h.call.Step(now.Mono, size, h.base)
	if move.Taken > 0 {
		l.gainLocked(now, h, move.Taken)
	} else if h.call.Free() != free {
		h.record(now)
	}
	if move.Speak {
		h.speak(now, nil)
	}
	for _, id := range move.Backers {
		if p := x.peers.Find(id); p != nil {
			h.speak(now, p)
		}
	}
}

// speak says this instance's word to a peer, or to all if that is nil.
func (h *holding) speak(now meter.Now, to *peer.Peer) {
	var id peer.ID
	if to != nil {
		id = to.ID
	}
	roll := h.call.Word(id)
	roll.Period, _ = h.period(now)
	roll.Holds = h.base
	h.limit.exchange.send(to, peer.Message{Roll: &roll})
}

// holdingOf returns the holding that p speaks of, if this instance is in that period. The quota may differ.
func (x *exchange) holdingOf(now meter.Now, p *peer.Period) *holding {
	if m := x.limits[p.Limit]; m != nil && m.holding != nil {
		if own, sure := m.holding.period(now); sure && own.End == p.End {
			return m.holding
		}
	}
	return nil
}

// hearRollLocked takes a peer's word, and answers one that was said to all.
func (l *Limiter) hearRollLocked(now meter.Now, from *peer.Peer, roll *peer.Roll, direct bool) bool {
	x := l.meters.exchange
	h := x.holdingOf(now, &roll.Period)
	if h == nil {
		return false
	}
	free, decided := h.call.Free(), h.call.Decided()
	if roll.Quota == h.quota {
		if award := h.call.Hear(now.Mono, from.ID, roll, direct); award > 0 {
			l.gainLocked(now, h, award)
		}
	} else if roll.Free < roll.Quota { // a deploy that changes the quota must not start the period afresh
		h.call.Held()
	}
	if h.call.Free() != free {
		h.record(now)
	}
	if !direct {
		h.speak(now, from)
	}
	if g := h.limit.sole; g != nil && !decided && h.call.Decided() && !l.closed {
		g.followRule(now)
		g.topUp(now) // so that the first call need not wait
	}
	x.wakeBy(now, now.Mono)
	return roll.Quota == h.quota
}
