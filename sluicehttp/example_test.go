package sluicehttp_test

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicehttp"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func ExampleNewTransport() {
	calls := 0
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if calls++; calls == 1 {
			w.Header().Set("Retry-After", "0.05")
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}))
	defer server.Close()

	guard, err := sluice.New(sluice.Config{Limits: []sluice.Limit{{Quota: 100, Per: time.Second}}, Utilization: sluice.Auto})
	if err != nil {
		panic(err)
	}
	defer guard.Close()
	transport, err := sluicehttp.NewTransport(guard, sluicehttp.Config{})
	if err != nil {
		panic(err)
	}
	client := &http.Client{Transport: transport} // give this to the SDK

	resp, err := client.Get(server.URL)
	if err != nil {
		fmt.Println(err)
		return
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status, "after", calls, "attempts")
	// Output: 200 OK after 2 attempts
}

func ExampleCacheConfig() {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	guard := must(sluice.New(sluice.Config{}))
	defer guard.Close()

	config := sluicehttp.Config{Cache: sluicehttp.CacheConfig{
		Route: func(r *sluicehttp.Request) sluicehttp.Policy {
			if strings.HasPrefix(r.URL.Path, "/items/") {
				return sluicehttp.Policy{TTL: 5 * time.Minute, StaleFor: time.Hour}
			}
			return sluicehttp.Policy{}
		},
	}}

	client := &http.Client{Transport: must(sluicehttp.NewTransport(guard, config))}
	for _, method := range []string{http.MethodGet, http.MethodGet, http.MethodPut, http.MethodGet} {
		resp, err := client.Do(must(http.NewRequest(method, server.URL+"/items/1", nil)))
		if err != nil {
			fmt.Println(err)
			return
		}
		resp.Body.Close()
		fmt.Println(method, "hit:", strings.HasPrefix(resp.Header.Get("Cache-Status"), "sluice; hit"))
	}
	// Output:
	// GET hit: false
	// GET hit: true
	// PUT hit: false
	// GET hit: false
}

func ExampleProvider() {
	acme := sluicehttp.Provider{
		Call: func(r *sluicehttp.Request, call sluice.Call) sluice.Call {
			call.Endpoint = r.Params().Get("action")
			call.Account = sluicehttp.Fingerprint(r.Header.Get("Acme-Token"))
			return call
		},
		Classify: func(r *sluicehttp.Reply) (sluice.Verdict, bool) {
			var body struct{ Status string }
			if json.NewDecoder(r.Body()).Decode(&body) == nil && body.Status == "OVER_QUOTA" {
				return sluice.Verdict{Class: sluice.ClassExhausted, Scope: sluice.ScopeAccount, RetryAfter: time.Hour}, true
			}
			return r.Standard()
		},
		Volatile: []string{"nonce"},
	}

	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"status":"OVER_QUOTA"}`)
	}))
	defer server.Close()
	guard := must(sluice.New(sluice.Config{}))
	defer guard.Close()
	client := &http.Client{Transport: must(sluicehttp.NewTransport(guard, sluicehttp.Config{Provider: acme}))}
	for range 2 {
		resp, err := client.Get(server.URL + "?action=list")
		if refusal := (*sluice.Error)(nil); errors.As(err, &refusal) {
			fmt.Println(refusal.Reason, "for", refusal.RetryAfter.Round(time.Minute))
		} else if err == nil {
			fmt.Println(resp.Status)
			resp.Body.Close()
		}
	}
	// Output:
	// 200 OK
	// exhausted for 1h0m0s
}

func ExampleWatch() {
	acme := sluicehttp.Provider{
		Call: func(_ *sluicehttp.Request, call sluice.Call) sluice.Call {
			call.Units.Points = 100 // the most that a query can cost
			return call
		},
		Usage: func(r *sluicehttp.Reply, u *sluicehttp.UsageReport) {
			if left, err := strconv.Atoi(r.Header.Get("Acme-Points-Left")); err == nil {
				u.Observe(sluice.Allowance{Unit: sluice.Points, Quota: 5000, Remaining: left, Refill: 50})
			}
			type body struct{ Meta struct{ Cost uint16 } }
			sluicehttp.Watch(u, func(b body) { u.Correct(sluice.Units{Points: int(b.Meta.Cost)}) }, "meta.cost")
		},
	}

	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"rows":[1,2,3],"meta":{"cost":12}}`)
	}))
	defer server.Close()
	guard := must(sluice.New(sluice.Config{Limits: []sluice.Limit{{Quota: 3000, Per: time.Minute, Unit: sluice.Points}}}))
	defer guard.Close()
	client := &http.Client{Transport: must(sluicehttp.NewTransport(guard, sluicehttp.Config{Provider: acme}))}
	resp, err := client.Get(server.URL)
	if err != nil {
		return
	}
	defer resp.Body.Close()
	fmt.Println(string(must(io.ReadAll(resp.Body))), guard.Stats().Limits[0].Spent)
	// Output: {"rows":[1,2,3],"meta":{"cost":12}} 12
}

