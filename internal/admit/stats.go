package admit

import (
	"time"

	"github.com/sluice/sluice/internal/admit/line"
	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/admit/tally"
)

// Counts are running totals. They never fall: a permit that is refunded stays counted.
type Counts struct {
	Calls, Admitted, FirstAttempts, Retries, Hedges, Throttles, Timeouts, Waits uint64
	Waited                                                                      time.Duration
}

// statistics holds what is counted for the whole guard.
type statistics struct {
	Counts
	endpoints, accounts tally.Busiest
	errors              tally.Sorts
	minuteEnds          time.Duration
}

// usage holds what is counted for one limit.
type usage struct {
	spent  tally.Seconds
	open   int64
	waited time.Duration

	lent, borrowed, wasted uint64
}

// count records the permits of that many calls like r.
func (s *statistics) count(now time.Duration, r *Request, calls uint64) {
	s.Admitted += calls
	if r.Retry {
		s.Retries += calls
	} else if r.Attempt && !r.Repeat {
		s.FirstAttempts += calls
	}
	if now >= s.minuteEnds {
		s.age(now)
	}
	s.endpoints.Add(r.Endpoint, calls*uint64(r.Cost[meter.Requests]))
	s.accounts.Add(r.Account, calls*uint64(r.Cost[meter.Requests]))
}

func (s *statistics) countWait(waited time.Duration, bottleneck line.Gate) {
	if waited > 0 {
		s.Waits++
		s.Waited += waited
		if g := quotaOf(bottleneck); g != nil {
			g.limit.usage.waited += waited
		}
	}
}

// age halves the tallies for each minute that has passed.
func (s *statistics) age(now time.Duration) {
	if now >= s.minuteEnds {
		minutes := int64((now-s.minuteEnds)/time.Minute) + 1
		s.endpoints.Age(minutes)
		s.accounts.Age(minutes)
		s.minuteEnds += time.Duration(minutes) * time.Minute
	}
}

// CountError counts a call that was refused or has failed.
func (l *Limiter) CountError(reason, limit string) {
	l.lock()
	defer l.mu.Unlock()
	l.stats.errors.Add(tally.Sort{Reason: reason, Limit: limit})
}

// CountCall counts a call that ended before it could ask for a permit.
func (l *Limiter) CountCall() {
	l.lock()
	defer l.mu.Unlock()
	l.stats.Calls++
}
