package sluice

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/admit/breaker"
	"github.com/sluice/sluice/internal/callback"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/hedge"
)

// A Guard stands between a program and one provider. It is safe for concurrent use.
type Guard struct {
	config  Config
	limiter *admit.Limiter
	budget  retryBudget
	log     *eventLog

	hedging   *hedge.Policy // nil if off
	hedgeWins atomic.Uint64

	updating sync.Mutex // makes each Update one step
	settings atomic.Pointer[Settings]

	life        context.Context // ends at Close
	end         context.CancelFunc
	discovery   callback.Group
	hooks       callback.Group // the user's callbacks that our own work has run
	unsubscribe func() error   // from pauses
	stopTrading func() error
	close       func() error

	cachesMu sync.Mutex
	caches   []attachedCache
}

// New returns a guard, or an error that names each bad field of the config.
// With Partition.Discover it waits up to 250 ms for the first answer.
func New(config Config) (*Guard, error) { return newGuard(config, config.settings()) }

func newGuard(config Config, settings Settings) (*Guard, error) {
	var bad check.Fields
	config.complete(&bad)
	settings.complete(&bad, "Partition.", config.Partition.Discover != nil)
	hedging := config.Hedge.policy(&bad)
	if err := bad.Err("sluice"); err != nil {
		return nil, err
	}

	g := &Guard{config: config, hedging: hedging, budget: newRetryBudget(config.Retry.Budget), log: newEventLog(config.Logger, config.Name)}
	post, err := g.post()
	if err != nil {
		g.log.close()
		return nil, err
	}
	g.limiter = admit.New(admit.Options{
		MaxWaiters: config.MaxWaiters, MaxInFlight: config.MaxInFlight, MaxScopes: config.MaxScopes, Fair: config.Fair,
		Breaker: config.Breaker.policy(), Settle: config.Partition.Settle, Discovered: config.Partition.Discover != nil,
		Ledger: ledgerIn(config.Store, config.Name), OnFault: g.fault, Post: post, Adaptive: config.Adaptive.limit(),
	})
	if err := g.apply(settings); err != nil {
		g.log.close()
		return nil, err
	}
	g.life, g.end = context.WithCancel(context.Background())
	g.close = sync.OnceValue(g.shutDown)
	g.unsubscribe = g.subscribe(pauseTopic, g.pauseRelayed)
	g.stopTrading = g.startTrading()
	g.startDiscovery()
	return g, nil
}

// Close refuses the waiting calls and all later ones with [ErrClosed], closes
// the guard's caches, and saves its state to the Store. Attempts under way run
// on. It waits up to 5 seconds for any one callback, and returns an error if
// that is a write to the Store. With [Partition.Borrow] it first hands over what it holds,
// and waits for its loans to end. It may be called more than once.
func (g *Guard) Close() error { return g.close() }

func (g *Guard) shutDown() error {
	g.end()
	err := errors.Join(g.unsubscribe(), g.limiter.Close(), g.stopTrading(), g.closeCaches())
	g.discovery.Wait()
	g.hooks.Wait()
	g.log.close()
	return err
}

// Do runs fn when the limits and the breaker allow, and retries it as its errors
// deserve. Every attempt pays quota. The error, if any, is an [*Error]. A panic
// in fn passes to the caller and leaves the guard in order. If fn itself makes
// calls through g, use [Guard.Delegate].
func Do[T any](ctx context.Context, g *Guard, call Call, fn func(context.Context) (T, error)) (T, error) {
	call.Priority = priorityIn(ctx, call.Priority)
	var x execution
	x.begin(ctx, g, &call)
	if x.within != nil {
		x.enter()
	}
	value, err := run(&x, fn)
	if err != nil || x.within != nil {
		return value, x.exit(err)
	}
	return value, nil
}

// run is the path of a call: permit, attempt, back off, and round again.
func run[T any](x *execution, fn func(context.Context) (T, error)) (none T, _ *Error) {
	for x.request.Attempt = true; ; {
		if refused := x.acquire(); refused != nil {
			return none, refused.after(x.last())
		}
		value, failed := attempt(x, fn)
		if failed == nil {
			return value, nil
		}
		if final := x.backOff(failed); final != nil {
			return none, final
		}
	}
}

