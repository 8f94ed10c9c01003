package sluicehttp_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicehttp"
)

var onePerSecond = sluice.Config{Utilization: 1, Limits: []sluice.Limit{{Quota: 1, Per: time.Second}}}

func hang(v visit) reply {
	<-v.Context().Done()
	return reply{err: v.Context().Err()}
}

func TestWhichRequestsAreSentAgain(t *testing.T) {
	const key = "Idempotency-Key: k"
	for name, tc := range map[string]struct {
		answer                func(visit) reply
		idempotent, otherwise int
	}{
		"timeout":              {hang, 3, 1},
		"reset":                {inTurn(reply{err: &net.OpError{Op: "read", Err: io.ErrUnexpectedEOF}}), 3, 1},
		"500":                  {inTurn(says(500, "")), 3, 1},
		"503 with Retry-After": {inTurn(says(503, "", "Retry-After: 1")), 3, 1},
		"429":                  {inTurn(says(429, "")), 3, 3},
		"no connection":        {inTurn(reply{err: &net.OpError{Op: "dial", Err: errors.New("refused")}}), 3, 3},
		"bad certificate":      {inTurn(reply{err: &tls.CertificateVerificationError{Err: errors.New("expired")}}), 1, 1},
		"no permission":        {inTurn(says(403, "")), 1, 1},
	} {
		for _, line := range []string{"GET", "HEAD", "OPTIONS", "PUT", "DELETE", "POST " + key, "POST", "PATCH"} {
			inBubble(t, name+" "+line, func(t *testing.T) {
				guard := sluice.Config{Retry: sluice.RetryConfig{Attempts: 3, Timeout: time.Second}}
				r := newRig(t, guard, sluicehttp.Config{}, tc.answer)
				want := tc.idempotent
				if line == "POST" || line == "PATCH" {
					want = tc.otherwise
				}
				r.try(request(strings.Fields(line)[0]+" /", "payload", strings.SplitN(line, " ", 2)[1:]...))
				require.Len(t, r.seen(), want)
				for _, v := range r.seen() {
					assert.Equal(t, "payload", v.body)
				}
			})
		}
	}
}

func TestNoProfileSendsAPOSTAgainAfterA5xx(t *testing.T) {
	for _, profile := range profiles {
		for _, answer := range []reply{says(500, ""), says(502, ""), says(503, ""), says(504, "", "Retry-After: 1")} {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, sluice.Config{}, sluicehttp.Config{Provider: profile()}, inTurn(answer))
				assert.Equal(t, answer.status, r.send("POST /?method=taobao.item.get", "x").status)
				assert.Len(t, r.seen(), 1)
			})
		}
	}
}

func TestABodyThatCannotBeReplayedIsSentOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sluice.Config{}, sluicehttp.Config{}, inTurn(says(429, "later", "Retry-After: 5"), fine))
		req := request("PUT /", "payload")
		req.GetBody = nil
		start := time.Now()
		assert.Equal(t, "later", r.try(req).body)
		assert.Len(t, r.seen(), 1)
		r.get("/")
		assert.GreaterOrEqual(t, time.Since(start), 5*time.Second, "the throttle still pauses others")
	})
}

func TestTheLastResponseComesBackWhole(t *testing.T) {
	for _, size := range []int{0, 100, 1 << 20} {
		synctest.Test(t, func(t *testing.T) {
			padding := strings.Repeat("x", size)
			r := newRig(t, sluice.Config{}, sluicehttp.Config{}, func(v visit) reply {
				return says(502, fmt.Sprint(v.n, padding), fmt.Sprint("X-Attempt: ", v.n))
			})
			got := r.get("/")
			assert.Equal(t, 502, got.status)
			assert.Equal(t, "4", got.header.Get("X-Attempt"))
			assert.True(t, got.body == "4"+padding)
		})
	}
}

func TestEveryAttemptPaysQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, onePerSecond, sluicehttp.Config{}, func(v visit) reply { return says(200+v.n%2*300, "") })
		for range 4 {
			assert.Equal(t, 200, r.get("/").status)
		}
		visits := r.seen()
		require.Len(t, visits, 8)
		for i, v := range visits[1:] {
			assert.GreaterOrEqual(t, v.at.Sub(visits[i].at), time.Second)
		}
	})
}

func TestAThrottlePausesItsScopeAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const alice, bob = "Authorization: Bearer alice", "Authorization: Bearer bob"
		r := newRig(t, sluice.Config{MaxWait: time.Hour}, sluicehttp.Config{Provider: sluicehttp.GitHub()},
			inTurn(says(403, "", spentUntil(60)...), fine))
		start := time.Now()
		var wg sync.WaitGroup
		for range 3 {
			wg.Go(func() {
				assert.Equal(t, "fine", r.get("/search/issues", alice).body)
				assert.GreaterOrEqual(t, time.Since(start), time.Minute)
			})
			synctest.Wait()
		}
		r.get("/user", alice)
		r.get("/search/issues", bob)
		assert.Zero(t, time.Since(start))
		wg.Wait()
		assert.Len(t, r.seen(), 6)
	})
}

func TestALongRetryAfterReturnsAtOnce(t *testing.T) {
	for wait, paused := range map[string]time.Duration{"3600": time.Hour, "99999999999999999999": 2 * time.Hour} {
		inBubble(t, wait, func(t *testing.T) {
			r := newRig(t, sluice.Config{MaxWait: 10 * time.Second, MaxPause: 2 * time.Hour}, sluicehttp.Config{},
				inTurn(says(429, "later", "Retry-After: "+wait), fine))
			start := time.Now()
			assert.Equal(t, wait, r.get("/").header.Get("Retry-After"))

			err := r.try(request("GET /", "")).err
			assert.ErrorIs(t, err, sluice.ErrLimited)
			assert.InEpsilon(t, paused.Seconds(), refusal(t, err).RetryAfter.Seconds(), 0.01)
			assert.Zero(t, time.Since(start))
			assert.Len(t, r.seen(), 1)

			time.Sleep(paused)
			assert.Equal(t, "fine", r.get("/").body)
		})
	}
}

func TestRetryAfterWinsOverASpentBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sluice.Config{}, sluicehttp.Config{}, inTurn(says(429, "", append(spentUntil(50), "Retry-After: 2")...), fine))
		start := time.Now()
		assert.Equal(t, "fine", r.get("/").body)
		assert.Less(t, time.Since(start), 10*time.Second)
	})
}

func TestTaobaosDailyQuotaIsRefusedUntilMidnightInChina(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		spent := taobaoJSON(7, "accesscontrol.limited-by-app-access-count", "")
		r := newRig(t, sluice.Config{}, sluicehttp.Config{Provider: sluicehttp.Taobao()}, inTurn(spent, fine))
		assert.Equal(t, spent.body, r.get("/?method=a&session=1").body)
		time.Sleep(16*time.Hour - time.Second)
		assert.ErrorIs(t, r.try(request("GET /?method=b&session=2", "")).err, sluice.ErrExhausted)
		time.Sleep(time.Second)
		assert.Equal(t, "fine", r.get("/?method=b&session=2").body)
	})
}

func TestNoSecretIsShown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var shown bytes.Buffer
		logger := slog.New(slog.NewTextHandler(&shown, &slog.HandlerOptions{Level: slog.LevelDebug}))
		r := newRig(t, sluice.Config{Logger: logger}, sluicehttp.Config{Provider: sluicehttp.Taobao()}, func(v visit) reply {
			if v.n == 1 {
				return taobaoJSON(7, "SECRET", "session SECRET is limited")
			}
			return reply{err: &url.Error{Op: "Get", URL: v.URL.String(), Err: io.EOF}}
		})
		err := r.try(request("GET https://me:SECRET@api.test/?method=m&session=SECRET&sign=SECRET", "")).err
		require.ErrorIs(t, err, io.EOF)
		stats := r.guard.Stats()
		require.NoError(t, r.guard.Close())
		require.NotZero(t, shown.Len())
		fmt.Fprintf(&shown, "%v %+v", err, stats)
		assert.NotContains(t, shown.String(), "SECRET")
	})
}

func TestTheBodyOutlivesTheAttemptButNotTheCaller(t *testing.T) {
	guard := sluice.Config{Retry: sluice.RetryConfig{Timeout: time.Second}}
	for name, cfg := range map[string]sluicehttp.Config{"direct": {}, "cached route": {Cache: cacheAll(minute)}} {
		answer := func(visit) reply {
			return reply{status: 200, header: header("Content-Type: text/event-stream"), stream: drip(time.Minute, "a", "b", "c")}
		}
		inBubble(t, name, func(t *testing.T) {
			r := newRig(t, guard, cfg, answer)
			assert.Equal(t, "abc", r.get("/").body)

			ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second)
			defer cancel()
			got := r.try(request("GET /", "").WithContext(ctx))
			assert.Equal(t, "a", got.body)
			assert.ErrorIs(t, got.err, context.DeadlineExceeded)
		})
	}
}

