package admit

import (
	"time"

	"github.com/sluice/sluice/internal/admit/learn"
	"github.com/sluice/sluice/internal/admit/meter"
)

// slowDown lowers the rate of the limit that a throttle points to or, if it
// points to none, that of the throttled scope alone.
func (l *Limiter) slowDown(now meter.Now, r *Request, throttled *scopeGate) {
	scope := throttled.id.scope
	var slowest, matching *quotaGate
	for _, m := range r.key.limits {
		if !m.covers(r.Endpoint) || m.quota.Kind.Calendar() {
			continue
		}
		g := l.gateOf(now, m, r)
		if g == nil {
			continue
		}
		if slowest == nil || m.rule.Rate < slowest.Rule().Rate {
			slowest = g
		}
		if l.sharedByKeys(m) {
			continue
		}
		if m.scope() == scope && (matching == nil || m.rule.Rate < matching.Rule().Rate) {
			matching = g
		}
	}
	if matching == nil && slowest != nil && scope == ScopeCall && !l.sharedByKeys(slowest.limit) && l.blames(now, slowest.limit, r) {
		matching = slowest
	}

	learned, per, configured := &throttled.learned, time.Second, 0.0
	if matching != nil {
		matching.slowed(now)
		learned, slowest, matching.limit.lastSlowed = &matching.learned, matching, matching
	}
	if slowest != nil {
		per, configured = slowest.limit.quota.Per, slowest.Rule().Rate
	}
	if *learned == nil {
		*learned = learn.NewRate(now.Mono, throttled.pausedUntil, per, configured)
	} else {
		(*learned).Throttled(now.Mono, r.sent, throttled.pausedUntil, r.Cost, configured)
	}
}

// sharedByKeys reports whether slowing m would slow keys that were not throttled.
func (l *Limiter) sharedByKeys(m *limit) bool { return len(l.keys) > 1 && m.name.Key == "" }

// blames reports whether a throttle that names no scope is taken to be m's. One
// account's throttle must not slow the others, so a limit that others share is
// blamed only when several of them are throttled together.
func (l *Limiter) blames(now meter.Now, m *limit, r *Request) bool {
	if m.byAccount || now.Mono < m.blamedUntil || r.Account == "" && (m.scope() == ScopeEndpoint || l.endpoints.Len() <= 1) {
		return true
	}
	if m.throttled.add(now.Mono, r.Endpoint, r.Account) {
		m.blamedUntil = now.Mono + suspectFor
	}
	return now.Mono < m.blamedUntil
}

// suspects remembers the last two scopes to be throttled under a limit.
type suspects [2]struct {
	endpoint, account string
	until             time.Duration
}

const suspectFor = 5 * time.Second

// add reports whether this is the third different scope in a short while.
func (s *suspects) add(now time.Duration, endpoint, account string) bool {
	third := now < s[1].until
	if s[0].endpoint != endpoint || s[0].account != account {
		third = third && (s[1].endpoint != endpoint || s[1].account != account)
		s[1] = s[0]
	} else {
		third = false
	}
	s[0].endpoint, s[0].account, s[0].until = endpoint, account, now+suspectFor
	return third
}
