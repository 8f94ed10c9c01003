// Shops syncs two shops under one app's quota. The small one is served promptly, though
// the big one got in line first. docs/recipes.md explains the settings.
//
//	go run ./examples/shops
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

func main() {
	if err := run(context.Background(), log.New(os.Stdout, "", 0)); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out *log.Logger) error {
	api := sluicetest.NewProvider(sluicetest.ProviderConfig{Limits: []sluice.Limit{{Quota: 20, Per: time.Second}}})

	g, err := sluice.New(sluice.Config{
		Limits: []sluice.Limit{
			{Name: "app", Quota: 20, Per: time.Second},
			{Name: "shop", Quota: 2, Per: time.Second, Kind: sluice.Bucket, Burst: 5, By: sluice.ByAccount},
		},
		Utilization: sluice.Auto,
		Fair:        true,
	})
	if err != nil {
		return err
	}
	defer g.Close()
	err = g.SetAccount("big-shop", sluice.Account{Quotas: []sluice.AccountQuota{{Limit: "shop", Quota: 20, Burst: 50}}})
	if err != nil {
		return err
	}

	began := time.Now()
	syncOrders := func(shop string, orders int) error {
		call := sluice.Call{Endpoint: "orders", Account: shop}
		errs := make([]error, orders)
		var calls sync.WaitGroup
		for i := range orders {
			calls.Go(func() {
				_, errs[i] = sluice.Do(ctx, g, call, func(ctx context.Context) (string, error) {
					return "an order", api.Call(ctx, call) // call the provider here
				})
			})
		}
		calls.Wait()
		out.Printf("%s: %d orders by %.1f s", shop, orders, time.Since(began).Seconds())
		return errors.Join(errs...)
	}

	big := make(chan error)
	go func() { big <- syncOrders("big-shop", 50) }()
	time.Sleep(100 * time.Millisecond)
	err = errors.Join(syncOrders("small-shop", 3), <-big)
	out.Println(api.Stats().Throttled, "throttles")
	return err
}
