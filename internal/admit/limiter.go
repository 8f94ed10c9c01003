// Package admit decides when each call may leave.
//
// Acquire is the one way in. It lists the gates on the call's route: its limits,
// what the provider has said about its scopes, the fleet, a slot and the ledger.
// The line decides whether the call may pass them all now. If so they are all
// charged and the call has a Permit; if not it waits in the line, or is refused.
// Permit.Finish is the one way out, and everything that learns from a call hangs on it.
// What the call may yet give back is on its Tab, which a stream keeps open for longer.
//
// One mutex guards all of this, and the clock is read inside it, so that no room
// is judged by a time that has passed. Methods of Limiter that need it end in
// Locked. The parts, and the packages below this one, have no locks of their own
// and are used only under it. The store is read and written outside it, and no code
// of the user's runs under it.
package admit

import (
	"hash/maphash"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/admit/adapt"
	"github.com/sluice/sluice/internal/admit/breaker"
	"github.com/sluice/sluice/internal/admit/fleet"
	"github.com/sluice/sluice/internal/admit/ledger"
	"github.com/sluice/sluice/internal/admit/meter"
)

// Options are the settings that never change.
type Options struct {
	MaxWaiters, MaxInFlight, MaxScopes int
	Fair                               bool
	// Adaptive, if not nil, replaces MaxInFlight.
	Adaptive   *adapt.Limit
	Breaker    breaker.Policy
	Settle     time.Duration
	Discovered bool
	// Ledger, if not nil, records what the limits spend. OnFault is told when it
	// fails, with no lock held, and must return.
	Ledger  *ledger.Ledger
	OnFault func(error)
	// Post, if not nil, lets the instances lend and give to each other. What it
	// brings must be passed to Receive.
	Post *Post
}

// A Limiter is safe for concurrent use. It needs a Plan before its first call.
type Limiter struct {
	mu        sync.Mutex
	closed    bool
	shedBelow int
	clock     clock
	route     route // scratch, valid until the next findRouteLocked
	run       run

	keys     keyring
	meters   meters
	waiting  waiting
	slots    slots
	stats    statistics
	learning learning
	halts    halts
	replies  replyTimes
	leases   leaseBook
}

// New returns a limiter with no plan.
func New(opts Options) *Limiter {
	l := &Limiter{
		clock:   clock{began: time.Now()},
		slots:   slots{bounded: opts.MaxInFlight > 0 || opts.Adaptive != nil, fixed: opts.MaxInFlight, adaptive: opts.Adaptive},
		waiting: waiting{most: opts.MaxWaiters, timerAt: meter.Never},
		halts:   halts{until: map[scopeID]time.Duration{}, most: opts.MaxScopes},
		replies: replyTimes{most: min(timedEndpoints, opts.MaxScopes)},
		leases:  leaseBook{ledger: opts.Ledger, onFault: opts.OnFault, maxDrops: opts.MaxScopes},
	}
	l.waiting.ring, l.leases.serve = l.ring, l.writeLeases
	if l.stats.bounds = map[string]*pressure{}; l.slots.bounded {
		l.slots.pressure = l.stats.pressureOf(l.slots.culprit())
	}
	if opts.Fair {
		l.waiting.BeFair()
	}
	l.meters = meters{
		fleet:       fleetGate{fleet.NewView(opts.Settle, opts.Discovered)},
		maxSubjects: opts.MaxScopes, seed: maphash.MakeSeed(), terms: map[string]Terms{},
		line: &l.waiting.Line, leases: &l.leases, trim: l.trim, exchange: newExchange(l, opts.Post),
	}
	l.learning.init(opts.Breaker, opts.MaxScopes, &l.waiting.Line)
	return l
}

// A clock reads the wall time only when some rule needs it, since that costs as
// much again.
type clock struct {
	began     time.Time
	needsWall bool
	wallAhead time.Duration // for tests of clocks that disagree
}

func (c *clock) now() meter.Now {
	if c.needsWall {
		return c.withWall()
	}
	return meter.Now{Mono: time.Since(c.began)}
}

func (c *clock) withWall() meter.Now {
	t := time.Now()
	return meter.Now{Mono: t.Sub(c.began), Wall: t.UnixNano() + int64(c.wallAhead)}
}

// nowLocked reads the clock and does what is due, so that nobody gets ahead of a
// waiter whose timer is late.
func (l *Limiter) nowLocked() meter.Now {
	now := l.clock.now()
	if now.Mono >= l.meters.reshareAt {
		l.reshareLocked(false)
		now = l.clock.now()
	}
	if due := l.waiting.timerAt; now.Mono >= due {
		l.dispatchLocked(meter.Now{Mono: now.Mono, Wall: now.Wall, Late: now.Mono - due})
	}
	return now
}

// Fault reports a mistake of the user's. No lock may be held.
func (l *Limiter) Fault(err error) { l.leases.onFault(err) }

func (l *Limiter) ring() {
	l.lock()
	defer l.mu.Unlock()
	l.nowLocked()
}

// Close refuses the waiters and all later calls, ends the dealings with other
// instances, and writes the exact spending to the ledger.
func (l *Limiter) Close() error {
	l.lock()
	l.closed = true
	l.meters.stopTrimming()
	l.rerouteLocked(l.clock.now(), everyone)
	x := l.meters.exchange
	l.leases.shut = x == nil
	l.mu.Unlock()
	if x != nil {
		x.close()
	}
	return l.returnLeases()
}
