package admit

import (
	"time"

	"github.com/sluice/sluice/internal/admit/breaker"
	"github.com/sluice/sluice/internal/admit/meter"
)

// A Reply is what an attempt showed.
type Reply struct {
	// Health counts for the endpoint's breaker.
	Health breaker.Outcome
	// Scope is paused for Pause, or refused for that long if Spent.
	Scope Scope
	Pause time.Duration
	Spent bool
	// Throttled counts for the scope's breaker, and SlowDown lowers its rate.
	Throttled, SlowDown bool
	// Revoked says that the provider refused the app key.
	Revoked bool
}

// Effects is what a Reply changed.
type Effects struct {
	// BreakerChanged says that a breaker moved to Breaker, for Cooldown if open.
	BreakerChanged bool
	Breaker        breaker.State
	Cooldown       time.Duration
	// NewPause says that the scope's pause now ends later than it did.
	NewPause bool
	// OtherKey says that the call could go by another key.
	OtherKey bool
}

// Done ends an awaited call.
func (l *Limiter) Done(r *Request, reply Reply) (e Effects) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.slots.taken--
	waitsForSlot := l.slots.most > 0 && l.line.Len() > 0
	if reply == (Reply{Health: breaker.Success}) && !waitsForSlot && l.scopes.Len() == 0 && l.healthy(r.Endpoint) {
		return e // spare the usual call a reading of the clock
	}
	now := l.clock()
	l.recordHealth(now, r, reply.Health, &e)
	l.recordScopes(now, r, reply, &e)
	if reply.Revoked && len(l.keys) > 1 {
		r.key.benchedUntil = now.Mono + benchFor
		l.reroute(now, func(w *Request) bool { return w.key == r.key })
	}
	if reply.Revoked || reply.Pause > 0 {
		e.OtherKey = l.otherKeyServes(now, r)
	}
	if waitsForSlot {
		l.line.Poke(&l.slots)
		l.dispatch(now)
	}
	return e
}

// healthy reports whether a success would leave the endpoint's breaker as it is.
func (l *Limiter) healthy(endpoint string) bool {
	b, ok := l.breakers.Peek(endpoint)
	return l.opts.Breaker.Ratio == 0 && (!ok || b.Failures() == 0)
}

func (l *Limiter) recordHealth(now meter.Now, r *Request, o breaker.Outcome, e *Effects) {
	b, ok := l.breakers.Get(r.Endpoint)
	if !ok {
		if o != breaker.Failure && l.opts.Breaker.Ratio == 0 {
			return
		}
		b = &breaker.Breaker{}
		l.breakers.Add(r.Endpoint, b)
	}
	if l.record(now, b, &l.opts.Breaker, r, o, e) {
		l.reroute(now, func(w *Request) bool { return w.Endpoint == r.Endpoint })
	}
}

// record reports whether the outcome opened b.
func (l *Limiter) record(now meter.Now, b *breaker.Breaker, p *breaker.Policy, r *Request, o breaker.Outcome, e *Effects) bool {
	if !b.Record(now.Mono, p, r.serial, l.counts.Admitted, o) {
		return false
	}
	e.BreakerChanged = true
	e.Breaker, e.Cooldown = b.State(now.Mono)
	return e.Breaker == breaker.Open
}

func (l *Limiter) recordScopes(now meter.Now, r *Request, reply Reply, e *Effects) {
	var named *scopeGate
	if reply.Pause > 0 {
		named = l.scope(now, idOf(reply.Scope, r.Key(), r.Endpoint, r.Account))
		e.NewPause = named.pause(now, reply.Pause, reply.Spent)
	}
	runs, opened := l.opts.Breaker, false
	runs.Ratio = 0
	l.scopesOf(now, r.Key(), r, func(g *scopeGate) {
		g.allowance.Answered()
		o := breaker.Neutral
		switch {
		case reply.Health == breaker.Success:
			o = breaker.Success
		case reply.Throttled && g == named && r.serial > g.counted:
			// Calls in flight together fail together, and count as one.
			o, g.counted = breaker.Failure, l.counts.Admitted
		}
		opened = l.record(now, &g.throttles, &runs, r, o, e) || opened
	})
	if reply.Throttled {
		l.counts.Throttles++
	}
	if reply.SlowDown && named != nil {
		l.slowDown(now, r, named)
	}
	if e.NewPause || opened {
		l.reroute(now, named.id.holds)
	}
}

// pause reports whether it lengthened the pause by enough to matter to waiters.
func (g *scopeGate) pause(now meter.Now, d time.Duration, spent bool) bool {
	until := &g.pausedUntil
	if spent {
		until = &g.spentUntil
	}
	longer := now.Mono+d-d/10 > *until
	*until = max(*until, now.Mono+d)
	return longer
}

// Pause applies a pause that another instance was given.
func (l *Limiter) Pause(s Scope, key, endpoint, account string, d time.Duration, spent bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.catchUp()
	if g := l.scope(now, idOf(s, key, endpoint, account)); g.pause(now, d, spent) {
		l.reroute(now, g.id.holds)
	}
}

// Observe takes the provider's report of what is left of a budget.
func (l *Limiter) Observe(s Scope, key, endpoint, account string, quota, remaining int64, reset time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.catchUp()
	if l.keys[0].name == "" { // the name is that of an enclosing guard's key
		key = ""
	}
	g := l.scope(now, idOf(s, key, endpoint, account))
	size, _, _ := l.fleet.Latest()
	was := g.allowance.ReadyAt(now.Mono, true)
	g.allowance.Observe(now.Mono, reset, quota, remaining, size)
	l.line.Poke(g)
	if was <= now.Mono && g.allowance.ReadyAt(now.Mono, true) > now.Mono {
		l.reroute(now, g.id.holds)
	}
	l.dispatch(now)
}
