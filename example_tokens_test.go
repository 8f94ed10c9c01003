package sluice_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/sluice/sluice"
)

type reply struct{ In, Out int }

func ask(ctx context.Context) (reply, error) { return reply{In: 850, Out: 300}, ctx.Err() }

func ExampleCorrect() {
	g, err := sluice.New(sluice.Config{Limits: []sluice.Limit{
		{Name: "requests", Quota: 1000, Per: time.Minute},
		{Name: "output", Quota: 80_000, Per: time.Minute, Kind: sluice.Bucket, Burst: 60_000, Unit: sluice.OutputTokens},
		{Name: "streams", Quota: 5, Kind: sluice.Concurrent, By: sluice.ByAccount},
	}})
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()
	ctx := context.Background()

	call := sluice.Call{Units: sluice.Units{InputTokens: 900, OutputTokens: 4096}} // the estimate
	answer, err := sluice.Do(ctx, g, call, func(ctx context.Context) (reply, error) {
		r, err := ask(ctx)
		if err == nil {
			sluice.Correct(ctx, sluice.Units{InputTokens: r.In, OutputTokens: r.Out}) // what it really cost
		}
		return r, err
	})
	fmt.Println(answer, err, g.Stats().Limits[1].Spent)
	// Output: {850 300} <nil> 300
}

type stream struct{ ctx context.Context }

func openStream(ctx context.Context) (stream, error) { return stream{ctx}, ctx.Err() }

func (s stream) readAll() (reply, error) { return ask(s.ctx) }

func ExampleGuard_Hold() {
	g, err := sluice.New(sluice.Config{Limits: []sluice.Limit{{Quota: 5, Kind: sluice.Concurrent}}})
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()
	ctx, call := context.Background(), sluice.Call{}

	var permit *sluice.Permit
	s, err := sluice.Do(ctx, g, call, func(ctx context.Context) (stream, error) {
		permit = g.Hold(ctx, call) // an error from this function ends it
		return openStream(ctx)
	})
	if err != nil {
		return
	}
	fmt.Println("open:", g.Stats().Limits[0].Open)

	r, err := s.readAll()
	if err == nil {
		permit.Correct(sluice.Units{InputTokens: r.In, OutputTokens: r.Out})
	}
	permit.Release(err)
	fmt.Println("open:", g.Stats().Limits[0].Open)
	// Output:
	// open: 1
	// open: 0
}
