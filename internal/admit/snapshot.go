package admit

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit/breaker"
	"github.com/sluice/sluice/internal/admit/ledger"
	"github.com/sluice/sluice/internal/admit/line"
	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/admit/tally"
)

const (
	listed  = 100 // pauses and breakers
	busiest = 10
)

// A Snapshot is the state of a Limiter.
type Snapshot struct {
	Counts
	InFlight, InFlightLimit int
	Waiting                 [line.Priorities]int
	Limits                  []LimitState
	Pauses, Halts           []PauseState
	Breakers                []BreakerState
	Endpoints, Accounts     []tally.Usage
	Errors                  map[tally.Sort]uint64
	Keys                    []KeyState
	Fleet                   FleetState
}

// LimitState describes a limit.
type LimitState struct {
	Name                   ledger.Name
	Share, Rate, Learned   float64
	Headroom               float64
	Spent                  uint64
	Lent, Borrowed, Wasted uint64
	Recent                 []int
	Used, Open             int64
	Reset, Waited          time.Duration
	Waiting, Scopes        int
}

// PauseState describes a scope that is paused or slowed.
type PauseState struct {
	Scope                  Scope
	Key, Endpoint, Account string
	Left                   time.Duration
	Exhausted              bool
	Learned                float64
}

// BreakerState describes a breaker.
type BreakerState struct {
	Key, Endpoint, Account string
	Throttled              bool
	State                  breaker.State
	Failures               int
	RetryAfter             time.Duration
}

// KeyState describes an app key.
type KeyState struct {
	Name       string
	Background bool
	Admitted   uint64
	Revoked    bool
}

// FleetState describes the instance's place in the fleet.
type FleetState struct {
	Size, Rank, Divisor      int
	Ready, Weakened, Failing bool
	Dropped                  uint64
}

// Counts returns the running totals.
func (l *Limiter) Counts() Counts {
	l.lock()
	defer l.mu.Unlock()
	return l.stats.Counts
}

// Fleet returns the instance's place in the fleet.
func (l *Limiter) Fleet() FleetState {
	l.lock()
	defer l.mu.Unlock()
	return l.fleetStateLocked(l.nowLocked())
}

func (l *Limiter) fleetStateLocked(now meter.Now) FleetState {
	size, rank, failing := l.meters.fleet.view.Latest()
	f := FleetState{Size: int(size), Rank: int(rank), Divisor: int(size), Failing: failing, Ready: !l.closed && now.Mono >= l.meters.fleet.view.ReadyAt()}
	if x := l.meters.exchange; x != nil {
		f.Dropped = x.dropped
	}
	for _, m := range l.meters.limits {
		f.Divisor, f.Weakened = max(f.Divisor, int(m.rule.Size)), f.Weakened || m.rule.Weakened || m.overdrawn == m.rule
	}
	return f
}

// Snapshot returns the state. Its cost grows with the waiters, pauses and breakers.
func (l *Limiter) Snapshot() Snapshot {
	s := l.snapshot()
	s.Pauses, s.Halts = longest(s.Pauses), longest(s.Halts)
	slices.SortStableFunc(s.Breakers, func(a, b BreakerState) int {
		return cmp.Or(cmp.Compare(min(b.State, 1), min(a.State, 1)), cmp.Compare(b.Failures, a.Failures))
	})
	s.Breakers = s.Breakers[:min(listed, len(s.Breakers))]
	return s
}

func longest(pauses []PauseState) []PauseState {
	slices.SortFunc(pauses, func(a, b PauseState) int {
		return cmp.Or(cmp.Compare(b.Left, a.Left), cmp.Compare(a.Account, b.Account), cmp.Compare(a.Endpoint, b.Endpoint), cmp.Compare(a.Key, b.Key))
	})
	return pauses[:min(listed, len(pauses))]
}

func (l *Limiter) snapshot() Snapshot {
	l.lock()
	defer l.mu.Unlock()
	now := l.nowLocked()
	l.stats.age(now.Mono)
	s := Snapshot{
		Counts: l.stats.Counts, InFlight: l.slots.inUse(), InFlightLimit: l.slots.most(), Waiting: l.waiting.Counts(), Fleet: l.fleetStateLocked(now),
		Endpoints: l.stats.endpoints.Top(busiest), Accounts: l.stats.accounts.Top(busiest), Errors: l.stats.errors.Counts(),
	}
	waiting := map[*limit]int{}
	for w := range l.waiting.All {
		if g := quotaOf(w.Client.(*ticket).bottleneck); g != nil {
			waiting[g.limit]++
		}
	}
	for _, m := range l.meters.limits {
		s.Limits = append(s.Limits, m.state(now, waiting[m]))
	}
	for _, k := range l.keys {
		if k.name != "" {
			s.Keys = append(s.Keys, KeyState{k.name, k.background, k.admitted, now.Mono < k.benchedUntil})
		}
	}
	for _, c := range l.learning.endpoints.Values() {
		s.addBreaker(now, &c.Breaker, BreakerState{Endpoint: c.id.Endpoint})
	}
	for _, c := range l.learning.accounts.Values() {
		if !c.Calm() {
			s.addBreaker(now, &c.Breaker, BreakerState{Endpoint: c.id.Endpoint, Account: c.id.Account})
		}
	}
	for _, g := range l.learning.scopes.Values() {
		s.addScope(now, g)
	}
	for id := range l.halts.until {
		if left := l.halts.left(now, id); left > 0 {
			s.Halts = append(s.Halts, PauseState{Scope: id.Scope, Endpoint: id.Endpoint, Account: id.Account, Left: left})
		}
	}
	return s
}

