package test

import (
	"context"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

func TestPressureSaysWhoSpendsWaitsAndIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: perSecond(1), Utilization: 1})
		require.NoError(t, do(t.Context(), g, sluice.Call{Endpoint: "items", Account: "a"}, succeed))
		for range 5 {
			lineUp(t.Context(), g, sluice.Call{Endpoint: "sync", Priority: sluice.Background})
		}
		passTime(2500 * time.Millisecond)
		g.Allow(sluice.Call{Endpoint: "orders", Account: "b", Priority: sluice.Critical})

		const waited = (1000 + 2000 + 3*2500) * time.Millisecond
		micros := uint64(waited.Microseconds())
		assert.Equal(t, sluice.Pressure{
			Waiting: sluice.PerPriority[int]{Background: 3}, RecentWait: sluice.PerPriority[time.Duration]{Background: waited},
			Held: 2500 * time.Millisecond, Streak: 2500 * time.Millisecond,
			Refusals: sluice.PerPriority[uint64]{Critical: 1}, RecentRefusals: sluice.PerPriority[uint64]{Critical: 1},
			Spenders: sluice.Breakdown{Total: 3, Endpoints: []sluice.Usage{{Name: "sync", Units: 2}, {Name: "items", Units: 1}}, Accounts: []sluice.Usage{{Units: 2}, {Name: "a", Units: 1}}},
			Waiters:  sluice.Breakdown{Total: micros, Endpoints: []sluice.Usage{{Name: "sync", Units: micros}}, Accounts: []sluice.Usage{{Units: micros}}},
			Refused:  sluice.Breakdown{Total: 1, Endpoints: []sluice.Usage{{Name: "orders", Units: 1}}, Accounts: []sluice.Usage{{Name: "b", Units: 1}}},
		}, g.Stats().Limits[0].Pressure)
		assert.Equal(t, g.Stats(), g.Stats(), "a look changes nothing")

		passTime(15 * time.Second)
		s := g.Stats()
		assert.Equal(t, sluice.Pressure{Refusals: sluice.PerPriority[uint64]{Critical: 1}}, s.Limits[0].Pressure)
		assert.Equal(t, sluice.RecentStats{Span: 11500 * time.Millisecond}, s.Recent)
	})
}

func TestWaitsForASlotAreNotPutDownToARate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const callers = 25_001 // more than are counted one by one
		g := newGuard(t, sluice.Config{Limits: perSecond(1000), MaxInFlight: 1, MaxWaiters: callers})
		for i := range callers {
			go func() {
				_ = do(t.Context(), g, sluice.Call{Account: strconv.Itoa(i)}, func(ctx context.Context) error {
					select {
					case <-time.After(time.Second):
					case <-ctx.Done():
					}
					return nil
				})
			}()
		}
		passTime(2500 * time.Millisecond)
		s := g.Stats()
		assert.Zero(t, s.Limits[0].Waiting)
		assert.Zero(t, s.Limits[0].Waited)
		require.Len(t, s.Bounds, 1)
		assert.Equal(t, "MaxInFlight", s.Bounds[0].Name)
		assert.Equal(t, callers-3, s.Bounds[0].Pressure.Waiting.Normal)
		assert.Equal(t, 3*time.Second, s.Bounds[0].Waited)
	})
}

func TestTheFullestAccountsOfADay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: []sluice.Limit{{Quota: 1000, Kind: sluice.Daily, By: sluice.ByAccount}}})
		spend := func(account string, cost int) {
			g.Allow(sluice.Call{Endpoint: "items", Account: account, Cost: cost})
		}
		spend("big", 900)
		for i := range 500 {
			spend(strconv.Itoa(i), 1+i%100)
		}
		spend("big", 95)
		l := g.Stats().Limits[0]
		assert.Equal(t, sluice.ScopeUsage{Account: "big", Used: 995, Share: 1000, Reset: 24 * time.Hour}, l.Fullest[0])
		assert.Equal(t, []int{8, 100}, []int{len(l.Fullest), l.Fullest[1].Used})
		assert.Equal(t, []bool{true, false}, []bool{l.RestartRisk, l.FleetRisk})

		passTime(25 * time.Hour)
		spend("early", 1)
		assert.Equal(t, []sluice.ScopeUsage{{Account: "early", Used: 1, Share: 1000, Reset: 23 * time.Hour}}, g.Stats().Limits[0].Fullest)
	})
}
