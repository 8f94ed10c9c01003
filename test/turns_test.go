package test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

func bucketOf(quota, burst int) sluice.Limit {
	return sluice.Limit{Quota: quota, Per: time.Second, Burst: burst, Kind: sluice.Bucket}
}

// rankedFleet returns the guards of a fleet, and a provider that has the same limits.
func rankedFleet(t *testing.T, size int, utilization float64, limits ...sluice.Limit) (guards []*sluice.Guard, _ *sluicetest.Provider) {
	for i := range size {
		guards = append(guards, newGuard(t, sluice.Config{Limits: limits, Utilization: utilization, Partition: sluice.Partition{Instances: size, Rank: i + 1}}))
	}
	return guards, sluicetest.NewProvider(sluicetest.ProviderConfig{Limits: limits})
}

func TestTurnsKeepAFleetThatCallsInStepWithinItsBucket(t *testing.T) {
	for _, c := range []struct{ size, quota, burst int }{
		{8, 50, 3}, {8, 100, 3}, {8, 50, 1}, {8, 1000, 3}, {2, 50, 1}, {3, 50, 1}, {3, 100, 2}, {4, 50, 1}, {4, 100, 3},
	} {
		for _, utilization := range []float64{0.8, 1} {
			t.Run(fmt.Sprintf("%+v at %v", c, utilization), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					guards, p := rankedFleet(t, c.size, utilization, bucketOf(c.quota, c.burst))
					var callers sync.WaitGroup
					for _, g := range guards {
						assert.False(t, g.Stats().Fleet.Weakened)
						callers.Go(func() {
							for range 100 {
								time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second)))
								_ = send(t.Context(), g, p, sluice.Call{Attempts: 1})
								assert.Less(t, time.Now().Nanosecond(), 250_000_000)
							}
						})
					}
					callers.Wait()
					assert.Zero(t, p.Stats().Throttled)
					assert.EqualValues(t, 100, guards[0].Stats().Admitted)
				})
			})
		}
	}
}

func TestTurnsAtSeveralLimitsFitTogether(t *testing.T) {
	for name, c := range map[string]struct {
		limits []sluice.Limit
		least  float64
	}{
		"one fast bucket": {[]sluice.Limit{bucketOf(500, 1)}, 500},
		"two buckets":     {[]sluice.Limit{bucketOf(100, 1), bucketOf(30, 1)}, 30},
		"and a window":    {[]sluice.Limit{bucketOf(70, 2), bucketOf(17, 1), {Quota: 3, Per: time.Second}}, 3},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				guards, p := rankedFleet(t, 4, 0.8, c.limits...)
				for _, g := range guards {
					defer flood(2, func(ctx context.Context) error { return send(ctx, g, p, sluice.Call{}) })()
				}
				time.Sleep(time.Second)
				rate, _ := providerOver(p, 20*time.Second)
				assert.Zero(t, p.Stats().Throttled)
				assert.InEpsilon(t, c.least*0.8/1.05, rate, 0.03)
			})
		})
	}
}

func TestTurnsTooShortToTimeAreReportedAsWeakened(t *testing.T) {
	guards, _ := rankedFleet(t, 2, 0.8, bucketOf(10_000, 1))
	assert.True(t, guards[1].Stats().Fleet.Weakened)
}

func TestTurnsAtOneEndpointBarelySlowTheOthers(t *testing.T) {
	for _, size := range []int{4, 6, 30} {
		cacheCase(t, fmt.Sprint(size), func(t *testing.T) {
			rare := bucketOf(9, 1)
			rare.Endpoints = []string{"rare"}
			g := newGuard(t, sluice.Config{Limits: []sluice.Limit{bucketOf(40, 1), rare}, Partition: sluice.Partition{Instances: size, Rank: 2}})
			began := time.Now()
			for range 100 {
				require.NoError(t, g.Wait(t.Context(), sluice.Call{}))
			}
			assert.InEpsilon(t, 40*0.8/1.05/float64(size), 100/time.Since(began).Seconds(), 0.03)
		})
	}
}

func TestACallThatOverdrawsItsShareOfABurstIsReportedAsWeakened(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		guards, _ := rankedFleet(t, 4, 0.8, bucketOf(100, 8))
		for cost := 1; cost <= 3; cost++ {
			require.NoError(t, guards[0].Wait(t.Context(), sluice.Call{Cost: cost}))
			assert.Equal(t, cost == 3, guards[0].Stats().Fleet.Weakened, "cost %d", cost)
		}
	})
}

func TestNewTurnsAreSilentForTheNewWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		guards, _ := rankedFleet(t, 4, 0.8, sluice.Limit{Quota: 2, Per: 24 * time.Hour})
		s := guards[0].Settings()
		s.Limits[0].Quota, s.Limits[0].Per = 1000, time.Second
		require.NoError(t, guards[0].Update(s))
		_, wait := guards[0].Allow(sluice.Call{})
		assert.Equal(t, 1250*time.Millisecond, wait)
	})
}
