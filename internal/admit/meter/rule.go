package meter

import (
	"math"
	"math/bits"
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
	// Concurrent has a Rule, but is never charged: calls give their units back when they end.
	Concurrent
)

// Calendar reports whether the kind resets by the date, and is not paced.
func (k Kind) Calendar() bool { return k == Daily || k == Monthly }

// Paced reports whether the kind has a rate.
func (k Kind) Paced() bool { return k <= Fixed }

// windowed reports whether the kind keeps a log of charges beside its pace.
func (k Kind) windowed() bool { return k == Sliding || k == Fixed }

// A Quota is a provider's limit for the whole fleet.
type Quota struct {
	Kind         Kind
	Units, Burst int64
	Per          time.Duration
	Location     *time.Location
	Reserve      float64 // the fraction kept for critical calls
	Utilization  float64
	// Auto says that Utilization is only for the calls that cannot be counted by their replies.
	Auto bool
	// Narrow says that it holds for some endpoints only.
	Narrow bool
}

// Span is Per, stretched by the headroom.
func (q Quota) Span() time.Duration {
	return time.Duration(min(math.Ceil(float64(q.Per)/q.Utilization), float64(Horizon)))
}

// These bound how long after its charge a call may still leave on it.
const (
	AlwaysFresh = 25 * time.Millisecond
	AlwaysStale = 250 * time.Millisecond
)

// FreshFor gives a call half the headroom of q's window, and leaves the network the rest.
// A bucket's headroom is in its rate, and absorbs no delay.
func (q Quota) FreshFor() time.Duration {
	switch {
	case q.Kind == Bucketed:
		return AlwaysFresh
	case q.Kind.Paced():
		return min(max((q.Span()-q.Per)/2, AlwaysFresh), AlwaysStale)
	}
	return AlwaysStale
}

// NeedsTurns reports whether a fleet of that size could break q with one call each.
func (q Quota) NeedsTurns(size int64) bool {
	slot, _ := q.spacing(size)
	return slot > 0
}

// A Member is an instance's place in the fleet.
type Member struct {
	Size, Rank int64
	// Unsettled says that other instances may still hold another view, so that
	// the rank may be theirs too.
	Unsettled bool
	// EmptyAt, if not zero, is when a joiner's buckets began to fill.
	EmptyAt time.Duration
}

// part is the member's share of n. Settled ranks share out the remainder.
func (m Member) part(n int64) int64 {
	if m.Rank > 0 && !m.Unsettled && m.Rank <= n%m.Size {
		return n/m.Size + 1
	}
	return n / m.Size
}

// A Rule is one instance's share of a Quota. It never changes once made.
type Rule struct {
	Quota
	Member
	// Share is the units of each window or period; a fraction when below one.
	Share float64
	// Rate is the pace in units per second, or zero if the kind has none.
	Rate float64
	// ByReply says that calls count until their replies, and that Rate has no headroom.
	// Trips, if not nil, is then shared by the meters.
	ByReply bool
	Trips   *RoundTrips
	// MaxCost is the largest cost that can be admitted.
	MaxCost int64
	// Weakened says that instances should take turns but cannot, for want of ranks
	// or because the turns would be too short to time.
	Weakened bool
	// Silent says that instances take turns, and the order is being changed.
	Silent bool

	count int64         // the most units in a window or period
	burst float64       // this instance's
	span  time.Duration // of the window
	grain time.Duration // a mask: expiries round up to a power of two, which bounds the log
	turns turns

	lendable bool
	held     bool  // see Holding
	heldEnd  int64 // of the period that count is for, if held
}

// maxCharges is the quota above which a window's log is kept to twice that many entries.
const maxCharges = 1024

// NewRule works out m's share of q. Linked holds the quotas whose turns must fit
// together with those of q, if it shares calls with any.
func NewRule(q Quota, m Member, linked ...Quota) *Rule {
	r := &Rule{Quota: q, Member: m, count: m.part(q.Units)}
	r.Share, r.MaxCost = float64(r.count), r.count
	if q.Kind.Calendar() {
		r.MaxCost = max(r.count, 1) // a share of nothing is exhausted, and the call is not at fault
		return r
	}
	if q.Kind == Concurrent {
		r.MaxCost = max(r.count, 1)
		r.Share, r.Weakened = float64(r.MaxCost), q.Units < m.Size
		return r
	}
	r.span, r.burst = q.Span(), float64(max(1, m.part(q.Burst)))
	paced := float64(q.Units) / float64(m.Size)
	switch {
	case q.Kind == Bucketed:
		r.Share, r.MaxCost = paced, max(r.count, int64(r.burst))
	case q.Units < m.Size:
		r.Share, r.count, r.MaxCost, r.burst = paced, 1, 1, 1
	case m.Rank > 0 && !m.Unsettled:
		paced = r.Share
	}
	r.Rate = paced * q.Utilization / q.Per.Seconds()
	if r.ByReply = q.Auto && !q.NeedsTurns(m.Size); r.ByReply { // turns are the same for all, and replies are not
		r.Rate = paced / q.Per.Seconds()
	}
	if r.count > maxCharges {
		r.grain = 1<<(bits.Len64(uint64(max(r.span/maxCharges, 1)))-1) - 1
	}
	r.lendable = m.Size > 1 && !q.NeedsTurns(m.Size)
	if q.NeedsTurns(m.Size) {
		if m.Rank > 0 {
			r.turns = turnsFor(q, m, linked)
		}
		r.Weakened = r.turns.cycle == 0
		r.Silent = m.Unsettled && !r.Weakened
	}
	return r
}

// Overdraws reports whether a call of that cost draws on other instances' shares of a
// bucket. Nothing keeps them from using those at the same moment.
func (r *Rule) Overdraws(cost int64) bool {
	return r.Kind == Bucketed && r.Size > 1 && cost > r.Depth()
}

// NeedsWall reports whether the rule reads Now.Wall.
func (r *Rule) NeedsWall() bool { return r.Kind == Fixed || r.Kind.Calendar() || r.turns.cycle > 0 }

// expiry is when a charge made now stops counting.
func (r *Rule) expiry(now Now) time.Duration {
	if r.Kind == Fixed {
		// A call near the end of a window may arrive in the next, so it counts in both.
		return r.windowEnd(now, r.span-r.Per)
	}
	return r.rounded(now.Mono + r.span)
}

func (r *Rule) rounded(expiry time.Duration) time.Duration { return (expiry + r.grain) &^ r.grain }

// windowEnd is the end of the Fixed window that will be open after that long.
func (r *Rule) windowEnd(now Now, after time.Duration) time.Duration {
	_, zone := time.Unix(0, now.Wall).In(r.Location).Zone()
	latest := now.Wall + int64(zone)*int64(time.Second) + int64(after)
	return now.Mono + after + 1 + untilPhase(latest+1, r.Per, 0)
}
