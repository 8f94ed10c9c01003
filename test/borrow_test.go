package test

import (
	"context"
	"flag"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/fakerelay"
)

var all = flag.Bool("all", false, "run the long simulations")

const halfSecond = 500 * time.Millisecond

func TestBorrowingUsesTheQuota(t *testing.T) {
	type load = func(time.Duration) (int, sluice.Call)
	app, shops := perSecond(100), []sluice.Limit{{Name: "shop", Quota: 30, Per: time.Second, By: sluice.ByAccount}}
	evenly := func(f *sharingFleet) load { return f.evenly }
	onOne := func(*sharingFleet) load { return on(0, sluice.Call{}) }
	moving := func(f *sharingFleet) load { return f.movingHotSpot }
	ownShop := func(f *sharingFleet) load {
		return func(time.Duration) (int, sluice.Call) {
			i := f.random.IntN(5)
			return i, sluice.Call{Account: fmt.Sprint("shop ", i)}
		}
	}
	span := 22 * time.Second
	if *all {
		span = 110 * time.Second
	}
	for _, row := range []struct {
		name         string
		limits       []sluice.Limit
		weather      fakerelay.Weather
		load         func(*sharingFleet) load
		quota, least float64
	}{
		{"even", app, fakerelay.Calm, evenly, 100, 93},
		{"all on one", app, fakerelay.Calm, onOne, 100, 90},
		{"a moving hot spot", app, fakerelay.Calm, moving, 100, 85},
		{"a moving hot spot in a storm", app, stormy, moving, 100, 50},
		{"each shop on its own", shops, fakerelay.Calm, ownShop, 150, 80},
		{"even, the relay cut", app, fakerelay.Weather{Lost: 1}, evenly, 100, 0},
		{"all on one, the relay cut", app, fakerelay.Weather{Lost: 1}, onOne, 100, 0},
		{"a moving hot spot, the relay cut", app, fakerelay.Weather{Lost: 1}, moving, 100, 0},
	} {
		t.Run(row.name, func(t *testing.T) {
			measure := func(borrow bool) (used, messages float64) {
				synctest.Test(t, func(t *testing.T) {
					f := newSharingFleet(t, 5, row.weather, sluice.Config{Limits: row.limits, MaxWait: halfSecond})
					f.startAll(func(c *sluice.Config) { c.Partition.Borrow = borrow })
					messages = float64(f.messagesDuring(func() { used = 100 * f.offer(200, span, row.load(f)) / row.quota })) / span.Seconds()
					f.assertNoThrottle()
				})
				return used, messages
			}
			used, messages := measure(true)
			t.Logf("%.1f%% used, with %.0f messages a second", used, messages)
			assert.GreaterOrEqual(t, used, row.least)
			if row.least == 0 || *all {
				static, _ := measure(false)
				t.Logf("%.1f%% without Borrow", static)
				assert.GreaterOrEqual(t, used, static-0.5)
			}
		})
	}
}

