package admit

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit/line"
	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/callback"
)

// waiting is the line, and the one timer that serves it.
type waiting struct {
	line.Line
	most     int
	repriced bool // the turns were taken at other prices, and the next reroute is of everyone
	ring     func()
	timer    *time.Timer
	timerAt  time.Duration // Never while the timer is not set
}

func (w *waiting) setTimer(now, at time.Duration) {
	if at == w.timerAt {
		return
	}
	switch w.timerAt = at; {
	case at == meter.Never:
		w.timer.Stop()
	case w.timer == nil:
		w.timer = time.AfterFunc(at-now, w.ring)
	default:
		w.timer.Reset(at - now)
	}
}

// dispatchLocked admits the waiters that can leave, and sets the timer for the rest.
// It must follow every change to the line.
func (l *Limiter) dispatchLocked(now meter.Now) {
	next := l.waiting.Dispatch(now)
	if l.waiting.Len() > 0 {
		next = min(next, l.meters.reshareAt)
	}
	l.waiting.setTimer(now.Mono, next)
}

// A ticket is a request in the line. The limiter's lock guards it until done is
// closed, which happens once, when it has a permit or a refusal.
type ticket struct {
	line.Waiter
	limiter    *Limiter
	request    Request
	key        *key
	cancel     <-chan struct{}
	since      time.Duration
	deadline   time.Duration
	bottleneck line.Gate
	suspect    line.Gate // is blamed if no gate is seen to be shut

	permit  Permit
	refusal Refusal
	wait    Wait
	done    chan struct{}
}

// wait returns r's ticket once it has been answered.
func (l *Limiter) wait(ctx context.Context, r *Request) *ticket {
	t := &ticket{limiter: l, request: *r, cancel: ctx.Done(), done: make(chan struct{})}
	t.Client, t.Cost, t.request.queued = t, r.Cost, true
	patience := min(max(r.MaxWait, 0), meter.Horizon)
	giveUp := cmp.Or(patience, callback.Grace) // even an impatient call waits for the ledger
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, time.Until(deadline))
		t.request.hasty = time.Until(deadline) < 2*recordPatience
	}
	if expected, why, waits := l.join(t, patience); waits {
		if r.Handle != nil {
			r.Handle.OnDelay(expected, why)
		}
		timeout := time.NewTimer(giveUp)
		defer timeout.Stop()
		select {
		case <-t.done:
		case <-t.cancel:
			l.leave(t)
		case <-timeout.C:
			l.leave(t)
		}
	}
	return t
}

// join puts t in the line, and says for how long and what it waits, if it does.
func (l *Limiter) join(t *ticket, patience time.Duration) (expected time.Duration, why Refusal, waits bool) {
	l.lock()
	defer l.mu.Unlock()
	now, r := l.nowLocked(), &t.request
	t.since, t.deadline = now.Mono, now.Mono+patience
	if h := r.Handle; h != nil {
		h.ticket, r.Priority = t, max(r.Priority, h.priority)
	}
	if t.key = l.keyForLocked(now, r); l.passesLocked(now, t.key, r) {
		t.Admit(now)
		return 0, Refusal{}, false
	}
	if l.meters.exchange != nil {
		l.notePatienceLocked(now, patience)
	}
	f := l.placeLocked(now, t, true)
	l.dispatchLocked(now)
	if l.waiting.Len() > l.waiting.most {
		last := l.waiting.Last().Client.(*ticket)
		l.waiting.Remove(&last.Waiter)
		if !l.admitInHasteLocked(now, last) {
			last.refuse(now, Refusal{Cause: Shed, Scope: ScopeApp, Limit: "MaxWaiters", RetryAfter: max(f.At-now.Mono, time.Second)})
		}
		l.dispatchLocked(now)
	}
	if !t.Waiting() {
		return 0, Refusal{}, false
	}
	return f.At - now.Mono, f.tooLate(now), true
}

// placeLocked adds t to the line by the route just found, or refuses it.
func (l *Limiter) placeLocked(now meter.Now, t *ticket, last bool) (f forecast) {
	r := &t.request
	if why := l.route.refusal; why.Cause != None {
		t.refuse(now, why)
		return f
	}
	if f = l.forecastLocked(now, r, last); f.At > max(t.deadline, now.Mono) || r.impatient() && f.heldUp() {
		t.refuse(now, l.refuseLateLocked(now, &f, r))
		return f
	}
	if t.suspect = f.Bottleneck; !f.Held { // nothing delays it, but it leaves in its turn
		f.Bottleneck, t.suspect = &l.meters.fleet, &l.meters.fleet
		if steps := l.route.steps; len(steps) > 0 {
			t.suspect = steps[len(steps)-1].Gate
		}
	}
	if t.Priority, t.bottleneck = r.Priority, f.Bottleneck; l.waiting.Fair() {
		t.TurnCost = int64(l.meters.turnCost(r))
	}
	l.waiting.Add(now.Mono, &t.Waiter, f.path, l.route.steps, f.Bottleneck)
	return f
}

