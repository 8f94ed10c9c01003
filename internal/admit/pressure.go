package admit

import (
	"math"
	"time"

	"github.com/sluice/sluice/internal/admit/line"
	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/recent"
)

// A culprit is what a wait or refusal is put down to: a limit or a bound.
type culprit struct {
	name string
	// pressure is nil for a bound, which all limiters share.
	pressure *pressure
}

var (
	boundInFlight = &culprit{name: "MaxInFlight"}
	boundAdaptive = &culprit{name: "Adaptive"}
	boundSettle   = &culprit{name: "Settle"}
	boundProvider = &culprit{name: providerLimit}
	// No Refusal.Limit names these.
	boundBreaker = &culprit{name: "Breaker"}
	boundPause   = &culprit{name: "Pause"}
	boundStore   = &culprit{name: "Store"}
	boundOutage  = &culprit{name: "Outage"}
)

// A pressure records who spends one limit or bound, and who is held up by it.
type pressure struct {
	// spenders counts units or, at a slot, the microseconds that it was held.
	spenders recent.Callers
	waited   time.Duration
	strain   *strain // nil until a call has waited or been refused
}

type strain struct {
	held    recent.Coverage
	waiters recent.Callers // in microseconds
	refused recent.Callers
	// Some gate has made every call wait for at least pinnedFor, which stands until pinnedUntil.
	pinnedFor, pinnedUntil time.Duration
	// These count by priority.
	waiting, refusals [line.Priorities]recent.Count
}

func (p *pressure) strained() *strain {
	if p.strain == nil {
		p.strain = new(strain)
	}
	return p.strain
}

// notePinned takes a call that has waited for g. One worker can keep a gate full with no line.
func (st *strain) notePinned(now time.Duration, g *quotaGate) {
	const byChance = 5 // waits in a row
	g.waits = min(g.waitsBefore, math.MaxUint8-1) + 1
	if rate := g.Rule().Rate; g.waits > byChance && rate > 0 && g.limit.unit == meter.Requests {
		gap := meter.Seconds(1 / rate)
		if run := time.Duration(g.waits) * gap; run >= st.pinnedFor || now >= st.pinnedUntil-time.Second {
			st.pinnedFor, st.pinnedUntil = run, now+2*gap+time.Second
		}
	}
}

// micros is the part of the time since then that lies within the window.
func micros(since, now time.Duration) uint64 {
	return uint64(max(0, min(now-since, recent.Span(now))) / time.Microsecond)
}

func (s *statistics) pressureOf(c *culprit) *pressure {
	if c.pressure != nil {
		return c.pressure
	}
	return s.bound(c.name)
}

func (s *statistics) bound(name string) *pressure {
	p := s.bounds[name]
	if p == nil {
		p = new(pressure)
		s.bounds[name] = p
	}
	return p
}

func (s *statistics) countRefusal(now time.Duration, r *Request, why *Refusal) {
	var p *pressure
	switch {
	case r.Kept, why.Cause == TooCostly:
	case why.culprit != nil:
		p = s.pressureOf(why.culprit)
	case why.Limit != "":
		p = s.bound(why.Limit)
	}
	if p != nil {
		st := p.strained()
		st.refusals[r.Priority].Add(now, 1)
		st.refused.Add(now, r.Endpoint, r.Account, 1)
	}
}

// CountRefusal records that a bound of the caller's own has refused r.
func (l *Limiter) CountRefusal(r *Request, bound string) {
	l.lock()
	defer l.mu.Unlock()
	l.stats.countRefusal(l.clock.now().Mono, r, &Refusal{Limit: bound})
}

// blamed returns the gate that has held t up, of late or all along, and how long it has had waiters.
func (t *ticket) blamed(now time.Duration, lately bool) (_ gate, wanted time.Duration) {
	g, wanted := t.Blame(now, lately)
	if g == nil {
		g = t.suspect
	}
	return g.(gate), max(wanted, now-t.since)
}

