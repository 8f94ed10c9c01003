package admit

import (
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit/line"
	"github.com/sluice/sluice/internal/admit/meter"
)

// findRoute fills l.route with the gates that r must pass with key k, narrowest
// first, and returns which of the key's limits those are. It returns false, with
// r's refusal, if r is to be turned away without waiting.
func (l *Limiter) findRoute(now meter.Now, k *key, r *Request) (limits uint64, ok bool) {
	l.route = l.route[:0]
	if l.closed {
		return 0, r.refuse(Refusal{Cause: Closed})
	}
	if r.Priority < l.shedBelow {
		return 0, r.refuse(Refusal{Cause: Shed, Limit: "Degraded", RetryAfter: time.Second})
	}
	for i, m := range k.limits {
		if m.covers(r.Endpoint) {
			if !l.addLimit(now, m, r) {
				return 0, false
			}
			limits |= 1 << i
		}
	}
	if l.scopes.Len() > 0 && !l.addScopes(now, k, r) {
		return 0, false
	}
	if now.Mono < l.fleet.ReadyAt() {
		l.route = append(l.route, &l.settling)
	}
	if !r.Awaited {
		return limits, true
	}
	if b, ok := l.breakers.Peek(r.Endpoint); ok {
		if _, wait := b.State(now.Mono); wait > 0 {
			return 0, r.refuse(Refusal{Cause: BreakerOpen, Scope: ScopeEndpoint, RetryAfter: wait})
		}
	}
	if l.slots.most > 0 {
		l.route = append(l.route, &l.slots)
	}
	return limits, true
}

func (l *Limiter) addLimit(now meter.Now, m *limit, r *Request) bool {
	if r.Cost > m.rule.MaxCost {
		return r.refuse(Refusal{Cause: TooCostly, Limit: m.name.Limit,
			Err: fmt.Errorf("Call.Cost is %d, but this instance's share is %d", r.Cost, m.rule.MaxCost)})
	}
	g := l.gateOf(now, m, r)
	if g == nil {
		return r.refuse(Refusal{Cause: Shed, Limit: "MaxScopes", RetryAfter: max(time.Second, m.quota.Per)})
	}
	if reset, spent := g.Spent(now, r.Cost, r.Priority == Critical); spent {
		return r.refuse(Refusal{Cause: Spent, Scope: m.scope(), Limit: m.name.Limit, RetryAfter: reset - now.Mono})
	}
	l.route = append(l.route, g)
	if m.durable {
		if now.Mono < l.leases.retryAt && !g.lease.covers(r.Cost) {
			return r.refuse(g.lease.refusal(now))
		}
		l.route = append(l.route, g.lease)
	}
	return true
}

func (l *Limiter) addScopes(now meter.Now, k *key, r *Request) bool {
	open := true
	l.scopesOf(now, k.name, r, func(g *scopeGate) {
		open = open && !g.shut(now, r)
		at := 0
		for at < len(l.route) && l.route[at].Level() < g.Level() {
			at++
		}
		l.route = slices.Insert(l.route, at, gate(g))
	})
	return open
}

// shortcut admits the usual call, which meets one plain limit with room to spare
// and nothing else, without listing its route. It must decline whatever findRoute
// or clear might hold up.
func (l *Limiter) shortcut(now meter.Now, k *key, r *Request) bool {
	if len(k.limits) != 1 || l.closed || r.Priority < l.shedBelow || l.line.Len() > 0 || l.scopes.Len() > 0 ||
		now.Mono < l.fleet.ReadyAt() || r.Awaited && (l.breakers.Len() > 0 || l.slots.most > 0) {
		return false
	}
	m := k.limits[0]
	g := m.sole
	if g == nil || m.endpoints != nil || m.durable || g.learned != nil || !g.ChargeIfFull(now, r.Cost) {
		return false
	}
	m.spent.Add(now.Mono, uint64(r.Cost))
	l.admit(now, k, r, nil)
	return true
}

// clear reports whether r can pass l.route now, without delaying a waiter.
func (l *Limiter) clear(now meter.Now, r *Request) bool {
	waiters := l.line.Len() > 0
	for _, g := range l.route {
		if g.ReadyAt(now, r.Cost, 0, r.Priority) > now.Mono || waiters && l.line.YieldsUntil(now, g, r.Cost, r.Priority) != 0 {
			return false
		}
	}
	return true
}

// admit charges r to every gate of its route.
func (l *Limiter) admit(now meter.Now, k *key, r *Request, route []gate) {
	l.counts.Admitted++
	k.admitted++
	r.key, r.sent, r.serial = k, now.Mono, 0
	if r.Awaited {
		r.serial = l.counts.Admitted
		l.slots.taken++
		if r.Retry {
			l.counts.Retries++
		} else {
			l.counts.FirstAttempts++
		}
		if b, ok := l.breakers.Peek(r.Endpoint); ok {
			b.Leave(now.Mono, r.serial)
		}
	}
	for _, g := range route {
		g.charge(now, r.Cost, r.serial)
	}
	if now.Mono >= l.minuteEnds {
		l.ageTallies(now)
	}
	l.endpoints.Add(r.Endpoint, uint64(r.Cost))
	l.accounts.Add(r.Account, uint64(r.Cost))
}

// A forecast says how long a call will wait.
type forecast struct {
	path line.Path
	// at is the earliest that the call can leave, if nobody ahead gives up, and
	// bottleneck is the gate that sets it. A gate that cannot tell the time is
	// the bottleneck only if no other delays the call.
	at         time.Duration
	bottleneck gate
}

// foresee looks down l.route. Waiters in other lanes count only if they are
// known to be ahead, which they are for a new call.
func (l *Limiter) foresee(now meter.Now, k *key, limits uint64, r *Request, newcomer bool) forecast {
	f := forecast{at: now.Mono, path: line.Path{
		Group:    line.Signature{Key: k.index, Limits: limits, Slot: r.Awaited},
		Endpoint: r.Endpoint, Account: r.Account,
	}}
	inLane := l.line.Ahead(f.path, r.Priority)
	for _, g := range l.route {
		ahead, yield := inLane, time.Duration(0)
		if newcomer && l.line.Len() > 0 {
			ahead, yield = max(ahead, l.line.Queued(g, r.Priority)), l.line.YieldsUntil(now, g, r.Cost, r.Priority)
		}
		switch at := max(yield, g.ReadyAt(now, r.Cost, ahead, r.Priority)); {
		case at == meter.Never:
			if _, onDisk := f.bottleneck.(*leaseGate); f.at == now.Mono && (f.bottleneck == nil || onDisk) {
				f.bottleneck = g
			}
		case at > f.at:
			f.at, f.bottleneck = at, g
		}
	}
	return f
}

// heldUp reports whether anything but the ledger delays the call.
func (f *forecast) heldUp() bool {
	_, onDisk := f.bottleneck.(*leaseGate)
	return f.bottleneck != nil && !onDisk
}

// tooLate is the refusal of a call that cannot wait for f.
func (f *forecast) tooLate(now meter.Now) Refusal {
	r := f.bottleneck.refusal(now)
	if f.at > now.Mono {
		r.RetryAfter = f.at - now.Mono
	}
	return r
}
