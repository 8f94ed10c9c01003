package sluice

import (
	"cmp"
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/doubling"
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

func (c *RetryConfig) complete(f *check.Fields) {
	check.OrDefault(f, "Retry.Attempts", &c.Attempts, 4)
	check.OrDefault(f, "Retry.Base", &c.Base, min(100*time.Millisecond, cmp.Or(c.Cap, time.Second)))
	check.OrDefault(f, "Retry.Cap", &c.Cap, max(30*time.Second, c.Base))
	check.OrDefault(f, "Retry.Timeout", &c.Timeout, 0)
	check.OrDefault(f, "Retry.Budget", &c.Budget, 0.2)
	f.Require(c.Cap >= c.Base, "Retry.Cap is %v, which is below Retry.Base", c.Cap)
	c.Base, c.Cap = min(c.Base, meter.Horizon), min(c.Cap, meter.Horizon)
}

// maxRetakes bounds the stale permits in a row of one call.
const maxRetakes = 10

func (x *execution) attempts() int {
	if x.last == nil {
		return 0
	}
	return x.last.Attempts
}

// backOff returns nil when it is time to try again, or else the error of the call.
func (x *execution) backOff(f *failure) *Error {
	if x.request.Repeat = true; f.stale && x.retakes < maxRetakes {
		x.retakes, x.request.Retry = x.retakes+1, false
		return nil
	}
	x.last, x.retakes, x.request.Retry = f.Error, 0, true
	delay, again := x.planRetry(f)
	if !again {
		return f.Error
	}
	if x.emitAttempt(EventRetry, x.permit.Key(), f.Error, delay); x.load != nil {
		x.load.retrying(f)
	}
	timer := time.NewTimer(delay)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-x.ctx.Done():
		return canceled(x.ctx.Err()).after(x.last)
	case <-x.guard.life.Done():
		return (&Error{Reason: ReasonClosed}).after(x.last)
	}
}

// planRetry decides whether to try again, and after what delay.
func (x *execution) planRetry(f *failure) (delay time.Duration, again bool) {
	g, v := x.guard, f.Verdict
	unsure := v.Class == ClassTransient && x.call.NonIdempotent && !v.NotApplied
	switch {
	case f.Attempts >= cmp.Or(x.call.Attempts, g.config.Retry.Attempts), f.Reason == ReasonCanceled, unsure, v.NoRetry:
		return 0, false
	case f.otherKey && v.Class != ClassTransient:
		return 0, true
	case v.Class != ClassTransient && v.Class != ClassThrottled:
		return 0, false
	}

	patience := x.request.MaxWait
	if v.RetryAfter == 0 {
		x.backoffs++
		delay = max(0, min(rand.N(doubling.Delay(x.backoffs, g.config.Retry.Base, g.config.Retry.Cap)+1), patience))
	} else if v.RetryAfter > g.config.MaxPause {
		delay = v.RetryAfter // a shorter wait is served in the line, by the scope's pause
	}
	if deadline, ok := x.ctx.Deadline(); ok {
		patience = min(patience, time.Until(deadline)-1)
	}
	if max(delay, v.RetryAfter) > patience {
		return 0, false
	}
	return delay, v.Class == ClassThrottled || g.budget.spend(g.limiter.Counts().FirstAttempts)
}

const (
	budgetReserve = 10
	budgetMost    = 100 // the reserve included
	budgetTrickle = 0.5 // per second
)

// A retryBudget works out its earnings only when asked, so successes cost it nothing.
type retryBudget struct {
	ratio   float64
	reserve *rate.Limiter

	mu     sync.Mutex
	earned float64
	calls  uint64 // those already credited
}

func newRetryBudget(ratio float64) retryBudget {
	return retryBudget{ratio: min(ratio, budgetMost), reserve: rate.NewLimiter(budgetTrickle, budgetReserve)}
}

// spend takes one retry, given the number of calls made so far.
func (b *retryBudget) spend(calls uint64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if calls > b.calls {
		b.earned, b.calls = min(budgetMost-budgetReserve, b.earned+float64(calls-b.calls)*b.ratio), calls
	}
	if b.earned < 1 {
		return b.reserve.Allow()
	}
	b.earned--
	return true
}
