// Package learn works out, from a provider's replies, how fast it will really
// let us go. Nothing in it locks.
package learn

import (
	"math"
	"time"

	"github.com/sluice/sluice/internal/admit/meter"
)

// The rate restarts a little under the ceiling at which the provider last
// throttled, creeps up to it, and then doubles ever faster in case the ceiling
// has lifted. Times are counted in the limit's windows.
const (
	firstCut    = 0.75 // the ceiling after a first throttle, when nothing is measured yet
	restart     = 0.9
	creepFor    = 15
	doubleAfter = 8
	forgetAfter = 60
	slots       = 20 // of the measuring window
)

// A Rate is the pace learned for one scope. It exists from a throttle until
// the provider has long been content.
type Rate struct {
	unit    time.Duration // the window measured
	ceiling float64       // units per second; zero until there is an estimate
	since   time.Duration // when the pause after the last cut ended
	bucket  meter.Bucket
	tunedAt time.Duration

	accepted [slots + 1]int64
	slot     int64
}

// NewRate answers a first throttle, whose pause ends at resume. Configured is
// the pace in force, or zero, and per is the window of its limit.
func NewRate(now, resume, per time.Duration, configured float64) *Rate {
	r := &Rate{unit: min(max(per, time.Second), time.Minute)}
	r.cut(now, resume, configured*firstCut)
	return r
}

func (r *Rate) cut(now, resume time.Duration, ceiling float64) {
	r.ceiling, r.since = ceiling, resume
	if ceiling > 0 {
		r.tune(now)
	}
}

func (r *Rate) tune(now time.Duration) {
	r.bucket.Tune(now, r.PerSecond(now), 1)
	r.tunedAt = now
}

// Throttled takes note of a further throttle, of a call sent at the given
// instant. The provider's window still holds our faster calls for a while after
// a cut, so throttles within it belong to the same episode.
func (r *Rate) Throttled(now, sent, resume time.Duration, cost int64, configured float64) {
	r.discount(now, sent, cost)
	if sent < r.since+r.unit {
		return
	}
	var units int64
	for _, n := range r.accepted {
		units += n
	}
	measured, current := float64(units)/r.unit.Seconds(), r.PerSecond(now)
	if configured > 0 {
		current = min(current, configured)
	}
	switch {
	case units == 0: // the provider refuses everything, which says nothing of its rate
		r.cut(now, resume, min(r.ceiling, current))
	case configured == 0 && current > 4*measured:
		r.cut(now, resume, measured)
	default: // pauses thin the measure, so it is believed only down to a half
		r.cut(now, resume, min(current, max(measured, current/2)))
	}
}

// PerSecond is the pace allowed now, which is infinite without an estimate.
func (r *Rate) PerSecond(now time.Duration) float64 {
	if r.ceiling == 0 {
		return math.Inf(1)
	}
	t := min(max(0, float64(now-r.since)/float64(r.unit)), forgetAfter)
	if t <= creepFor {
		return r.ceiling * (restart + (1-restart)*t/creepFor)
	}
	beyond := (t - creepFor) / doubleAfter
	return r.ceiling * math.Exp2(beyond*beyond)
}

// Forgotten reports whether the provider has been content for long enough.
func (r *Rate) Forgotten(now time.Duration) bool { return now >= r.ForgottenAt() }

// ForgottenAt is when that will be, unless it throttles again.
func (r *Rate) ForgottenAt() time.Duration { return r.since + forgetAfter*r.unit + 1 }

// ReadyAt is when cost may leave, if ahead leaves first. The rate is rising, so
// waits beyond the creep are cut short and must be asked about again.
func (r *Rate) ReadyAt(now time.Duration, cost, ahead int64) time.Duration {
	if r.ceiling == 0 {
		return now
	}
	if now-r.tunedAt > r.unit/slots {
		r.tune(now)
	}
	return min(r.bucket.ReadyAt(now, cost, ahead), max(now, r.since+creepFor*r.unit)+doubleAfter*r.unit)
}

// Charge records a call that leaves now. While the configured pace, if any, is
// the slower, the bucket is left full, so that no debt builds up in it.
func (r *Rate) Charge(now time.Duration, cost int64, configured float64) {
	r.advance(now)
	r.accepted[r.slot%(slots+1)] += cost
	if r.ceiling > 0 && (configured == 0 || r.PerSecond(now) < configured) {
		r.bucket.Take(now, float64(cost))
	}
}

// Refund takes back the charge of a call that was let go at the instant then, and
// never left.
func (r *Rate) Refund(now, then time.Duration, cost int64) {
	r.discount(now, then, cost)
	r.bucket.Refund(then, float64(cost), float64(cost))
}

// discount takes a call that was sent at the given instant out of those accepted.
func (r *Rate) discount(now, sent time.Duration, cost int64) {
	r.advance(now)
	if at := r.slotOf(sent); r.slot-at <= slots {
		r.accepted[at%(slots+1)] = max(0, r.accepted[at%(slots+1)]-cost)
	}
}

// Expect tells the rate that a timer is set for due.
func (r *Rate) Expect(now, due time.Duration) {
	if r.ceiling > 0 {
		r.bucket.Forgive(now, due)
	}
}

func (r *Rate) slotOf(at time.Duration) int64 { return int64(at / (r.unit / slots)) }

func (r *Rate) advance(now time.Duration) {
	to := r.slotOf(now)
	for s := max(r.slot+1, to-slots); s <= to; s++ {
		r.accepted[s%(slots+1)] = 0
	}
	r.slot = to
}
