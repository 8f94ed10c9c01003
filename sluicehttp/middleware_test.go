package sluicehttp_test

import (
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicehttp"
)

var welcome = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

func limited(t *testing.T, limit sluice.Limit, cfg sluicehttp.MiddlewareConfig, next http.Handler) http.Handler {
	wrap, err := sluicehttp.Middleware(newGuard(t, sluice.Config{Utilization: 1, Limits: []sluice.Limit{limit}}), cfg)
	require.NoError(t, err)
	return wrap(next)
}

func knock(h http.Handler, peer, path string, headerLines ...string) *httptest.ResponseRecorder {
	req, w := httptest.NewRequest(http.MethodGet, path, nil), httptest.NewRecorder()
	req.RemoteAddr, req.Header = peer, header(headerLines...)
	h.ServeHTTP(w, req)
	return w
}

func TestMiddlewareLimitsEachClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := limited(t, sluice.Limit{Name: "per \"IP\"\n", Quota: 2, Burst: 2, Per: time.Minute, By: sluice.ByAccount}, sluicehttp.MiddlewareConfig{}, welcome)
		first := knock(h, "192.0.2.1:1", "/")
		assert.Equal(t, `"per \"IP\"?";q=2`, first.Header().Get("RateLimit-Policy"))
		assert.Regexp(t, `^"per \\"IP\\"\?";r=1;t=\d+$`, first.Header().Get("RateLimit"))
		assert.Empty(t, first.Header().Get("Retry-After"))
		assert.Equal(t, 200, knock(h, "192.0.2.1:2", "/").Code)

		time.Sleep(500 * time.Millisecond)
		refused := knock(h, "192.0.2.1:3", "/")
		assert.Equal(t, 429, refused.Code)
		assert.Equal(t, "60", refused.Header().Get("Retry-After"))
		assert.Contains(t, refused.Header().Get("RateLimit"), ";r=0;t=60")
		assert.Equal(t, 200, knock(h, "192.0.2.2:1", "/").Code)

		time.Sleep(time.Minute)
		assert.Equal(t, 200, knock(h, "192.0.2.1:4", "/").Code)
	})
}

func TestMiddlewareLimitsRoutesAndUsers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limit := sluice.Limit{Quota: 1, Per: time.Minute, By: sluice.ByAccount, Endpoints: []string{"GET /items/{id}"}}
		cfg := sluicehttp.MiddlewareConfig{
			Call: func(r *http.Request, call sluice.Call) sluice.Call {
				call.Account = r.Header.Get("User")
				return call
			},
			Refuse: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTeapot) }),
		}
		plain, perRoute := http.NewServeMux(), http.NewServeMux()
		plain.Handle("GET /items/{id}", welcome)
		perRoute.Handle("GET /items/{id}", limited(t, limit, cfg, welcome))

		for _, h := range []http.Handler{limited(t, limit, cfg, plain), perRoute} {
			assert.Equal(t, 200, knock(h, "", "/items/1", "User: a").Code)
			refused := knock(h, "", "/items/2", "User: a")
			assert.Equal(t, http.StatusTeapot, refused.Code)
			assert.NotEmpty(t, refused.Header().Get("Retry-After"))
			assert.Equal(t, 200, knock(h, "", "/items/2", "User: b").Code)
			other := knock(h, "", "/other", "User: a")
			assert.Equal(t, 404, other.Code)
			assert.Empty(t, other.Header().Get("RateLimit"))
		}
	})
}

func TestMiddlewareFindsTheClient(t *testing.T) {
	proxied := sluicehttp.MiddlewareConfig{TrustedProxies: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}}
	const forwarded = "X-Forwarded-For: "
	for _, tc := range []struct {
		cfg    sluicehttp.MiddlewareConfig
		peer   string
		header []string
		want   string
	}{
		{peer: "10.0.0.1:1", header: []string{forwarded + "192.0.2.9", "X-Real-IP: 192.0.2.9"}, want: "10.0.0.1"},
		{peer: "[::ffff:192.0.2.1]:1", want: "192.0.2.1"},
		{peer: "[2001:db8:1:2:3:4:5:6]:1", want: "2001:db8:1:2::/64"},
		{peer: "[fe80::1%eth0]:1", want: "fe80::/64"},
		{peer: "@", want: ""},
		{sluicehttp.MiddlewareConfig{IPv6Bits: 48}, "[2001:db8:1:2::6]:1", nil, "2001:db8:1::/48"},
		{proxied, "192.0.2.1:1", []string{forwarded + "192.0.2.9"}, "192.0.2.1"},
		{proxied, "10.0.0.1:1", nil, "10.0.0.1"},
		{proxied, "10.0.0.1:1", []string{forwarded + "192.0.2.8, 192.0.2.9:55, 10.0.0.2"}, "192.0.2.9"},
		{proxied, "10.0.0.1:1", []string{forwarded + "192.0.2.8", forwarded + "2001:db8::1"}, "2001:db8::/64"},
		{proxied, "10.0.0.1:1", []string{forwarded + "192.0.2.8, unknown"}, "10.0.0.1"},
	} {
		var got string
		tc.cfg.Call = func(_ *http.Request, call sluice.Call) sluice.Call { got = call.Account; return call }
		knock(limited(t, sluice.Limit{Quota: 1, Per: time.Second}, tc.cfg, welcome), tc.peer, "/", tc.header...)
		assert.Equal(t, tc.want, got, "%s %v", tc.peer, tc.header)
	}
}

