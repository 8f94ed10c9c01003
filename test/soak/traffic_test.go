package soak

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/status"
)

func (n *node) startTraffic(ctx context.Context) {
	n.running.Go(func() {
		if err := n.queue.Run(ctx); err != nil {
			assert.ErrorIs(n.t, err, sluice.ErrClosed)
		}
	})
	n.running.Go(func() {
		for ; ctx.Err() == nil; pause(ctx, n.upTo(5*time.Second)) {
			n.requeueDead()
		}
	})
	n.running.Go(func() {
		for ; ctx.Err() == nil; pause(ctx, n.upTo(300*time.Millisecond)) {
			if n.lull.Load() { // only then is there room for hedges
				n.impatiently(ctx, func(ctx context.Context) {
					n.call(ctx, sluice.Call{Endpoint: "slow", Account: fmt.Sprint(n.dice.IntN(20))})
				})
			}
		}
	})
	page := status.Handler(n.guard, n.queue)
	watch := func(context.Context) {
		reply := httptest.NewRecorder()
		page.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/?format=json", nil))
		assert.Equal(n.t, http.StatusOK, reply.Code, reply.Body.String())
	}
	for _, users := range []struct {
		count int
		rest  time.Duration
		act   func(context.Context)
	}{
		{6, 300 * time.Millisecond, func(ctx context.Context) { n.call(ctx, n.anyCall()) }},
		// Each of these leans on one limit, so that a leak in it is not hidden by another.
		{2, 100 * time.Millisecond, func(ctx context.Context) { n.call(ctx, sluice.Call{Endpoint: "orders", Account: "buyer"}) }},
		{3, 100 * time.Millisecond, func(ctx context.Context) { n.call(ctx, sluice.Call{Account: fmt.Sprint(n.dice.IntN(20))}) }},
		{1, time.Second, n.takePermit},
		{3, 500 * time.Millisecond, n.useCache},
		{2, time.Second, n.fetchPage},
		{1, 3 * time.Second, n.submitJob},
		{1, 10 * time.Second, watch},
	} {
		for range users.count {
			n.running.Go(func() {
				for ; ctx.Err() == nil && !n.draining.Load(); pause(ctx, n.upTo(users.rest)) {
					if !n.lull.Load() || n.oneIn(40) {
						n.impatiently(ctx, users.act)
					}
				}
			})
		}
	}
}

// impatiently acts at any priority, and may give up by deadline or by cancelling.
// It survives only the panics that the soak injects.
func (n *node) impatiently(ctx context.Context, act func(context.Context)) {
	defer func() {
		if p := recover(); p != nil && !strings.Contains(fmt.Sprint(p), injectedPanic) {
			panic(p)
		}
	}()
	ctx, cancel := context.WithCancel(sluice.WithPriority(ctx, sluice.Priority(n.dice.IntN(3)-1)))
	defer cancel()
	switch n.dice.IntN(8) {
	case 0:
		defer time.AfterFunc(n.upTo(300*time.Millisecond), cancel).Stop()
	case 1:
		var release context.CancelFunc
		ctx, release = context.WithTimeout(ctx, n.upTo(time.Second))
		defer release()
	}
	began := time.Now()
	act(ctx)
	assert.Less(n.t, time.Since(began), 3*time.Minute, "a caller was stuck")
}

func (n *node) record(success string, err error) {
	var e *sluice.Error
	if err == nil {
		n.tally.add(success)
	} else if assert.ErrorAs(n.t, err, &e) {
		n.tally.add(string(e.Reason))
	}
}

// anyCall has a few busy accounts and an endless tail. The tail avoids "sync",
// whose accounts the provider remembers for good.
func (n *node) anyCall() sluice.Call {
	call := sluice.Call{Endpoint: "sync", Account: "busy", NonIdempotent: n.oneIn(5)}
	switch n.dice.IntN(10) {
	case 0, 1:
		call.Endpoint, call.Account = "orders", fmt.Sprint(n.dice.IntN(3))
	case 2:
		call.Endpoint = "reports"
	case 3:
		call.Endpoint, call.Account = fmt.Sprint("lookup-", n.dice.Uint64()), fmt.Sprint(n.dice.Uint64())
	case 4:
		call.Cost = 2
	case 5:
		call.Units.OutputTokens = n.dice.IntN(500)
	}
	return call
}

