package test

import (
	"context"
	"fmt"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

var bigShop, smallShop = sluice.Call{Account: "big"}, sluice.Call{Account: "small"}

func raise(t *testing.T, g *sluice.Guard, quota, burst int) *sluice.Guard {
	t.Helper()
	require.NoError(t, g.SetAccount("big", sluice.Account{Quotas: []sluice.AccountQuota{{Limit: "shop", Quota: quota, Burst: burst}}}))
	return g
}

func perShop(l sluice.Limit) []sluice.Limit {
	l.Name, l.By = "shop", l.By|sluice.ByAccount
	return []sluice.Limit{l}
}

func TestAnAccountHasItsOwnPace(t *testing.T) {
	for name, config := range map[string]sluice.Config{
		"sliding":   {Limits: perShop(sluice.Limit{Quota: 5, Per: time.Second})},
		"bucket":    {Limits: perShop(sluice.Limit{Quota: 5, Per: time.Second, Kind: sluice.Bucket})},
		"pairs":     {Limits: perShop(sluice.Limit{Quota: 5, Per: time.Second, By: sluice.ByEndpoint})},
		"stored":    {Limits: perShop(sluice.Limit{Quota: 5, Per: time.Second}), Store: new(sluicetest.Store)},
		"a key's":   {Keys: []sluice.Key{{Name: "a", Limits: perShop(sluice.Limit{Quota: 5, Per: time.Second})}}},
		"in fleets": {Limits: perShop(sluice.Limit{Quota: 10, Per: time.Second}), Partition: sluice.Partition{Instances: 2}},
	} {
		synctest.Test(t, func(t *testing.T) {
			g := raise(t, newGuard(t, config), 50*max(1, config.Partition.Instances), 0)
			var big, small timeline
			for call, sent := range map[sluice.Call]*timeline{bigShop: &big, smallShop: &small} {
				defer flood(2, func(ctx context.Context) error {
					return do(ctx, g, call, func(context.Context) error { sent.mark(); return nil })
				})()
			}
			time.Sleep(10 * time.Second)
			assert.InDelta(t, 400, len(big.all()), 5, name)
			assert.InDelta(t, 40, len(small.all()), 2, name)
			assert.LessOrEqual(t, big.peak(time.Second), 50, name)
		})
	}
}

func TestAChangeOfPlanKeepsWhatWasSpent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: perShop(sluice.Limit{Quota: 10, Kind: sluice.Daily})})
		assert.Equal(t, 10, spendAll(g, bigShop))
		assert.Equal(t, 90, spendAll(raise(t, g, 100, 0), bigShop))
		assert.Equal(t, 10, spendAll(g, smallShop))

		settings := g.Settings()
		settings.Limits[0].Quota = 120
		require.NoError(t, g.Update(settings))
		assert.Equal(t, 20, spendAll(g, bigShop), "the limit's quota has passed the account's")

		spendSome(t, raise(t, g, 1000, 0), sluice.Call{Account: "big", Cost: 500}, 1)
		require.NoError(t, g.SetAccount("big", sluice.Account{}))
		assert.Zero(t, spendAll(g, bigShop))
	})
}

func TestAnAccountsQuotaLapsesWithItsWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := raise(t, newGuard(t, sluice.Config{Limits: perShop(sluice.Limit{Quota: 120, Per: time.Minute, Kind: sluice.Bucket})}), 1200, 100)
		require.NoError(t, g.Update(sluice.Settings{Limits: perShop(sluice.Limit{Quota: 2, Per: time.Second, Kind: sluice.Bucket})}))
		assert.Equal(t, 1, spendAll(g, bigShop))
	})
}

func TestAnAccountsQuotaEndsWithItsLimit(t *testing.T) {
	day := perShop(sluice.Limit{Quota: 10, Kind: sluice.Daily})
	points := perShop(sluice.Limit{Quota: 10, Kind: sluice.Daily, Unit: sluice.Points})
	keyed := func(key string, limits []sluice.Limit) sluice.Settings {
		return sluice.Settings{Keys: []sluice.Key{{Name: key, Limits: limits}}}
	}
	for name, c := range map[string]struct {
		steps []sluice.Settings
		want  int
	}{
		"put back":                   {[]sluice.Settings{{Limits: day}, {}, {Limits: day}}, 10},
		"put back with another unit": {[]sluice.Settings{{Limits: points}, {}, {Limits: day}}, 10},
		"another key's unit":         {[]sluice.Settings{keyed("old", points), keyed("new", day)}, 10},
		"but not with its key":       {[]sluice.Settings{keyed("old", day), keyed("new", day)}, 50},
	} {
		inBubble(t, name, func(t *testing.T) {
			g := raise(t, newGuard(t, sluice.Config{Limits: c.steps[0].Limits, Keys: c.steps[0].Keys}), 50, 0)
			for _, s := range c.steps[1:] {
				require.NoError(t, g.Update(s))
			}
			assert.Equal(t, c.want, spendAll(g, bigShop))
		})
	}
}

