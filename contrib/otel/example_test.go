package sluiceotel_test

import (
	"log"
	"time"

	"github.com/sluice/sluice"
	sluiceotel "github.com/sluice/sluice/contrib/otel"
)

func Example() {
	g, err := sluice.New(sluice.Config{
		Limits: []sluice.Limit{{Name: "app", Quota: 100, Per: time.Second}},
		Tracer: sluiceotel.NewTracer(nil), // nil is the global provider
	})
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()
	if _, err := sluiceotel.RegisterMetrics(nil, g); err != nil {
		log.Print(err)
	}
	// Output:
}
