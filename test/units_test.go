package test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

var countedKinds = []sluice.Kind{sluice.Sliding, sluice.Bucket, sluice.Fixed, sluice.Daily, sluice.Monthly}

// thousandTokens is one limit named "tokens", all of which may be spent at once.
func thousandTokens(kind sluice.Kind) sluice.Config {
	l := sluice.Limit{Name: "tokens", Quota: 1000, Kind: kind, Unit: sluice.Tokens}
	if !kind.Calendar() {
		l.Per, l.Burst = time.Minute, 1000
	}
	return sluice.Config{Limits: []sluice.Limit{l}, Utilization: 1, Retry: sluice.RetryConfig{Attempts: 1}}
}

func output(n int) sluice.Units { return sluice.Units{OutputTokens: n} }

func estimate(n int) sluice.Call { return sluice.Call{Units: output(n)} }

func hurried(n int) sluice.Call { return sluice.Call{Units: output(n), MaxWait: sluice.NoWait} }

func costs(n int) func(context.Context) error {
	return func(ctx context.Context) error { sluice.Correct(ctx, output(n)); return nil }
}

// costsAfter starts a call that is corrected after a while.
func costsAfter(t *testing.T, g *sluice.Guard, call sluice.Call, d time.Duration, actual int) {
	go func() {
		assert.NoError(t, do(t.Context(), g, call, func(ctx context.Context) error { time.Sleep(d); return costs(actual)(ctx) }))
	}()
	synctest.Wait()
}

func left(g *sluice.Guard) int {
	a, _ := g.Remaining(sluice.Call{})
	return a.Remaining
}

func forEachKind(t *testing.T, test func(*testing.T, sluice.Kind)) {
	for _, kind := range countedKinds {
		cacheCase(t, kind.String(), func(t *testing.T) { test(t, kind) })
	}
}

func TestCorrectionsDecideWhatIsLeft(t *testing.T) {
	forEachKind(t, func(t *testing.T, kind sluice.Kind) {
		g := newGuard(t, thousandTokens(kind))
		for _, c := range [][2]int{{900, 50}, {900, 50}, {10, 900}} {
			require.NoError(t, do(t.Context(), g, hurried(c[0]), costs(c[1])))
		}
		for _, n := range []int{0, 10} {
			assert.Equal(t, "tokens", errorOf(t, do(t.Context(), g, hurried(n), succeed)).Limit)
		}
		assert.EqualValues(t, 1000, g.Stats().Limits[0].Spent)
	})
}

func TestEachLimitIsChargedInItsOwnUnit(t *testing.T) {
	var limits []sluice.Limit
	for unit := range sluice.Points + 1 {
		limits = append(limits, sluice.Limit{Quota: 1000, Kind: sluice.Daily, Unit: unit})
	}
	g := newGuard(t, sluice.Config{Limits: limits})
	used := func() (used, open []int) {
		for _, l := range g.Stats().Limits {
			used, open = append(used, l.Used), append(open, l.Open)
		}
		return used, open
	}
	var stale context.Context
	require.NoError(t, do(t.Context(), g, sluice.Call{Cost: 2, Units: sluice.Units{InputTokens: 10, OutputTokens: 200, Points: 7}}, func(ctx context.Context) error {
		_, open := used()
		assert.Equal(t, []int{0, 10, 200, 210, 7}, open)
		sluice.Correct(ctx, sluice.Units{InputTokens: 500, Points: 9})
		sluice.Correct(ctx, sluice.Units{InputTokens: 30, OutputTokens: 5})
		stale = ctx
		return nil
	}))
	sluice.Correct(stale, output(900))
	sluice.Correct(t.Context(), output(900))
	require.NoError(t, g.Wait(t.Context(), sluice.Call{Units: sluice.Units{Points: 4}}))
	spent, open := used()
	assert.Equal(t, [][]int{{3, 30, 5, 35, 4}, {0, 0, 0, 0, 0}}, [][]int{spent, open})
}

