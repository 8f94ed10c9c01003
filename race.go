package sluice

import (
	"context"
	"io"
	"runtime"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/callback"
	"github.com/sluice/sluice/internal/layered"
)

type raceKey struct{ guard *Guard }

// A race is an attempt that may be joined by a second. It lends the attempt's permit to Hedged, and
// takes back that of whichever's result is returned, to be finished as any other.
type race struct {
	mu          sync.Mutex
	x           execution
	begun, over bool
}

// offerRace runs fn in a context where Hedged can find x's attempt, or else none of an outer call.
func offerRace[T any](ctx context.Context, x *execution, fn func(context.Context) (T, error)) (T, error) {
	r := x.newRace()
	if r != nil {
		defer r.end(x)
	}
	return fn(context.WithValue(ctx, raceKey{x.guard}, r))
}

// newRace returns nil if x's attempt may not be hedged.
func (x *execution) newRace() *race {
	if x.delegates || x.call.NonIdempotent || x.attempts()+2 > x.guard.attemptsOf(&x.call) {
		return nil
	}
	return &race{x: *x}
}

func (r *race) end(x *execution) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.over, x.permit, x.hedges, x.rival, x.endTrace = true, r.x.permit, r.x.hedges, r.x.rival, r.x.endTrace
}

// begin reports whether the race is the caller's to run. R may be nil.
func (r *race) begin() bool {
	if r == nil {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	first := !r.begun && !r.over
	r.begun = true
	return first
}

// join returns the execution of a hedge, or nil if none may leave.
func (r *race) join(ctx context.Context) *execution {
	r.mu.Lock()
	defer r.mu.Unlock()
	x := r.x
	if r.over || ended(ctx) != nil || !x.guard.hedging.Spend(func() bool {
		x.permit, x.holding = x.guard.limiter.Spare(&x.request)
		return x.holding
	}) {
		return nil
	}
	r.x.hedges, r.x.endTrace = r.x.hedges+1, nil // see traceOvertaken
	return &x
}

// swap exchanges x's permit for the attempt's.
func (r *race) swap(x *execution) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.over {
		r.x.permit, x.permit = x.permit, r.x.permit
	}
}

// A leg is one of a race's two runs of the function.
type leg[T any] struct {
	ctx    context.Context
	cancel context.CancelFunc
	done   chan struct{}

	value    T
	err      error
	returned bool
	canceled bool // by the time that it returned
	panicked any  // nil for a Goexit
}

func startLeg[T any](ctx context.Context, fn func(context.Context) (T, error)) *leg[T] {
	l := &leg[T]{done: make(chan struct{})}
	l.ctx, l.cancel = context.WithCancel(ctx)
	go func() {
		defer close(l.done)
		defer func() { l.panicked = recover() }()
		l.value, l.err = fn(l.ctx)
		l.returned, l.canceled = true, l.ctx.Err() != nil
	}()
	return l
}

// result ends on this goroutine as the leg did on its own.
func (l *leg[T]) result() (T, error) {
	switch <-l.done; {
	case l.panicked != nil:
		panic(l.panicked)
	case !l.returned:
		runtime.Goexit()
	}
	return l.value, l.err
}

func runRace[T any](ctx context.Context, r *race, fn func(context.Context) (T, error)) (value T, err error) {
	g, endpoint, began := r.x.guard, r.x.call.Endpoint, time.Now()
	if delay := g.hedging.Begin(endpoint); delay > 0 {
		value, err = runLegs(ctx, r, delay, fn)
	} else {
		ctx, cancel := context.WithCancel(ctx) // so that fn meets no surprise later
		defer cancel()
		value, err = fn(ctx)
	}
	if err == nil {
		g.hedging.Answered(endpoint, time.Since(began))
	}
	return value, err
}

func runLegs[T any](ctx context.Context, r *race, delay time.Duration, fn func(context.Context) (T, error)) (T, error) {
	first, slow := startLeg(ctx, fn), time.NewTimer(delay)
	defer first.cancel()
	defer slow.Stop()
	select {
	case <-first.done:
		return first.result()
	case <-slow.C:
	}
	x := r.join(ctx)
	if x == nil {
		return first.result()
	}
	if x.timeout > 0 { // the hedge has one of its own
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(layered.Context(x.ctx, context.WithoutCancel(ctx), x.ctx), x.timeout)
		defer cancel()
	}
	if x.guard.config.Tracer != nil {
		go first.traceOvertaken(*x)
		x.endTrace = nil
		fn = tracedHedge(*x, fn)
	}
	second := startLeg(x.withPermit(ctx), fn)
	defer second.cancel()

	// X has the permit of the leg whose result is dropped.
	kept, dropped := first, second
	swap := func() { kept, dropped = dropped, kept; r.swap(x) }
	defer func() {
		if dropped.cancel(); x.holding {
			go dropped.lose(x)
		}
	}()
	select {
	case <-first.done:
	case <-second.done:
		swap()
	}
	if kept.err != nil {
		v := verdictOn(kept.err, x.guard.config.Classify)
		if answered := v.Class == ClassNotFound || v.Class == ClassPermanent && !isUnsent(kept.err); !answered {
			swap()
			r.failed(x, x.settle(dropped.err, v))
		}
	}
	value, err := kept.result()
	if kept == second && err == nil {
		x.guard.hedgeWins.Add(1)
	}
	return value, err
}

// failed takes the failure of one leg, while the other goes on.
func (r *race) failed(x *execution, f *failure) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if f.stale {
		r.x.hedges-- // it was no attempt
	} else if !f.outcome.NotSent {
		r.x.rival = f
	}
	teller, e := *x, *f.Error
	go teller.announce(teller.permit.Key(), &e, &f.outcome, f.effects) // a slow hook must not hold up the other's answer
}

// withRival returns f or, if the other attempt of its race failed too, whichever asks for more restraint.
func (x *execution) withRival(f *failure) *failure {
	rival := x.rival
	if x.rival = nil; rival == nil || f.Reason == ReasonCanceled {
		return f
	}
	if f.outcome.NotSent || graver(rival.Verdict, f.Verdict) || rival.Verdict.NoRetry && f.Verdict.Class <= ClassThrottled {
		if rival.Attempts = f.Attempts; f.stale {
			rival.Attempts--
		}
		return rival
	}
	return f
}

// lose finishes the permit of a leg that has been canceled, once it ends.
func (l *leg[T]) lose(x *execution) {
	defer x.abandon()
	<-l.done
	x.ctx = l.ctx
	x.guard.fault(callback.Contain("a hedged attempt that had lost", func() error {
		switch {
		case l.panicked != nil:
			panic(l.panicked)
		case l.err != nil: // any but these may be no more than our cancellation
			if v := verdictOn(l.err, x.guard.config.Classify); v.Class == ClassThrottled || v.Class == ClassExhausted || isUnsent(l.err) {
				f := x.settle(l.err, v)
				x.announce(x.permit.Key(), f.Error, &f.outcome, f.effects)
			}
		case l.returned:
			if closer, ok := any(l.value).(io.Closer); ok {
				defer closer.Close()
			}
			x.succeed(false)
		}
		return nil
	}))
}