func TestBorrowingServesEveryPacedLimit(t *testing.T) {
	limit := func(l sluice.Limit) sluice.Config {
		l.Name = "app"
		return sluice.Config{Limits: []sluice.Limit{l}}
	}
	tokens := func(l sluice.Limit) sluice.Config { l.Unit = sluice.Tokens; return limit(l) }
	shop := sluice.Limit{Name: "shop", Quota: 60, Per: time.Second, By: sluice.ByAccount | sluice.ByEndpoint}
	var ranks atomic.Int64
	for _, row := range []struct {
		name      string
		config    sluice.Config
		change    func(*sluice.Config)
		slowest   time.Duration // of the relay
		costs     []int
		perSecond float64 // the quota
		least     float64
	}{
		{name: "a burst", config: limit(sluice.Limit{Quota: 100, Per: time.Second, Burst: 50}), perSecond: 100, least: 90},
		{name: "fixed", config: limit(sluice.Limit{Quota: 100, Per: time.Second, Kind: sluice.Fixed}), perSecond: 100, least: 85},
		{name: "a bucket", config: limit(sluice.Limit{Quota: 100, Per: time.Second, Kind: sluice.Bucket, Burst: 20}), perSecond: 100, least: 90},
		{name: "a bucket of one call each", config: limit(sluice.Limit{Quota: 100, Per: time.Second, Kind: sluice.Bucket, Burst: 5}), perSecond: 100, least: 70},
		{name: "slow", config: limit(sluice.Limit{Quota: 60, Per: time.Minute}), perSecond: 1, least: 88},
		{name: "fast", config: limit(sluice.Limit{Quota: 10_000, Per: time.Second}), perSecond: 10_000, least: 88},
		{name: "costly", config: limit(sluice.Limit{Quota: 100, Per: time.Second}), costs: []int{5}, perSecond: 100, least: 88},
		{name: "mixed costs", config: limit(sluice.Limit{Quota: 200, Per: time.Second, Burst: 50}), costs: []int{1, 1, 2, 3, 8}, perSecond: 200, least: 70},
		{name: "tokens", config: tokens(sluice.Limit{Quota: 100_000, Per: time.Second}), costs: []int{300, 500, 900, 2000}, perSecond: 100_000, least: 75},
		{name: "tokens in a bucket", config: tokens(sluice.Limit{Quota: 300_000, Per: time.Minute, Kind: sluice.Bucket, Burst: 15_000}), costs: []int{300, 500, 900, 2000}, perSecond: 5000, least: 75},
		{name: "two limits", config: sluice.Config{Limits: append(perSecond(100), shop)}, perSecond: 60, least: 85},
		{name: "two slow limits", config: sluice.Config{Limits: []sluice.Limit{{Name: "a", Quota: 50, Per: 10 * time.Second}, {Name: "b", Quota: 35, Per: 5 * time.Second}}}, perSecond: 5, least: 80},
		{name: "app keys", config: sluice.Config{Keys: []sluice.Key{{Name: "a", Limits: perSecond(50)}, {Name: "b", Limits: perSecond(50)}}}, perSecond: 100, least: 88},
		{name: "a store", config: sluice.Config{Limits: perSecond(100)}, change: withFreshStore, perSecond: 100, least: 90},
		{name: "a store and a long window", config: limit(sluice.Limit{Quota: 12_000, Per: 2 * time.Minute}), change: withFreshStore, perSecond: 100, least: 88},
		{name: "a slow relay", config: sluice.Config{Limits: perSecond(100)}, slowest: 60 * time.Millisecond, perSecond: 100, least: 60},
		{name: "discovered, with ranks", config: sluice.Config{Limits: perSecond(102)}, perSecond: 102, least: 90, change: func(c *sluice.Config) {
			rank := int(ranks.Add(1))
			c.Partition.Instances, c.Partition.Settle = 1, time.Second
			c.Partition.Discover = func(context.Context) (sluice.Fleet, error) { return sluice.Fleet{Size: 5, Rank: rank}, nil }
		}},
	} {
		t.Run(row.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				weather := fakerelay.Calm
				if row.slowest > 0 {
					weather.Fastest, weather.Slowest = row.slowest/2, row.slowest
				}
				f := newSharingFleet(t, 5, weather, row.config)
				if row.change != nil {
					f.startAll(row.change)
				} else {
					f.startAll()
				}
				var calls atomic.Int64
				defer flood(8, func(ctx context.Context) error {
					call := sluice.Call{Account: "shop \xff", Endpoint: "orders"}
					if row.costs != nil {
						call.Cost = row.costs[int(calls.Add(1))%len(row.costs)]
						call.Units.InputTokens = call.Cost
					}
					return send(ctx, f.guards[0], f.provider, call)
				})()
				span := time.Duration(max(400/row.perSecond, 1) * float64(time.Second))
				if row.costs != nil {
					span = 20 * time.Second
				}
				time.Sleep(max(time.Second, span/4))
				before := f.provider.Stats().Units
				time.Sleep(span)
				used := 100 * float64(f.provider.Stats().Units-before) / span.Seconds() / row.perSecond
				t.Logf("%.1f%% used", used)
				assert.GreaterOrEqual(t, used, row.least)
				f.assertNoThrottle()
			})
		})
	}
}

