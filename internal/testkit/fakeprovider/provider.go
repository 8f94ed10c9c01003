// Package fakeprovider is a rate-limited API for tests and examples. It shares
// no code with the limiter, so that its counts are an independent check.
//
// Call it in process with [Provider.Call], which works inside testing/synctest,
// or over loopback HTTP with [Provider.Listen].
package fakeprovider

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"
)

// Config configures a [Provider]. The zero Config serves every call at once.
type Config struct {
	// Limits must all have room for a call to be served.
	Limits []Limit
	// Jitter is the longest random delay before a call is counted, and Seed
	// fixes the sequence of delays.
	Jitter time.Duration
	Seed   uint64
	// Latency is the delay between the count and the reply.
	Latency time.Duration
	// NoHint leaves the time to wait out of throttles.
	NoHint bool
}

// A Request is one call. Its Cost defaults to 1.
type Request struct {
	Endpoint, Account, Key string
	Cost                   int
}

// The failures other than a [Throttle].
var (
	ErrDown    = errors.New("provider is down")
	ErrRevoked = errors.New("app key is revoked")
)

// A Throttle is the error for a call that a limit had no room for.
type Throttle struct {
	Limit string
	// RetryAfter is the time until there is room, or zero with [Config.NoHint].
	RetryAfter time.Duration
}

func (t *Throttle) Error() string { return fmt.Sprintf("over the provider's limit %q", t.Limit) }

// Stats counts the calls that have arrived.
type Stats struct {
	// Failed counts the calls that met an outage or used a revoked key.
	Served, Throttled, Failed int
	// Units sums the cost of the calls served.
	Units int
	// Peak holds, by limit name, the most units that arrived in any one window
	// of any one scope. It includes throttled calls, so it can exceed the quota.
	// A Bucket's window is any span of Per.
	Peak map[string]int
}

// Calls is the number of calls that arrived, whatever became of them.
func (s Stats) Calls() int { return s.Served + s.Throttled + s.Failed }

// A Provider counts calls against its limits. It is safe for concurrent use.
type Provider struct {
	cfg Config

	mu      sync.Mutex
	random  *rand.Rand
	quotas  []*quota
	down    bool
	revoked map[string]bool
	stats   Stats
}

// New returns a provider that has seen no calls.
func New(cfg Config) *Provider {
	p := &Provider{cfg: cfg, random: rand.New(rand.NewPCG(cfg.Seed, 0)), revoked: map[string]bool{}}
	for _, l := range cfg.Limits {
		p.quotas = append(p.quotas, newQuota(l))
	}
	return p
}

// Call returns nil, a *[Throttle], [ErrDown], [ErrRevoked] or the context's
// error. A call cancelled during its jitter never arrives.
func (p *Provider) Call(ctx context.Context, r Request) error {
	if err := sleep(ctx, p.jitter()); err != nil {
		return err
	}
	reply := p.arrive(r)
	if err := sleep(ctx, p.cfg.Latency); err != nil {
		return err
	}
	return reply
}

func (p *Provider) jitter() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Duration(p.random.Int64N(int64(p.cfg.Jitter) + 1))
}

func (p *Provider) arrive(r Request) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.revoked[r.Key] {
		p.stats.Failed++
		return ErrRevoked
	}
	now, cost := time.Now(), max(r.Cost, 1)

	var counters []counter
	var longest Throttle
	for _, q := range p.quotas {
		if !q.covers(r) {
			continue
		}
		c := q.arrive(r, now, cost)
		counters = append(counters, c)
		if wait := c.wait(now, cost); wait > longest.RetryAfter {
			longest = Throttle{q.Name, wait}
		}
	}
	if longest.RetryAfter > 0 {
		p.stats.Throttled++
		if p.cfg.NoHint {
			longest.RetryAfter = 0
		}
		return &longest
	}
	for _, c := range counters {
		c.add(now, cost)
	}
	if p.down {
		p.stats.Failed++
		return ErrDown
	}
	p.stats.Served++
	p.stats.Units += cost
	return nil
}

// SetDown begins or ends an outage. Calls that meet it still spend quota.
func (p *Provider) SetDown(down bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.down = down
}

// SetRevoked revokes or restores an app key. Calls with a revoked key spend nothing.
func (p *Provider) SetRevoked(key string, revoked bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.revoked[key] = revoked
}

// SetQuota changes a limit's quota, and forgets nothing already spent.
// It panics if no limit has that name.
func (p *Provider) SetQuota(name string, quota int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, q := range p.quotas {
		if q.Name == name {
			q.set(time.Now(), quota)
			return
		}
	}
	panic("fakeprovider: no limit is named " + name)
}

// Stats returns the counts so far.
func (p *Provider) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.stats
	s.Peak = map[string]int{}
	for _, q := range p.quotas {
		s.Peak[q.Name] = q.peak
	}
	return s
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
