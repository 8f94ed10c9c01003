package admit

import (
	"time"

	"github.com/sluice/sluice/internal/admit/learn"
	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/nocompare"
)

// slowDownLocked lowers the rate of the limit that a throttle points to or, if it
// points to none, that of the throttled scope alone. Under a limit on tokens or points,
// no configured rate says how many calls are leaving, so the scope's is measured.
func (l *Limiter) slowDownLocked(now meter.Now, p *grant, throttled *scopeGate) {
	scope := throttled.id.Scope
	var slowest, matching *quotaGate
	var estimatedPer time.Duration
	for _, m := range p.key.limits {
		if !m.covers(p.Endpoint) || !m.quota.Kind.Paced() {
			continue
		}
		if m.unit != meter.Requests && p.Cost[m.unit] > 0 {
			slowest, matching, estimatedPer = nil, nil, m.quota.Per
			break
		}
		if m.unit != meter.Requests {
			continue
		}
		g := l.meters.gateOf(now, m, p.Endpoint, p.Account)
		if g == nil {
			continue
		}
		if slowest == nil || g.Rule().Rate < slowest.Rule().Rate {
			slowest = g
		}
		if l.keys.share(m) {
			continue
		}
		if m.scope() == scope && (matching == nil || g.Rule().Rate < matching.Rule().Rate) {
			matching = g
		}
	}
	if matching == nil && slowest != nil && scope == ScopeCall && !l.keys.share(slowest.limit) && l.blamesLocked(now, slowest.limit, p) {
		matching = slowest
	}

	learned, per, configured := &throttled.learned, max(estimatedPer, time.Second), 0.0
	if matching != nil {
		matching.slowed(now)
		learned = &matching.learned
		slowest, matching.limit.lastSlowed = matching, matching
	}
	if slowest != nil {
		per, configured = slowest.limit.quota.Per, slowest.Rule().Rate
	}
	if *learned == nil {
		*learned = learn.NewRate(now.Mono, throttled.pausedUntil, per, configured)
	} else {
		(*learned).Throttled(now.Mono, p.mono, throttled.pausedUntil, p.Cost[meter.Requests], configured)
	}
}

// share reports whether slowing m would slow keys that were not throttled.
func (keys keyring) share(m *limit) bool { return len(keys) > 1 && m.name.Key == "" }

// blamesLocked reports whether a throttle that names no scope is taken to be m's. One
// account's throttle must not slow the others, so a limit that others share is
// blamed only when several of them are throttled together.
func (l *Limiter) blamesLocked(now meter.Now, m *limit, p *grant) bool {
	if m.byAccount || now.Mono < m.blamedUntil || p.Account == "" && (m.scope() == ScopeEndpoint || l.stats.endpoints.Len() <= 1) {
		return true
	}
	if m.throttled.add(now.Mono, p.Endpoint, p.Account) {
		m.blamedUntil = now.Mono + suspectFor
	}
	return now.Mono < m.blamedUntil
}

// suspects remembers the last two scopes to be throttled under a limit.
type suspects [2]struct {
	_                 nocompare.Marker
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
