package admit

import (
	"context"
	"slices"

	"github.com/sluice/sluice/internal/admit/line"
	"github.com/sluice/sluice/internal/admit/meter"
)

// A Transfer is the permit of an attempt that leaves the sending to calls made within it.
//
// The first of those, the heir, takes over the charges and pays only what they do not cover. The
// first that is an attempt takes over the slots and the probe. If the heir cannot leave at once,
// what it would pay again is given back, and it waits like any call. So the outer attempt holds
// nothing that a call within it could be waiting for.
//
// The limiter's lock guards all but the permit and the request.
type Transfer struct {
	grant
	over    bool
	probed  bool             // any probe has been given up
	unpaced [scopeKinds]bool // see refundPaceLocked

	// charges are the requests that have been paid and not given back.
	charges []charge
	// covered lists the limits at which the heir pays nothing.
	covered []*limit
	heir    origin
}

// A charge is the requests that a permit paid at one gate.
type charge struct {
	gate     *quotaGate
	permit   Permit
	requests int64
}

// NewTransfer takes p, which r asked for. Finish must follow, in place of p's own.
func NewTransfer(p Permit, r *Request) *Transfer {
	return &Transfer{grant: grant{Permit: p, Request: *r}}
}

// Finish ends the outer attempt, and whatever it still holds.
func (t *Transfer) Finish(o *Outcome) Effects {
	l := t.key.limiter
	l.lock()
	defer l.mu.Unlock()
	t.over = true
	return l.finishLocked(l.clock.now(), &t.grant, o)
}

// MakeWay gives up what a call like r needs, for an attempt that is about to wait for somebody else's.
func (t *Transfer) MakeWay(r *Request) {
	l := t.key.limiter
	l.lock()
	defer l.mu.Unlock()
	if now := l.nowLocked(); !t.over {
		t.vacateLocked(now, false)
		t.findRouteLocked(now, t.key, r)
		l.dispatchLocked(now)
	}
}

// Acquire is Limiter.Acquire for a call within the attempt. It reports whether r is the
// heir, which counts as the same call as the outer one, and may raise r's estimates to the outer's.
func (t *Transfer) Acquire(ctx context.Context, r *Request, why *Refusal) (_ Permit, ok, heir bool) {
	l := t.key.limiter
	p, ok, heir := t.pass(r)
	if ok {
		return p, true, heir
	}
	if !heir {
		p, ok = l.Acquire(ctx, r, why)
		return p, ok, false
	}
	again := *r
	again.Repeat, again.Retry, again.repays = true, false, t
	p, ok = l.Acquire(ctx, &again, why)
	r.waited, r.Wait = again.waited, again.Wait

	l.lock()
	defer l.mu.Unlock()
	now := l.nowLocked()
	if ok {
		return t.adoptLocked(p), true, true
	}
	t.refundAllLocked(now)
	t.Tab.withdrawLocked(now, func(*entry) bool { return true })
	l.dispatchLocked(now)
	return p, false, true
}

// pass hands over what is left of the permit, and lets r go if it needs nothing else that is not free.
func (t *Transfer) pass(r *Request) (p Permit, ok, heir bool) {
	l := t.key.limiter
	l.lock()
	defer l.mu.Unlock()
	now := l.nowLocked()
	if t.over {
		return p, false, false
	}
	defer l.dispatchLocked(now)
	var held []*quotaGate
	seated := r.Attempt && !t.vacated
	if r.Attempt {
		held = t.vacateLocked(now, !t.spent)
	}
	if t.spent {
		t.findRouteLocked(now, t.key, r)
		return p, false, false
	}

	t.spendLocked(now, r)
	rest := *t.key // of its limits
	rest.limits = nil
	for _, m := range t.key.limits {
		if !m.covers(r.Endpoint) || !t.settleLocked(now, m, r, true) {
			rest.limits = append(rest.limits, m)
		}
	}
	if slices.Contains(l.keys, t.key) && t.findRouteLocked(now, &rest, r) && t.passesLocked(now, r, seated, held) {
		return t.grantLocked(now, r, held), true, true
	}

	for _, m := range t.covered {
		t.settleLocked(now, m, r, false)
	}
	t.covered = nil
	t.refundPaceLocked(now, func(*scopeGate) bool { return true })
	if seated {
		l.leftSlotLocked(now, t.serial, 1)
	}
	return p, false, true
}