func (m *limit) state(now meter.Now, waiting int) LimitState {
	s := LimitState{
		Name: m.name, Share: m.rule.Share, Rate: m.rule.Pace(m.trips), Learned: m.rule.Pace(m.trips),
		Recent: m.usage.spent.Recent(now.Mono), Spent: m.usage.spent.Total, Open: m.usage.open, Waited: m.usage.waited, Waiting: waiting,
		Lent: m.usage.lent, Borrowed: m.usage.borrowed, Wasted: m.usage.wasted,
	}
	if m.quota.Kind.Paced() {
		s.Headroom = math.Round(1e6*(1-m.trips.Utilization(m.rule))) / 1e6
	}
	if m.holding != nil {
		s.Share = float64(m.holding.base)
	}
	if m.subjects != nil {
		s.Scopes = len(m.subjects.gates)
	} else if m.quota.Kind.Calendar() {
		_, resetAt := m.sole.Room(now)
		s.Share, s.Used, s.Reset = float64(max(0, m.sole.Held(now))), m.sole.Used(now), resetAt-now.Mono
	}
	if g := cmp.Or(m.sole, m.lastSlowed); g != nil && g.slowed(now) != nil {
		s.Learned = min(s.Rate, g.learned.PerSecond(now.Mono))
	}
	return s
}

func (s *Snapshot) addBreaker(now meter.Now, b *breaker.Breaker, state BreakerState) {
	state.Failures = b.Failures()
	state.State, state.RetryAfter = b.State(now.Mono)
	s.Breakers = append(s.Breakers, state)
}

func (s *Snapshot) addScope(now meter.Now, g *scopeGate) {
	if g.lapsed(now) {
		return
	}
	id := g.id
	if g.throttles.Failures() > 0 {
		s.addBreaker(now, &g.throttles, BreakerState{Key: id.Key, Endpoint: id.Endpoint, Account: id.Account, Throttled: true})
	}
	p := PauseState{Scope: id.Scope, Key: id.Key, Endpoint: id.Endpoint, Account: id.Account, Exhausted: now.Mono < g.exhaustedUntil,
		Left: max(g.pausedUntil, g.exhaustedUntil, g.spentUntil(now)) - now.Mono}
	if g.learned != nil && !math.IsInf(g.learned.PerSecond(now.Mono), 1) {
		p.Learned = g.learned.PerSecond(now.Mono)
	}
	if p.Left > 0 || p.Learned > 0 {
		s.Pauses = append(s.Pauses, p)
	}
}

// Room describes what is left of one limit.
type Room struct {
	Limit       string
	Scope       Scope
	Unit        meter.Unit
	Share, Left int64
	Reset       time.Duration
}

// Room returns the limit that has room for the fewest calls like r, if any applies.
func (l *Limiter) Room(r *Request) (least Room, found bool) {
	l.lock()
	defer l.mu.Unlock()
	now := l.nowLocked()
	var fewest float64
	for _, m := range l.keyForLocked(now, r).limits {
		if !m.covers(r.Endpoint) {
			continue
		}
		room := Room{Limit: m.name.Limit, Scope: m.scope(), Unit: m.unit, Share: int64(math.Ceil(m.rule.Share))}
		g := l.meters.gateOf(now, m, r.Endpoint, r.Account)
		if g != nil {
			room.Share = int64(math.Ceil(g.Rule().Share))
		}
		switch {
		case g == nil:
		case m.quota.Kind == meter.Concurrent:
			room.Left = max(0, g.free())
		default:
			room.Left, room.Reset = g.Room(now)
			if room.Reset -= now.Mono; m.holding != nil {
				room.Share = max(0, g.Held(now))
			}
		}
		if calls := float64(room.Left) / float64(max(m.costOf(r), 1)); !found || calls < fewest || calls == fewest && room.Reset > least.Reset {
			least, fewest, found = room, calls, true
		}
	}
	return least, found
}