// inSharingFleet runs a test on five instances that share 100 a second.
func inSharingFleet(t *testing.T, test func(*testing.T, *sharingFleet)) {
	synctest.Test(t, func(t *testing.T) {
		f := newSharingFleet(t, 5, fakerelay.Calm, sluice.Config{Limits: perSecond(100), MaxWait: halfSecond}).startAll()
		test(t, f)
		f.assertNoThrottle()
	})
}

func (f *sharingFleet) flood(instance, callers int, call sluice.Call) (stop func()) {
	return flood(callers, func(ctx context.Context) error { return send(ctx, f.guards[instance], f.provider, call) })
}

func TestBorrowNeedsARelay(t *testing.T) {
	_, err := sluice.New(sluice.Config{Partition: sluice.Partition{Instances: 2, Borrow: true}})
	assert.ErrorContains(t, err, "no Partition.Relay")
}

func TestCallsWithinTheShareSendNothingAndWaitForNothing(t *testing.T) {
	inSharingFleet(t, func(t *testing.T, f *sharingFleet) {
		for i := range 500 {
			began := time.Now()
			require.NoError(t, send(t.Context(), f.guards[i%5], f.provider, sluice.Call{}))
			require.Zero(t, time.Since(began))
			time.Sleep(11 * time.Millisecond)
		}
		time.Sleep(time.Hour)
		assert.Empty(t, f.network.Published())
	})
}

func TestAFleetFallsSilentAfterItsLoad(t *testing.T) {
	inSharingFleet(t, func(t *testing.T, f *sharingFleet) {
		f.offer(200, 2*time.Second, on(0, sluice.Call{}))
		time.Sleep(time.Second)
		assert.Zero(t, f.messagesDuring(func() { time.Sleep(time.Hour) }))
	})
}

func TestAFleetThatIsBusyEverywhereBacksOff(t *testing.T) {
	inSharingFleet(t, func(t *testing.T, f *sharingFleet) {
		f.offer(200, 5*time.Second, f.evenly)
		for i := range f.guards {
			defer f.flood(i, 4, sluice.Call{})()
		}
		time.Sleep(5 * time.Second)
		assert.LessOrEqual(t, f.messagesDuring(func() { time.Sleep(4 * time.Second) }), 4*25)
	})
}

func TestBorrowingDoesNoHarmJustUnderTheQuota(t *testing.T) {
	for _, offered := range []float64{80, 92} {
		var served [2]float64
		for i, borrow := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				f := newSharingFleet(t, 5, fakerelay.Calm, sluice.Config{Limits: perSecond(100), MaxWait: halfSecond})
				f.startAll(func(c *sluice.Config) { c.Partition.Borrow = borrow })
				served[i] = f.offer(offered, 10*time.Second, f.evenly)
			})
		}
		assert.GreaterOrEqual(t, served[1], served[0]-1, "of %v a second", offered)
	}
}

func TestOneCallerReachesTheWholeQuota(t *testing.T) {
	inSharingFleet(t, func(t *testing.T, f *sharingFleet) {
		defer f.flood(0, 1, sluice.Call{})()
		time.Sleep(3 * time.Second)
		before := f.provider.Stats().Served
		time.Sleep(2 * time.Second)
		assert.GreaterOrEqual(t, f.provider.Stats().Served-before, 180)
	})
}

func TestAllowBorrowsForItsNextCalls(t *testing.T) {
	inSharingFleet(t, func(t *testing.T, f *sharingFleet) {
		var allowed timeline
		for range 2500 {
			if ok, _ := f.guards[0].Allow(sluice.Call{}); ok {
				allowed.mark()
			}
			time.Sleep(2 * time.Millisecond)
		}
		assert.GreaterOrEqual(t, len(allowed.all()), 5*85)
		assert.LessOrEqual(t, allowed.peak(time.Second), 100)
	})
}

// A loan that is only hoped for is always about to come, so a queue that went by it would spin.
func TestRetryAfterDoesNotCountOnLoans(t *testing.T) {
	inSharingFleet(t, func(t *testing.T, f *sharingFleet) {
		var waiters sync.WaitGroup
		defer waiters.Wait()
		for range 12 {
			waiters.Go(func() { _ = f.guards[0].Wait(t.Context(), sluice.Call{}) })
			synctest.Wait()
			ok, retryAfter := f.guards[0].Allow(sluice.Call{})
			require.False(t, ok)
			require.GreaterOrEqual(t, retryAfter, 50*time.Millisecond, "one interval of its own share")
		}
	})
}

