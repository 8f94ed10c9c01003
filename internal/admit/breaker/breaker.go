// Package breaker is the state of one circuit breaker. Nothing in it locks.
package breaker

import (
	"time"

	"github.com/sluice/sluice/internal/doubling"
)

// Policy says when a breaker opens, and for how long.
type Policy struct {
	// Failures is the run that opens it or, with Ratio, the fewest results that do.
	Failures              int
	Ratio                 float64
	Window                time.Duration
	Cooldown, MaxCooldown time.Duration
}

// State is the position of a breaker.
type State int8

// The states.
const (
	Closed State = iota
	Open
	HalfOpen
)

// An Outcome is what a call showed of the provider's health.
type Outcome int8

// The outcomes.
const (
	Neutral Outcome = iota
	Success
	Failure
	// StreamEnded and StreamBroke follow the Success of a call that stayed open.
	StreamEnded
	StreamBroke
)

// Late is o as the end of a stream.
func (o Outcome) Late() Outcome { return [...]Outcome{Success: StreamEnded, Failure: StreamBroke}[o] }

// Failed reports whether o counts against the provider.
func (o Outcome) Failed() bool { return o == Failure || o == StreamBroke }

// probePatience is how long a probe may hang before another is allowed.
const probePatience = time.Minute

// streamMemory is how long after a stream has broken a success may still be the start of
// the next that will.
const streamMemory = 5 * time.Minute

// A Breaker knows calls by their serial numbers, which rise in the order that
// they leave. The zero Breaker is closed.
type Breaker struct {
	run      int
	broken   int // streams in a row; each began as a success, which ended run
	brokeAt  time.Duration
	cooldown time.Duration // zero while closed
	until    time.Duration // no call leaves before this
	probe    uint64        // the serial of the probe in flight, or zero
	changed  uint64        // calls up to this one left before the last change
	recent   *history
}

// Failures is the number of failures in a row.
func (b *Breaker) Failures() int { return max(b.run, b.broken) }

// Run is Failures without the streams that broke, which a success does not make up for.
func (b *Breaker) Run() int { return b.run }

// Calm reports whether the breaker is closed, with no failure since its last success.
func (b *Breaker) Calm() bool { return b.Failures() == 0 && b.cooldown == 0 }

// State returns the state and, unless a call may leave, the time to come back.
func (b *Breaker) State(now time.Duration) (s State, retryAfter time.Duration) {
	switch {
	case b.cooldown == 0:
		return Closed, 0
	case now >= b.until:
		return HalfOpen, 0
	case b.probe != 0:
		return HalfOpen, min(b.cooldown, b.until-now)
	}
	return Open, b.until - now
}

// Leave records a call that State allowed. It is the probe unless b is closed.
func (b *Breaker) Leave(now time.Duration, serial uint64) {
	if b.cooldown != 0 {
		b.probe, b.until = serial, now+probePatience
	}
}

// Record takes the outcome of call serial, when latest is the last to have left.
// It reports whether the breaker opened, opened again or closed.
func (b *Breaker) Record(now time.Duration, p *Policy, serial, latest uint64, o Outcome) (changed bool) {
	if b.cooldown != 0 {
		return serial == b.probe && o < StreamEnded && b.probed(now, p, latest, o)
	}
	if serial <= b.changed || o == Neutral {
		return false
	}
	switch o {
	case Success:
		if b.run = 0; now-b.brokeAt > streamMemory {
			b.broken = 0
		}
	case Failure:
		b.run++
	case StreamEnded:
		b.broken = 0
	case StreamBroke:
		b.broken, b.brokeAt = b.broken+1, now
	}
	trips := b.Failures() >= p.Failures
	if p.Ratio > 0 {
		if b.recent == nil {
			b.recent = &history{}
		}
		results, failures := b.recent.add(now, p.Window, o)
		trips = trips || o.Failed() && results >= p.Failures && float64(failures) >= p.Ratio*float64(results)
	}
	if trips {
		b.cooldown, b.until, b.recent = p.Cooldown, now+p.Cooldown, nil
	}
	return trips
}

func (b *Breaker) probed(now time.Duration, p *Policy, latest uint64, o Outcome) (changed bool) {
	b.probe, b.until = 0, now
	switch o {
	case Success:
		*b = Breaker{changed: latest}
	case Failure:
		b.run++
		b.cooldown = doubling.Delay(2, b.cooldown, p.MaxCooldown)
		b.until += b.cooldown
	}
	return o != Neutral
}

// history counts results in tenths of the window.
type history [10]struct {
	tenth             int64
	results, failures int
}

func (h *history) add(now, window time.Duration, o Outcome) (results, failures int) {
	tenth := int64(now / max(1, window/10))
	slot := &h[tenth%10]
	if slot.tenth != tenth {
		slot.tenth, slot.results, slot.failures = tenth, 0, 0
	}
	if o < StreamEnded { // a stream was counted when it began
		slot.results++
	}
	if o.Failed() {
		slot.failures++
	}
	for _, s := range h {
		if tenth-s.tenth < 10 {
			results, failures = results+s.results, failures+s.failures
		}
	}
	return results, failures
}