// vacateLocked frees the attempt's slots, and returns the gates of those at Concurrent limits.
// To the adaptive limit, a slot that is passed on is still the same call's.
func (t *Transfer) vacateLocked(now meter.Now, passedOn bool) []*quotaGate {
	l := t.key.limiter
	if t.vacated {
		return nil
	}
	if t.vacated = true; !passedOn {
		l.leftSlotLocked(now, t.serial, 0)
	}
	l.replies.ended(&t.grant, false)
	l.slots.freed.Add(1)
	l.waiting.Poke(now, &l.slots)
	return t.Tab.withdrawLocked(now, (*entry).isSlot)
}

// findRouteLocked is the limiter's, but gives up the attempt's probe if that may be what refuses r.
// One that is in nobody's way is kept, since only the attempt can close the breakers of its own names.
func (t *Transfer) findRouteLocked(now meter.Now, k *key, r *Request) bool {
	l := t.key.limiter
	if found := l.findRouteLocked(now, k, r); found || t.probed || l.route.refusal.Cause != BreakerOpen {
		return found
	}
	t.probed = true
	l.learnLocked(now, &grant{Permit: t.Permit, Request: t.Request}, &Outcome{})
	return l.findRouteLocked(now, k, r)
}

// spendLocked makes r the heir.
func (t *Transfer) spendLocked(now meter.Now, r *Request) {
	l := t.key.limiter
	t.spent, t.charges = true, l.chargesLocked(now, &t.grant)
	// The heir will tell the endpoint's breaker of the reply, and the attempt only what came of it.
	t.late = r.Attempt && r.Endpoint == t.Endpoint && !l.recoveringLocked(now, t.key, &t.Request)
	for unit := meter.InputTokens; unit <= meter.Points; unit++ {
		r.Cost[unit] = max(r.Cost[unit], t.Cost[unit])
	}
	// The provider's allowances take a refund whole, so the heir is charged there afresh. A pace does not.
	unpaced := t.grant
	unpaced.Cost[meter.Requests] = 0
	l.answeredLocked(now, &unpaced, &Outcome{NotSent: true})
}

// settleLocked reports whether what the attempt paid at m stands for r, if it may.
// Otherwise it gives back what r is about to pay again.
func (t *Transfer) settleLocked(now meter.Now, m *limit, r *Request, mayStand bool) (stands bool) {
	l := t.key.limiter
	own, cost := l.meters.gateOf(now, m, r.Endpoint, r.Account), r.Cost[m.unit]
	// A charge to another account or endpoint paces the attempts that name it. One to no name paces nothing.
	unnamed := m.byAccount && t.Account == "" || m.byEndpoint && t.Endpoint == ""
	repaid := func(g *quotaGate) bool { return g.limit == m && (g == own || unnamed) }
	covers := func(g *quotaGate, p Permit, paid int64) bool {
		return mayStand && g == own && paid >= cost && g.unchangedSince(p) && now.Mono-p.mono <= m.quota.FreshFor()
	}
	for i := range t.charges {
		c := &t.charges[i]
		if stands = stands || covers(c.gate, c.permit, c.requests); stands || !repaid(c.gate) {
			continue
		}
		if c.gate == own {
			l.refundChargeLocked(now, c, min(c.requests, cost))
		} else {
			l.refundChargeLocked(now, c, c.requests)
		}
	}
	for tab := t.Tab.first(); tab != nil && m.unit != meter.Requests; tab = tab.newer {
		for i := range tab.entries {
			e := &tab.entries[i]
			stands = stands || !e.closed && covers(e.gate, tab.permit, e.units)
		}
	}
	if stands {
		t.covered = append(t.covered, m)
	} else {
		t.Tab.withdrawLocked(now, func(e *entry) bool { return repaid(e.gate) && !e.isSlot() })
	}
	return stands
}

