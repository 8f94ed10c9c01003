package test

import (
	"context"
	"log/slog"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

func liveHeap() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

// heapKeptBy is the live heap that what build returns holds on to.
func heapKeptBy[T any](build func() T) int {
	before := liveHeap()
	kept := build()
	defer runtime.KeepAlive(kept)
	return int(liveHeap() - before)
}

// vastLimits never make a call wait.
var vastLimits = map[string][]sluice.Limit{
	"bucket":  {{Quota: 1e9, Per: time.Second, Burst: 1e9, Kind: sluice.Bucket}},
	"sliding": {{Quota: 1e9, Per: time.Second, Burst: 1e9}},
	"stacked": {
		{Quota: 1e9, Per: time.Second, Burst: 1e9},
		{Quota: 1e9, Per: time.Second, Burst: 1e9, Endpoints: []string{"orders"}},
		{Quota: 1e9, Per: time.Second, Burst: 1e9, By: sluice.ByAccount},
	},
}

func TestTheUsualCallAllocatesNothing(t *testing.T) {
	for name, limits := range vastLimits {
		g := newGuard(t, sluice.Config{Limits: limits})
		call, ctx := sluice.Call{Endpoint: "orders", Account: "shop"}, t.Context()
		assert.Zero(t, testing.AllocsPerRun(1000, func() { g.Allow(call) }), name)
		assert.Zero(t, testing.AllocsPerRun(1000, func() {
			_, _ = sluice.Do(ctx, g, call, func(context.Context) (string, error) { return call.Account, nil })
		}), name)
		assert.EqualValues(t, 2002, g.Stats().Admitted)
	}
}

func TestUnitsAllocateOnlyWhereALimitCountsThem(t *testing.T) {
	limits := vastLimits["stacked"]
	for unit := sluice.InputTokens; unit <= sluice.Points; unit++ {
		limits = append(slices.Clip(limits), sluice.Limit{Quota: 1e9, Per: time.Second, Unit: unit})
	}
	for most, limits := range map[float64][]sluice.Limit{0: vastLimits["stacked"], 2: append(limits, streams(1)...)} {
		g, ctx, correct := newGuard(t, sluice.Config{Limits: limits}), t.Context(), costs(5)
		assert.LessOrEqual(t, testing.AllocsPerRun(1000, func() { _ = do(ctx, g, estimate(10), correct) }), most)
		assert.EqualValues(t, 1001, g.Stats().Admitted)
	}
}

func TestAnIdleGuardIsSmallAndRunsNothing(t *testing.T) {
	goroutines := runtime.NumGoroutine()
	size := heapKeptBy(func() (guards []*sluice.Guard) {
		for range 100 {
			g := newGuard(t, sluice.Config{Limits: vastLimits["stacked"], Logger: slog.New(slog.DiscardHandler)})
			require.NoError(t, do(t.Context(), g, sluice.Call{Endpoint: "orders", Account: "shop"}, succeed))
			guards = append(guards, g)
		}
		return guards
	}) / 100
	t.Logf("%d bytes", size)
	assert.Less(t, size, 64<<10)
	assert.LessOrEqual(t, runtime.NumGoroutine(), goroutines)
}

// A timer that is set keeps its guard's insides from being collected.
func TestAnIdleGuardLeavesNoTimerSet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		kept := heapKeptBy(func() bool {
			for range 500 {
				g, err := sluice.New(sluice.Config{Limits: perSecond(10), Logger: slog.New(slog.DiscardHandler)})
				require.NoError(t, err)
				require.Error(t, do(t.Context(), g, sluice.Call{}, failWith(sluice.Throttled(nil, 0))))
			}
			time.Sleep(2 * time.Minute)
			return true
		})
		assert.Less(t, kept/500, 100)
	})
}

func TestAnIdleAccountIsSmall(t *testing.T) {
	for _, kind := range []sluice.Kind{sluice.Sliding, sluice.Bucket} {
		for _, calls := range []int{1, 30} {
			synctest.Test(t, func(t *testing.T) {
				const accounts = 10_000
				size := heapKeptBy(func() *sluice.Guard {
					g := newGuard(t, sluice.Config{Limits: []sluice.Limit{{Quota: 30, Per: time.Second, Kind: kind, By: sluice.ByAccount}}})
					for range calls {
						for i := range accounts {
							g.Allow(sluice.Call{Account: strconv.Itoa(i)})
						}
						time.Sleep(50 * time.Millisecond)
					}
					require.EqualValues(t, accounts*calls, g.Stats().Admitted)
					time.Sleep(2 * time.Minute)
					return g
				}) / accounts
				t.Logf("%v, after %d calls: %d bytes", kind, calls, size)
				assert.LessOrEqual(t, size, 400)
			})
		}
	}
}

func TestALimitsMemoryIsBoundedWhateverItsQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		size := heapKeptBy(func() *sluice.Guard {
			g := newGuard(t, sluice.Config{Limits: []sluice.Limit{{Quota: 1e9, Per: time.Hour, Burst: 1e9}}})
			for range 50_000 {
				g.Allow(sluice.Call{})
				time.Sleep(100 * time.Millisecond)
			}
			require.EqualValues(t, 50_000, g.Stats().Admitted)
			return g
		})
		t.Logf("%d bytes", size)
		assert.Less(t, size, 64<<10)
	})
}

func TestEndlessNamesKeepStateBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		size := heapKeptBy(func() *sluice.Guard {
			g := newGuard(t, sluice.Config{MaxScopes: 100, Retry: sluice.RetryConfig{Attempts: 1}, Limits: []sluice.Limit{
				{Quota: 1000, Per: time.Second, By: sluice.ByAccount}, {Quota: 1000, Per: time.Second, By: sluice.ByEndpoint},
			}})
			replies := []error{nil, errDown, sluice.Throttled(nil, time.Hour)}
			for i := range 60_000 {
				name := strconv.Itoa(i)
				_ = do(t.Context(), g, sluice.Call{Endpoint: name, Account: name}, failWith(replies[i%3]))
				if i%50 == 0 {
					time.Sleep(2 * time.Hour)
				}
			}
			require.Greater(t, g.Stats().Admitted, uint64(50_000))
			return g
		})
		assert.Less(t, size, 256<<10)
	})
}

func TestARefusalByAllowAllocatesNothing(t *testing.T) {
	g := newGuard(t, sluice.Config{Limits: []sluice.Limit{{Quota: 1, Per: time.Hour}}})
	spendAll(g, sluice.Call{})
	assert.Zero(t, testing.AllocsPerRun(1000, func() { g.Allow(sluice.Call{}) }))
}

func TestAFullTableFindsItsOneIdleAccount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{MaxScopes: 100, Limits: []sluice.Limit{{Quota: 10, Burst: 10, Per: time.Minute, Kind: sluice.Bucket, By: sluice.ByAccount}}})
		for i := range 100 {
			spendSome(t, g, sluice.Call{Account: strconv.Itoa(i), Cost: min(1+9*(i^57), 10)}, 1)
		}
		newcomer := func(name string) error { return g.Wait(t.Context(), sluice.Call{Account: name}) }
		assert.Equal(t, "MaxScopes", errorOf(t, newcomer("a")).Limit)
		time.Sleep(8 * time.Second)
		assert.NoError(t, newcomer("a"))
		assert.Error(t, newcomer("b"))

		s := g.Settings()
		s.Limits[0].Quota = 6000
		require.NoError(t, g.Update(s))
		assert.Error(t, newcomer("b"))
		time.Sleep(time.Second)
		assert.NoError(t, newcomer("b"), "a faster rule frees them sooner")
	})
}
