package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/sluice/sluice"
)

const envMember, memberReady = "SLUICE_BENCHMARK_MEMBER", "ready"

// A fleetSide is one way to share a quota among processes.
type fleetSide string

const (
	borrowing    fleetSide = "sluice"
	notBorrowing fleetSide = "sluice without Borrow"
	redisRate    fleetSide = "redis_rate"
)

// A memberConfig reaches a member as JSON in its environment.
type memberConfig struct {
	Side            fleetSide
	Index           int
	Provider, Redis string
	Fleet           gossipFleet
}

// startMember starts a copy of this program. It is idle until it is told a number of calls a second.
func startMember(t *testing.T, cfg memberConfig) *process {
	p := &process{
		name:      fmt.Sprintf("member %d of %s", cfg.Index, cfg.Side),
		args:      []string{must(os.Executable())},
		env:       []string{envMember + "=" + string(must(json.Marshal(cfg)))},
		readyLine: memberReady,
	}
	p.start(t)
	return p
}

// becomeMemberIfAsked does not return in a process that startMember started.
func becomeMemberIfAsked() {
	text := os.Getenv(envMember)
	if text == "" {
		return
	}
	var cfg memberConfig
	if err := json.Unmarshal([]byte(text), &cfg); err != nil {
		log.Fatalf("%s: %v", envMember, err)
	}
	load := make(chan float64, 1)
	go func() {
		do := cfg.guard()
		fmt.Println(memberReady)
		cfg.offer(do, <-load)
	}()
	// Standard input ends when the parent does, however it dies.
	var perSecond float64
	if _, err := fmt.Scanln(&perSecond); err == nil {
		load <- perSecond
		_, _ = io.Copy(io.Discard, os.Stdin)
	}
	os.Exit(0)
}

// guard returns once the member may call. What it starts lasts as long as the process.
func (c memberConfig) guard() doFunc {
	if c.Side == redisRate {
		return guardWithRedis(c.Redis)
	}
	g, _ := c.Fleet.join(c.Index, sluice.Limit{Quota: quota, Per: time.Second}, c.Side == borrowing)
	if err := awaitWholeFleet(g); err != nil {
		log.Fatal(err)
	}
	return func(ctx context.Context, fn work) (int, error) {
		return sluice.Do(ctx, g, sluice.Call{Attempts: 1, MaxWait: fleetMaxWait}, fn)
	}
}

// offer starts calls at random moments, the same for every side, however earlier ones fare.
func (c memberConfig) offer(do doFunc, perSecond float64) {
	random := rand.New(rand.NewPCG(uint64(c.Index), 0))
	for next := time.Now(); ; time.Sleep(time.Until(next)) {
		go func() { _, _ = do(context.Background(), c.callProvider) }() // the provider keeps the score
		next = next.Add(time.Duration(random.ExpFloat64() * float64(interval(perSecond))))
	}
}

func (c memberConfig) callProvider(ctx context.Context) (int, error) {
	resp, err := http.DefaultClient.Do(must(http.NewRequestWithContext(ctx, http.MethodGet, c.Provider, nil)))
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	if resp.StatusCode == http.StatusTooManyRequests {
		wait, _ := time.ParseDuration(resp.Header.Get("Retry-After-Ms") + "ms")
		return 0, sluice.Throttled(nil, wait)
	}
	return 1, err
}
