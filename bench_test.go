package sluice_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

// vast is a limit that never makes a call wait.
func vast(l sluice.Limit) sluice.Limit {
	l.Quota, l.Per, l.Burst = 1e9, time.Second, 1e9
	return l
}

var vastLimits = map[string][]sluice.Limit{
	"bucket":  {vast(sluice.Limit{Kind: sluice.Bucket})},
	"sliding": {vast(sluice.Limit{})},
	"stacked": {vast(sluice.Limit{}), vast(sluice.Limit{Endpoints: []string{"orders"}}), vast(sluice.Limit{By: sluice.ByAccount})},
}

func newGuard(b *testing.B, config sluice.Config) *sluice.Guard {
	g, err := sluice.New(config)
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, g.Close()) })
	return g
}

// BenchmarkDrift compares a run of waits on the real clock with theory: n calls
// at r a second take (n-1)/r seconds. drift-% is positive when the run is slow.
// ahead-ms is the furthest that any call left before its time, which must be
// within the 2 ms of lateness that a limit forgives.
func BenchmarkDrift(b *testing.B) {
	for _, rate := range []int{8, 100, 1000, 10_000} {
		for _, callers := range []int{1, 4, 64} {
			for _, cost := range []int{1, 100} {
				b.Run(fmt.Sprintf("rate=%d/callers=%d/cost=%d", rate, callers, cost), func(b *testing.B) { measureDrift(b, rate, callers, cost) })
			}
		}
	}
}

func measureDrift(b *testing.B, rate, callers, cost int) {
	calls := rate * 5 / 2
	interval := time.Second / time.Duration(rate)
	var took, ahead time.Duration
	for b.Loop() {
		g := newGuard(b, sluice.Config{Limits: []sluice.Limit{{Quota: rate * cost * 5 / 4, Per: time.Second}}})
		left := make([]time.Duration, calls)
		var next atomic.Int64
		var wg sync.WaitGroup
		start := time.Now()
		for range callers {
			wg.Go(func() {
				for i := int(next.Add(1)) - 1; i < calls; i = int(next.Add(1)) - 1 {
					if err := g.Wait(b.Context(), sluice.Call{Cost: cost}); err != nil {
						b.Error(err)
					}
					left[i] = time.Since(start)
				}
			})
		}
		wg.Wait()
		slices.Sort(left)
		for i, at := range left {
			ahead = max(ahead, time.Duration(i)*interval-at)
		}
		took += left[calls-1]
	}
	theory := time.Duration(b.N*(calls-1)) * interval
	b.ReportMetric(100*(took.Seconds()/theory.Seconds()-1), "drift-%")
	b.ReportMetric(ahead.Seconds()*1000, "ahead-ms")
	require.LessOrEqual(b, ahead, 2*time.Millisecond)
}

func BenchmarkCost(b *testing.B) {
	call := sluice.Call{Endpoint: "orders", Account: "shop"}
	for _, name := range slices.Sorted(maps.Keys(vastLimits)) {
		g := newGuard(b, sluice.Config{Limits: vastLimits[name]})
		b.Run("Allow/"+name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				g.Allow(call)
			}
		})
		b.Run("Do/"+name, func(b *testing.B) {
			b.ReportAllocs()
			for ctx := b.Context(); b.Loop(); {
				_, _ = sluice.Do(ctx, g, call, func(context.Context) (int, error) { return 1, nil })
			}
		})
		require.Empty(b, g.Stats().Errors)
	}
	for name, config := range map[string]sluice.Config{
		"Auto": {Utilization: sluice.Auto}, "Adaptive": {Adaptive: &sluice.AdaptiveConfig{}}, "Hedged": {Hedge: &sluice.HedgeConfig{Delay: time.Hour}},
	} {
		b.Run(name, func(b *testing.B) {
			config.Limits = vastLimits["sliding"]
			g := newGuard(b, config)
			fn := func(context.Context) (int, error) { return 1, nil }
			if config.Hedge != nil {
				fn = sluice.Hedged(g, fn)
			}
			b.ReportAllocs()
			for ctx := b.Context(); b.Loop(); {
				_, _ = sluice.Do(ctx, g, call, fn)
			}
		})
	}
	b.Run("Correct", func(b *testing.B) {
		g := newGuard(b, sluice.Config{Limits: []sluice.Limit{{Quota: 1e9, Per: time.Second, Kind: sluice.Bucket, Unit: sluice.Tokens}}})
		b.ReportAllocs()
		for ctx := b.Context(); b.Loop(); {
			_, _ = sluice.Do(ctx, g, sluice.Call{Units: sluice.Units{OutputTokens: 10}}, func(ctx context.Context) (int, error) {
				sluice.Correct(ctx, sluice.Units{OutputTokens: 5})
				return 1, nil
			})
		}
	})
	b.Run("hit", func(b *testing.B) {
		c, err := sluice.NewCache(newGuard(b, sluice.Config{}), sluice.CacheConfig[int, int]{
			TTL: time.Hour, Load: func(context.Context, int) (int, error) { return 1, nil },
		})
		require.NoError(b, err)
		b.ReportAllocs()
		for ctx, i := b.Context(), 0; b.Loop(); i++ {
			_, _ = c.Get(ctx, i%1024)
		}
	})
}

