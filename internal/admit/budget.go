package admit

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit/learn"
	"github.com/sluice/sluice/internal/admit/line"
	"github.com/sluice/sluice/internal/admit/meter"
)

// A budgetGate follows the tokens or points that the provider says one scope has left.
type budgetGate struct {
	scope     *scopeGate
	unit      meter.Unit
	allowance learn.Allowance
}

func (b *budgetGate) Level() line.Level { return b.scope.Level() }

func (b *budgetGate) ReadyAt(now meter.Now, cost, ahead int64, priority int) time.Duration {
	return b.allowance.ReadyAt(now.Mono, cost, ahead, priority == Critical)
}

// Outlook implements line.Hopeful.
func (b *budgetGate) Outlook(now meter.Now, cost, ahead int64, priority int) (soonest, likely time.Duration) {
	return b.ReadyAt(now, cost, -b.allowance.Owed(), priority), b.ReadyAt(now, cost, ahead, priority)
}

func (*budgetGate) await(meter.Now, int64, time.Duration) {}

func (b *budgetGate) Charge(now meter.Now, cost int64, serial uint64) {
	b.allowance.Charge(now.Mono, cost, serial != 0)
}

func (b *budgetGate) refusal(now meter.Now) Refusal { return b.scope.refusal(now) }

// allowanceIn returns the scope's allowance in one unit, and the gate that follows it.
func (g *scopeGate) allowanceIn(unit meter.Unit) (*learn.Allowance, gate) {
	if unit == meter.Requests {
		return &g.allowance, g
	}
	i := slices.IndexFunc(g.budgets, func(b *budgetGate) bool { return b.unit == unit })
	if i < 0 {
		i, g.budgets = len(g.budgets), append(g.budgets, &budgetGate{scope: g, unit: unit})
	}
	return &g.budgets[i].allowance, g.budgets[i]
}

// spentUntil is when every allowance of the scope has something left.
func (g *scopeGate) spentUntil(now meter.Now) time.Duration {
	at := g.allowance.ReadyAt(now.Mono, 1, 0, true)
	for _, b := range g.budgets {
		at = max(at, b.ReadyAt(now, 1, 0, Critical))
	}
	return at
}

// answeredLocked tells the allowances of p's scopes that its attempt has finished.
func (l *Limiter) answeredLocked(now meter.Now, p *grant, sent bool) {
	for g := range l.learning.scopesOf(now, p.key.name, p.Endpoint, p.Account) {
		answer := func(a *learn.Allowance, at gate, cost int64) {
			if !sent {
				a.Refund(cost)
				l.waiting.Poke(at)
			}
			a.Answered(cost)
		}
		if !sent && g.learned != nil {
			g.learned.Refund(now.Mono, p.mono, p.Cost[meter.Requests])
		}
		answer(&g.allowance, g, 1)
		for _, b := range g.budgets {
			answer(&b.allowance, b, p.Cost[b.unit])
		}
	}
}

// Observe takes the provider's report of what is left of a budget, from the call r.
func (l *Limiter) Observe(s Scope, key string, r *Request, unit meter.Unit, report learn.Report) {
	l.lock()
	defer l.mu.Unlock()
	now := l.nowLocked()
	if l.keys[0].name == "" { // the name is that of an enclosing guard's key
		key = ""
	}
	if report.Own = 1; unit != meter.Requests {
		report.Own = r.Cost[unit]
	}
	g := l.learning.scope(now, idOf(s, key, r.Endpoint, r.Account))
	size, _, _ := l.meters.fleet.view.Latest()
	was := g.spentUntil(now)
	allowance, follower := g.allowanceIn(unit)
	allowance.Observe(now.Mono, report, size)
	l.waiting.Poke(follower)
	if was <= now.Mono && g.spentUntil(now) > now.Mono {
		l.rerouteLocked(now, g.id.holds)
	}
	l.dispatchLocked(now)
}
