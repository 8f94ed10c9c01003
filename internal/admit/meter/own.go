package meter

import (
	"math/bits"
	"time"
)

// Own is one account's part of a Quota that is kept by account. A field that is below the
// Quota's stands for the Quota's. It is part of a stored format.
type Own struct {
	Units int64 `json:"units,omitempty"`
	Burst int64 `json:"burst,omitempty"`
	// Per is the window that they were meant for. They say nothing of any other.
	Per time.Duration `json:"per,omitempty"`
}

// Raised returns r for an account with a quota of its own. If r's turns are linked to those of
// other quotas, and the account would need turns too, that is r itself: no others would fit.
func (r *Rule) Raised(own Own, linked bool) *Rule {
	q := r.Quota
	q.Units, q.Burst = max(q.Units, min(own.Units, MostHeld)), max(q.Burst, own.Burst)
	if own.Per != r.Per || linked && r.turns.cycle > 0 && q.NeedsTurns(r.Size) {
		return r
	}
	raised := NewRule(q, r.Member)
	if raised.Trips = r.Trips; r.held {
		return raised.Holding(Rescale(r.count, r.Units, q.Units), r.heldEnd)
	}
	return raised
}

// Rescale returns units × to ÷ from, rounded down. Units must be from 0 to from.
func Rescale(units, from, to int64) int64 {
	high, low := bits.Mul64(uint64(units), uint64(to))
	scaled, _ := bits.Div64(high, low, uint64(from))
	return int64(scaled)
}
