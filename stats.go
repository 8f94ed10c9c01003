package sluice

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/admit/tally"
)

// Stats is a snapshot of a [Guard]. Counts run from its creation.
type Stats struct {
	Name string
	// Calls counts the uses of Do, Allow and Wait, and the loads of caches.
	Calls uint64
	// Admitted counts the permits given, those of retries and hedges included.
	Admitted uint64
	Retries  uint64
	// Hedges counts the second attempts sent beside slow ones, and HedgeWins those that gave the value.
	Hedges, HedgeWins uint64 `json:",omitzero"`
	// Throttles counts the attempts that the provider throttled.
	Throttles uint64
	// Timeouts counts the attempts that ran into their caller's deadline, or a timeout of their own.
	Timeouts uint64 `json:",omitzero"`
	// Failures counts the attempts that met a transient error or an outage, and those that
	// timed out after longer than most replies take.
	Failures uint64 `json:",omitzero"`
	// Waits counts the permits that were waited for, and Waited sums the waits.
	Waits  uint64
	Waited time.Duration
	// Errors counts the calls that were refused or failed, largest count first.
	Errors []ErrorCount
	// Recent describes the last few seconds alone.
	Recent RecentStats `json:",omitzero"`

	InFlight int
	// InFlightLimit is the bound on that: where [Config.Adaptive] has put it, or
	// [Config.MaxInFlight], or zero if there is none.
	InFlightLimit int `json:",omitzero"`
	// Waiting holds the number of waiters of each priority.
	Waiting  map[Priority]int
	Degraded bool
	// StoreFailing says that the latest write to [Config.Store], of a limit or of a cache, has failed
	// or that a limit's has stalled.
	StoreFailing bool `json:",omitzero"`

	Limits []LimitStats
	// Bounds lists what holds calls up besides the limits, by name. One appears once it has done so,
	// except that MaxInFlight and Adaptive are there whenever they are set.
	Bounds []BoundStats `json:",omitzero"`
	// Pauses lists up to 100 scopes that the provider has paused or slowed.
	Pauses []PauseStats
	// PausedTargets lists up to 100 targets of [Guard.Pause], those with the longest left first.
	PausedTargets []PausedTarget `json:",omitzero"`
	// Breakers lists up to 100 breakers that have seen a failure, open ones first.
	Breakers []BreakerStats
	// Endpoints and Accounts list the 10 busiest. Their counts are halved each minute, and are
	// estimates when more than 64 are active.
	Endpoints, Accounts []Usage
	Keys                []KeyStats
	Caches              []CacheStats
	Fleet               FleetStats
}

// ErrorCount counts the calls that ended with one [Error.Reason] and [Error.Limit].
type ErrorCount struct {
	Reason Reason
	Limit  string
	Count  uint64
}

// LimitStats describes one [Limit] on this instance. For a limit with By, Share
// and Rate hold for each account or endpoint, Learned is that of the one last
// throttled, and the counts sum them all.
type LimitStats struct {
	Limit Limit
	// Key names the [Key] that the limit belongs to, if any.
	Key string
	// Share is this instance's part of the quota. It is below 1 when instances
	// take turns. With [Partition.Borrow], for a day or month, it is what this instance holds.
	Share float64
	// Rate is the units per second that the configuration allows here, and
	// Learned is what is allowed now, which is less after a throttle. Both are
	// zero for Daily, Monthly and Concurrent limits.
	Rate, Learned float64
	// Headroom is the fraction of the provider's rate that Rate leaves unused: 1 − Utilization
	// or, with [Auto], what the recent replies call for.
	Headroom float64 `json:",omitzero"`
	// Spent is the number of units charged so far, and never falls. Requests count when
	// they leave. Tokens, points and slots count when their call ends, as corrected.
	Spent uint64
	// With [Partition.Borrow], Lent counts the units that this instance has lent or given,
	// and Borrowed those that reached it. Wasted is the part of Borrowed that no call used.
	Lent, Borrowed, Wasted uint64 `json:",omitzero"`
	// Open is the tokens, points or slots of the calls that have not yet ended.
	Open int `json:",omitzero"`
	// Recent holds what Spent rose by in each of the last 60 whole seconds, oldest first.
	Recent []int
	// Used is the part of Share that is gone, and Reset the time until it
	// returns, for a Daily or Monthly limit without By.
	Used  int
	Reset time.Duration
	// InWindow is the units that still count, for a limit without By whose Per is over a minute.
	InWindow int `json:",omitzero"`
	// Waiting is the number of waiters that this limit holds up the most, and
	// Waited sums the waits that it caused.
	Waiting int
	Waited  time.Duration
	// Scopes is the number of accounts or endpoints tracked.
	Scopes int
	// Pressure says who spends the limit, and who is held up by it.
	Pressure Pressure `json:",omitzero"`
	// Fullest lists up to 8 of the accounts or endpoints that have spent most of a Daily or
	// Monthly limit with By, fullest first. After a restart, one is known from its first call.
	Fullest []ScopeUsage `json:",omitzero"`
	// For a Daily or Monthly limit, RestartRisk says that no Store keeps its spending, and FleetRisk
	// that an instance which joins a discovered fleet gets a whole share. Either can overspend it.
	RestartRisk, FleetRisk bool `json:",omitzero"`
}

