package admit

import (
	"cmp"
	"fmt"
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
	if len(l.halts.until) > 0 {
		if why := l.halts.refusal(now, r); why.Cause != None {
			return rt.refuse(why)
		}
	}
	for i, m := range k.limits {
		if !m.covers(r.Endpoint) {
			continue
		}
		if cost := r.Cost[m.unit]; m.sole != nil && cost <= m.rule.MaxCost && !m.needsVetting {
			rt.steps = append(rt.steps, line.Step{Gate: m.sole, Cost: cost})
		} else if !l.vetLocked(now, m, r) {
			return false
		}
		rt.limits |= 1 << (i & 63)
	}
	if !l.learning.quiet.Load() && !l.addLearnedLocked(now, r) {
		return false
	}
	if now.Mono < l.meters.fleet.view.ReadyAt() {
		rt.steps = append(rt.steps, line.Step{Gate: &l.meters.fleet})
	}
	if r.Attempt && l.slots.bounded {
		rt.steps = append(rt.steps, line.Step{Gate: &l.slots})
	}
	if len(rt.leases) > 0 {
		rt.steps = append(rt.steps, rt.leases...)
	}
	return true
}

// vetLocked adds r's gate at m, and notes a lease that r must wait for. It returns
// false if m refuses r outright.
func (l *Limiter) vetLocked(now meter.Now, m *limit, r *Request) bool {
	rt, cost := &l.route, m.costOf(r)
	if m.quota.Kind == meter.Concurrent && !r.Attempt {
		return true
	}
	g := l.meters.gateOf(now, m, r.Endpoint, r.Account)
	if g == nil {
		return rt.refuse(Refusal{Cause: Shed, Limit: "MaxScopes", RetryAfter: max(time.Second, m.quota.Per)})
	}
	if most := g.Rule().MaxCost; cost > most {
		return rt.refuse(m.tooCostly(cost, most))
	}
	if !m.needsVetting {
		rt.steps = append(rt.steps, line.Step{Gate: g, Cost: cost})
		return true
	}
	if m.fullest != nil {
		m.fullest.note(now, g, r, cost)
	}
	// If only open estimates are in the way, the call waits to see what they come to.
	if reset, exhausted := g.Exhausted(now, max(cost, 1)-g.openUnits, r.Priority == Critical); exhausted && !g.expectsGift(r.Priority) {
		l.holdsUpLocked(now, g, rt.key, r, true)
		return rt.refuse(Refusal{Cause: Exhausted, Scope: m.scope(), Limit: m.name.Limit, RetryAfter: g.exhaustedFor(reset - now.Mono), culprit: &m.culprit})
	}
	switch lease := g.leaseToAwait(now, cost, r.hasty); {
	case lease == nil:
	case now.Mono < l.leases.retryAt:
		return rt.refuse(lease.refusal(now))
	default:
		rt.leases = append(rt.leases, line.Step{Gate: lease, Unit: m.unit, Cost: cost})
	}
	rt.steps = append(rt.steps, line.Step{Gate: g.inLine(), Unit: m.unit, Slot: m.quota.Kind == meter.Concurrent, Cost: cost})
	return true
}

func (m *limit) costOf(r *Request) int64 {
	if m.quota.Kind == meter.Concurrent {
		return 1
	}
	return r.Cost[m.unit]
}

func (m *limit) tooCostly(cost, most int64) Refusal {
	err := fmt.Errorf("Call.Cost is %d, but this instance's share is %d", cost, most)
	if m.unit != meter.Requests {
		err = fmt.Errorf("the estimate is %d %v, but this instance's share is %d", cost, m.unit, most)
	}
	return Refusal{Cause: TooCostly, Limit: m.name.Limit, Err: err}
}

// Oversize says whether r costs too much for any key: it returns TooCostly if it is above the
// share, Exhausted if it is above what is left of a period, and otherwise None.
func (l *Limiter) Oversize(r *Request) (cause Cause) {
	l.lock()
	defer l.mu.Unlock()
	now := l.clock.now()
	for _, k := range l.keys {
		l.findRouteLocked(now, k, r)
		if cause = l.route.refusal.Cause; cause != TooCostly && cause != Exhausted {
			return None
		}
	}
	return cause
}

// insert puts s ahead of the other steps of its level.
func (rt *route) insert(s line.Step) {
	rt.steps = append(rt.steps, s)
	for i := len(rt.steps) - 1; i > 0 && rt.steps[i-1].Gate.Level() >= s.Gate.Level(); i-- {
		rt.steps[i-1], rt.steps[i] = s, rt.steps[i-1]
	}
}

// addLearnedLocked adds the gates of r's scopes, and asks its breakers.
func (l *Limiter) addLearnedLocked(now meter.Now, r *Request) bool {
	rt := &l.route
	for g := range l.learning.scopesOf(now, rt.key.name, r.Endpoint, r.Account) {
		if why := g.shut(now, r.Attempt); why.Cause != None {
			return rt.refuse(why)
		}
		for _, b := range g.budgets {
			rt.insert(line.Step{Gate: b, Unit: b.unit, Cost: r.Cost[b.unit]})
		}
		rt.insert(line.Step{Gate: g, Cost: r.Cost[meter.Requests]})
	}
	if why := l.learning.refusal(now, r); why.Cause != None && r.Attempt {
		return rt.refuse(why)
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

// refuseLateLocked is f.tooLate for a call that is turned away.
func (l *Limiter) refuseLateLocked(now meter.Now, f *forecast, r *Request) Refusal {
	l.holdsUpLocked(now, f.Bottleneck, l.route.key, r, true)
	why, blamed := f.tooLate(now), f.Bottleneck
	// A call that has too many ahead of it is held up by whatever holds them.
	if f.Behind {
		blamed = cmp.Or(l.waiting.Blame(now.Mono, l.route.steps), blamed)
	}
	why.culprit = blamed.(gate).culprit()
	return why
}

// tooLate is the refusal of a call that cannot wait for f.
func (f *forecast) tooLate(now meter.Now) Refusal {
	why := f.Bottleneck.(gate).refusal(now)
	// At alone will not do: if it counts on loans, it may stay a moment ahead for ever.
	if f.At > now.Mono || f.Likely > now.Mono && why.Cause != NoSlot {
		why.RetryAfter = max(f.At-now.Mono, min(f.Likely-now.Mono, guessedWait))
	}
	return why
}