// An SDK that takes no http.Client can still use a profile, through its error codes.
func ExampleErrorCode() {
	taobao := sluicehttp.Taobao()
	config := sluice.Config{Classify: func(err error) sluice.Verdict {
		if e := (*sdkError)(nil); errors.As(err, &e) {
			return taobao.ClassifyCode(sluicehttp.ErrorCode{Code: e.Code, SubCode: e.SubCode, Message: e.SubMsg})
		}
		return sluice.Verdict{}
	}}

	guard := must(sluice.New(config))
	defer guard.Close()
	_, err := sluice.Do(context.Background(), guard, sluice.Call{}, func(context.Context) (string, error) {
		return "", &sdkError{Code: "27"}
	})
	fmt.Println(errors.Is(err, sluice.ErrUnauthorized))
	// Output: true
}

type sdkError struct{ Code, SubCode, SubMsg string }

func (e *sdkError) Error() string { return "error " + e.Code }

func ExampleTaobao() {
	var (
		china     = time.FixedZone("GMT+8", 8*60*60)
		appSecret = []byte("the app's secret")
	)
	guard := must(sluice.New(sluice.Config{}))
	defer guard.Close()

	config := sluicehttp.Config{
		Provider: sluicehttp.Taobao(),
		Sign: func(r *sluicehttp.Request) error {
			if err := r.SetParam("timestamp", time.Now().In(china).Format(time.DateTime)); err != nil {
				return err
			}
			return r.SetParam("sign", signature(appSecret, r.Params()))
		},
		Cache: sluicehttp.CacheConfig{
			Identity: func(*sluicehttp.Request) string { return "" }, // session is in the request already
			Route: func(r *sluicehttp.Request) sluicehttp.Policy {
				switch r.Params().Get("method") {
				case "taobao.item.seller.get":
					return sluicehttp.Policy{ReadByPOST: true, TTL: 5 * time.Minute, StaleFor: time.Hour}
				case "taobao.trades.sold.get":
					return sluicehttp.Policy{ReadByPOST: true} // retried, but not cached
				}
				return sluicehttp.Policy{}
			},
		},
	}

	config.Provider.Resource = func(r *sluicehttp.Request) string {
		return cmp.Or(r.Params().Get("num_iid"), r.Params().Get("method"))
	}

	transport := must(sluicehttp.NewTransport(guard, config))
	transport.Invalidate("520813250866") // when a message says that this item has changed
}

// signature stands for the SDK's own signing function.
func signature(secret []byte, params map[string][]string) string {
	mac := hmac.New(sha256.New, secret)
	for _, name := range slices.Sorted(maps.Keys(params)) {
		if name != "sign" {
			fmt.Fprint(mac, name+params[name][0])
		}
	}
	return fmt.Sprintf("%X", mac.Sum(nil))
}

