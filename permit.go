package sluice

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/admit/breaker"
)

// A Permit stands for a call that is still open after its guarded function has returned,
// such as a stream. It is safe for concurrent use.
type Permit struct {
	guard *Guard
	ctx   context.Context // for its values
	call  Call

	tab      *admit.Tab  // nil if no limit cares when the call ends
	stop     func() bool // reports whether the hold on tab is still ours to release
	released atomic.Bool
}

// Hold keeps the current attempt's permit past the return of the guarded function. Give it
// that function's context, before the permit has ended. Until [Permit.Release], the call keeps its slots at
// [Concurrent] limits, and its units can be corrected. The breaker and MaxInFlight do not
// wait for that: they take the function's return as its answer.
//
// The permit also ends if the function returns an error or panics, and when ctx ends. With
// [RetryConfig.Timeout] or in a cache's load, that is as the function returns: open the
// stream under context.WithoutCancel(ctx), and give Hold the same.
func (g *Guard) Hold(ctx context.Context, call Call) *Permit {
	p := &Permit{guard: g, ctx: ctx, call: call}
	if tab := admit.TabIn(ctx); tab != nil && tab.Limiter() == g.limiter && tab.Hold() {
		p.tab, p.stop = tab, context.AfterFunc(ctx, tab.Release)
	}
	return p
}

// HasSlot reports whether a Concurrent limit counts the call, so that others may be
// waiting for its release.
func (p *Permit) HasSlot() bool { return p.tab != nil && p.tab.HasSlot() }

// Correct is [Correct] for this call.
func (p *Permit) Correct(actual Units) { correct(p.tab, actual) }

// Release ends the call, with the error that ended its stream, or nil. That error counts as
// one from the guarded function would, for pauses and breakers, but it brings no retry and
// no refund. A context's error does not count. Only the first Release has any effect.
func (p *Permit) Release(err error) {
	if p.released.Swap(true) {
		return
	}
	if p.tab != nil && p.stop() {
		defer p.tab.Release() // last, so that whoever gets the slot meets any pause
	}
	if p.call.validate() != nil || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return
	}
	g, key := p.guard, KeyName(p.ctx)
	if err == nil {
		var r admit.Request
		p.call.describe(&r)
		g.limiter.Conclude(key, &r, &admit.Outcome{Succeeded: true, Health: breaker.Success})
		return
	}
	var x execution
	x.begin(context.WithoutCancel(p.ctx), g, &p.call)
	e := &Error{Attempts: 1, Err: err, Verdict: verdictOn(err, g.config.Classify)}
	outcome := x.interpret(e)
	x.announce(key, e, &outcome, g.limiter.Conclude(key, &x.request, &outcome))
	g.countError(e)
}