func TestAWaiterCountsOnARefundAndGetsItAtOnce(t *testing.T) {
	forEachKind(t, func(t *testing.T, kind sluice.Kind) {
		g, began := newGuard(t, thousandTokens(kind)), time.Now()
		costsAfter(t, g, estimate(900), time.Second, 50)
		assert.Equal(t, 100*time.Millisecond, errorOf(t, do(t.Context(), g, hurried(900), succeed)).RetryAfter)
		patient := sluice.Call{Units: output(900), MaxWait: 2 * time.Second}
		require.NoError(t, do(t.Context(), g, patient, succeed))
		require.Error(t, do(t.Context(), g, patient, succeed))
		assert.Equal(t, time.Second, time.Since(began), "with no estimate open, the wait is certain")
	})
}

func TestAWaiterForADailyRefundIsRefusedWhenNoneComes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, began := newGuard(t, thousandTokens(sluice.Daily)), time.Now()
		costsAfter(t, g, estimate(900), time.Second, 900)
		e := errorOf(t, do(t.Context(), g, estimate(900), succeed))
		assert.ErrorIs(t, e, sluice.ErrExhausted)
		assert.Equal(t, []time.Duration{time.Second, 24*time.Hour - time.Second}, []time.Duration{time.Since(began), e.RetryAfter})
	})
}

func TestALateRefundIsNoFreshQuota(t *testing.T) {
	forEachKind(t, func(t *testing.T, kind sluice.Kind) {
		const month = 32 * 24 * time.Hour
		g := newGuard(t, thousandTokens(kind))
		costsAfter(t, g, estimate(900), month+time.Millisecond, 0)
		time.Sleep(month)
		require.NoError(t, do(t.Context(), g, hurried(1000), succeed))
		passTime(time.Millisecond)
		assert.Zero(t, left(g))
	})
}

func TestADebtHoldsUpEvenACallWithNoEstimate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := thousandTokens(sluice.Bucket)
		config.MaxWait = time.Hour
		g := newGuard(t, config)
		require.NoError(t, do(t.Context(), g, sluice.Call{}, costs(2999)))
		assert.Equal(t, 2*time.Minute, timeToLeave(t, g, sluice.Call{}))
	})
}

func TestWhichFailuresGetTheirUnitsBack(t *testing.T) {
	mark := func(v sluice.Verdict) error { return sluice.Mark(errDown, v) }
	closed := newGuard(t, sluice.Config{})
	require.NoError(t, closed.Close())
	for name, c := range map[string]struct {
		fn   func(context.Context) error
		used int
	}{
		"throttled":             {failWith(sluice.Throttled(nil, 0)), 0},
		"exhausted":             {failWith(mark(sluice.Verdict{Class: sluice.ClassExhausted})), 0},
		"unauthorized":          {failWith(sluice.ErrUnauthorized), 0},
		"permanent":             {failWith(sluice.Permanent(errDown)), 0},
		"not applied":           {failWith(mark(sluice.Verdict{NotApplied: true})), 0},
		"not sent":              {failWith(sluice.NotSent(errDown)), 0},
		"refused by a guard":    {func(ctx context.Context) error { return closed.Wait(ctx, sluice.Call{}) }, 0},
		"unknown":               {failWith(errDown), 900},
		"not found":             {failWith(sluice.ErrNotFound), 900},
		"permanent, but kept":   {failWith(mark(sluice.Verdict{Class: sluice.ClassPermanent, KeepUnits: true})), 900},
		"corrected and refused": {func(ctx context.Context) error { _ = costs(40)(ctx); return sluice.Permanent(errDown) }, 40},
		"a panic":               {func(context.Context) error { panic("no") }, 900},
	} {
		g := newGuard(t, thousandTokens(sluice.Daily))
		func() {
			defer func() { _ = recover() }()
			assert.Error(t, do(t.Context(), g, estimate(900), c.fn), name)
		}()
		l := g.Stats().Limits[0]
		assert.Equal(t, []int{c.used, 0}, []int{l.Used, l.Open}, name)
	}
}

