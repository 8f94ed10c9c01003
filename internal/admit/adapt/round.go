package adapt

import (
	"math"

	"github.com/sluice/sluice/internal/nocompare"
)

const (
	leastReplies, mostReplies = 20, 1000
	// A reply counts as at most outlier times the expected latency, or a few slow ones would pass for a queue.
	outlier = 5
)

// A round sums up the replies under one limit. Its times are seconds.
type round struct {
	_            nocompare.Marker
	skip, wanted int     // the replies to pass over, and then to take
	expected     float64 // the latency of the last round, or zero

	replies, failures, full int
	peak                    int // of the calls in flight
	sum, squares            float64
}

// add reports whether the round is complete.
func (r *round) add(latency float64, failed bool, inFlight, limit int) bool {
	if r.skip > 0 {
		r.skip--
		return false
	}
	if latency = max(latency, 1e-6); r.expected > 0 {
		latency = min(latency, outlier*r.expected)
	}
	r.replies, r.sum, r.squares, r.peak = r.replies+1, r.sum+latency, r.squares+latency*latency, max(r.peak, inFlight)
	if failed {
		r.failures++
	}
	if inFlight >= limit {
		r.full++
	}
	return r.replies >= max(r.wanted, r.peak) || r.replies >= leastReplies && r.choked()
}

// latency is the mean.
func (r *round) latency() float64 { return r.sum / float64(r.replies) }

// spread is the standard deviation over the mean.
func (r *round) spread() float64 {
	return math.Sqrt(max(0, r.squares*float64(r.replies)/(r.sum*r.sum)-1))
}

// reached reports whether the limit held calls back.
func (r *round) reached() bool { return 10*r.full >= r.replies }

// choked reports whether most calls failed late, so that their latency is some timeout and not the service's.
func (r *round) choked() bool { return 2*r.failures > r.replies }
