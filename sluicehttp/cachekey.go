package sluicehttp

import (
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/sluice/sluice"
)

type digest = [sha256.Size]byte

// A key may travel over a Relay as JSON, so it holds the request only as a hash.
type key struct {
	Request digest
	// Version is that of the resource. A write moves it on, and so puts every
	// credential's copy out of reach at once.
	Version uint64
	Call    sluice.Call
}

// unkeyedHeaders lists the request headers that cannot be a credential or
// change a reply. Any other might, so all others are in the key.
func unkeyedHeaders(volatile []string) map[string]bool {
	names := map[string]bool{}
	for _, name := range slices.Concat(volatile, []string{
		"Cache-Control", "Content-Length", "Date", "Idempotency-Key", "X-Idempotency-Key",
		"Traceparent", "Tracestate", "Sentry-Trace", "Uber-Trace-Id", "X-Amzn-Trace-Id", "X-Cloud-Trace-Context",
		"B3", "X-B3-Traceid", "X-B3-Spanid", "X-B3-Parentspanid", "X-B3-Sampled", "X-Request-Id", "X-Correlation-Id",
	}) {
		names[http.CanonicalHeaderKey(name)] = true
	}
	return names
}

func (c *cache) keyFor(x *exchange) key {
	k := key{Request: c.digest(x.request), Call: x.call}
	k.Call.Priority, k.Call.Units = sluice.Normal, sluice.Units{} // readers who differ in these share a reply
	if x.call.Units != k.Call.Units {
		c.estimates.Add(k.Request, x.call.Units)
	}
	k.Version = c.versions.enrol(sha256.Sum256([]byte(c.transport.provider.Resource(x.request))), k)
	return k
}

// callFor returns the Call that loads k, with the latest estimate for its request.
func (c *cache) callFor(k key) sluice.Call {
	k.Call.Units, _ = c.estimates.Get(k.Request)
	return k.Call
}

func (c *cache) digest(r *Request) digest {
	var identity string
	if c.Identity != nil {
		identity = c.Identity(r)
	}
	text := make([]byte, 0, 512)
	text = appendGroup(text, identity, r.Method, r.URL.Scheme, r.URL.User.String(), r.URL.Host, r.Host, r.URL.Opaque, r.URL.EscapedPath())
	text = appendGroup(text, c.stablePairs(r.URL.RawQuery)...)
	if body, _ := r.Peek(); mediaType(r.Header) == formType {
		text = appendGroup(text, c.stablePairs(string(body))...)
	} else {
		text = appendGroup(text, string(body))
	}
	for _, name := range slices.Sorted(maps.Keys(r.Header)) {
		if !c.unkeyed[http.CanonicalHeaderKey(name)] {
			text = appendGroup(appendGroup(text, name), r.Header[name]...)
		}
	}
	return sha256.Sum256(text)
}

// stablePairs drops the volatile parameters and sorts the rest by name.
func (c *cache) stablePairs(encoded string) []string {
	pairs := pairsWithout(encoded, c.transport.provider.Volatile...)
	slices.SortStableFunc(pairs, func(a, b string) int { return strings.Compare(pairName(a), pairName(b)) })
	return pairs
}

// appendGroup writes lengths too, so that no two requests run together alike.
func appendGroup(text []byte, fields ...string) []byte {
	text = binary.AppendUvarint(text, uint64(len(fields)))
	for _, field := range fields {
		text = append(binary.AppendUvarint(text, uint64(len(field))), field...)
	}
	return text
}
