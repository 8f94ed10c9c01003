package main

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/go-redis/redis_rate/v10"

	"github.com/sluice/sluice"
)

func costBesideRedis(t *testing.T, e effort) table {
	const title, target = "Cost of a call in a fleet", 0.01
	if why := whyNoRedis(); why != "" {
		return table{title: title, skipped: why}
	}
	addrs := freeAddrs(t, 1+fleetSize)
	defer startRedis(t, addrs[0]).stop(t)
	client := newRedisClient(addrs[0])
	defer client.Close()

	fleet, guards := newGossipFleet(addrs[1:], e.fleet.poll), make([]*sluice.Guard, fleetSize)
	for i := range guards {
		g, leave := fleet.join(i, sluice.Limit{Quota: hugeQuota, Per: time.Second, Burst: hugeBurst}, true)
		defer leave()
		guards[i] = g
	}
	for _, g := range guards {
		if err := awaitWholeFleet(g); err != nil {
			t.Fatal(err)
		}
	}
	time.Sleep(e.fleet.warmUp) // until the guards are willing to lend

	// At a higher rate the script's arithmetic rounds a call to nothing, and it skips its write.
	ctx, limiter, limit := context.Background(), redis_rate.NewLimiter(client), redis_rate.PerSecond(1_000_000)
	peer := runner{"redis_rate", func(int) bool {
		result, err := limiter.Allow(ctx, redisKey, limit)
		return err == nil && result.Allowed == 1
	}, target}
	g := guards[0]
	method := fmt.Sprintf("No limit binds. sluice calls within its own share of a sliding limit, with Borrow on, as one of %d guards that gossip on loopback in one process. "+
		"redis_rate makes one Allow to redis-server on loopback; the CPU counts do not confine the server.", fleetSize)
	return race(t, e, title, method, []heat{
		{"Do", []runner{{"sluice", func(int) bool { return answered(sluice.Do(ctx, g, sluice.Call{}, answer)) }, 0}, peer}},
		{"Allow", []runner{{"sluice", func(int) bool { ok, _ := g.Allow(sluice.Call{}); return ok }, 0}, peer}},
	})
}
