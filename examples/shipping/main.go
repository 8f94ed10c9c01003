// Shipping confirms orders through a durable queue, against a provider on
// loopback that allows 20 calls a second and is down for a while.
//
//	go run ./examples/shipping
//
// To see jobs outlive the process, name a file, kill the program halfway, and
// run it again with no new orders:
//
//	go run ./examples/shipping -file shipping.db
//	go run ./examples/shipping -file shipping.db -orders 0
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/signal"
	"path/filepath"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/boltstore"
	"github.com/sluice/sluice/queue"
	"github.com/sluice/sluice/sluicehttp"
	"github.com/sluice/sluice/sluicetest"
)

type shipment struct {
	Order    int
	Tracking string
}

func main() {
	file := flag.String("file", "", "where to keep the jobs (default a temporary file)")
	orders := flag.Int("orders", 40, "how many orders to add")
	flag.Parse()
	if err := run(os.Stdout, *file, *orders); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer, file string, orders int) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if file == "" {
		dir, err := os.MkdirTemp("", "shipping")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		file = filepath.Join(dir, "shipping.db")
	}
	provider := sluicetest.NewProvider(sluicetest.ProviderConfig{Limits: []sluice.Limit{{Name: "app", Quota: 20, Per: time.Second}}})
	server := httptest.NewServer(provider)
	defer server.Close()

	store, err := boltstore.Open(file)
	if err != nil {
		return err
	}
	defer store.Close()
	guard, err := sluice.New(sluice.Config{
		Limits:      []sluice.Limit{{Name: "app", Quota: 20, Per: time.Second}},
		Utilization: sluice.Auto,
		Breaker:     sluice.BreakerConfig{Failures: 3},
	})
	if err != nil {
		return err
	}
	defer guard.Close()
	shipments, err := queue.New(guard, queue.Config[shipment]{
		Name:   "shipments",
		Store:  store,
		Handle: func(ctx context.Context, s shipment) error { return confirm(ctx, server, s) },
	})
	if err != nil {
		return err
	}

	left := shipments.Stats()
	fmt.Fprintln(out, left.Ready+left.Delayed, "jobs are left from an earlier run")
	for order := 1; order <= orders; order++ {
		s := shipment{Order: order, Tracking: fmt.Sprintf("SF%06d", order)}
		if order == 3 {
			s.Tracking = "" // this one will become a dead letter
		}
		job := queue.Job[shipment]{Payload: s, Call: sluice.Call{Endpoint: "ship"}, Key: fmt.Sprint("ship-", order)}
		if _, err := shipments.Enqueue(ctx, job); err != nil {
			return err
		}
	}

	watched := make(chan struct{})
	go func() {
		defer close(watched)
		watch(ctx, out, shipments, provider)
		stop()
	}()
	err = shipments.Run(ctx)
	stop()
	<-watched
	if err != nil {
		return err
	}
	seen := provider.Stats()
	fmt.Fprintf(out, "the provider confirmed %d and throttled %d; dead letters:\n", seen.Served, seen.Throttled)
	return shipments.Export(out)
}

// confirm stands for a client of the provider. A real one would also send
// queue.DeliveryFrom(ctx).ID as its idempotency key.
func confirm(ctx context.Context, server *httptest.Server, s shipment) error {
	if s.Tracking == "" {
		return sluice.Permanent(errors.New("no tracking number"))
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPut, server.URL+"/ship", nil)
	if err != nil {
		return sluice.NotSent(err)
	}
	resp, err := server.Client().Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	return sluicehttp.Provider{}.Check(resp)
}

// watch stages the outage, and prints the queue's progress until it is empty.
func watch(ctx context.Context, out io.Writer, shipments *queue.Queue[shipment], provider *sluicetest.Provider) {
	for tick := 1; ; tick++ {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second / 2):
		}
		down := tick <= 2
		provider.SetDown(down)
		s := shipments.Stats()
		waiting := s.Ready + s.Delayed + s.Running
		fmt.Fprintf(out, "provider down: %-5t  waiting: %2d  handled: %2d  dead: %d\n", down, waiting, s.Handled, s.Dead)
		if waiting == 0 {
			return
		}
	}
}
