package queue

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicehttp"
)

const throttledBody = `{"errors":[{"extensions":{"code":"THROTTLED"}}]}`

// A shopify is a provider in this process, and a queue whose handler posts to it through a guarded client.
type shopify struct {
	*Queue[string]
	client *http.Client
	quota  *sluice.Guard // the client's

	// answer is given the number of the request. A status of zero refuses the connection.
	answer  func(n int) (status int, body string)
	mu      sync.Mutex
	sent    int
	applied map[string]int
}

// A setup is one way to put a queue and a client together.
type setup struct {
	secondGuard, checks bool
	call                sluice.Call
}

func eachSetup(t *testing.T, test func(*testing.T, setup)) {
	for name, s := range map[string]setup{
		"unnamed":           {},
		"named alike":       {call: sluice.Call{Endpoint: "graphql", Account: "shop.example"}, checks: true},
		"named differently": {call: sluice.Call{Endpoint: "ship", Account: "shop-7"}},
		"second guard":      {secondGuard: true},
	} {
		bubble(t, name, func(t *testing.T) { test(t, s) })
	}
}

func newShopify(t *testing.T, s setup, answer func(int) (int, string)) *shopify {
	p := &shopify{answer: answer, applied: map[string]int{}, quota: newGuard(t, sluice.Config{MaxInFlight: 1, Limits: []sluice.Limit{
		{Name: "day", Quota: 10_000, Kind: sluice.Daily}, {Name: "pace", Quota: 100, Per: time.Second},
	}})}
	profile, g := sluicehttp.Shopify(), p.quota
	transport, err := sluicehttp.NewTransport(g, sluicehttp.Config{Base: p, Provider: profile})
	require.NoError(t, err)
	if p.client = (&http.Client{Transport: transport}); s.secondGuard {
		g = newGuard(t, sluice.Config{})
	}
	p.Queue, err = New(g, Config[string]{Logger: silent, Handle: func(ctx context.Context, order string) error {
		req, _ := http.NewRequestWithContext(ctx, http.MethodPost, "https://shop.example/graphql.json", strings.NewReader(order))
		resp, err := p.client.Do(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if s.checks {
			return profile.Check(resp)
		}
		return nil
	}})
	require.NoError(t, err)
	return p
}

func (p *shopify) RoundTrip(req *http.Request) (*http.Response, error) {
	order, _ := io.ReadAll(cmp.Or[io.Reader](req.Body, http.NoBody))
	time.Sleep(5 * time.Millisecond)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sent++
	status, body := p.answer(p.sent)
	if status == 0 {
		return nil, &net.OpError{Op: "dial", Err: errBoom}
	}
	if status == http.StatusOK && body != throttledBody {
		p.applied[string(order)]++
	}
	return &http.Response{StatusCode: status, Header: http.Header{"Location": {"/receipt"}}, Body: io.NopCloser(strings.NewReader(body)), ContentLength: int64(len(body))}, nil
}

// run handles 100 jobs, and checks that each took effect once and that each request cost one unit.
func (p *shopify) run(t *testing.T, s setup) (took time.Duration) {
	for i := range 100 {
		_, err := p.Enqueue(t.Context(), Job[string]{Payload: strconv.Itoa(i), Call: s.call})
		require.NoError(t, err)
	}
	began, stop := time.Now(), start(t, p.Queue)
	for p.Stats().Handled < 100 && time.Since(began) < time.Hour {
		pass(100 * time.Millisecond)
	}
	took = time.Since(began)
	stop()
	for i := range 100 {
		require.Equal(t, 1, p.applied[strconv.Itoa(i)], "job %d", i)
	}
	day := p.quota.Stats().Limits[0]
	assert.Equal(t, p.sent, day.Used)
	t.Logf("%d requests, %d units, %v", p.sent, day.Used, took)
	return took
}

func TestAGuardedClientChargesAJobOnce(t *testing.T) {
	eachSetup(t, func(t *testing.T, s setup) {
		p := newShopify(t, s, func(int) (int, string) { return http.StatusOK, "{}" })
		assert.Less(t, p.run(t, s), 2*time.Second)
		assert.Equal(t, 100, p.sent)
		assert.EqualValues(t, 100, p.quota.Stats().Limits[0].Spent)
	})
}

func TestAGuardedClientLosesNoWriteToAThrottleUnderA200(t *testing.T) {
	eachSetup(t, func(t *testing.T, s setup) {
		p := newShopify(t, s, func(n int) (int, string) {
			if n%10 == 0 {
				return http.StatusOK, throttledBody
			}
			return http.StatusOK, "{}"
		})
		p.run(t, s)
		assert.Equal(t, 111, p.sent)
		assert.EqualValues(t, 11, p.quota.Stats().Throttles)
	})
}

func TestAGuardedClientRecoversFromAnOutage(t *testing.T) {
	eachSetup(t, func(t *testing.T, s setup) {
		ends := time.Now().Add(time.Minute)
		p := newShopify(t, s, func(int) (int, string) {
			if time.Now().Before(ends) {
				return 0, ""
			}
			return http.StatusOK, "{}"
		})
		assert.Less(t, p.run(t, s), 2*time.Minute)
		assert.Less(t, p.sent, 130)
	})
}

func TestAGuardedClientsPOSTOfUnknownOutcomeIsNotSentAgain(t *testing.T) {
	eachSetup(t, func(t *testing.T, s setup) {
		s.checks = s.checks || s.secondGuard // or its nil would stand
		p := newShopify(t, s, func(int) (int, string) { return http.StatusBadGateway, "" })
		_, done, err := p.TryNow(t.Context(), Job[string]{Payload: "1", Call: s.call})
		require.ErrorIs(t, err, ErrDeadLetter)
		start(t, p.Queue)
		pass(time.Hour)
		assert.False(t, done)
		assert.Equal(t, 1, p.sent)
		assert.Equal(t, CauseUnknownOutcome, letters(t, p.Queue)[0].Cause)
	})
}

func TestARefusedCallPostponesItsJob(t *testing.T) {
	for _, paused := range []bool{false, true} {
		bubble(t, fmt.Sprint("by an operator: ", paused), func(t *testing.T) {
			p, began := newShopify(t, setup{}, func(int) (int, string) { return http.StatusOK, "{}" }), time.Now()
			if paused {
				require.NoError(t, p.quota.Pause(sluice.Target{Account: "shop.example"}, time.Hour))
			} else {
				p.quota.Observe(t.Context(), sluice.Call{Endpoint: "graphql"}, sluice.Allowance{Scope: sluice.ScopeEndpoint, Reset: 20 * time.Second})
			}
			_, done, err := p.TryNow(t.Context(), Job[string]{Payload: "1"})
			require.NoError(t, err)
			assert.False(t, done)
			assert.Zero(t, time.Since(began), "TryNow does not wait")
			p.quota.Resume(sluice.Target{Account: "shop.example"})
			start(t, p.Queue)
			pass(31 * time.Second)
			assert.Equal(t, map[string]int{"1": 1}, p.applied)
			assert.Equal(t, 1, p.quota.Stats().Limits[0].Used)
		})
	}
}

func TestAPOSTIsNotSentAgainBecauseItsRedirectFailed(t *testing.T) {
	for _, status := range []int{0, http.StatusTooManyRequests, http.StatusBadGateway} {
		eachSetup(t, func(t *testing.T, s setup) {
			s.checks = s.checks || s.secondGuard && status == http.StatusBadGateway // or its nil would stand
			p := newShopify(t, s, func(n int) (int, string) {
				if n == 1 {
					return http.StatusSeeOther, ""
				}
				return status, ""
			})
			_, _, err := p.TryNow(t.Context(), Job[string]{Payload: "1", Call: s.call})
			require.ErrorIs(t, err, ErrDeadLetter)
			assert.Equal(t, CauseUnknownOutcome, letters(t, p.Queue)[0].Cause)
		})
	}
}

func TestAJobOutlivesALoadsPOSTOfUnknownOutcome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newShopify(t, setup{checks: true}, func(n int) (int, string) {
			if n == 1 {
				return http.StatusBadGateway, ""
			}
			return http.StatusOK, "{}"
		})
		cache, err := sluice.NewCache(p.quota, sluice.CacheConfig[string, int]{TTL: time.Hour, Load: func(ctx context.Context, query string) (int, error) {
			return 0, p.config.Handle(ctx, query)
		}})
		require.NoError(t, err)
		q, err := New(p.quota, Config[string]{Logger: silent, Handle: func(ctx context.Context, query string) error {
			_, err := cache.Get(ctx, query)
			return err
		}})
		require.NoError(t, err)
		_, _, err = q.TryNow(t.Context(), Job[string]{Payload: "1"})
		require.NoError(t, err)
		start(t, q)
		pass(time.Minute)
		assert.EqualValues(t, 1, q.Stats().Handled)
	})
}