// BenchmarkScale reports what an admission costs with 100,000 accounts or
// waiters, as a ratio to its cost with 100.
func BenchmarkScale(b *testing.B) {
	for _, c := range []struct {
		name    string
		prepare func(b *testing.B, n int) (admit func(times int))
	}{{"accounts", amongAccounts}, {"past-waiters", pastWaiters}, {"from-the-line", fromTheLine(false)}, {"fair-line", fromTheLine(true)}} {
		b.Run(c.name, func(b *testing.B) {
			const round = 20_000
			sides := [2]func(int){c.prepare(b, 100), c.prepare(b, 100_000)}
			var samples [2][]time.Duration
			for b.Loop() {
				for i, admit := range sides {
					start := time.Now()
					admit(round)
					samples[i] = append(samples[i], time.Since(start))
				}
			}
			var medians [2]float64
			for i, s := range samples {
				slices.Sort(s)
				medians[i] = float64(s[len(s)/2]) / round
			}
			b.ReportMetric(medians[0], "ns/100")
			b.ReportMetric(medians[1], "ns/100k")
			b.ReportMetric(medians[1]/medians[0], "ratio")
		})
	}
}

// amongAccounts admits calls for n accounts in turn.
func amongAccounts(b *testing.B, n int) func(int) {
	g := newGuard(b, sluice.Config{Limits: vastLimits["stacked"]})
	accounts, next := make([]string, n), 0
	for i := range accounts {
		accounts[i] = strconv.Itoa(1_000_000 + i)
	}
	admit := func(times int) {
		for range times {
			if ok, _ := g.Allow(sluice.Call{Account: accounts[next%n]}); !ok {
				b.Fatal("refused")
			}
			next++
		}
	}
	admit(n)
	return admit
}

// pastWaiters admits calls while n others, each for an account of its own, wait
// for another limit.
func pastWaiters(b *testing.B, n int) func(int) {
	g := newGuard(b, sluice.Config{MaxWaiters: n, MaxWait: 1000 * time.Hour, Limits: []sluice.Limit{
		vastLimits["sliding"][0], {Quota: 1, Per: 10 * time.Second, Endpoints: []string{"slow"}},
	}})
	for i := range n + 1 {
		go func() { _ = g.Wait(b.Context(), sluice.Call{Endpoint: "slow", Account: strconv.Itoa(i)}) }()
	}
	awaitWaiters(g, n-1)
	return func(times int) {
		for range times {
			if ok, _ := g.Allow(sluice.Call{}); !ok {
				b.Fatal("refused")
			}
		}
	}
}

// fromTheLine has n callers queue for one slot, and rejoin the line when served. In a fair
// line, each has an account of its own.
func fromTheLine(fair bool) func(*testing.B, int) func(int) {
	return func(b *testing.B, n int) func(int) { return queueForASlot(b, n, fair) }
}

func queueForASlot(b *testing.B, n int, fair bool) func(int) {
	g := newGuard(b, sluice.Config{Fair: fair, MaxWaiters: n, MaxWait: time.Hour, MaxInFlight: 1, Limits: vastLimits["sliding"]})
	turn := make(chan struct{})
	serve := func(ctx context.Context) (served bool, _ error) {
		select {
		case <-turn:
			return true, nil
		case <-ctx.Done():
			return false, ctx.Err()
		}
	}
	for i := range n + 1 {
		var call sluice.Call
		if fair {
			call.Account = strconv.Itoa(1_000_000 + i)
		}
		go func() {
			for ctx := b.Context(); ctx.Err() == nil; {
				_, _ = sluice.Do(ctx, g, call, serve)
			}
		}()
	}
	awaitWaiters(g, n)
	return func(times int) {
		for range times {
			turn <- struct{}{}
		}
	}
}

func awaitWaiters(g *sluice.Guard, n int) {
	for g.Stats().Waiting[sluice.Normal] < n {
		time.Sleep(10 * time.Millisecond)
	}
}

// BenchmarkDrain reports what it costs to drain 3,000 waiters of one account that are
// each on an endpoint of their own, as a ratio to the cost on one endpoint. Each
// refund lets the next one go, so no time is spent asleep.
func BenchmarkDrain(b *testing.B) {
	const waiters = 3000
	drain := func(endpoints int) time.Duration {
		g := newGuard(b, sluice.Config{MaxWait: 1e4 * time.Hour, Limits: []sluice.Limit{{Quota: 1, Per: time.Hour, By: sluice.ByAccount}}})
		var callers sync.WaitGroup
		start := make(chan struct{})
		for i := range waiters + 1 {
			callers.Go(func() {
				_, _ = sluice.Do(b.Context(), g, sluice.Call{Endpoint: strconv.Itoa(i % endpoints)}, func(context.Context) (int, error) {
					<-start
					return 0, sluice.NotSent(context.Canceled)
				})
			})
		}
		awaitWaiters(g, waiters)
		began := time.Now()
		close(start)
		callers.Wait()
		return time.Since(began)
	}
	var one, many time.Duration
	for b.Loop() {
		one, many = one+drain(1), many+drain(waiters+1)
	}
	b.ReportMetric(float64(many)/float64(one), "ratio")
}