func TestBadUnitsAreNamed(t *testing.T) {
	events := new(sluicetest.Recorder)
	config := thousandTokens(sluice.Sliding)
	config.Partition.Instances, config.OnEvent = 2, events.OnEvent
	g := newGuard(t, config)
	assert.EqualError(t, do(t.Context(), g, sluice.Call{Units: sluice.Units{InputTokens: 1, OutputTokens: 500}}, succeed),
		`sluice: invalid (limit "tokens"): the estimate is 501 tokens, but this instance's share is 500`)
	assert.Equal(t, sluice.ReasonInvalid, errorOf(t, do(t.Context(), g, sluice.Call{Units: sluice.Units{InputTokens: math.MaxInt, OutputTokens: math.MaxInt}}, succeed)).Reason)
	assert.ErrorContains(t, do(t.Context(), g, sluice.Call{Units: sluice.Units{Points: -1}}, succeed), "Call.Units")
	require.NoError(t, do(t.Context(), g, sluice.Call{Units: sluice.Units{OutputTokens: 70, Points: math.MaxInt}}, costs(-1)))
	assert.EqualValues(t, 70, g.Stats().Limits[0].Spent)
	assert.Contains(t, faultText(events), "must not be negative")

	s := g.Settings()
	s.Limits[0].Unit = sluice.Points
	assert.ErrorContains(t, g.Update(s), `limit "tokens" changes its Unit`)
	for want, l := range map[string]sluice.Limit{
		"which is no Unit":    {Quota: 1, Per: time.Second, Unit: 9},
		"counts calls":        {Quota: 9, Kind: sluice.Concurrent, Unit: sluice.Tokens},
		"has no window":       {Quota: 9, Kind: sluice.Concurrent, Per: time.Second},
		"is not paced":        {Quota: 9, Kind: sluice.Concurrent, Burst: 2},
		"too little to split": {Quota: 1, Kind: sluice.Concurrent},
	} {
		_, err := sluice.New(sluice.Config{Limits: []sluice.Limit{l}, Partition: sluice.Partition{Instances: 2}})
		assert.ErrorContains(t, err, want)
	}
}

func TestBurstDefaultsToAQuarterOfTheTokens(t *testing.T) {
	g := newGuard(t, sluice.Config{Limits: []sluice.Limit{{Quota: 1000, Per: time.Minute, Unit: sluice.Points}}})
	assert.Equal(t, 250, g.Settings().Limits[0].Burst)
}

func TestACorrectionReachesOnlyItsOwnGuardKeyAndAccount(t *testing.T) {
	limits := thousandTokens(sluice.Daily).Limits
	limits[0].By = sluice.ByAccount
	outer := newGuard(t, thousandTokens(sluice.Daily))
	g := newGuard(t, sluice.Config{Keys: []sluice.Key{{Name: "a", Limits: limits}, {Name: "b", Limits: limits}}})
	require.NoError(t, do(t.Context(), outer, estimate(1), func(ctx context.Context) error {
		for range 2 {
			require.NoError(t, do(ctx, g, sluice.Call{Account: "x", Units: output(5)}, costs(1000)))
		}
		return nil
	}))
	assert.ErrorIs(t, do(t.Context(), g, sluice.Call{Account: "x"}, succeed), sluice.ErrExhausted)
	assert.NoError(t, do(t.Context(), g, sluice.Call{Account: "y"}, succeed))
	assert.Equal(t, 999, left(outer))
}

func TestADailyBudgetOfTokensSurvivesARestartAndACrash(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		open := func(store *sluicetest.Store, unit sluice.Unit) *sluice.Guard {
			config := thousandTokens(sluice.Daily)
			config.Store, config.Limits[0].Unit = store, unit
			return newGuard(t, config)
		}
		store := slowStore(10 * time.Millisecond)
		g := open(store, sluice.Tokens)
		require.NoError(t, do(t.Context(), g, estimate(900), costs(50)))
		require.NoError(t, do(t.Context(), g, estimate(10), func(ctx context.Context) error {
			time.Sleep(time.Millisecond) // into the write that renews the lease
			return costs(600)(ctx)
		}))
		passTime(time.Second)
		assert.InDelta(t, 345, left(open(store.Crash(), sluice.Tokens)), 5)
		require.NoError(t, g.Close())
		assert.Equal(t, 350, left(open(store.Crash(), sluice.Tokens)))
		assert.Equal(t, 1000, left(open(store.Crash(), sluice.Requests)), "a record in another unit")
	})
}

