package admit

import (
	"time"

	"github.com/sluice/sluice/internal/admit/breaker"
	"github.com/sluice/sluice/internal/admit/learn"
	"github.com/sluice/sluice/internal/admit/line"
	"github.com/sluice/sluice/internal/admit/meter"
)

type scopeID struct {
	scope                  Scope
	key, endpoint, account string
}

func idOf(s Scope, key, endpoint, account string) scopeID {
	id := scopeID{scope: s, key: key}
	if s.byEndpoint() {
		id.endpoint = endpoint
	}
	if s.byAccount() {
		id.account = account
	}
	return id
}

func (id scopeID) holds(r *Request) bool { return id == idOf(id.scope, r.Key(), r.Endpoint, r.Account) }

// A scopeGate holds what the provider has said about one scope.
type scopeGate struct {
	id          scopeID
	pausedUntil time.Duration
	spentUntil  time.Duration // calls are refused before this, and do not wait
	learned     *learn.Rate
	allowance   learn.Allowance

	throttles breaker.Breaker
	counted   uint64 // calls up to this one left before the last throttle was counted
}

// scopesOf yields the scopes of a call that have a gate.
func (l *Limiter) scopesOf(now meter.Now, key string, r *Request, yield func(*scopeGate)) {
	for s := range scopeKinds {
		if l.scopeKinds[s] == 0 {
			continue
		}
		id := idOf(s, key, r.Endpoint, r.Account)
		g, ok := l.scopes.Get(id)
		switch {
		case !ok:
		case g.lapsed(now) && !l.line.Knows(g):
			l.scopes.Remove(id)
		default:
			yield(g)
		}
	}
}

// scope returns the gate of a scope, making it if need be. At the bound, the
// least recently used is forgotten, which costs at most one more throttle.
func (l *Limiter) scope(now meter.Now, id scopeID) *scopeGate {
	g, ok := l.scopes.Get(id)
	if ok {
		return g
	}
	for range 2 {
		if _, oldest, ok := l.scopes.GetOldest(); ok && oldest.lapsed(now) {
			l.scopes.RemoveOldest()
		}
	}
	g = &scopeGate{id: id}
	l.scopeKinds[id.scope]++
	l.scopes.Add(id, g)
	return g
}

// runMemory is how long after its pause a scope's run of throttles is remembered.
const runMemory = time.Minute

func (g *scopeGate) lapsed(now meter.Now) bool {
	if g.learned != nil && g.learned.Forgotten(now.Mono) {
		g.learned = nil
	}
	if state, _ := g.throttles.State(now.Mono); state == breaker.Open || g.throttles.Failures() > 0 && now.Mono < g.pausedUntil+runMemory {
		return false
	}
	return g.learned == nil && now.Mono >= max(g.pausedUntil, g.spentUntil) && g.allowance.Lapsed(now.Mono)
}

func (g *scopeGate) Level() line.Level {
	return [...]line.Level{ScopeCall: line.Account, ScopeEndpoint: line.Endpoint, ScopeAccount: line.Account, ScopeApp: line.Group}[g.id.scope]
}

func (g *scopeGate) ReadyAt(now meter.Now, cost, ahead int64, priority int) time.Duration {
	at := max(g.pausedUntil, g.allowance.ReadyAt(now.Mono, priority == Critical))
	if g.learned != nil {
		at = max(at, g.learned.ReadyAt(now.Mono, cost, ahead))
	}
	return at
}

func (g *scopeGate) Expect(now meter.Now, due time.Duration) {
	if g.learned != nil {
		g.learned.Expect(now.Mono, due)
	}
}

func (g *scopeGate) charge(now meter.Now, cost int64, serial uint64) {
	g.allowance.Charge(now.Mono, serial != 0)
	if g.learned != nil {
		g.learned.Charge(now.Mono, cost, 0)
	}
	if serial != 0 {
		g.throttles.Leave(now.Mono, serial)
	}
}

const providerLimit = "provider"

func (g *scopeGate) refusal(now meter.Now) Refusal {
	r := Refusal{Scope: g.id.scope, Limit: providerLimit}
	if now.Mono < g.pausedUntil {
		r.Cause = Paused
	}
	return r
}

// shut reports whether the scope refuses r outright, and if so tells r why.
func (g *scopeGate) shut(now meter.Now, r *Request) bool {
	if now.Mono < g.spentUntil {
		return !r.refuse(Refusal{Cause: Spent, Scope: g.id.scope, Limit: providerLimit, RetryAfter: g.spentUntil - now.Mono})
	}
	if _, wait := g.throttles.State(now.Mono); wait > 0 && r.Awaited {
		return !r.refuse(Refusal{Cause: BreakerOpen, Scope: g.id.scope, RetryAfter: max(wait, g.pausedUntil-now.Mono)})
	}
	return false
}
