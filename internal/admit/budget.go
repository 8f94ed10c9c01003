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
	// counted says that some limit has the unit. Otherwise the user has not asked for
	// estimates to be reserved: a call waits until the budget holds its own, and takes nothing.
	counted       bool
	reportedAfter uint64 // the latest serial as of the latest report
}

func (b *budgetGate) counting(units int64) int64 {
	if b.counted {
		return units
	}
	return 0
}

func (b *budgetGate) Level() line.Level { return b.scope.Level() }

func (b *budgetGate) ReadyAt(now meter.Now, cost, ahead int64, priority int) time.Duration {
	return b.allowance.ReadyAt(now.Mono, cost, b.counting(ahead), priority == Critical)
}

// Hopes implements line.Hopeful.
func (*budgetGate) Hopes(meter.Now, int64) bool { return true }

// Outlook implements line.Hopeful.
func (b *budgetGate) Outlook(now meter.Now, cost, ahead int64, priority int) (soonest, likely time.Duration) {
	return b.ReadyAt(now, cost, -b.allowance.Owed(), priority), b.ReadyAt(now, cost, ahead, priority)
}

func (*budgetGate) await(meter.Now, int64, time.Duration) {}

func (b *budgetGate) Charge(now meter.Now, cost int64, serial uint64) {
	b.allowance.Charge(now.Mono, b.counting(cost), serial)
}

func (b *budgetGate) refusal(now meter.Now) Refusal { return b.scope.refusal(now) }
func (b *budgetGate) culprit() *culprit             { return b.scope.culprit() }

// budgetIn returns the scope's budget in one unit, making it if need be.
func (g *scopeGate) budgetIn(unit meter.Unit) *budgetGate {
	i := slices.IndexFunc(g.budgets, func(b *budgetGate) bool { return b.unit == unit })
	if i < 0 {
		i, g.budgets = len(g.budgets), append(g.budgets, &budgetGate{scope: g, unit: unit})
	}
	return g.budgets[i]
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
func (l *Limiter) answeredLocked(now meter.Now, p *grant, o *Outcome) {
	for g := range l.learning.scopesOf(now, p.key.name, p.Endpoint, p.Account) {
		if g.allowance.Answered(1, p.serial, o.NotSent); o.NotSent {
			if g.learned != nil {
				g.learned.Refund(now.Mono, p.mono, p.Cost[meter.Requests])
			}
			l.waiting.Poke(now, g)
		}
		for _, b := range g.budgets {
			// A later report may be the call's own, which has already left it out.
			refund := o.NotSent || o.Refused && p.serial > b.reportedAfter
			if b.allowance.Answered(b.counting(p.Cost[b.unit]), p.serial, refund); refund {
				l.waiting.Poke(now, b)
			}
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
	g := l.learning.scope(now, idOf(s, key, r.Endpoint, r.Account))
	size, _, _ := l.meters.fleet.view.Latest()
	was := g.spentUntil(now)
	if unit == meter.Requests {
		report.Own = 1
		g.allowance.Observe(now.Mono, report, size)
		l.waiting.Poke(now, g)
	} else {
		b := g.budgetIn(unit)
		b.counted = slices.ContainsFunc(l.meters.limits, func(m *limit) bool { return m.unit == unit && m.covers(r.Endpoint) })
		b.reportedAfter, report.Own = l.stats.Admitted, b.counting(r.Cost[unit])
		b.allowance.Observe(now.Mono, report, size)
		l.waiting.Poke(now, b)
	}
	if was <= now.Mono && g.spentUntil(now) > now.Mono {
		l.rerouteLocked(now, g.id.holds)
	}
	l.dispatchLocked(now)
}
