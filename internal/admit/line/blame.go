package line

import (
	"time"

	"github.com/sluice/sluice/internal/admit/meter"
)

// A waiter is held up by whichever of its gates has been shut the longest. The gate that
// stopped it last will not do, as calls stop for a moment at gates that have room to spare.
// So while any waiter has a gate on its route, a stopwatch times how long that is shut.

// lap is how far "of late" reaches back: from one lap to two.
const lap = 2 * time.Second

type stopwatch struct {
	gate    Gate
	waiters int
	started time.Duration
	// The gate is shut from since to until, and before that was shut for total.
	total, since, until time.Duration
	// These are the readings as this lap and the last began.
	lapEnds, thisLap, lastLap time.Duration
}

// A mark is a stopwatch, and its reading when a waiter came.
type mark struct {
	*stopwatch
	reading time.Duration
}

func (s *stopwatch) read(at time.Duration) time.Duration {
	return s.total + max(0, min(at, s.until)-s.since)
}

func (s *stopwatch) turnLap(now time.Duration) {
	if began := now - now%lap; now >= s.lapEnds {
		if s.lastLap = s.thisLap; s.lapEnds != began {
			s.lastLap = s.read(began - lap)
		}
		s.thisLap, s.lapEnds = s.read(began), began+lap
	}
}

// set says that the gate is shut until then.
func (s *stopwatch) set(now meter.Now, until time.Duration) {
	if s.turnLap(now.Mono); now.Mono-s.until <= now.Late { // or the gate that stops calls most often would lose most
		s.until = max(s.until, now.Mono)
	}
	s.total, s.since, s.until = s.read(now.Mono), now.Mono, until
}

func (l *Line) startWatches(now time.Duration, w *Waiter, route []Step) {
	if l.watches == nil {
		l.watches = map[Gate]*stopwatch{}
	}
	w.marks = w.fewMarks[:0]
	for _, step := range route {
		s := l.watches[step.Gate]
		if s == nil {
			s = &stopwatch{gate: step.Gate, started: now}
			l.watches[step.Gate] = s
		}
		s.waiters++
		w.marks = append(w.marks, mark{s, s.read(now)})
	}
}

// stopWatches leaves w its marks, so that it can be asked about as it leaves.
func (l *Line) stopWatches(w *Waiter) {
	for _, m := range w.marks {
		if m.waiters--; m.waiters == 0 {
			delete(l.watches, m.gate)
		}
	}
}

// timeGates notes which gates are shut to w, which has just been stopped.
func (l *Line) timeGates(now meter.Now, w *Waiter, route []Step, stop Stop) {
	for i, step := range route {
		s, until := l.watches[step.Gate], now.Mono
		switch _, lazy := step.Gate.(Lazy); {
		case s == nil:
			continue
		case i == stop.index:
			until = stop.due
		case i > stop.index && !lazy:
			until = step.Gate.ReadyAt(now, step.Cost, 0, w.Priority)
		}
		if q := l.queues[step.Gate]; q != nil && until < s.until && q.stops() { // it is still shut to another
			continue
		}
		s.set(now, until)
	}
}

// Blame returns the gate that has been shut the longest during w's wait or, if lately is set, during
// the last few seconds of that. It is nil if none has been. Wanted is how long it has had waiters.
func (w *Waiter) Blame(now time.Duration, lately bool) (_ Gate, wanted time.Duration) {
	return blame(now, w.marks, lately)
}

// Blame returns the gate of a route that has lately held up the calls that wait there, or nil.
func (l *Line) Blame(now time.Duration, route []Step) Gate {
	marks := make([]mark, 0, 8)
	for _, step := range route {
		if s := l.watches[step.Gate]; s != nil {
			marks = append(marks, mark{stopwatch: s})
		}
	}
	gate, _ := blame(now, marks, true)
	return gate
}

func blame(now time.Duration, marks []mark, lately bool) (gate Gate, wanted time.Duration) {
	longest, latest := time.Duration(0), now+1
	for _, m := range marks {
		if m.turnLap(now); lately {
			m.reading = max(m.reading, m.lastLap)
		}
		// Of two that are as full, the wider comes later, and more of the narrower would not help.
		shut := m.read(now) - m.reading
		if shut > 0 && shut >= longest-longest/32 || longest == 0 && m.until >= latest {
			gate, wanted, longest, latest = m.gate, now-m.started, max(longest, shut), m.until
		}
	}
	return gate, wanted
}