func TestAnErrorThatFollowsItsHeadersIsStillSeen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sluice.Config{Retry: sluice.RetryConfig{Timeout: time.Second}}, sluicehttp.Config{Provider: sluicehttp.Taobao()},
			inTurn(reply{status: 200, stream: drip(50*time.Millisecond, `{"error_res`, `ponse":{"code":7}}`)}, fine))
		assert.Equal(t, "fine", r.send("POST /", "").body)
	})
}

func TestAStreamIsNotHeldUp(t *testing.T) {
	for name, tc := range map[string]struct {
		header []string
		first  string
		held   time.Duration
	}{
		"event stream": {[]string{"Content-Type: text/event-stream; charset=utf-8"}, "data: 1\n\n", 0},
		"JSON values":  {[]string{jsonType}, `{"n":1}`, 0},
		"one value":    {[]string{jsonType}, `{"n":[1,`, time.Second},
	} {
		for _, profile := range profiles {
			inBubble(t, name, func(t *testing.T) {
				rest := drip(time.Hour, "end")
				stream := &closer{io.MultiReader(strings.NewReader(tc.first), rest), func() { rest.Close() }}
				r := newRig(t, sluice.Config{}, sluicehttp.Config{Provider: profile()}, inTurn(reply{status: 200, header: header(tc.header...), stream: stream}))
				start := time.Now()
				resp, err := r.transport.RoundTrip(request("GET /graphql", ""))
				require.NoError(t, err)
				defer resp.Body.Close()
				assert.LessOrEqual(t, time.Since(start), tc.held)
				assert.NoError(t, iotest.TestReader(resp.Body, []byte(tc.first+"end")))
			})
		}
	}
}

func TestAReplyCutShortIsAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sluice.Config{}, sluicehttp.Config{Provider: sluicehttp.Taobao(), Cache: cacheAll(minute)}, func(visit) reply {
			return reply{status: 200, stream: io.NopCloser(io.MultiReader(strings.NewReader(`{"err`), iotest.ErrReader(io.ErrUnexpectedEOF)))}
		})
		for _, method := range []string{"GET", "PUT"} {
			got := r.try(request(method+" /", ""))
			assert.Equal(t, `{"err`, got.body)
			assert.ErrorIs(t, got.err, io.ErrUnexpectedEOF)
		}
		assert.Len(t, r.seen(), 8)
	})
}

func TestTimeoutsLookLikeTimeouts(t *testing.T) {
	for name, tc := range map[string]struct{ attempt, client time.Duration }{"attempt": {attempt: time.Second}, "client": {client: time.Second}} {
		inBubble(t, name, func(t *testing.T) {
			r := newRig(t, sluice.Config{Retry: sluice.RetryConfig{Timeout: tc.attempt}}, sluicehttp.Config{}, hang)
			_, err := (&http.Client{Transport: r.transport, Timeout: tc.client}).Get(api) //nolint:bodyclose // there is none
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.True(t, os.IsTimeout(err))
		})
	}
}

func TestCancellingAWaitIsAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sluice.Config{}, sluicehttp.Config{}, inTurn(says(429, "", "Retry-After: 30")))
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		assert.ErrorIs(t, r.try(request("GET /", "").WithContext(ctx)).err, context.Canceled)
	})
}

func TestSignRunsForEachAttemptAfterItsWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sluice.Config{Keys: []sluice.Key{{Name: "first"}}}, sluicehttp.Config{
			Provider: sluicehttp.Taobao(),
			Sign: func(r *sluicehttp.Request) error {
				r.Header.Set("X-Key", sluice.KeyName(r.Context()))
				return errors.Join(r.SetParam("timestamp", time.Now().String()), r.SetParam("sign", "&"+r.Params().Get("timestamp")))
			},
		}, inTurn(taobaoJSON(7, "", "This ban will last for 30 more seconds"), fine))

		req := request("POST /?sign=old&v=2", "timestamp=old&method=m", formType)
		before, body := req.Clone(req.Context()), req.Body
		resp, err := r.transport.RoundTrip(req)
		require.NoError(t, err)
		resp.Body.Close()

		require.Len(t, r.seen(), 2)
		for _, v := range r.seen() {
			assert.Equal(t, "method=m&timestamp="+url.QueryEscape(v.at.String()), v.body)
			assert.Equal(t, url.Values{"v": {"2"}, "sign": {"&" + v.at.String()}}, v.URL.Query())
			assert.Equal(t, int64(len(v.body)), v.ContentLength)
			assert.Equal(t, "first", v.Header.Get("X-Key"))
		}
		assert.Same(t, req, resp.Request)
		assert.Equal(t, before.URL, req.URL)
		assert.Equal(t, before.Header, req.Header)
		assert.True(t, body == req.Body && before.ContentLength == req.ContentLength)
	})
}