// inHourlyFleet runs a test on five instances that may each spend an hour's 100 calls at once.
func inHourlyFleet(t *testing.T, maxInFlight int, test func(*testing.T, *sharingFleet)) {
	synctest.Test(t, func(t *testing.T) {
		limits := []sluice.Limit{{Name: "hour", Quota: 500, Burst: 500, Per: time.Hour}}
		f := newSharingFleet(t, 5, fakerelay.Calm, sluice.Config{Limits: limits, MaxInFlight: maxInFlight, MaxWait: 10 * time.Minute}).startAll()
		test(t, f)
		f.assertNoThrottle()
	})
}

func TestRetryAfterIsLongWhenEveryShareIsSpent(t *testing.T) {
	inHourlyFleet(t, 0, func(t *testing.T, f *sharingFleet) {
		for _, g := range f.guards {
			f.spend(g, 100, sluice.Call{})
		}
		began := time.Now()
		assert.Greater(t, errorOf(t, f.guards[0].Wait(t.Context(), sluice.Call{})).RetryAfter, 59*time.Minute)
		assert.Less(t, time.Since(began), 100*time.Millisecond, "once the peers have answered")
	})
}

func TestABurstIsLentOnlyToCallsThatWillUseIt(t *testing.T) {
	type row struct {
		maxInFlight, served int
		load                func(*testing.T, *sharingFleet)
	}
	allowEvery := func(gap time.Duration) func(*testing.T, *sharingFleet) {
		return func(_ *testing.T, f *sharingFleet) {
			for range 1000 {
				f.guards[0].Allow(sluice.Call{})
				time.Sleep(gap)
			}
		}
	}
	for name, row := range map[string]row{
		"a rare Allow":     {0, 100, allowEvery(200 * time.Millisecond)},
		"a frequent Allow": {0, 450, allowEvery(5 * time.Millisecond)},
		"one caller": {0, 400, func(_ *testing.T, f *sharingFleet) {
			for range 400 {
				f.spend(f.guards[0], 1, sluice.Call{})
				time.Sleep(20 * time.Millisecond)
			}
		}},
		"a backlog with one slot": {1, 400, func(t *testing.T, f *sharingFleet) {
			var calls sync.WaitGroup
			for range 400 {
				calls.Go(func() {
					_ = do(t.Context(), f.guards[0], sluice.Call{}, func(context.Context) error { time.Sleep(200 * time.Millisecond); return nil })
				})
			}
			calls.Wait()
		}},
	} {
		inHourlyFleet(t, row.maxInFlight, func(t *testing.T, f *sharingFleet) {
			row.load(t, f)
			time.Sleep(5 * time.Second)
			_, _, wasted := f.traded()
			assert.Less(t, int(wasted), 40, name)
			assert.GreaterOrEqual(t, int(f.guards[0].Stats().Admitted), row.served, name)
		})
	}
}

func TestALendersOwnCallsAreServedInTime(t *testing.T) {
	inSharingFleet(t, func(t *testing.T, f *sharingFleet) {
		ok, _ := f.guards[1].Allow(sluice.Call{})
		require.True(t, ok)
		defer f.flood(0, 16, sluice.Call{})()
		for range 20 {
			time.Sleep(230 * time.Millisecond)
			ok, _ := f.guards[1].Allow(sluice.Call{})
			require.True(t, ok, "Allow cannot wait for a loan to end")
			began := time.Now()
			require.NoError(t, send(t.Context(), f.guards[2], f.provider, sluice.Call{}))
			require.Less(t, time.Since(began), 250*time.Millisecond)
		}
		assert.Zero(t, f.guards[1].Stats().Limits[0].Lent)
		assert.Greater(t, f.guards[2].Stats().Limits[0].Lent, uint64(40))
	})
}

