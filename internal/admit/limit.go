package admit

import (
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit/learn"
	"github.com/sluice/sluice/internal/admit/ledger"
	"github.com/sluice/sluice/internal/admit/line"
	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/minheap"
)

// A limit is one configured quota. It has one gate or, if it is kept by account or
// by endpoint, a gate for each subject: each account, endpoint or pair.
type limit struct {
	sole     *quotaGate
	subjects *subjects
	// rule is this instance's share. The sole gate always follows it, and a
	// subject's from when it is next used.
	rule *meter.Rule
	unit meter.Unit
	// needsVetting says that there is more to ask of the limit than its pace.
	needsVetting          bool
	byAccount, byEndpoint bool
	silentUntil           time.Duration // while the turns are being changed
	endpoints             []string      // sorted; nil for all

	name   ledger.Name
	quota  meter.Quota
	linked []meter.Quota // see meter.NewRule
	// firstPlan is the plan since which one like it has been there without a break, under any key.
	firstPlan int
	// unchangedFrom is the first serial that was charged as the limit now stands.
	unchangedFrom uint64
	overdrawn     *meter.Rule       // the latest that a call has overdrawn
	removed       bool              // from the plan, though tabs may still refer to it
	usualHold     time.Duration     // how long its tabs stay open
	trips         *meter.RoundTrips // if each endpoint has its own, those of the latest reply

	records  *records // nil without a ledger
	usage    usage
	pressure pressure
	culprit  culprit
	fullest  *fullest // nil unless it has a day or month for each subject

	// These are for a limit that is shared by message.
	exchange *exchange
	terms    uint64 // names it to peers
	openedAt time.Duration
	holding  *holding // a day's or month's

	throttled   suspects
	blamedUntil time.Duration
	// lastSlowed is the subject whose learned rate the statistics show.
	lastSlowed *quotaGate
}

func (m *limit) covers(endpoint string) bool { return m.endpoints == nil || m.lists(endpoint) }

func (m *limit) lists(endpoint string) bool {
	if len(m.endpoints) <= 8 { // a few tests for equality beat a search
		return slices.Contains(m.endpoints, endpoint)
	}
	_, found := slices.BinarySearch(m.endpoints, endpoint)
	return found
}

// overlaps reports whether one call can meet both limits.
func (m *limit) overlaps(other *limit) bool {
	return (m.name.Key == "" || other.name.Key == "" || m.name.Key == other.name.Key) &&
		(m.endpoints == nil || slices.ContainsFunc(m.endpoints, other.covers))
}

func (m *limit) level() line.Level {
	switch {
	case m.byAccount:
		return line.Account
	case m.byEndpoint:
		return line.Endpoint
	}
	return line.Group
}

// breadth orders the limits of one level by how many calls share them.
func (m *limit) breadth() (b int) {
	if m.endpoints == nil {
		b += 2
	}
	if m.name.Key == "" {
		b++
	}
	return b
}

// scope is the narrowest scope that holds all the calls of one gate.
func (m *limit) scope() Scope {
	switch narrow := m.byEndpoint || m.endpoints != nil; {
	case m.byAccount && narrow:
		return ScopeCall
	case m.byAccount:
		return ScopeAccount
	case narrow:
		return ScopeEndpoint
	}
	return ScopeApp
}

// gates returns every gate of m.
func (m *limit) gates() []*quotaGate {
	if m.subjects == nil {
		return []*quotaGate{m.sole}
	}
	return slices.Collect(maps.Values(m.subjects.gates))
}

// A quotaGate is one limit's meter for one subject.
type quotaGate struct {
	meter.Meter
	limit   *limit
	learned *learn.Rate
	lease   *lease // made when the gate first needs a record of its own
	trade   *trade // nil unless the limit has an exchange
	raise   *raise // nil unless its account has a quota of its own
	subject uint64
	slot    minheap.Slot
	// tabs counts those that are open here, and openUnits what they have taken.
	tabs     int32
	launches bool // the tab of the call just charged is to launch it
	// waits counts the latest calls that had to wait here, and waitsBefore did so before the last charge.
	waits, waitsBefore uint8
	openUnits          int64
}

func (g *quotaGate) Level() line.Level { return g.limit.level() }