func TestSignIsNotGivenARedirectToAnotherHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sluice.Config{}, sluicehttp.Config{
			Sign: func(r *sluicehttp.Request) error { r.Header.Set("Authorization", "token"); return nil },
		}, inTurn(says(302, "", "Location: /b"), says(302, "", "Location: https://cdn.test/c"), says(302, "", "Location: /d"), fine))
		resp, err := (&http.Client{Transport: r.transport}).Get(api)
		require.NoError(t, err)
		resp.Body.Close()
		var tokens []string
		for _, v := range r.seen() {
			tokens = append(tokens, v.Header.Get("Authorization"))
		}
		assert.Equal(t, []string{"token", "token", "", ""}, tokens)
	})
}

func TestTheRequestBodyIsAlwaysClosed(t *testing.T) {
	noKey := errors.New("no key")
	for name, tc := range map[string]struct {
		cfg    sluicehttp.Config
		err    error
		panics bool
	}{
		"sent":       {},
		"looked at":  {cfg: sluicehttp.Config{Provider: sluicehttp.Taobao()}},
		"cached":     {cfg: sluicehttp.Config{Cache: cacheAll(sluicehttp.Policy{TTL: time.Minute, ReadByPOST: true})}},
		"rewritten":  {cfg: sluicehttp.Config{Sign: func(r *sluicehttp.Request) error { return r.SetParam("a", "2") }}},
		"refused":    {err: sluice.ErrClosed},
		"Sign fails": {cfg: sluicehttp.Config{Sign: func(*sluicehttp.Request) error { return noKey }}, err: noKey},
		"Sign panics": {
			cfg: sluicehttp.Config{Sign: func(*sluicehttp.Request) error { panic("oops") }}, panics: true,
		},
		"Classify panics": {
			cfg: sluicehttp.Config{Provider: sluicehttp.Provider{Classify: func(*sluicehttp.Reply) (sluice.Verdict, bool) { panic("oops") }}}, panics: true,
		},
	} {
		inBubble(t, name, func(t *testing.T) {
			r := newRig(t, sluice.Config{}, tc.cfg, inTurn(fine))
			if errors.Is(tc.err, sluice.ErrClosed) {
				require.NoError(t, r.guard.Close())
			}
			closes := 0
			req := request("POST /", "a=1", formType)
			req.Body, req.GetBody = &closer{req.Body, func() { closes++ }}, nil
			if tc.panics {
				assert.Panics(t, func() { r.try(req) })
			} else {
				assert.ErrorIs(t, r.try(req).err, tc.err)
			}
			assert.Equal(t, 1, closes)
		})
	}
}

func TestBadConfigNamesItsField(t *testing.T) {
	_, err := sluicehttp.NewTransport(nil, sluicehttp.Config{})
	assert.ErrorContains(t, err, "Guard")
	route := cacheAll(minute).Route
	for field, cfg := range map[string]sluicehttp.Config{
		"Cache.MaxBytes":      {Cache: sluicehttp.CacheConfig{MaxBytes: -1}},
		"Cache.MaxReplyBytes": {Cache: sluicehttp.CacheConfig{Route: route, MaxBytes: 1 << 20, MaxReplyBytes: 1 << 20}},
		"Cache.Identity":      {Cache: sluicehttp.CacheConfig{Route: route}, Sign: func(*sluicehttp.Request) error { return nil }},
		"LoadTimeout":         {Cache: sluicehttp.CacheConfig{Route: route, LoadTimeout: -1}},
	} {
		_, err := sluicehttp.NewTransport(newGuard(t, sluice.Config{}), cfg)
		assert.ErrorContains(t, err, field)
	}
}

