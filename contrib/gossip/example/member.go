package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/contrib/gossip"
)

const (
	envProvider = "EXAMPLE_PROVIDER"
	envKey      = "EXAMPLE_KEY"
	envSeeds    = "EXAMPLE_SEEDS"
)

// runMember is one process of the fleet. It prints its address, and then answers
// each command on standard input with a line, until that input ends.
func runMember() error {
	seeds := strings.Fields(os.Getenv(envSeeds))
	node, err := gossip.New(gossip.Config{
		Bind: "127.0.0.1:0", Key: []byte(os.Getenv(envKey)),
		Seeds: seeds, First: len(seeds) == 0,
		Hold: hold, ProbeInterval: probe,
	})
	if err != nil {
		return err
	}
	defer node.Close()

	g, err := sluice.New(sluice.Config{
		Limits:      []sluice.Limit{{Name: "app", Quota: quota, Per: time.Second}},
		Utilization: sluice.Auto,
		Partition:   sluice.Partition{Discover: node.Discover, Relay: node, Interval: probe, Settle: settle},
	})
	if err != nil {
		return err
	}
	var callers sync.WaitGroup
	defer callers.Wait()
	defer g.Close()

	prices, err := sluice.NewCache(g, sluice.CacheConfig[string, string]{
		Call: sluice.Call{Endpoint: "prices", Priority: sluice.Critical}, TTL: time.Hour,
		Load: func(ctx context.Context, _ string) (string, error) { return callProvider(ctx) },
	})
	if err != nil {
		return err
	}
	for range 4 {
		callers.Go(func() { keepCalling(g) })
	}

	fmt.Println(node.Addr())
	for commands := bufio.NewScanner(os.Stdin); commands.Scan(); {
		fmt.Println(obey(commands.Text(), g, prices))
	}
	return nil
}

func obey(command string, g *sluice.Guard, prices *sluice.Cache[string, string]) string {
	switch command {
	case "shares":
		return fmt.Sprint(g.Stats().Fleet.Divisor, g.Ready())
	case "read":
		if _, err := prices.Get(context.Background(), "tea"); err != nil {
			return err.Error()
		}
	case "invalidate":
		prices.Invalidate("tea")
	}
	if _, held := prices.Peek("tea"); held {
		return "held"
	}
	return "gone"
}

func keepCalling(g *sluice.Guard) {
	for {
		_, err := sluice.Do(context.Background(), g, sluice.Call{Endpoint: "orders"}, callProvider)
		if errors.Is(err, sluice.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(probe)
		}
	}
}

func callProvider(ctx context.Context) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, os.Getenv(envProvider), nil)
	if err != nil {
		return "", sluice.Permanent(err)
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if resp.StatusCode == http.StatusTooManyRequests {
		return "", sluice.Throttled(nil, 0)
	}
	return string(body), err
}
