package sluice

import (
	"context"
	"io"
	"runtime"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/callback"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/hedge"
)

// HedgeConfig configures hedging: a second attempt beside one that is slow. It applies to
// the functions that [Hedged] wraps, as the HTTP transport and unary gRPC do with theirs.
// The zero HedgeConfig is valid.
//
// A hedge leaves only with a permit that is free at once, and that no waiting call could
// use. So a limit needs a Burst above 1 to have much room for them.
type HedgeConfig struct {
	// Delay, if set, is how long an attempt may take before it is hedged.
	Delay time.Duration
	// Percentile sets the delay otherwise: to a tenth more than this fraction of the
	// endpoint's recent replies took. Its first 20 calls are not hedged. Default 0.95.
	Percentile float64
	// Budget is the number of hedges that each attempt earns, at most 1. The guard starts
	// with 10, and saves up to 100. Default 0.05.
	Budget float64
}

// policy returns nil if c is nil.
func (c *HedgeConfig) policy(f *check.Fields) *hedge.Policy {
	if c == nil {
		return nil
	}
	own := *c
	f.Require(own.Delay == 0 || own.Percentile == 0, "Hedge.Delay and Hedge.Percentile are both set; choose one")
	check.OrDefault(f, "Hedge.Delay", &own.Delay, 0)
	check.OrDefault(f, "Hedge.Percentile", &own.Percentile, 0.95)
	check.OrDefault(f, "Hedge.Budget", &own.Budget, 0.05)
	f.Require(!(own.Percentile >= 1), "Hedge.Percentile is %v; it must be a fraction below 1, such as 0.95", own.Percentile)
	f.Require(!(own.Budget > 1), "Hedge.Budget is %v; it must be a fraction, at most 1", own.Budget)
	return hedge.New(own.Delay, own.Percentile, own.Budget)
}

// Hedges reports whether the guard may hedge such a call: [Config.Hedge] is set, and the call is
// idempotent and has more than one attempt.
func (g *Guard) Hedges(call Call) bool {
	return g.hedging != nil && !call.NonIdempotent && g.attemptsOf(&call) > 1
}

// Hedged returns a function for [Do] that runs fn, and runs it again beside itself if it is
// slow and [Guard.Hedges] the call. So fn must be safe for concurrent use, and give its result
// only by returning it. The hedge pays quota, and counts as an attempt.
//
// The first answer wins: a success, or an error that is permanent or not found. The other
// attempt is cancelled and not waited for. That is no failure, and a value that it still returns
// is closed if it is an io.Closer. The winner's context ends as it returns, as with
// [RetryConfig.Timeout]. Anywhere but in an attempt of g's Do, the function just runs fn.
//
// Do cannot do this unasked: a function that may run on another goroutine has to be
// allocated, at every call, even by those who never hedge.
func Hedged[T any](g *Guard, fn func(context.Context) (T, error)) func(context.Context) (T, error) {
	return func(ctx context.Context) (T, error) {
		r, _ := ctx.Value(raceKey{g}).(*race)
		if !r.begin() {
			return fn(ctx)
		}
		return runRace(ctx, r, fn)
	}
}

type raceKey struct{ *Guard }

// A race is an attempt that may be joined by a second. It lends the attempt's permit to Hedged, and
// takes back that of whichever's result is returned, to be finished as any other.
type race struct {
	mu          sync.Mutex
	x           execution
	begun, over bool
}

// offerRace runs fn in a context where Hedged can find x's attempt, or else none of an outer call.
func offerRace[T any](ctx context.Context, x *execution, fn func(context.Context) (T, error)) (T, error) {
	var r *race
	if x.load == nil && !x.call.NonIdempotent && x.attempts()+2 <= x.guard.attemptsOf(&x.call) {
		r = &race{x: *x}
		defer func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.over, x.permit, x.hedges = true, r.x.permit, r.x.hedges
		}()
	}
	return fn(context.WithValue(ctx, raceKey{x.guard}, r))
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
	r.x.hedges++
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
	panicked any // nil for a Goexit
}

func startLeg[T any](ctx context.Context, fn func(context.Context) (T, error)) *leg[T] {
	l := &leg[T]{done: make(chan struct{})}
	l.ctx, l.cancel = context.WithCancel(ctx)
	go func() {
		defer close(l.done)
		defer func() { l.panicked = recover() }()
		l.value, l.err = fn(l.ctx)
		l.returned = true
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

// decides reports whether a leg that is done leaves no reason to wait for the other.
func (l *leg[T]) decides(g *Guard) bool {
	if l.err == nil {
		return true
	}
	class, mark := verdictOn(l.err, g.config.Classify).Class, outerMark(l.err)
	return class == ClassNotFound || class == ClassPermanent && (mark == nil || !mark.notSent)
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
	second := startLeg(x.withPermit(ctx), fn)
	defer second.cancel()

	// X has the permit of the leg whose result is dropped.
	kept, dropped, settled := first, second, false
	swap := func() { kept, dropped = dropped, kept; r.swap(x) }
	defer func() {
		if dropped.cancel(); !settled {
			go dropped.lose(x)
		}
	}()
	select {
	case <-first.done:
	case <-second.done:
		swap()
	}
	if !kept.decides(x.guard) {
		swap()
		settled = true
		dropped.fail(x)
	}
	value, err := kept.result()
	if kept == second && err == nil {
		x.guard.hedgeWins.Add(1)
	}
	return value, err
}

// fail finishes the permit of a leg that has returned an error, which counts as any attempt's does.
func (l *leg[T]) fail(x *execution) {
	defer x.finish(&admit.Outcome{}) // in case Classify panics
	x.fail(l.err)
}

// lose finishes the permit of a leg that has been cancelled, once it ends.
func (l *leg[T]) lose(x *execution) {
	defer x.finish(&admit.Outcome{})
	<-l.done
	x.ctx = l.ctx
	x.guard.fault(callback.Contain("a hedged attempt that had lost", func() error {
		switch closer, closes := any(l.value).(io.Closer); {
		case l.panicked != nil:
			panic(l.panicked)
		case l.err != nil:
			x.fail(l.err) // a throttle still counts
		case l.returned && closes:
			defer x.succeed(false)
			_ = closer.Close()
		case l.returned:
			x.succeed(false)
		}
		return nil
	}))
}
