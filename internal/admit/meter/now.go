// Package meter counts one instance's spending against one quota. Its state
// moves only when it is given the time, and nothing in it locks or waits.
package meter

import (
	"math"
	"time"
)

// Now is one reading of the clocks.
type Now struct {
	// Mono is the time since the guard began. Every instant that is a
	// time.Duration is on this scale.
	Mono time.Duration
	// Wall is Unix time in nanoseconds. It is read only for rules that need it.
	Wall int64
	// Late is how far the timer that woke the waiters has overshot. It is zero for
	// anyone else.
	Late time.Duration
}

// Never is the instant of something that time alone will not bring.
const Never = time.Duration(math.MaxInt64)

// Horizon bounds computed waits, so that adding a few cannot overflow.
const Horizon = 50 * 365 * 24 * time.Hour

// Seconds converts s to a duration of at most Horizon.
func Seconds(s float64) time.Duration {
	return time.Duration(min(math.Round(s*1e9), float64(Horizon)))
}

// untilPhase is the time from wall to the next instant that is phase past a
// multiple of period.
func untilPhase(wall int64, period, phase time.Duration) time.Duration {
	return ((phase-time.Duration(wall))%period + period) % period
}
