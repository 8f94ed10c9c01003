package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/ratelimiter"
	"github.com/failsafe-go/failsafe-go/retrypolicy"
	"github.com/sony/gobreaker/v2"
	"go.uber.org/ratelimit"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

// Every side gets these settings, where it has them. The retries and the
// breaker's threshold are sluice's defaults.
const (
	quota       = 100 // a second
	utilization = 0.95
	attempts    = 4
	retryBase   = 100 * time.Millisecond
	retryCap    = 30 * time.Second
	maxWait     = time.Minute
	tripAfter   = 20
	pollEvery   = 500 * time.Millisecond
	settle      = 3 * time.Second
)

type (
	work   = func(context.Context) (int, error)
	doFunc = func(context.Context, work) (int, error)
)

// A side builds one way of guarding calls, which lasts until ctx ends.
type side struct {
	name  string
	build func(ctx context.Context, s setup) doFunc
}

var (
	sluiceSide = side{"sluice", func(ctx context.Context, s setup) doFunc {
		g := newSluice(ctx, s)
		return func(ctx context.Context, fn work) (int, error) { return sluice.Do(ctx, g, sluice.Call{}, fn) }
	}}
	peers = []side{{"x/time", newXTime}, {"uber ratelimit", newUber}, {"failsafe-go", newFailsafe}, {"glue", newGlue}}
)

// A setup holds what differs between scenarios. Zero fields are defaults.
type setup struct {
	quota    int
	burst    int
	cooldown time.Duration       // of the breaker; each library has its own default
	fleet    func() sluice.Fleet // what discovery says now
}

// followRate gives set this instance's calls a second, now and when they change.
func (s setup) followRate(ctx context.Context, set func(perSecond float64)) {
	whole := float64(cmp.Or(s.quota, quota)) * utilization
	if s.fleet == nil {
		set(whole)
		return
	}
	size := s.fleet().Size
	set(whole / float64(size))
	go func() {
		for sleep(ctx, pollEvery) {
			if now := s.fleet().Size; now != size {
				size = now
				set(whole / float64(size))
			}
		}
	}()
}

func retryAfter(err error) (time.Duration, bool) {
	v, _ := sluicetest.VerdictOf(err)
	return v.RetryAfter, v.Class == sluice.ClassThrottled
}

func newSluice(ctx context.Context, s setup) *sluice.Guard {
	cfg := sluice.Config{
		Limits:      []sluice.Limit{{Quota: cmp.Or(s.quota, quota), Per: time.Second, Burst: s.burst}},
		Utilization: utilization,
		Breaker:     sluice.BreakerConfig{Cooldown: s.cooldown, MaxCooldown: s.cooldown},
	}
	if s.fleet != nil {
		cfg.Partition = sluice.Partition{
			Instances: firstFleet, Interval: pollEvery, Settle: settle,
			Discover: func(context.Context) (sluice.Fleet, error) { return s.fleet(), nil },
		}
	}
	return guardUntil(ctx, cfg)
}

func guardUntil(ctx context.Context, cfg sluice.Config) *sluice.Guard {
	g := must(sluice.New(cfg))
	context.AfterFunc(ctx, func() { g.Close() })
	return g
}

func newBucket(ctx context.Context, s setup) *rate.Limiter {
	l := rate.NewLimiter(1, max(s.burst, 1))
	s.followRate(ctx, func(perSecond float64) { l.SetLimit(rate.Limit(perSecond)) })
	return l
}

func newXTime(ctx context.Context, s setup) doFunc {
	l := newBucket(ctx, s)
	return func(ctx context.Context, fn work) (int, error) {
		if err := l.Wait(ctx); err != nil {
			return 0, err
		}
		return fn(ctx)
	}
}

// newUber replaces its limiter to change the rate, as there is no other way.
func newUber(ctx context.Context, s setup) doFunc {
	var current atomic.Pointer[ratelimit.Limiter]
	s.followRate(ctx, func(perSecond float64) {
		l := ratelimit.New(1, ratelimit.Per(interval(perSecond)), ratelimit.WithSlack(max(s.burst-1, 0)))
		current.Store(&l)
	})
	return func(ctx context.Context, fn work) (int, error) {
		(*current.Load()).Take()
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		return fn(ctx)
	}
}

