// Limit is the first step of docs/getting-started.md: ten calls under a quota of five a second.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/sluice/sluice"
)

func main() {
	g, err := sluice.New(sluice.Config{Limits: []sluice.Limit{{Quota: 5, Per: time.Second}}, Utilization: sluice.Auto})
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()

	for id := range 10 {
		order, err := sluice.Do(context.Background(), g, sluice.Call{Endpoint: "orders"},
			func(context.Context) (string, error) {
				return fmt.Sprint("order ", id), nil // call the provider here
			})
		fmt.Println(time.Now().Format("05.000"), order, err)
	}
}
