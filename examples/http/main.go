// Command http sends a burst of requests to a rate-limited server on loopback,
// first with a bare client and then with a guarded one, and then shows the
// response cache standing in during an outage.
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicehttp"
)

const (
	quota    = 20 // a second, for each API key
	requests = 40
	ttl      = 500 * time.Millisecond
)

func main() {
	if err := run(os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer) error {
	var down atomic.Bool
	server, stop, err := startProvider(&down)
	if err != nil {
		return err
	}
	defer stop()

	guard, err := sluice.New(sluice.Config{Limits: []sluice.Limit{{Quota: quota, Per: time.Second, Burst: 10}}, Utilization: sluice.Auto})
	if err != nil {
		return err
	}
	defer guard.Close()
	transport, err := sluicehttp.NewTransport(guard, sluicehttp.Config{Cache: sluicehttp.CacheConfig{
		Route: func(r *sluicehttp.Request) sluicehttp.Policy {
			if r.URL.Path == "/catalog" {
				return sluicehttp.Policy{TTL: ttl, StaleFor: time.Hour}
			}
			return sluicehttp.Policy{}
		},
	}})
	if err != nil {
		return err
	}
	guarded := &http.Client{Transport: transport}

	fmt.Fprintf(out, "bare client:    %d of %d served\n", burst(http.DefaultClient, server+"/orders?key=a"), requests)
	fmt.Fprintf(out, "guarded client: %d of %d served\n", burst(guarded, server+"/orders?key=b"), requests)

	for _, step := range []string{"first read", "second read", "provider down"} {
		if step == "provider down" {
			down.Store(true)
			time.Sleep(ttl)
		}
		status, header, err := get(guarded, server+"/catalog?key=b")
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%-15s %d, Cache-Status: %s\n", step+":", status, header.Get("Cache-Status"))
	}
	return nil
}

// startProvider serves an API that is itself limited, by the inbound middleware.
func startProvider(down *atomic.Bool) (url string, stop func(), err error) {
	guard, err := sluice.New(sluice.Config{Utilization: 1, Limits: []sluice.Limit{
		{Name: "key", Quota: quota, Per: time.Second, Burst: quota, By: sluice.ByAccount},
	}})
	if err != nil {
		return "", nil, err
	}
	limit, err := sluicehttp.Middleware(guard, sluicehttp.MiddlewareConfig{
		Call: func(r *http.Request, call sluice.Call) sluice.Call {
			call.Account = sluicehttp.Fingerprint(r.URL.Query().Get("key"))
			return call
		},
	})
	if err != nil {
		guard.Close()
		return "", nil, err
	}
	server := httptest.NewServer(limit(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if down.Load() {
			w.WriteHeader(http.StatusBadGateway)
		}
	})))
	return server.URL, func() { server.Close(); guard.Close() }, nil
}

// burst sends all the requests at once, and counts those that are served.
func burst(client *http.Client, url string) int32 {
	var served atomic.Int32
	var wg sync.WaitGroup
	for range requests {
		wg.Go(func() {
			if status, _, err := get(client, url); err != nil {
				log.Print(err)
			} else if status == http.StatusOK {
				served.Add(1)
			}
		})
	}
	wg.Wait()
	return served.Load()
}

func get(client *http.Client, url string) (status int, header http.Header, err error) {
	resp, err := client.Get(url)
	if err != nil {
		return 0, nil, err
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return resp.StatusCode, resp.Header, err
}