// attempt runs fn under x's permit, and finishes the permit however fn ends.
func attempt[T any](x *execution, fn func(context.Context) (T, error)) (value T, _ *failure) {
	defer x.abandon() // in case fn or Classify panics
	ctx := x.ctx
	if x.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, x.timeout)
		defer cancel()
	}
	if x.guard.config.Tracer != nil {
		ctx = x.traceAttempt(ctx, false)
	}
	ctx = x.withPermit(ctx)
	var err error
	if x.guard.hedging == nil {
		value, err = fn(ctx)
	} else {
		value, err = offerRace(ctx, x, fn)
	}
	if err != nil {
		return value, x.withRival(x.fail(err))
	}
	x.succeed(true)
	return value, nil
}

// withPermit adds to ctx what the guarded function may ask of x's permit.
func (x *execution) withPermit(ctx context.Context) context.Context {
	if key := x.permit.Key(); key != "" {
		ctx = context.WithValue(ctx, keyNameKey{}, key)
	}
	if tab := x.permit.Tab; tab != nil {
		ctx = tab.Attach(ctx)
	}
	if x.delegates {
		ctx = x.delegate(ctx)
	}
	return ctx
}

// succeed finishes the permit of an attempt that returned no error. Its holds stand only if its result is used.
func (x *execution) succeed(used bool) {
	if !x.delegates && x.endTrace == nil && x.permit.FinishQuietly() {
		x.holding = false
		return
	}
	effects := x.finish(&admit.Outcome{Succeeded: used, Replied: true, Health: breaker.Success})
	if x.traceEnd(""); effects.BreakerChanged {
		x.emitBreaker(x.permit.Key(), effects)
	}
}

// An execution is the state of one call. It lives on its caller's stack, and belongs
// to that goroutine.
type execution struct {
	guard   *Guard
	ctx     context.Context
	call    Call
	timeout time.Duration // of each attempt
	load    loadObserver  // nil unless the call is a cache's

	request  admit.Request
	permit   admit.Permit
	holding  bool         // the permit is yet to be finished
	endTrace func(Reason) // of the attempt, while a Tracer follows it

	delegates  bool        // its function may make guarded calls
	heir       bool        // it has taken over the permit of such a function
	anonymous  bool        // it is made within one, and names no endpoint, so it may be that function's own call
	number     int32       // among the calls within, if it is counted there
	delegation *delegation // of the latest attempt, if it delegates
	within     *delegation // the one that the call is made in, if any

	failed                       *failure      // the latest attempt
	hedges                       int           // sent since then
	rival                        *failure      // of the other attempt of a race, if that has failed
	hint                         time.Duration // of the latest throttle
	backoffs, throttles, retakes int
}

func (x *execution) begin(ctx context.Context, g *Guard, call *Call) {
	x.guard, x.ctx, x.call, x.timeout = g, ctx, *call, g.config.Retry.Timeout
	if delegating.Load() {
		x.findDelegation()
	}
	x.call.describe(&x.request)
	x.request.MaxWait = cmp.Or(call.MaxWait, g.config.MaxWait)
}

// acquire waits for a permit, and returns nil when it has one.
func (x *execution) acquire() *Error {
	g := x.guard
	if err := x.call.validate(); err != nil {
		g.limiter.CountCall()
		return invalid(err)
	}
	if err := x.ctx.Err(); err != nil {
		if !x.request.Repeat {
			g.limiter.CountCall()
		}
		return canceled(err)
	}
	if x.load != nil {
		x.load.estimate()
	}
	var why admit.Refusal
	if x.within == nil {
		x.permit, x.holding = g.limiter.Acquire(x.ctx, &x.request, &why)
	} else if barred := x.acquireWithin(&why); barred != nil {
		return barred
	}
	if g.config.Tracer != nil && (!x.holding || !x.request.Attempt) { // an attempt tells of its wait as it begins
		x.traceWait()
	}
	if x.holding {
		return nil
	}
	if e, notable := refusalEvent(&x.call, &why); notable {
		x.emit(e)
	}
	return refusalError(x.ctx, &why)
}

// abandon ends a permit that has no outcome, unless that is done.
func (x *execution) abandon() {
	if x.holding {
		x.finish(&admit.Outcome{})
		x.traceEnd(ReasonFailed)
	}
}

// finish ends the permit, which x must hold.
func (x *execution) finish(o *admit.Outcome) admit.Effects {
	if x.holding = false; x.delegates {
		return x.delegation.finish(o)
	}
	return x.permit.Finish(&x.request, o)
}
