package fakeprovider

import (
	"math"
	"time"
)

// A counter holds what one scope has spent of a limit.
type counter interface {
	// wait is the time until there is room for cost, or zero if there is now.
	wait(now time.Time, cost int) time.Duration
	add(now time.Time, cost int)
}

type window interface {
	counter
	used(now time.Time) int
}

// sliding logs every call of the last Per.
type sliding struct {
	limit *Limit
	log   []spending
	sum   int
}

type spending struct {
	expires time.Time
	cost    int
}

func (s *sliding) used(now time.Time) int {
	for len(s.log) > 0 && !s.log[0].expires.After(now) {
		s.sum -= s.log[0].cost
		s.log = s.log[1:]
	}
	return s.sum
}

func (s *sliding) wait(now time.Time, cost int) time.Duration {
	excess := s.used(now) + cost - s.limit.Quota
	if excess <= 0 {
		return 0
	}
	for _, past := range s.log {
		if excess -= past.cost; excess <= 0 {
			return past.expires.Sub(now)
		}
	}
	return s.limit.Per // the cost alone is over the quota
}

func (s *sliding) add(now time.Time, cost int) {
	s.log = append(s.log, spending{now.Add(s.limit.Per), cost})
	s.sum += cost
}

// aligned counts within windows that follow the clock.
type aligned struct {
	limit *Limit
	end   time.Time
	sum   int
}

func (a *aligned) used(now time.Time) int {
	if now.Before(a.end) {
		return a.sum
	}
	a.sum = 0
	if a.limit.Kind == Daily {
		year, month, day := now.In(a.limit.Location).Date()
		a.end = time.Date(year, month, day+1, 0, 0, 0, 0, a.limit.Location)
	} else {
		per := int64(a.limit.Per)
		a.end = time.Unix(0, (now.UnixNano()/per+1)*per)
	}
	return 0
}

func (a *aligned) wait(now time.Time, cost int) time.Duration {
	if a.used(now)+cost <= a.limit.Quota {
		return 0
	}
	return a.end.Sub(now)
}

func (a *aligned) add(now time.Time, cost int) { a.sum = a.used(now) + cost }

// bucket counts the tokens missing from a full bucket.
type bucket struct {
	limit   *Limit
	at      time.Time
	missing float64
}

func (b *bucket) refill(now time.Time) {
	earned := float64(now.Sub(b.at)) * float64(b.limit.Quota) / float64(b.limit.Per)
	b.missing, b.at = max(b.missing-earned, 0), now
}

func (b *bucket) wait(now time.Time, cost int) time.Duration {
	const rounding = 1e-9
	b.refill(now)
	short := b.missing + float64(cost-b.limit.Burst)
	switch {
	case short <= rounding:
		return 0
	case b.limit.Quota == 0:
		return b.limit.Per
	}
	return time.Duration(math.Ceil(short * float64(b.limit.Per) / float64(b.limit.Quota)))
}

func (b *bucket) add(now time.Time, cost int) {
	b.refill(now)
	b.missing += float64(cost)
}
