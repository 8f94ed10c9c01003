package admit

import (
	"cmp"
	"math"
	"time"

	"github.com/sluice/sluice/internal/admit/ledger"
	"github.com/sluice/sluice/internal/admit/line"
	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/admit/tally"
	"github.com/sluice/sluice/internal/recent"
)

const busiest = 10

// A Snapshot is the state of a Limiter.
type Snapshot struct {
	Counts
	InFlight, InFlightLimit int
	Waiting                 [line.Priorities]int
	Limits                  []LimitState
	Pauses, Halts           []PauseState
	Breakers                []BreakerState
	Endpoints, Accounts     []recent.Part
	Errors, RecentErrors    map[tally.Sort]uint64
	Recent                  RecentState
	Bounds                  map[string]PressureState
	StoreFailing            bool
	Keys                    []KeyState
	Fleet                   FleetState
}

// RecentState describes the attempts of the last Span.
type RecentState struct {
	Silence             Silence
	Span                time.Duration
	Admitted, Throttles uint64
	Failed, Throttled   recent.Breakdown
}

// LimitState describes a limit.
type LimitState struct {
	Name                   ledger.Name
	Share, Rate, Learned   float64
	Headroom               float64
	Spent                  uint64
	Lent, Borrowed, Wasted uint64
	Recent                 []int
	Used, InWindow, Open   int64
	Reset                  time.Duration
	Scopes                 int
	Pressure               PressureState
	Fullest                []SubjectState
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

// Snapshot returns the state. Its cost grows with the pauses and breakers, but it holds the lock only briefly.
func (l *Limiter) Snapshot() Snapshot {
	s := l.snapshot()
	l.listScopes(&s)
	return s
}

func (l *Limiter) snapshot() Snapshot {
	l.lock()
	defer l.mu.Unlock()
	now, st := l.nowLocked(), &l.stats
	st.age(now.Mono)
	s := Snapshot{
		Counts: st.Counts, InFlight: l.slots.inUse(), InFlightLimit: l.slots.most(), Waiting: l.waiting.Counts(), Fleet: l.fleetStateLocked(now),
		Endpoints: st.endpoints.Top(busiest), Accounts: st.accounts.Top(busiest), StoreFailing: l.leases.ailing(), Bounds: map[string]PressureState{},
		Recent: RecentState{
			Span: recent.Span(now.Mono), Silence: l.replies.silence(now.Mono),
			Admitted: st.admitted.Sum(now.Mono), Throttles: st.throttles.Sum(now.Mono),
			Failed: recent.Sum(now.Mono, st.failed), Throttled: recent.Sum(now.Mono, st.throttled),
		},
	}
	s.Errors, s.RecentErrors = st.errors.Counts(now.Mono)
	crowds := l.crowdsLocked(now)
	for _, m := range l.meters.limits {
		s.Limits = append(s.Limits, m.state(now, crowds[&m.pressure]))
	}
	for name, p := range st.bounds {
		s.Bounds[name] = p.state(now.Mono, crowds[p])
	}
	for _, k := range l.keys {
		if k.name != "" {
			s.Keys = append(s.Keys, KeyState{k.name, k.background, k.admitted, now.Mono < k.benchedUntil})
		}
	}
	return s
}

func (m *limit) state(now meter.Now, waiting *crowd) LimitState {
	s := LimitState{
		Name: m.name, Share: m.rule.Share, Rate: m.rule.Pace(m.trips), Learned: m.rule.Pace(m.trips),
		Recent: m.usage.spent.Recent(now.Mono), Spent: m.usage.spent.Total, Open: m.usage.open,
		Lent: m.usage.lent, Borrowed: m.usage.borrowed, Wasted: m.usage.wasted,
		Pressure: m.pressure.state(now.Mono, waiting), Fullest: m.fullest.states(now),
	}
	if m.quota.Kind.Paced() {
		s.Headroom = math.Round(1e6*(1-m.trips.Utilization(m.rule))) / 1e6
	}
	if m.holding != nil {
		s.Share = float64(m.holding.base)
	}
	switch {
	case m.subjects != nil:
		s.Scopes = len(m.subjects.gates)
	case m.quota.Kind.Calendar():
		_, resetAt := m.sole.Room(now)
		s.Share, s.Used, s.Reset = float64(max(0, m.sole.Held(now))), m.sole.Used(now), resetAt-now.Mono
	case long(m.quota):
		s.InWindow = m.sole.Outstanding(now)
	}
	if g := cmp.Or(m.sole, m.lastSlowed); g != nil && g.slowed(now) != nil {
		s.Learned = min(s.Rate, g.learned.PerSecond(now.Mono))
	}
	return s
}
