package sluice

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/admit"
)

// A Guard stands between a program and one provider. It is safe for concurrent use.
type Guard struct {
	config  Config
	limiter *admit.Limiter
	budget  retryBudget
	errors  errorCounts
	log     *eventLog

	updating sync.Mutex
	settings atomic.Pointer[Settings]

	life        context.Context // ends at Close
	end         context.CancelFunc
	discovery   sync.WaitGroup
	unsubscribe func() error
	close       func() error

	cachesMu sync.Mutex
	caches   []attachedCache
}

// New returns a guard, or an error that names each bad field of the config.
// With Partition.Discover it waits up to 250 ms for the first answer.
func New(config Config) (*Guard, error) {
	var bad fields
	config.complete(&bad)
	settings := Settings{
		Limits: config.Limits, Keys: config.Keys, Utilization: config.Utilization,
		Instances: config.Partition.Instances, Rank: config.Partition.Rank,
	}
	settings.complete(&bad, "Partition.", config.Partition.Discover != nil)
	if err := bad.err(); err != nil {
		return nil, err
	}

	g := &Guard{config: config, budget: newRetryBudget(config.Retry.Budget), log: newEventLog(config.Logger, config.Name)}
	g.limiter = admit.New(admit.Options{
		MaxWaiters: config.MaxWaiters, MaxInFlight: config.MaxInFlight, MaxScopes: config.MaxScopes,
		Breaker: config.Breaker.policy(), Settle: config.Partition.Settle, Discovered: config.Partition.Discover != nil,
		Ledger: ledgerIn(config.Store, config.Name), OnFault: g.fault,
	})
	if err := g.apply(settings); err != nil {
		return nil, err
	}
	g.life, g.end = context.WithCancel(context.Background())
	g.close = sync.OnceValue(g.shutDown)
	g.unsubscribe = subscribe(g, pauseTopic, g.pauseRelayed)
	g.startDiscovery()
	return g, nil
}

// Close refuses the waiting calls and all later ones with [ErrClosed], closes
// the guard's caches, and saves its state to the Store. Attempts under way run
// on. It waits up to 5 seconds each for loads and for discovery to heed their
// contexts, and for a write under way to end. It may be called more than once.
func (g *Guard) Close() error { return g.close() }

func (g *Guard) shutDown() error {
	g.end()
	err := errors.Join(g.unsubscribe(), g.limiter.Close(), g.closeCaches())
	awaitCallbacks(&g.discovery)
	g.log.close()
	return err
}

// Do runs fn when the limits and the breaker allow, and retries it as its errors
// deserve. Every attempt pays quota. The error, if any, is an [*Error]. A panic
// in fn passes to the caller and leaves the guard in order.
func Do[T any](ctx context.Context, g *Guard, call Call, fn func(context.Context) (T, error)) (T, error) {
	call.Priority = priorityIn(ctx, call.Priority)
	value, err := run(ctx, g, &call, &oversight{timeout: g.config.Retry.Timeout}, fn)
	if err != nil {
		g.errors.add(err.Reason, err.Limit)
		return value, err
	}
	return value, nil
}

// oversight is how a cache follows and steers the calls that load its keys.
type oversight struct {
	timeout time.Duration // of each attempt
	handle  *admit.Handle
	onRetry func(e *Error, otherKey bool)
}

// run is the path of a call: permit, attempt, back off, and round again.
func run[T any](ctx context.Context, g *Guard, call *Call, o *oversight, fn func(context.Context) (T, error)) (none T, _ *Error) {
	request := g.request(call)
	request.Awaited, request.Handle = true, o.handle
	var retries retrier
	for {
		if refused := g.acquire(ctx, call, &request); refused != nil {
			return none, refused.after(retries.last)
		}
		value, failed := attempt(ctx, g, call, &request, o.timeout, retries.attempts+1, fn)
		if failed == nil {
			return value, nil
		}
		delay, again := retries.plan(ctx, g, call, failed)
		if !again {
			return none, failed.Error
		}
		g.emit(ctx, Event{Kind: EventRetry, Call: *call, Key: request.Key(), Attempt: failed.Attempts, Reason: failed.Reason, RetryAfter: delay, Err: failed.Err})
		if o.onRetry != nil {
			o.onRetry(failed.Error, failed.otherKey)
		}
		if interrupted := g.sleep(ctx, delay); interrupted != nil {
			return none, interrupted.after(retries.last)
		}
		request.Retry = true
	}
}

func (g *Guard) request(call *Call) admit.Request {
	return admit.Request{
		Endpoint: call.Endpoint, Account: call.Account, Cost: int64(max(call.Cost, 1)),
		Priority: call.Priority.level(), MaxWait: g.maxWait(call),
	}
}

func (g *Guard) maxWait(call *Call) time.Duration { return cmp.Or(call.MaxWait, g.config.MaxWait) }

// acquire waits for a permit, and returns nil when it has one.
func (g *Guard) acquire(ctx context.Context, call *Call, request *admit.Request) *Error {
	if !call.valid() {
		g.limiter.CountCall()
		return invalid(call.fault())
	}
	if err := ctx.Err(); err != nil {
		if !request.Retry {
			g.limiter.CountCall()
		}
		return canceled(err)
	}
	if g.limiter.Acquire(ctx, request) {
		return nil
	}
	g.emitRefusal(ctx, call, &request.Refusal)
	return refusal(ctx, &request.Refusal)
}
