// Example serves /metrics on loopback for a guard that is asked for more calls
// than its quota allows, until it is interrupted.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/signal"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/sluice/sluice"
	sluiceprom "github.com/sluice/sluice/contrib/prometheus"
	"github.com/sluice/sluice/sluicetest"
)

func main() {
	port := flag.Int("port", 2112, "loopback port to serve /metrics on")
	flag.Parse()
	listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", *port))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("Metrics: http://%s/metrics\n", listener.Addr())
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err = serve(ctx, listener)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func serve(ctx context.Context, listener net.Listener) error {
	g, err := sluice.New(sluice.Config{Name: "marketplace", Utilization: sluice.Auto, Limits: []sluice.Limit{
		{Name: "app", Quota: 20, Per: time.Second},
		{Name: "day", Quota: 500_000, Kind: sluice.Daily},
	}})
	if err != nil {
		return err
	}
	defer g.Close()

	registry := prometheus.NewRegistry()
	registry.MustRegister(sluiceprom.NewCollector(g))
	mux := http.NewServeMux()
	mux.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))

	if err := browse(ctx, g); err != nil {
		return err
	}
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 5 * time.Second}
	context.AfterFunc(ctx, func() { server.Close() })
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}

// browse starts shoppers who read random items through a cache until ctx ends.
func browse(ctx context.Context, g *sluice.Guard) error {
	api := sluicetest.NewProvider(sluicetest.ProviderConfig{Latency: 20 * time.Millisecond})
	items, err := sluice.NewCache(g, sluice.CacheConfig[int, int]{
		Call: sluice.Call{Endpoint: "items"},
		TTL:  5 * time.Second,
		Load: func(ctx context.Context, id int) (int, error) {
			return id, api.Call(ctx, sluice.Call{Endpoint: "items"})
		},
	})
	if err != nil {
		return err
	}
	for range 10 {
		go func() {
			for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
				_, _ = items.Get(ctx, rand.N(200)) // the metrics count the failures
			}
		}()
	}
	return nil
}
