package test

import (
	"context"
	"fmt"
	"math"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

func updateSettings(t *testing.T, g *sluice.Guard, change func(*sluice.Settings)) {
	t.Helper()
	s := g.Settings()
	change(&s)
	require.NoError(t, g.Update(s))
}

// markPermits keeps callers waiting for permits, and marks each on the timeline.
func markPermits(g *sluice.Guard, callers int, sent *timeline) (stop func()) {
	return flood(callers, func(ctx context.Context) error {
		err := g.Wait(ctx, sluice.Call{})
		if err == nil {
			sent.mark()
		}
		return err
	})
}

func TestUpdateLowersTheRateForThoseWaiting(t *testing.T) {
	for _, limit := range []sluice.Limit{
		{Kind: sluice.Sliding}, {Kind: sluice.Sliding, Burst: 50}, {Kind: sluice.Sliding, By: sluice.ByAccount},
		{Kind: sluice.Fixed}, {Kind: sluice.Bucket}, {Kind: sluice.Bucket, Burst: 50},
	} {
		t.Run(fmt.Sprintf("%v burst %d by %d", limit.Kind, limit.Burst, limit.By), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				limit.Quota, limit.Per = 100, time.Second
				g := newGuard(t, sluice.Config{Limits: []sluice.Limit{limit}})
				var sent timeline
				defer markPermits(g, 200, &sent)()
				time.Sleep(2305 * time.Millisecond)
				require.Equal(t, 200, g.Stats().Waiting[sluice.Normal])

				lowered := time.Now()
				updateSettings(t, g, func(s *sluice.Settings) { s.Limits[0].Quota = 10 })
				time.Sleep(12 * time.Second)
				next := sent.between(lowered, lowered.Add(time.Second))
				t.Logf("%d left in the next second", next)
				assert.LessOrEqual(t, next, 10)
				assert.InDelta(t, 80, sent.between(lowered.Add(2*time.Second), time.Now()), 10)
			})
		})
	}
}

func TestUpdateBackAndForthMintsNothing(t *testing.T) {
	for name, flip := range map[string]func(s *sluice.Settings, low bool){
		"nothing":     func(*sluice.Settings, bool) {},
		"quota":       func(s *sluice.Settings, low bool) { s.Limits[0].Quota = lowOr(low, 10, 100) },
		"burst":       func(s *sluice.Settings, low bool) { s.Limits[0].Burst = lowOr(low, 1, 20) },
		"window":      func(s *sluice.Settings, low bool) { s.Limits[0].Per = lowOr(low, time.Minute, time.Second) },
		"utilization": func(s *sluice.Settings, low bool) { s.Utilization = lowOr(low, 0.1, 0.8) },
		"instances":   func(s *sluice.Settings, low bool) { s.Instances = lowOr(low, 10, 1) },
	} {
		for _, kind := range []sluice.Kind{sluice.Sliding, sluice.Bucket, sluice.Fixed} {
			t.Run(fmt.Sprint(name, " ", kind), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					g := newGuard(t, sluice.Config{Limits: []sluice.Limit{{Quota: 100, Per: time.Second, Burst: 20, Kind: kind}}})
					var sent timeline
					defer markPermits(g, 10, &sent)()
					earned := 20.0
					for i := range 100 {
						updateSettings(t, g, func(s *sluice.Settings) { flip(s, i%2 == 1) })
						earned += g.Stats().Limits[0].Rate * 0.03
						time.Sleep(30 * time.Millisecond)
					}
					assert.LessOrEqual(t, float64(len(sent.all())), earned+0.01)
					assert.GreaterOrEqual(t, len(sent.all()), 20)
				})
			})
		}
	}
}

func lowOr[T any](low bool, lower, higher T) T {
	if low {
		return lower
	}
	return higher
}

func TestUpdateReleasesOrRefusesThoseWaiting(t *testing.T) {
	for name, c := range map[string]struct {
		limits  []sluice.Limit
		refused int
		takes   time.Duration
	}{
		"raised":                 {perSecond(1000), 0, 10 * time.Millisecond},
		"removed":                {nil, 0, 0},
		"beyond their deadlines": {[]sluice.Limit{{Name: "app", Quota: 1, Per: time.Hour}}, 10, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g := newGuard(t, sluice.Config{Limits: perSecond(1), Utilization: 1})
				require.NoError(t, g.Wait(t.Context(), sluice.Call{}))
				var refused timeline
				var wg sync.WaitGroup
				for range 10 {
					wg.Go(func() {
						if err := g.Wait(t.Context(), sluice.Call{}); err != nil {
							assert.ErrorIs(t, err, sluice.ErrLimited)
							refused.mark()
						}
					})
				}
				synctest.Wait()
				began := time.Now()
				updateSettings(t, g, func(s *sluice.Settings) { s.Limits = c.limits })
				wg.Wait()
				assert.InDelta(t, c.takes, time.Since(began), float64(time.Millisecond))
				assert.Len(t, refused.all(), c.refused)
			})
		})
	}
}

func TestUpdateKeepsWhatADailyLimitHasSpent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: dailyLimit(10)})
		for _, step := range []struct{ quota, allowed int }{{10, 10}, {5, 0}, {10, 0}, {13, 3}} {
			updateSettings(t, g, func(s *sluice.Settings) { s.Limits[0].Quota = step.quota })
			assert.Equal(t, step.allowed, spendAll(g, sluice.Call{}))
		}
	})
}

