package admit

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/admit/meter"
)

// runFor bounds a run, and so how much later than it left a call can be charged.
const runFor = 100 * time.Microsecond

// A run lets like calls in quick succession share one decision. It is the fast path.
//
// When a call has passed nothing but plain meters, with nobody waiting, time alone
// cannot take away the room that those have left. So calls like it are only counted,
// up to that room, and charged together as of the last of them. Whoever else takes the
// lock ends the run first, so no other code sees that it was there.
type run struct {
	open atomic.Bool // may be read without the lock, as a hint

	request     Request
	first       meter.Now
	last, until time.Duration
	taken, room int64

	grantedAt time.Duration // of the latest call outside a run
	retryAt   time.Duration // before this, a run is not worth trying again
}

// lock takes the limiter's lock. All but joinRun take it this way.
func (l *Limiter) lock() {
	if l.mu.Lock(); l.run.open.Load() {
		l.endRunLocked()
	}
}

// joinRun returns a permit if r belongs to the open run. The clock may be read outside
// the lock here, since it decides nothing about room.
func (l *Limiter) joinRun(r *Request) (_ Permit, ok bool) {
	now := time.Since(l.clock.began)
	l.mu.Lock()
	n, like := &l.run, &l.run.request
	if n.taken == n.room || now >= n.until || r.Endpoint != like.Endpoint || r.Account != like.Account ||
		r.Cost != like.Cost || r.Priority != like.Priority || r.Attempt != like.Attempt || r.Repeat {
		l.mu.Unlock()
		return Permit{}, false
	}
	n.taken, n.last = n.taken+1, max(n.last, now)
	p := Permit{origin: &l.route.key.origin, serial: l.stats.Admitted + uint64(n.taken), mono: n.last, wall: n.wall()}
	l.mu.Unlock()
	return p, true
}

func (n *run) wall() int64 { return n.first.Wall + int64(n.last-n.first.Mono) }

// beginRunLocked follows the grant of r. The route just found must stay until the run ends.
func (l *Limiter) beginRunLocked(now meter.Now, r *Request) {
	n := &l.run
	quick := now.Mono < n.grantedAt+runFor
	if n.grantedAt = now.Mono; !quick || now.Mono < n.retryAt {
		return
	}
	n.retryAt = now.Mono + runFor // unless some call joins
	if l.waiting.Len() > 0 || len(l.keys) > 1 || l.meters.needTabs || !l.learning.quiet.Load() || r.Repeat {
		return
	}
	room := int64(math.MaxInt32)
	for _, s := range l.route.steps {
		g, ok := s.Gate.(*quotaGate)
		if !ok || g.learned != nil || g.limit.needsVetting || g.wanting() {
			return
		}
		units, _ := g.Room(now)
		room = min(room, units/max(s.Cost, 1))
	}
	if room > 0 {
		n.request, n.first, n.last, n.until, n.room = *r, now, now.Mono, min(now.Mono+runFor, l.meters.reshareAt), room
		n.open.Store(true)
	}
}

func (l *Limiter) endRunLocked() {
	n := &l.run
	if n.open.Store(false); n.taken > 0 {
		l.stats.Calls += uint64(n.taken)
		l.chargeLocked(meter.Now{Mono: n.last, Wall: n.wall()}, &n.request, n.taken)
		n.grantedAt, n.retryAt = n.last, 0
	}
	n.taken, n.room = 0, 0
}
