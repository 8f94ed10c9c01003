package test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

func TestBorrowingUsesTheQuota(t *testing.T) {
	type load = func(time.Duration) (int, sluice.Call)
	app, shops := perSecond(100), []sluice.Limit{{Name: "shop", Quota: 30, Per: time.Second, By: sluice.ByAccount}}
	evenly := func(f *sharingFleet) load { return f.evenly }
	onOne := func(*sharingFleet) load { return onFirst(sluice.Call{}) }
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
		weather      sluicetest.Network
		load         func(*sharingFleet) load
		quota, least float64
	}{
		{"even", app, calm, evenly, 100, 93},
		{"all on one", app, calm, onOne, 100, 90},
		{"a moving hot spot", app, calm, moving, 100, 85},
		{"a moving hot spot in a storm", app, stormy, moving, 100, 50},
		{"each shop on its own", shops, calm, ownShop, 150, 80},
		{"even, the relay cut", app, sluicetest.Network{Lost: 1}, evenly, 100, 0},
		{"all on one, the relay cut", app, sluicetest.Network{Lost: 1}, onOne, 100, 0},
		{"a moving hot spot, the relay cut", app, sluicetest.Network{Lost: 1}, moving, 100, 0},
	} {
		t.Run(row.name, func(t *testing.T) {
			measure := func(borrow bool) (used, messages float64) {
				synctest.Test(t, func(t *testing.T) {
					f := newSharingFleet(t, 5, row.weather, sluice.Config{Limits: row.limits, MaxWait: briefWait})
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
				weather := calm
				if row.slowest > 0 {
					weather.Latency, weather.Jitter = row.slowest/2, row.slowest/2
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
				before := f.provider.Stats().Cost
				time.Sleep(span)
				used := 100 * float64(f.provider.Stats().Cost-before) / span.Seconds() / row.perSecond
				t.Logf("%.1f%% used", used)
				assert.GreaterOrEqual(t, used, row.least)
				f.assertNoThrottle()
			})
		})
	}
}

func TestBorrowingDoesNoHarmJustUnderTheQuota(t *testing.T) {
	for _, offered := range []float64{80, 92} {
		var served [2]float64
		for i, borrow := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				f := newSharingFleet(t, 5, calm, sluice.Config{Limits: perSecond(100), MaxWait: briefWait})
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
			assert.Less(t, len(f.network.messages()), 2000, name)
			assert.GreaterOrEqual(t, int(f.guards[0].Stats().Admitted), row.served, name)
		})
	}
}
