package sluice

import (
	"context"
	"math"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/admit/learn"
	"github.com/sluice/sluice/internal/admit/meter"
)

// Allow takes a permit if the call can leave now without delaying a waiter.
// Otherwise it charges nothing and says when to come back, or zero if waiting
// will not help. Like [Guard.Wait], it applies the limits and pauses alone: no
// breaker, retry or slot, and Call.Units stands as charged. Since neither can tell which key was chosen,
// use [Do] with [Config.Keys]. It blocks only when a limit must first be recorded
// in [Config.Store]: for at most 250 ms a write, or 5 seconds if its window is over a minute.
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
	if g.limiter.CountError(string(e.Reason), e.Limit); notable {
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
