package admit

import (
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/admit/adapt"
	"github.com/sluice/sluice/internal/admit/fleet"
	"github.com/sluice/sluice/internal/admit/line"
	"github.com/sluice/sluice/internal/admit/meter"
)

// A gate is one of the things that a call must pass. Every line.Gate here is one. The
// serial that it is charged with is zero unless the call is an attempt.
type gate interface {
	line.Gate
	// await says that a waiter has gone to sleep at the gate until due.
	await(now meter.Now, cost int64, due time.Duration)
	// refusal is given to a call that cannot wait for the gate. Its RetryAfter
	// serves when the gate cannot tell the time.
	refusal(now meter.Now) Refusal
	culprit() *culprit
}

// slots counts the attempts in flight, for MaxInFlight or an adaptive limit. It is a gate only if they are bounded.
type slots struct {
	bounded  bool // it never changes
	fixed    int
	adaptive *adapt.Limit
	pressure *pressure // nil if there is no bound
	taken    uint64
	// freed needs no lock, so that the usual attempt can end without it. With a
	// bound it changes only under the lock, as a waiter may need waking.
	freed atomic.Uint64
}

// most is zero if there is no bound.
func (s *slots) most() int {
	if s.adaptive != nil {
		return s.adaptive.Calls()
	}
	return s.fixed
}

func (s *slots) inUse() int { return int(s.taken - s.freed.Load()) }

func (*slots) Level() line.Level { return line.Group }

func (s *slots) ReadyAt(now meter.Now, _, _ int64, _ int) time.Duration {
	if s.inUse() >= s.most() {
		return meter.Never
	}
	return now.Mono
}

func (*slots) await(meter.Now, int64, time.Duration) {}
func (*slots) Charge(meter.Now, int64, uint64)       {} // chargeLocked counts, gate or no gate

func (s *slots) refusal(meter.Now) Refusal {
	return Refusal{Cause: NoSlot, Scope: ScopeApp, Limit: s.culprit().name, RetryAfter: guessedWait}
}

func (s *slots) culprit() *culprit {
	if s.adaptive != nil {
		return boundAdaptive
	}
	return boundInFlight
}

// fleetGate holds every call until the fleet has made room for this instance.
type fleetGate struct{ view fleet.View }

func (*fleetGate) Level() line.Level { return line.Group }

func (g *fleetGate) ReadyAt(now meter.Now, _, _ int64, _ int) time.Duration {
	return max(now.Mono, g.view.ReadyAt())
}

func (*fleetGate) await(meter.Now, int64, time.Duration) {}
func (*fleetGate) Charge(meter.Now, int64, uint64)       {}

func (g *fleetGate) refusal(meter.Now) Refusal {
	return Refusal{Cause: Limited, Scope: ScopeApp, Limit: g.culprit().name, RetryAfter: g.view.Settle()}
}

func (*fleetGate) culprit() *culprit { return boundSettle }
