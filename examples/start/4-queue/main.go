// Queue is the fourth step of docs/getting-started.md: shipments wait on disk until
// the provider has taken them.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/boltstore"
	"github.com/sluice/sluice/queue"
	"github.com/sluice/sluice/sluicehttp"
)

func main() {
	server := httptest.NewServer(new(shop))
	err := run(context.Background(), server.Listener.Addr().String())
	server.Close()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, host string) error {
	g, err := sluice.New(sluice.Config{
		Limits:      []sluice.Limit{{Quota: 5, Per: time.Second}},
		Utilization: sluice.Auto,
	})
	if err != nil {
		return err
	}
	defer g.Close()

	profile := sluicehttp.Provider{} // the HTTP standards
	transport, err := sluicehttp.NewTransport(g, sluicehttp.Config{Provider: profile})
	if err != nil {
		return err
	}
	client := &http.Client{Transport: transport}

	send := func(ctx context.Context, method string, id int, header http.Header) (string, error) {
		req, err := http.NewRequestWithContext(ctx, method, fmt.Sprintf("http://%s/orders/%d", host, id), nil)
		if err != nil {
			return "", sluice.NotSent(err)
		}
		maps.Copy(req.Header, header)
		resp, err := client.Do(req)
		if err != nil {
			return "", err
		}
		defer resp.Body.Close()
		if err := profile.Check(resp); err != nil {
			return "", err
		}
		body, err := io.ReadAll(resp.Body)
		return string(body), err
	}

	orders, err := sluice.NewCache(g, sluice.CacheConfig[int, string]{
		Call:     sluice.Call{Endpoint: host}, // as the profile names it
		Load:     func(ctx context.Context, id int) (string, error) { return send(ctx, http.MethodGet, id, nil) },
		TTL:      time.Minute,
		StaleFor: time.Hour,
	})
	if err != nil {
		return err
	}
	for _, id := range []int{0, 1, 2, 0, 1, 2} {
		order, err := orders.Get(ctx, id)
		say(order.Value, err)
	}

	dir, err := os.MkdirTemp("", "shipments") // a real program keeps its folder
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	store, err := boltstore.Open(filepath.Join(dir, "sluice.db"))
	if err != nil {
		return err
	}
	defer store.Close()

	shipments, err := queue.New(g, queue.Config[int]{
		Store: store,
		Handle: func(ctx context.Context, id int) error {
			_, err := send(ctx, http.MethodPost, id, http.Header{"Idempotency-Key": {queue.DeliveryFrom(ctx).ID}})
			return err
		},
	})
	if err != nil {
		return err
	}
	for _, id := range []int{0, 1} {
		if _, err := shipments.Enqueue(ctx, queue.Job[int]{Payload: id, Call: sluice.Call{Endpoint: host}}); err != nil {
			return err
		}
	}

	// A service calls Run until it shuts down. This program stops when the queue is empty.
	ctx, stop := context.WithCancel(ctx)
	drained := make(chan error, 1)
	go func() {
		drained <- shipments.Drain(ctx)
		stop()
	}()
	err = shipments.Run(ctx)
	stop()
	return errors.Join(err, <-drained)
}

func say(words ...any) { fmt.Print(time.Now().Format("05.000 "), fmt.Sprintln(words...)) }

// A shop stands in for the provider. It allows five requests a second, but throttles its
// third request for no reason, and fails the first shipment.
type shop struct {
	mu        sync.Mutex
	recent    []time.Time
	requests  int
	hasFailed bool
}

func (s *shop) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.recent = slices.DeleteFunc(s.recent, func(t time.Time) bool { return time.Since(t) >= time.Second })
	s.recent = append(s.recent, time.Now())
	s.requests++
	switch id := path.Base(r.URL.Path); {
	case len(s.recent) > 5:
		say("shop: 429, over the quota")
		w.WriteHeader(http.StatusTooManyRequests)
	case s.requests == 3:
		say("shop: 429, come back in a second")
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusTooManyRequests)
	case r.Method == http.MethodGet:
		fmt.Fprint(w, "order ", id)
	case !s.hasFailed:
		s.hasFailed = true
		say("shop: 500, could not ship order", id)
		w.WriteHeader(http.StatusInternalServerError)
	default:
		say("shop: shipped order", id)
	}
}
