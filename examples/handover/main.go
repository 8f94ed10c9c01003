// Handover replaces three instances one by one, each with a fresh disk, while they have a
// backlog. Each leaver posts its jobs to a peer, over HTTP on loopback.
//
//	go run ./examples/handover
//
// peer.go has the two ends of the transfer, and instance.go the order of a shutdown.
package main

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"sync"

	"github.com/sluice/sluice/queue"
)

const (
	instances     = 3
	stepsPerOrder = 5
)

// A step is one of the calls that an order needs, which must reach the provider in turn.
type step struct{ Order, Number int }

func main() {
	orders := flag.Int("orders", 120, "how many orders to add, of five jobs each")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Stdout, max(*orders, 0))
	if stop(); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer, orders int) (err error) {
	token := rand.Text() // in a cluster, a Secret that all the pods mount
	seen := &provider{done: map[step]int{}}
	var fleet [instances]*instance
	defer func() {
		for _, in := range fleet {
			if in != nil {
				_ = in.destroy()
			}
		}
	}()
	for i := range fleet {
		if fleet[i], err = startInstance(token, seen.call); err != nil {
			return err
		}
		// The backlog builds up behind a pause, which is lifted below.
		if err := fleet[i].steps.Pause(""); err != nil {
			return err
		}
	}
	for order := range orders {
		for number := range stepsPerOrder {
			job := queue.Job[step]{Payload: step{order, number}, Sequence: fmt.Sprint("order-", order)}
			if _, err := fleet[order%instances].steps.Enqueue(ctx, job); err != nil {
				return err
			}
		}
	}
	for _, in := range fleet {
		if err := in.steps.Resume(""); err != nil {
			return err
		}
	}

	for i, leaver := range fleet {
		moved, err := leaver.leave(ctx, []string{fleet[(i+1)%instances].url, fleet[(i+2)%instances].url})
		if err != nil {
			return err
		}
		if err := leaver.destroy(); err != nil {
			return err
		}
		fmt.Fprintf(out, "instance %d handed over %d jobs, and its disk is gone\n", i, moved)
		if fleet[i], err = startInstance(token, seen.call); err != nil {
			return err
		}
	}
	for _, in := range fleet {
		if err := in.steps.Drain(ctx); err != nil {
			return err
		}
	}
	seen.report(out, orders*stepsPerOrder)
	return nil
}

// A provider stands for the API, and notes what reaches it.
type provider struct {
	mu              sync.Mutex
	done            map[step]int
	repeated, early int
}

func (p *provider) call(_ context.Context, s step) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.Number > 0 && p.done[step{s.Order, s.Number - 1}] == 0 {
		p.early++
	}
	if p.done[s]++; p.done[s] > 1 {
		p.repeated++
	}
	return nil
}

func (p *provider) report(out io.Writer, accepted int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	fmt.Fprintf(out, "%d jobs accepted: %d lost, %d repeated, %d out of order\n", accepted, accepted-len(p.done), p.repeated, p.early)
}
