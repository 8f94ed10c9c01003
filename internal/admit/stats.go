package admit

import (
	"time"

	"github.com/sluice/sluice/internal/admit/breaker"
	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/admit/tally"
	"github.com/sluice/sluice/internal/recent"
)

// Counts are running totals. They never fall: a permit that is refunded stays counted.
type Counts struct {
	Calls, Admitted, FirstAttempts, Retries, Hedges, Throttles, Timeouts, Failures, Waits uint64
	Waited                                                                                time.Duration
}

// statistics holds what is counted for the whole guard.
type statistics struct {
	Counts
	endpoints, accounts tally.Busiest
	errors              tally.Sorts
	minuteEnds          time.Duration

	admitted, throttles recent.Count
	failed, throttled   recent.Callers
	bounds              map[string]*pressure
}

// usage holds what is counted for one limit.
type usage struct {
	spent tally.Seconds
	open  int64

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

func (s *statistics) countOutcome(now time.Duration, r *Request, o *Outcome) {
	if o.Throttled {
		s.Throttles++
		s.throttles.Add(now, 1)
	}
	switch {
	case o.Health == breaker.Failure, o.Unavailable:
		s.countFailure(now, r)
	case o.Throttled:
		s.throttled.Add(now, r.Endpoint, r.Account, 1)
	}
}

func (s *statistics) countFailure(now time.Duration, r *Request) {
	s.Failures++
	s.failed.Add(now, r.Endpoint, r.Account, 1)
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

// CountError counts a call that was refused or has failed. A refusal whose work is kept is not a recent error.
func (l *Limiter) CountError(reason, limit string, kept bool) {
	l.lock()
	defer l.mu.Unlock()
	if count := l.stats.errors.Of(tally.Sort{Reason: reason, Limit: limit}); kept {
		count.Total++
	} else {
		count.Add(time.Since(l.clock.began), 1)
	}
}

// CountCall counts a call that ended before it could ask for a permit.
func (l *Limiter) CountCall() {
	l.lock()
	defer l.mu.Unlock()
	l.stats.Calls++
}
