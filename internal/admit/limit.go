package admit

import (
	"hash/maphash"
	"math/bits"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/sluice/sluice/internal/admit/learn"
	"github.com/sluice/sluice/internal/admit/ledger"
	"github.com/sluice/sluice/internal/admit/line"
	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/admit/tally"
)

// A limit is one configured quota, with a gate for each of its scopes.
type limit struct {
	name                  ledger.Name
	quota                 meter.Quota
	endpoints             map[string]bool // nil for all
	byAccount, byEndpoint bool
	durable               bool

	rule      *meter.Rule
	ruleUntil time.Duration

	sole *quotaGate // unless scoped
	// scoped is keyed by hash, to keep it small. Scopes that collide share a
	// quota, which errs on the safe side.
	scoped  *simplelru.LRU[uint64, *quotaGate]
	trimmer *time.Timer // set while some scope is bulky

	spent       tally.Seconds
	waited      time.Duration
	throttled   suspects
	blamedUntil time.Duration
	// lastSlowed is the scope whose learned rate the statistics show.
	lastSlowed *quotaGate
}

func (m *limit) covers(endpoint string) bool { return m.endpoints == nil || m.endpoints[endpoint] }

func (m *limit) level() line.Level {
	switch {
	case m.byAccount:
		return line.Account
	case m.byEndpoint:
		return line.Endpoint
	}
	return line.Group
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

// gateOf returns the gate of r at m, or nil if m tracks all that it may.
func (l *Limiter) gateOf(now meter.Now, m *limit, r *Request) *quotaGate {
	g := m.sole
	if g == nil {
		id := l.scopeHash(m, r)
		var known bool
		if g, known = m.scoped.Peek(id); !known {
			if !l.makeRoom(now, m) {
				return nil
			}
			g = l.newGate(now, m, id)
		}
		g.lastUsed = now.Mono
		if m.trimmer == nil && g.Bulky() {
			l.trimLater(m)
		}
	}
	if g.Rule() != m.rule || m.durable && g.lease == nil {
		l.updateGate(now, g)
	}
	return g
}

func (l *Limiter) newGate(now meter.Now, m *limit, id uint64) *quotaGate {
	g := &quotaGate{limit: m, id: id, lastUsed: now.Mono}
	l.updateGate(now, g)
	if m.scoped == nil {
		m.sole = g
	} else {
		m.scoped.Add(id, g)
	}
	return g
}

func (l *Limiter) updateGate(now meter.Now, g *quotaGate) {
	if g.Rule() != g.limit.rule {
		g.Follow(now, g.limit.rule)
	}
	if g.limit.durable && g.lease == nil {
		g.lease = &leaseGate{limiter: l, gate: g}
	}
}

func (l *Limiter) scopeHash(m *limit, r *Request) uint64 {
	var endpoint, account string
	if m.byEndpoint {
		endpoint = r.Endpoint
	}
	if m.byAccount {
		account = r.Account
	}
	if l.opts.Ledger != nil { // it must mean the same after a restart
		return ledger.Scope(endpoint, account)
	}
	return maphash.String(l.seed, account) ^ bits.RotateLeft64(maphash.String(l.seed, endpoint), 1)
}

const (
	// keepIdle spares a scope that returns soon the cost of being made again.
	keepIdle = time.Minute
	// evictTries bounds the search for an idle scope.
	evictTries = 8
)

// makeRoom forgets scopes that are as good as new, and reports whether another
// fits. Forgetting a drained one would hand it a fresh quota.
func (l *Limiter) makeRoom(now meter.Now, m *limit) bool {
	for tries := range evictTries {
		full := m.scoped.Len() >= l.opts.MaxScopes
		id, g, ok := m.scoped.GetOldest()
		if !ok || !full && tries >= 2 {
			break
		}
		if (full || now.Mono-g.lastUsed > keepIdle) && l.idle(now, g) {
			m.scoped.Remove(id)
			l.dropLease(g)
		} else {
			m.scoped.Get(id) // to the back
		}
	}
	return m.scoped.Len() < l.opts.MaxScopes
}

func (l *Limiter) idle(now meter.Now, g *quotaGate) bool {
	if g.lease != nil && (g.lease.busy() || l.line.Knows(g.lease)) {
		return false
	}
	return g.slowed(now) == nil && !l.line.Knows(g) && g.Idle(now)
}

// gates returns every gate of m.
func (m *limit) gates() []*quotaGate {
	if m.scoped == nil {
		return []*quotaGate{m.sole}
	}
	return m.scoped.Values()
}

// A quotaGate is one scope of a limit.
type quotaGate struct {
	meter.Meter
	limit    *limit
	id       uint64
	lastUsed time.Duration
	learned  *learn.Rate
	lease    *leaseGate
}

func (g *quotaGate) Level() line.Level { return g.limit.level() }

// slowed returns the learned rate, if one is still remembered.
func (g *quotaGate) slowed(now meter.Now) *learn.Rate {
	if g.learned != nil && g.learned.Forgotten(now.Mono) {
		g.learned = nil
	}
	return g.learned
}

func (g *quotaGate) ReadyAt(now meter.Now, cost, ahead int64, _ int) time.Duration {
	at := g.Meter.ReadyAt(now, cost, ahead)
	if g.Rule().Silent {
		at = max(at, g.limit.ruleUntil)
	}
	if g.learned != nil && g.slowed(now) != nil && g.learned.PerSecond(now.Mono) < g.Rule().Rate {
		at = max(at, g.learned.ReadyAt(now.Mono, cost, ahead))
	}
	return at
}

func (g *quotaGate) Expect(now meter.Now, due time.Duration) {
	g.Meter.Expect(now, due)
	if g.learned != nil {
		g.learned.Expect(now.Mono, due)
	}
}

func (g *quotaGate) charge(now meter.Now, cost int64, _ uint64) {
	g.Charge(now, cost)
	g.limit.spent.Add(now.Mono, uint64(cost))
	if g.learned != nil {
		g.learned.Charge(now.Mono, cost, g.Rule().Rate)
	}
}

func (g *quotaGate) refusal(meter.Now) Refusal {
	return Refusal{Scope: g.limit.scope(), Limit: g.limit.name.Limit}
}
