package admit

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit/line"
	"github.com/sluice/sluice/internal/admit/meter"
)

// diskPatience is how long a call that will not wait for a permit still waits
// for the ledger.
const diskPatience = 5 * time.Second

// Acquire returns true when r has been charged and may leave.
func (l *Limiter) Acquire(ctx context.Context, r *Request) bool {
	l.mu.Lock()
	if !r.Retry {
		l.counts.Calls++
	}
	now := l.catchUp()
	if r.Handle != nil {
		r.Priority = max(r.Priority, r.Handle.priority)
	}
	k := l.keyFor(now, r)
	if l.shortcut(now, k, r) {
		l.mu.Unlock()
		return true
	}
	limits, ok := l.findRoute(now, k, r)
	if ok && l.clear(now, r) {
		l.admit(now, k, r, l.route)
		l.mu.Unlock()
		return true
	}
	if ok && r.impatient() {
		if f := l.foresee(now, k, limits, r, true); f.heldUp() {
			ok = r.refuse(f.tooLate(now))
		}
	}
	k.chosen = 0 // the choice is made again on joining the line
	l.mu.Unlock()
	return ok && l.wait(ctx, r)
}

// A ticket is a request in the line.
type ticket struct {
	line.Waiter[gate]
	limiter    *Limiter
	request    Request
	cancel     <-chan struct{}
	since      time.Duration
	deadline   time.Duration
	bottleneck gate
	admitted   bool
	done       chan struct{}
}

func (l *Limiter) wait(ctx context.Context, r *Request) bool {
	t := &ticket{limiter: l, request: *r, cancel: ctx.Done(), done: make(chan struct{})}
	t.Client, t.Cost = t, r.Cost
	patience := min(max(r.MaxWait, 0), meter.Horizon)
	giveUp := cmp.Or(patience, diskPatience)
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, time.Until(deadline))
	}
	if expected, waiting := l.join(t, patience); waiting {
		if r.Handle != nil {
			r.Handle.OnDelay(expected)
		}
		timeout := time.NewTimer(giveUp)
		select {
		case <-t.done:
		case <-t.cancel:
			l.leave(t)
		case <-timeout.C:
			l.leave(t)
		}
		timeout.Stop()
	}
	*r = t.request
	return t.admitted
}

func (l *Limiter) join(t *ticket, patience time.Duration) (expected time.Duration, waiting bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.catchUp()
	t.since, t.deadline = now.Mono, now.Mono+patience
	if h := t.request.Handle; h != nil {
		h.ticket, t.request.Priority = t, max(t.request.Priority, h.priority)
	}
	at := l.place(now, t, true)
	l.dispatch(now)
	if l.line.Len() > l.opts.MaxWaiters {
		last := l.line.Last().Client.(*ticket)
		l.line.Remove(&last.Waiter)
		last.refuse(Refusal{Cause: Shed, Scope: ScopeApp, Limit: "MaxWaiters", RetryAfter: max(at-now.Mono, time.Second)})
		l.dispatch(now)
	}
	if h := t.request.Handle; h != nil && t.Waiting() {
		h.Delay = (&forecast{at: at, bottleneck: t.bottleneck}).tooLate(now)
	}
	return at - now.Mono, t.Waiting()
}

// place puts t in the line, or refuses it, and returns when it should leave.
func (l *Limiter) place(now meter.Now, t *ticket, newcomer bool) time.Duration {
	r := &t.request
	k := l.keyFor(now, r)
	limits, ok := l.findRoute(now, k, r)
	if !ok {
		t.refuse(r.Refusal)
		return now.Mono
	}
	f := l.foresee(now, k, limits, r, newcomer)
	if f.at > max(t.deadline, now.Mono) || r.impatient() && f.heldUp() {
		t.refuse(f.tooLate(now))
		return now.Mono
	}
	if f.bottleneck == nil {
		f.bottleneck = &l.settling // nothing delays it, but it leaves in its turn
	}
	r.key, t.Priority, t.bottleneck = k, r.Priority, f.bottleneck
	l.line.Add(&t.Waiter, f.path, f.bottleneck)
	return f.at
}

// leave takes out a waiter whose time is up, unless it has just been answered.
func (l *Limiter) leave(t *ticket) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.catchUp()
	if !t.Waiting() {
		return
	}
	l.line.Remove(&t.Waiter)
	r := &t.request
	if t.canceled() {
		r.Refusal = Refusal{Cause: Canceled}
	} else if limits, ok := l.findRoute(now, r.key, r); ok {
		f := l.foresee(now, r.key, limits, r, true)
		if f.bottleneck == nil {
			f.bottleneck, f.at = t.bottleneck, now.Mono+meter.Lateness
		}
		r.Refusal = f.tooLate(now)
	}
	t.refuse(r.Refusal)
	l.dispatch(now)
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
func (t *ticket) Route(now meter.Now) ([]gate, bool) {
	l, r := t.limiter, &t.request
	if t.canceled() {
		l.line.Remove(&t.Waiter)
		t.refuse(Refusal{Cause: Canceled})
		return nil, false
	}
	if _, ok := l.findRoute(now, r.key, r); !ok {
		l.line.Remove(&t.Waiter)
		l.place(now, t, false) // by another key, if there is one
		return nil, false
	}
	return l.route, true
}

// Admit implements line.Client.
func (t *ticket) Admit(now meter.Now, route []gate) {
	l := t.limiter
	l.admit(now, t.request.key, &t.request, route)
	if waited := now.Mono - t.since; waited > 0 {
		l.counts.Waits++
		l.counts.Waited += waited
		if g, ok := t.bottleneck.(*quotaGate); ok {
			g.limit.waited += waited
		}
	}
	t.admitted = true
	close(t.done)
}

func (t *ticket) refuse(why Refusal) {
	t.request.Refusal = why
	close(t.done)
}

func everyone(*Request) bool { return true }

// reroute places the affected waiters anew, in their order, after a change that
// may move them to another key or put them beyond their deadlines.
func (l *Limiter) reroute(now meter.Now, affected func(*Request) bool) {
	var tickets []*ticket
	for w := range l.line.All {
		if t := w.Client.(*ticket); affected(&t.request) {
			tickets = append(tickets, t)
		}
	}
	slices.SortFunc(tickets, func(a, b *ticket) int { return cmp.Compare(a.Rank(), b.Rank()) })
	for _, t := range slices.Backward(tickets) {
		l.line.Remove(&t.Waiter)
	}
	alone := l.line.Len() == 0
	for _, t := range tickets {
		l.place(now, t, alone)
	}
	l.dispatch(now)
}

// Promote raises the priority of h's request, now and for its retries.
func (l *Limiter) Promote(h *Handle, priority int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	h.priority = max(h.priority, priority)
	if t := h.ticket; t != nil && t.Waiting() && t.Priority < priority {
		now := l.clock()
		l.line.Remove(&t.Waiter)
		t.request.Priority = priority
		l.place(now, t, false)
		l.dispatch(now)
	}
}

// CountCall counts a call that ended before it could ask for a permit.
func (l *Limiter) CountCall() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.counts.Calls++
}