func TestOnlyAHigherPriorityBorrowsFromWaiters(t *testing.T) {
	for _, row := range []struct {
		priority    sluice.Priority
		least, most int
	}{{sluice.Background, 0, 20}, {sluice.Normal, 18, 20}, {sluice.Critical, 80, 100}} {
		inSharingFleet(t, func(t *testing.T, f *sharingFleet) {
			for i := 1; i < 5; i++ {
				defer f.flood(i, 4, sluice.Call{MaxWait: time.Minute})()
			}
			time.Sleep(time.Second)
			defer f.flood(0, 16, sluice.Call{Priority: row.priority, MaxWait: time.Minute})()
			time.Sleep(3 * time.Second)
			before := f.guards[0].Stats().Admitted
			time.Sleep(2 * time.Second)
			perSecond := int(f.guards[0].Stats().Admitted-before) / 2
			assert.GreaterOrEqual(t, perSecond, row.least, row.priority)
			assert.LessOrEqual(t, perSecond, row.most, row.priority)
		})
	}
}

func TestOneCriticalCallDoesNotBorrowForThoseBehindIt(t *testing.T) {
	inSharingFleet(t, func(t *testing.T, f *sharingFleet) {
		for i := range f.guards {
			defer f.flood(i, 16, sluice.Call{MaxWait: time.Minute})()
		}
		f.offer(5, 5*time.Second, on(0, sluice.Call{Priority: sluice.Critical}))
		assert.LessOrEqual(t, f.guards[0].Stats().Limits[0].Borrowed, uint64(25))
	})
}

func TestWhatCannotBeLentKeepsItsShare(t *testing.T) {
	for name, l := range map[string]sluice.Limit{
		"a share below one call": {Name: "app", Quota: 3, Per: time.Second},
		"a burst below one call": {Name: "app", Quota: 100, Per: time.Second, Kind: sluice.Bucket, Burst: 2},
		"open calls":             {Name: "app", Quota: 5, Kind: sluice.Concurrent},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := newSharingFleet(t, 5, fakerelay.Calm, sluice.Config{Limits: []sluice.Limit{l}})
			f.startAll(func(c *sluice.Config) { c.Partition.Rank = len(f.guards) + 1 })
			stop := flood(4, func(ctx context.Context) error {
				return do(ctx, f.guards[0], sluice.Call{}, func(context.Context) error { time.Sleep(time.Millisecond); return nil })
			})
			time.Sleep(2 * time.Second)
			stop()
			assert.NotZero(t, f.guards[0].Stats().Admitted, name)
			assert.Empty(t, f.network.Published(), name)
		})
	}
}

func TestBorrowedTokensAreNotRefundedAndTopUpsArePaid(t *testing.T) {
	for name, row := range map[string]struct{ estimate, actual int }{"a refund": {400, 100}, "a top-up": {100, 400}, "no estimate": {0, 100}} {
		synctest.Test(t, func(t *testing.T) {
			limits := []sluice.Limit{{Name: "app", Quota: 20_000, Per: time.Second, Unit: sluice.Tokens, Burst: 2000}}
			f := newSharingFleet(t, 5, fakerelay.Calm, sluice.Config{Limits: limits}).startAll()
			stop := flood(8, func(ctx context.Context) error {
				return do(ctx, f.guards[0], sluice.Call{Cost: row.actual, Units: sluice.Units{OutputTokens: row.estimate}}, func(ctx context.Context) error {
					sluice.Correct(ctx, sluice.Units{OutputTokens: row.actual})
					return nil
				})
			})
			time.Sleep(4 * time.Second)
			stop()
			l := f.guards[0].Stats().Limits[0]
			own := l.Spent - min(l.Spent, l.Borrowed-l.Wasted)
			assert.LessOrEqual(t, float64(own), 4*l.Rate+3000, "%s: the instance paid the rest from its own share", name)
			assert.GreaterOrEqual(t, float64(l.Spent), 4*l.Rate*0.95, name)
		})
	}
}

