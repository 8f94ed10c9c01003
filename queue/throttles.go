package queue

import (
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/doubling"
)

// A throttle pauses other jobs too, so a job that is throttled again and again waits beyond
// the provider's time, and leaves them a respite. That is long only if the throttle is shown
// to be the job's own. Otherwise it may be general, and its end must be noticed soon.
const (
	longestRespite = 5 * time.Minute
	// headStart is how long before such a job the others may ask the guard, when a pause or a cooldown
	// ends. It is under a second, or the guard would take each throttle for a new reason to lower its rate.
	headStart = 500 * time.Millisecond
)

// postponedAgain reports whether the job has been turned away too often for that to be chance.
func (r *record) postponedAgain() bool { return r.Postponements > 1 }

// letsOthersTryFirst reports whether t was refused for what may be its own doing.
func (t *task) letsOthersTryFirst() bool {
	why := t.refusal.Reason
	return t.job.postponedAgain() && (why == sluice.ReasonThrottled || why == sluice.ReasonBreakerOpen || why == sluice.ReasonExhausted)
}

// A history is the latest attempts that ran.
type history struct {
	attempts [64]pastAttempt
	count    int
}

type pastAttempt struct {
	id      string
	lane    lane
	handled bool
}

func (h *history) add(a pastAttempt) {
	h.attempts[h.count%len(h.attempts)] = a
	h.count++
}

// singlesOut reports whether, since the job's previous attempt, another was handled
// that a throttle of the given width covers.
func (h *history) singlesOut(job *record, w width) bool {
	for i := h.count - 1; i >= max(0, h.count-len(h.attempts)); i-- {
		a := &h.attempts[i%len(h.attempts)]
		if a.id == job.ID {
			break
		}
		if a.handled && job.lane().widen(w).spans(a.lane) {
			return true
		}
	}
	return false
}

// respite is what is added to the delay of a job with that outcome.
func (b *backlog) respite(job *record, o outcome) time.Duration {
	if !o.throttled || !job.postponedAgain() {
		return 0
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.history.singlesOut(job, o.pauses) {
		return headStart
	}
	return doubling.Delay(job.Postponements-1, o.delay, longestRespite)
}