func TestAReportedBudgetOfPointsIsSpentByEstimates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: []sluice.Limit{{Quota: 1e6, Kind: sluice.Daily, Unit: sluice.Points}}})
		call := sluice.Call{Units: sluice.Units{Points: 40}, Priority: sluice.Critical}
		g.Observe(t.Context(), call, sluice.Allowance{Unit: sluice.Points, Quota: 5000, Remaining: 130, Reset: time.Hour})
		require.Error(t, do(t.Context(), g, call, failWith(sluice.Permanent(errDown))))
		assert.Equal(t, 3, allowedNow(g, call))
		assert.Equal(t, 10, allowedNow(g, sluice.Call{Units: sluice.Units{Points: 1}, Priority: sluice.Critical}))
		g.Observe(t.Context(), call, sluice.Allowance{Unit: sluice.Points, Quota: 5000, Refill: 10})
		assert.Equal(t, 4*time.Second, timeToLeave(t, g, call))
	})
}

func TestAThrottleUnderALimitOnTokensFindsTheRealRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := sluicetest.NewProvider(sluicetest.ProviderConfig{Limits: []sluice.Limit{{Quota: 5000, Per: time.Second}}})
		g := newGuard(t, sluice.Config{Limits: []sluice.Limit{{Quota: 20_000, Per: time.Second, Unit: sluice.Tokens}}})
		defer flood(8, func(ctx context.Context) error {
			return do(ctx, g, estimate(2000), func(ctx context.Context) error {
				if err := p.Call(ctx, sluice.Call{Cost: 250}); err != nil {
					return sluice.Throttled(err, 0)
				}
				return costs(250)(ctx)
			})
		})()
		time.Sleep(20 * time.Second)
		before := p.Stats()
		time.Sleep(time.Minute)
		after := p.Stats()
		t.Logf("%d served, %d throttled", after.Served-before.Served, after.Throttled-before.Throttled)
		assert.Greater(t, after.Served-before.Served, 900)
		assert.Less(t, after.Throttled-before.Throttled, 60)
	})
}

func TestABatchIsChargedTheSumOfItsKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := thousandTokens(sluice.Sliding)
		config.Limits, config.MaxWait = append(config.Limits, perSecond(1)...), time.Hour
		g, o := newGuard(t, config), &origin{}
		c := openCache(t, g, intCacheConfig{TTL: time.Hour, LoadMany: o.loadMany, CallFor: estimate})
		read := func(keys ...int) error { _, err := c.GetMany(t.Context(), keys); return err }
		require.NoError(t, read(10, 20))
		synctest.Wait()
		assert.EqualValues(t, 30, g.Stats().Limits[0].Spent)

		first := startGet(t.Context(), c, 100)
		assert.NoError(t, read(200, 300, 400, 700))
		first.wait()
		assert.Equal(t, [][]int{{10, 20}, {100, 200, 300}, {400}, {700}}, o.sent(), "keys that join late go if there is room, and no batch is over the share")

		var failed sluice.KeyErrors[int]
		require.ErrorAs(t, read(1, 1001, 2), &failed)
		assert.Len(t, failed, 1)
		assert.ErrorContains(t, failed[1001], "the estimate is 1001 tokens")
		synctest.Wait()
		assert.EqualValues(t, 1733, g.Stats().Limits[0].Spent)
	})
}

func TestABatchTakesTheKeysThatTheDayHasRoomFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := (&origin{}).cache(t, newGuard(t, thousandTokens(sluice.Daily)), intCacheConfig{Call: estimate(300), MaxBatch: 10})
		found, err := c.GetMany(t.Context(), keysUpTo(6))
		assert.ErrorIs(t, err, sluice.ErrExhausted)
		assert.Len(t, found, 3)
	})
}

