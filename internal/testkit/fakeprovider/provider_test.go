package fakeprovider

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

const ms = time.Millisecond

func TestCounting(t *testing.T) {
	type step struct {
		at   time.Duration
		req  Request
		wait time.Duration // zero if served
	}
	a, b := Request{Endpoint: "a", Account: "a", Key: "a"}, Request{Endpoint: "b", Account: "b", Key: "b"}
	apart := []step{{0, a, 0}, {0, b, 0}, {0, a, time.Second}}
	for name, tc := range map[string]struct {
		limit Limit
		steps []step
		peak  int
	}{
		"sliding": {Limit{Quota: 2, Per: time.Second},
			[]step{{800 * ms, a, 0}, {900 * ms, b, 0}, {1100 * ms, a, 700 * ms}, {1800 * ms, a, 0}}, 3},
		"fixed": {Limit{Quota: 1, Per: time.Second, Kind: Fixed},
			[]step{{800 * ms, a, 0}, {900 * ms, a, 100 * ms}, {1000 * ms, a, 0}}, 2},
		"bucket": {Limit{Quota: 10, Per: time.Second, Kind: Bucket, Burst: 2},
			[]step{{0, a, 0}, {0, a, 0}, {0, a, 100 * ms}, {100 * ms, a, 0}, {100 * ms, a, 100 * ms}}, 5},
		"daily": {Limit{Quota: 1, Kind: Daily, Location: time.FixedZone("", 8*3600)},
			[]step{{0, a, 0}, {time.Hour, a, 15 * time.Hour}, {16 * time.Hour, a, 0}}, 2},
		"cost": {Limit{Quota: 5, Per: time.Second},
			[]step{{0, a, 0}, {100 * ms, Request{Cost: 3}, 0}, {200 * ms, Request{Cost: 3}, 900 * ms}, {200 * ms, a, 0}}, 8},
		"endpoints":   {Limit{Quota: 1, Per: time.Second, Endpoints: []string{"a"}}, apart, 2},
		"by account":  {Limit{Quota: 1, Per: time.Second, ByAccount: true}, apart, 2},
		"by endpoint": {Limit{Quota: 1, Per: time.Second, ByEndpoint: true}, apart, 2},
		"by key":      {Limit{Quota: 1, Per: time.Second, ByKey: true}, apart, 2},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				tc.limit.Name = name
				p, start := New(Config{Limits: []Limit{tc.limit}}), time.Now()
				for i, s := range tc.steps {
					time.Sleep(time.Until(start.Add(s.at)))
					var want error
					if s.wait > 0 {
						want = &Throttle{name, s.wait}
					}
					require.Equal(t, want, p.Call(t.Context(), s.req), "step %d", i)
				}
				require.Equal(t, len(tc.steps), p.Stats().Calls())
				require.Equal(t, tc.peak, p.Stats().Peak[name])
			})
		})
	}
}

func TestThrottledCallSpendsNoOtherLimit(t *testing.T) {
	p := New(Config{NoHint: true, Limits: []Limit{
		{Name: "app", Quota: 2, Per: time.Hour},
		{Name: "shop", Quota: 1, Per: time.Hour, ByAccount: true},
	}})
	require.NoError(t, p.Call(t.Context(), Request{Account: "a"}))
	require.Equal(t, &Throttle{Limit: "shop"}, p.Call(t.Context(), Request{Account: "a"}))
	require.NoError(t, p.Call(t.Context(), Request{Account: "b"}))
}

func TestSetQuotaKeepsSpending(t *testing.T) {
	p := New(Config{Limits: []Limit{{Name: "app", Quota: 5, Per: time.Hour}}})
	require.NoError(t, p.Call(t.Context(), Request{Cost: 2}))
	p.SetQuota("app", 3)
	require.NoError(t, p.Call(t.Context(), Request{}))
	require.Error(t, p.Call(t.Context(), Request{}))
	require.Panics(t, func() { p.SetQuota("other", 1) })
}

func TestJitterComesBeforeTheCount(t *testing.T) {
	throttles := func(jitter time.Duration) (n int) {
		synctest.Test(t, func(t *testing.T) {
			p := New(Config{Jitter: jitter, Latency: time.Second, Limits: []Limit{{Quota: 10, Per: time.Second}}})
			for range 100 {
				go p.Call(t.Context(), Request{}) //nolint:errcheck // Stats counts the outcomes
				time.Sleep(100 * ms)
			}
			time.Sleep(2 * time.Second)
			n = p.Stats().Throttled
		})
		return n
	}
	require.Zero(t, throttles(0))
	require.Positive(t, throttles(50*ms))
	require.Equal(t, throttles(50*ms), throttles(50*ms), "the seed fixes the run")
}

func TestCancelDuringLatency(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := New(Config{Latency: time.Hour})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, p.Call(ctx, Request{}), context.DeadlineExceeded)
		require.Equal(t, 1, p.Stats().Served)
	})
}

func TestHTTP(t *testing.T) {
	p := New(Config{Limits: []Limit{{Name: "shop", Quota: 3, Per: time.Hour, ByAccount: true, Endpoints: []string{"a/b"}}}})
	s := p.Listen()
	defer s.Close()
	req := Request{Endpoint: "a/b", Account: "x&y", Key: "k", Cost: 2}

	require.NoError(t, s.Call(t.Context(), req))
	var throttle *Throttle
	require.True(t, errors.As(s.Call(t.Context(), req), &throttle))
	require.Equal(t, "shop", throttle.Limit)
	require.InDelta(t, time.Hour, throttle.RetryAfter, float64(time.Minute))

	p.SetDown(true)
	require.ErrorIs(t, s.Call(t.Context(), Request{}), ErrDown)
	p.SetRevoked("k", true)
	require.ErrorIs(t, s.Call(t.Context(), req), ErrRevoked)
	require.Equal(t, Stats{Served: 1, Throttled: 1, Failed: 2, Units: 2, Peak: map[string]int{"shop": 4}}, p.Stats())

	w := httptest.NewRecorder()
	p.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/?cost=x", nil))
	require.Equal(t, http.StatusBadRequest, w.Code)
}
