package soak

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/boltstore"
	"github.com/sluice/sluice/queue"
	"github.com/sluice/sluice/sluicehttp"
	"github.com/sluice/sluice/sluicetest"
)

const (
	maxBatch = 8
	warmKeys = 40
)

// A node is one instance of the fleet. Its slot's file outlives it.
type node struct {
	*world
	instance  *sluicetest.Instance
	store     *boltstore.Store
	guard     *sluice.Guard
	items     *sluice.Cache[int, int]
	queue     *queue.Queue[uint64]
	transport *sluicehttp.Transport

	cancel  context.CancelFunc
	running sync.WaitGroup
}

// limits gives the provider's quotas, or half of them.
func limits(divisor int) ([]sluice.Limit, []sluice.Key) {
	var keys []sluice.Key
	for _, name := range keyNames {
		keys = append(keys, sluice.Key{
			Name: name, Background: name == "spare",
			Limits: []sluice.Limit{{Name: "key", Quota: keyQuota / divisor, Per: time.Second, Burst: 12}},
		})
	}
	return []sluice.Limit{
		{Name: "app", Quota: appQuota / divisor, Per: time.Second, Burst: 20},
		{Name: "orders", Quota: orderQuota / divisor, Per: time.Second, Kind: sluice.Bucket, Burst: 2, Endpoints: []string{"orders"}},
		{Name: "shop", Quota: shopQuota / divisor, Per: time.Second, Kind: sluice.Fixed, Burst: 8, By: sluice.ByAccount},
		{Name: "reports", Quota: reportQuota, Kind: sluice.Daily, Reserve: 0.1, Endpoints: []string{"reports"}},
		{Name: "month", Quota: 1 << 30, Kind: sluice.Monthly},
		{Name: "tokens", Quota: 20_000 / divisor, Per: time.Second, Kind: sluice.Bucket, Unit: sluice.Tokens},
		{Name: "streams", Quota: 40 / divisor, Kind: sluice.Concurrent, By: sluice.ByAccount},
	}, keys
}

func startNode(w *world, slot int) *node {
	n, logger := &node{world: w, instance: w.network.Join()}, slog.New(slog.NewTextHandler(io.Discard, nil))
	var err error
	n.store, err = boltstore.Open(filepath.Join(w.dir, fmt.Sprint(slot)))
	require.NoError(w.t, err)

	shared, keys := limits(1)
	n.guard, err = sluice.New(sluice.Config{
		Limits: shared, Keys: keys, Store: n.store, Logger: logger,
		Partition:   sluice.Partition{Discover: w.discover(slot), Interval: time.Second, Settle: 5 * time.Second, Relay: relay{n.instance, w}, Borrow: *borrow},
		Retry:       sluice.RetryConfig{Timeout: 2 * time.Second},
		Breaker:     sluice.BreakerConfig{Failures: 4, MaxCooldown: 4 * time.Second},
		Utilization: sluice.Auto, Adaptive: &sluice.AdaptiveConfig{Min: 4}, Hedge: &sluice.HedgeConfig{Budget: 0.5, Delay: time.Duration(slot) * 100 * time.Millisecond},
		MaxWait:    5 * time.Second,
		MaxWaiters: 24, MaxInFlight: 8, MaxScopes: 100, Fair: slot%2 == 0,
		Classify: func(error) sluice.Verdict { w.maybePanic(); return sluice.Verdict{} },
		OnEvent:  func(context.Context, sluice.Event) { w.maybePanic() },
	})
	require.NoError(w.t, err)

	n.items, err = sluice.NewCache(n.guard, sluice.CacheConfig[int, int]{
		Call: sluice.Call{Endpoint: "items", Units: sluice.Units{InputTokens: 100}}, LoadMany: n.loadItems, MaxBatch: maxBatch, Linger: 10 * time.Millisecond,
		TTL: 5 * time.Second, StaleFor: time.Minute, StaleWait: 200 * time.Millisecond, ReloadAfter: time.Second, MaxEntries: 200,
		CheckKey: n.checkKey,
		TTLFor:   func(int, int) time.Duration { w.maybePanic(); return 0 },
		Fallback: func(_ context.Context, key int, _ error) (int, error) { w.maybePanic(); return valueOf(key), nil },
	})
	require.NoError(w.t, err)
	for key := range warmKeys {
		require.NoError(w.t, n.items.KeepWarm(10*time.Second, key))
	}

	n.queue, err = queue.New(n.guard, queue.Config[uint64]{
		Store: n.store, Handle: n.handleJob, Logger: logger,
		Workers: 4, Attempts: 2, MaxBackoff: 2 * time.Second, Grace: time.Second, MaxJobs: 50,
	})
	require.NoError(w.t, err)

	n.transport, err = sluicehttp.NewTransport(n.guard, sluicehttp.Config{
		Base: pageServer{w},
		Cache: sluicehttp.CacheConfig{MaxBytes: 64 << 10, Route: func(*sluicehttp.Request) sluicehttp.Policy {
			return sluicehttp.Policy{TTL: 3 * time.Second, StaleFor: time.Minute}
		}},
	})
	require.NoError(w.t, err)

	var ctx context.Context
	ctx, n.cancel = context.WithCancel(context.Background())
	n.startTraffic(ctx)
	return n
}

