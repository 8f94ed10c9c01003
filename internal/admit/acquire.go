package admit

import (
	"context"

	"github.com/sluice/sluice/internal/admit/line"
	"github.com/sluice/sluice/internal/admit/meter"
)

// Acquire waits until r may leave, and charges it to all its limits in one step.
// It returns a permit or, if the Refusal has a Cause, the reason for none. The
// permit of an Attempt must be finished.
func (l *Limiter) Acquire(ctx context.Context, r *Request) (Permit, Refusal) {
	l.mu.Lock()
	if !r.Repeat {
		l.stats.Calls++
	}
	now := l.nowLocked()
	// A request with a handle may have been promoted, and wait knows of that.
	if r.Handle == nil || r.Handle.priority <= r.Priority {
		k := l.keyForLocked(now, r)
		if l.passesLocked(now, k, r) {
			permit := l.grantLocked(now, k, r)
			l.mu.Unlock()
			return permit, Refusal{}
		}
		k.chosen = 0 // the choice is made again on joining the line
		if why := l.hopelessLocked(now, r); why.Cause != None {
			l.mu.Unlock()
			return Permit{}, why
		}
	}
	l.mu.Unlock()
	return l.wait(ctx, r)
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
			return f.tooLate(now)
		}
	}
	return l.route.refusal
}

// grantLocked charges r to every gate of the route just found.
func (l *Limiter) grantLocked(now meter.Now, k *key, r *Request) Permit {
	k.admitted++
	l.stats.count(now.Mono, r)
	var serial uint64
	if r.Attempt {
		serial = l.stats.Admitted
		l.slots.taken++
		l.learning.leave(now, r.Endpoint, serial)
	}
	for i := range l.route.steps {
		s := &l.route.steps[i]
		s.Gate.charge(now, s.Cost, serial)
	}
	return Permit{limiter: l, key: k, endpoint: r.Endpoint, account: r.Account, cost: r.Cost, priority: r.Priority, serial: serial, at: now}
}
