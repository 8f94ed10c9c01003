package admit

import (
	"cmp"
	"math"
	"runtime"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit/breaker"
	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/top"
)

const (
	listed = 100 // of pauses, of halts and of breakers
	// listAtOnce is the number of scopes looked at in one hold of the lock.
	listAtOnce = 1024
)

// PauseState describes a scope that is paused or slowed.
type PauseState struct {
	Scope                  Scope
	Key, Endpoint, Account string
	Left                   time.Duration
	Exhausted, Unavailable bool
	Learned                float64
}

// BreakerState describes a breaker.
type BreakerState struct {
	Key, Endpoint, Account string
	Throttled, Unavailable bool
	State                  breaker.State
	Failures               int
	RetryAfter             time.Duration
}

// listScopes adds the longest pauses and the worst breakers to s. There may be one for every
// account, so it lets calls by as it goes.
func (l *Limiter) listScopes(s *Snapshot) {
	l.lock()
	defer l.mu.Unlock()
	now, looked := l.clock.now(), 0
	next := func() {
		if looked++; looked%listAtOnce == 0 {
			l.mu.Unlock()
			runtime.Gosched()
			l.lock()
			now = l.clock.now()
		}
	}
	for _, c := range l.learning.endpoints.Values() {
		s.addBreaker(now, &c.Breaker, BreakerState{Endpoint: c.id.Endpoint})
		next()
	}
	for _, c := range l.learning.accounts.Values() {
		if !c.Calm() {
			s.addBreaker(now, &c.Breaker, BreakerState{Endpoint: c.id.Endpoint, Account: c.id.Account})
		}
		next()
	}
	for _, g := range slices.Backward(l.learning.scopes.Values()) { // the newest have most left, and need not be moved down
		s.addScope(now, g)
		next()
	}
	for id, until := range l.halts.until {
		if left := until - now.Mono; left > 0 {
			if until == meter.Never {
				left = until
			}
			s.Halts = top.Keep(s.Halts, listed, PauseState{Scope: id.Scope, Endpoint: id.Endpoint, Account: id.Account, Left: left}, longer)
		}
		next()
	}
}

func longer(a, b *PauseState) int {
	if a.Left != b.Left {
		return cmp.Compare(b.Left, a.Left)
	}
	return cmp.Or(cmp.Compare(a.Account, b.Account), cmp.Compare(a.Endpoint, b.Endpoint), cmp.Compare(a.Key, b.Key))
}

// worse puts first the breakers that refuse calls, and then those that await a probe.
func worse(a, b *BreakerState) int {
	return cmp.Or(cmp.Compare(min(b.RetryAfter, 1), min(a.RetryAfter, 1)), cmp.Compare(min(b.State, 1), min(a.State, 1)), cmp.Compare(b.Failures, a.Failures))
}

func (s *Snapshot) addBreaker(now meter.Now, b *breaker.Breaker, state BreakerState) {
	state.Failures = b.Failures()
	state.State, state.RetryAfter = b.State(now.Mono)
	s.Breakers = top.Keep(s.Breakers, listed, state, worse)
}

func (s *Snapshot) addScope(now meter.Now, g *scopeGate) {
	if g.lapsed(now) {
		return
	}
	id := g.id
	if g.throttles.Failures() > 0 {
		s.addBreaker(now, &g.throttles, BreakerState{Key: id.Key, Endpoint: id.Endpoint, Account: id.Account, Throttled: true, Unavailable: g.unavailable})
	}
	p := PauseState{
		Scope: id.Scope, Key: id.Key, Endpoint: id.Endpoint, Account: id.Account, Exhausted: now.Mono < g.exhaustedUntil, Unavailable: g.unavailable,
		Left: max(g.pausedUntil, g.exhaustedUntil, g.spentUntil(now)) - now.Mono,
	}
	if g.learned != nil && !math.IsInf(g.learned.PerSecond(now.Mono), 1) {
		p.Learned = g.learned.PerSecond(now.Mono)
	}
	if p.Left > 0 || p.Learned > 0 {
		s.Pauses = top.Keep(s.Pauses, listed, p, longer)
	}
}
