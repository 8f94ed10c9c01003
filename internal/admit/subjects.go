package admit

import (
	"cmp"
	"hash/maphash"
	"math/bits"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit/ledger"
	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/minheap"
)

const (
	// keepIdle spares a subject that returns soon the cost of being made again.
	keepIdle = time.Minute
	// recheckIn is when a gate that a waiter, a tab or a write refers to is looked at again.
	recheckIn = 100 * time.Millisecond
	// trimBatch is the number of gates trimmed in one hold of the lock.
	trimBatch = 256
)

// subjects holds the gates of a limit that is kept by account or by endpoint. Only
// an idle gate is ever forgotten, since a drained one would come back with a fresh quota.
type subjects struct {
	// gates is keyed by hash, to keep it small. Subjects that collide share a
	// quota, which errs on the safe side.
	gates map[uint64]*quotaGate
	// byIdle has each gate under the earliest that it can be idle, under the rule
	// orderedBy. A charge does not move it: that is found out when it comes up.
	byIdle    minheap.Heap[time.Duration, *quotaGate]
	orderedBy *meter.Rule
	trimmer   *time.Timer // set while some gate is bulky
}

// subjectOf keeps the names of a call that m tells apart.
func (m *limit) subjectOf(endpoint, account string) (_, _ string) {
	if !m.byEndpoint {
		endpoint = ""
	}
	if !m.byAccount {
		account = ""
	}
	return endpoint, account
}

// gateOf returns the gate of a call at m, or nil if m tracks all the subjects that it may.
func (ms *meters) gateOf(now meter.Now, m *limit, endpoint, account string) *quotaGate {
	if m.subjects == nil {
		return m.sole
	}
	endpoint, account = m.subjectOf(endpoint, account)
	terms := ms.terms[account]
	own := terms.ownAt(m)
	return ms.subjectGate(now, m, ms.hash(endpoint, account), &own)
}

// gateFor is gateOf for a subject's hash.
func (ms *meters) gateFor(now meter.Now, m *limit, id uint64) *quotaGate {
	if m.subjects == nil {
		return m.sole
	}
	return ms.subjectGate(now, m, id, nil)
}

// subjectGate is given the quota of the subject's account, or nil if that is not known.
func (ms *meters) subjectGate(now meter.Now, m *limit, id uint64, own *meter.Own) *quotaGate {
	s := m.subjects
	g := s.gates[id]
	if g == nil {
		if !ms.makeRoom(now, m) {
			return nil
		}
		g = m.newGate(now, id, *cmp.Or(own, &meter.Own{}))
		g.inherit(now)
	} else if own != nil {
		g.setOwn(now, *own)
	}
	g.followRule(now)
	if s.trimmer == nil && g.Bulky() {
		ms.trimLater(m)
	}
	return g
}

func (ms *meters) hash(endpoint, account string) uint64 {
	if ms.leases.ledger != nil || ms.exchange != nil { // it must mean the same after a restart, and to peers
		return ledger.Subject(endpoint, account)
	}
	return maphash.String(ms.seed, account) ^ bits.RotateLeft64(maphash.String(ms.seed, endpoint), 1)
}

// hasSubject reports whether a hash from elsewhere can name a gate of m.
func (m *limit) hasSubject(id uint64) bool {
	return id != ledger.Blanket && (id == 0) == (m.subjects == nil)
}

func (m *limit) newGate(now meter.Now, subject uint64, own meter.Own) *quotaGate {
	g := &quotaGate{limit: m, subject: subject}
	g.setOwn(now, own)
	if m.exchange != nil {
		g.trade = &trade{tradedAt: -meter.Horizon}
	}
	if g.followRule(now); m.holding != nil {
		g.JoinPeriod(now, &m.holding.calendar)
	}
	if s := m.subjects; s == nil {
		m.sole = g
	} else {
		s.gates[subject] = g
		s.byIdle.Put(&g.slot, g, now.Mono)
	}
	return g
}

// makeRoom reports whether another subject fits. When the table is full it finds an
// idle gate if there is any. Before that it looks at two long due, which keeps pace
// with the new ones.
func (ms *meters) makeRoom(now meter.Now, m *limit) bool {
	s := m.subjects
	full := func() bool { return len(s.gates) >= ms.maxSubjects }
	if full() && s.orderedBy != m.rule { // a faster rule frees gates sooner
		s.orderedBy = m.rule
		for _, g := range s.gates {
			s.byIdle.Put(&g.slot, g, now.Mono)
		}
	}
	for looked := 0; len(s.gates) > 0; looked++ {
		g, at := s.byIdle.Min()
		if at > now.Mono || !full() && (looked >= 2 || at > now.Mono-keepIdle) {
			break
		}
		if at = ms.idleAt(now, g); at > now.Mono {
			s.byIdle.Put(&g.slot, g, at)
			continue
		}
		s.byIdle.Remove(&g.slot)
		delete(s.gates, g.subject)
		ms.leases.drop(g)
	}
	return !full()
}

// idleAt is the earliest that g can be forgotten.
func (ms *meters) idleAt(now meter.Now, g *quotaGate) time.Duration {
	g.followRule(now)
	at := now.Mono
	if g.limit.quota.Kind != meter.Concurrent {
		at = g.IdleAt(now)
	}
	if learned := g.slowed(now); learned != nil {
		at = max(at, learned.ForgottenAt())
	}
	if g.tabs > 0 || g.wanting() || ms.line.Knows(g.inLine()) || g.lease != nil && (g.lease.busy() || ms.line.Knows(g.lease)) {
		at = max(at, now.Mono+recheckIn)
	}
	return at
}

// trimLater frees the logs of m's gates once they have fallen idle. It takes a
// timer, since no call may come to do it.
func (ms *meters) trimLater(m *limit) {
	m.subjects.trimmer = time.AfterFunc(max(keepIdle, m.quota.Span()), func() { ms.trim(m) })
}

func (l *Limiter) trim(m *limit) {
	l.lock()
	m.subjects.trimmer = nil
	gates := m.gates()
	l.mu.Unlock()
	for batch := range slices.Chunk(gates, trimBatch) {
		l.lock()
		now := l.clock.now()
		for _, g := range batch {
			g.followRule(now) // whose window may be longer
			if g.Trim(now); g.Bulky() && m.subjects.trimmer == nil && !l.closed {
				l.meters.trimLater(m)
			}
		}
		l.mu.Unlock()
	}
}

func (ms *meters) stopTrimming() {
	for _, m := range ms.limits {
		if m.subjects != nil && m.subjects.trimmer != nil {
			m.subjects.trimmer.Stop()
		}
	}
}
