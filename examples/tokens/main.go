// Tokens sends a batch of streamed model calls to a fake Anthropic on loopback, three
// times: with bare retries, reserving max_tokens for each call, and with sluice counting
// what each call really cost. The fake's minute lasts one second.
//
//	go run ./examples/tokens
package main

import (
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"text/tabwriter"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/fakemodel"
	"github.com/sluice/sluice/sluicehttp"
	"github.com/sluice/sluice/sluicetest"
)

const (
	minute  = time.Second
	workers = 64
	prompt  = `{"model":"fake","max_tokens":4096,"stream":true,"messages":[{"role":"user","content":"Sing."}]}`
)

func main() {
	calls := flag.Int("calls", 500, "the size of the batch")
	flag.Parse()
	if err := run(os.Stdout, *calls); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer, calls int) error {
	// The profile estimates and corrects, so the limits are all there is to write.
	counting := []sluice.Limit{
		{Name: "requests", Quota: 1000, Per: minute, Burst: 100},
		{Name: "output", Quota: 80_000, Per: minute, Kind: sluice.Bucket, Burst: 60_000, Unit: sluice.OutputTokens},
	}
	// A limiter that cannot correct a charge must take every answer to be the longest.
	reserving := []sluice.Limit{{Quota: 80_000 / 4096, Per: minute, Kind: sluice.Bucket, Burst: 60_000 / 4096}}

	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "client\tanswered\tthrottled\tseconds")
	for _, c := range []struct {
		name   string
		limits []sluice.Limit
	}{{"retries alone", nil}, {"reserving max_tokens", reserving}, {"sluice", counting}} {
		began := time.Now()
		answered, throttled, err := batch(c.limits, calls)
		if err != nil {
			return err
		}
		fmt.Fprintf(table, "%s\t%d of %d\t%d\t%.1f\n", c.name, answered, calls, throttled, time.Since(began).Seconds())
	}
	return table.Flush()
}

func batch(limits []sluice.Limit, calls int) (answered, throttled int, _ error) {
	dice := rand.New(rand.NewPCG(1, 0))
	model := fakemodel.New(fakemodel.Config{
		Dialect: sluicetest.Anthropic, Requests: 1000, Tokens: 80_000, Per: minute,
		PerToken: minute / 60 / 50, Output: func() int { return 200 + dice.IntN(601) },
		NoHeaders: true, // their times are whole seconds, which here are minutes
	})
	server := httptest.NewServer(model)
	defer server.Close()

	client, tries := server.Client(), 3
	if limits != nil {
		g, err := sluice.New(sluice.Config{Limits: limits, Utilization: sluice.Auto})
		if err != nil {
			return 0, 0, err
		}
		defer g.Close()
		transport, err := sluicehttp.NewTransport(g, sluicehttp.Config{Provider: sluicehttp.Anthropic(), Base: client.Transport})
		if err != nil {
			return 0, 0, err
		}
		client, tries = &http.Client{Transport: transport}, 1
	}

	var begun, done atomic.Int64
	var working sync.WaitGroup
	for range workers {
		working.Go(func() {
			for begun.Add(1) <= int64(calls) {
				if ask(client, server.URL, tries) {
					done.Add(1)
				}
			}
		})
	}
	working.Wait()
	return int(done.Load()), model.Stats().Throttled, nil
}

// ask retries a throttle when the provider says.
func ask(client *http.Client, url string, tries int) (answered bool) {
	for range tries {
		resp, err := client.Post(url+"/v1/messages", "application/json", strings.NewReader(prompt))
		if err != nil {
			return false
		}
		_, err = io.Copy(io.Discard, resp.Body)
		resp.Body.Close()
		if resp.StatusCode != http.StatusTooManyRequests {
			return err == nil && resp.StatusCode == http.StatusOK
		}
		wait, _ := time.ParseDuration(resp.Header.Get("Retry-After-Ms") + "ms")
		time.Sleep(wait)
	}
	return false
}