func TestACallThatWasNotSentDoesNotRefundALoanToTheBorrower(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newSharingFleet(t, 5, fakerelay.Calm, sluice.Config{Limits: []sluice.Limit{{Name: "app", Quota: 100, Per: time.Second, Burst: 100}}}).startAll()
		var calls atomic.Int64
		stop := flood(8, func(ctx context.Context) error {
			return do(ctx, f.guards[0], sluice.Call{}, func(context.Context) error {
				if calls.Add(1)%2 == 0 {
					return sluice.NotSent(errDown)
				}
				return nil
			})
		})
		time.Sleep(3 * time.Second)
		stop()
		l := f.guards[0].Stats().Limits[0]
		assert.LessOrEqual(t, uint64(calls.Load())-(l.Borrowed-l.Wasted), uint64(2*(3*19+20)), "half of the calls that it paid for itself are refunded")
	})
}

func TestAThrottledInstanceStopsBorrowing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newSharingFleet(t, 5, fakerelay.Calm, sluice.Config{Limits: perSecond(100)}).startAll()
		f.provider.SetQuota("app", 50)
		defer f.flood(0, 8, sluice.Call{})()
		time.Sleep(3 * time.Second)
		borrowed, throttled := f.guards[0].Stats().Limits[0].Borrowed, f.provider.Stats().Throttled
		require.NotZero(t, throttled)
		time.Sleep(5 * time.Second)
		assert.Equal(t, borrowed, f.guards[0].Stats().Limits[0].Borrowed)
		assert.Equal(t, throttled, f.provider.Stats().Throttled)
	})
}

func TestLoansAreCounted(t *testing.T) {
	inSharingFleet(t, func(t *testing.T, f *sharingFleet) {
		f.offer(60, 5*time.Second, on(0, sluice.Call{}))
		time.Sleep(5 * time.Second)
		lent, borrowed, wasted := f.traded()
		assert.Equal(t, lent, borrowed, "no message was lost")
		assert.NotZero(t, wasted)
		own := uint64(f.provider.Stats().Served) - (borrowed - wasted)
		assert.InDelta(t, 60, own, 40, "the rest came from its own share")
		assert.Zero(t, f.guards[1].Stats().Limits[0].Spent)
		assert.Zero(t, f.guards[0].Stats().Fleet.Dropped)
	})
}

func TestAFleetInMidUpgradeKeepsItsQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newSharingFleet(t, 5, fakerelay.Calm, sluice.Config{Limits: perSecond(100)})
		f.startAll(func(c *sluice.Config) { c.Partition.Borrow = len(f.guards) < 3 })
		for _, busy := range []int{0, 3, 4} {
			defer f.flood(busy, 8, sluice.Call{})()
		}
		time.Sleep(5 * time.Second)
		assert.InDelta(t, 5*19, f.guards[3].Stats().Admitted, 2)
		assert.Greater(t, f.guards[0].Stats().Admitted, uint64(5*50))
		f.assertNoThrottle()
	})
}

func TestAnInstanceThatIsNoLongerCountedLendsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newSharingFleet(t, 1, fakerelay.Calm, sluice.Config{Limits: perSecond(100), MaxWait: halfSecond})
		leftAt := time.Now().Add(time.Minute)
		for range 2 {
			f.start(discovering(func() int {
				if time.Now().Before(leftAt) {
					return 3
				}
				return 2
			}))
		}
		f.start(discovering(func() int { return 3 }))
		time.Sleep(80 * time.Second)
		assert.InDelta(t, 93, f.offer(200, 5*time.Second, on(0, sluice.Call{})), 3)
		assert.Zero(t, f.guards[2].Stats().Limits[0].Lent)
		f.assertNoThrottle()
	})
}

func TestAPeerWithOtherLimitsLendsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newSharingFleet(t, 2, fakerelay.Calm, sluice.Config{Limits: perSecond(100)})
		f.start()
		other := f.start(func(c *sluice.Config) { c.Limits = perSecond(1000) })
		time.Sleep(2 * time.Second)
		assert.InDelta(t, 47.5, f.offer(200, 3*time.Second, on(0, sluice.Call{MaxWait: halfSecond})), 1)
		assert.InDelta(t, 10, other.Stats().Fleet.Dropped, 9, "counted, and not asked for ever")
	})
}

