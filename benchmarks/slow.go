package main

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/failsafe-go/failsafe-go/hedgepolicy"
	"github.com/failsafe-go/failsafe-go/ratelimiter"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/fakeservice"
)

func through(policies ...failsafe.Policy[int]) doFunc {
	executor := failsafe.With(policies...)
	return func(ctx context.Context, fn work) (int, error) {
		return executor.WithContext(ctx).GetWithExecution(func(e failsafe.Execution[int]) (int, error) { return fn(e.Context()) })
	}
}

func weakened() scenario {
	const workers, mean, patience, phase = 20, 100 * time.Millisecond, 20 * time.Millisecond, time.Minute
	sides := []side{
		{"sluice", func(ctx context.Context, _ setup) doFunc {
			g := guardUntil(ctx, sluice.Config{Adaptive: &sluice.AdaptiveConfig{}, MaxWait: patience})
			return func(ctx context.Context, fn work) (int, error) { return sluice.Do(ctx, g, sluice.Call{}, fn) }
		}},
		{"failsafe-go", func(context.Context, setup) doFunc {
			return through(adaptivelimiter.NewBuilder[int]().WithMaxWaitTime(patience).Build())
		}},
		{"no limiter", func(context.Context, setup) doFunc {
			return func(ctx context.Context, fn work) (int, error) { return fn(ctx) }
		}},
	}
	play := func(weak int, slowed time.Duration) func(*world, side) []float64 {
		return func(w *world, s side) (values []float64) {
			do, service, random := s.build(w.ctx, setup{}), fakeservice.New(0, nil), rand.New(rand.NewPCG(w.random.Uint64(), 0))
			var seen atomic.Pointer[tally]
			for _, p := range []struct {
				workers int
				mean    time.Duration
			}{{workers, mean}, {weak, slowed}, {workers, mean}} {
				service.Change(p.workers, func() time.Duration { return time.Duration((0.8 + 0.4*random.Float64()) * float64(p.mean)) })
				now := new(tally)
				seen.Store(now)
				w.arrive(3*workers/mean.Seconds(), phase, func() func() {
					return func() {
						began := time.Now()
						if _, err := do(w.ctx, func(ctx context.Context) (int, error) { return 0, service.Call(ctx) }); err == nil {
							seen.Load().add(time.Since(began))
						}
					}
				})
				values = append(values, 100*now.successes()*p.mean.Seconds()/phase.Seconds()/float64(p.workers), now.latency(0.99))
			}
			return values
		}
	}
	var columns []column
	for _, name := range []string{"Before", "Halved", "After"} {
		columns = append(columns, column{name + ": served", "%.1f%%"}, column{"p99, ms", "%.0f"})
	}
	return scenario{
		"A service whose capacity halves",
		"20 workers take 80 to 120 ms a call, behind a queue with no bound, so the unloaded p99 is 120 ms. 600 calls a second come, three times the capacity. " +
			"That halves for the second of three minutes. The limiters have their defaults, and a call waits up to 20 ms for one, which the p99 includes.",
		columns,
		append(enter(sides, "half the workers", play(workers/2, mean)), enter(sides, "workers half as fast", play(workers, 2*mean))...),
	}
}

func longTail() scenario {
	const burst, length = 10, 2 * time.Minute
	bySluice := func(hedge *sluice.HedgeConfig) func(context.Context, setup) doFunc {
		return func(ctx context.Context, _ setup) doFunc {
			g := guardUntil(ctx, sluice.Config{
				Limits: []sluice.Limit{{Quota: quota, Per: time.Second, Burst: burst}}, Utilization: utilization, Hedge: hedge, Retry: sluice.RetryConfig{Attempts: 2},
			})
			return func(ctx context.Context, fn work) (int, error) {
				return sluice.Do(ctx, g, sluice.Call{}, sluice.Hedged(g, fn))
			}
		}
	}
	byFailsafe := func(hedgesPay bool) func(context.Context, setup) doFunc {
		return func(context.Context, setup) doFunc {
			limiter := ratelimiter.NewSmoothBuilderWithMaxRate[int](interval(quota * utilization)).WithMaxWaitTime(maxWait).Build()
			hedge := hedgepolicy.NewWithDelayQuantile[int](0.95, 256, 20)
			if hedgesPay {
				return through(hedge, limiter)
			}
			return through(limiter, hedge)
		}
	}
	sides := []side{
		{"sluice, no hedging", bySluice(nil)}, {"sluice", bySluice(&sluice.HedgeConfig{})},
		{"failsafe-go, hedge outside its limiter", byFailsafe(true)}, {"failsafe-go, hedge inside", byFailsafe(false)},
	}
	play := func(full bool) func(*world, side) []float64 {
		return func(w *world, s side) []float64 {
			guarded, random := s.build(w.ctx, setup{}), rand.New(rand.NewPCG(w.random.Uint64(), 0))
			var mu sync.Mutex
			var calls, sent atomic.Int64
			do := func(ctx context.Context, fn work) (int, error) {
				var counted sync.Once
				return guarded(ctx, func(ctx context.Context) (int, error) {
					counted.Do(func() { calls.Add(1) })
					sent.Add(1)
					mu.Lock()
					slow, began := random.IntN(50) == 0, time.Now()
					mu.Unlock()
					at, err := fn(ctx)
					if slow && err == nil && !sleep(ctx, 19*time.Since(began)) {
						err = ctx.Err()
					}
					return at, err
				})
			}
			var seen tally
			if full {
				w.saturate(w.ctx, do, 50, &seen)
				time.Sleep(length)
			} else {
				w.arrive(quota/2, length, func() func() {
					return func() { _ = seen.time(func() (int, error) { return do(w.ctx, w.call) }) }
				})
			}
			return []float64{seen.latency(0.99), 100 * float64(sent.Load()-calls.Load()) / float64(calls.Load()), float64(w.provider.Stats().Throttled)}
		}
	}
	return scenario{
		"A long tail",
		"Replies take 20 to 50 ms, and one in 50 takes 20 times as long. Both sides hedge at their measured 95th percentile, for 2 minutes. " +
			"sluice has a burst of 10; failsafe-go's smooth limiter has none.",
		[]column{{"p99, ms", "%.0f"}, {"More calls", "%.1f%%"}, throttlesColumn},
		append(enter(sides, "50 calls a second", play(false)), enter(sides, "50 callers flat out", play(true))...),
	}
}
