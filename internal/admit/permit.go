package admit

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit/breaker"
	"github.com/sluice/sluice/internal/admit/meter"
)

// A Permit lets one call leave, at once. With its Request it says what was charged and
// when, so that Finish can refund the charge and weigh what the call showed. It is
// small enough to travel in registers.
type Permit struct {
	*origin
	serial uint64 // rises in the order that attempts leave
	mono   time.Duration
	wall   int64
}

// An origin is part of a key, or of a tab. Behind one pointer, it keeps a Permit to the
// four words that the compiler handles without copying.
type origin struct {
	key *key
	// Tab is nil unless the permit is an attempt's, and some limit needs one.
	Tab   *Tab
	timed bool      // see replyTimes
	from  *Transfer // nil unless the permit is an heir's
}

func (p Permit) at() meter.Now { return meter.Now{Mono: p.mono, Wall: p.wall} }

// A grant is a permit together with its request.
type grant struct {
	Permit
	Request
	late bool // see Conclude
	// These say that a Transfer has given up the permit's slots, and its charges.
	vacated, spent bool
}

// Key names the app key that the call must use.
func (p Permit) Key() string { return p.key.name }

// Age is the time since the permit was given.
func (p Permit) Age() time.Duration { return time.Since(p.key.limiter.clock.began) - p.mono }

// An Outcome is what an attempt showed. The zero Outcome shows nothing.
type Outcome struct {
	// Health counts for the breakers of the endpoint and the account.
	Health breaker.Outcome
	// Scope is paused for Pause, or refused for that long if Exhausted.
	Scope     Scope
	Exhausted bool
	// Throttled counts for the scope's breaker, and SlowDown lowers its rate.
	Throttled, SlowDown bool
	// Unavailable says that the pause is for an outage, whether or not it is treated as a throttle.
	Unavailable bool
	// Revoked says that the provider refused the app key.
	Revoked bool
	Pause   time.Duration
	// LongestPause is what the pause of a throttle may grow to, while nothing gets through.
	LongestPause time.Duration
	// TimedOut, if not zero, is how long the attempt had been out when its time was up. If that
	// is far beyond the usual reply, it counts as a failure whatever Health says.
	TimedOut time.Duration
	// Succeeded says that the attempt returned no error, and Replied that the provider answered it.
	Succeeded, Replied bool
	// NotSent gives back all that was charged. Refused gives back the tokens and points,
	// unless they have been corrected.
	NotSent, Refused bool

	// Finish fills these in after a throttle, and may raise Pause. They would make Effects too
	// large for registers. Throttles is how many the scope has had in a row, and Window the
	// shortest of the call's limits, or zero.
	Throttles int
	Window    time.Duration
}

// Effects is what an Outcome changed.
type Effects struct {
	// BreakerChanged says that the breaker of Scope moved to Breaker, for Cooldown if open.
	BreakerChanged bool
	Breaker        breaker.State
	Scope          Scope
	// NewPause says that the scope's pause now ends later than it did.
	NewPause bool
	// OtherKey says that the call could go by another key.
	OtherKey bool
	Cooldown time.Duration
}

// FinishQuietly is Finish for a success that nothing can learn from and nobody waits for. If
// that is not so it does nothing, and returns false.
func (p Permit) FinishQuietly() bool {
	l := p.key.limiter
	if p.Tab != nil || p.timed || l.slots.bounded || !l.learning.quiet.Load() {
		return false
	}
	l.slots.freed.Add(1)
	return true
}

// Finish ends the attempt that r asked for. It must be called once, and may be called
// after Close.
func (p Permit) Finish(r *Request, o *Outcome) Effects {
	if o.Health == breaker.Success && p.FinishQuietly() {
		return Effects{}
	}
	l := p.key.limiter
	l.lock()
	defer l.mu.Unlock()
	return l.finishLocked(l.clock.now(), &grant{Permit: p, Request: *r}, o)
}

func (l *Limiter) finishLocked(now meter.Now, p *grant, o *Outcome) Effects {
	if !p.vacated {
		l.timeLocked(now, p, o)
		l.slots.freed.Add(1)
	}
	if p.spent { // on a call that may have been sent
		o.NotSent, o.Refused = false, o.Refused && !p.vacated
	} else {
		l.answeredLocked(now, p, o)
	}
	if o.NotSent {
		for _, c := range l.chargesLocked(now, p) {
			l.refundChargeLocked(now, &c, c.requests)
		}
	}
	effects := l.learnLocked(now, p, o) // first, so that whoever gets the room meets any pause
	if p.Tab != nil {
		p.Tab.finishLocked(now, o)
	}
	if l.waiting.Len() > 0 {
		l.waiting.Poke(now, &l.slots)
		l.dispatchLocked(now)
	}
	return effects
}