func TestUpdateOfInstancesShrinksAtOnceAndGrowsLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: perSecond(100), Partition: sluice.Partition{Instances: 2, Settle: 5 * time.Second}})
		updateSettings(t, g, func(s *sluice.Settings) { s.Instances = 4 })
		assert.EqualValues(t, 25, shareOf(g))
		updateSettings(t, g, func(s *sluice.Settings) { s.Instances = 1 })
		time.Sleep(6250*time.Millisecond - 1)
		assert.EqualValues(t, 25, shareOf(g))
		time.Sleep(time.Nanosecond)
		assert.EqualValues(t, 100, shareOf(g))
	})
}

func TestUpdateIsValidatedWhole(t *testing.T) {
	g := newGuard(t, sluice.Config{Limits: append(perSecond(100), dailyLimit(10)...)})
	before := g.Settings()
	for want, spoil := range map[string]func(*sluice.Settings){
		"Limits[1].Quota":     func(s *sluice.Settings) { s.Limits[1].Quota = 0 },
		"Utilization is NaN":  func(s *sluice.Settings) { s.Utilization = math.NaN() },
		"Utilization is 1.5":  func(s *sluice.Settings) { s.Utilization = 1.5 },
		"Instances is -1":     func(s *sluice.Settings) { s.Instances = -1 },
		"at most 1000000":     func(s *sluice.Settings) { s.Instances = 1_000_001 },
		"Rank is 2":           func(s *sluice.Settings) { s.Rank = 2 },
		"ShedBelow":           func(s *sluice.Settings) { s.ShedBelow = 7 },
		"Keys[0].Name":        func(s *sluice.Settings) { s.Keys = []sluice.Key{{}} },
		"too little to split": func(s *sluice.Settings) { s.Instances = 11 },
		`"app" changes its`:   func(s *sluice.Settings) { s.Limits[0].Kind = sluice.Bucket },
		`"day" changes its`:   func(s *sluice.Settings) { s.Limits[1].By = sluice.ByAccount },
	} {
		s := g.Settings()
		s.Limits[0].Quota = 1
		spoil(&s)
		assert.ErrorContains(t, g.Update(s), want)
		assert.Equal(t, before, g.Settings())
		assert.EqualValues(t, 100, shareOf(g))
	}
	require.NoError(t, g.Close())
	assert.ErrorIs(t, g.Update(before), sluice.ErrClosed)
}

func TestSettingsShareNoMemoryWithTheCaller(t *testing.T) {
	g := newGuard(t, sluice.Config{})
	given := sluice.Settings{Keys: keysOf([]sluice.Limit{{Quota: 1, Per: time.Second, Endpoints: []string{"orders"}}}, "a")}
	require.NoError(t, g.Update(given))
	given.Keys[0].Limits[0].Endpoints[0] = "changed"
	g.Settings().Keys[0].Limits[0].Endpoints[0] = "changed"
	assert.Equal(t, []string{"orders"}, g.Settings().Keys[0].Limits[0].Endpoints)
}

func TestDegradedModeShedsAndServesFromCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: perSecond(1)})
		var loads timeline
		cache, err := sluice.NewCache(g, sluice.CacheConfig[int, int]{
			TTL: time.Second, StaleFor: time.Hour,
			Load: func(_ context.Context, key int) (int, error) { loads.mark(); return key, nil },
		})
		require.NoError(t, err)
		cache.Set(1, 1)
		time.Sleep(time.Minute)

		require.NoError(t, g.Wait(t.Context(), sluice.Call{}))
		waited := make(chan error)
		go func() { waited <- g.Wait(t.Context(), sluice.Call{Priority: sluice.Background}) }()
		synctest.Wait()
		updateSettings(t, g, func(s *sluice.Settings) { s.Degraded = true })
		e := errorOf(t, <-waited)
		assert.Equal(t, sluice.ReasonShed, e.Reason)
		assert.Equal(t, "Degraded", e.Limit)
		assert.NoError(t, do(t.Context(), g, sluice.Call{}, succeed), "ShedBelow defaults to Normal")

		r, err := cache.Get(t.Context(), 1)
		require.NoError(t, err)
		assert.True(t, r.Stale)

		updateSettings(t, g, func(s *sluice.Settings) { s.ShedBelow = sluice.Critical })
		_, err = cache.Get(t.Context(), 2)
		assert.ErrorIs(t, err, sluice.ErrLimited)
		assert.NoError(t, do(t.Context(), g, sluice.Call{Priority: sluice.Critical}, succeed))
		assert.Empty(t, loads.all())

		updateSettings(t, g, func(s *sluice.Settings) { s.Degraded = false })
		assert.NoError(t, do(t.Context(), g, sluice.Call{Priority: sluice.Background}, succeed))
	})
}

func TestALongerWindowHoldsForAnAccountThatWasIdleMeanwhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: []sluice.Limit{{Quota: 10, Per: time.Minute, Burst: 10, By: sluice.ByAccount}}})
		for range 10 {
			spendSome(t, g, sluice.Call{}, 1)
			time.Sleep(time.Millisecond)
		}
		s := g.Settings()
		s.Limits[0].Per = time.Hour
		require.NoError(t, g.Update(s))
		time.Sleep(30 * time.Minute)
		assert.Zero(t, spendAll(g, sluice.Call{}))
	})
}
