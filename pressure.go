package sluice

import (
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/admit/line"
	"github.com/sluice/sluice/internal/recent"
)

// RecentStats describes the last Span of a [Guard]. It does not depend on who has looked before.
type RecentStats struct {
	// Span is from 10 to 12 seconds, or the guard's age if that is less.
	Span time.Duration
	// Admitted, Throttles and Errors are as in [Stats], but Errors leaves out the refusals of a
	// queue's jobs, which only wait their turn.
	Admitted, Throttles uint64
	Errors              []ErrorCount
	// Failed counts the attempts that are [Stats.Failures], and Throttled the other throttles.
	Failed, Throttled Breakdown
	// Silence is zero unless some endpoint has one. Of several, it has the most calls.
	Silence Silence
	// Loads has the loads of each of [Stats.Caches], in their order.
	Loads []Usage
}

// A Silence is an endpoint whose calls have had no reply for far longer than usual, or
// for a minute if it has never replied.
type Silence struct {
	Endpoint string
	For      time.Duration
	// Calls counts those in flight. Calls that left within a millisecond may count as one.
	Calls int
}

// BoundStats describes something that holds calls up, and is no [Limit].
type BoundStats struct {
	// Name is a bound as [Error.Limit] has it, or one of these: "Outage" for a pause that a failing
	// provider has asked for, "Breaker", "Store", and "Pause" for [Guard.Pause].
	Name string
	// Waited sums the waits that it caused.
	Waited   time.Duration
	Pressure Pressure
}

// Pressure says who spends a limit or bound, and who is held up by it. All that is recent
// is within [RecentStats.Span].
//
// A wait is put down to whichever limit or bound has been shut to the call the longest. So is the
// refusal of a call with too many ahead of it, though its [Error] may name another that
// could not have served it in time either. The refusals of a queue's jobs do not count.
type Pressure struct {
	// Waiting counts the calls that it holds up now. Among over 10,000 waiters it is an estimate.
	Waiting PerPriority[int]
	// RecentWait sums the recent waits, those that go on included.
	RecentWait PerPriority[time.Duration]
	// Held is the recent time in which it held up any call. Streak is how long it has now held up
	// calls without a break, or made every call wait: for a limit with By, those of one account or endpoint.
	Held, Streak time.Duration
	// Refusals counts the calls that it has turned away, or whose deadline passed as they waited.
	Refusals, RecentRefusals PerPriority[uint64]

	// Spenders has the recent units or, of slots, the microseconds that they were taken for.
	// Tokens, points and slots count when their call ends.
	Spenders Breakdown
	// Waiters has the recent microseconds of waiting, and Refused the recent refusals.
	Waiters, Refused Breakdown
}

// PerPriority holds a count for each [Priority].
type PerPriority[N int | uint64 | time.Duration] struct{ Background, Normal, Critical N }

// Total sums the counts.
func (b PerPriority[N]) Total() N { return b.Background + b.Normal + b.Critical }

// A Breakdown says which endpoints and accounts have most of some total. Above about a
// thousand calls a second, it is estimated from a sample.
type Breakdown struct {
	Total uint64
	// Endpoints and Accounts list up to 5, largest first. The name "" is the calls that
	// have none. When over 8 are active a count may be low, by at most an eighth of Total.
	Endpoints, Accounts []Usage
}

func recentStats(s *admit.Snapshot) RecentStats {
	r := &s.Recent
	return RecentStats{
		Span: r.Span, Admitted: r.Admitted, Throttles: r.Throttles, Errors: errorCounts(s.RecentErrors),
		Failed: breakdown(r.Failed), Throttled: breakdown(r.Throttled), Silence: Silence(r.Silence),
	}
}

func pressure(p *admit.PressureState) Pressure {
	return Pressure{
		Waiting: perPriority(p.Waiting), RecentWait: perPriority(p.RecentWait), Held: p.Held, Streak: p.Streak,
		Refusals: perPriority(p.Refusals), RecentRefusals: perPriority(p.RecentRefusals),
		Spenders: breakdown(p.Spenders), Waiters: breakdown(p.Waiters), Refused: breakdown(p.Refused),
	}
}

func perPriority[N int | uint64 | time.Duration](levels [line.Priorities]N) PerPriority[N] {
	return PerPriority[N]{levels[0], levels[1], levels[2]}
}

func breakdown(b recent.Breakdown) Breakdown {
	return Breakdown{b.Total, usages(b.Endpoints), usages(b.Accounts)}
}

func usages(parts []recent.Part) (list []Usage) {
	for _, p := range parts {
		list = append(list, Usage(p))
	}
	return list
}