func (n *node) reconfigure() {
	s := n.guard.Settings()
	s.Limits, s.Keys = limits(1)
	if n.oneIn(4) {
		s.Limits, s.Keys = limits(2)
	}
	if s.Utilization = sluice.Auto; n.oneIn(4) {
		s.Utilization = 0.7 + 0.2*n.dice.Float64()
	}
	s.Degraded, s.ShedBelow = n.fault("degraded", 8), sluice.Normal
	assert.NoError(n.t, n.guard.Update(s))
	account := fmt.Sprint(n.dice.IntN(20))
	assert.NoError(n.t, n.guard.SetAccount(account, sluice.Account{Weight: float64(n.dice.IntN(4)), Quotas: []sluice.AccountQuota{{Limit: "streams", Quota: 50}}}))
	assert.NoError(n.t, n.guard.Pause(sluice.Target{Account: account}, time.Second))
	assert.NoError(n.t, n.items.SetTTL(time.Second+n.upTo(5*time.Second), time.Minute))
	n.items.StopWarm(n.dice.IntN(warmKeys))
	assert.NoError(n.t, n.items.KeepWarm(5*time.Second+n.upTo(10*time.Second), n.dice.IntN(warmKeys)))
	n.tally.add("update")
}

// stop closes the guard under its callers' feet, and only later tells them.
func (n *node) stop() {
	assert.NoError(n.t, n.guard.Close())
	time.Sleep(n.upTo(time.Second))
	n.cancel()
	n.running.Wait()
	assert.NoError(n.t, n.transport.Close())
	assert.NoError(n.t, n.store.Close())

	s := n.guard.Stats()
	for range s.Hedges {
		n.tally.add("hedge")
	}
	assert.Eventually(n.t, func() bool { // the loser of a race may be deaf
		return n.guard.Stats().InFlight == 0
	}, 4*time.Second, 10*time.Millisecond, "a slot is stuck")
	assert.Eventually(n.t, func() bool { // a load that Close abandoned may still hold a body
		return !slices.ContainsFunc(n.guard.Stats().Limits, func(l sluice.LimitStats) bool { return l.Open != 0 })
	}, time.Minute, 10*time.Millisecond, "an estimate or a stream is stuck")
	for priority, waiters := range s.Waiting {
		assert.Zero(n.t, waiters, "a %v waiter is stuck", priority)
	}
}

// checkKey spares the warm keys, since KeepWarm runs it on the test's own goroutine.
func (n *node) checkKey(key int) error {
	if key >= warmKeys {
		n.maybePanic()
	}
	return nil
}
