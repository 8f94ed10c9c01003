package sluice

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/sluice/sluice/internal/admit/meter"
)

// RetryConfig says how failed attempts are retried. The delay is random, from
// zero up to a bound that starts at Base and doubles up to Cap. A wait that the
// provider asks for replaces it.
type RetryConfig struct {
	// Attempts is the most that one call makes, the first included. Default 4.
	Attempts int
	// Base is also the pause after a throttle that gives no wait. Default 100 ms.
	Base time.Duration
	// Cap defaults to 30 seconds, or Base if that is longer.
	Cap time.Duration
	// Timeout bounds each attempt, through its context. Default none.
	Timeout time.Duration
	// Budget is the number of retries of transient failures that each call earns
	// for the guard, so that an outage cannot eat the quota. Up to 100 are saved,
	// and a reserve of 10 refills at one every 2 seconds. Default 0.2.
	Budget float64
}

func (c *RetryConfig) complete(f *fields) {
	orDefault(f, "Retry.Attempts", &c.Attempts, 4)
	orDefault(f, "Retry.Base", &c.Base, min(100*time.Millisecond, cmp.Or(c.Cap, time.Second)))
	orDefault(f, "Retry.Cap", &c.Cap, max(30*time.Second, c.Base))
	orDefault(f, "Retry.Timeout", &c.Timeout, 0)
	orDefault(f, "Retry.Budget", &c.Budget, 0.2)
	f.require(c.Cap >= c.Base, "Retry.Cap is %v, which is below Retry.Base", c.Cap)
	c.Base, c.Cap = min(c.Base, meter.Horizon), min(c.Cap, meter.Horizon)
}

// schedule gives full jitter: backoff spreads each delay over 0 to twice its
// interval, after applying the cap.
func (c *RetryConfig) schedule() *backoff.ExponentialBackOff {
	return backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(c.Base/2), backoff.WithMaxInterval(c.Cap/2),
		backoff.WithMultiplier(2), backoff.WithRandomizationFactor(1), backoff.WithMaxElapsedTime(0))
}

// A retrier follows the failures of one call.
type retrier struct {
	attempts int
	last     *Error
	schedule *backoff.ExponentialBackOff // made at the first failure
}

// plan decides whether to try again, and after what delay.
func (r *retrier) plan(ctx context.Context, g *Guard, call *Call, f *failure) (delay time.Duration, again bool) {
	r.attempts, r.last = f.Attempts, f.Error
	v := f.Verdict
	unsure := v.Class == ClassTransient && call.NonIdempotent && !v.NotApplied
	switch {
	case r.attempts >= cmp.Or(call.Attempts, g.config.Retry.Attempts), f.Reason == ReasonCanceled, unsure, v.NoRetry:
		return 0, false
	case f.otherKey && v.Class != ClassTransient:
		return 0, true
	case v.Class != ClassTransient && v.Class != ClassThrottled:
		return 0, false
	}

	patience := g.maxWait(call)
	if v.RetryAfter == 0 {
		if r.schedule == nil {
			r.schedule = g.config.Retry.schedule()
		}
		delay = max(0, min(r.schedule.NextBackOff(), patience))
	} else if v.RetryAfter > g.config.MaxPause {
		delay = v.RetryAfter // a shorter wait is served in the line, by the scope's pause
	}
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, time.Until(deadline)-1)
	}
	if max(delay, v.RetryAfter) > patience {
		return 0, false
	}
	return delay, v.Class == ClassThrottled || g.budget.spend(g.limiter.Counts().FirstAttempts)
}

// sleep returns nil after d, unless the caller or the guard ends first.
func (g *Guard) sleep(ctx context.Context, d time.Duration) *Error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return canceled(ctx.Err())
	case <-g.life.Done():
		return &Error{Reason: ReasonClosed}
	}
}

const (
	budgetReserve = 10
	budgetMost    = 100
	budgetTrickle = 0.5 // per second
)

// A retryBudget works out its earnings only when asked, so successes cost it nothing.
type retryBudget struct {
	ratio float64

	mu      sync.Mutex
	balance float64
	calls   uint64 // those already credited
	at      time.Time
}

func newRetryBudget(ratio float64) retryBudget {
	return retryBudget{ratio: min(ratio, budgetMost), balance: budgetReserve, at: time.Now()}
}

// spend takes one retry, given the number of calls made so far.
func (b *retryBudget) spend(calls uint64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	b.balance = max(b.balance, min(budgetReserve, b.balance+now.Sub(b.at).Seconds()*budgetTrickle))
	if calls > b.calls {
		b.balance, b.calls = min(budgetMost, b.balance+float64(calls-b.calls)*b.ratio), calls
	}
	b.at = now
	if b.balance < 1 {
		return false
	}
	b.balance--
	return true
}
