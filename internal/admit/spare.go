package admit

import (
	"slices"

	"github.com/sluice/sluice/internal/admit/line"
	"github.com/sluice/sluice/internal/admit/meter"
)

// Spare returns a permit for a further attempt like r, if that is free at once and nobody
// has a better use for it. The permit must be finished.
func (l *Limiter) Spare(r *Request) (_ Permit, ok bool) {
	l.lock()
	defer l.mu.Unlock()
	now := l.nowLocked()
	if l.shedBelow > 0 {
		return Permit{}, false
	}
	r.Priority = min(r.Priority, Critical-1) // what is kept for critical calls is not spare
	r.Repeat, r.Retry = true, false
	if k := l.keyForLocked(now, r); !l.passesLocked(now, k, r) || l.wantedLocked(now, r) || l.recoveringLocked(now, k, r) {
		return Permit{}, false
	}
	l.stats.Hedges++
	return l.grantLocked(now, r), true
}

// wantedLocked reports whether a waiter could miss what r would take on the route just found.
// One that waits elsewhere may come for it at any moment, so as much again must be left.
func (l *Limiter) wantedLocked(now meter.Now, r *Request) bool {
	if l.waiting.Len() == 0 {
		return false
	}
	return l.slots.bounded && l.slots.inUse()+2 > l.slots.most() || slices.ContainsFunc(l.route.steps, func(s line.Step) bool {
		return l.waiting.Knows(s.Gate) || s.Gate.ReadyAt(now, s.Cost, s.Cost, r.Priority) > now.Mono
	})
}

// recoveringLocked reports whether r would be a breaker's probe, or the first call since a throttle.
func (l *Limiter) recoveringLocked(now meter.Now, k *key, r *Request) bool {
	for g := range l.learning.scopesOf(now, k.name, r.Endpoint, r.Account) {
		if g.throttles.Run() > 0 {
			return true
		}
	}
	return l.learning.probing(now, r) || now.Mono < k.benchedUntil
}
