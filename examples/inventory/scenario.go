package main

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

// The provider's quotas, each for a second but the last.
const (
	appQuota   = 100
	orderQuota = 20
	shopQuota  = 50
	dayQuota   = 500_000
)

// The shop's traffic.
const (
	ordersPerSecond = 10
	readsPerSecond  = 40
	popularItems    = 12
	syncWorkers     = 200
	patience        = 2 * time.Second // of whoever waits for an order or a stock level
)

var shops = []string{"north-shop", "south-shop", "outlet"}

type phase string

const (
	calm     phase = "calm"
	flood    phase = "flood"
	outage   phase = "outage"
	recovery phase = "recovery"
)

var timeline = []struct {
	phase   phase
	seconds int
}{{calm, 1}, {flood, 3}, {outage, 2}, {recovery, 2}}

type item struct {
	shop string
	sku  int
}

// A sender makes one attempt at a call.
type sender func(context.Context, sluice.Call) error

// A client is the shop's way of calling the provider.
type client interface {
	fetchOrder(ctx context.Context, shop string) error
	readStock(ctx context.Context, it item) (stale bool, err error)
	syncItem(ctx context.Context, shop string) error
}

func newProvider() *sluicetest.Provider {
	return sluicetest.NewProvider(sluicetest.ProviderConfig{
		Limits: []sluice.Limit{
			{Name: "app", Quota: appQuota, Per: time.Second},
			{Name: "orders", Quota: orderQuota, Per: time.Second, Endpoints: []string{"orders"}},
			{Name: "shop", Quota: shopQuota, Per: time.Second, By: sluice.ByAccount},
			{Name: "day", Quota: dayQuota, Kind: sluice.Daily},
		},
		Jitter:  10 * time.Millisecond,
		Latency: 5 * time.Millisecond,
		Call:    callIn,
	})
}

// traffic drives one client and records the outcomes.
type traffic struct {
	client  client
	running sync.WaitGroup
	tally   tally
}

// run takes c through the timeline, and prints a line of progress each second.
func run(progress io.Writer, api *sluicetest.Provider, c client) result {
	t := &traffic{client: c}
	first := api.Stats()
	var floodUse float64
	for _, step := range timeline {
		api.SetDown(step.phase == outage)
		ctx, endPhase := context.WithCancel(context.Background())
		if step.phase == flood {
			t.startSync(ctx)
		}
		before, start := api.Stats(), time.Now()
		for range step.seconds {
			was := api.Stats()
			t.shopForASecond(step.phase)
			now := api.Stats()
			fmt.Fprintf(progress, "  %-8s  %3d served  %4d throttled  %3d failed\n",
				step.phase, now.Served-was.Served, now.Throttled-was.Throttled, now.Failed-was.Failed)
		}
		if step.phase == flood {
			floodUse = float64(api.Stats().Served-before.Served) / (appQuota * time.Since(start).Seconds())
		}
		endPhase()
	}
	t.running.Wait()

	r, last := t.tally.result, api.Stats()
	r.throttles, r.wasted, r.floodUse = last.Throttled-first.Throttled, last.Failed-first.Failed, floodUse
	return r
}

func (t *traffic) shopForASecond(during phase) {
	start := time.Now()
	for i := range readsPerSecond {
		it := item{shops[i%len(shops)], i % popularItems}
		t.impatiently(func(ctx context.Context) { t.tally.read(t.client.readStock(ctx, it)) })
		if i%(readsPerSecond/ordersPerSecond) == 0 {
			t.impatiently(func(ctx context.Context) {
				began := time.Now()
				err := t.client.fetchOrder(ctx, it.shop)
				t.tally.order(during, time.Since(began), err)
			})
		}
		time.Sleep(time.Until(start.Add(time.Duration(i+1) * time.Second / readsPerSecond)))
	}
}

func (t *traffic) impatiently(call func(context.Context)) {
	t.running.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		call(ctx)
	})
}

// startSync pushes the catalogue as fast as the client lets it, until ctx ends.
func (t *traffic) startSync(ctx context.Context) {
	for i := range syncWorkers {
		t.running.Go(func() {
			for {
				err := t.client.syncItem(ctx, shops[i%len(shops)])
				if ctx.Err() != nil {
					return
				}
				t.tally.synced(err)
				if err != nil {
					time.Sleep(100 * time.Millisecond)
				}
			}
		})
	}
}