// First calls that waited out the timeout would leave the second ones none, and be repeated without end.
func TestJobsWithTwoCallsFinishUnderATimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Retry: sluice.RetryConfig{Timeout: 5 * time.Second}, Limits: []sluice.Limit{
			{Name: "shop", Quota: 2, Per: time.Second, By: sluice.ByAccount},
		}})
		var sent atomic.Int32
		send := func(ctx context.Context) error {
			_, err := sluice.Do(ctx, g, sluice.Call{Account: "shop.example"}, func(context.Context) (int32, error) {
				time.Sleep(20 * time.Millisecond)
				return sent.Add(1), nil
			})
			return err
		}
		q, err := New(g, Config[int]{Logger: silent, Handle: func(ctx context.Context, _ int) error {
			if err := send(ctx); err != nil {
				return err
			}
			return send(ctx)
		}})
		require.NoError(t, err)
		for i := range 60 {
			_, err := q.Enqueue(t.Context(), Job[int]{Payload: i, Call: sluice.Call{Account: strconv.Itoa(i)}})
			require.NoError(t, err)
		}
		start(t, q)
		pass(3 * time.Minute)
		assert.EqualValues(t, 60, q.Stats().Handled)
		assert.EqualValues(t, 120, sent.Load())
	})
}

func TestAJobWhoseCallIsPausedSeldomRunsAndGoesOnAfterResume(t *testing.T) {
	for _, c := range []struct {
		pause, lasts, lag time.Duration
		flattens          bool // the handler's error no longer holds the refusal
	}{
		{pause: sluice.Forever, lasts: 2 * time.Second, lag: 2 * time.Second},
		{pause: sluice.Forever, lasts: 10 * time.Minute, lag: pausedDelay},
		{pause: time.Hour, lasts: 10 * time.Minute, lag: pausedDelay},
		{pause: time.Hour, lasts: 2 * time.Second, lag: time.Minute, flattens: true},
	} {
		bubble(t, fmt.Sprint(c), func(t *testing.T) {
			g, target := newGuard(t, sluice.Config{}), sluice.Target{Endpoint: "inner"}
			require.NoError(t, g.Pause(target, c.pause))
			var runs atomic.Int32
			q, err := New(g, Config[int]{Logger: silent, Handle: func(ctx context.Context, _ int) error {
				runs.Add(1)
				succeed := func(context.Context) (int, error) { return 0, nil }
				if c.flattens {
					_, _ = sluice.Do(ctx, g, sluice.Call{}, succeed)
				}
				_, err := sluice.Do(ctx, g, sluice.Call{Endpoint: "inner"}, succeed)
				if c.flattens && err != nil {
					return errBoom
				}
				return err
			}})
			require.NoError(t, err)
			_, err = q.Enqueue(t.Context(), Job[int]{})
			require.NoError(t, err)
			start(t, q)
			pass(c.lasts)
			assert.LessOrEqual(t, runs.Load(), int32(25))
			g.Resume(target)
			pass(c.lag)
			assert.EqualValues(t, 1, q.Stats().Handled)
		})
	}
}
