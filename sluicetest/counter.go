package sluicetest

import (
	"math"
	"time"

	"github.com/sluice/sluice"
)

// A counter holds what one scope has spent of a limit. The counters share no code with
// the limiter, and must not: they are the check on it.
type counter interface {
	// used is what counts against the limit now.
	used(now time.Time) int64
	// wait is the time until there is room for cost, or zero if there is now.
	wait(now time.Time, cost int64) time.Duration
	add(now time.Time, cost int64)
}

// sliding logs every call of the last Per.
type sliding struct {
	limit *sluice.Limit
	log   []spending
	sum   int64
}

type spending struct {
	expires time.Time
	cost    int64
}

func (s *sliding) used(now time.Time) int64 {
	for len(s.log) > 0 && !s.log[0].expires.After(now) {
		s.sum -= s.log[0].cost
		s.log = s.log[1:]
	}
	return s.sum
}

func (s *sliding) wait(now time.Time, cost int64) time.Duration {
	excess := s.used(now) + cost - int64(s.limit.Quota)
	if excess <= 0 {
		return 0
	}
	if excess == s.sum { // the usual question of a dialect, which should not cost a walk
		return s.log[len(s.log)-1].expires.Sub(now)
	}
	for _, past := range s.log {
		if excess -= past.cost; excess <= 0 {
			return past.expires.Sub(now)
		}
	}
	return s.limit.Per // the cost alone is over the quota
}

func (s *sliding) add(now time.Time, cost int64) {
	if cost > 0 {
		s.log = append(s.log, spending{now.Add(s.limit.Per), cost})
		s.sum += cost
	}
}

// aligned counts within windows that follow the clock or the calendar.
type aligned struct {
	limit *sluice.Limit
	end   time.Time
	sum   int64
}

func (a *aligned) used(now time.Time) int64 {
	if !now.Before(a.end) {
		a.sum, a.end = 0, a.endAfter(now.In(a.limit.Location))
	}
	return a.sum
}

func (a *aligned) endAfter(now time.Time) time.Time {
	year, month, day := now.Date()
	switch a.limit.Kind {
	case sluice.Daily:
		return startOfDay(year, month, day+1, now.Location())
	case sluice.Monthly:
		return startOfDay(year, month+1, 1, now.Location())
	}
	_, offset := now.Zone()
	elapsed := (time.Duration(now.UnixNano()) + time.Duration(offset)*time.Second) % a.limit.Per
	return now.Add(a.limit.Per - elapsed)
}

func startOfDay(year int, month time.Month, day int, zone *time.Location) time.Time {
	start := time.Date(year, month, day, 0, 0, 0, 0, zone)
	if start.Hour() > 12 { // the clocks skip this midnight, and Date has landed before it
		_, start = start.ZoneBounds()
	}
	return start
}

func (a *aligned) wait(now time.Time, cost int64) time.Duration {
	if a.used(now)+cost <= int64(a.limit.Quota) {
		return 0
	}
	return a.end.Sub(now)
}

func (a *aligned) add(now time.Time, cost int64) { a.sum = a.used(now) + cost }

// bucket counts the tokens missing from a full bucket.
type bucket struct {
	limit   *sluice.Limit
	at      time.Time
	missing float64
}

const rounding = 1e-9

func (b *bucket) refill(now time.Time) {
	earned := float64(now.Sub(b.at)) * float64(b.limit.Quota) / float64(b.limit.Per)
	b.missing, b.at = max(b.missing-earned, 0), now
}

func (b *bucket) used(now time.Time) int64 {
	b.refill(now)
	return int64(math.Ceil(b.missing - rounding))
}

func (b *bucket) wait(now time.Time, cost int64) time.Duration {
	const century = 100 * 365 * 24 * time.Hour
	b.refill(now)
	short := b.missing + float64(cost-int64(b.limit.Burst))
	switch {
	case short <= rounding:
		return 0
	case b.limit.Quota == 0:
		return b.limit.Per
	}
	return time.Duration(min(math.Ceil(short*float64(b.limit.Per)/float64(b.limit.Quota)), float64(century)))
}

func (b *bucket) add(now time.Time, cost int64) {
	b.refill(now)
	b.missing += float64(cost)
}

// slots counts the calls that are open.
type slots struct {
	limit *sluice.Limit
	open  int64
}

// unknownWait stands for a wait that nobody can tell. It is less than any other.
const unknownWait = time.Duration(-1)

func (s *slots) used(time.Time) int64 { return s.open }

func (s *slots) wait(_ time.Time, cost int64) time.Duration {
	if s.open+cost <= int64(s.limit.Quota) {
		return 0
	}
	return unknownWait
}

func (s *slots) add(_ time.Time, cost int64) { s.open += cost }
