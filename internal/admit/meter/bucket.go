package meter

import "time"

const (
	// Lateness is how late a timer may fire without rate being lost.
	Lateness = 2 * time.Millisecond
	// lenientFor is how long after a wait lateness is still forgiven. Without
	// an end, every burst after an idle spell would be larger than Burst.
	lenientFor = 100 * time.Millisecond
)

// A Bucket is a token bucket that can run into debt and give refunds. A cost above
// its burst is taken from a full bucket, and later calls wait off the debt. The
// zero Bucket must be tuned before use.
type Bucket struct {
	rate  float64 // units in a nanosecond
	burst float64
	// level is what the bucket held at the instant at. It refills from there only
	// when it is read, and at moves only when units are taken or the rate changes.
	level float64
	at    time.Duration
	// Until lenientUntil the bucket may overfill by what Lateness refills.
	lenientUntil time.Duration
	newest       *Estimate // of those open
}

// Tune sets the units per second and the burst. A new bucket starts full, and
// an old one gains nothing.
func (b *Bucket) Tune(now time.Duration, perSecond, burst float64) {
	level := burst
	if b.rate != 0 {
		level = b.Level(now)
	}
	b.rate, b.burst, b.level, b.at = perSecond/1e9, burst, level, now
}

// Level is the number of units held, which is negative in debt.
func (b *Bucket) Level(now time.Duration) float64 {
	level, most := b.level+float64(now-b.at)*b.rate, b.burst
	if now < b.lenientUntil {
		most += float64(Lateness) * b.rate
	}
	if level > most { // min would also look for NaNs, on every call's path
		return most
	}
	return level
}

// ReadyAt is when cost can be taken, if ahead is taken first.
func (b *Bucket) ReadyAt(now time.Duration, cost, ahead int64) time.Duration {
	short := float64(ahead) + min(float64(cost), b.burst) - b.Level(now)
	return now + Seconds(max(0, short)/b.rate/1e9)
}

// holds reports whether all of cost and ahead is there.
func (b *Bucket) holds(now time.Duration, cost, ahead int64) bool {
	return b.Level(now) >= float64(ahead)+float64(cost)
}

// Take removes units, whether or not they are there.
func (b *Bucket) Take(now time.Duration, units float64) {
	level := b.Level(now)
	if e := b.newest; e != nil && b.burst-level < e.room {
		e.room = b.burst - level
	}
	b.level, b.at = level-units, now
}

// takeAt is Take at a later instant. What would overflow until then is lost now.
func (b *Bucket) takeAt(now, then time.Duration, units float64) {
	brim := b.burst - float64(then-now)*b.rate
	level := min(b.Level(now), brim)
	if e := b.newest; e != nil {
		e.room = min(e.room, brim-level)
	}
	b.level, b.at = level-units, now
}

// LowerTo takes whatever the bucket holds above level.
func (b *Bucket) LowerTo(now time.Duration, level float64) {
	b.level, b.at = min(b.Level(now), level), now
}

// Refund gives back units of the charged that were taken at the instant then. It
// leaves the bucket no fuller than if they had never been taken: what would have
// overflowed before a later take is lost, and with no Estimate to go by the bucket
// must assume that it was full at then.
func (b *Bucket) Refund(then time.Duration, charged, units float64) {
	b.level += max(0, min(units, charged-float64(b.at-then)*b.rate))
}

// Forgive lets the bucket overfill by Lateness for a waiter due at the given
// instant. It reports whether this begins a run of waits.
func (b *Bucket) Forgive(now, due time.Duration) (first bool) {
	if first = now >= b.lenientUntil; first {
		b.Take(now, 0) // an idle spell before the run earns nothing extra
	}
	b.lenientUntil = max(b.lenientUntil, due+lenientFor)
	return first
}