func TestKeysThatDoNotFitAnUrgentBatchKeepTheirPriority(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, began := newGuard(t, thousandTokens(sluice.Bucket)), time.Now()
		c := (&origin{}).cache(t, g, intCacheConfig{Call: estimate(100), MaxBatch: 10})
		require.NoError(t, do(t.Context(), g, estimate(1000), succeed))
		for key := range 6 {
			defer startGet(sluice.WithPriority(t.Context(), sluice.Background), c, key).wait()
		}
		defer startGet(sluice.WithPriority(t.Context(), sluice.Critical), c, 9).wait()
		require.NoError(t, do(t.Context(), g, estimate(100), succeed))
		assert.Equal(t, 12*time.Second, time.Since(began))
	})
}

func TestALoadIsCorrectedAndItsRetryPaysForTheKeysLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := thousandTokens(sluice.Daily)
		config.Retry.Attempts = 2
		g := newGuard(t, config)
		var open []int
		c := openCache(t, g, intCacheConfig{TTL: time.Hour, Call: estimate(100), LoadMany: func(ctx context.Context, keys []int) (map[int]int, error) {
			if open = append(open, g.Stats().Limits[0].Open); len(keys) == 3 {
				return map[int]int{0: 0, 1: 0}, sluice.KeyErrors[int]{2: sluice.Throttled(nil, 0)}
			}
			return map[int]int{2: 0}, costs(7)(ctx)
		}})
		_, err := c.GetMany(t.Context(), keysUpTo(3))
		require.NoError(t, err)
		synctest.Wait()
		assert.Equal(t, []int{300, 100}, open)
		assert.Equal(t, 307, g.Stats().Limits[0].Used)
	})
}

// The provider counts each call's actual cost when it arrives.
func TestNoActualCostsExceedTheQuota(t *testing.T) {
	for _, kind := range countedKinds {
		for seed := range uint64(*seeds / 4) {
			cacheCase(t, fmt.Sprint(kind, seed), func(t *testing.T) {
				dice := rand.New(rand.NewPCG(seed, 1))
				instances, burst, per := 1+dice.IntN(3), 900+dice.IntN(2100), time.Minute
				limit := sluice.Limit{Quota: 3000, Kind: kind, Unit: sluice.Tokens, By: sluice.By(dice.IntN(2)), Per: per, Burst: burst}
				if kind.Calendar() { // the run crosses midnight, and ends within the month
					limit.Per, limit.Burst = 0, 0
					time.Sleep(24*time.Hour - 3*time.Minute)
				}
				model := limit
				if kind == sluice.Bucket {
					model.Burst++
				}
				p := sluicetest.NewProvider(sluicetest.ProviderConfig{Limits: []sluice.Limit{model}})
				var calls sync.WaitGroup
				for range instances {
					g := newGuard(t, sluice.Config{Limits: []sluice.Limit{limit}, Utilization: 1, Partition: sluice.Partition{Instances: instances}})
					for range 150 {
						most := 1 + dice.IntN(900/instances)
						actual := 1 + dice.IntN(1+dice.IntN(most))
						interim, start, open := actual+dice.IntN(most-actual+1), dice.IntN(4)*100+dice.IntN(60), dice.IntN(1+dice.IntN(90))
						call := sluice.Call{Account: fmt.Sprint(dice.IntN(2)), Units: output(most), Priority: sluice.Priority(dice.IntN(3) - 1)}
						calls.Go(func() {
							time.Sleep(time.Duration(start) * time.Second)
							_ = do(t.Context(), g, call, func(ctx context.Context) error {
								assert.NoError(t, p.Call(ctx, sluice.Call{Account: call.Account, Units: output(actual)}))
								for _, n := range []int{interim, actual} {
									time.Sleep(time.Duration(open) * time.Second / 2)
									sluice.Correct(ctx, output(n))
								}
								return nil
							})
						})
					}
				}
				calls.Wait()
				assert.Greater(t, p.Stats().Units.OutputTokens, 2500, "too little was sent to show anything")
			})
		}
	}
}
