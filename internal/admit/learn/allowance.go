package learn

import (
	"cmp"
	"time"

	"github.com/sluice/sluice/internal/admit/meter"
)

// spreadBelow is the part of a budget that is spread over the time to its reset.
const spreadBelow = 0.2

// A Report is what one reply said of a budget.
type Report struct {
	Quota, Remaining int64
	// Refill is the units that return in each second, or zero if they all do at Reset.
	Refill float64
	Reset  time.Duration // how long the report holds
	// Own is what the call that brought the report was charged.
	Own int64
}

// An Allowance follows a budget that the provider reports in its replies. The zero
// Allowance allows everything.
type Allowance struct {
	quota, refill float64 // this instance's part
	left          float64 // as of lastSent
	resetAt       time.Duration
	lastSent      time.Duration
	unanswered    int
	owed          int64  // what those calls were charged
	first         uint64 // the serial of the first attempt charged

	remaining  float64 // as last believed, at believedAt
	believedAt time.Duration
	overtaken  int // how many calls may yet bring a report older than that
}

// Observe takes a report from a call that is itself still unanswered. The
// budget is shared by the given number of instances.
func (a *Allowance) Observe(now time.Duration, r Report, instances int64) {
	if now >= a.resetAt {
		a.quota, a.lastSent, a.overtaken = 0, now, 0
	}
	a.remaining, a.believedAt = a.remaining+r.Refill*(now-a.believedAt).Seconds(), now
	if float64(r.Remaining) > a.remaining && a.overtaken > 0 { // replies come out of order
		a.overtaken--
	} else {
		a.remaining, a.overtaken, a.resetAt = float64(r.Remaining), max(0, a.unanswered-1), now+r.Reset
	}
	n := float64(instances)
	a.quota, a.refill = max(a.quota, float64(max(r.Quota, r.Remaining))/n), r.Refill/n
	a.left = a.remaining/n - float64(max(0, a.owed-r.Own))
	if a.refill > 0 {
		a.lastSent, a.resetAt = now, now+r.Reset
	}
}

// ReadyAt is when cost may leave, if ahead leaves first. Critical calls are not spread.
func (a *Allowance) ReadyAt(now time.Duration, cost, ahead int64, critical bool) time.Duration {
	need, left := float64(max(cost, 1)), a.leftAt(now)-float64(ahead)
	switch {
	case now >= a.resetAt:
		return now
	case a.refill > 0:
		return min(now+meter.Seconds(max(0, min(need, a.quota)-left)/a.refill), a.resetAt)
	case left < need: // instances would collide over a fraction
		return a.resetAt
	case critical || left > a.quota*spreadBelow:
		return now
	}
	return max(now, a.lastSent+meter.Seconds((a.resetAt-a.lastSent).Seconds()*need/(left+need)))
}

func (a *Allowance) leftAt(now time.Duration) float64 {
	if a.refill == 0 {
		return a.left
	}
	return min(a.quota, a.left+a.refill*(now-a.lastSent).Seconds())
}

// Owed is what the unanswered calls were charged. Their replies may say that it was less.
func (a *Allowance) Owed() int64 { return a.owed }

// Charge records a call that leaves now. An attempt has a serial, and Answered must follow.
func (a *Allowance) Charge(now time.Duration, cost int64, serial uint64) {
	a.left, a.lastSent = a.leftAt(now)-float64(cost), now
	if serial != 0 {
		a.unanswered, a.owed, a.first = a.unanswered+1, a.owed+cost, cmp.Or(a.first, serial)
	}
}

// Answered records the end of an attempt, and may take its cost back. One that left
// before the allowance was made is ignored.
func (a *Allowance) Answered(cost int64, serial uint64, refund bool) {
	if a.unanswered == 0 || serial < a.first {
		return
	}
	if cost = min(cost, a.owed); refund {
		a.left += float64(cost)
	}
	if a.unanswered, a.owed = a.unanswered-1, a.owed-cost; a.unanswered == 0 {
		a.owed = 0
	}
}

// Lapsed reports whether the last report no longer holds.
func (a *Allowance) Lapsed(now time.Duration) bool { return now >= a.resetAt }
