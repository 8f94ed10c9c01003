package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/ratelimiter"
	"go.uber.org/ratelimit"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice"
)

// No limit binds while cost is measured.
const hugeQuota, hugeBurst = 1_000_000_000, 1_000_000

func costParts() []part {
	return []part{{"cost/do", costOfDo}, {"cost/allow", costOfAllow}, {"cost/hit", costOfHit}}
}

// A stack is the set of limits in a heat.
type stack struct {
	name   string
	limits []sluice.Limit
	calls  [2]sluice.Call // made in turn
	// The most that sluice may cost, as a fraction of each peer, or zero for no target.
	doGlue, doFailsafe, allowXTime, allowOthers float64
}

var (
	bucket      = []sluice.Limit{{Kind: sluice.Bucket}}
	threeLimits = []sluice.Limit{{}, {Endpoints: []string{"orders"}}, {By: sluice.ByAccount}}
	oneShop     = [2]sluice.Call{{Endpoint: "orders", Account: "shop-1"}, {Endpoint: "orders", Account: "shop-1"}}
	twoShops    = [2]sluice.Call{{Endpoint: "orders", Account: "shop-1"}, {Endpoint: "orders", Account: "shop-2"}}

	stacks = []stack{
		{name: "Bucket", limits: bucket, calls: oneShop, doGlue: 0.5, doFailsafe: 0.25, allowXTime: 1.25, allowOthers: 1},
		{name: "Sliding", limits: []sluice.Limit{{}}, calls: oneShop},
		{name: "3 limits", limits: threeLimits, calls: oneShop, doGlue: 0.35, allowXTime: 1},
		{name: "Bucket, 2 accounts", limits: bucket, calls: twoShops},
		{name: "3 limits, 2 accounts", limits: threeLimits, calls: twoShops},
	}
)

const stackMethod = "No limit binds. The peers have no sliding window and use their buckets throughout. " +
	"The 3 limits are sliding ones for the app, the endpoint and the account; " +
	"the peers chain three limiters, and are spared finding the account's. " +
	"Like calls in a row share one of sluice's decisions, and those of 2 accounts in turn cannot."

func (s stack) guard(ctx context.Context) *sluice.Guard {
	var cfg sluice.Config
	for _, l := range s.limits {
		l.Quota, l.Per, l.Burst = hugeQuota, time.Second, hugeBurst
		cfg.Limits = append(cfg.Limits, l)
	}
	return guardUntil(ctx, cfg)
}

// forEach returns a peer's limiter for each limit of s.
func forEach[L any](s stack, build func() L) []L {
	limiters := make([]L, len(s.limits))
	for i := range limiters {
		limiters[i] = build()
	}
	return limiters
}

func hugeXTime() *rate.Limiter { return rate.NewLimiter(hugeQuota, hugeBurst) }
func hugeUber() ratelimit.Limiter {
	return ratelimit.New(hugeQuota, ratelimit.WithSlack(hugeBurst))
}
func hugeFailsafe() ratelimiter.RateLimiter[int] {
	return ratelimiter.NewBurstyBuilder[int](hugeQuota, time.Second).WithMaxWaitTime(maxWait).Build()
}

func answer(context.Context) (int, error) { return 1, nil }
func answered(value int, err error) bool  { return value == 1 && err == nil }

func costOfDo(t *testing.T, e effort) table {
	lifetime, end := context.WithCancel(t.Context())
	defer end()
	ctx := context.Background()
	var heats []heat
	for _, s := range stacks {
		g, buckets := s.guard(lifetime), forEach(s, hugeXTime)
		glued := glue(0, func(ctx context.Context) error {
			for _, l := range buckets {
				if err := l.Wait(ctx); err != nil {
					return err
				}
			}
			return nil
		})
		executor := failsafe.With(append(failsafePolicies(0), forEach(s, func() failsafe.Policy[int] { return hugeFailsafe() })...)...)
		heats = append(heats, heat{s.name, []runner{
			{"sluice", func(i int) bool { return answered(sluice.Do(ctx, g, s.calls[i&1], answer)) }, 0},
			{"glue", func(int) bool { return answered(glued(ctx, answer)) }, s.doGlue},
			{"failsafe-go", func(int) bool { return answered(executor.Get(func() (int, error) { return answer(ctx) })) }, s.doFailsafe},
		}})
	}
	return race(t, e, "Cost of Do", "A call through retry, breaker and limits. "+stackMethod, heats)
}

