package meter

import (
	"math"
	"time"

	"golang.org/x/time/rate"
)

const (
	// Lateness is how late a timer may fire without rate being lost.
	Lateness = 2 * time.Millisecond
	// lenientFor is how long after a wait lateness is still forgiven. Without
	// an end, every burst after an idle spell would be larger than Burst.
	lenientFor = 100 * time.Millisecond
	// finestScale is the number of tokens in a unit. x/time's capacity is a
	// whole number, and forgiveness needs a fraction of a unit.
	finestScale = 4096
)

// epoch turns instants into the times that x/time wants. Its monotonic reading
// makes subtraction cheap.
var epoch = time.Now()

// A Bucket paces units. A cost above its burst is taken from a full bucket, and
// leaves a debt. The zero Bucket must be tuned before use.
type Bucket struct {
	tokens       *rate.Limiter
	scale        float64 // tokens in a unit
	rate, burst  float64
	lenientUntil time.Duration // zero while lateness is not forgiven

	// fullAt is no earlier than when the level reaches burst, unless it is at
	// the Horizon. It saves most reads.
	fullAt time.Duration
	// unbooked is the last take, if that was from a full bucket. Below the
	// limit the bucket is full again before the next, and tokens is never told.
	unbooked   float64
	unbookedAt time.Duration
}

// Tune sets the units per second and the burst. A new bucket starts full, and
// an old one gains nothing.
func (b *Bucket) Tune(now time.Duration, perSecond, burst float64) {
	level := burst
	if b.tokens != nil {
		level = b.Level(now)
	}
	b.rate, b.burst = perSecond, burst
	fits := math.Floor(math.MaxInt32 / (burst + perSecond*Lateness.Seconds() + 1))
	if scale := max(1, min(finestScale, fits)); scale != b.scale {
		b.scale = scale
		b.tokens = rate.NewLimiter(rate.Limit(perSecond*scale), b.capacity())
		b.LowerTo(now, level)
	} else {
		b.tokens.SetLimitAt(epoch.Add(now), rate.Limit(perSecond*b.scale))
		b.tokens.SetBurstAt(epoch.Add(now), b.capacity())
	}
	b.fullAt = now + b.refillTime(max(0, burst-level))
}

func (b *Bucket) refillTime(units float64) time.Duration {
	return time.Duration(min(units*1e9/b.rate, float64(Horizon))) + 1
}

func (b *Bucket) capacity() int {
	units := b.burst
	if b.lenientUntil != 0 {
		units += b.rate * Lateness.Seconds()
	}
	return wholeTokens(units * b.scale)
}

func wholeTokens(n float64) int {
	if n >= math.MaxInt {
		return math.MaxInt
	}
	return int(math.Ceil(n))
}

// Level is the number of units held, which is negative in debt.
func (b *Bucket) Level(now time.Duration) float64 {
	b.book()
	if b.lenientUntil != 0 && now > b.lenientUntil {
		b.lenientUntil = 0
		b.tokens.SetBurstAt(epoch.Add(now), b.capacity())
	}
	return b.tokens.TokensAt(epoch.Add(now)) / b.scale
}

// ReadyAt is when cost can be taken, if ahead is taken first.
func (b *Bucket) ReadyAt(now time.Duration, cost, ahead int64) time.Duration {
	need := float64(ahead) + min(float64(cost), b.burst)
	if b.lenientUntil == 0 && b.surelyHolds(now, need) {
		return now
	}
	level := b.Level(now)
	if level >= need {
		return now
	}
	return now + Seconds((need-level)/b.rate)
}

func (b *Bucket) surelyHolds(now time.Duration, units float64) bool {
	return units <= b.burst && b.fullAt < Horizon && float64(b.fullAt-now)*b.rate <= (b.burst-units)*1e9
}

// Take removes units, whether or not they are there.
func (b *Bucket) Take(now time.Duration, units float64) {
	if b.full(now) {
		b.takeFromFull(now, units)
		return
	}
	b.fullAt = min(max(b.fullAt, now)+b.refillTime(units), Horizon)
	b.book()
	b.reserve(now, units)
}

func (b *Bucket) full(now time.Duration) bool { return now >= b.fullAt && b.lenientUntil == 0 }

func (b *Bucket) takeFromFull(now time.Duration, units float64) {
	b.unbooked, b.unbookedAt, b.fullAt = units, now, min(now+b.refillTime(units), Horizon)
}

func (b *Bucket) book() {
	if b.unbooked != 0 {
		b.reserve(b.unbookedAt, b.unbooked)
		b.unbooked = 0
	}
}

func (b *Bucket) reserve(now time.Duration, units float64) {
	at, left := epoch.Add(now), units*b.scale
	if units <= b.burst {
		b.tokens.ReserveN(at, wholeTokens(left))
		return
	}
	// x/time refuses to reserve more than its capacity.
	b.tokens.SetBurstAt(at, math.MaxInt)
	for ; left > 0; left -= math.MaxInt {
		b.tokens.ReserveN(at, wholeTokens(left))
	}
	b.tokens.SetBurstAt(at, b.capacity())
}

// LowerTo takes whatever the bucket holds above level.
func (b *Bucket) LowerTo(now time.Duration, level float64) {
	if excess := b.Level(now) - level; excess > 0 {
		b.Take(now, excess)
	}
}

// Forgive lets the bucket overfill by Lateness for a waiter due at the given
// instant. It reports whether this begins a run of waits.
func (b *Bucket) Forgive(now, due time.Duration) (first bool) {
	b.Level(now)
	first = b.lenientUntil == 0
	b.lenientUntil = max(b.lenientUntil, due+lenientFor)
	if first {
		b.tokens.SetBurstAt(epoch.Add(now), b.capacity())
	}
	return first
}
