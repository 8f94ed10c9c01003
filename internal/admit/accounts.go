package admit

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit/meter"
)

// Terms say how an account differs from the rest.
type Terms struct {
	Weight float64 // zero for 1
	Quotas []OwnQuota
	plan   int // the one they were set under; Quotas say nothing of limits that came later
}

// An OwnQuota is an account's under the limits of that name and window.
type OwnQuota struct {
	Limit string
	meter.Own
}

func (t *Terms) ownAt(m *limit) meter.Own {
	for _, q := range t.Quotas {
		if q.Limit == m.name.Limit && q.Per == m.quota.Per && m.firstPlan <= t.plan {
			return q.Own
		}
	}
	return meter.Own{}
}

// SetTerms replaces an account's terms. It returns false if too many accounts have some.
func (l *Limiter) SetTerms(account string, terms Terms) bool {
	l.lock()
	defer l.mu.Unlock()
	now, ms := l.nowLocked(), &l.meters
	old, known := ms.terms[account]
	terms.plan = ms.plans
	switch {
	case cmp.Or(terms.Weight, 1) == 1 && len(terms.Quotas) == 0:
		delete(ms.terms, account)
	case !known && len(ms.terms) >= ms.maxSubjects:
		return false
	default:
		ms.terms[account] = terms
	}
	if old.Weight != terms.Weight || old.plan != terms.plan || !slices.Equal(old.Quotas, terms.Quotas) {
		l.rerouteLocked(now, func(t *ticket) bool { return t.request.Account == account })
	}
	return true
}

// A raise is the rule of a gate whose account has a quota of its own. Only a call names the
// account, so a gate that a peer's message has made follows the limit's rule, which is no larger.
type raise struct {
	own         meter.Own // zero once it has ended
	since       time.Duration
	basis, rule *meter.Rule // rule was worked out when the limit's was basis
}

func (g *quotaGate) own() meter.Own {
	if g.raise == nil {
		return meter.Own{}
	}
	return g.raise.own
}

func (g *quotaGate) setOwn(now meter.Now, own meter.Own) {
	if own != g.own() {
		g.raise = &raise{own: own, since: now.Mono}
	}
}

// dueRule is the rule that g is to follow.
func (g *quotaGate) dueRule() *meter.Rule {
	m, r := g.limit, g.raise
	if r == nil || r.own == (meter.Own{}) {
		return m.rule
	}
	if r.basis != m.rule {
		r.basis, r.rule = m.rule, m.rule.Raised(r.own, m.linked != nil)
	}
	return r.rule
}

// unpacedPrice is what a request counts for where no shared limit has a pace.
const unpacedPrice = time.Millisecond

// prices holds, for each unit, the nanoseconds of the shared quota that one of it takes.
type prices [len(meter.Cost{})]float64

// pricesOf goes by the tightest limit that all calls share or, for a unit that has none, the
// loosest that some do. A price must not follow the endpoint: one call to a slow endpoint
// would cost an account its turns at all the others.
func pricesOf(limits []*limit) (p prices) {
	var narrow prices
	for _, m := range limits {
		if !m.quota.Kind.Paced() || m.byAccount {
			continue
		}
		price := float64(m.quota.Per) / float64(m.quota.Units)
		if m.scope() == ScopeApp {
			p[m.unit] = max(p[m.unit], price)
		} else {
			narrow[m.unit] = min(cmp.Or(narrow[m.unit], price), price)
		}
	}
	for u := range p {
		p[u] = cmp.Or(p[u], narrow[u])
	}
	return p
}

// turnCost is what r counts for when accounts take turns.
func (ms *meters) turnCost(r *Request) time.Duration {
	var cost float64
	for u, price := range ms.prices {
		cost = max(cost, price*float64(r.Cost[u]))
	}
	cost = cmp.Or(cost, float64(unpacedPrice)*float64(r.Cost[meter.Requests]))
	return time.Duration(max(1, min(cost/cmp.Or(ms.terms[r.Account].Weight, 1), float64(24*time.Hour))))
}

// TurnCost is what r counts for when accounts take turns.
func (l *Limiter) TurnCost(r *Request) time.Duration {
	l.lock()
	defer l.mu.Unlock()
	return l.meters.turnCost(r)
}
