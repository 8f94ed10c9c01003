package admit

import (
	"context"

	"github.com/sluice/sluice/internal/admit/line"
	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/recent"
)

// Acquire waits until r may leave, and charges it to all its limits in one step.
// The permit of an Attempt must be finished. If there is no permit, why says why.
func (l *Limiter) Acquire(ctx context.Context, r *Request, why *Refusal) (_ Permit, ok bool) {
	if l.run.open.Load() {
		if permit, ok := l.joinRun(r); ok {
			return permit, true
		}
	}
	l.lock()
	if !r.Repeat {
		l.stats.Calls++
	}
	now := l.nowLocked()
	// A request with a handle may have been promoted, and wait knows of that.
	if r.Handle == nil || r.Handle.priority <= r.Priority {
		k := l.keyForLocked(now, r)
		passes := l.passesLocked(now, k, r)
		if l.meters.exchange != nil {
			l.notePatienceLocked(now, r.MaxWait)
		}
		if passes {
			permit := l.grantLocked(now, r)
			l.beginRunLocked(now, r)
			l.mu.Unlock()
			return permit, true
		}
		k.chosen = 0 // the choice is made again on joining the line
		if *why = l.hopelessLocked(now, r); why.Cause != None {
			l.stats.countRefusal(now.Mono, r, why)
			l.mu.Unlock()
			return Permit{}, false
		}
	}
	l.mu.Unlock()
	t := l.wait(ctx, r)
	*why, r.waited = t.refusal, r.waited+max(0, t.permit.mono-t.since)
	if t.wait.For > 0 {
		r.Wait = &t.wait
	}
	return t.permit, why.Cause == None
}

// passesLocked finds r's route by key k, and reports whether r may pass it now
// without having been in the line.
func (l *Limiter) passesLocked(now meter.Now, k *key, r *Request) bool {
	if !l.findRouteLocked(now, k, r) {
		return false
	}
	_, held := l.waiting.Decide(now, l.route.steps, r.Priority, line.Newcomer)
	return !held
}

// hopelessLocked returns the refusal of a call that did not pass, if that is known
// without the cost of a ticket.
func (l *Limiter) hopelessLocked(now meter.Now, r *Request) Refusal {
	if l.route.refusal.Cause == None && r.impatient() {
		if f := l.forecastLocked(now, r, true); f.heldUp() {
			return l.refuseLateLocked(now, &f, r)
		}
	}
	return l.route.refusal
}

// grantLocked lets r go by the route just found.
func (l *Limiter) grantLocked(now meter.Now, r *Request) Permit {
	l.chargeLocked(now, r, 1)
	p := Permit{origin: &l.route.key.origin, serial: l.stats.Admitted, mono: now.Mono, wall: now.Wall}
	if r.Attempt && l.replies.due(now.Mono) {
		p.origin = &l.route.key.timedOrigin
		l.replies.left(now.Mono, r.Endpoint)
	}
	if l.meters.needTabs && r.Attempt {
		return l.openTabLocked(now, p, r)
	}
	return p
}

// chargeLocked charges that many calls like r to every gate of the route just found.
func (l *Limiter) chargeLocked(now meter.Now, r *Request, calls int64) {
	l.route.key.admitted += uint64(calls)
	l.stats.count(now.Mono, r, uint64(calls))
	// Who spends is noted for a sample of the calls, but a run or a waiter is too rare to miss.
	if nth := l.stats.admitted.Add(now.Mono, uint64(calls)); calls > 1 || r.queued {
		l.route.noteSpender(now.Mono, r, uint64(calls))
	} else if weight := recent.Weight(nth); weight > 0 {
		l.route.noteSpender(now.Mono, r, weight)
	}
	if l.payLocked(now, r, calls); r.repays != nil {
		r.repays.uncountLocked(r)
	}
}

// payLocked is chargeLocked without the counting.
func (l *Limiter) payLocked(now meter.Now, r *Request, calls int64) {
	var serial uint64
	if r.Attempt {
		serial = l.stats.Admitted
		l.slots.taken += uint64(calls)
		l.learning.leave(now, r, serial)
	}
	for i := range l.route.steps {
		s := &l.route.steps[i]
		s.Gate.Charge(now, s.Cost*calls, serial)
	}
}
