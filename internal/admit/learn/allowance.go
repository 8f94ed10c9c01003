package learn

import (
	"time"

	"github.com/sluice/sluice/internal/admit/meter"
)

// spreadBelow is the part of a budget that is spread over the time to its reset.
const spreadBelow = 0.2

// An Allowance follows a budget that the provider reports in its replies. It
// counts calls, since the provider's unit of cost need not be ours. The zero
// Allowance allows everything.
type Allowance struct {
	quota, left float64 // this instance's part
	resetAt     time.Duration
	lastSent    time.Duration
	unanswered  int

	remaining int64 // as last believed
	overtaken int   // how many calls may yet bring a report older than that
}

// Observe takes a report from a call that is itself still unanswered. The
// budget is shared by the given number of instances.
func (a *Allowance) Observe(now, reset time.Duration, quota, remaining, instances int64) {
	if now >= a.resetAt {
		a.quota, a.lastSent, a.overtaken = 0, now, 0
	}
	others := max(0, a.unanswered-1)
	if remaining > a.remaining && a.overtaken > 0 { // replies come out of order
		a.overtaken--
	} else {
		a.remaining, a.overtaken, a.resetAt = remaining, others, now+reset
	}
	n := float64(instances)
	a.quota = max(a.quota, float64(max(quota, remaining))/n)
	a.left = float64(a.remaining)/n - float64(others)
}

// ReadyAt is when the next call may leave. Critical calls are not spread.
func (a *Allowance) ReadyAt(now time.Duration, critical bool) time.Duration {
	switch {
	case now >= a.resetAt:
		return now
	case a.left < 1: // instances would collide over a fraction
		return a.resetAt
	case critical || a.left > a.quota*spreadBelow:
		return now
	}
	return max(now, a.lastSent+meter.Seconds((a.resetAt-a.lastSent).Seconds()/(a.left+1)))
}

// Charge records a call that leaves now. If it is an attempt, Answered must follow.
func (a *Allowance) Charge(now time.Duration, attempt bool) {
	a.left--
	a.lastSent = now
	if attempt {
		a.unanswered++
	}
}

// Refund takes back an attempt that was charged here and never left. Answered must still follow.
func (a *Allowance) Refund() {
	if a.unanswered > 0 {
		a.left++
	}
}

// Answered records the end of a call.
func (a *Allowance) Answered() { a.unanswered = max(0, a.unanswered-1) }

// Lapsed reports whether the last report no longer holds.
func (a *Allowance) Lapsed(now time.Duration) bool { return now >= a.resetAt }
