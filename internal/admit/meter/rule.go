package meter

import (
	"math"
	"time"
)

// Kind says how the provider counts.
type Kind int8

// The kinds, in the order of the public ones.
const (
	Sliding Kind = iota
	Bucketed
	Fixed
	Daily
	Monthly
)

// Calendar reports whether the kind resets by the date, and is not paced.
func (k Kind) Calendar() bool { return k >= Daily }

// A Quota is a provider's limit for the whole fleet.
type Quota struct {
	Kind         Kind
	Units, Burst int64
	Per          time.Duration
	Location     *time.Location
	Reserve      float64 // the fraction kept for critical calls
	Utilization  float64
}

// Span is Per, stretched by the headroom.
func (q Quota) Span() time.Duration {
	return time.Duration(min(math.Ceil(float64(q.Per)/q.Utilization), float64(Horizon)))
}

// A Seat is an instance's place in the fleet.
type Seat struct {
	Size, Rank int64
	// Unsettled says that other instances may still hold another view, so that
	// the rank may be theirs too.
	Unsettled bool
	// EmptyAt, if not zero, is when a joiner's buckets began to fill.
	EmptyAt time.Duration
}

// part is the seat's share of n. Settled ranks share out the remainder.
func (s Seat) part(n int64) int64 {
	if s.Rank > 0 && !s.Unsettled && s.Rank <= n%s.Size {
		return n/s.Size + 1
	}
	return n / s.Size
}

// A Rule is one instance's share of a Quota. It never changes once made.
type Rule struct {
	Quota
	Seat
	// Share is the units of each window or period; a fraction when below one.
	Share float64
	// Rate is the pace in units per second, and zero for a calendar.
	Rate float64
	// MaxCost is the largest cost that can be admitted.
	MaxCost int64
	// Weakened says that instances should take turns, but have no ranks.
	Weakened bool
	// Silent says that instances take turns, and the order is being changed.
	Silent bool

	count int64         // the most units in a window or period
	burst float64       // this instance's
	span  time.Duration // of the window
	grain time.Duration // expiries round up to it, which bounds the log
	turns turns
}

const (
	maxCharges = 1024
	// shortestTurns is the shortest window in which timers can keep turns.
	shortestTurns = 20 * Lateness
)

// NewRule divides q for the given seat.
func NewRule(q Quota, s Seat) *Rule {
	r := &Rule{Quota: q, Seat: s, count: s.part(q.Units)}
	r.Share, r.MaxCost = float64(r.count), r.count
	if q.Kind.Calendar() {
		r.MaxCost = max(r.count, 1) // a share of nothing is spent, and the call is not at fault
		return r
	}
	r.span, r.burst = q.Span(), float64(max(1, s.part(q.Burst)))
	paced := float64(q.Units) / float64(s.Size)
	switch {
	case q.Kind == Bucketed:
		r.Share, r.MaxCost = paced, max(r.count, int64(r.burst))
		r.Weakened = q.Burst < s.Size && s.Rank == 0
		if refill := Seconds(r.span.Seconds() * float64(q.Burst) / float64(q.Units)); q.Burst < s.Size && refill >= shortestTurns {
			r.takeTurns(q.Burst, refill)
		}
	case q.Units < s.Size:
		r.Share, r.count, r.MaxCost, r.burst = paced, 1, 1, 1
		r.Weakened = s.Rank == 0
		r.takeTurns(q.Units, r.span)
	case s.Rank > 0 && !s.Unsettled:
		paced = r.Share
	}
	r.Rate = paced * q.Utilization / q.Per.Seconds()
	if r.count > maxCharges {
		r.grain = r.span / maxCharges
	}
	return r
}

// NeedsWall reports whether the rule reads Now.Wall.
func (r *Rule) NeedsWall() bool { return r.Kind >= Fixed || r.turns.cycle > 0 }

// expiry is when a charge made now stops counting.
func (r *Rule) expiry(now Now) time.Duration {
	if r.Kind == Fixed {
		// A call near the end of a window may arrive in the next, so it counts in both.
		_, zone := time.Unix(0, now.Wall).In(r.Location).Zone()
		headroom := r.span - r.Per
		latest := now.Wall + int64(zone)*int64(time.Second) + int64(headroom)
		return now.Mono + headroom + 1 + untilPhase(latest+1, r.Per, 0)
	}
	at := now.Mono + r.span
	if r.grain > 0 {
		at += r.grain - 1 - (at+r.grain-1)%r.grain
	}
	return at
}

// turns is a grid on the wall clock. An instance may send during the first
// "open" of each of its slots.
type turns struct{ cycle, phase, open time.Duration }

// takeTurns spaces the fleet's slots so that no span holds more than n calls,
// wherever in their slots they leave.
func (r *Rule) takeTurns(n int64, span time.Duration) {
	if r.Rank == 0 {
		return
	}
	open := max(span/20, Lateness)
	slot := min((span+open)/time.Duration(n)+1, Horizon/time.Duration(r.Size))
	r.turns = turns{cycle: slot * time.Duration(r.Size), phase: slot * time.Duration(r.Rank-1), open: open}
	r.Silent = r.Unsettled
}

// next is the first instant from at that lies in one of our turns.
func (t turns) next(now Now, at time.Duration) time.Duration {
	wait := untilPhase(now.Wall+int64(at-now.Mono), t.cycle, t.phase)
	if t.cycle-wait <= t.open {
		return at
	}
	return at + wait
}
