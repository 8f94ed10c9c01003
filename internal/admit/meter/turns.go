package meter

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/durations"
)

// turns is a grid on the wall clock, for a fleet too large to give each instance
// one call at any moment. The instances own its slots in rotation, and each may
// send one call during the first "open" of a slot of its own. The zero turns has
// no grid.
type turns struct{ cycle, phase, open time.Duration }

// spacing returns the least slot by which a fleet of that size keeps to q, wherever
// in their slots its calls leave. It is zero if the fleet needs no turns.
func (q Quota) spacing(size int64) (slot, open time.Duration) {
	switch span := q.Span(); {
	case q.Kind == Bucketed && q.Burst < size:
		refill := q.refill()
		open = refill / 20
		slot = (refill+open)/time.Duration(q.Burst) + 1
	case q.Kind.windowed() && q.Units < size:
		open = max(span/20, Lateness)
		slot = (span+open)/time.Duration(q.Units) + 1
	}
	return min(slot, Horizon/time.Duration(size)), open
}

// turnsFor returns a ranked instance's turns at q. There are none if they would
// come round faster than a timer can tell them apart.
//
// A call that also meets one of the linked quotas needs its turn at both at once,
// and unrelated grids would seldom agree. So the grids are stretched until each
// divides the next slower one, and an instance owns the slot in which its slower
// turn begins. Every instance works this out alike, from the quotas alone.
func turnsFor(q Quota, m Member, linked []Quota) turns {
	timed := func(slot time.Duration) bool { return slot*time.Duration(m.Size) > Lateness }
	own, open := q.spacing(m.Size)
	if !timed(own) {
		return turns{}
	}
	slotOf := func(q Quota) time.Duration { slot, _ := q.spacing(m.Size); return slot }
	linked = append(slices.Clone(linked), q)
	var slots []time.Duration
	for _, q := range linked {
		if slot := slotOf(q); timed(slot) {
			slots = append(slots, slot)
		}
	}
	durations.Sort(slots)

	// A slot of each grid is made of parts of the finest.
	finest, parts, ownParts := slots[0], int64(1), int64(1)
	for _, slot := range slots {
		ratio := float64(slot) / float64(finest) / float64(parts)
		fewer, more := coprimesAround(ratio, m.Size) // or two ranks would own one slot
		// Stretching the faster grids costs nothing unless some calls meet them alone.
		broad := slices.ContainsFunc(linked, func(q Quota) bool { return !q.Narrow && slotOf(q) == slot })
		if !broad && float64(more)/ratio < ratio/float64(fewer) && slot*time.Duration(m.Size) < Horizon/time.Duration(more) {
			parts *= more
		} else {
			parts *= fewer
			finest = max(finest, (slot-1)/time.Duration(parts)+1)
		}
		if slot == own {
			ownParts = parts
		}
	}
	slot := finest * time.Duration(ownParts)
	return turns{cycle: slot * time.Duration(m.Size), phase: slot * time.Duration((m.Rank-1)*(parts/ownParts%m.Size)%m.Size), open: open}
}

// coprimesAround returns the nearest numbers either side of x that share no factor with n.
// The lower is at least 1.
func coprimesAround(x float64, n int64) (below, above int64) {
	below = max(1, int64(x))
	above = below + 1
	for !coprime(below, n) {
		below--
	}
	for !coprime(above, n) {
		above++
	}
	return below, above
}

func coprime(a, b int64) bool {
	for b != 0 {
		a, b = b, a%b
	}
	return a == 1
}

// next is the first instant from at that lies in one of our turns. A turn that is
// shorter than Lateness stays open for the waiters whose timer missed it.
func (t turns) next(now Now, at time.Duration) time.Duration {
	wait := untilPhase(now.Wall+int64(at-now.Mono), t.cycle, t.phase)
	open := t.open
	if at == now.Mono {
		open = max(open, min(open+now.Late, Lateness))
	}
	if t.cycle-wait <= open {
		return at
	}
	return at + wait
}

// Cycle is the time in which every instance has a turn, or zero if they take none.
func (r *Rule) Cycle() time.Duration { return r.turns.cycle }

// Handover is how long to send nothing when r replaces old, if their turns differ.
// The calls that other instances sent in the old turns must first have run out.
func (r *Rule) Handover(old *Rule) time.Duration {
	switch {
	case r.turns == old.turns:
		return 0
	case r.Kind == Bucketed:
		return r.refill()
	}
	return r.span
}

// refill is the time in which the whole fleet's bucket fills.
func (q Quota) refill() time.Duration {
	return Seconds(q.Span().Seconds() * float64(q.Burst) / float64(q.Units))
}