// passesLocked reports whether r may pass the route just found. Where the attempt has had its turn, r needs none.
func (t *Transfer) passesLocked(now meter.Now, r *Request, seated bool, held []*quotaGate) bool {
	l := t.key.limiter
	paid := func(g *scopeGate, unit meter.Unit) bool {
		return g.id == idOf(g.id.Scope, t.key.name, t.Endpoint, t.Account) && r.Cost[unit] <= t.Cost[unit] &&
			now.Mono >= g.pausedUntil && now.Mono-t.mono <= meter.AlwaysStale
	}
	var unpaid []line.Step
	var paced []*scopeGate
	for i := range l.route.steps {
		s, passed := &l.route.steps[i], false
		switch g := s.Gate.(type) {
		case *slots:
			passed = seated
		case slotGate:
			passed = slices.Contains(held, g.quotaGate)
		case *budgetGate:
			passed = paid(g.scope, g.unit)
		case *scopeGate:
			if passed = paid(g, meter.Requests); passed {
				s.Cost, paced = 0, append(paced, g)
			}
		}
		if !passed {
			unpaid = append(unpaid, *s)
		}
	}
	t.refundPaceLocked(now, func(g *scopeGate) bool { return !slices.Contains(paced, g) })
	_, stopped := l.waiting.Decide(now, unpaid, r.Priority, line.Newcomer)
	return !stopped
}

// refundPaceLocked gives back, once, the attempt's charges at those of its scopes' learned rates.
func (t *Transfer) refundPaceLocked(now meter.Now, which func(*scopeGate) bool) {
	l := t.key.limiter
	for g := range l.learning.scopesOf(now, t.key.name, t.Endpoint, t.Account) {
		if g.learned != nil && !t.unpaced[g.id.Scope] && which(g) {
			t.unpaced[g.id.Scope] = true
			g.learned.Refund(now.Mono, t.mono, t.Cost[meter.Requests])
			l.waiting.Poke(now, g)
		}
	}
}

// grantLocked lets the heir go by the route just found. It has the latest serial, since it is no new admission.
func (t *Transfer) grantLocked(now meter.Now, r *Request, held []*quotaGate) Permit {
	l := t.key.limiter
	for _, g := range held { // a slot that only the attempt needed is the heir's too
		if !g.limit.covers(r.Endpoint) {
			l.route.steps = append(l.route.steps, line.Step{Gate: slotGate{g}, Slot: true, Cost: 1})
		}
	}
	l.route.key = t.key
	l.payLocked(now, r, 1)
	l.route.noteSpender(now.Mono, r, 1)
	t.uncountLocked(r)
	p := Permit{origin: &t.key.origin, serial: l.stats.Admitted, mono: now.Mono, wall: now.Wall}
	if t.timed && r.Attempt {
		p.origin = &t.key.timedOrigin
		l.replies.left(now.Mono, r.Endpoint)
	}
	if r.Attempt && (l.meters.needTabs || t.Tab != nil) {
		p = l.openTabLocked(now, p, r)
	}
	return t.adoptLocked(p)
}

// uncountLocked follows the heir's charge, so that what both have paid at a limit counts once as spent.
func (t *Transfer) uncountLocked(r *Request) {
	for _, s := range t.key.limiter.route.steps {
		g := quotaOf(s.Gate)
		if g != nil && slices.ContainsFunc(t.charges, func(c charge) bool { return c.gate.limit == g.limit }) {
			g.limit.usage.spent.Total -= uint64(min(r.Cost[meter.Requests], t.Cost[meter.Requests]))
		}
	}
}

// adoptLocked ties the heir's permit to what the attempt has paid.
func (t *Transfer) adoptLocked(p Permit) Permit {
	if p.Tab == nil {
		t.heir = *p.origin
		p.origin = &t.heir
	} else {
		p.Tab.follow(t.Tab)
	}
	p.from = t
	return p
}

func (t *Transfer) refundAllLocked(now meter.Now) {
	for i := range t.charges {
		t.key.limiter.refundChargeLocked(now, &t.charges[i], t.charges[i].requests)
	}
}
