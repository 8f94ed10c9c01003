package admit

import (
	"time"

	"github.com/sluice/sluice/internal/admit/breaker"
	"github.com/sluice/sluice/internal/admit/meter"
)

// A Permit lets one call leave, at once. With its Request it says what was charged and
// when, so that Finish can amend the charge and weigh what the call showed. It is
// small enough to travel in registers.
type Permit struct {
	key    *key
	serial uint64 // rises in the order that attempts leave
	mono   time.Duration
	wall   int64
}

func (p Permit) at() meter.Now { return meter.Now{Mono: p.mono, Wall: p.wall} }

// A grant is a permit together with its request.
type grant struct {
	Permit
	Request
}

// Key names the app key that the call must use.
func (p Permit) Key() string { return p.key.name }

// Age is the time since the permit was given.
func (p Permit) Age() time.Duration { return time.Since(p.key.limiter.clock.began) - p.mono }

// An Outcome is what an attempt showed. The zero Outcome shows nothing.
type Outcome struct {
	// Health counts for the endpoint's breaker.
	Health breaker.Outcome
	// Scope is paused for Pause, or refused for that long if Exhausted.
	Scope     Scope
	Exhausted bool
	// Throttled counts for the scope's breaker, and SlowDown lowers its rate.
	Throttled, SlowDown bool
	// Revoked says that the provider refused the app key.
	Revoked bool
	Pause   time.Duration
	// Actual, if not nil, replaces the cost that was charged. It is all zero for a
	// call that never left.
	Actual *meter.Cost
}

// Effects is what an Outcome changed.
type Effects struct {
	// BreakerChanged says that a breaker moved to Breaker, for Cooldown if open.
	BreakerChanged bool
	Breaker        breaker.State
	// NewPause says that the scope's pause now ends later than it did.
	NewPause bool
	// OtherKey says that the call could go by another key.
	OtherKey bool
	Cooldown time.Duration
}

// Finish ends the attempt that r asked for. It must be called once, and may be called
// after Close.
func (p Permit) Finish(r *Request, o *Outcome) Effects {
	l := p.key.limiter
	if *o == (Outcome{Health: breaker.Success}) && l.slots.most == 0 && l.learning.quiet.Load() {
		l.slots.freed.Add(1) // nothing can learn from this success, and nobody waits for it
		return Effects{}
	}
	l.lock()
	defer l.mu.Unlock()
	return l.finishLocked(l.clock.now(), &grant{p, *r}, o)
}

func (l *Limiter) finishLocked(now meter.Now, p *grant, o *Outcome) Effects {
	l.slots.freed.Add(1)
	if o.Actual != nil {
		l.amendLocked(now, p, o.Actual)
	}
	if o.Throttled {
		l.stats.Throttles++
	}
	e := l.learning.record(now, p, o, l.stats.Admitted)
	if o.SlowDown && e.paused != nil {
		l.slowDownLocked(now, p, e.paused)
	}
	if e.endpointOpened {
		l.rerouteLocked(now, func(t *ticket) bool { return t.request.Endpoint == p.Endpoint })
	}
	if e.NewPause || e.scopeOpened {
		l.rerouteLocked(now, e.paused.id.holds)
	}
	if o.Revoked && len(l.keys) > 1 {
		p.key.benchedUntil = now.Mono + benchFor
		l.rerouteLocked(now, func(t *ticket) bool { return t.key == p.key })
	}
	if o.Revoked || o.Pause > 0 {
		e.OtherKey = l.otherKeyServesLocked(now, p)
	}
	if l.waiting.Len() > 0 {
		l.waiting.Poke(&l.slots)
		l.dispatchLocked(now)
	}
	return e.Effects
}

// amendLocked corrects p's charge at each of its limits, and wakes those who wait there.
func (l *Limiter) amendLocked(now meter.Now, p *grant, actual *meter.Cost) {
	for _, m := range p.key.limits {
		if charged := p.Cost[m.unit]; m.covers(p.Endpoint) && actual[m.unit] != charged {
			if g := l.meters.gateOf(now, m, p.Endpoint, p.Account); g != nil {
				g.amend(now, p, charged, actual[m.unit])
				l.waiting.Poke(g)
			}
		}
	}
	if refund := p.Cost[meter.Requests] - actual[meter.Requests]; refund > 0 {
		for g := range l.learning.scopesOf(now, p.key.name, p.Endpoint, p.Account) {
			if actual[meter.Requests] == 0 {
				g.allowance.Refund()
			}
			if g.learned != nil {
				g.learned.Refund(now.Mono, p.mono, refund)
			}
			l.waiting.Poke(g)
		}
	}
}
