// HTTP is the second step of docs/getting-started.md: the guard goes under an
// http.Client, which then waits out a throttle by itself.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice"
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

	for id := range 3 {
		order, err := send(ctx, http.MethodGet, id, nil)
		say(order, err)
	}
	return nil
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
