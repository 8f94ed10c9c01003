package sluice_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/sluice/sluice"
)

func ExampleGuard_SetAccount() {
	g, err := sluice.New(sluice.Config{
		Limits: []sluice.Limit{
			{Name: "app", Quota: 100, Per: time.Second},
			{Name: "shop", Quota: 2, Burst: 40, Per: time.Second, Kind: sluice.Bucket, By: sluice.ByAccount},
		},
		Fair: true,
	})
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()

	err = g.SetAccount("big-shop", sluice.Account{
		Weight: 3,
		Quotas: []sluice.AccountQuota{{Limit: "shop", Quota: 20, Burst: 400}},
	})
	fmt.Println(err)
	for _, shop := range []string{"small-shop", "big-shop"} {
		fmt.Println(shop, g.Wait(context.Background(), sluice.Call{Account: shop, Cost: 60}))
	}
	// Output:
	// <nil>
	// small-shop sluice: invalid (limit "shop"): Call.Cost is 60, but this instance's share is 40
	// big-shop <nil>
}

func ExampleGuard_Pause() {
	g, err := sluice.New(sluice.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()

	shop := sluice.Target{Account: "closed-shop"}
	err = g.Pause(shop, sluice.Forever)
	fmt.Println(err)
	call := sluice.Call{Account: "closed-shop", Endpoint: "orders"}
	fmt.Println(g.Wait(context.Background(), call))
	g.Resume(shop)
	fmt.Println(g.Wait(context.Background(), call))
	// Output:
	// <nil>
	// sluice: paused
	// <nil>
}
