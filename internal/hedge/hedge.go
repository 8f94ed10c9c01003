// Package hedge says when a slow call is worth a second attempt, and keeps those within a budget.
package hedge

import (
	"math"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/sluice/sluice/internal/durations"
)

const (
	// Each of up to maxEndpoints remembers its latest replies, and its delay is worked out again after some of them.
	maxEndpoints, remembered, renewEvery = 256, 256, 20
	// The budget starts with firstHedges, and saves up to mostHedges.
	firstHedges, mostHedges = 10, 100
)

// A Policy is safe for concurrent use.
type Policy struct {
	delay              time.Duration // zero if it is measured
	percentile, budget float64

	mu        sync.Mutex
	saved     float64
	endpoints *lru.LRU[string, *history]
}

type history struct {
	took    [remembered]time.Duration
	replies uint64
	delay   time.Duration
}

// New returns a policy with that fixed delay or, if it is zero, that percentile. Each call earns budget hedges.
func New(delay time.Duration, percentile, budget float64) *Policy {
	endpoints, _ := lru.NewLRU[string, *history](maxEndpoints, nil) // which fails only for a size below 1
	return &Policy{delay: delay, percentile: percentile, budget: budget, saved: firstHedges, endpoints: endpoints}
}

// Begin counts a call, and returns how long it may take unhedged. That is zero while too little is known.
func (p *Policy) Begin(endpoint string) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.saved = min(p.saved+p.budget, mostHedges)
	if h, ok := p.endpoints.Get(endpoint); ok {
		return h.delay
	}
	return p.delay
}

// Answered takes how long a call took. If its hedge won, that is less than its first attempt
// would have, but still above the percentile.
func (p *Policy) Answered(endpoint string, took time.Duration) {
	if p.delay > 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	h, ok := p.endpoints.Get(endpoint)
	if !ok {
		h = new(history)
		p.endpoints.Add(endpoint, h)
	}
	h.took[h.replies%remembered] = took
	if h.replies++; h.replies%renewEvery == 0 {
		sorted := h.took
		n := min(h.replies, remembered)
		durations.Sort(sorted[:n])
		at := sorted[int(math.Ceil(p.percentile*float64(n)))-1]
		h.delay = at + at/10 // or replies that are all alike would be hedged just as they come
	}
}

// Spend reports whether the budget holds a hedge and send has sent it.
func (p *Policy) Spend(send func() bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.saved < 1 || !send() {
		return false
	}
	p.saved--
	return true
}
