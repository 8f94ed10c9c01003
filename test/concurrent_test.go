package test

import (
	"context"
	"math/rand/v2"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

func streams(quota int) []sluice.Limit {
	return []sluice.Limit{{Name: "streams", Quota: quota, Kind: sluice.Concurrent}}
}

// openStream makes a call that is still open when Do returns.
func openStream(ctx context.Context, g *sluice.Guard, call sluice.Call) (*sluice.Permit, error) {
	return sluice.Do(ctx, g, call, func(ctx context.Context) (*sluice.Permit, error) { return g.Hold(ctx, call), nil })
}

func mustOpen(t *testing.T, g *sluice.Guard, call sluice.Call) *sluice.Permit {
	t.Helper()
	p, err := openStream(t.Context(), g, call)
	require.NoError(t, err)
	return p
}

func TestAWaiterForASlotHoldsNoRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limits := append(streams(1), sluice.Limit{Name: "day", Quota: 10, Kind: sluice.Daily})
		limits[0].Endpoints = []string{"stream"}
		g, call := newGuard(t, sluice.Config{Limits: limits, Store: new(sluicetest.Store)}), sluice.Call{Endpoint: "stream", Cost: 3}
		first := mustOpen(t, g, call)
		var order []sluice.Priority
		var waiters sync.WaitGroup
		for _, priority := range []sluice.Priority{sluice.Background, sluice.Critical} {
			waiters.Go(func() {
				assert.NoError(t, do(t.Context(), g, sluice.Call{Endpoint: "stream", Priority: priority}, func(context.Context) error {
					order = append(order, priority)
					return nil
				}))
			})
			passTime(time.Second)
		}
		call.MaxWait = sluice.NoWait
		e := errorOf(t, do(t.Context(), g, call, succeed))
		assert.Equal(t, sluice.Error{Reason: sluice.ReasonLimited, Limit: "streams", Scope: sluice.ScopeEndpoint, NoSlot: true, RetryAfter: 100 * time.Millisecond}, *e)
		assert.NoError(t, do(t.Context(), g, sluice.Call{}, succeed))
		assert.NoError(t, g.Wait(t.Context(), call), "Wait takes no slot")
		l := g.Stats().Limits
		assert.Equal(t, []int{1, 2, 7}, []int{l[0].Open, l[0].Waiting, l[1].Used})

		first.Release(nil)
		waiters.Wait()
		assert.Equal(t, []sluice.Priority{sluice.Critical, sluice.Background}, order)
		assert.NoError(t, g.Close())
	})
}

func TestSlotsAreSplitOverAFleetAndChangeLive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: streams(5), Partition: sluice.Partition{Instances: 2}})
		first, second := mustOpen(t, g, sluice.Call{}), mustOpen(t, g, sluice.Call{})
		resize := func(quota int) {
			s := g.Settings()
			s.Limits[0].Quota = quota
			require.NoError(t, g.Update(s))
		}
		assert.Zero(t, left(g))
		resize(6)
		assert.Equal(t, 1, left(g))
		resize(2)
		first.Release(nil)
		first.Release(nil)
		assert.Zero(t, left(g))
		second.Release(nil)
		assert.Equal(t, 1, left(g))
	})
}

func TestAnAccountWithAnOpenCallIsNotForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limits := streams(1)
		limits[0].By = sluice.ByAccount
		g := newGuard(t, sluice.Config{Limits: limits, MaxScopes: 2})
		defer mustOpen(t, g, sluice.Call{Account: "busy"}).Release(nil)
		for i := range 5 {
			time.Sleep(time.Hour)
			require.NoError(t, do(t.Context(), g, sluice.Call{Account: strconv.Itoa(i)}, succeed))
		}
		assert.True(t, errorOf(t, do(t.Context(), g, sluice.Call{Account: "busy"}, succeed)).NoSlot)
	})
}

func TestAWaiterTakesWhicheverKeyFreesASlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Keys: []sluice.Key{{Name: "a", Limits: streams(1)}, {Name: "b", Limits: streams(1)}}})
		defer mustOpen(t, g, sluice.Call{}).Release(nil)
		for range 4 {
			began := time.Now()
			p := mustOpen(t, g, sluice.Call{})
			time.AfterFunc(time.Second, func() { p.Release(nil) })
			require.NoError(t, do(t.Context(), g, sluice.Call{}, succeed))
			assert.Equal(t, time.Second, time.Since(began))
		}
	})
}

func TestAWaiterThatIsNotDueLeavesTheLastSlotToOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limits := append(streams(1), sluice.Limit{Quota: 2, Per: time.Minute, Endpoints: []string{"slow"}})
		limits[0].By = sluice.ByAccount
		g, slow, began := newGuard(t, sluice.Config{Limits: limits, Utilization: 1}), sluice.Call{Endpoint: "slow"}, time.Now()
		require.NoError(t, do(t.Context(), g, slow, succeed))
		var served atomic.Int64
		defer flood(2, func(ctx context.Context) error {
			return do(ctx, g, sluice.Call{}, func(context.Context) error { served.Add(1); time.Sleep(700 * time.Millisecond); return nil })
		})()
		require.NoError(t, do(t.Context(), g, slow, succeed))
		assert.InDelta(t, 30, time.Since(began).Seconds(), 0.7)
		assert.Greater(t, served.Load(), int64(40))
	})
}

