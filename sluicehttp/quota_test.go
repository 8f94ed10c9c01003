package sluicehttp_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/fakemodel"
	"github.com/sluice/sluice/sluicehttp"
	"github.com/sluice/sluice/sluicetest"
)

// usedBy64 has 64 callers repeat a request for 20 minutes, and returns the part of a quota
// per minute that was charged from the fifth on. Without -all it takes the second to the fifth.
func usedBy64(transport http.RoundTripper, next func() *http.Request, charged func() int, quota int) float64 {
	ctx, stop := context.WithCancel(context.Background())
	var callers sync.WaitGroup
	defer callers.Wait()
	defer stop()
	for range 64 {
		callers.Go(func() {
			for ctx.Err() == nil {
				if fetch(transport, next().WithContext(ctx)).err != nil {
					time.Sleep(100 * time.Millisecond)
				}
			}
		})
	}
	settling, measured := time.Minute, 4*time.Minute
	if *allRows {
		settling, measured = 5*time.Minute, 15*time.Minute
	}
	time.Sleep(settling)
	before := charged()
	time.Sleep(measured)
	return float64(charged()-before) / measured.Minutes() / float64(quota)
}

var allRows = flag.Bool("all", false, "run every simulation, at full length, and stream 1 GiB")

func TestAModelsTokensAreUsedWithNoThrottle(t *testing.T) {
	const quota = 80_000
	limits := func(unit sluice.Unit, kind sluice.Kind, burst int) []sluice.Limit {
		return []sluice.Limit{{Quota: 1000, Per: time.Minute}, {Quota: quota, Per: time.Minute, Kind: kind, Burst: burst, Unit: unit}}
	}
	const messages, chat = "POST /v1/messages", "POST /v1/chat/completions"
	for name, c := range map[string]struct {
		line      string
		limits    []sluice.Limit
		noHeaders bool
		slow      bool
		call      func(*sluicehttp.Request, sluice.Call) sluice.Call
	}{
		"Anthropic, Burst 60,000":                       {line: messages, limits: limits(sluice.OutputTokens, sluice.Bucket, 60_000)},
		"Anthropic, default Burst":                      {line: messages, limits: limits(sluice.OutputTokens, sluice.Bucket, 0), slow: true},
		"Anthropic, no headers":                         {line: messages, limits: limits(sluice.OutputTokens, sluice.Bucket, 60_000), noHeaders: true, slow: true},
		"Anthropic, max_tokens reserved, Burst 60,000":  {line: messages, limits: limits(sluice.OutputTokens, sluice.Bucket, 60_000), slow: true, call: reservingAll},
		"Anthropic, max_tokens reserved, default Burst": {line: messages, limits: limits(sluice.OutputTokens, sluice.Bucket, 0), slow: true, call: reservingAll},
		"OpenAI, Burst 60,000":                          {line: chat, limits: limits(sluice.Tokens, sluice.Bucket, 60_000)},
		"OpenAI, default Burst":                         {line: chat, limits: limits(sluice.Tokens, sluice.Bucket, 0)},
	} {
		inBubble(t, name, func(t *testing.T) {
			if c.slow && !*allRows {
				t.Skip("needs -all")
			}
			dice := rand.New(rand.NewPCG(1, 0))
			provider, dialect := sluicehttp.Anthropic(), sluicetest.Anthropic
			if c.line == chat {
				provider, dialect = sluicehttp.OpenAI(), sluicetest.OpenAI
			}
			model := fakemodel.New(fakemodel.Config{
				Dialect: dialect, Requests: 1000, Tokens: quota, Output: func() int { return 200 + dice.IntN(601) }, PerToken: time.Second / 50, NoHeaders: c.noHeaders,
			})
			transport := newTransport(t, newGuard(t, sluice.Config{Limits: c.limits, Utilization: 0.95}), sluicehttp.Config{Base: model, Provider: provider, Call: c.call})
			used := usedBy64(transport, func() *http.Request {
				return request(c.line, `{"model":"m","max_tokens":4096,"stream":true,"messages":[{"role":"user","content":"Sing."}]}`, jsonType)
			}, func() int { return model.Stats().Units.OutputTokens }, quota)
			t.Logf("%.1f%% used, %+v", 100*used, model.Stats())
			if c.call == nil { // the others are measured for comparison
				assert.GreaterOrEqual(t, used, 0.9)
			}
			assert.Zero(t, model.Stats().Throttled)
		})
	}
}

