package main

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

// plainClient retries as sluice does by default: four attempts, jittered
// exponential backoff, and never before Retry-After. It does nothing else.
type plainClient struct{ send sender }

func (c plainClient) fetchOrder(ctx context.Context, shop string) error {
	return c.retry(ctx, "orders", shop)
}

func (c plainClient) syncItem(ctx context.Context, shop string) error {
	return c.retry(ctx, "sync", shop)
}

func (c plainClient) readStock(ctx context.Context, it item) (stale bool, err error) {
	return false, c.retry(ctx, "stock", it.shop)
}

func (c plainClient) retry(ctx context.Context, endpoint, shop string) error {
	const attempts, base = 4, 100 * time.Millisecond
	for attempt := 1; ; attempt++ {
		err := c.send(ctx, sluice.Call{Endpoint: endpoint, Account: shop})
		if err == nil || attempt == attempts {
			return err
		}
		delay := rand.N(base << (attempt - 1))
		if v, ok := sluicetest.VerdictOf(err); ok {
			delay = max(delay, v.RetryAfter)
		}
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