func (g *quotaGate) followRule(now meter.Now) {
	if rule := g.dueRule(); g.Rule() != rule {
		g.Follow(now, rule)
	}
}

// unchangedSince reports whether g counts as it did when p was charged, so that the charge can be found.
func (g *quotaGate) unchangedSince(p Permit) bool {
	return p.serial >= g.limit.unchangedFrom && (g.raise == nil || p.mono >= g.raise.since)
}

// slowed returns the learned rate, if one is still remembered.
func (g *quotaGate) slowed(now meter.Now) *learn.Rate {
	if g.learned != nil && g.learned.Forgotten(now.Mono) {
		g.learned = nil
	}
	return g.learned
}

// heldBack reports whether a learned rate is below the rule's.
func (g *quotaGate) heldBack(now meter.Now) bool {
	return g.slowed(now) != nil && g.learned.PerSecond(now.Mono) < g.Rule().Rate
}

func (g *quotaGate) wanting() bool { return g.trade != nil && g.trade.want != nil }

func (g *quotaGate) ReadyAt(now meter.Now, cost, ahead int64, priority int) (at time.Duration) {
	switch {
	case g.trade == nil:
		at = g.Meter.ReadyAt(now, cost, ahead)
	case g.limit.holding != nil && cost+min(ahead, 0) > g.Spendable(now, priority == Critical):
		return meter.Never // it waits for a gift
	case g.trade.want == nil:
		at = g.Meter.ReadyAt(now, cost, ahead)
	default:
		at = g.trade.want.purse.ReadyAt(now, &g.Meter, cost, ahead, g.trade.owesUntil)
	}
	if g.learned != nil && g.heldBack(now) {
		at = max(at, g.learned.ReadyAt(now.Mono, cost, ahead))
	}
	return max(at, g.limit.silentUntil)
}

func (g *quotaGate) await(now meter.Now, cost int64, due time.Duration) {
	if due == meter.Never {
		return
	}
	g.Wanted(now, max(cost, 1))
	// A lender's waits are many and short, and each would lose part of a token.
	g.Expect(now, due, g.trade == nil || now.Mono > g.trade.tradedAt+time.Second)
	if g.learned != nil {
		g.learned.Expect(now.Mono, due)
	}
}

func (g *quotaGate) Charge(now meter.Now, cost int64, serial uint64) {
	if g.limit.unit == meter.Requests || serial == 0 { // an attempt's estimate counts when its tab closes
		g.limit.usage.spent.Add(now.Mono, uint64(cost))
	}
	g.waits, g.waitsBefore = 0, g.waits // unless the call has waited
	g.launches = serial != 0 && g.CountsByReply()
	g.charge(now, cost, g.launches)
}

// charge leaves the meter to the call's tab if that will launch it.
func (g *quotaGate) charge(now meter.Now, cost int64, launches bool) {
	if g.learned != nil {
		g.learned.Charge(now.Mono, cost, g.Rule().Rate)
	}
	if g.trade != nil {
		if cost = g.pay(now, cost); cost == 0 && g.limit.unit == meter.Requests {
			return // an estimate leaves an empty charge, for a top-up to find
		}
	}
	if !launches {
		g.Meter.Charge(now, cost)
	}
	if cost > 1 && g.Rule().Overdraws(cost) {
		g.limit.overdrawn = g.Rule()
	}
	if g.limit.records != nil {
		g.spendLease(now, cost)
	}
	if g.limit.holding != nil {
		g.topUp(now)
	}
}

// refund gives back the requests that p was charged. If the limit has changed since,
// that charge cannot be found. If the gate has traded since, a loan may have paid it.
func (g *quotaGate) refund(now meter.Now, p *grant) {
	if charged := p.Cost[meter.Requests]; g.unchangedSince(p.Permit) && (g.trade == nil || g.trade.tradedAt < p.mono) {
		g.Amend(now, p.at(), p.Tab.estimateAt(g), charged, 0)
		if g.learned != nil {
			g.learned.Refund(now.Mono, p.mono, charged)
		}
	}
}

func (g *quotaGate) refusal(meter.Now) Refusal {
	return Refusal{Cause: Limited, Scope: g.limit.scope(), Limit: g.limit.name.Limit}
}

func (g *quotaGate) culprit() *culprit { return &g.limit.culprit }
