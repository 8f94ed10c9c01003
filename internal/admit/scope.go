package admit

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit/breaker"
	"github.com/sluice/sluice/internal/admit/learn"
	"github.com/sluice/sluice/internal/admit/line"
	"github.com/sluice/sluice/internal/admit/meter"
)

// The fields of a scopeID are exported only to keep the names of the tables' functions short.
type scopeID struct {
	Scope                  Scope
	Key, Endpoint, Account string
}

func idOf(s Scope, key, endpoint, account string) scopeID {
	id := scopeID{Scope: s, Key: key}
	if s.byEndpoint() {
		id.Endpoint = endpoint
	}
	if s.byAccount() {
		id.Account = account
	}
	return id
}

func (id scopeID) holds(t *ticket) bool {
	return id == idOf(id.Scope, t.key.name, t.request.Endpoint, t.request.Account)
}

// A scopeGate holds what the provider has said about one scope.
type scopeGate struct {
	id             scopeID
	pausedUntil    time.Duration
	exhaustedUntil time.Duration // calls are refused before this, and do not wait
	unavailable    bool          // the latest pause was for an outage, and no later call has succeeded
	learned        *learn.Rate
	allowance      learn.Allowance // of calls, since the provider's idea of cost need not be ours
	budgets        []*budgetGate   // of tokens and points: at most one for each unit

	throttles breaker.Breaker
	counted   uint64 // calls up to this one left before the last throttle was counted
	// The throttles have asked for the same pause in vain since runFrom.
	runFrom, asked time.Duration
}

// runMemory is how long after its pause a scope's run of throttles is remembered.
const runMemory = time.Minute

// lapsed reports whether all that the provider said has run out.
func (g *scopeGate) lapsed(now meter.Now) bool {
	if g.learned != nil && g.learned.Forgotten(now.Mono) {
		g.learned = nil
	}
	if state, _ := g.throttles.State(now.Mono); state == breaker.Open || g.throttles.Failures() > 0 && now.Mono < g.pausedUntil+runMemory {
		return false
	}
	return g.learned == nil && now.Mono >= max(g.pausedUntil, g.exhaustedUntil) && g.allowance.Lapsed(now.Mono) &&
		!slices.ContainsFunc(g.budgets, func(b *budgetGate) bool { return !b.allowance.Lapsed(now.Mono) })
}

func (g *scopeGate) Level() line.Level {
	return [...]line.Level{ScopeCall: line.Account, ScopeEndpoint: line.Endpoint, ScopeAccount: line.Account, ScopeApp: line.Group}[g.id.Scope]
}

func (g *scopeGate) ReadyAt(now meter.Now, cost, ahead int64, priority int) time.Duration {
	at := max(g.pausedUntil, g.allowance.ReadyAt(now.Mono, 1, 0, priority == Critical))
	if g.learned != nil {
		at = max(at, g.learned.ReadyAt(now.Mono, cost, ahead))
	}
	return at
}

func (g *scopeGate) await(now meter.Now, _ int64, due time.Duration) {
	if g.learned != nil {
		g.learned.Expect(now.Mono, due)
	}
}

func (g *scopeGate) Charge(now meter.Now, cost int64, serial uint64) {
	g.allowance.Charge(now.Mono, 1, serial)
	if g.learned != nil {
		g.learned.Charge(now.Mono, cost, 0)
	}
	if serial != 0 {
		g.throttles.Leave(now.Mono, serial)
	}
}

const providerLimit = "provider"

func (g *scopeGate) refusal(now meter.Now) Refusal {
	r := Refusal{Cause: Limited, Scope: g.id.Scope, Limit: providerLimit}
	if now.Mono < g.pausedUntil {
		r.Cause = Paused
	}
	return r
}

func (g *scopeGate) culprit() *culprit {
	if g.unavailable {
		return boundOutage
	}
	return boundProvider
}

// shut returns the refusal of a call that the scope turns away outright, if it does.
func (g *scopeGate) shut(now meter.Now, attempt bool) Refusal {
	if now.Mono < g.exhaustedUntil {
		return Refusal{Cause: Exhausted, Scope: g.id.Scope, Limit: providerLimit, RetryAfter: g.exhaustedUntil - now.Mono}
	}
	if _, wait := g.throttles.State(now.Mono); wait > 0 && attempt {
		return Refusal{Cause: BreakerOpen, Scope: g.id.Scope, RetryAfter: max(wait, g.pausedUntil-now.Mono), culprit: boundBreaker}
	}
	return Refusal{}
}

// throttledFor takes a throttle that asks for a pause, and returns how long pauses have been of no use.
// That starts over after a success, an idle second, or when the provider is counting down.
func (g *scopeGate) throttledFor(now meter.Now, sent, pause time.Duration) time.Duration {
	if g.throttles.Run() == 0 || sent > g.pausedUntil+time.Second || pause < g.asked/2 {
		g.runFrom = now.Mono
	}
	g.asked = pause
	return now.Mono - g.runFrom
}

// pause reports whether it lengthened the pause by enough to matter to waiters.
func (g *scopeGate) pause(now meter.Now, d time.Duration, exhausted bool) bool {
	until := &g.pausedUntil
	if exhausted {
		until = &g.exhaustedUntil
	}
	longer := now.Mono+d-d/10 > *until
	*until = max(*until, now.Mono+d)
	return longer
}
