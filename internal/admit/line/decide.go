package line

import (
	"time"

	"github.com/sluice/sluice/internal/admit/meter"
)

// A Stop says where on its route a call is held.
type Stop struct {
	index  int
	due    time.Duration // when the gate itself has room
	yields bool          // it is held for an earlier waiter's sake
}

// Decide is the one rule of admission, for new calls and waiters alike: a call may
// leave if every gate has room for it now, and passing none of them would delay a
// waiter who ranks ahead. Otherwise it returns the first gate that says no.
func (l *Line) Decide(now meter.Now, route []Step, priority int, arrival int64) (_ Stop, held bool) {
	for i := range route {
		s := &route[i]
		due := s.Gate.ReadyAt(now, s.Cost, 0, priority)
		yields := len(l.all) > 0 && l.yieldUntil(now, s, rank(priority, arrival)) != 0
		if yields || due > now.Mono {
			return Stop{i, due, yields}, true
		}
	}
	return Stop{}, false
}

// A Forecast says how long a call will wait. It admits nobody.
type Forecast struct {
	// At is the earliest that the call can leave, if nobody ahead gives up. Likely is
	// later if that counts on refunds, on calls ending, or on an early turn.
	At, Likely time.Duration
	// Bottleneck is the gate that sets Likely. One that cannot tell the time is the
	// bottleneck only if no other delays the call. It is nil if none does.
	Bottleneck Gate
	Held       bool
	// Behind says that other calls wait ahead at the bottleneck.
	Behind bool
}

// Forecast looks down the route of a call that is about to be added. Waiters in
// other lanes count only if last says that they all arrived before it.
func (l *Line) Forecast(now meter.Now, route []Step, path Path, priority int, last bool) Forecast {
	f := Forecast{At: now.Mono, Likely: now.Mono}
	lane := l.groups[path.Group].child(path.Endpoint).child(path.Account)
	for i := range route {
		s := &route[i]
		var inLane int64
		if lane != nil {
			inLane = lane.backlog.from(priority, s.Unit)
		}
		ahead, yield, q := inLane, time.Duration(0), l.queues[s.Gate]
		if last && q != nil {
			ahead, yield = max(ahead, q.backlog.from(priority, s.Unit)), l.yieldUntil(now, s, rank(priority, Newcomer))
		}
		soonest, likely := s.outlook(now, ahead, yield, priority)
		if last && q != nil && l.Fair() { // its turn may come before those of all the other lanes
			soonest, _ = s.outlook(now, max(inLane, q.backlog.from(priority+1, s.Unit)), 0, priority)
		}
		switch {
		case likely == meter.Never && !f.Held:
			f.Bottleneck, f.Held, f.Behind = s.Gate, true, ahead > 0
		case likely == meter.Never:
		case likely > f.Likely:
			f = Forecast{max(f.At, soonest), likely, s.Gate, true, ahead > 0}
		default:
			f.At = max(f.At, soonest)
		}
	}
	return f
}

func (s *Step) outlook(now meter.Now, ahead int64, yield time.Duration, priority int) (soonest, likely time.Duration) {
	if g, ok := s.Gate.(Hopeful); ok && g.Hopes(now, s.Cost) {
		soonest, likely = g.Outlook(now, s.Cost, ahead, priority)
		return soonest, max(likely, yield)
	}
	at := max(yield, s.Gate.ReadyAt(now, s.Cost, ahead, priority))
	return at, at
}

// A backlog sums the costs of some waiters, for each priority.
type backlog [Priorities]meter.Cost

func (b *backlog) add(priority int, cost *meter.Cost, sign int64) {
	for unit, n := range cost {
		b[priority][unit] += sign * n
	}
}

// from is the sum in one unit, over the given priority and those above.
func (b *backlog) from(priority int, unit meter.Unit) (sum int64) {
	for p := priority; p < Priorities; p++ {
		sum += b[p][unit]
	}
	return sum
}
