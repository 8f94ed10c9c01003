package sluicetest_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/queue"
	"github.com/sluice/sluice/sluicehttp"
	"github.com/sluice/sluice/sluicetest"
)

func ExampleProvider() {
	api := sluicetest.NewProvider(sluicetest.ProviderConfig{Limits: []sluice.Limit{{Name: "app", Quota: 2, Per: time.Hour}}})
	for range 3 {
		fmt.Println(api.Call(context.Background(), sluice.Call{Endpoint: "orders"}))
	}
	seen := api.Stats()
	fmt.Println(seen.Served, "served,", seen.Throttled, "throttled")
	// Output:
	// <nil>
	// <nil>
	// sluicetest: over the provider's limit "app"
	// 2 served, 1 throttled
}

func ExampleDialect() {
	api := sluicetest.NewProvider(sluicetest.ProviderConfig{
		Dialect: sluicetest.Taobao,
		Limits:  []sluice.Limit{{Quota: 1, Per: time.Hour}},
	})
	client := &http.Client{Transport: api}
	for range 2 {
		resp, err := client.Get("https://taobao.test/router/rest?method=taobao.item.get")
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(resp.Status, "throttled:", errors.Is(sluicehttp.Taobao().Check(resp), sluice.ErrLimited))
		resp.Body.Close()
	}
	// Output:
	// 200 OK throttled: false
	// 200 OK throttled: true
}

func ExampleCharge() {
	api := sluicetest.NewProvider(sluicetest.ProviderConfig{
		Limits: []sluice.Limit{{Quota: 1000, Per: time.Hour, Unit: sluice.OutputTokens}},
		Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			sluicetest.Charge(r.Context(), sluice.Units{OutputTokens: 600})
		}),
	})
	client := &http.Client{Transport: api}
	for range 3 {
		resp, err := client.Get("https://model.test/")
		if err != nil {
			log.Fatal(err)
		}
		resp.Body.Close()
		fmt.Println(resp.StatusCode, api.Stats().Units.OutputTokens)
	}
	// Output:
	// 200 600
	// 200 1200
	// 429 1200
}

func ExampleStore() {
	var disk sluicetest.Store
	disk.OnWrite(func() error { return errors.New("no space left") })
	g, err := sluice.New(sluice.Config{Limits: []sluice.Limit{{Quota: 1000, Kind: sluice.Daily}}, Store: &disk})
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()

	var e *sluice.Error
	if errors.As(g.Wait(context.Background(), sluice.Call{}), &e) {
		fmt.Println(e.Reason)
	}
	// Output: store
}

func ExampleTestStore() {
	var store sluicetest.Store // yours goes here
	fmt.Println(sluicetest.TestStore(func() (sluice.Store, error) { return &store, nil }))
	// Output: <nil>
}

func ExampleFleet() {
	fleet := sluicetest.NewFleet(sluicetest.FleetConfig{})
	here, there := fleet.Join(), fleet.Join()
	g, err := sluice.New(sluice.Config{Partition: sluice.Partition{Instances: 2, Discover: here.Discover, Relay: here}})
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()

	fmt.Println(there.Discover(context.Background()))
	fleet.Split(there)
	fmt.Println(there.Discover(context.Background()))
	// Output:
	// {2 2} <nil>
	// {1 1} <nil>
}

func ExampleRecorder() {
	var events sluicetest.Recorder
	g, err := sluice.New(sluice.Config{Limits: []sluice.Limit{{Name: "app", Quota: 1, Per: time.Hour}}, OnEvent: events.OnEvent})
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()

	for range 2 {
		_ = g.Wait(context.Background(), sluice.Call{})
	}
	for _, e := range events.Events(sluice.EventRefusal) {
		fmt.Println(e.Reason, e.Limit)
	}
	// Output: limited app
}

func ExampleVerdictOf() {
	err := fmt.Errorf("listing orders: %w", sluice.Throttled(nil, 3*time.Second))
	v, ok := sluicetest.VerdictOf(err)
	fmt.Println(v.Class, v.RetryAfter, ok)
	// Output: throttled 3s true
}

func ExampleWithDelivery() {
	handle := func(ctx context.Context, order string) {
		d := queue.DeliveryFrom(ctx)
		fmt.Println(order, d.ID, d.Attempt)
	}
	handle(sluicetest.WithDelivery(context.Background(), queue.Delivery{ID: "job-1", Attempt: 3}), "order-7")
	// Output: order-7 job-1 3
}