func interval(perSecond float64) time.Duration {
	return time.Duration(float64(time.Second) / perSecond)
}

// failsafePolicies are a retry that obeys the provider's wait, around a breaker
// that counts only outages.
func failsafePolicies(cooldown time.Duration) []failsafe.Policy[int] {
	retry := retrypolicy.NewBuilder[int]().
		WithMaxAttempts(attempts).WithBackoff(retryBase, retryCap).WithJitterFactor(0.25).
		WithDelayFunc(func(attempt failsafe.ExecutionAttempt[int]) time.Duration {
			if wait, ok := retryAfter(attempt.LastError()); ok {
				return wait * 4 / 3 // so that the jitter cannot make it early
			}
			return -1
		}).
		AbortOnErrors(circuitbreaker.ErrOpen, ratelimiter.ErrExceeded)
	breaker := circuitbreaker.NewBuilder[int]().HandleErrors(sluicetest.ErrDown).WithFailureThreshold(tripAfter).WithSuccessThreshold(1)
	if cooldown > 0 {
		breaker.WithDelay(cooldown)
	}
	return []failsafe.Policy[int]{retry.Build(), breaker.Build()}
}

// newFailsafe replaces its limiter to change the rate, as there is no other way.
func newFailsafe(ctx context.Context, s setup) doFunc {
	policies := slices.Clip(failsafePolicies(s.cooldown))
	var current atomic.Pointer[failsafe.Executor[int]]
	s.followRate(ctx, func(perSecond float64) {
		limiter := ratelimiter.NewSmoothBuilderWithMaxRate[int](interval(perSecond))
		if s.burst > 1 {
			limiter = ratelimiter.NewBurstyBuilder[int](uint(s.burst), time.Duration(s.burst)*interval(perSecond))
		}
		executor := failsafe.With(append(policies, limiter.WithMaxWaitTime(maxWait).Build())...)
		current.Store(&executor)
	})
	return func(ctx context.Context, fn work) (int, error) {
		return (*current.Load()).WithContext(ctx).Get(func() (int, error) { return fn(ctx) })
	}
}

func newGlue(ctx context.Context, s setup) doFunc { return glue(s.cooldown, newBucket(ctx, s).Wait) }

// glue is what one writes by hand: backoff around gobreaker around x/time.
func glue(cooldown time.Duration, wait func(context.Context) error) doFunc {
	breaker := gobreaker.NewCircuitBreaker[int](gobreaker.Settings{
		Timeout:     cooldown,
		ReadyToTrip: func(c gobreaker.Counts) bool { return c.ConsecutiveFailures >= tripAfter },
		IsExcluded:  func(err error) bool { return err != nil && !errors.Is(err, sluicetest.ErrDown) },
	})
	return func(ctx context.Context, fn work) (int, error) {
		schedule := &hinted{BackOff: backoff.NewExponentialBackOff(backoff.WithInitialInterval(retryBase), backoff.WithMaxInterval(retryCap))}
		return backoff.RetryWithData(func() (int, error) {
			value, err := breaker.Execute(func() (int, error) {
				if err := wait(ctx); err != nil {
					return 0, backoff.Permanent(err)
				}
				return fn(ctx)
			})
			if errors.Is(err, gobreaker.ErrOpenState) || errors.Is(err, gobreaker.ErrTooManyRequests) {
				return 0, backoff.Permanent(err)
			}
			schedule.last = err
			return value, err
		}, backoff.WithContext(backoff.WithMaxRetries(schedule, attempts-1), ctx))
	}
}

// hinted waits at least as long as the provider asked.
type hinted struct {
	backoff.BackOff
	last error
}

func (h *hinted) NextBackOff() time.Duration {
	wait, _ := retryAfter(h.last)
	return max(h.BackOff.NextBackOff(), wait)
}
