package sluicetest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/sluicehttp"
)

// ProviderConfig configures a [Provider]. The zero ProviderConfig serves every call at once.
// Its functions must be safe for concurrent use.
type ProviderConfig struct {
	// Limits must all have room for a call to be served. They have the defaults of a guard's, and no
	// headroom. Only a Bucket heeds its Burst, and it never serves a call that costs more. Reserve is ignored.
	Limits []sluice.Limit
	// Keys, if any, are the only app keys that are accepted, each with its own limits. A call's key is the
	// [sluice.KeyName] of its context, so it reaches [Provider.RoundTrip] but does not cross a socket.
	Keys []sluice.Key

	// Jitter is the longest random delay before a call is counted, and Seed fixes the sequence of delays.
	Jitter time.Duration
	Seed   uint64
	// Latency is the delay between the count and the reply.
	Latency time.Duration

	// Dialect is how the provider speaks over HTTP. Default Standard.
	Dialect Dialect
	// Call, if set, has the last word on what an HTTP request counts as. It is given the endpoint,
	// account and estimate of units that the dialect's profile finds, as [sluicehttp.Config.Call] is.
	Call func(*sluicehttp.Request, sluice.Call) sluice.Call
	// Handler answers the HTTP requests that are served, and may [Charge] for its work.
	// The default answers 200 with an empty JSON object.
	Handler http.Handler
}

// ErrDown is the error of a call that meets an outage.
var ErrDown = errors.New("sluicetest: the provider is down")

// ProviderStats counts the calls that have arrived at a [Provider].
type ProviderStats struct {
	// Throttled calls found no room in a limit. Failed ones met an outage, or had a bad key.
	Served, Throttled, Failed int
	// Cost and Units sum those of the calls that were served.
	Cost  int
	Units sluice.Units
	// Peak holds, by limit name, the most that arrived in any one window of any one scope, or
	// that was open at once. It includes throttled calls, so it can exceed the quota.
	// A Bucket's window is any span of Per.
	Peak map[string]int
}

// Calls is the number of calls that arrived, whatever became of them.
func (s ProviderStats) Calls() int { return s.Served + s.Throttled + s.Failed }

// A Provider is a rate-limited API. Its counting shares no code with a guard's, so it is an independent
// check. It remembers a call only while that counts against a limit, and beyond that only totals.
type Provider struct {
	config  ProviderConfig
	dialect dialect
	profile sluicehttp.Provider

	mu      sync.Mutex
	random  *rand.Rand
	quotas  []*quota
	down    bool
	revoked map[string]bool // has every key
	stats   ProviderStats
}

// NewProvider returns a provider that has seen no calls. It panics if cfg is not valid.
func NewProvider(cfg ProviderConfig) *Provider {
	var bad check.Fields
	var settings sluice.Settings // a copy, with the defaults filled in
	if g, err := sluice.New(sluice.Config{Limits: cfg.Limits, Keys: cfg.Keys}); err != nil {
		bad.Add(cmp.Or(errors.Unwrap(err), err)) // the fields, without the root package's name
	} else {
		settings = g.Settings()
		_ = g.Close() // it has nothing to save
	}
	check.OrDefault(&bad, "Jitter", &cfg.Jitter, 0)
	check.OrDefault(&bad, "Latency", &cfg.Latency, 0)
	d, known := cfg.Dialect.lookUp()
	bad.Require(known, "Dialect is %q, which is no Dialect", cfg.Dialect)
	panicIfBad(bad)

	p := &Provider{
		config: cfg, dialect: d, profile: d.profile(),
		random: rand.New(rand.NewPCG(cfg.Seed, 0)), quotas: newQuotas("", settings.Limits), revoked: map[string]bool{},
	}
	for _, k := range settings.Keys {
		p.quotas, p.revoked[k.Name] = append(p.quotas, newQuotas(k.Name, k.Limits)...), false
	}
	return p
}

func panicIfBad(fields check.Fields) {
	if err := fields.Err("sluicetest"); err != nil {
		panic(err)
	}
}

// Call makes one call, of which the Endpoint, Account, Cost and Units count. The Units are what
// it really costs. It is open, for a Concurrent limit, until Call returns. If ctx ends during
// the jitter, it never arrives.
//
// A guarded function can return the error as it is. For want of room, it is marked [sluice.ClassThrottled],
// or [sluice.ClassExhausted] at a Daily or Monthly limit, with the exact wait unless the limit is Concurrent.
// Otherwise it is [ErrDown], [sluice.ErrUnauthorized] for a bad key, or the context's.
func (p *Provider) Call(ctx context.Context, call sluice.Call) error {
	if err := call.Validate(); err != nil {
		return sluice.Permanent(fmt.Errorf("sluicetest: %w", err))
	}
	v, err := p.receive(ctx, call)
	if err != nil {
		return err
	}
	v.end()
	return v.err
}

// receive counts a call, and returns when its reply is due. Unless it fails, the visit must be ended.
func (p *Provider) receive(ctx context.Context, call sluice.Call) (*visit, error) {
	if err := sleep(ctx, p.jitter()); err != nil {
		return nil, err
	}
	v := &visit{provider: p, call: call, key: sluice.KeyName(ctx)}
	v.arrive()
	if err := sleep(ctx, p.config.Latency); err != nil {
		v.end()
		return nil, err
	}
	return v, nil
}

func (p *Provider) jitter() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Duration(p.random.Uint64N(uint64(p.config.Jitter) + 1))
}

func sleep(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return ctx.Err()
	}
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// SetDown begins or ends an outage. Calls that meet it still spend quota, and can be throttled.
func (p *Provider) SetDown(down bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.down = down
}

// SetRevoked revokes or restores one of [ProviderConfig.Keys]. Calls with a revoked key
// spend nothing. It panics if no key has that name.
func (p *Provider) SetRevoked(key string, revoked bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, known := p.revoked[key]; !known {
		panic(fmt.Sprintf("sluicetest: no key is named %q", key))
	}
	p.revoked[key] = revoked
}

// SetQuota changes the quota of every limit with that name, and forgets nothing already spent.
// It panics if there is none, or if the quota is negative.
func (p *Provider) SetQuota(limit string, quota int) {
	if quota < 0 {
		panic(fmt.Sprintf("sluicetest: the quota is %d; it must be zero or more", quota))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	found := false
	for _, q := range p.quotas {
		if q.Name == limit {
			q.set(time.Now(), quota)
			found = true
		}
	}
	if !found {
		panic(fmt.Sprintf("sluicetest: no limit is named %q", limit))
	}
}

// Stats returns the counts so far.
func (p *Provider) Stats() ProviderStats {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.stats
	s.Peak = map[string]int{}
	for _, q := range p.quotas {
		s.Peak[q.Name] = max(s.Peak[q.Name], int(min(q.peak, math.MaxInt)))
	}
	return s
}