// Whatever a client writes in X-Forwarded-For, the proxy's own entry decides.
func FuzzForwardedFor(f *testing.F) {
	f.Add("10.0.0.2, [::1]:80,,")
	f.Fuzz(func(t *testing.T, written string) {
		var got string
		h := limited(t, sluice.Limit{Quota: 1, Per: time.Second}, sluicehttp.MiddlewareConfig{
			TrustedProxies: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")},
			Call:           func(_ *http.Request, call sluice.Call) sluice.Call { got = call.Account; return call },
		}, welcome)
		knock(h, "10.0.0.1:1", "/", "X-Forwarded-For: "+written+", 192.0.2.9")
		require.Equal(t, "192.0.2.9", got)
		knock(h, "10.0.0.1:1", "/", "X-Forwarded-For: "+written)
		require.LessOrEqual(t, len(got), len("ffff:ffff:ffff:ffff::/64"))
	})
}

func TestTransportObeysMiddleware(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := limited(t, sluice.Limit{Quota: 10, Burst: 10, Per: 10 * time.Second}, sluicehttp.MiddlewareConfig{}, welcome)
		r := newRig(t, sluice.Config{}, sluicehttp.Config{}, func(visit) reply {
			w := knock(h, "192.0.2.1:1", "/")
			return reply{status: w.Code, header: w.Header()}
		})
		for range 100 {
			r.get("/")
		}
		assert.Len(t, r.seen(), 100, "some were refused and sent again")
	})
}

func TestMiddlewareNamesABadField(t *testing.T) {
	_, err := sluicehttp.Middleware(nil, sluicehttp.MiddlewareConfig{})
	assert.ErrorContains(t, err, "Guard")
	for field, cfg := range map[string]sluicehttp.MiddlewareConfig{
		"IPv6Bits":          {IPv6Bits: 129},
		"TrustedProxies[0]": {TrustedProxies: []netip.Prefix{{}}},
	} {
		_, err := sluicehttp.Middleware(newGuard(t, sluice.Config{}), cfg)
		assert.ErrorContains(t, err, field)
	}
}

func TestARedirectedPathIsNoEndpoint(t *testing.T) {
	mux := http.NewServeMux()
	mux.Handle("/users/{id}/", welcome)
	var endpoint string
	h := limited(t, sluice.Limit{Quota: 1, Per: time.Minute}, sluicehttp.MiddlewareConfig{
		Call: func(_ *http.Request, call sluice.Call) sluice.Call { endpoint = call.Endpoint; return call },
	}, mux)
	for _, method := range []string{http.MethodGet, http.MethodConnect} {
		h.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(method, "/users/7", nil))
		assert.Equal(t, "/users/{id}/", endpoint, method)
	}
}

func TestMiddlewareForgetsIdleClientsBeforeItRefusesANewOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := limited(t, sluice.Limit{Quota: 100, Per: time.Minute, By: sluice.ByAccount}, sluicehttp.MiddlewareConfig{}, welcome)
		req, addr, refused := httptest.NewRequest(http.MethodGet, "/", nil), netip.MustParseAddr("10.0.0.0"), 0
		for range 1400 { // 1,500 new addresses a second, until the table has been full for over a window
			for range 150 {
				addr = addr.Next()
				req.RemoteAddr = netip.AddrPortFrom(addr, 1).String()
				w := httptest.NewRecorder()
				if h.ServeHTTP(w, req); w.Code != http.StatusOK {
					refused++
				}
			}
			time.Sleep(100 * time.Millisecond)
		}
		assert.Zero(t, refused)
	})
}

func TestMiddlewareHoldsASlotUntilTheHandlerEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := limited(t, sluice.Limit{Quota: 2, Kind: sluice.Concurrent}, sluicehttp.MiddlewareConfig{}, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if time.Sleep(time.Minute); r.URL.Path == "/abort" {
				panic(http.ErrAbortHandler)
			}
		}))
		for range 2 {
			go func() { assert.Equal(t, 200, knock(h, "192.0.2.1:1", "/").Code) }()
			go assert.Panics(t, func() { knock(h, "192.0.2.1:2", "/abort") })
			time.Sleep(59 * time.Second)
			refused := knock(h, "192.0.2.1:3", "/")
			assert.Equal(t, 429, refused.Code)
			assert.NotEmpty(t, refused.Header().Get("Retry-After"))
			time.Sleep(2 * time.Second)
		}
	})
}
