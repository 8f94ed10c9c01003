package admit

import (
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit/line"
	"github.com/sluice/sluice/internal/admit/meter"
)

// A route is what stands between one call and the provider, at one instant.
type route struct {
	// steps holds the gates, narrowest first, and then any leases that fall short.
	// Those come last so that nothing is written for a call that cannot leave anyway.
	steps  []line.Step
	leases []line.Step
	key    *key
	limits uint64 // which of the key's limits are among the steps
	// refusal has a Cause if the call is turned away without waiting.
	refusal Refusal
}

func (rt *route) refuse(why Refusal) bool {
	rt.refusal = why
	return false
}

// findRouteLocked fills l.route for r and key k, and returns false if that holds a refusal.
func (l *Limiter) findRouteLocked(now meter.Now, k *key, r *Request) bool {
	rt := &l.route
	rt.steps, rt.leases, rt.key, rt.limits = rt.steps[:0], rt.leases[:0], k, 0
	if rt.refusal.Cause != None {
		rt.refusal = Refusal{}
	}
	if l.closed {
		return rt.refuse(Refusal{Cause: Closed})
	}
	if r.Priority < l.shedBelow {
		return rt.refuse(Refusal{Cause: Shed, Limit: "Degraded", RetryAfter: time.Second})
	}
	for i, m := range k.limits {
		if !m.covers(r.Endpoint) {
			continue
		}
		g, cost := m.sole, r.Cost[m.unit]
		if g == nil || cost > m.rule.MaxCost || m.needsVetting {
			if g = l.vetLocked(now, m, r); g == nil {
				return false
			}
		}
		rt.steps = append(rt.steps, line.Step{Gate: g, Unit: m.unit, Cost: cost})
		rt.limits |= 1 << (i & 63)
	}
	if !l.learning.quiet.Load() && !l.addLearnedLocked(now, r) {
		return false
	}
	if now.Mono < l.meters.fleet.view.ReadyAt() {
		rt.steps = append(rt.steps, line.Step{Gate: &l.meters.fleet})
	}
	if r.Attempt && l.slots.most > 0 {
		rt.steps = append(rt.steps, line.Step{Gate: &l.slots})
	}
	if len(rt.leases) > 0 {
		rt.steps = append(rt.steps, rt.leases...)
	}
	return true
}

// vetLocked returns r's gate at m, or nil if m refuses r outright. It notes a lease
// that r must wait for.
func (l *Limiter) vetLocked(now meter.Now, m *limit, r *Request) *quotaGate {
	rt, cost := &l.route, r.Cost[m.unit]
	if cost > m.rule.MaxCost {
		rt.refuse(Refusal{Cause: TooCostly, Limit: m.name.Limit,
			Err: fmt.Errorf("Call.Cost is %d, but this instance's share is %d", cost, m.rule.MaxCost)})
		return nil
	}
	g := l.meters.gateOf(now, m, r.Endpoint, r.Account)
	if g == nil {
		rt.refuse(Refusal{Cause: Shed, Limit: "MaxScopes", RetryAfter: max(time.Second, m.quota.Per)})
		return nil
	}
	if !m.needsVetting {
		return g
	}
	if reset, exhausted := g.Exhausted(now, cost, r.Priority == Critical); exhausted {
		rt.refuse(Refusal{Cause: Exhausted, Scope: m.scope(), Limit: m.name.Limit, RetryAfter: reset - now.Mono})
		return nil
	}
	switch lease := g.leaseToAwait(now, cost, r.hasty); {
	case lease == nil:
	case now.Mono < l.leases.retryAt:
		rt.refuse(lease.refusal(now))
		return nil
	default:
		rt.leases = append(rt.leases, line.Step{Gate: lease, Unit: m.unit, Cost: cost})
	}
	return g
}

// addLearnedLocked adds the gates of r's scopes, and asks its endpoint's breaker.
func (l *Limiter) addLearnedLocked(now meter.Now, r *Request) bool {
	rt := &l.route
	for g := range l.learning.scopesOf(now, rt.key.name, r.Endpoint, r.Account) {
		if why := g.shut(now, r.Attempt); why.Cause != None {
			return rt.refuse(why)
		}
		at := 0
		for at < len(rt.steps) && rt.steps[at].Gate.Level() < g.Level() {
			at++
		}
		rt.steps = slices.Insert(rt.steps, at, line.Step{Gate: g, Cost: r.Cost[meter.Requests]})
	}
	if wait := l.learning.openFor(now, r.Endpoint); wait > 0 && r.Attempt {
		return rt.refuse(Refusal{Cause: BreakerOpen, Scope: ScopeEndpoint, RetryAfter: wait})
	}
	return true
}

// A forecast says how long a call will wait, and where in the line it belongs.
type forecast struct {
	line.Forecast
	path line.Path
}

// forecastLocked looks down the route just found. Last says that every waiter
// arrived before r.
func (l *Limiter) forecastLocked(now meter.Now, r *Request, last bool) forecast {
	path := line.Path{
		Group:    line.Signature{Key: l.route.key.index, Limits: l.route.limits, Slot: r.Attempt},
		Endpoint: r.Endpoint, Account: r.Account,
	}
	return forecast{l.waiting.Forecast(now, l.route.steps, path, r.Priority, last), path}
}

// heldUp reports whether anything but the ledger delays the call.
func (f *forecast) heldUp() bool {
	_, onDisk := f.Bottleneck.(*lease)
	return f.Held && !onDisk
}

// tooLate is the refusal of a call that cannot wait for f.
func (f *forecast) tooLate(now meter.Now) Refusal {
	why := f.Bottleneck.(gate).refusal(now)
	if f.At > now.Mono {
		why.RetryAfter = f.At - now.Mono
	}
	return why
}
