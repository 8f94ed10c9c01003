package sluice

import (
	"cmp"
	"context"
	"time"

	"github.com/sluice/sluice/internal/callback"
)

// A Tracer follows single calls, to put their steps on the caller's trace. Module contrib/otel
// provides one. Its methods run as [Config.OnEvent] does, but Waited and Attempt stand between a
// permit and its call, so they must not block. A panic in those is reported as an [EventFault], and one in Event is logged.
type Tracer interface {
	// Waited is told of a call that has just left the waiting line, with a permit or without.
	Waited(ctx context.Context, step Step)
	// Attempt is told that the guarded function is about to run, and returns the context for it: ctx or
	// a child of ctx. End is then called once, with what the attempt came to, or "" for a success. A cache's
	// load waits 100 ms for Attempt, and then goes on without it.
	Attempt(ctx context.Context, step Step) (_ context.Context, end func(Reason))
	// Event is told of each [Event].
	Event(ctx context.Context, e Event)
}

// A Step is a wait or an attempt, as a [Tracer] sees it.
type Step struct {
	// Guard is [Config.Name].
	Guard string
	Call  Call
	// Attempt numbers, from 1, the attempt that begins or was waited for.
	Attempt int
	// For an attempt, Key is the name of its [Key], and Hedge says that it runs beside a slow one.
	Key   string
	Hedge bool
	// For a wait, Waited is its length, and Limit the limit or bound that caused most of it.
	// See [BoundStats.Name].
	Waited time.Duration
	Limit  string
}

func (x *execution) step() Step {
	return Step{Guard: x.guard.config.Name, Call: x.call, Attempt: x.attempts() + 1}
}

// tellTracer runs a method of the Tracer. A load's runs aside, and may be left behind.
func (x *execution) tellTracer(method func()) {
	run := callback.Contain
	if x.load != nil {
		run = x.guard.aside
	}
	x.guard.fault(run("the Tracer", func() error { method(); return nil }))
}

// traceWait tells of the latest wait, if there was one. X must not hold a slot that a Goexit would leak.
func (x *execution) traceWait() {
	if wait := x.request.Wait; wait != nil {
		tracer, ctx, step := x.guard.config.Tracer, x.ctx, x.step()
		step.Waited, step.Limit, x.request.Wait = wait.For, wait.Limit, nil
		x.tellTracer(func() { tracer.Waited(ctx, step) })
	}
}

// traceAttempt returns the context of the attempt that x has a permit for. TraceEnd must follow.
func (x *execution) traceAttempt(ctx context.Context, hedge bool) context.Context {
	x.traceWait()
	type begun struct {
		ctx context.Context
		end func(Reason)
	}
	tracer, step, result := x.guard.config.Tracer, x.step(), make(chan begun, 1)
	if step.Key, step.Hedge = x.permit.Key(), hedge; hedge {
		step.Attempt++
	}
	x.tellTracer(func() {
		ctx, end := tracer.Attempt(ctx, step)
		result <- begun{ctx, end}
	})
	select {
	case b := <-result:
		x.endTrace = b.end
		return cmp.Or(b.ctx, ctx)
	default:
		return ctx
	}
}

// traceEnd ends the traced attempt, unless that is done. It is apart from tellEnd so that it inlines.
func (x *execution) traceEnd(reason Reason) {
	if x.endTrace != nil {
		x.tellEnd(reason)
	}
}

func (x *execution) tellEnd(reason Reason) {
	end := x.endTrace
	x.endTrace = nil
	x.tellTracer(func() { end(reason) })
}

// tracedHedge returns fn as a hedge that has x's permit. It is traced on the hedge's own
// goroutine, since the race may give the permit to the other attempt.
func tracedHedge[T any](x execution, fn func(context.Context) (T, error)) func(context.Context) (T, error) {
	return func(ctx context.Context) (T, error) {
		reason := ReasonFailed
		defer func() { x.traceEnd(reason) }()
		value, err := fn(x.traceAttempt(ctx, true))
		reason = x.reasonOfLeg(err, ctx.Err() != nil)
		return value, err
	}
}

// traceOvertaken ends the trace of an attempt that has been hedged, with its own outcome and not the race's.
func (l *leg[T]) traceOvertaken(x execution) {
	reason := ReasonFailed
	defer func() { x.traceEnd(reason) }()
	if <-l.done; l.returned {
		x.guard.fault(callback.Contain("Classify", func() error { reason = x.reasonOfLeg(l.err, l.canceled); return nil }))
	}
}

func (x *execution) reasonOfLeg(err error, canceled bool) Reason {
	switch {
	case err == nil:
		return ""
	case canceled:
		return ReasonCanceled
	}
	return verdictOn(err, x.guard.config.Classify).Class.reason()
}
