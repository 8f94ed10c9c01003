// Models sends a batch of prompts to a stand-in for Anthropic's API, within its limits on
// requests and tokens. docs/recipes.md explains the settings.
//
//	go run ./examples/models
package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicehttp"
	"github.com/sluice/sluice/sluicetest"
)

const (
	prompts = 100
	prompt  = `{"model":"small","max_tokens":4096,"messages":[{"role":"user","content":"Describe a teapot."}]}`
)

func main() {
	if err := run(os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer) error {
	api := standIn()

	g, err := sluice.New(sluice.Config{
		Limits: []sluice.Limit{
			{Name: "requests", Quota: 1000, Per: time.Minute, Burst: 100, By: sluice.ByEndpoint},
			{Name: "input", Quota: 450_000, Per: time.Minute, Kind: sluice.Bucket, Unit: sluice.InputTokens, By: sluice.ByEndpoint},
			{Name: "output", Quota: 80_000, Per: time.Minute, Kind: sluice.Bucket, Unit: sluice.OutputTokens, By: sluice.ByEndpoint, Burst: 60_000},
		},
		MaxWait: 10 * time.Minute,
	})
	if err != nil {
		return err
	}
	defer g.Close()
	profile := sluicehttp.Anthropic()
	transport, err := sluicehttp.NewTransport(g, sluicehttp.Config{
		Provider: profile,
		Base:     api, // leave this out to use the network
	})
	if err != nil {
		return err
	}
	client := &http.Client{Transport: transport}

	began := time.Now()
	errs := make([]error, prompts)
	var batch sync.WaitGroup
	for i := range prompts {
		batch.Go(func() { errs[i] = ask(client, profile) })
	}
	batch.Wait()
	if err := errors.Join(errs...); err != nil {
		return err
	}
	fmt.Fprintf(out, "%d answers in %.0f s, with %d throttles\n", prompts, time.Since(began).Seconds(), api.Stats().Throttled)
	for _, l := range g.Stats().Limits {
		fmt.Fprintf(out, "%s: %d spent\n", l.Limit.Name, l.Spent)
	}
	return nil
}

func ask(client *http.Client, profile sluicehttp.Provider) error {
	resp, err := client.Post("https://models.example/v1/messages", "application/json", strings.NewReader(prompt))
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if err := profile.Check(resp); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, resp.Body) // the charge is corrected as the reply is read
	return err
}

// standIn answers each prompt with 300 tokens, and charges for them as Anthropic does.
func standIn() *sluicetest.Provider {
	return sluicetest.NewProvider(sluicetest.ProviderConfig{
		Dialect: sluicetest.Anthropic,
		Latency: 300 * time.Millisecond,
		Limits: []sluice.Limit{
			{Quota: 1000, Per: time.Minute},
			{Quota: 80_000, Per: time.Minute, Kind: sluice.Bucket, Burst: 80_000, Unit: sluice.OutputTokens},
		},
		Call: func(_ *sluicehttp.Request, call sluice.Call) sluice.Call {
			call.Units.OutputTokens = 0 // none has been generated yet
			return call
		},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			sluicetest.Charge(r.Context(), sluice.Units{OutputTokens: 300})
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprint(w, `{"type":"message","usage":{"input_tokens":20,"output_tokens":300}}`)
		}),
	})
}
