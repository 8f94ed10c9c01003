package admit

import (
	"cmp"
	"hash/maphash"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit/line"
	"github.com/sluice/sluice/internal/admit/meter"
)

// meters holds the limits, and keeps each at this instance's share of the fleet.
type meters struct {
	reshareAt time.Duration // when time alone next changes a share
	fleet     fleetGate
	limits    []*limit // replaced whole, and only by Apply
	tabbed    bool     // some limit is
	needTabs  bool     // some limit is, or counts by replies, so every attempt has a tab
	prices    prices
	terms     map[string]Terms // of up to maxSubjects accounts
	plans     int              // how many have been applied

	maxSubjects int
	seed        maphash.Seed
	// A gate is not idle while the line or the ledger refers to it.
	line   *line.Line
	leases *leaseBook
	trim   func(*limit) // takes the limiter's lock

	exchange *exchange // nil unless instances lend and give; it never changes
}

// share gives m the rule for the fleet as it now stands, and reports a change.
// Next is the serial of the next permit.
func (ms *meters) share(now meter.Now, m *limit, next uint64) (changed bool) {
	if m.holding != nil {
		ms.turnPeriod(now, m.holding)
	}
	member, until := ms.fleet.view.Member(now.Mono, m.quota.Span())
	ms.reshareAt = min(ms.reshareAt, until)
	old, linked := m.rule, ms.linkedTo(m, member.Size)
	if changed = old == nil || old.Member != member || old.Quota != m.quota || !slices.Equal(m.linked, linked); changed {
		m.rule, m.linked, m.unchangedFrom = meter.NewRule(m.quota, member, linked...), linked, next
		if m.rule.ByReply && !m.byEndpoint { // endpoints may differ in how long they take, and accounts do not
			m.trips = cmp.Or(m.trips, new(meter.RoundTrips))
			m.rule.Trips = m.trips
		}
	}
	switch {
	case m.rule.Silent:
		m.silentUntil = until
	case old == nil, !changed:
	case old.Silent:
		m.silentUntil = 0
	default:
		m.silentUntil = max(m.silentUntil, now.Mono+m.rule.Handover(old))
	}
	if m.holding != nil {
		changed = ms.followShare(now, m.holding) || changed
	}
	if m.sole != nil {
		m.sole.followRule(now)
	}
	return changed
}

// linkedTo returns the quotas whose turns must fit together with those of m: all
// that share calls with another that takes turns, if m is one of them.
func (ms *meters) linkedTo(m *limit, size int64) (linked []meter.Quota) {
	shares := func(a *limit) bool {
		return a.quota.NeedsTurns(size) && slices.ContainsFunc(ms.limits, func(b *limit) bool {
			return a != b && b.quota.NeedsTurns(size) && a.overlaps(b)
		})
	}
	if !shares(m) {
		return nil
	}
	for _, other := range ms.limits {
		if !slices.Contains(linked, other.quota) && shares(other) {
			linked = append(linked, other.quota)
		}
	}
	return linked
}

// reshareLocked works out every share again, and lets the waiters know of a change.
func (l *Limiter) reshareLocked(changed bool) {
	ms, now := &l.meters, l.clock.withWall()
	_, rank, _ := ms.fleet.view.Latest()
	ms.reshareAt, l.clock.needsWall, l.leases.cycle = meter.Never, false, 0
	for _, m := range ms.limits {
		changed = ms.share(now, m, l.stats.Admitted+1) || changed
		staggers := rank > 0 && m.rule.Size > 1
		l.clock.needsWall = l.clock.needsWall || m.rule.NeedsWall() || staggers
		if !long(m.quota) {
			l.leases.cycle = max(l.leases.cycle, m.rule.Cycle())
		}
	}
	if changed {
		l.rerouteLocked(now, everyone)
	} else {
		l.dispatchLocked(now)
	}
}

// Ask says that a discovery begins, and that Report follows within the timeout.
func (l *Limiter) Ask(timeout time.Duration) {
	l.lock()
	defer l.mu.Unlock()
	l.meters.fleet.view.Ask(l.clock.now().Mono, timeout)
}

// Report takes an answer from discovery, or its failure if size is zero.
func (l *Limiter) Report(size, rank int64) {
	l.lock()
	defer l.mu.Unlock()
	view := &l.meters.fleet.view
	readyAt := view.ReadyAt()
	if size == 0 {
		view.Fail()
	} else {
		view.Report(l.clock.now().Mono, size, rank)
	}
	l.reshareLocked(readyAt != view.ReadyAt())
}