// ScopeUsage is what one account, endpoint or pair has spent of its share of a day or month.
type ScopeUsage struct {
	Endpoint, Account string
	Used, Share       int
	Reset             time.Duration
}

// PauseStats describes a scope that the provider has paused or slowed.
type PauseStats struct {
	Scope                  Scope
	Key, Endpoint, Account string
	// Left is the rest of the pause, and Exhausted says that calls are refused
	// meanwhile instead of waiting.
	Left      time.Duration
	Exhausted bool
	// Learned is the units per second allowed, or zero if the scope is not slowed.
	Learned float64
	// Unavailable says that the provider asked for the pause because it is failing, as with a 503.
	Unavailable bool `json:",omitzero"`
}

// A PausedTarget describes a [Guard.Pause].
type PausedTarget struct {
	Target
	// Left is the rest of the pause, or [Forever].
	Left time.Duration
}

// BreakerStats describes the breaker of an endpoint, that of an account at an endpoint or, if
// Throttled, that of a scope which the provider keeps throttling.
type BreakerStats struct {
	Key, Endpoint, Account string
	Throttled              bool
	State                  BreakerState
	// Failures counts the failures in a row.
	Failures int
	// RetryAfter is the time until the next probe.
	RetryAfter time.Duration
	// Unavailable says that the throttles are those of a provider that is failing, as in [PauseStats].
	Unavailable bool `json:",omitzero"`
}

// Usage is the recent spending of one name.
type Usage struct {
	Name  string
	Units uint64
}

// KeyStats describes one [Key].
type KeyStats struct {
	Name       string
	Background bool
	Admitted   uint64
	// Revoked says that the provider refused the key, so it is being passed over.
	Revoked bool
}

// CacheStats describes one [Cache].
type CacheStats struct {
	Name string
	// Entries and Cost measure what is held.
	Entries int
	Cost    int64
	// Hits counts the keys answered at once from a fresh entry, not-found ones
	// included, and Misses the others.
	Hits, Misses uint64
	// Stale and Fallbacks count the misses answered in those ways.
	Stale, Fallbacks uint64
	// Rejected counts the keys that CheckKey turned away.
	Rejected uint64
	// Loads counts the runs of Load or LoadMany, and LoadedKeys their keys.
	Loads, LoadedKeys uint64
	// Refreshes counts the keys loaded with no reader waiting.
	Refreshes uint64
	// Saved is the number of reads less the number of loads, or zero.
	Saved uint64
	// MaxBatch is 1 for a cache without LoadMany.
	MaxBatch int
	// Warm is the number of keys kept warm, and Slip is how long the most
	// overdue refresh has waited.
	Warm int
	Slip time.Duration
	// Restored counts the entries read back from the Store, and Dropped those
	// that could not be encoded or decoded.
	Restored, Dropped uint64
}

// FleetStats describes this instance's place in the fleet.
type FleetStats struct {
	// Size and Rank are the latest known.
	Size, Rank int
	// Divisor is the size that the shares are worked out from. It stays above
	// Size for a while after the fleet shrinks.
	Divisor int
	// Ready is [Guard.Ready].
	Ready bool
	// Weakened says that a share of a quota, or of a Bucket's burst, is below one
	// call and the instances cannot take turns: their ranks are unknown, or each
	// one's turn would come every 2 ms or less. It also says that a call has cost more
	// than this instance's share of a Bucket's burst. The fleet keeps the average rate,
	// but may exceed a window.
	Weakened bool
	// Failing says that the latest discovery failed.
	Failing bool
	// Dropped counts the messages of [Partition.Borrow] that were malformed, repeated,
	// or about limits that this instance does not have.
	Dropped uint64 `json:",omitzero"`
}

