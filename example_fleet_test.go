package sluice_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

func ExamplePartition() {
	g, err := sluice.New(sluice.Config{
		Limits:    []sluice.Limit{{Name: "app", Quota: 100, Per: time.Second}},
		Partition: sluice.Partition{Instances: 3, Rank: 1},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()
	fmt.Println(g.Stats().Limits[0].Share)
	// Output: 34
}

func ExamplePartition_discover() {
	countPeers := func(context.Context) (int, error) { return 5, nil }

	g, err := sluice.New(sluice.Config{
		Limits: []sluice.Limit{{Name: "app", Quota: 100, Per: time.Second}},
		Partition: sluice.Partition{
			Instances: 3, // the floor
			Discover: func(ctx context.Context) (sluice.Fleet, error) {
				size, err := countPeers(ctx) // this instance included
				return sluice.Fleet{Size: size}, err
			},
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()
	fmt.Println("ready:", g.Ready()) // not until the others have made room
	// Output: ready: false
}

func ExamplePartition_borrow() {
	var relay sluice.Relay = sluicetest.NewFleet(sluicetest.FleetConfig{}).Join() // contrib/gossip has a real one

	g, err := sluice.New(sluice.Config{
		Limits:    []sluice.Limit{{Name: "app", Quota: 100, Per: time.Second}},
		Partition: sluice.Partition{Instances: 5, Relay: relay, Borrow: true},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()
	fmt.Println(g.Wait(context.Background(), sluice.Call{})) // within its own share, so no message is sent
	// Output: <nil>
}

func ExampleLimit_daily() {
	g, err := sluice.New(sluice.Config{Limits: []sluice.Limit{
		{Name: "day", Quota: 1000, Kind: sluice.Daily, Location: time.FixedZone("Beijing", 8*3600), Reserve: 0.1},
	}})
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()

	ctx := context.Background()
	fmt.Println(g.Wait(ctx, sluice.Call{Cost: 900}))
	fmt.Println(errors.Is(g.Wait(ctx, sluice.Call{}), sluice.ErrExhausted))
	fmt.Println(g.Wait(ctx, sluice.Call{Priority: sluice.Critical}))
	// Output:
	// <nil>
	// true
	// <nil>
}

func ExampleGuard_Update() {
	g, err := sluice.New(sluice.Config{Limits: []sluice.Limit{{Name: "app", Quota: 100, Per: time.Second}}})
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()

	settings := g.Settings()
	settings.Limits[0].Quota = 10
	settings.Utilization = 0.9
	if err := g.Update(settings); err != nil {
		log.Print(err) // nothing has changed
	}
	fmt.Println(g.Stats().Limits[0].Rate, "a second")
	// Output: 9 a second
}

func ExampleGuard_Update_degraded() {
	g, err := sluice.New(sluice.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()

	settings := g.Settings()
	settings.Degraded, settings.ShedBelow = true, sluice.Critical
	if err := g.Update(settings); err != nil {
		log.Print(err)
	}
	fmt.Println(g.Wait(context.Background(), sluice.Call{}))
	fmt.Println(g.Wait(context.Background(), sluice.Call{Priority: sluice.Critical}))
	// Output:
	// sluice: shed (limit "Degraded"), retry in 1s
	// <nil>
}

func ExampleKey() {
	perKey := []sluice.Limit{{Name: "app", Quota: 10, Per: time.Second}}
	g, err := sluice.New(sluice.Config{
		Limits: []sluice.Limit{{Name: "ip", Quota: 25, Per: time.Second}},
		Keys: []sluice.Key{
			{Name: "first", Limits: perKey},
			{Name: "second", Limits: perKey},
			{Name: "sync", Limits: perKey, Background: true},
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()

	for _, priority := range []sluice.Priority{sluice.Normal, sluice.Normal, sluice.Background} {
		key, err := sluice.Do(context.Background(), g, sluice.Call{Priority: priority}, func(ctx context.Context) (string, error) {
			return sluice.KeyName(ctx), nil // look up this key's secret, and sign with it
		})
		fmt.Println(key, err)
	}
	// Output:
	// first <nil>
	// second <nil>
	// sync <nil>
}

func ExampleGuard_Observe() {
	g, err := sluice.New(sluice.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()

	call := sluice.Call{Account: "shop-1"}
	search := func(ctx context.Context) (string, error) {
		// These numbers come from the reply's headers.
		g.Observe(ctx, call, sluice.Allowance{Quota: 5000, Remaining: 0, Reset: 10 * time.Minute, Scope: sluice.ScopeAccount})
		return "found", nil
	}
	fmt.Println(sluice.Do(context.Background(), g, call, search))
	_, wait := g.Allow(call)
	fmt.Println("next call in", wait.Round(time.Minute))
	// Output:
	// found <nil>
	// next call in 10m0s
}
