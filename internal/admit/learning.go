package admit

import (
	"iter"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/sluice/sluice/internal/admit/breaker"
	"github.com/sluice/sluice/internal/admit/line"
	"github.com/sluice/sluice/internal/admit/meter"
)

// learning holds what the provider's answers have taught: a gate for each scope
// that it has paused, slowed or reported on, and a breaker for each endpoint that
// has failed. At its bound each table forgets the least recently used, which costs
// at most one more throttle or failure.
type learning struct {
	// quiet says that nothing here could hold a call up, or be changed by a success.
	// It is written under the limiter's lock, and may be read without.
	quiet atomic.Bool

	policy   breaker.Policy
	scopes   *simplelru.LRU[scopeID, *scopeGate]
	kinds    [scopeKinds]int // how many of each are in scopes
	breakers *simplelru.LRU[string, *breaker.Breaker]
	troubled int // the breakers that are not calm
	line     *line.Line
}

func (n *learning) init(policy breaker.Policy, bound int, waiters *line.Line) {
	n.policy, n.line = policy, waiters
	n.scopes = newLRU(bound, func(id scopeID, _ *scopeGate) { n.kinds[id.scope]-- })
	n.breakers = newLRU(bound, func(_ string, b *breaker.Breaker) { n.countTrouble(b, -1) })
	n.updateQuiet()
}

func newLRU[K comparable, V any](size int, onEvict func(K, V)) *simplelru.LRU[K, V] {
	lru, err := simplelru.NewLRU(size, onEvict)
	if err != nil {
		panic(err) // only for a size below 1, which the config refuses
	}
	return lru
}

func (n *learning) countTrouble(b *breaker.Breaker, sign int) {
	if !b.Calm() {
		n.troubled += sign
	}
}

// updateQuiet must follow each change to the tables. A ratio counts successes too.
func (n *learning) updateQuiet() {
	if quiet := n.scopes.Len() == 0 && n.troubled == 0 && n.policy.Ratio == 0; quiet != n.quiet.Load() {
		n.quiet.Store(quiet)
	}
}

// scopesOf yields the scopes of a call that have a gate, and forgets lapsed ones.
func (n *learning) scopesOf(now meter.Now, key, endpoint, account string) iter.Seq[*scopeGate] {
	return func(yield func(*scopeGate) bool) {
		for s := range scopeKinds {
			if n.kinds[s] == 0 {
				continue
			}
			if g := n.liveScope(now, idOf(s, key, endpoint, account)); g != nil && !yield(g) {
				return
			}
		}
	}
}

func (n *learning) liveScope(now meter.Now, id scopeID) *scopeGate {
	g, ok := n.scopes.Get(id)
	if ok && g.lapsed(now) && !n.line.Knows(g) {
		n.scopes.Remove(id)
		n.updateQuiet()
		return nil
	}
	return g
}

// scope returns the gate of a scope, making it if need be.
func (n *learning) scope(now meter.Now, id scopeID) *scopeGate {
	g, ok := n.scopes.Get(id)
	if ok {
		return g
	}
	for range 2 {
		if _, oldest, ok := n.scopes.GetOldest(); ok && oldest.lapsed(now) {
			n.scopes.RemoveOldest()
		}
	}
	g = &scopeGate{id: id}
	n.kinds[id.scope]++
	n.scopes.Add(id, g)
	n.updateQuiet()
	return g
}

// openFor is how long the endpoint's breaker will let no attempt leave.
func (n *learning) openFor(now meter.Now, endpoint string) (wait time.Duration) {
	if b := n.troubledBreaker(endpoint); b != nil {
		_, wait = b.State(now.Mono)
	}
	return wait
}

// leave tells the endpoint's breaker of an attempt, which may be its probe.
func (n *learning) leave(now meter.Now, endpoint string, serial uint64) {
	if b := n.troubledBreaker(endpoint); b != nil {
		b.Leave(now.Mono, serial)
	}
}

func (n *learning) troubledBreaker(endpoint string) (b *breaker.Breaker) {
	if n.troubled > 0 {
		b, _ = n.breakers.Peek(endpoint)
	}
	return b
}

// A lesson is what one outcome changed, with what the waiters need to hear of.
type lesson struct {
	Effects
	paused                      *scopeGate // the scope that the outcome paused, if any
	endpointOpened, scopeOpened bool
}

// record takes the outcome of p's attempt, when latest is the last serial given.
func (n *learning) record(now meter.Now, p *grant, o *Outcome, latest uint64) (e lesson) {
	judge := func(b *breaker.Breaker, policy *breaker.Policy, health breaker.Outcome) (opened bool) {
		if p.late {
			health = health.Late()
		}
		// A late outcome must not pass for that of a probe.
		if p.late && health == breaker.Neutral || !b.Record(now.Mono, policy, p.serial, latest, health) {
			return false
		}
		e.BreakerChanged = true
		e.Breaker, e.Cooldown = b.State(now.Mono)
		return e.Breaker == breaker.Open
	}
	if b := n.breakerOf(p.Endpoint, o.Health); b != nil {
		n.countTrouble(b, -1)
		e.endpointOpened = judge(b, &n.policy, o.Health)
		n.countTrouble(b, 1)
		n.updateQuiet()
	}

	if o.Pause > 0 {
		e.paused = n.scope(now, idOf(o.Scope, p.key.name, p.Endpoint, p.Account))
		if o.Throttled { // the pauses so far have been of no use, and cost calls their attempts
			o.Pause = max(o.Pause, min(e.paused.throttledFor(now, p.mono, o.Pause)/2, o.LongestPause))
		}
		e.NewPause = e.paused.pause(now, o.Pause, o.Exhausted)
	}
	runs := n.policy
	runs.Ratio = 0
	for g := range n.scopesOf(now, p.key.name, p.Endpoint, p.Account) {
		health := breaker.Neutral
		switch {
		case o.Health == breaker.Success:
			health = breaker.Success
		case o.Throttled && g == e.paused && p.serial > g.counted:
			// Calls in flight together fail together, and count as one.
			health, g.counted = breaker.Failure, latest
		}
		e.scopeOpened = judge(&g.throttles, &runs, health) || e.scopeOpened
	}
	if e.paused != nil {
		o.Throttles = e.paused.throttles.Run()
	}
	return e
}

// breakerOf returns the endpoint's breaker, or nil if it has none and needs none.
func (n *learning) breakerOf(endpoint string, health breaker.Outcome) *breaker.Breaker {
	b, ok := n.breakers.Get(endpoint)
	if !ok && (health == breaker.Failure || n.policy.Ratio > 0) {
		b = &breaker.Breaker{}
		n.breakers.Add(endpoint, b)
	}
	return b
}

// Pause applies a pause that another instance was given.
func (l *Limiter) Pause(s Scope, key, endpoint, account string, d time.Duration, exhausted bool) {
	l.lock()
	defer l.mu.Unlock()
	now := l.nowLocked()
	if g := l.learning.scope(now, idOf(s, key, endpoint, account)); g.pause(now, d, exhausted) {
		l.rerouteLocked(now, g.id.holds)
	}
}