func costOfAllow(t *testing.T, e effort) table {
	lifetime, end := context.WithCancel(t.Context())
	defer end()
	var heats []heat
	for _, s := range stacks {
		g, buckets, ubers, failsafes := s.guard(lifetime), forEach(s, hugeXTime), forEach(s, hugeUber), forEach(s, hugeFailsafe)
		heats = append(heats, heat{s.name, []runner{
			{"sluice", func(i int) bool { ok, _ := g.Allow(s.calls[i&1]); return ok }, 0},
			{"x/time", func(int) bool { return all(buckets, (*rate.Limiter).Allow) }, s.allowXTime},
			{"uber ratelimit", func(int) bool { return all(ubers, func(l ratelimit.Limiter) bool { return !l.Take().IsZero() }) }, s.allowOthers},
			{"failsafe-go", func(int) bool { return all(failsafes, ratelimiter.RateLimiter[int].TryAcquirePermit) }, s.allowOthers},
		}})
	}
	return race(t, e, "Cost of Allow", "A permit alone. "+stackMethod, heats)
}

func all[L any](limiters []L, allow func(L) bool) bool {
	for _, l := range limiters {
		if !allow(l) {
			return false
		}
	}
	return true
}

func costOfHit(t *testing.T, e effort) table {
	ctx, end := context.WithCancel(t.Context())
	defer end()
	var loads atomic.Int64
	s := cacheSetup{setup: setup{quota: hugeQuota, burst: hugeBurst}, ttl: time.Hour, staleFor: time.Hour, load: func(ctx context.Context) (int, error) {
		loads.Add(1)
		return answer(ctx)
	}}
	few := hitHeat(ctx, s, 1024, map[string]float64{"sturdyc": 0.6, "otter": 1.1, sturdycGet: 0.7})
	s.room = 2 * capacity // sturdyc evicts when one of its shards is full
	many := hitHeat(ctx, s, 10_000, map[string]float64{"sturdyc": 0.6})

	loads.Store(0)
	result := race(t, e, "Cost of a cache hit", "A read-through get of string keys in turn. The glue is an unbounded map. sturdyc's Get cannot load.", []heat{few, many})
	if loads.Load() > 0 {
		t.Fatalf("%d reads were not hits", loads.Load())
	}
	return result
}

const sturdycGet = "sturdyc, Get alone"

// hitHeat fills each side's cache with count keys.
func hitHeat(ctx context.Context, s cacheSetup, count int, targets map[string]float64) heat {
	keys, h := keyNames(count), heat{name: fmt.Sprint(count, " keys")}
	for _, side := range cacheSides {
		get := side.build(ctx, s)
		r := runner{side.name, func(i int) bool { return answered(get(ctx, keys[i%count])) }, targets[side.name]}
		for i := range count {
			r.op(i)
		}
		h.runners = append(h.runners, r)
	}
	plain := sturdycClient(s)
	for _, key := range keys {
		plain.Set(key, 1)
	}
	h.runners = append(h.runners, runner{sturdycGet, func(i int) bool { _, ok := plain.Get(keys[i%count]); return ok }, targets[sturdycGet]})
	return h
}

func keyNames(count int) []string {
	keys := make([]string, count)
	for i := range keys {
		keys[i] = fmt.Sprint("item-", i)
	}
	return keys
}
