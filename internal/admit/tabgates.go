package admit

import (
	"cmp"
	"time"

	"github.com/sluice/sluice/internal/admit/line"
	"github.com/sluice/sluice/internal/admit/meter"
)

// guessedWait is the RetryAfter of a call that waits for others to end.
const guessedWait = 100 * time.Millisecond

// tabbed reports whether calls may give back what they take from m.
func (m *limit) tabbed() bool { return m.unit != meter.Requests || m.quota.Kind == meter.Concurrent }

func (m *limit) auto() bool { return m.quota.Auto && m.quota.Kind.Paced() }

// inLine is g as the line knows it.
func (g *quotaGate) inLine() gate {
	switch {
	case g.limit.quota.Kind == meter.Concurrent:
		return slotGate{g}
	case g.limit.unit != meter.Requests:
		return estimateGate{g}
	}
	return g
}

// quotaOf undoes inLine. It returns nil for any other gate.
func quotaOf(g line.Gate) *quotaGate {
	if q, ok := g.(interface{ quota() *quotaGate }); ok {
		return q.quota()
	}
	return nil
}

func (g *quotaGate) quota() *quotaGate { return g }

func (g *quotaGate) open(now meter.Now, e *entry) {
	if g.tabs++; g.trade != nil {
		e.borrowed = g.trade.paid
	}
	if g.launches {
		g.Launch(now, &e.estimate, e.units-e.borrowed)
	}
	if g.Open(&e.estimate); g.limit.tabbed() {
		g.addOpen(e.units)
	}
}

// land says that p's call has its reply, or will have none.
func (g *quotaGate) land(now meter.Now, p Permit, e *entry, replied bool) {
	g.followRule(now)
	if g.Land(now, &e.estimate, p.mono, replied); g.limit.byEndpoint && replied {
		g.limit.trips = g.Trips()
	}
}

// close counts e as spent only now, since a counter must not fall.
func (g *quotaGate) close(now meter.Now, t *Tab, e *entry) {
	m := g.limit
	g.unlist(e)
	if g.Weigh(e.first, e.units); !m.tabbed() {
		return
	}
	m.usage.spent.Add(now.Mono, uint64(e.units))
	m.usage.wasted += uint64(max(0, e.borrowed-e.units))
	spent := uint64(e.units)
	if e.isSlot() {
		spent = micros(t.permit.mono, now.Mono)
	}
	m.pressure.spenders.Add(now.Mono, t.endpoint, t.account, spent)
	held := now.Mono - t.permit.mono
	m.usualHold = cmp.Or(m.usualHold, held)
	m.usualHold += (held - m.usualHold) / 8
}

// unlist undoes open.
func (g *quotaGate) unlist(e *entry) {
	g.tabs, e.closed = g.tabs-1, true
	if g.Close(&e.estimate); g.limit.tabbed() {
		g.addOpen(-e.units)
	}
}

func (g *quotaGate) addOpen(units int64) {
	g.openUnits += units
	g.limit.usage.open += units
}

// An estimateGate is the gate of a limit on tokens or points. A call with no estimate
// needs one unit to be left, and takes none.
type estimateGate struct{ *quotaGate }

func (g estimateGate) ReadyAt(now meter.Now, cost, ahead int64, priority int) time.Duration {
	if reset, exhausted := g.Exhausted(now, max(cost, 1)+ahead, priority == Critical); exhausted {
		if g.expectsGift(priority) {
			return meter.Never
		}
		return max(reset, now.Mono+guessedWait) // the reset is overdue while the clock is in doubt
	}
	return g.quotaGate.ReadyAt(now, max(cost, 1), ahead, priority)
}

// Hopes implements line.Hopeful.
func (estimateGate) Hopes(meter.Now, int64) bool { return true }

// Outlook implements line.Hopeful. The open estimates, and those ahead, may all come to nothing.
func (g estimateGate) Outlook(now meter.Now, cost, ahead int64, priority int) (soonest, likely time.Duration) {
	if g.limit.quota.Kind.Calendar() {
		ahead = 0 // they cannot delay it, and its turn will tell whether they have left enough
	}
	return g.withPeers(now, cost, ahead-g.openUnits, g.ReadyAt(now, cost, -g.openUnits, priority), g.ReadyAt(now, cost, ahead, priority))
}

func (g estimateGate) refusal(now meter.Now) Refusal {
	why := g.quotaGate.refusal(now)
	if g.limit.quota.Kind.Calendar() && !g.expectsGift(0) {
		why.Cause = Exhausted
	}
	return why
}

// correct changes what p has open here. If a paced limit has changed since, that charge
// cannot be found: then a refund is lost, and a top-up is charged afresh.
func (g estimateGate) correct(now meter.Now, p Permit, e *entry, actual int64) {
	g.followRule(now)
	charged, owed := max(0, e.units-e.borrowed), max(0, actual-e.borrowed)
	more := owed - charged
	switch {
	case g.unchangedSince(p) || g.limit.quota.Kind.Calendar():
		g.Amend(now, p.at(), &e.estimate, charged, owed)
		if more > 0 && g.limit.records != nil {
			g.spendLease(now, more)
		}
	case more > 0:
		g.charge(now, more, false)
	}
	if t := g.trade; t != nil && more > 0 {
		t.owesUntil = g.Meter.ReadyAt(now, 1, 0)
	} else if t != nil {
		t.owesUntil = min(t.owesUntil, g.Meter.ReadyAt(now, 1, 0))
	}
	g.addOpen(actual - e.units)
	e.units = actual
}

// hasRoomLocked reports whether g holds that many units now, for a newcomer.
func (l *Limiter) hasRoomLocked(now meter.Now, g *quotaGate, units int64, priority int) bool {
	g.followRule(now)
	if room, _ := g.Room(now); room < units || g.leaseToAwait(now, units, false) != nil {
		return false
	}
	_, held := l.waiting.Decide(now, []line.Step{{Gate: g.inLine(), Unit: g.limit.unit, Cost: units}}, priority, line.Newcomer)
	return !held
}

// A slotGate is the gate of a Concurrent limit.
type slotGate struct{ *quotaGate }

// ReadyAt guesses when the slots that are taken ahead will be back. So a waiter who is
// not due for long does not keep the last slot idle.
func (g slotGate) ReadyAt(now meter.Now, _, ahead int64, _ int) time.Duration {
	if ahead == 0 && g.free() <= 0 {
		return meter.Never
	}
	_, likely := g.Outlook(now, 1, ahead, 0)
	return likely
}

// Hopes implements line.Hopeful.
func (slotGate) Hopes(meter.Now, int64) bool { return true }

// Outlook implements line.Hopeful.
func (g slotGate) Outlook(now meter.Now, _, ahead int64, _ int) (soonest, likely time.Duration) {
	lacking := ahead + 1 - g.free()
	if lacking <= 0 {
		return now.Mono, now.Mono
	}
	rounds := max(1, float64(lacking)/g.dueRule().Share)
	return now.Mono, now.Mono + meter.Seconds(rounds*cmp.Or(g.limit.usualHold, time.Second).Seconds())
}

func (g *quotaGate) free() int64 { return g.dueRule().MaxCost - g.openUnits }

func (slotGate) await(meter.Now, int64, time.Duration) {}
func (slotGate) Charge(meter.Now, int64, uint64)       {} // its tab takes the slot

func (g slotGate) refusal(now meter.Now) Refusal {
	why := g.quotaGate.refusal(now)
	why.Cause, why.RetryAfter = NoSlot, guessedWait
	return why
}
