package sluicehttp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/inbound"
)

// MiddlewareConfig configures [Middleware]. The zero MiddlewareConfig is valid.
type MiddlewareConfig struct {
	// Call, if set, has the last word on the Call of a request. It is given one
	// whose Account is the client's address, and whose Endpoint is the pattern
	// that an http.ServeMux routes it by, if one wraps or is the next handler.
	Call func(*http.Request, sluice.Call) sluice.Call
	// Refuse answers a request that is over a limit. Retry-After and the RateLimit
	// headers are already set. The default sends a plain 429.
	Refuse http.Handler

	// TrustedProxies lists your own proxies. For a connection from one, the client
	// is the last address in X-Forwarded-For that is not among them. Default none:
	// the client is the peer, and the header, which anyone can write, is ignored.
	TrustedProxies []netip.Prefix
	// IPv6Bits is how many leading bits of an IPv6 address name a client, who can
	// change the rest at will. Default 64.
	IPv6Bits int
}

// Middleware returns a wrapper that applies g's limits to inbound requests, and
// refuses at once those that exceed them. Use [sluice.ByAccount] for a quota per
// client and [sluice.ByEndpoint] for one per route. Headroom serves no purpose
// here, so give g a Utilization of 1. A request counts at a [sluice.Concurrent]
// limit until its handler returns.
//
// Each response to which a limit applies has RateLimit and RateLimit-Policy headers.
func Middleware(g *sluice.Guard, cfg MiddlewareConfig) (func(http.Handler) http.Handler, error) {
	if g == nil {
		return nil, errors.New("sluicehttp: the Guard is nil")
	}
	if err := cfg.complete(); err != nil {
		return nil, fmt.Errorf("sluicehttp: bad config: %w", err)
	}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			call := sluice.Call{Endpoint: pattern(r, next), Account: cfg.client(r)}
			if cfg.Call != nil {
				call = cfg.Call(r, call)
			}
			ok, retryAfter, leave := admit(g, call)
			defer leave()
			allowance, limited := g.Remaining(call)
			if retryAfter > 0 && !ok {
				w.Header().Set("Retry-After", wholeSeconds(retryAfter))
				allowance.Remaining, allowance.Reset = 0, retryAfter
			}
			if limited {
				advertise(w.Header(), allowance)
			}
			if ok {
				next.ServeHTTP(w, r)
			} else {
				cfg.Refuse.ServeHTTP(w, r)
			}
		})
	}, nil
}

// admit is Allow for a request that holds its slots until leave.
func admit(g *sluice.Guard, call sluice.Call) (ok bool, retryAfter time.Duration, leave func()) {
	if !g.HasSlots() {
		ok, retryAfter = g.Allow(call)
		return ok, retryAfter, func() {}
	}
	call.MaxWait = sluice.NoWait
	leave, err := inbound.Enter(context.Background(), g, call)
	if refused := (*sluice.Error)(nil); errors.As(err, &refused) {
		retryAfter = refused.RetryAfter
	}
	return err == nil, retryAfter, leave
}

func (c *MiddlewareConfig) complete() error {
	if c.IPv6Bits < 0 || c.IPv6Bits > 128 {
		return fmt.Errorf("IPv6Bits is %d; it must be from 1 to 128", c.IPv6Bits)
	}
	c.IPv6Bits = cmp.Or(c.IPv6Bits, 64)
	c.TrustedProxies = slices.Clone(c.TrustedProxies)
	for i, prefix := range c.TrustedProxies {
		if !prefix.IsValid() {
			return fmt.Errorf("TrustedProxies[%d] is not a valid prefix", i)
		}
	}
	if c.Refuse == nil {
		c.Refuse = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, http.StatusText(http.StatusTooManyRequests), http.StatusTooManyRequests)
		})
	}
	return nil
}

// pattern is never the path, of which a client can invent any number.
func pattern(r *http.Request, next http.Handler) string {
	mux, ok := next.(*http.ServeMux)
	if !ok {
		return r.Pattern
	}
	handler, pattern := mux.Handler(r)
	// When it redirects to add a slash, a ServeMux may give the new path for a pattern.
	if reflect.TypeOf(handler) == redirectType && strings.HasPrefix(pattern, "/") && strings.HasSuffix(pattern, "/") {
		_, pattern = mux.Handler(&http.Request{Method: r.Method, Host: r.Host, URL: &url.URL{Path: pattern}})
	}
	return pattern
}

var redirectType = reflect.TypeOf(http.RedirectHandler("/", http.StatusFound))

// client is "" for a peer with no IP address, as on a Unix socket.
func (c *MiddlewareConfig) client(r *http.Request) string {
	addr, ok := parseAddr(r.RemoteAddr)
	if !ok {
		return ""
	}
	if c.trusts(addr) {
		// Each proxy appends its peer, so only the end of the list can be believed.
		for _, hop := range slices.Backward(listed(r.Header, "X-Forwarded-For")) {
			peer, ok := parseAddr(hop)
			if !ok {
				break
			}
			if addr = peer; !c.trusts(addr) {
				break
			}
		}
	}
	if addr.Is6() {
		return netip.PrefixFrom(addr, c.IPv6Bits).Masked().String()
	}
	return addr.String()
}

func (c *MiddlewareConfig) trusts(addr netip.Addr) bool {
	return slices.ContainsFunc(c.TrustedProxies, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// parseAddr reads an address with or without a port.
func parseAddr(s string) (netip.Addr, bool) {
	withPort, err := netip.ParseAddrPort(s)
	addr := withPort.Addr()
	if err != nil {
		addr, err = netip.ParseAddr(s)
	}
	return addr.Unmap().WithZone(""), err == nil
}

// advertise adds to the lists, so that stacked middlewares each show their limit.
func advertise(h http.Header, a sluice.Allowance) {
	name := strconv.Quote(strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' { // a structured field holds only printable ASCII
			return '?'
		}
		return r
	}, a.Limit))
	h.Add("Ratelimit-Policy", fmt.Sprintf("%s;q=%d", name, a.Quota))
	h.Add("Ratelimit", fmt.Sprintf("%s;r=%d;t=%s", name, a.Remaining, wholeSeconds(a.Reset)))
}

// wholeSeconds rounds up, so that a client who obeys is not early.
func wholeSeconds(d time.Duration) string {
	seconds := int64(d / time.Second)
	if d%time.Second > 0 {
		seconds++
	}
	return strconv.FormatInt(seconds, 10)
}
