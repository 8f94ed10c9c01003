package sluice_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"time"

	"github.com/sluice/sluice"
)

func ExampleNew() {
	g, err := sluice.New(sluice.Config{
		Limits: []sluice.Limit{ // the provider's published numbers, for the whole fleet
			{Name: "app", Quota: 100, Per: time.Second},
			{Name: "orders", Quota: 20, Per: time.Second, Endpoints: []string{"orders"}},
			{Name: "shop", Quota: 30, Per: time.Second, By: sluice.ByAccount},
			{Name: "day", Quota: 500_000, Kind: sluice.Daily},
		},
		Utilization: sluice.Auto,
		Partition:   sluice.Partition{Instances: 2},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()

	for _, l := range g.Stats().Limits {
		fmt.Println(l.Limit.Name, l.Share)
	}
	// Output:
	// app 50
	// orders 10
	// shop 15
	// day 250000
}

func ExampleDo() {
	g, err := sluice.New(sluice.Config{Limits: []sluice.Limit{{Quota: 100, Per: time.Second}}, Utilization: sluice.Auto})
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()

	ctx, attempts := context.Background(), 0
	call := sluice.Call{Endpoint: "orders", Account: "shop-1", Priority: sluice.Critical}
	order, err := sluice.Do(ctx, g, call, func(context.Context) (string, error) {
		if attempts++; attempts == 1 {
			return "", sluice.Throttled(errors.New("429"), 20*time.Millisecond)
		}
		return "order 42", nil
	})
	fmt.Println(order, err, attempts)
	// Output: order 42 <nil> 2
}

func ExampleConfig_classify() {
	errBusy, errBadSignature := errors.New("busy"), errors.New("bad signature") // an SDK's errors
	g, err := sluice.New(sluice.Config{
		Classify: func(err error) sluice.Verdict {
			switch {
			case errors.Is(err, errBusy):
				return sluice.Verdict{Class: sluice.ClassThrottled, Scope: sluice.ScopeApp}
			case errors.Is(err, errBadSignature):
				return sluice.Verdict{Class: sluice.ClassPermanent}
			}
			return sluice.Verdict{} // transient
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()

	_, err = sluice.Do(context.Background(), g, sluice.Call{}, func(context.Context) (int, error) { return 0, errBadSignature })
	fmt.Println(err)
	// Output: sluice: permanent: bad signature
}

func ExampleError() {
	g, err := sluice.New(sluice.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()

	_, err = sluice.Do(context.Background(), g, sluice.Call{}, func(context.Context) (int, error) {
		return 0, sluice.Throttled(errors.New("429"), 30*time.Minute)
	})
	var e *sluice.Error
	if errors.As(err, &e) && errors.Is(err, sluice.ErrLimited) {
		fmt.Println(e.Reason, "- come back in", e.RetryAfter)
	}
	// Output: throttled - come back in 30m0s
}

func ExampleNotSent() {
	g, err := sluice.New(sluice.Config{Limits: []sluice.Limit{{Name: "hour", Quota: 1, Per: time.Hour}}})
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()

	for _, token := range []string{"", "valid", "valid"} {
		reply, err := sluice.Do(context.Background(), g, sluice.Call{}, func(context.Context) (string, error) {
			if token == "" {
				return "", sluice.NotSent(errors.New("no token")) // so the hour's one call is not spent
			}
			return "sent", nil
		})
		switch refusal := sluice.Refusal(err); {
		case refusal != nil:
			fmt.Println("refused by", refusal.Limit)
		case err != nil:
			fmt.Println(err)
		default:
			fmt.Println(reply)
		}
	}
	// Output:
	// sluice: permanent: no token
	// sent
	// refused by hour
}

func ExampleGuard_Allow() {
	g, err := sluice.New(sluice.Config{
		Limits: []sluice.Limit{{Quota: 2, Per: time.Hour, Burst: 2, By: sluice.ByAccount}},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()

	for _, account := range []string{"a", "a", "a", "b"} {
		ok, retryAfter := g.Allow(sluice.Call{Account: account})
		fmt.Println(account, ok, retryAfter.Round(time.Minute))
	}
	// Output:
	// a true 0s
	// a true 0s
	// a false 1h15m0s
	// b true 0s
}

func ExampleConfig_onEvent() {
	g, err := sluice.New(sluice.Config{
		Logger: slog.Default(),
		OnEvent: func(_ context.Context, e sluice.Event) {
			if e.Kind == sluice.EventThrottle {
				fmt.Println(e.Call.Endpoint, "was throttled for", e.RetryAfter)
			}
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()

	_, err = sluice.Do(context.Background(), g, sluice.Call{Endpoint: "orders"}, func(context.Context) (string, error) {
		return "", sluice.Throttled(nil, 10*time.Minute)
	})
	fmt.Println(errors.Is(err, sluice.ErrLimited))
	// Output:
	// orders was throttled for 10m0s
	// true
}