func ExampleGitHub() {
	guard := must(sluice.New(sluice.Config{Limits: []sluice.Limit{
		{Name: "search", Quota: 30, Per: time.Minute, Endpoints: []string{"search"}, By: sluice.ByAccount},
		{Name: "open", Quota: 100, Kind: sluice.Concurrent, By: sluice.ByAccount},
		{Name: "rest", Quota: 900, Per: time.Minute, Unit: sluice.Points, Endpoints: []string{"core"}, By: sluice.ByAccount},
		{Name: "graphql", Quota: 2000, Per: time.Minute, Unit: sluice.Points, Endpoints: []string{"graphql"}, By: sluice.ByAccount},
	}}))
	defer guard.Close()
	client := &http.Client{Transport: must(sluicehttp.NewTransport(guard, sluicehttp.Config{Provider: sluicehttp.GitHub()}))}
	defer client.CloseIdleConnections()
}

func ExampleShopify() {
	guard := must(sluice.New(sluice.Config{Limits: []sluice.Limit{
		{Name: "rest", Kind: sluice.Bucket, Quota: 2, Per: time.Second, Burst: 40, Endpoints: []string{"rest"}, By: sluice.ByAccount},
		{Name: "graphql", Kind: sluice.Bucket, Quota: 100, Per: time.Second, Burst: 1800, Unit: sluice.Points, Endpoints: []string{"graphql"}, By: sluice.ByAccount},
	}}))
	defer guard.Close()
	client := &http.Client{Transport: must(sluicehttp.NewTransport(guard, sluicehttp.Config{Provider: sluicehttp.Shopify()}))}
	defer client.CloseIdleConnections()
}

func ExampleAnthropic() {
	guard := must(sluice.New(sluice.Config{Limits: []sluice.Limit{
		{Name: "requests", Quota: 1000, Per: time.Minute, By: sluice.ByEndpoint},
		{Name: "input", Quota: 450_000, Per: time.Minute, Kind: sluice.Bucket, Unit: sluice.InputTokens, By: sluice.ByEndpoint},
		{Name: "output", Quota: 80_000, Per: time.Minute, Kind: sluice.Bucket, Unit: sluice.OutputTokens, By: sluice.ByEndpoint},
	}}))
	defer guard.Close()
	client := &http.Client{Transport: must(sluicehttp.NewTransport(guard, sluicehttp.Config{Provider: sluicehttp.Anthropic()}))}
	defer client.CloseIdleConnections()
}

func ExampleOpenAI() {
	guard := must(sluice.New(sluice.Config{Limits: []sluice.Limit{
		{Name: "tokens", Quota: 200_000, Per: time.Minute, Kind: sluice.Bucket, Unit: sluice.Tokens, By: sluice.ByEndpoint},
	}}))
	defer guard.Close()

	config := sluicehttp.Config{
		Provider: sluicehttp.OpenAI(),
		Call: func(r *sluicehttp.Request, call sluice.Call) sluice.Call {
			if strings.HasSuffix(r.URL.Path, "/embeddings") {
				call.NonIdempotent = false // a repeat costs tokens, and does no other harm
			}
			return call
		},
	}

	client := &http.Client{Transport: must(sluicehttp.NewTransport(guard, config))}
	defer client.CloseIdleConnections()
}

func ExampleMiddleware() {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /login", func(http.ResponseWriter, *http.Request) {})

	guard := must(sluice.New(sluice.Config{Utilization: 1, Limits: []sluice.Limit{
		{Name: "client", Quota: 100, Burst: 100, Per: time.Minute, By: sluice.ByAccount},
		{Name: "login", Quota: 2, Burst: 2, Per: time.Minute, By: sluice.ByAccount, Endpoints: []string{"POST /login"}},
	}}))
	defer guard.Close()
	limit := must(sluicehttp.Middleware(guard, sluicehttp.MiddlewareConfig{
		TrustedProxies: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")},
	}))
	handler := limit(mux)

	for range 3 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/login", nil))
		fmt.Println(w.Code, w.Header().Get("RateLimit-Policy"))
	}
	// Output:
	// 200 "login";q=2
	// 200 "login";q=2
	// 429 "login";q=2
}
