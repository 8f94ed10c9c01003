package sluicehttp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/layered"
)

// CacheConfig configures a Transport's response cache, which is held in memory
// only. Two requests share a reply only if they agree in method, URL, body and
// headers, tracing headers and [Provider.Volatile] aside. So credentials keep
// replies apart wherever in a request they are.
type CacheConfig struct {
	// Route turns the cache on, and chooses the requests to cache.
	Route func(*Request) Policy
	// Identity names whatever Sign or Base will add to a request that changes the
	// reply, such as a user's token, which the cache cannot see. It is required
	// with [Config.Sign]. If all requests are made as one user, it returns "".
	Identity func(*Request) string

	// Name identifies the cache in statistics and to the other instances. With a
	// Relay it must differ from the guard's other caches. Default "http".
	Name string
	// MaxBytes bounds the cache. Default 64 MiB.
	MaxBytes int64
	// MaxReplyBytes bounds one cached body. A larger one passes through whole.
	// Default 1 MiB, or a quarter of MaxBytes if that is less.
	MaxReplyBytes int
	// StaleWait and LoadTimeout are as in [sluice.CacheConfig].
	StaleWait, LoadTimeout time.Duration
}

// A Policy says how to cache the replies to a request. The zero Policy does not.
type Policy struct {
	// TTL is how long a reply stays fresh, whatever its max-age.
	TTL time.Duration
	// StaleFor is how long after that it may stand in while the provider
	// throttles, fails or is slow, up to 24 hours. Default none.
	StaleFor time.Duration
	// ReadByPOST says that a POST on this route only reads, so it may be cached
	// and retried. Otherwise only GET and HEAD are cached.
	ReadByPOST bool
}

// retention is how long an expired reply is kept, for its ETag and for StaleFor.
const retention = 24 * time.Hour

type cache struct {
	CacheConfig
	transport *Transport
	entries   *sluice.Cache[key, *entry]
	versions  *versions
	estimates *lru.Cache[digest, sluice.Units] // of the requests that have one
	// unkeyed holds the request headers that are left out of keys.
	unkeyed     map[string]bool
	unsubscribe func()
}

func newCache(t *Transport, cfg CacheConfig) (*cache, error) {
	if err := cfg.complete(t.sign != nil); err != nil {
		return nil, fmt.Errorf("sluicehttp: bad config: %w", err)
	}
	if cfg.Route == nil {
		return nil, nil
	}
	mostEntries := int(min(cfg.MaxBytes/entryOverhead+1, math.MaxInt32))
	c := &cache{
		CacheConfig: cfg,
		transport:   t,
		versions:    newVersions(mostEntries),
		estimates:   newLRU[digest, sluice.Units](mostEntries),
		unkeyed:     unkeyedHeaders(t.provider.Volatile),
	}
	var err error
	c.entries, err = sluice.NewCache(t.guard, sluice.CacheConfig[key, *entry]{
		Name:        cfg.Name,
		CallFor:     c.callFor,
		Load:        c.load,
		LoadTimeout: cfg.LoadTimeout,
		TTL:         time.Minute, // required, though TTLFor always decides
		TTLFor:      func(_ key, e *entry) time.Duration { return e.ttl },
		StaleFor:    retention,
		StaleWait:   cfg.StaleWait,
		Cost:        func(_ key, e *entry) int64 { return e.size() },
		MaxCost:     cfg.MaxBytes,
		MemoryOnly:  true,
	})
	if err != nil {
		return nil, fmt.Errorf("sluicehttp: Cache: %w", err)
	}
	c.unsubscribe = c.subscribe()
	return c, nil
}

