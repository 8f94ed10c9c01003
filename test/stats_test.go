package test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

func TestStatsAccountForEveryCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Name: "shop", Limits: perSecond(20), Utilization: 1, Partition: sluice.Partition{Instances: 2}})
		items := sluice.Call{Endpoint: "items", Account: "a"}
		for range 3 {
			require.NoError(t, do(t.Context(), g, items, succeed))
		}
		allowedNow(g, items)
		allowedNow(g, items)
		throttle := sluice.Mark(errDown, sluice.Verdict{Class: sluice.ClassThrottled, RetryAfter: time.Hour, KeepRate: true})
		require.Error(t, do(t.Context(), g, sluice.Call{Endpoint: "orders", Account: "b", Cost: 2}, failWith(throttle)))
		waiter := lineUp(t.Context(), g, items)

		s := g.Stats()
		assert.Equal(t, "shop", s.Name)
		assert.Equal(t, []uint64{7, 4, 0, 1, 3}, []uint64{s.Calls, s.Admitted, s.Retries, s.Throttles, s.Waits})
		assert.Equal(t, 300*time.Millisecond, s.Waited)
		assert.Equal(t, []sluice.ErrorCount{{Reason: sluice.ReasonLimited, Limit: "app", Count: 2}, {Reason: sluice.ReasonThrottled, Count: 1}}, s.Errors)
		assert.Equal(t, 1, s.Waiting[sluice.Normal])
		assert.Equal(t, []sluice.PauseStats{{Endpoint: "orders", Account: "b", Left: time.Hour}}, s.Pauses)
		assert.Equal(t, []sluice.Usage{{Name: "items", Units: 3}, {Name: "orders", Units: 2}}, s.Endpoints)
		assert.Equal(t, []sluice.Usage{{Name: "a", Units: 3}, {Name: "b", Units: 2}}, s.Accounts)
		app := s.Limits[0]
		assert.Equal(t, []float64{10, 10, 10}, []float64{app.Share, app.Rate, app.Learned})
		assert.Equal(t, 1, app.Waiting)
		assert.Equal(t, s.Waited, app.Waited)

		require.NoError(t, <-waiter)
		time.Sleep(2 * time.Second)
		assert.Equal(t, []int{0, 6, 0}, g.Stats().Limits[0].Recent[57:])
		time.Sleep(10 * time.Minute)
		s = g.Stats()
		assert.Equal(t, make([]int, 60), s.Limits[0].Recent)
		assert.EqualValues(t, 6, s.Limits[0].Spent)
		assert.Empty(t, s.Accounts)
	})
}
