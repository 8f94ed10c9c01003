package test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

func dailyLimit(quota int) []sluice.Limit {
	return []sluice.Limit{{Name: "day", Quota: quota, Kind: sluice.Daily}}
}

// spendAll takes permits until one is refused, and returns how many it took.
func spendAll(g *sluice.Guard, call sluice.Call) (n int) {
	for ; ; n++ {
		if ok, _ := g.Allow(call); !ok {
			return n
		}
	}
}

func TestCalendarResetsAtTheZonesMidnight(t *testing.T) {
	for name, c := range map[string]struct {
		kind       sluice.Kind
		zone, from string
		lasts      time.Duration
	}{
		"Shanghai":          {sluice.Daily, "Asia/Shanghai", "2024-06-01T00:00:00+08:00", 24 * time.Hour},
		"clocks go forward": {sluice.Daily, "America/New_York", "2024-03-10T00:00:00-05:00", 23 * time.Hour},
		"clocks go back":    {sluice.Daily, "America/New_York", "2024-11-03T00:00:00-04:00", 25 * time.Hour},
		"no midnight":       {sluice.Daily, "America/Sao_Paulo", "2018-11-03T12:00:00-03:00", 12 * time.Hour},
		"leap February":     {sluice.Monthly, "Asia/Shanghai", "2024-02-01T00:00:00+08:00", 29 * 24 * time.Hour},
		"October":           {sluice.Monthly, "Europe/Berlin", "2024-10-01T00:00:00+02:00", (31*24 + 1) * time.Hour},
		"December":          {sluice.Monthly, "Europe/Berlin", "2040-12-15T00:00:00+01:00", 17 * 24 * time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			zone, err := time.LoadLocation(c.zone)
			require.NoError(t, err)
			from, err := time.Parse(time.RFC3339, c.from)
			require.NoError(t, err)
			synctest.Test(t, func(t *testing.T) {
				time.Sleep(time.Until(from))
				g := newGuard(t, sluice.Config{Limits: []sluice.Limit{{Name: "long", Quota: 5, Kind: c.kind, Location: zone}}})
				assert.Equal(t, 5, spendAll(g, sluice.Call{}))
				e := errorOf(t, g.Wait(t.Context(), sluice.Call{}))
				assert.ErrorIs(t, e, sluice.ErrExhausted)
				assert.Equal(t, "long", e.Limit)
				assert.Equal(t, c.lasts, e.RetryAfter)
				time.Sleep(c.lasts - 1)
				assert.Zero(t, spendAll(g, sluice.Call{}))
				time.Sleep(time.Nanosecond)
				assert.Equal(t, 5, spendAll(g, sluice.Call{}))
			})
		})
	}
}

func TestCalendarKeepsAReserveForCriticalCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{
			Limits:    []sluice.Limit{{Quota: 200, Kind: sluice.Daily, Reserve: 0.1, By: sluice.ByAccount}},
			Partition: sluice.Partition{Instances: 2},
		})
		assert.Equal(t, 12, spendAll(g, sluice.Call{Account: "a", Cost: 7}))
		assert.Equal(t, 6, spendAll(g, sluice.Call{Account: "a", Priority: sluice.Background}))
		assert.Equal(t, 10, spendAll(g, sluice.Call{Account: "a", Priority: sluice.Critical}))
		assert.Equal(t, 90, spendAll(g, sluice.Call{Account: "b"}))
	})
}

func TestCalendarOfAFleetIsSpentWholeAndNeverOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		zone := time.FixedZone("", 8*3600)
		p := sluicetest.NewProvider(sluicetest.ProviderConfig{Limits: []sluice.Limit{{Name: "day", Quota: 100, Kind: sluice.Daily, Location: zone}}})
		for rank := 1; rank <= 3; rank++ {
			g := newGuard(t, sluice.Config{
				Limits:    append(perSecond(30), sluice.Limit{Quota: 100, Kind: sluice.Daily, Location: zone}),
				Partition: sluice.Partition{Instances: 3, Rank: rank},
			})
			defer flood(5, func(ctx context.Context) error {
				if err := send(ctx, g, p, sluice.Call{}); err != nil {
					time.Sleep(min(errorOf(t, err).RetryAfter, time.Hour))
				}
				return nil
			})()
		}
		time.Sleep(48 * time.Hour)
		assert.Equal(t, 300, p.Stats().Served)
		assert.Zero(t, p.Stats().Throttled)
	})
}

func TestCalendarThatIsSpentLeavesStaleAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: dailyLimit(1)})
		cache, err := sluice.NewCache(g, sluice.CacheConfig[int, int]{
			TTL: time.Minute, StaleFor: 24 * time.Hour, Load: func(_ context.Context, key int) (int, error) { return key, nil },
		})
		require.NoError(t, err)
		_, err = cache.Get(t.Context(), 7)
		require.NoError(t, err)
		time.Sleep(time.Hour)
		r, err := cache.Get(t.Context(), 7)
		require.NoError(t, err)
		assert.True(t, r.Stale)
		_, err = cache.Get(t.Context(), 8)
		assert.ErrorIs(t, err, sluice.ErrExhausted)
		assert.Equal(t, 23*time.Hour, errorOf(t, err).RetryAfter)
	})
}

func TestCalendarShareOfNothingIsExhausted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: dailyLimit(2), Partition: answering(3).partition()})
		time.Sleep(time.Minute)
		assert.ErrorIs(t, g.Wait(t.Context(), sluice.Call{}), sluice.ErrExhausted)
	})
}
