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
// that it has paused, slowed or reported on, and the breakers of what
// has failed. At its bound each table forgets the least recently used, which costs
// at most one more throttle or failure.
type learning struct {
	// quiet says that nothing here could hold a call up, or be changed by a success.
	// It is written under the limiter's lock, and may be read without.
	quiet atomic.Bool

	breakers
	scopes *simplelru.LRU[scopeID, *scopeGate]
	kinds  [scopeKinds]int // how many of each are in scopes
	line   *line.Line
}

func (n *learning) init(policy breaker.Policy, bound int, waiters *line.Line) {
	n.line = waiters
	n.scopes = newLRU(bound, func(id scopeID, _ *scopeGate) { n.kinds[id.Scope]-- })
	n.breakers.init(policy, bound)
	n.updateQuiet()
}

func newLRU[K comparable, V any](size int, onEvict func(K, V)) *simplelru.LRU[K, V] {
	lru, err := simplelru.NewLRU(size, onEvict)
	if err != nil {
		panic(err) // only for a size below 1, which the config refuses
	}
	return lru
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
	n.kinds[id.Scope]++
	n.scopes.Add(id, g)
	n.updateQuiet()
	return g
}

// A lesson is what one outcome changed, with what the waiters need to hear of.
type lesson struct {
	Effects
	paused                                     *scopeGate // the scope that the outcome paused, if any
	endpointOpened, accountOpened, scopeOpened bool
	// stillDown says that nothing has got through since the last such answer, so it says no more of our rate.
	stillDown bool

	of     *grant
	latest uint64 // the last serial given
}

// judge gives a breaker the health that the attempt showed.
func (e *lesson) judge(now meter.Now, b *breaker.Breaker, s Scope, policy *breaker.Policy, health breaker.Outcome) (opened bool) {
	if e.of.late {
		health = health.Late()
	}
	// A late outcome must not pass for that of a probe.
	if e.of.late && health == breaker.Neutral || !b.Record(now.Mono, policy, e.of.serial, e.latest, health) {
		return false
	}
	e.BreakerChanged, e.Scope = true, s
	e.Breaker, e.Cooldown = b.State(now.Mono)
	return e.Breaker == breaker.Open
}

// record takes the outcome of p's attempt, when latest is the last serial given.
func (n *learning) record(now meter.Now, p *grant, o *Outcome, latest uint64) (e lesson) {
	e.of, e.latest = p, latest
	n.judge(now, &e, o.Health)
	n.updateQuiet()
	if o.Pause > 0 {
		e.paused = n.scope(now, idOf(o.Scope, p.key.name, p.Endpoint, p.Account))
		if o.Throttled { // the pauses so far have been of no use, and cost calls their attempts
			o.Pause = max(o.Pause, min(e.paused.throttledFor(now, p.mono, o.Pause)/2, o.LongestPause))
		}
		e.stillDown = o.Unavailable && e.paused.unavailable
		e.NewPause, e.paused.unavailable = e.paused.pause(now, o.Pause, o.Exhausted), o.Unavailable
	}
	runs := n.policy
	runs.Ratio = 0
	for g := range n.scopesOf(now, p.key.name, p.Endpoint, p.Account) {
		health := breaker.Neutral
		switch {
		case o.Health == breaker.Success:
			health, g.unavailable = breaker.Success, g.unavailable && p.mono < g.pausedUntil
		case o.Throttled && g == e.paused && p.serial > g.counted:
			// Calls in flight together fail together, and count as one.
			health, g.counted = breaker.Failure, latest
		}
		e.scopeOpened = e.judge(now, &g.throttles, g.id.Scope, &runs, health) || e.scopeOpened
	}
	if e.paused != nil {
		o.Throttles = e.paused.throttles.Run()
	}
	return e
}

// Pause applies a pause that another instance was given.
func (l *Limiter) Pause(s Scope, key, endpoint, account string, d time.Duration, exhausted, unavailable bool) {
	l.lock()
	defer l.mu.Unlock()
	now := l.nowLocked()
	if g := l.learning.scope(now, idOf(s, key, endpoint, account)); g.pause(now, d, exhausted) {
		g.unavailable = unavailable
		l.rerouteLocked(now, g.id.holds)
	}
}