func (c *CacheConfig) complete(signed bool) error {
	switch {
	case c.MaxBytes < 0:
		return fmt.Errorf("Cache.MaxBytes is %d; it must not be negative", c.MaxBytes)
	case c.MaxReplyBytes < 0:
		return fmt.Errorf("Cache.MaxReplyBytes is %d; it must not be negative", c.MaxReplyBytes)
	case c.Route != nil && signed && c.Identity == nil:
		return errors.New("with Sign, Cache.Identity is required, or users whom only Sign tells apart would share replies")
	}
	c.Name = cmp.Or(c.Name, "http")
	c.MaxBytes = cmp.Or(c.MaxBytes, 64<<20)
	c.MaxReplyBytes = cmp.Or(c.MaxReplyBytes, int(min(1<<20, c.MaxBytes/4)), 1)
	if int64(c.MaxReplyBytes) > c.MaxBytes/2 {
		return fmt.Errorf("Cache.MaxReplyBytes is %d; it must be at most half of Cache.MaxBytes", c.MaxReplyBytes)
	}
	return nil
}

func (c *cache) close() error {
	c.unsubscribe()
	return c.entries.Close()
}

// serve answers a request from the cache, or sends it on.
func (c *cache) serve(x *exchange) (*http.Response, error) {
	r := x.request
	policy := c.Route(r)
	switch {
	case r.Method == http.MethodPost && policy.ReadByPOST:
		x.call.NonIdempotent = false
	case !r.safe():
		c.watchWrite(x)
		return x.do()
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		return x.do()
	}
	if policy.TTL <= 0 || !plainRead(r) {
		return x.do()
	}
	return c.read(x, policy)
}

// plainRead reports whether a stored reply can answer r at all.
func plainRead(r *Request) bool {
	for _, name := range []string{"Range", "Upgrade", "If-Match", "If-None-Match", "If-Modified-Since", "If-Unmodified-Since"} {
		if r.Header.Get(name) != "" {
			return false
		}
	}
	if _, noStore := directive(r.Header, "no-store"); noStore {
		return false
	}
	_, whole := r.Peek()
	return whole
}

func (c *cache) read(x *exchange, policy Policy) (*http.Response, error) {
	caller := x.request.Context()
	k := c.keyFor(x)
	rd := newReader(x, policy)
	// The caller's own WithPriority still wins over the Call's.
	ctx := layered.Context(caller, caller, sluice.WithPriority(context.Background(), x.call.Priority))

	held, _ := c.entries.Peek(k)
	result, err := c.get(context.WithValue(ctx, readerKey{}, rd), k, held, rd)
	own, loaded := rd.leave()

	var failed *failure
	if err != nil && (!errors.As(err, &failed) || failed.shared == nil || endedByCaller(err)) {
		own.discard()
		return nil, err
	}
	e := result.Value
	if failed != nil {
		e = failed.shared
	}
	if own != nil && e == loaded {
		own.endWith(caller)
		own.Header.Add(cacheStatus, e.missStatus())
		x.withhold(own.Response, err)
		return own.Response, nil
	}
	own.discard()
	if e.private() {
		return x.do()
	}
	resp := e.response(result, e == held.Value, e == loaded)
	x.withhold(resp, err)
	return resp, nil
}

// get accepts an old reply only if the request, the route and the reply all do.
func (c *cache) get(ctx context.Context, k key, held sluice.Result[*entry], rd *reader) (sluice.Result[*entry], error) {
	if maxAge, ok := requestMaxAge(rd.request.Header); ok {
		return c.entries.GetFresh(ctx, k, maxAge)
	}
	if held.Value == nil || !held.Value.noCache && !tooStale(held, rd.policy) {
		if result, err := c.entries.Get(ctx, k); err != nil || !tooStale(result, rd.policy) {
			return result, err
		}
	}
	return c.entries.GetFresh(ctx, k, min(rd.policy.TTL, held.Value.freshFor()))
}

func tooStale(r sluice.Result[*entry], p Policy) bool {
	return r.Stale && (r.Value.noCache || r.Value.neverStale || p.StaleFor <= 0 || r.Age-r.Value.ttl > p.StaleFor)
}