// countWait records the wait of a ticket that leaves the line, with a permit or without.
func (t *ticket) countWait(now time.Duration, admitted bool) {
	waited, s := now-t.since, &t.limiter.stats
	if waited <= 0 || t.suspect == nil {
		return
	}
	lately, _ := t.blamed(now, true)
	st := s.pressureOf(lately.culprit()).strained()
	if g := quotaOf(lately); g != nil && admitted {
		st.notePinned(now, g)
	}
	st.held.Cover(t.since, now)
	st.waiters.Add(now, t.request.Endpoint, t.request.Account, micros(t.since, now))
	st.waiting[t.request.Priority].Add(now, micros(t.since, now))

	g, _ := t.blamed(now, false)
	mostly := g.culprit()
	if t.wait = (Wait{waited, mostly.name}); admitted {
		s.Waits++
		s.Waited += waited
		s.pressureOf(mostly).waited += waited
	}
}

// noteSpender records that many calls like r at the limits of the route, but for those where its tab will.
func (rt *route) noteSpender(now time.Duration, r *Request, calls uint64) {
	for _, s := range rt.steps {
		if g := quotaOf(s.Gate); g != nil && (!r.Attempt || !g.limit.tabbed()) {
			g.limit.pressure.spenders.Add(now, r.Endpoint, r.Account, uint64(s.Cost)*calls)
		}
	}
}

// PressureState describes a pressure.
type PressureState struct {
	Waiting                    [line.Priorities]int
	Refusals, RecentRefusals   [line.Priorities]uint64
	RecentWait                 [line.Priorities]time.Duration
	Waited, Held, Streak       time.Duration
	Spenders, Waiters, Refused recent.Breakdown
}

// A crowd is the calls that one pressure is holding up now.
type crowd struct {
	waiting [line.Priorities]int
	waited  [line.Priorities]uint64 // in microseconds
	first   time.Duration           // when the earliest came
	wanted  time.Duration           // the longest that any one gate has had waiters
	waiters recent.Callers
}

// mostCounted bounds the waiters that a snapshot looks at. Of more, it takes a sample.
const mostCounted = 10_000

func (l *Limiter) crowdsLocked(now meter.Now) map[*pressure]*crowd {
	crowds, all := map[*pressure]*crowd{}, l.waiting.All()
	stride := (len(all) + mostCounted - 1) / mostCounted
	for i := 0; i < len(all); i += stride {
		n := min(stride, len(all)-i)
		t := all[i+i/stride%n].Client.(*ticket)
		g, wanted := t.blamed(now.Mono, true)
		p := l.stats.pressureOf(g.culprit())
		c := crowds[p]
		if c == nil {
			c = &crowd{first: now.Mono}
			crowds[p] = c
		}
		waited := uint64(n) * micros(t.since, now.Mono)
		c.waiting[t.Priority] += n
		c.waited[t.Priority] += waited
		c.first, c.wanted = min(c.first, t.since), max(c.wanted, wanted)
		c.waiters.Add(now.Mono, t.request.Endpoint, t.request.Account, waited)
	}
	return crowds
}

// state is given the crowd of p, or nil.
func (p *pressure) state(now time.Duration, c *crowd) PressureState {
	s := PressureState{Waited: p.waited, Spenders: recent.Sum(now, p.spenders)}
	if p.strain == nil && c == nil {
		return s
	}
	st := p.strained()
	held := st.held
	if c == nil {
		c = new(crowd)
	} else {
		held.Cover(c.first, now)
	}
	// Many accounts that each wait now and then leave no break either, so one gate must have had none.
	s.Held, s.Streak = held.Read(now)
	s.Streak, s.Waiting = min(s.Streak, c.wanted), c.waiting
	if now < st.pinnedUntil {
		s.Streak = max(s.Streak, st.pinnedFor)
	}
	s.Waiters, s.Refused = recent.Sum(now, st.waiters, c.waiters), recent.Sum(now, st.refused)
	for i := range st.refusals {
		s.Refusals[i], s.RecentRefusals[i] = st.refusals[i].Total, st.refusals[i].Sum(now)
		s.RecentWait[i] = time.Duration(st.waiting[i].Sum(now)+c.waited[i]) * time.Microsecond
	}
	return s
}
