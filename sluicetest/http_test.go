package sluicetest

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicehttp"
)

// An answer is a response whose body has been read.
type answer struct {
	status int
	header http.Header
	body   string
}

func send(ctx context.Context, via http.RoundTripper, method, url, body string) (answer, error) {
	req, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return answer{}, err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := via.RoundTrip(req)
	if err != nil {
		return answer{}, err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	return answer{resp.StatusCode, resp.Header, string(data)}, err
}

const api = "https://api.test/"

func get(t *testing.T, p *Provider) answer {
	a, err := send(t.Context(), p, http.MethodGet, api, "")
	require.NoError(t, err)
	return a
}

func handledBy(handler http.HandlerFunc, limits ...sluice.Limit) *Provider {
	return NewProvider(ProviderConfig{Handler: handler, Limits: limits})
}

func TestTheHandlerAndTheRoundTripperAgree(t *testing.T) {
	for _, overASocket := range []bool{false, true} {
		p := NewProvider(ProviderConfig{
			Dialect: OpenAI,
			Limits:  []sluice.Limit{{Name: "big", Quota: 150, Per: time.Hour, Unit: sluice.Tokens, Endpoints: []string{"big"}}},
			Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body)
				w.WriteHeader(http.StatusCreated)
				fmt.Fprint(w, r.RequestURI, " ", string(body))
			}),
		})
		via, url := http.RoundTripper(p), "https://api.test"
		if overASocket {
			server := httptest.NewServer(p)
			defer server.Close()
			via, url = server.Client().Transport, server.URL
		}
		const prompt = `{"model":"big","max_tokens":100}`
		ask := func(method, body string) answer {
			a, err := send(t.Context(), via, method, url+"/v1/chat/completions?a=b", body)
			require.NoError(t, err)
			return a
		}
		first := ask(http.MethodPost, prompt)
		assert.Equal(t, http.StatusCreated, first.status)
		assert.Equal(t, "/v1/chat/completions?a=b "+prompt, first.body)
		assert.Equal(t, "50", first.header.Get("X-Ratelimit-Remaining-Tokens"))
		assert.Equal(t, http.StatusTooManyRequests, ask(http.MethodPost, prompt).status)
		assert.Empty(t, ask(http.MethodHead, "").body)
		p.SetDown(true)
		assert.Equal(t, http.StatusServiceUnavailable, ask(http.MethodGet, "").status)
		assert.Equal(t, 200, p.Stats().Peak["big"])
	}
}

func TestCallHasTheLastWord(t *testing.T) {
	cost := 3
	p := NewProvider(ProviderConfig{Call: func(_ *sluicehttp.Request, call sluice.Call) sluice.Call {
		assert.Equal(t, "api.test", call.Endpoint)
		call.Cost = cost
		return call
	}})
	assert.Equal(t, "{}", get(t, p).body)
	assert.Equal(t, 3, p.Stats().Cost)
	cost = -1
	assert.Equal(t, http.StatusBadRequest, get(t, p).status)
}

func TestAKeyReachesTheRoundTripperAndNoValueReachesTheHandler(t *testing.T) {
	keys := []sluice.Key{{Name: "a"}}
	p := NewProvider(ProviderConfig{Keys: keys, Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		assert.Empty(t, sluice.KeyName(r.Context()))
	})})
	transport, err := sluicehttp.NewTransport(newGuard(t, sluice.Config{Keys: keys}), sluicehttp.Config{Base: p})
	require.NoError(t, err)
	a, err := send(t.Context(), transport, http.MethodGet, api, "")
	require.NoError(t, err)
	assert.Equal(t, http.StatusOK, a.status)
	assert.Equal(t, http.StatusUnauthorized, get(t, p).status)
}

func TestAStreamIsOpenUntilItEndsOrItsClientLeaves(t *testing.T) {
	for _, how := range []string{"read", "closed", "canceled"} {
		bubble(t, how, func(t *testing.T) {
			p := handledBy(func(w http.ResponseWriter, r *http.Request) {
				_ = http.NewResponseController(w).Flush()
				if sleep(r.Context(), time.Second) == nil {
					fmt.Fprint(w, "end")
				}
			}, sluice.Limit{Quota: 1, Kind: sluice.Concurrent})
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			resp, err := p.RoundTrip(httptest.NewRequestWithContext(ctx, http.MethodGet, api, nil))
			require.NoError(t, err)
			defer resp.Body.Close()
			refused := get(t, p)
			assert.Equal(t, http.StatusTooManyRequests, refused.status)
			assert.Empty(t, refused.header.Get("Retry-After"), "nobody knows when a slot frees")

			switch how {
			case "closed":
				resp.Body.Close()
			case "canceled":
				cancel()
				fallthrough
			case "read":
				_, err = io.ReadAll(resp.Body)
				assert.Equal(t, ctx.Err(), err)
			}
			assert.Equal(t, "end", get(t, p).body)
		})
	}
}

func TestALargeBodyArrivesWholeAndASmallOneNeedsNoReader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		large := strings.Repeat("x", maxBuffered)
		assert.Len(t, get(t, handledBy(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "a"); fmt.Fprint(w, large) })).body, 1+maxBuffered)
		resp, err := enforcing().RoundTrip(httptest.NewRequest(http.MethodGet, api, nil)) //nolint:bodyclose // the bubble would tell of a goroutine left waiting
		require.NoError(t, err)
		assert.EqualValues(t, 2, resp.ContentLength)
	})
}

func TestAHandlerThatMisbehavesFailsOnlyItsRequest(t *testing.T) {
	for want, handler := range map[string]http.HandlerFunc{
		"oops":              func(http.ResponseWriter, *http.Request) { panic("oops") },
		"exited":            func(http.ResponseWriter, *http.Request) { runtime.Goexit() },
		"in mid-stream":     func(w http.ResponseWriter, _ *http.Request) { w.(http.Flusher).Flush(); panic("in mid-stream") },
		"deadline exceeded": func(http.ResponseWriter, *http.Request) { time.Sleep(time.Minute) },
		"none may be":       func(_ http.ResponseWriter, r *http.Request) { Charge(r.Context(), sluice.Units{Points: -1}) },
	} {
		bubble(t, want, func(t *testing.T) {
			p := handledBy(handler, sluice.Limit{Quota: 1, Kind: sluice.Concurrent})
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			_, err := send(ctx, p, http.MethodGet, api, "")
			assert.ErrorContains(t, err, want)
			assert.NoError(t, p.Call(t.Context(), sluice.Call{}), "its slot is free")
			time.Sleep(time.Minute)
		})
	}
}

func TestChargeRunsALimitIntoDebt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := handledBy(func(_ http.ResponseWriter, r *http.Request) { Charge(r.Context(), sluice.Units{OutputTokens: 125}) },
			sluice.Limit{Quota: 10, Per: time.Second, Burst: 100, Kind: sluice.Bucket, Unit: sluice.OutputTokens})
		assert.Equal(t, http.StatusOK, get(t, p).status)
		refused := get(t, p)
		assert.Equal(t, []string{"3", "2500"}, []string{refused.header.Get("Retry-After"), refused.header.Get("Retry-After-Ms")})
		assert.Equal(t, ProviderStats{Served: 1, Throttled: 1, Cost: 1, Units: sluice.Units{OutputTokens: 125}, Peak: map[string]int{"limit-1": 125}}, p.Stats())
	})
}