// replaceLocked places a ticket that was taken out of the line, by whichever key
// now suits it.
func (l *Limiter) replaceLocked(now meter.Now, t *ticket, last bool) {
	t.key = l.keyForLocked(now, &t.request)
	l.findRouteLocked(now, t.key, &t.request)
	l.placeLocked(now, t, last)
}

// leave takes out a waiter whose time is up, unless it has just been answered.
func (l *Limiter) leave(t *ticket) {
	l.lock()
	defer l.mu.Unlock()
	now, r := l.nowLocked(), &t.request
	if !t.Waiting() {
		return
	}
	l.waiting.Remove(&t.Waiter)
	l.dispatchLocked(now)
	switch {
	case t.canceled():
		t.refuse(now, t.cancellation(now))
	case l.admitInHasteLocked(now, t):
	case l.route.refusal.Cause != None:
		t.refuse(now, l.route.refusal)
	default:
		f := l.forecastLocked(now, r, true)
		t.refuse(now, l.refuseLateLocked(now, &f, r))
	}
}

// admitInHasteLocked admits a ticket that has left the line, if only a timed lease held it.
func (l *Limiter) admitInHasteLocked(now meter.Now, t *ticket) (admitted bool) {
	t.request.hasty = true
	if admitted = l.passesLocked(now, t.key, &t.request); admitted {
		t.Admit(now)
	}
	return admitted
}

func (t *ticket) canceled() bool {
	select {
	case <-t.cancel:
		return true
	default:
		return false
	}
}

// Route implements line.Client.
func (t *ticket) Route(now meter.Now) ([]line.Step, bool) {
	l := t.limiter
	switch {
	case t.canceled():
		l.waiting.Remove(&t.Waiter)
		t.refuse(now, t.cancellation(now))
	case !l.findRouteLocked(now, t.key, &t.request):
		l.waiting.Remove(&t.Waiter)
		l.replaceLocked(now, t, false)
	default:
		return l.route.steps, true
	}
	return nil, false
}

// Stopped implements line.Client. Leases come last, so if one stops the waiter
// the rest are leases too, and one write can serve them all. Where instances take turns,
// timed leases are written ahead, since a write could outlast the turn.
func (t *ticket) Stopped(now meter.Now, rest []line.Step, due time.Duration) {
	rest[0].Gate.(gate).await(now, rest[0].Cost, due)
	if l := t.limiter; l.meters.exchange != nil {
		l.notePatienceLocked(now, t.deadline-t.since)
		l.holdsUpLocked(now, rest[0].Gate, t.key, &t.request, false)
	}
	_, onDisk := rest[0].Gate.(*lease)
	for _, s := range rest[1:] {
		if e, ok := s.Gate.(*lease); ok && (onDisk || e.timed() && t.limiter.leases.cycle > 0) {
			e.await(now, s.Cost, due)
		}
	}
}

// Admit implements line.Client.
func (t *ticket) Admit(now meter.Now) {
	l := t.limiter
	t.permit = l.grantLocked(now, &t.request)
	t.countWait(now.Mono, true)
	close(t.done)
}

// cancellation counts as a refusal only if the caller's time has run out.
func (t *ticket) cancellation(now meter.Now) (why Refusal) {
	if now.Mono >= t.deadline-meter.Lateness {
		g, _ := t.blamed(now.Mono, true)
		why.culprit = g.culprit()
	}
	why.Cause = Canceled
	return why
}

func (t *ticket) refuse(now meter.Now, why Refusal) {
	t.countWait(now.Mono, false)
	t.limiter.stats.countRefusal(now.Mono, &t.request, &why)
	t.refusal = why
	close(t.done)
}

func everyone(*ticket) bool { return true }

// rerouteLocked places the affected waiters anew, in their order, after a change that
// may move them to another key or put them beyond their deadlines.
func (l *Limiter) rerouteLocked(now meter.Now, affected func(*ticket) bool) {
	var tickets []*ticket
	for _, w := range l.waiting.All() {
		if t := w.Client.(*ticket); affected(t) {
			tickets = append(tickets, t)
		}
	}
	slices.SortFunc(tickets, func(a, b *ticket) int { return cmp.Compare(a.Seniority(), b.Seniority()) })
	for _, t := range slices.Backward(tickets) {
		l.waiting.Remove(&t.Waiter)
	}
	alone := l.waiting.Len() == 0
	if l.waiting.repriced {
		l.waiting.ForgetTurns()
		l.waiting.repriced = false
	}
	for _, t := range tickets {
		l.replaceLocked(now, t, alone)
	}
	l.dispatchLocked(now)
}

// Promote raises the priority of h's request, now and for its retries.
func (l *Limiter) Promote(h *Handle, priority int) {
	l.lock()
	defer l.mu.Unlock()
	h.priority = max(h.priority, priority)
	if t := h.ticket; t != nil && t.Waiting() && t.Priority < priority {
		now := l.clock.now()
		l.waiting.Remove(&t.Waiter)
		t.request.Priority = priority
		l.replaceLocked(now, t, false)
		l.dispatchLocked(now)
	}
}
