// Edge is a shop's till that loses its link to the cloud and is restarted meanwhile. It goes
// on selling at the last price that it knew, and uploads the sales when the link is back.
// docs/recipes.md explains the settings.
//
//	go run ./examples/edge
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math"
	"os"
	"path/filepath"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/boltstore"
	"github.com/sluice/sluice/queue"
	"github.com/sluice/sluice/sluicetest"
)

// priceTTL is short, so that the story need not wait long for a price to expire.
const priceTTL = time.Second

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	dir, err := os.MkdirTemp("", "till") // a real till keeps its folder
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	store, err := boltstore.Open(filepath.Join(dir, "sluice.db"))
	if err != nil {
		return err
	}
	defer store.Close()
	return story(context.Background(), os.Stdout, store, time.Second)
}

// story runs the till twice on one store. The second run begins offline, and stays so for outage.
func story(ctx context.Context, out io.Writer, store sluice.Store, outage time.Duration) error {
	cloud := sluicetest.NewProvider(sluicetest.ProviderConfig{})

	err := withTill(ctx, store, cloud, func(t *till) error {
		if err := t.sell(ctx, out, "tea"); err != nil {
			return err
		}
		if err := t.sales.Drain(ctx); err != nil {
			return err
		}
		fmt.Fprintln(out, "the link goes down")
		cloud.SetDown(true)
		time.Sleep(priceTTL)
		return t.sell(ctx, out, "tea")
	})
	if err != nil {
		return err
	}

	fmt.Fprintln(out, "the till restarts")
	return withTill(ctx, store, cloud, func(t *till) error {
		if err := t.sell(ctx, out, "tea"); err != nil {
			return err
		}
		time.Sleep(outage)
		fmt.Fprintln(out, "the link is back")
		cloud.SetDown(false)
		err := t.sales.Drain(ctx)
		stats := t.sales.Stats()
		fmt.Fprintf(out, "uploaded %d sales in all, and gave up on %d\n", stats.Handled, stats.Dead)
		return err
	})
}

type till struct {
	prices *sluice.Cache[string, int]
	sales  *queue.Queue[sale]
}

type sale struct {
	Item  string
	Cents int
}

// withTill starts a till, and shuts it down when work has returned.
func withTill(ctx context.Context, store sluice.Store, cloud *sluicetest.Provider, work func(*till) error) (err error) {
	fetchPrice := func(ctx context.Context, _ string) (int, error) { return 350, cloud.Call(ctx, sluice.Call{}) }
	// A real upload sends queue.DeliveryFrom(ctx).ID as its idempotency key.
	upload := func(ctx context.Context, _ sale) error { return cloud.Call(ctx, sluice.Call{}) }

	g, err := sluice.New(sluice.Config{
		Limits: []sluice.Limit{{Name: "cloud", Quota: 10, Per: time.Second}},
		Retry:  sluice.RetryConfig{Timeout: 20 * time.Second},
		Store:  store,
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, g.Close()) }()

	prices, err := sluice.NewCache(g, sluice.CacheConfig[string, int]{
		Name:     "prices",
		Load:     fetchPrice,
		TTL:      priceTTL,
		StaleFor: 30 * 24 * time.Hour,
	})
	if err != nil {
		return err
	}
	sales, err := queue.New(g, queue.Config[sale]{
		Name:       "sales",
		Store:      store,
		Handle:     upload,
		Attempts:   math.MaxInt32,
		MaxBackoff: time.Minute,
	})
	if err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	stopped := make(chan error)
	go func() { stopped <- sales.Run(ctx) }()
	err = work(&till{prices, sales})
	stop()
	return errors.Join(err, <-stopped)
}

func (t *till) sell(ctx context.Context, out io.Writer, item string) error {
	price, err := t.prices.Get(ctx, item)
	if err != nil {
		return err
	}
	if _, err := t.sales.Enqueue(ctx, queue.Job[sale]{Payload: sale{item, price.Value}}); err != nil {
		return err
	}
	fmt.Fprintf(out, "sold %s for %d cents (stale: %t)\n", item, price.Value, price.Stale)
	return nil
}
