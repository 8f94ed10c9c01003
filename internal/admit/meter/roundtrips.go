package meter

import (
	"cmp"
	"time"
)

const (
	// creditShare is the part of the shortest round trip that any one is taken to last. With
	// all of it, one reply's way back and the next call's way out can be quicker.
	creditShare = 0.85
	// leastHorizon is how long a round trip is remembered, in that many whole spells.
	leastHorizon, wholeSpells = 10 * time.Second, 5
	// A spell lasts for spellCalls at least, and says what is usual once it has tellingCalls.
	spellCalls, tellingCalls = 20, 8
	// doubtFor is how long a throttle ends the credit, which some calls may have been too quick for.
	doubtFor = 10 * time.Minute
)

// RoundTrips is what is known of how long replies take. Meters whose calls go the same
// way may share one. The zero RoundTrips knows nothing.
type RoundTrips struct {
	spells [wholeSpells + 1]spell // the latest first
	began  time.Duration          // when that did
	// usual is the median of the spells' means. So a share of slow replies raises it, and a
	// freeze, which is when counting by replies matters most, does not.
	usual time.Duration
	// credit is how long before its reply a call is taken to have been counted.
	credit time.Duration
	// These are averages of what calls were estimated at, and came to.
	estimate, actual float64
	doubtedUntil     time.Duration // no credit is given before this
	rest             rest
}

// A spell sums how long its calls were out. Only those with a reply show how short a round trip can be.
type spell struct {
	calls, replies int
	sum, shortest  time.Duration
}

func (s *spell) mean() time.Duration { return s.sum / time.Duration(s.calls) }

// Throttled takes note that the provider has throttled a call. T may be nil.
func (t *RoundTrips) Throttled(now time.Duration) {
	if t != nil {
		t.credit, t.doubtedUntil = 0, now+doubtFor
	}
}

func (t *RoundTrips) add(now, trip time.Duration, replied bool, r *Rule) {
	horizon := leastHorizon
	if r.Kind.windowed() { // no call may get more credit than its own round trip earned
		horizon = max(horizon, r.Per+r.patience())
	}
	s := &t.spells[0]
	if s.calls >= spellCalls && now-t.began >= horizon/wholeSpells {
		copy(t.spells[1:], t.spells[:])
		*s = spell{}
	}
	if s.calls == 0 {
		t.began, s.shortest = now, Horizon
	}
	if s.calls, s.sum = s.calls+1, s.sum+min(trip, r.patience()); replied {
		s.replies, s.shortest = s.replies+1, min(s.shortest, trip)
	}

	replies, shortest := 0, Horizon
	for i := range t.spells {
		if s := &t.spells[i]; s.replies > 0 {
			replies, shortest = replies+s.replies, min(shortest, s.shortest)
		}
	}
	if t.usual = t.median(); now < t.doubtedUntil {
		return
	}
	// The shortest of few, or of widely spread ones, is soon beaten.
	sure := min(max(0, float64(replies)/spellCalls-1)/(wholeSpells-1), 1)
	t.credit = time.Duration(sure * max(0, min(creditShare*float64(min(shortest, r.Per)), float64(2*shortest-t.usual))))
}

// median is the lower one, or zero if no spell tells.
func (t *RoundTrips) median() time.Duration {
	var means [len(t.spells)]time.Duration
	n := 0
	for i := range t.spells {
		if s := &t.spells[i]; s.calls >= tellingCalls {
			means[n] = s.mean()
			for j := n; j > 0 && means[j] < means[j-1]; j-- {
				means[j], means[j-1] = means[j-1], means[j]
			}
			n++
		}
	}
	return means[max(0, n-1)/2]
}

func (t *RoundTrips) weigh(estimate, actual int64) {
	t.estimate, t.actual = cmp.Or(t.estimate, float64(estimate)), cmp.Or(t.actual, float64(actual))
	t.estimate += (float64(estimate) - t.estimate) / 16
	t.actual += (float64(actual) - t.actual) / 16
}

// reach is the fraction of r's rate that calls can use if each counts until its reply.
func (t *RoundTrips) reach(r *Rule) float64 {
	if t.rest.on {
		return 0
	}
	held := max(0, t.usual-t.credit).Seconds()
	if r.Kind.windowed() {
		return r.Per.Seconds() / (r.Per.Seconds() + held)
	}
	// All the calls that are out may arrive together, so the bucket must hold their estimates.
	each, held := max(1, t.estimate), held+Lateness.Seconds()/2 // and it forgives no late timer
	perSecond := r.Rate * each / max(1, t.actual)
	return min(1, max(r.burst, each)/max(perSecond*t.usual.Seconds(), perSecond*held+each))
}

// Pace is r's rate less the headroom that t calls for. T may be nil.
func (r *Rule) Pace(t *RoundTrips) float64 {
	if !r.ByReply {
		return r.Rate
	}
	return r.Rate * t.Utilization(r)
}

// Utilization is the fraction of r's rate that calls with a reply can use. It is r's own
// until replies have shown that they allow more. T may be nil.
func (t *RoundTrips) Utilization(r *Rule) float64 {
	if t == nil || !r.ByReply || t.spells[0].calls+t.spells[1].calls < tellingCalls {
		return r.Utilization
	}
	return max(r.Utilization, t.reach(r))
}
