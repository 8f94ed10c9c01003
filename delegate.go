package sluice

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/admit/breaker"
	"github.com/sluice/sluice/internal/kept"
)

// Delegate is [Do] for a function that leaves the sending to guarded calls of its own, made
// with the context that it is given. A queue's handler and a cache's load run this way.
//
// The first such call on g runs on the attempt's permit, and pays only those of its limits that the
// attempt has not. It waits for those as a Call with a MaxWait of firstWait would. With [RetryConfig.Timeout],
// zero means at most a quarter of that. Later calls pay their own way. All take from call the
// endpoint, account and priority that they leave out.
//
// Calls on g are not retried while fn can be run again without repeating another call. Those on
// other guards retry as usual. For how the verdicts of both reach the attempt, see [Withhold]
// and [Verdict.UnknownOutcome]. The attempt itself is never hedged.
func (g *Guard) Delegate(ctx context.Context, call Call, firstWait time.Duration, fn func(context.Context) error) error {
	call.Priority = priorityIn(ctx, call.Priority)
	x := execution{delegates: true}
	x.begin(ctx, g, &call)
	x.request.Kept = kept.In(ctx)
	if firstWait == 0 && x.timeout > 0 { // or attempts would leave with no time for a reply, or for a second call
		firstWait = min(x.timeout/4, g.config.MaxWait)
	}
	x.enter()
	_, err := run(&x, func(ctx context.Context) (struct{}, error) {
		x.delegation.firstWait = firstWait
		return struct{}{}, x.delegation.conclude(fn(ctx))
	})
	return x.exit(err)
}

// A delegation is an attempt whose function may make guarded calls. It offers them its
// permit, and follows how they end. It is also the attempt's context.
type delegation struct {
	context.Context
	guard     *Guard
	call      Call
	firstWait time.Duration
	transfer  *admit.Transfer
	outer     *delegation // the one that its own call was made in, if any

	mu sync.Mutex // guards the rest, and the setbacks
	upshot
}

type delegationKey struct{}

// delegating spares the calls of a program that never delegates a search of their contexts.
var delegating atomic.Bool

func delegationIn(ctx context.Context) *delegation {
	if !delegating.Load() {
		return nil
	}
	d, _ := ctx.Value(delegationKey{}).(*delegation)
	return d
}

// undelegated returns a context for work that no attempt is waiting for.
func undelegated(ctx context.Context) context.Context {
	if delegationIn(ctx) == nil {
		return ctx
	}
	return context.WithValue(ctx, delegationKey{}, (*delegation)(nil))
}

// Value implements context.Context.
func (d *delegation) Value(key any) any {
	if key == (delegationKey{}) {
		return d
	}
	return d.Context.Value(key)
}

// on returns the innermost delegation that holds a permit of g, or nil. D may be nil.
func (d *delegation) on(g *Guard) *delegation {
	for d != nil && d.guard != g {
		d = d.outer
	}
	return d
}

// delegate returns the context of x's attempt, whose permit it offers.
func (x *execution) delegate(ctx context.Context) context.Context {
	if !delegating.Load() {
		delegating.Store(true)
	}
	x.delegation = &delegation{Context: ctx, guard: x.guard, call: x.call, transfer: admit.NewTransfer(x.permit, &x.request), outer: x.within}
	return x.delegation
}

// findDelegation notes the delegation that x is made in, if any.
func (x *execution) findDelegation() {
	if x.within = delegationIn(x.ctx); x.within != nil && !x.delegates {
		x.request.Kept = kept.In(x.ctx)
		x.anonymous = x.call.Endpoint == ""
		x.call.inherit(x.ctx, x.guard)
	}
}

// inherit fills in what a call on g leaves out, if it is made within a delegation of g's.
func (c *Call) inherit(ctx context.Context, g *Guard) {
	if d := delegationIn(ctx).on(g); d != nil {
		c.Endpoint, c.Account = cmp.Or(c.Endpoint, d.call.Endpoint), cmp.Or(c.Account, d.call.Account)
		c.Priority = priorityIn(ctx, cmp.Or(c.Priority, d.call.Priority))
	}
}

// acquireWithin asks for the permit of a call that is made within a delegation.
// It returns an error only if the call may not even ask.
func (x *execution) acquireWithin(why *admit.Refusal) *Error {
	if barred := x.within.barred(x); barred != nil {
		x.guard.limiter.CountCall()
		return barred
	}
	d := x.within.on(x.guard)
	if d == nil {
		x.permit, x.holding = x.guard.limiter.Acquire(x.ctx, &x.request, why)
		return nil
	}
	if d.firstWait != 0 && x.call.MaxWait == 0 && x.load == nil && x.repeatable() {
		x.request.MaxWait = d.firstWait
	}
	// An attempt further out, such as the job that waits for this load, may hold the probe that x needs.
	for outer := d.outer.on(x.guard); outer != nil; outer = outer.outer.on(x.guard) {
		outer.transfer.MakeWay(&x.request)
	}
	var heir bool
	x.permit, x.holding, heir = d.transfer.Acquire(x.ctx, &x.request, why)
	x.heir = x.heir || heir
	return nil
}

// finish ends the attempt's permit, or what is left of it.
func (d *delegation) finish(o *admit.Outcome) admit.Effects {
	d.mu.Lock()
	if d.over = true; o.Succeeded && d.told != 0 && d.succeeded == 0 { // the function has dealt with a failure
		o.Health = breaker.Neutral
	}
	d.mu.Unlock()
	return d.transfer.Finish(o)
}
