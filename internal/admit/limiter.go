// Package admit decides when each call may leave. It checks and charges all of
// a call's limits, pauses and breakers in one step, under one lock, with the
// clock read inside it. No code of the user's runs under that lock.
package admit

import (
	"hash/maphash"
	"math"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/sluice/sluice/internal/admit/breaker"
	"github.com/sluice/sluice/internal/admit/fleet"
	"github.com/sluice/sluice/internal/admit/ledger"
	"github.com/sluice/sluice/internal/admit/line"
	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/admit/tally"
)

// Options are the settings that never change.
type Options struct {
	MaxWaiters, MaxInFlight, MaxScopes int
	Breaker                            breaker.Policy
	Settle                             time.Duration
	Discovered                         bool
	// Ledger, if not nil, records the spending of long limits. OnFault is told
	// when it fails.
	Ledger  *ledger.Ledger
	OnFault func(error)
}

// A Limiter is safe for concurrent use. It needs a Plan before its first call.
type Limiter struct {
	opts  Options
	began time.Time
	seed  maphash.Seed

	mu        sync.Mutex
	closed    bool
	needsWall bool
	shedBelow int
	keys      []*key // one nameless key if none is configured
	limits    []*limit
	fleet     fleet.View
	reseatAt  time.Duration // when the shares next change

	line     line.Line[gate]
	timer    *time.Timer
	timerAt  time.Duration
	route    []gate // scratch, valid until the next findRoute
	slots    slotGate
	settling settleGate

	scopes     *simplelru.LRU[scopeID, *scopeGate]
	scopeKinds [scopeKinds]int // how many of each are in scopes
	breakers   *simplelru.LRU[string, *breaker.Breaker]
	leases     leaseBook

	counts              Counts
	endpoints, accounts tally.Busiest
	minuteEnds          time.Duration
}

// New returns a limiter with no plan.
func New(opts Options) *Limiter {
	l := &Limiter{
		opts:     opts,
		began:    time.Now(),
		seed:     maphash.MakeSeed(),
		fleet:    fleet.NewView(opts.Settle, opts.Discovered),
		timerAt:  meter.Never,
		slots:    slotGate{most: opts.MaxInFlight},
		breakers: newLRU[string, *breaker.Breaker](opts.MaxScopes, nil),
	}
	l.settling.fleet = &l.fleet
	l.scopes = newLRU(opts.MaxScopes, func(id scopeID, _ *scopeGate) { l.scopeKinds[id.scope]-- })
	return l
}

func newLRU[K comparable, V any](size int, onEvict func(K, V)) *simplelru.LRU[K, V] {
	lru, err := simplelru.NewLRU(size, onEvict)
	if err != nil {
		panic(err) // only for a size below 1, which the config refuses
	}
	return lru
}

const unbounded = math.MaxInt

// The wall clock costs as much again to read, so it is read only when needed.
func (l *Limiter) clock() meter.Now {
	if l.needsWall {
		t := time.Now()
		return meter.Now{Mono: t.Sub(l.began), Wall: t.UnixNano()}
	}
	return meter.Now{Mono: time.Since(l.began)}
}

// catchUp reads the clock and does what is due, so that nobody gets ahead of a
// waiter whose timer is late.
func (l *Limiter) catchUp() meter.Now {
	now := l.clock()
	if now.Mono >= l.reseatAt {
		l.reseat(false)
		now = l.clock()
	}
	if now.Mono >= l.timerAt {
		l.dispatch(now)
	}
	return now
}

// dispatch admits the waiters that can leave, and sets the timer for the rest.
func (l *Limiter) dispatch(now meter.Now) {
	next := l.line.Dispatch(now)
	if l.line.Len() > 0 {
		next = min(next, l.reseatAt)
	}
	if next == l.timerAt {
		return
	}
	l.timerAt = next
	switch {
	case next == meter.Never:
		l.timer.Stop()
	case l.timer == nil:
		l.timer = time.AfterFunc(next-now.Mono, l.ring)
	default:
		l.timer.Reset(next - now.Mono)
	}
}

func (l *Limiter) ring() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.catchUp()
}

// Close refuses the waiters and all later calls, and writes the exact spending
// to the ledger.
func (l *Limiter) Close() error {
	l.mu.Lock()
	l.closed = true
	l.stopTrimming()
	l.reroute(l.clock(), everyone)
	l.mu.Unlock()
	return l.settleLeases()
}
