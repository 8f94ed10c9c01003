package sluice_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/sluice/sluice"
)

// A service with no quota gets as many calls at once as it can take without queueing them.
func ExampleAdaptiveConfig() {
	g, err := sluice.New(sluice.Config{Adaptive: &sluice.AdaptiveConfig{}, MaxWait: 50 * time.Millisecond})
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()

	fmt.Println(g.Stats().InFlightLimit, "calls at once, to begin with")
	// Output: 10 calls at once, to begin with
}

func ExampleHedged() {
	ctx := context.Background()
	g, err := sluice.New(sluice.Config{
		Limits: []sluice.Limit{{Quota: 100, Per: time.Second, Burst: 10}},
		Hedge:  &sluice.HedgeConfig{},
	})
	if err != nil {
		log.Fatal(err)
	}
	name, err := sluice.Do(ctx, g, sluice.Call{Endpoint: "items"}, sluice.Hedged(g, func(context.Context) (string, error) {
		return "tea", nil // call the provider here
	}))
	fmt.Println(name, err, g.Close())
	// Output: tea <nil> <nil>
}