func TestMalformedAndReplayedMessagesAreDroppedAndCounted(t *testing.T) {
	inSharingFleet(t, func(t *testing.T, f *sharingFleet) {
		f.offer(200, time.Second, on(0, sluice.Call{}))
		time.Sleep(time.Second)
		lent, borrowed, _ := f.traded()
		outsider, heard := f.network.Port(), f.network.Published()
		for _, message := range append(heard, "", "{", `{"v":2,"from":1,"seq":1}`, `{"v":1,"from":1,"seq":1,"ask":{}}`) {
			outsider.Publish(`sluice/1/"default"/quota`, []byte(message))
		}
		time.Sleep(time.Second)
		lentAfter, borrowedAfter, _ := f.traded()
		assert.Equal(t, [2]uint64{lent, borrowed}, [2]uint64{lentAfter, borrowedAfter})
		var dropped int
		for _, g := range f.guards {
			dropped += int(g.Stats().Fleet.Dropped)
		}
		assert.GreaterOrEqual(t, dropped, len(heard)+4*5)
	})
}

func TestMessagesNameNoAccount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limits := []sluice.Limit{{Name: "shop", Quota: 100, Per: time.Second, By: sluice.ByAccount}}
		f := newSharingFleet(t, 2, fakerelay.Calm, sluice.Config{Limits: limits}).startAll()
		assert.Greater(t, f.offer(200, time.Second, on(0, sluice.Call{Account: "secret"})), 80.0)
		assert.NotContains(t, fmt.Sprint(f.network.Published()), "secret")
	})
}

func TestARelayThatMisbehavesLeavesTheStaticShare(t *testing.T) {
	for name, trouble := range map[string]func(hung chan struct{}){
		"panics": func(chan struct{}) { panic("relay") },
		"exits":  func(chan struct{}) { runtime.Goexit() },
		"hangs":  func(hung chan struct{}) { <-hung },
	} {
		inSharingFleet(t, func(t *testing.T, f *sharingFleet) {
			hung := make(chan struct{})
			defer close(hung)
			f.guards[0].Relay().(*fakerelay.Port).Trouble = func() { trouble(hung) }
			assert.InDelta(t, 19, f.offer(200, 3*time.Second, on(0, sluice.Call{})), 1, name)
			assert.Error(t, f.guards[0].Close(), name)
		})
	}
}

func TestCloseWaitsForTheLoansToEnd(t *testing.T) {
	inSharingFleet(t, func(t *testing.T, f *sharingFleet) {
		defer f.flood(0, 16, sluice.Call{})()
		time.Sleep(2 * time.Second)
		var restarts sync.WaitGroup
		for i := 1; i < 5; i++ {
			restarts.Go(func() { assert.NoError(t, f.guards[i].Close()) })
		}
		restarts.Wait()
		for range 4 {
			f.start()
		}
		for i := 5; i < 9; i++ {
			defer flood(2, func(ctx context.Context) error { return send(ctx, f.guards[i], f.provider, sluice.Call{}) })()
		}
		time.Sleep(2 * time.Second)
	})
}

// A directPort is a sluice.DirectRelay that notes whom it sends to.
type directPort struct {
	*fakerelay.Port
	addr string
	to   *sync.Map
}

func (p directPort) Addr() string { return p.addr }

func (p directPort) SendTo(addr, topic string, message []byte) {
	p.to.Store(addr, true)
	p.Publish(topic, message)
}

func TestADirectRelayIsToldWhomEachMessageIsFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var to sync.Map
		f := newSharingFleet(t, 2, fakerelay.Calm, sluice.Config{Limits: perSecond(100)})
		f.startAll(func(c *sluice.Config) {
			c.Partition.Relay = directPort{f.network.Port(), fmt.Sprint("host ", len(f.guards)), &to}
		})
		assert.Greater(t, f.offer(200, time.Second, on(0, sluice.Call{})), 80.0)
		var addrs []string
		to.Range(func(addr, _ any) bool { addrs = append(addrs, addr.(string)); return true })
		assert.ElementsMatch(t, []string{"", "host 0", "host 1"}, addrs)

		long := directPort{f.network.Port(), string(make([]byte, 257)), &to}
		_, err := sluice.New(sluice.Config{Partition: sluice.Partition{Relay: long, Borrow: true}})
		assert.ErrorContains(t, err, "Addr has 257 bytes")
	})
}
