package admit

import (
	"cmp"
	"time"

	"github.com/sluice/sluice/internal/admit/ledger"
	"github.com/sluice/sluice/internal/admit/line"
	"github.com/sluice/sluice/internal/admit/meter"
)

// A crash must not hand out a fresh quota, and a call must not cost a disk write. So
// the ledger is told ahead of time what may be spent, as a lease, and a restart
// counts the whole of it as spent. Close writes the exact figures instead.
//
// A long limit counts its lease: so many units, and no call leaves without them.
//
// A short limit moves too fast for that, so its leases are timed. One blanket lease
// lets every subject have half of its share outstanding. A subject that needs more
// takes a lease of its own, for its burst and its full pace. A call waits a moment for
// either, but goes without if the store fails: one window is all that is at stake.
const (
	// longFrom is the longest window of a short limit.
	longFrom = time.Minute
	// leasesPerShare makes a counted lease 0.8% of the share. With the calls that
	// were charged but not yet sent, a crash then forfeits under 1%.
	leasesPerShare = 125
	// A timed lease runs for leaseTerm, and a call renews it in its last third.
	leaseTerm = 30 * time.Second
)

func long(q meter.Quota) bool { return q.Kind.Calendar() || q.Per > longFrom }

// records is what a limit has in the ledger, beside the leases of its gates.
type records struct {
	book    *leaseBook
	counted bool
	blanket lease
	widest  int64 // of the blankets so far: what they allowed may outlast a share that shrinks
	// inherited is the blanket lease that the last process left behind, which each
	// new gate must assume was used.
	inherited meter.Lease
	lastSpent meter.Now
}

// A lease is the record of one gate, or a limit's blanket. It is on a call's route,
// as a gate that never opens, only while it falls short of that call.
type lease struct {
	limit *limit
	gate  *quotaGate // nil for the blanket
	// held is what the ledger is sure to have, and asked what is being written.
	held, asked     terms
	spent           int64 // the running total that a counted lease bounds
	wanted          int64 // the cost of the costliest call that waits
	queued, writing bool
	stored          bool // the ledger may have a record
	owed            bool // it goes with every write until one succeeds
}

// terms say what a lease allows.
type terms struct {
	// units is a running total if the lease is counted. Otherwise it is the most that
	// may be outstanding under the blanket, or may leave at once under a gate's own.
	units int64
	until time.Duration // of a timed lease
	rule  *meter.Rule   // whose pace a gate's timed lease allows
}

// keepRecords begins or goes on with m's records, whose kind follows its window.
func (m *limit) keepRecords(book *leaseBook) {
	if m.records == nil {
		m.records = &records{book: book, counted: long(m.quota), blanket: lease{limit: m}}
	}
	if m.records.counted == long(m.quota) {
		return
	}
	m.records.counted = long(m.quota)
	for _, g := range m.gates() {
		if old := g.lease; old != nil { // terms of one kind mean nothing in the other
			g.lease = &lease{limit: m, gate: g, stored: old.stored}
		}
	}
}

// restore gives a new limit what the ledger had of it.
func (m *limit) restore(now meter.Now, saved map[uint64]ledger.Record) {
	for subject, record := range saved {
		switch {
		case record.Calendar != m.quota.Kind.Calendar(), record.Unit != m.unit:
		case subject == ledger.Blanket:
			m.records.inherited, m.records.lastSpent, m.records.blanket.stored = record.Lease, record.LastSpent(now), true
		case (subject == 0) == (m.subjects == nil):
			if m.exchange == nil { // with a share of its own again, gifts would come on top
				record.Received = 0
			}
			g := m.newGate(now, subject, record.Own)
			g.Restore(now, record.State, record.Lease)
			g.ownLease().stored = true
		}
	}
	if m.stillInherits(now) {
		m.records.widest = m.records.inherited.Units
	}
	for _, g := range m.gates() {
		g.inherit(now)
	}
}

// stillInherits reports whether the last process's blanket may count against a new gate.
func (m *limit) stillInherits(now meter.Now) bool {
	r := m.records
	if r == nil || r.inherited.Units == 0 {
		return false
	}
	return now.Mono-r.lastSpent.Mono < max(2*m.quota.Span(), meter.Seconds(float64(r.inherited.Units)/m.rule.Rate))
}

func (g *quotaGate) inherit(now meter.Now) {
	if m := g.limit; m.stillInherits(now) {
		g.Assume(now, m.records.lastSpent, m.records.inherited.Units)
	}
}

func (g *quotaGate) ownLease() *lease {
	if g.lease == nil {
		g.lease = &lease{limit: g.limit, gate: g}
	}
	return g.lease
}

// leaseToAwait returns the lease that must be written before cost may leave, or nil.
func (g *quotaGate) leaseToAwait(now meter.Now, cost int64, hasty bool) *lease {
	r := g.limit.records
	switch {
	case r == nil:
	case r.counted:
		if own := g.ownLease(); cost > own.held.units-own.spent {
			return own
		}
	case !hasty && !r.book.ailing():
		if timed, covers := g.timedLease(now, cost, cost); !covers {
			return timed
		}
	}
	return nil
}

