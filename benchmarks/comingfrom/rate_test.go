package comingfrom

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice"
)

func TestTheSameBucketAsRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := t.Context()

		limiter := rate.NewLimiter(10, 5)
		theirs := departures(t, 30, func() error {
			err := limiter.Wait(ctx)
			return err
		})

		g, err := sluice.New(sluice.Config{
			Limits:      []sluice.Limit{{Kind: sluice.Bucket, Quota: 10, Per: time.Second, Burst: 5}},
			Utilization: 1,
		})
		require.NoError(t, err)
		defer g.Close()
		ours := departures(t, 30, func() error {
			err = g.Wait(ctx, sluice.Call{})
			return err
		})

		assert.Equal(t, theirs, ours)
		assert.Less(t, ours[13], time.Second, "a bucket lets 14 calls out within one second")
	})
}

func TestTheDefaultKindCountsTheWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := guard(t, sluice.Config{Limits: []sluice.Limit{{Quota: 10, Per: time.Second, Burst: 5}}, Utilization: 1})
		at := departures(t, 11, func() error { return g.Wait(t.Context(), sluice.Call{}) })
		assert.GreaterOrEqual(t, at[10], time.Second)
	})
}

func TestOnlySluiceBoundsAWaitWithNoDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := context.Background()
		limiter := rate.NewLimiter(rate.Every(time.Hour), 1)
		require.NoError(t, limiter.Wait(ctx))
		assert.NoError(t, limiter.Wait(ctx))

		g := guard(t, sluice.Config{Limits: []sluice.Limit{{Kind: sluice.Bucket, Quota: 1, Per: time.Hour}}, Utilization: 1})
		require.NoError(t, g.Wait(ctx, sluice.Call{}))
		assert.ErrorIs(t, g.Wait(ctx, sluice.Call{}), sluice.ErrLimited)
	})
}

func TestOnlySluiceAdmitsACostAboveTheBurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		assert.Error(t, rate.NewLimiter(10, 5).WaitN(t.Context(), 8))

		g := guard(t, sluice.Config{Limits: []sluice.Limit{{Kind: sluice.Bucket, Quota: 10, Per: time.Second, Burst: 5}}, Utilization: 1})
		assert.NoError(t, g.Wait(t.Context(), sluice.Call{Cost: 8}))
		assert.Error(t, g.Wait(t.Context(), sluice.Call{Cost: 11}), "it is above the quota")
	})
}