func (n *node) call(ctx context.Context, call sluice.Call) {
	_, err := sluice.Do(ctx, n.guard, call, sluice.Hedged(n.guard, func(ctx context.Context) (struct{}, error) {
		if n.oneIn(10) { // a hold that is never released ends with its context
			n.guard.Hold(ctx, call).Correct(sluice.Units{OutputTokens: n.dice.IntN(500)})
		}
		if call.Endpoint == "slow" {
			defer pause(ctx, n.upTo(time.Second))
		}
		return struct{}{}, n.send(ctx, call)
	}))
	n.record("do", err)
}

// takePermit sends nothing, since Allow and Wait do not say which key they charged.
func (n *node) takePermit(ctx context.Context) {
	if call := n.anyCall(); n.oneIn(2) {
		n.record("wait", n.guard.Wait(ctx, call))
	} else {
		n.guard.Allow(call)
	}
}

func valueOf(key int) int { return ^key }

func (n *node) loadItems(ctx context.Context, keys []int) (map[int]int, error) {
	assert.LessOrEqual(n.t, len(keys), maxBatch)
	if len(keys) == maxBatch {
		n.tally.add("full batch")
	}
	if err := n.send(ctx, sluice.Call{Endpoint: "items"}); err != nil {
		return nil, err
	}
	values, failed := map[int]int{}, sluice.KeyErrors[int]{}
	for _, key := range keys {
		if n.fault("key failure", 50) {
			failed[key] = errors.New("injected failure")
		} else if key%13 != 0 {
			values[key] = valueOf(key)
		}
	}
	if len(failed) > 0 {
		return values, failed
	}
	return values, nil
}

func (n *node) useCache(ctx context.Context) {
	key := n.dice.IntN(2 * warmKeys)
	check := func(r sluice.Result[int], err error) {
		n.record("cached read", err)
		if err == nil {
			assert.Equal(n.t, valueOf(key), r.Value)
		}
		if r.Stale {
			n.tally.add("stale read")
		}
	}
	switch n.dice.IntN(12) {
	case 0:
		n.items.Invalidate(key)
	case 1:
		n.items.Set(key, valueOf(key))
	case 2:
		r, err := n.items.GetFresh(ctx, key, time.Second)
		assert.False(n.t, r.Stale || r.Fallback)
		check(r, err)
	case 3:
		found, _ := n.items.GetMany(ctx, []int{key, key + 1, n.dice.Int(), n.dice.Int()}) // what failed is missing
		for key, r := range found {
			assert.Equal(n.t, valueOf(key), r.Value)
		}
	default:
		check(n.items.Get(ctx, key))
	}
}

// pageServer answers each request with its path, in process.
type pageServer struct{ *world }

func (s pageServer) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := s.send(r.Context(), sluice.Call{Endpoint: r.URL.Host}); err != nil {
		return nil, err
	}
	reply := httptest.NewRecorder()
	if s.fault("throttle", 50) {
		reply.Header().Set("Retry-After", "1")
		reply.WriteHeader(http.StatusTooManyRequests)
	}
	_, _ = reply.WriteString(r.URL.Path)
	return reply.Result(), nil
}

func (n *node) fetchPage(ctx context.Context) {
	method, page := http.MethodGet, n.dice.IntN(10)
	switch n.dice.IntN(8) {
	case 0:
		method = http.MethodPut
	case 1:
		page = n.dice.Int()
	}
	req, err := http.NewRequestWithContext(ctx, method, fmt.Sprint("http://pages.invalid/", page), nil)
	if !assert.NoError(n.t, err) {
		return
	}
	resp, err := n.transport.RoundTrip(req)
	n.record("http", err)
	if err != nil {
		return
	}
	defer resp.Body.Close()
	if body, err := io.ReadAll(resp.Body); ctx.Err() == nil {
		assert.NoError(n.t, err)
		assert.Equal(n.t, req.URL.Path, string(body))
	}
}
