package sluice

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/admit/breaker"
	"github.com/sluice/sluice/internal/admit/learn"
	"github.com/sluice/sluice/internal/admit/meter"
)

// Allow takes a permit if the call can leave now without delaying a waiter.
// Otherwise it charges nothing and says when to come back, or zero if waiting
// will not help. Like [Guard.Wait], it applies the limits and pauses alone: no
// breaker, retry or slot, and Call.Units stands as charged. Since neither can tell
// which key was chosen, use [Do] with [Config.Keys]. It blocks only when a limit must
// first be recorded in [Config.Store]: for at most 250 ms a write, or 5 seconds if its
// window is over a minute.
func (g *Guard) Allow(call Call) (ok bool, retryAfter time.Duration) {
	if err := call.validate(); err != nil {
		g.limiter.CountCall()
		g.countError(invalid(err))
		return false, 0
	}
	var r admit.Request
	var why admit.Refusal
	call.describe(&r)
	if _, ok := g.limiter.Acquire(context.Background(), &r, &why); ok {
		return true, 0
	}
	e, notable := refusalEvent(&call, &why)
	if g.limiter.CountError(string(e.Reason), e.Limit, false); notable {
		g.emit(context.Background(), e)
	}
	return false, why.RetryAfter
}

// Wait returns nil when the call has its permit, and otherwise an [*Error]. A
// call that cannot be served before its deadline or MaxWait is refused at once.
func (g *Guard) Wait(ctx context.Context, call Call) error {
	call.Priority = priorityIn(ctx, call.Priority)
	var x execution
	x.begin(ctx, g, &call)
	if err := x.acquire(); err != nil {
		g.countError(err)
		return err
	}
	return nil
}

// Replied tells the guard that the provider has begun to answer the current attempt, given
// the context passed to the guarded function. With [Auto], call it when the headers are
// in and the rest may take long. Otherwise it does nothing.
func (g *Guard) Replied(ctx context.Context) { g.limiter.Replied(ctx) }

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
// that function's context, before the permit has ended. Until [Permit.Release], the call
// keeps its slots at [Concurrent] limits, and its units can be corrected. The breaker and
// MaxInFlight do not wait for that: they take the function's return as its answer.
//
// The permit also ends if the function returns an error or panics, and when ctx ends. With
// [RetryConfig.Timeout], in [Hedged] or in a cache's load, that is as the function returns:
// open the stream under context.WithoutCancel(ctx), and give Hold the same.
func (g *Guard) Hold(ctx context.Context, call Call) *Permit {
	call.inherit(ctx, g)
	p := &Permit{guard: g, ctx: ctx, call: call}
	if tab := admit.TabIn(ctx); tab != nil && tab.Limiter() == g.limiter && tab.Hold() {
		p.tab, p.stop = tab, context.AfterFunc(ctx, tab.Release)
	}
	return p
}

// HasSlots reports whether the guard has a [Concurrent] limit now. Since [Guard.Allow] and
// [Guard.Wait] take no slot, a server that applies such a limit must use [Do].
func (g *Guard) HasSlots() bool {
	concurrent := func(l Limit) bool { return l.Kind == Concurrent }
	s := g.settings.Load()
	return slices.ContainsFunc(s.Limits, concurrent) ||
		slices.ContainsFunc(s.Keys, func(k Key) bool { return slices.ContainsFunc(k.Limits, concurrent) })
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
		g.limiter.Conclude(key, &r, &admit.Outcome{Health: breaker.Success})
		return
	}
	var x execution
	x.begin(context.WithoutCancel(p.ctx), g, &p.call)
	e := &Error{Attempts: 1, Err: err, Verdict: verdictOn(err, g.config.Classify)}
	outcome := x.interpret(e)
	x.announce(key, e, &outcome, g.limiter.Conclude(key, &x.request, &outcome))
	g.countError(e)
}

// An Allowance is what is left of a budget.
type Allowance struct {
	// Limit names the limit, in the result of [Guard.Remaining].
	Limit string
	// Unit is what the budget counts. Default Requests.
	Unit Unit `json:",omitzero"`
	// Quota is the size of the budget, or zero if that is unknown.
	Quota     int
	Remaining int
	// Reset is the time until the budget is whole again.
	Reset time.Duration
	// Refill, for [Guard.Observe], is the units that return in each second to a budget
	// that is a bucket of size Quota. Then Reset is not needed.
	Refill float64 `json:",omitzero"`
	// Scope says which calls share the budget.
	Scope Scope
}

// Observe passes on what a provider's reply says is left, so that the guard
// slows down before the provider has to. Call it from the guarded function, with
// that function's context, and once for each Unit. A call takes one from a budget of
// Requests. Any other must hold the call's estimate, and loses it if a limit counts that unit.
//
// With a Refill, a call waits until the budget holds what it takes. Otherwise calls run
// freely while over a fifth of the budget is left. Below that, all but Critical ones are
// spread over the time to the reset, and at zero they stop. No gap is longer than
// [Config.MaxPause]. A report with no Reset and no Refill is ignored.
func (g *Guard) Observe(ctx context.Context, call Call, a Allowance) {
	if a.Remaining < 0 || !a.Scope.valid() || !a.Unit.valid() || call.validate() != nil {
		return
	}
	var r admit.Request
	call.inherit(ctx, g)
	call.describe(&r)
	report, gaps := learn.Report{Quota: int64(a.Quota), Remaining: int64(a.Remaining), Reset: min(a.Reset, meter.Horizon)}, int64(1)
	switch {
	case a.Refill > 0 && a.Refill <= meter.MostUnits && a.Quota > 0:
		report.Refill, report.Reset = a.Refill, max(followRefillFor, meter.Seconds(float64(max(a.Quota-a.Remaining, 0))/a.Refill))
	case a.Reset <= 0:
		return
	case a.Unit == Requests:
		gaps += min(report.Remaining, math.MaxInt32)
	default:
		gaps += min(report.Remaining/max(r.Cost[a.Unit], 1), math.MaxInt32)
	}
	if report.Reset/time.Duration(gaps) > g.config.MaxPause {
		report.Reset = time.Duration(gaps) * g.config.MaxPause
	}
	g.limiter.Observe(admit.Scope(a.Scope), KeyName(ctx), &r, meter.Unit(a.Unit), report)
}

// followRefillFor is the least time that a budget which refills is followed. It is often
// nearly full, and a rush of calls could still empty it.
const followRefillFor = time.Minute

// Remaining describes the limit that has room for the fewest such calls, as this
// instance sees it: Quota is its share, and Remaining is what could leave at
// once. It charges nothing, and returns false if no limit applies.
func (g *Guard) Remaining(call Call) (Allowance, bool) {
	if call.validate() != nil {
		return Allowance{}, false
	}
	var r admit.Request
	call.describe(&r)
	room, ok := g.limiter.Room(&r)
	return Allowance{
		Limit: room.Limit, Unit: Unit(room.Unit), Quota: int(room.Share), Remaining: int(room.Left), Reset: room.Reset, Scope: Scope(room.Scope),
	}, ok
}