// timedLease returns the lease that a call of that cost draws on, and whether it
// covers the call. Uncharged is the part of the cost that the meter is yet to count.
func (g *quotaGate) timedLease(now meter.Now, cost, uncharged int64) (_ *lease, covers bool) {
	blanket, own := &g.limit.records.blanket, g.lease
	ownCovers := own != nil && now.Mono < own.held.until && own.held.rule == g.Rule() && cost <= own.held.units
	outstanding := g.Outstanding(now)
	if uncharged > g.limit.rule.Half()-outstanding {
		return g.ownLease(), ownCovers
	}
	return blanket, ownCovers || now.Mono < blanket.held.until && outstanding+uncharged <= blanket.held.units
}

// spendLease follows a charge, and renews the lease before the next call has to wait.
func (g *quotaGate) spendLease(now meter.Now, cost int64) {
	r := g.limit.records
	if r.counted {
		own := g.ownLease()
		if own.spent += cost; 2*(own.held.units-own.spent) < own.block() {
			r.book.renew(now, own)
		}
	} else if timed, covers := g.timedLease(now, cost, 0); !covers || timed.held.until-now.Mono < r.book.cycle+leaseTerm/3 {
		timed.await(now, cost, meter.Never)
	}
}

// block is the size of a counted lease.
func (e *lease) block() int64 {
	share := int64(e.gate.dueRule().Share)
	return max(share/leasesPerShare, min(share/100, 1))
}

// ask begins a write, and returns the record. Either the old record or the new may be
// the one that a crash leaves, so the calls that go meanwhile must keep to both.
func (e *lease) ask(now meter.Now) ledger.Entry {
	term := leaseTerm + e.limit.records.book.cycle
	rule, until := e.limit.rule, now.Wall+int64(term)
	var saved meter.Lease
	switch {
	case e.gate == nil && e.limit.holding != nil:
	case e.gate == nil:
		r := e.limit.records
		r.widest = max(r.widest, rule.Half())
		saved = meter.Lease{Units: r.widest, Until: until}
		e.asked = terms{units: rule.Half(), until: now.Mono + term}
	case !e.timed():
		saved.Units = max(e.block(), e.wanted)
		// Those calls must also leave the waiter what it needs.
		e.held.units = min(e.held.units, e.spent+saved.Units-e.wanted)
		e.asked = terms{units: e.spent + saved.Units}
	default:
		rule = e.gate.dueRule()
		saved = meter.Lease{Units: max(rule.Depth(), e.wanted), Pace: rule.Rate, Until: until}
		e.asked = terms{units: saved.Units, until: now.Mono + term, rule: rule}
	}
	if e.timed() {
		e.held.units = min(e.held.units, e.asked.units)
	}
	e.queued, e.writing, e.stored, e.wanted = false, true, true, 0
	return e.entry(now, saved)
}

func (e *lease) entry(now meter.Now, saved meter.Lease) ledger.Entry {
	record := &ledger.Record{Calendar: e.limit.quota.Kind.Calendar(), Unit: e.limit.unit, Lease: saved, State: meter.State{At: now.Wall}}
	if e.gate != nil {
		e.gate.followRule(now)
		record.State, record.Own = e.gate.Save(now), e.gate.own()
	} else if h := e.limit.holding; h != nil {
		record.End, record.Holding = h.end, h.saved()
	}
	entry := e.deletion()
	entry.Record = record
	return entry
}

func (e *lease) deletion() ledger.Entry {
	if e.gate == nil {
		return ledger.Entry{Name: e.limit.name, Subject: ledger.Blanket}
	}
	return ledger.Entry{Name: e.limit.name, Subject: e.gate.subject}
}

// exactEntries returns what replaces m's leases once no call can leave. The blanket
// comes last, so that it stands until all that it covered is written.
func (m *limit) exactEntries(now meter.Now) (entries []ledger.Entry) {
	r := m.records
	for _, g := range m.gates() {
		g.followRule(now)
		switch stored := g.lease != nil && g.lease.stored; {
		case g.IdleAt(now) > now.Mono || stored && r.counted:
			entries = append(entries, g.ownLease().entry(now, meter.Lease{}))
		case stored:
			entries = append(entries, g.lease.deletion())
		}
	}
	switch {
	case m.holding != nil && !m.holding.wasStatic:
		entries = append(entries, r.blanket.entry(now, meter.Lease{}))
	case m.subjects != nil && m.stillInherits(now): // for the subjects that this process never saw
		entries = append(entries, r.blanket.entry(now, meter.Lease{Units: r.inherited.Units, Until: r.lastSpent.Wall}))
	case r.blanket.stored:
		entries = append(entries, r.blanket.deletion())
	}
	return entries
}

func (e *lease) timed() bool { return !e.limit.records.counted }

func (e *lease) busy() bool { return e.queued || e.writing || e.owed }

func (e *lease) Level() line.Level { return e.limit.level() }

func (*lease) ReadyAt(meter.Now, int64, int64, int) time.Duration { return meter.Never }

func (e *lease) await(now meter.Now, cost int64, _ time.Duration) {
	e.wanted = max(e.wanted, cost)
	e.limit.records.book.renew(now, e)
}

// Lazy implements line.Lazy.
func (*lease) Lazy() {}

func (*lease) Charge(meter.Now, int64, uint64) {} // no call passes it

func (e *lease) refusal(meter.Now) Refusal {
	return Refusal{Cause: StoreFailed, Limit: e.limit.name.Limit, RetryAfter: retryWriteIn, Err: cmp.Or(e.limit.records.book.err, errSlowStore), culprit: e.culprit()}
}

func (*lease) culprit() *culprit { return boundStore }
