package main

import (
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice"
)

// guardedClient calls the provider through sluice.
type guardedClient struct {
	send  sender
	guard *sluice.Guard
	stock *sluice.Cache[item, struct{}]
}

func newGuardedClient(send sender) (*guardedClient, error) {
	g, err := sluice.New(sluice.Config{
		Name: "marketplace",
		Limits: []sluice.Limit{
			{Name: "app", Quota: appQuota, Per: time.Second},
			{Name: "orders", Quota: orderQuota, Per: time.Second, Endpoints: []string{"orders"}},
			{Name: "shop", Quota: shopQuota, Per: time.Second, By: sluice.ByAccount},
			{Name: "day", Quota: dayQuota, Kind: sluice.Daily},
		},
		Utilization: sluice.Auto,
	})
	if err != nil {
		return nil, err
	}
	stock, err := sluice.NewCache(g, sluice.CacheConfig[item, struct{}]{
		Name:    "stock",
		CallFor: func(it item) sluice.Call { return sluice.Call{Endpoint: "stock", Account: it.shop} },
		Load: func(ctx context.Context, it item) (struct{}, error) {
			return struct{}{}, send(ctx, sluice.Call{Endpoint: "stock", Account: it.shop})
		},
		TTL:       time.Second,
		StaleFor:  time.Hour,
		StaleWait: 200 * time.Millisecond,
	})
	if err != nil {
		return nil, errors.Join(err, g.Close())
	}
	return &guardedClient{send, g, stock}, nil
}

func (c *guardedClient) fetchOrder(ctx context.Context, shop string) error {
	return c.do(ctx, sluice.Call{Endpoint: "orders", Account: shop, Priority: sluice.Critical})
}

func (c *guardedClient) syncItem(ctx context.Context, shop string) error {
	return c.do(ctx, sluice.Call{Endpoint: "sync", Account: shop, Priority: sluice.Background})
}

func (c *guardedClient) readStock(ctx context.Context, it item) (stale bool, err error) {
	r, err := c.stock.Get(ctx, it)
	return r.Stale, err
}

func (c *guardedClient) do(ctx context.Context, call sluice.Call) error {
	_, err := sluice.Do(ctx, c.guard, call, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, c.send(ctx, call)
	})
	return err
}