// leftSlotLocked tells the adaptive limit of a call's end, when that many of its slots have been freed already.
func (l *Limiter) leftSlotLocked(now meter.Now, serial uint64, freed int) {
	if adaptive := l.slots.adaptive; adaptive != nil {
		adaptive.Ended(serial, l.stats.Admitted, now.Mono, l.slots.inUse()+freed)
	}
}

// timeLocked learns from how long p's attempt took, and may change o.Health by it.
func (l *Limiter) timeLocked(now meter.Now, p *grant, o *Outcome) {
	adaptive := l.slots.adaptive
	if l.leftSlotLocked(now, p.serial, 0); l.slots.bounded {
		l.slots.pressure.spenders.Add(now.Mono, p.Endpoint, p.Account, micros(p.mono, now.Mono))
	}
	l.replies.ended(p, o.TimedOut == 0)
	switch {
	case o.TimedOut > 0:
		l.stats.Timeouts++
		usual := l.replies.of(p.Endpoint)
		overdue := usual.timedOut(o.TimedOut, p.waited)
		if overdue {
			o.Health = breaker.Failure
		} else if o.Health != breaker.Failure && usual.outlasted(o.TimedOut) {
			l.stats.countFailure(now.Mono, &p.Request)
		}
		if adaptive != nil {
			adaptive.Failed(o.TimedOut, overdue, l.slots.inUse())
		}
	case o.Health == breaker.Failure && adaptive != nil: // such as a gateway's timeout
		adaptive.Failed(now.Mono-p.mono, false, l.slots.inUse())
	case o.Health == breaker.Success:
		if p.timed || l.learning.troubled > 0 {
			l.replies.of(p.Endpoint).add(now.Mono - p.mono)
		}
		if adaptive != nil {
			adaptive.Replied(now.Mono-p.mono, l.slots.inUse())
		}
	}
}

// Conclude takes the outcome of a stream, whose attempt finished as a success when it
// began. It counts as that of a call which has just left, by the key of that name.
func (l *Limiter) Conclude(keyName string, r *Request, o *Outcome) Effects {
	if o.Health == breaker.Success && l.learning.quiet.Load() {
		return Effects{}
	}
	l.lock()
	defer l.mu.Unlock()
	i := slices.IndexFunc(l.keys, func(k *key) bool { return k.name == keyName || k.name == "" })
	if i < 0 { // an update has removed it
		return Effects{}
	}
	now := l.nowLocked()
	p := Permit{origin: &l.keys[i].origin, serial: l.stats.Admitted, mono: now.Mono, wall: now.Wall}
	return l.learnLocked(now, &grant{Permit: p, Request: *r, late: true}, o)
}

func (l *Limiter) learnLocked(now meter.Now, p *grant, o *Outcome) Effects {
	e := l.learning.record(now, p, o, l.stats.Admitted)
	if l.stats.countOutcome(now.Mono, &p.Request, o); o.Throttled {
		o.Window = p.key.shortestWindow(p.Endpoint)
	}
	if o.SlowDown && e.paused != nil && !e.stillDown {
		l.slowDownLocked(now, p, e.paused)
	}
	if e.endpointOpened || e.accountOpened {
		l.rerouteLocked(now, func(t *ticket) bool {
			return t.request.Endpoint == p.Endpoint && (e.endpointOpened || t.request.Account == p.Account)
		})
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
	return e.Effects
}

// chargesLocked lists the requests that p was charged, and those that it took over.
func (l *Limiter) chargesLocked(now meter.Now, p *grant) (charges []charge) {
	if p.from != nil {
		charges = append(charges, p.from.charges...)
	}
	for _, m := range p.key.limits {
		if !m.covers(p.Endpoint) || m.tabbed() || p.from != nil && slices.Contains(p.from.covered, m) {
			continue
		}
		if g := l.meters.gateOf(now, m, p.Endpoint, p.Account); g != nil {
			charges = append(charges, charge{g, p.Permit, p.Cost[meter.Requests]})
		}
	}
	return charges
}

// refundChargeLocked gives back that many of c's requests, and wakes those who wait for them.
func (l *Limiter) refundChargeLocked(now meter.Now, c *charge, requests int64) {
	if requests > 0 {
		c.requests -= requests
		c.gate.refund(now, &grant{Permit: c.permit, Request: Request{Cost: meter.Cost{meter.Requests: requests}}})
		l.waiting.Poke(now, c.gate)
	}
}