// Stats returns a snapshot of the guard and its caches. It is meant for a few
// calls a second: its cost grows with the waiters, pauses and breakers, though calls go on meanwhile.
func (g *Guard) Stats() Stats {
	settings, snap := g.Settings(), g.limiter.Snapshot()
	s := Stats{
		Name: g.config.Name, Calls: snap.Calls, Admitted: snap.Admitted, Retries: snap.Retries, Throttles: snap.Throttles,
		Hedges: snap.Hedges, HedgeWins: g.hedgeWins.Load(),
		Timeouts: snap.Timeouts, Waits: snap.Waits, Waited: snap.Waited, Errors: errorCounts(snap.Errors), InFlight: snap.InFlight,
		InFlightLimit: snap.InFlightLimit, Waiting: map[Priority]int{}, Degraded: settings.Degraded, Fleet: FleetStats(snap.Fleet),
		Failures: snap.Failures, StoreFailing: snap.StoreFailing, Recent: recentStats(&snap),
		Endpoints: usages(snap.Endpoints), Accounts: usages(snap.Accounts),
	}
	for level, n := range snap.Waiting {
		s.Waiting[priorityAt(level)] = n
	}
	for _, l := range snap.Limits {
		if limit := settings.limit(l.Name); limit != nil { // unless an Update has just added it
			s.Limits = append(s.Limits, g.limitStats(*limit, &l))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(snap.Bounds)) {
		b := snap.Bounds[name]
		s.Bounds = append(s.Bounds, BoundStats{name, b.Waited, pressure(&b)})
	}
	for _, p := range snap.Pauses {
		s.Pauses = append(s.Pauses, PauseStats{Scope(p.Scope), p.Key, p.Endpoint, p.Account, p.Left, p.Exhausted, p.Learned, p.Unavailable})
	}
	for _, p := range snap.Halts {
		s.PausedTargets = append(s.PausedTargets, PausedTarget{Target{p.Account, p.Endpoint}, p.Left})
	}
	for _, b := range snap.Breakers {
		s.Breakers = append(s.Breakers, BreakerStats{b.Key, b.Endpoint, b.Account, b.Throttled, breakerStates[b.State], b.Failures, b.RetryAfter, b.Unavailable})
	}
	for _, k := range snap.Keys {
		s.Keys = append(s.Keys, KeyStats(k))
	}
	for _, c := range g.attachedCaches() {
		stats, recentLoads, failing := c.stats()
		s.Caches, s.Recent.Loads = append(s.Caches, stats), append(s.Recent.Loads, Usage{stats.Name, recentLoads})
		s.StoreFailing = s.StoreFailing || failing
	}
	return s
}

func (g *Guard) limitStats(limit Limit, l *admit.LimitState) LimitStats {
	s := LimitStats{
		Limit: limit, Key: l.Name.Key, Share: l.Share, Rate: l.Rate, Learned: l.Learned, Spent: l.Spent, Recent: l.Recent,
		Open: int(l.Open), Used: int(l.Used), InWindow: int(l.InWindow), Reset: l.Reset, Waited: l.Pressure.Waited, Scopes: l.Scopes,
		Headroom: l.Headroom, Lent: l.Lent, Borrowed: l.Borrowed, Wasted: l.Wasted, Pressure: pressure(&l.Pressure),
	}
	s.Waiting = s.Pressure.Waiting.Total()
	for _, f := range l.Fullest {
		s.Fullest = append(s.Fullest, ScopeUsage(f))
	}
	if p := &g.config.Partition; limit.Kind.Calendar() {
		s.RestartRisk, s.FleetRisk = g.config.Store == nil, p.Discover != nil && !p.Borrow
	}
	return s
}

func (g *Guard) countError(e *Error) { g.limiter.CountError(string(e.Reason), e.Limit, false) }

func errorCounts(counts map[tally.Sort]uint64) (list []ErrorCount) {
	for sort, n := range counts {
		list = append(list, ErrorCount{Reason(sort.Reason), sort.Limit, n})
	}
	slices.SortFunc(list, func(a, b ErrorCount) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Reason, b.Reason), cmp.Compare(a.Limit, b.Limit))
	})
	return list
}