// reservingAll is a caller who sets the estimate back to max_tokens.
func reservingAll(_ *sluicehttp.Request, call sluice.Call) sluice.Call {
	call.Units.OutputTokens = 4096
	return call
}

func TestAnswersThatSuddenlyGrowHoldUpLaterCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var length atomic.Int64
		model := fakemodel.New(fakemodel.Config{
			Dialect: sluicetest.Anthropic, Requests: 1000, Tokens: 80_000, Output: func() int { return int(length.Load()) }, PerToken: time.Second / 50,
		})
		transport := newTransport(t, newGuard(t, sluice.Config{Utilization: 0.95, MaxWait: time.Hour, Limits: []sluice.Limit{
			{Quota: 80_000, Per: time.Minute, Kind: sluice.Bucket, Burst: 60_000, Unit: sluice.OutputTokens},
		}}), sluicehttp.Config{Base: model, Provider: sluicehttp.Anthropic()})
		ask := func() {
			assert.NoError(t, fetch(transport, request("POST /v1/messages", `{"model":"m","max_tokens":4096,"stream":true}`, jsonType)).err)
		}
		length.Store(20)
		for range 16 {
			ask()
		}
		length.Store(4000)
		var callers sync.WaitGroup
		for range 64 {
			callers.Go(ask)
		}
		time.Sleep(70 * time.Second)
		ask()
		callers.Wait()
		assert.Zero(t, model.Stats().Throttled)
	})
}

func TestShopifysPointsAreUsedWithNoThrottle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size, restore, requested, actual = 2000, 100, 750, 150
		var mu sync.Mutex
		level, at := float64(size), time.Now()
		// add returns the level, and changes it only if that leaves no debt.
		add := func(points float64) (_ float64, ok bool) {
			mu.Lock()
			defer mu.Unlock()
			level, at = min(size, level+restore*time.Since(at).Seconds()), time.Now()
			if ok = level+points >= 0; ok {
				level = min(size, level+points)
			}
			return level, ok
		}
		var charged, throttled atomic.Int64
		data := strings.Repeat(`{"id":"gid://shop/Product/1","title":"A \"fine\" hat"},`, 100_000/55)
		r := newRig(t, sluice.Config{Utilization: 0.95, Limits: []sluice.Limit{
			{Quota: restore, Per: time.Second, Burst: 1800, Kind: sluice.Bucket, Unit: sluice.Points, By: sluice.ByAccount},
		}}, sluicehttp.Config{Provider: sluicehttp.Shopify()}, func(visit) reply {
			if left, ok := add(-requested); !ok {
				throttled.Add(1)
				return says(http.StatusOK, `{"errors":[{"extensions":{"code":"THROTTLED"}}],`+shopifyCost(requested, "null", left)+`}`)
			}
			time.Sleep(300 * time.Millisecond)
			left, _ := add(requested - actual)
			charged.Add(actual)
			return says(http.StatusOK, `{"data":{"products":[`+data+`{}]},`+shopifyCost(requested, actual, left)+`}`)
		})
		used := usedBy64(r.transport, func() *http.Request {
			return request(shopifyQuery, `{"query":"{products(first:250){nodes{id title}}}"}`, jsonType)
		}, func() int { return int(charged.Load()) }, 60*restore)
		t.Logf("%.1f%% used, %d throttled", 100*used, throttled.Load())
		assert.GreaterOrEqual(t, used, 0.85)
		assert.Zero(t, throttled.Load())
	})
}

const shopifyQuery = "POST /admin/api/2026-10/graphql.json"

func shopifyCost(requested, actual any, left float64) string {
	return fmt.Sprintf(`"extensions":{"cost":{"requestedQueryCost":%v,"actualQueryCost":%v,`+
		`"throttleStatus":{"maximumAvailable":2000.0,"currentlyAvailable":%.0f,"restoreRate":100.0}}}`, requested, actual, left)
}
