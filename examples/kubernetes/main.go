// Kubernetes is the program of a pod that shares a quota with the others behind a headless
// service. It serves /ready and /orders until it is interrupted. docs/recipes.md explains the
// settings, and docs/kubernetes.md has the manifests.
//
//	go run ./examples/kubernetes
//
// In a cluster, give it -listen :8080 -peers orders-peers.shop.svc.cluster.local.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicedns"
	"github.com/sluice/sluice/sluicetest"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:8080", "the address to serve on")
	peers := flag.String("peers", "localhost", "the DNS name that lists the pods")
	flag.Parse()
	if err := run(*listen, *peers); err != nil {
		log.Fatal(err)
	}
}

func run(listen, peers string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	discover, err := sluicedns.Hosts(sluicedns.Config{Name: peers})
	if err != nil {
		return err
	}
	g, err := newGuard(discover)
	if err != nil {
		return err
	}
	defer g.Close()

	listener, err := net.Listen("tcp", listen)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: routes(g, standIn()), ReadHeaderTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	slog.Info("serving", "url", "http://"+listener.Addr().String()+"/orders")
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}

	// The pod must stop calling within Settle of leaving DNS.
	grace, cancel := context.WithTimeout(context.Background(), 25*time.Second)
	defer cancel()
	return server.Shutdown(grace)
}

func newGuard(discover func(context.Context) (sluice.Fleet, error)) (*sluice.Guard, error) {
	return sluice.New(sluice.Config{
		Limits:      []sluice.Limit{{Name: "app", Quota: 30, Per: time.Second}},
		Utilization: sluice.Auto,
		Partition:   sluice.Partition{Instances: 3, Discover: discover, Settle: 40 * time.Second},
		MaxWait:     5 * time.Second,
		Logger:      slog.Default(),
	})
}

func routes(g *sluice.Guard, api *sluicetest.Provider) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /ready", func(w http.ResponseWriter, _ *http.Request) {
		if !g.Ready() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	mux.HandleFunc("GET /orders", func(w http.ResponseWriter, r *http.Request) {
		call := sluice.Call{Endpoint: "orders"}
		order, err := sluice.Do(r.Context(), g, call, func(ctx context.Context) (string, error) {
			return "an order", api.Call(ctx, call) // call the provider here
		})
		if err != nil {
			http.Error(w, "try again later", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, order)
	})
	return mux
}

func standIn() *sluicetest.Provider {
	return sluicetest.NewProvider(sluicetest.ProviderConfig{Limits: []sluice.Limit{{Quota: 30, Per: time.Second}}})
}
