package queue_test

import (
	"context"
	"log/slog"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/queue"
	"github.com/sluice/sluice/sluicetest"
)

func init() { queue.NewHookedStore = func() queue.HookedStore { return new(sluicetest.Store) } }

func TestTheMemoryStoreConforms(t *testing.T) {
	store := queue.NewMemoryStore()
	require.NoError(t, sluicetest.TestStore(func() (sluice.Store, error) { return store, nil }))
}

func TestTenThousandJobsThroughAnOutageAndASpentQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const jobs = 10_000
		limits := []sluice.Limit{{Name: "app", Quota: 20, Per: time.Second}, {Name: "day", Quota: 6000, Kind: sluice.Daily}}
		provider := sluicetest.NewProvider(sluicetest.ProviderConfig{Limits: limits, Jitter: 100 * time.Millisecond, Latency: 50 * time.Millisecond})
		g, err := sluice.New(sluice.Config{Limits: limits})
		require.NoError(t, err)
		defer g.Close()
		q, err := queue.New(g, queue.Config[string]{
			Attempts: 3, Logger: slog.New(slog.DiscardHandler),
			Handle: func(ctx context.Context, _ string) error { return provider.Call(ctx, sluice.Call{}) },
		})
		require.NoError(t, err)
		for i := range jobs {
			_, err := q.Enqueue(t.Context(), queue.Job[string]{Call: sluice.Call{Endpoint: "ship", Account: strconv.Itoa(i % 20)}})
			require.NoError(t, err)
		}
		ctx, stop := context.WithCancel(t.Context())
		ran := make(chan error)
		go func() { ran <- q.Run(ctx) }()
		defer func() { stop(); assert.NoError(t, <-ran) }()
		pass := func(d time.Duration) { time.Sleep(d); synctest.Wait() }
		pass(time.Minute)
		provider.SetDown(true)
		pass(time.Hour)
		provider.SetDown(false)
		pass(22 * time.Hour)
		assert.Equal(t, 6000, provider.Stats().Calls(), "the day's quota is spent")
		pass(2 * time.Hour)

		stats, seen := q.Stats(), provider.Stats()
		t.Logf("handled %d, dead %d, throttled %d, failed during the outage %d", stats.Handled, stats.Dead, seen.Throttled, seen.Failed)
		assert.EqualValues(t, jobs, stats.Handled)
		assert.Equal(t, jobs, seen.Served)
		assert.Zero(t, stats.Dead)
		assert.Zero(t, seen.Throttled)
		assert.Positive(t, seen.Failed)
	})
}