func BenchmarkRoundTrip(b *testing.B) {
	base := roundTripper(func(*http.Request) (*http.Response, error) {
		const body = `{"item_get_response":{"item":{"title":"tea"}}}`
		return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, ContentLength: int64(len(body)), Body: io.NopCloser(strings.NewReader(body))}, nil
	})
	guarded := func(cfg sluicehttp.Config) http.RoundTripper {
		cfg.Base = base
		return newTransport(b, newGuard(b, sluice.Config{}), cfg)
	}
	req := request("GET /router/rest?method=taobao.item.get&session=s&num_iid=1", "")
	run := func(name string, transport http.RoundTripper) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if err := fetch(transport, req).err; err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	run("bare", base)
	run("standard", guarded(sluicehttp.Config{}))
	run("taobao", guarded(sluicehttp.Config{Provider: sluicehttp.Taobao()}))
	run("hit", guarded(sluicehttp.Config{Cache: cacheAll(minute)}))
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// A queue asks the same of its handler's error before it runs a job again.
func TestAFailureAfterARedirectDoesNotPassForAPOSTNeverSent(t *testing.T) {
	noRoute := reply{err: &net.OpError{Op: "dial", Err: errors.New("refused")}}
	for status, mayRepeat := range map[int]bool{http.StatusSeeOther: false, http.StatusTemporaryRedirect: true} {
		inBubble(t, http.StatusText(status), func(t *testing.T) {
			r := newRig(t, sluice.Config{}, sluicehttp.Config{}, inTurn(says(status, "", "Location: /orders/1"), noRoute))
			_, err := sluice.Do(t.Context(), newGuard(t, sluice.Config{}), sluice.Call{Attempts: 1}, func(context.Context) (struct{}, error) {
				resp, err := (&http.Client{Transport: r.transport}).Do(request("POST /orders", "order"))
				if err == nil {
					resp.Body.Close()
				}
				return struct{}{}, err
			})
			assert.ErrorIs(t, err, noRoute.err)
			assert.Equal(t, mayRepeat, refusal(t, err).Verdict.NotApplied)
		})
	}
}

func TestAProfileCannotReadABodyThatIsBeingSent(t *testing.T) {
	var sending io.Reader
	transport := newTransport(t, newGuard(t, sluice.Config{}), sluicehttp.Config{
		Base: answersEarly(func(req *http.Request) { sending = req.Body }),
		Provider: sluicehttp.Provider{Classify: func(r *sluicehttp.Reply) (sluice.Verdict, bool) {
			assert.Equal(t, url.Values{"q": {"1"}}, r.Request.Params())
			return r.Standard()
		}},
	})
	req := request("POST /?q=1", "a=b", formType)
	req.GetBody = nil
	require.NoError(t, fetch(transport, req).err)
	sent, _ := io.ReadAll(sending)
	assert.Equal(t, "a=b", string(sent))
}

// answersEarly replies before it has read the request's body, as a server may.
type answersEarly func(*http.Request)

func (f answersEarly) RoundTrip(req *http.Request) (*http.Response, error) {
	f(req)
	return &http.Response{StatusCode: http.StatusOK}, nil
}

func TestTrailersSetWhileTheBodyIsReadAreSent(t *testing.T) {
	r := newRig(t, sluice.Config{}, sluicehttp.Config{}, inTurn(fine))
	body, w := io.Pipe()
	req, err := http.NewRequest(http.MethodPut, api, body)
	require.NoError(t, err)
	req.Trailer = http.Header{"Checksum": nil}
	go func() {
		defer w.Close()
		_, _ = io.WriteString(w, "data")
		req.Trailer.Set("Checksum", "42")
	}()
	require.NoError(t, r.try(req).err)
	assert.Equal(t, "42", r.seen()[0].Trailer.Get("Checksum"))
}

func TestASignThatStallsBunchesNoRequests(t *testing.T) {
	for name, cache := range map[string]sluicehttp.CacheConfig{"plain": {}, "cached": cacheAll(minute)} {
		inBubble(t, name, func(t *testing.T) {
			renewed := time.Now().Add(3 * time.Second)
			cache.Identity = func(*sluicehttp.Request) string { return "" }
			var mu sync.Mutex
			perSecond := map[int64]int{}
			r := newRig(t, sluice.Config{Limits: []sluice.Limit{{Quota: 20, Per: time.Second}}}, sluicehttp.Config{
				Cache: cache, Sign: func(*sluicehttp.Request) error { time.Sleep(max(time.Until(renewed), 0)); return nil },
			}, func(visit) reply {
				mu.Lock()
				defer mu.Unlock()
				perSecond[time.Now().Unix()]++
				return says(200, "ok")
			})
			var callers sync.WaitGroup
			for i := range 80 {
				callers.Go(func() { assert.Equal(t, "ok", r.get(fmt.Sprint("/", i)).body) })
			}
			callers.Wait()
			assert.LessOrEqual(t, slices.Max(slices.Collect(maps.Values(perSecond))), 20)
		})
	}
}

func TestASignThatIsAlwaysSlowStillSends(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		signed := 0
		r := newRig(t, sluice.Config{Limits: []sluice.Limit{{Quota: 1, Kind: sluice.Daily}}}, sluicehttp.Config{
			Sign: func(*sluicehttp.Request) error { signed++; time.Sleep(time.Second); return nil },
		}, inTurn(says(200, "ok")))
		assert.Equal(t, "ok", r.send("POST /orders", "one order").body)
		assert.Equal(t, 2, signed)
		require.Len(t, r.seen(), 1)
		assert.Equal(t, "one order", r.seen()[0].body)
	})
}
