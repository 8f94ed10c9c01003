package meter

import "time"

// Round trips foretell most cases in which counting by replies would use less than the fixed
// headroom does, but not all: it takes replies to measure them, and rare ones may do the harm.
// So a meter also counts how far its waiters fall behind, and at leastPatience it rests from replies.
const shortestRest, longestRest = 30 * time.Second, 8 * time.Minute

// A lag is the units that the fixed headroom would have let through, and a meter has not.
type lag struct {
	units                  float64
	countedTo, wantedUntil time.Duration
}

// A rest is a time in which every charge is blind. One that follows soon after another is twice as long.
type rest struct {
	on            bool
	until, length time.Duration
}

func (r *rest) begin(now time.Duration) {
	if r.length = min(2*r.length, longestRest); now >= r.until+r.length {
		r.length = shortestRest
	}
	r.on, r.until = true, now+r.length
}

// Wanted says that a call of that cost has begun to wait.
func (m *Meter) Wanted(now Now, cost int64) {
	if m.replies != nil {
		m.replies.lag.wantedUntil = m.ReadyAt(now, cost, 0)
	}
}

func (m *Meter) countLag(now time.Duration) {
	l, rest, pace := &m.replies.lag, &m.replies.trips.rest, m.rule.Pace(nil)
	l.units += pace * max(0, min(now, l.wantedUntil)-l.countedTo).Seconds()
	l.countedTo = max(l.countedTo, now)
	switch rest.on = now < rest.until; {
	case rest.on:
		l.units = min(l.units, 0)
	case l.units >= pace*leastPatience.Seconds():
		rest.begin(now)
	}
}

// gain takes units that have left, or a correction of them. What left early makes up for a wait as long as it causes.
func (m *Meter) gain(now time.Duration, units int64) {
	l, ahead := &m.replies.lag, max(m.rule.burst, float64(units))
	if m.rule.Kind.windowed() {
		ahead = max(ahead, float64(m.rule.count))
	}
	l.units, l.wantedUntil = max(l.units-float64(units), min(l.units, -ahead)), min(l.wantedUntil, now)
}