func TestAChangeOfPlanCostsNoOtherAccountItsRefund(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: perShop(sluice.Limit{Quota: 1000, Burst: 1000, Per: time.Minute, Unit: sluice.Points})})
		call := sluice.Call{Account: "small", Units: sluice.Units{Points: 700}, MaxWait: sluice.NoWait}
		for i := range 2 {
			require.NoError(t, do(t.Context(), g, call, func(ctx context.Context) error {
				time.Sleep(time.Millisecond)
				raise(t, g, 2000+i, 0)
				sluice.Correct(ctx, sluice.Units{Points: 10})
				return nil
			}))
		}
	})
}

func TestAChangeOfPlanReachesTheWaiters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: perShop(sluice.Limit{Quota: 1, Kind: sluice.Concurrent})})
		defer flood(5, func(ctx context.Context) error {
			return do(ctx, g, bigShop, func(ctx context.Context) error { <-ctx.Done(); return nil })
		})()
		synctest.Wait()
		raise(t, g, 3, 0)
		assert.Equal(t, 3, g.Stats().InFlight)
	})
}

func TestARestartGivesABigAccountNoFreshQuota(t *testing.T) {
	for _, limit := range []sluice.Limit{
		{Quota: 10, Burst: 10, Per: time.Minute}, {Quota: 10, Burst: 10, Per: time.Minute, Kind: sluice.Bucket}, {Quota: 10, Kind: sluice.Daily},
	} {
		for _, crashes := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				store, sent := new(sluicetest.Store), 0
				for range 3 {
					g := raise(t, newGuard(t, sluice.Config{Limits: perShop(limit), Store: store}), 200, 20*limit.Burst)
					if sent += spendAll(g, bigShop); !crashes {
						require.NoError(t, g.Close())
					}
					store = store.Crash()
				}
				assert.Equal(t, 200, sent, "%v, crashes: %v", limit.Kind, crashes)
			})
		}
	}
}

func TestABorrowingFleetSpendsABigAccountsDayOnce(t *testing.T) {
	inHoldingFleet(t, sluice.Config{Limits: perShop(sluice.Limit{Quota: 30, Kind: sluice.Daily})}, func(t *testing.T, f *sharingFleet) {
		drain := func(g *sluice.Guard, call sluice.Call, most int) (units int) {
			for units < most && do(t.Context(), g, call, succeed) == nil {
				units++
			}
			return units
		}
		for _, g := range f.guards {
			raise(t, g, 600, 0)
		}
		spent := drain(f.guards[0], bigShop, 150) + drain(f.guards[1], bigShop, 1) + drain(f.guards[2], bigShop, 1)
		require.NoError(t, f.guards[0].Close())
		assert.Equal(t, 600, spent+drain(f.guards[1], bigShop, 1000)+drain(f.guards[2], bigShop, 1000))
		assert.Equal(t, 30, drain(f.guards[1], smallShop, 1000))
	})
}

func TestSetAccountNamesWhatIsWrong(t *testing.T) {
	g := newGuard(t, sluice.Config{MaxScopes: 2, Limits: append(perSecond(100),
		sluice.Limit{Name: "shop", Quota: 10, Burst: 5, Per: time.Second, By: sluice.ByAccount},
		sluice.Limit{Name: "day", Quota: 10, Kind: sluice.Daily, By: sluice.ByAccount})})
	quotas := func(q ...sluice.AccountQuota) sluice.Account { return sluice.Account{Quotas: q} }
	for want, account := range map[string]sluice.Account{
		"Weight is NaN":                {Weight: math.NaN()},
		"Weight is -1":                 {Weight: -1},
		`"Shop", which does not exist`: quotas(sluice.AccountQuota{Limit: "Shop", Quota: 20}),
		"not kept ByAccount":           quotas(sluice.AccountQuota{Limit: "app", Quota: 200}),
		"Quota is 9, below":            quotas(sluice.AccountQuota{Limit: "shop", Quota: 9}),
		"Burst is -1, below":           quotas(sluice.AccountQuota{Limit: "shop", Burst: -1}),
		"daily limit is not paced":     quotas(sluice.AccountQuota{Limit: "day", Burst: 1}),
		`names limit "shop" again`:     quotas(sluice.AccountQuota{Limit: "shop"}, sluice.AccountQuota{Limit: "shop"}),
	} {
		assert.ErrorContains(t, g.SetAccount("big", account), want)
	}
	assert.ErrorContains(t, g.SetAccount("", sluice.Account{}), "name")

	heavy := sluice.Account{Weight: 2}
	for i := range 3 {
		require.NoError(t, g.SetAccount(fmt.Sprint(i%2), heavy))
	}
	assert.ErrorContains(t, g.SetAccount("third", heavy), "MaxScopes")
	require.NoError(t, g.SetAccount("0", sluice.Account{}))
	require.NoError(t, g.SetAccount("third", heavy))
	require.NoError(t, g.Close())
	assert.ErrorIs(t, g.SetAccount("third", heavy), sluice.ErrClosed)
}
