package queue_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/queue"
	"github.com/sluice/sluice/sluicehttp"
)

// A handler sends its job through an http.Client on the queue's own guard. The shop throttles
// the first request under a 200, so the job is postponed, and two requests cost two units.
func Example_guardedClient() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1) == 1 {
			_, _ = io.WriteString(w, `{"errors": [{"extensions": {"code": "THROTTLED"}}]}`)
			return
		}
		stop()
		_, _ = io.WriteString(w, `{"data": {}}`)
	}))
	defer server.Close()
	const shop, mutation = "127.0.0.1", `{"query": "mutation { fulfil(order: 1042) }"}`
	url := server.URL + "/admin/api/graphql.json"

	guard, err := sluice.New(sluice.Config{Limits: []sluice.Limit{
		{Name: "day", Quota: 10_000, Kind: sluice.Daily},
		{Name: "shop", Quota: 20, Per: time.Second, By: sluice.ByAccount},
	}})
	check(err)
	defer guard.Close()

	shopify := sluicehttp.Shopify()
	transport, err := sluicehttp.NewTransport(guard, sluicehttp.Config{Provider: shopify})
	check(err)
	client := &http.Client{Transport: transport}

	mutations, err := queue.New(guard, queue.Config[string]{
		Handle: func(ctx context.Context, body string) error {
			req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body))
			if err != nil {
				return sluice.NotSent(err)
			}
			req.Header.Set("Content-Type", "application/json")
			resp, err := client.Do(req)
			if err != nil {
				return err
			}
			defer resp.Body.Close()
			return shopify.Check(resp)
		},
	})
	check(err)

	_, err = mutations.Enqueue(ctx, queue.Job[string]{
		Payload: mutation,
		Call:    sluice.Call{Endpoint: "graphql", Account: shop}, // as the profile names them
	})
	check(err)
	check(mutations.Run(ctx))

	fmt.Println(mutations.Stats().Handled, "job,", requests.Load(), "requests,", guard.Stats().Limits[0].Used, "units")
	// Output: 1 job, 2 requests, 2 units
}