func TestACallThatNeedsASlotAndMoreIsNotStarved(t *testing.T) {
	for name, other := range map[string]sluice.Limit{
		"slots":    {Quota: 1, Kind: sluice.Concurrent},
		"requests": {Quota: 1, Per: time.Second},
		"tokens":   {Quota: 10, Per: time.Second, Burst: 10, Kind: sluice.Bucket, Unit: sluice.Tokens},
	} {
		cacheCase(t, name, func(t *testing.T) {
			limits := append(streams(1), other)
			limits[0].By, limits[1].By = sluice.ByEndpoint, sluice.ByAccount
			g := newGuard(t, sluice.Config{Limits: limits})
			call := func(ctx context.Context, account, endpoint string, open time.Duration) error {
				return do(ctx, g, sluice.Call{Account: account, Endpoint: endpoint, Units: output(10)}, func(context.Context) error { time.Sleep(open); return nil })
			}
			var others atomic.Int64
			defer flood(2, func(ctx context.Context) error { return call(ctx, "a", "y", 730*time.Millisecond) })()
			defer flood(3, func(ctx context.Context) error {
				return call(ctx, strconv.FormatInt(others.Add(1), 10), "x", 1010*time.Millisecond)
			})()
			for range 10 {
				time.Sleep(3333 * time.Millisecond)
				began := time.Now()
				require.NoError(t, call(t.Context(), "a", "x", 0))
				assert.Less(t, time.Since(began), 8*time.Second)
			}
		})
	}
}

func TestAHeldPermitIsCorrectedLaterAndHoldsNeitherProbeNorMaxInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := thousandTokens(sluice.Daily)
		config.MaxInFlight, config.Breaker.Failures = 1, 2
		g := newGuard(t, config)
		failTimes(t, g, 2, sluice.Call{}, errDown)
		time.Sleep(time.Second)
		probe := mustOpen(t, g, estimate(900))
		assert.False(t, probe.HasSlot())
		require.NoError(t, do(t.Context(), g, hurried(0), succeed))
		probe.Correct(output(50))
		probe.Release(sluice.Throttled(nil, time.Minute))
		probe.Correct(output(0))
		assert.Equal(t, 950, left(g))
		assert.Equal(t, sluice.ReasonThrottled, errorOf(t, do(t.Context(), g, hurried(0), succeed)).Reason)
	})
}

func TestHoldLeavesAnotherGuardsPermitAlone(t *testing.T) {
	outer, inner := newGuard(t, sluice.Config{Limits: streams(1)}), newGuard(t, sluice.Config{})
	require.NoError(t, do(t.Context(), outer, sluice.Call{}, func(ctx context.Context) error {
		p, err := openStream(ctx, inner, sluice.Call{})
		assert.False(t, p.HasSlot())
		return err
	}))
	assert.Equal(t, 1, left(outer))
}

func TestNoEndingLosesOrDoublesASlot(t *testing.T) {
	for seed := range uint64(*seeds / 4) {
		synctest.Test(t, func(t *testing.T) {
			dice := rand.New(rand.NewPCG(seed, 2))
			quota := 1 + dice.IntN(4)
			g := newGuard(t, sluice.Config{Limits: append(streams(quota), perSecond(1+dice.IntN(20))...), Breaker: sluice.BreakerConfig{Failures: 1000}})
			var open, served atomic.Int64
			var calls sync.WaitGroup
			for range 200 {
				start, length, ending := time.Duration(dice.IntN(60))*time.Second, time.Duration(dice.IntN(900))*time.Millisecond, dice.IntN(7)
				calls.Go(func() {
					defer func() { _ = recover() }()
					time.Sleep(start)
					ctx, cancel := context.WithCancel(t.Context())
					defer cancel()
					stream := func() { time.Sleep(length); open.Add(-1) }
					p, err := sluice.Do(ctx, g, sluice.Call{}, func(ctx context.Context) (*sluice.Permit, error) {
						served.Add(1)
						assert.LessOrEqual(t, open.Add(1), int64(quota))
						p := g.Hold(ctx, sluice.Call{})
						if ending < 3 {
							return p, nil
						}
						switch stream(); ending {
						case 3:
							panic("no")
						case 4:
							runtime.Goexit()
						case 5:
							p.Release(nil)
						}
						return nil, errDown
					})
					if err == nil {
						if stream(); ending > 0 { // or else the context ends it
							p.Release([]error{nil, errDown}[ending-1])
						}
					}
				})
			}
			calls.Wait()
			synctest.Wait()
			l := g.Stats().Limits[0]
			assert.Equal(t, []int64{0, served.Load()}, []int64{int64(l.Open), int64(l.Spent)}, "seed %d", seed)
			assert.Greater(t, served.Load(), int64(50))
		})
	}
}
