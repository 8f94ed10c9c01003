package fakeprovider

import (
	"slices"
	"time"
)

// Kind says how a [Limit] counts.
type Kind int

// The ways of counting.
const (
	Sliding Kind = iota // Quota in any span of Per
	Bucket              // a token bucket of size Burst that refills at Quota per Per
	Fixed               // Quota in each window of Per, aligned to the clock
	Daily               // Quota from midnight to midnight in Location
)

// A Limit is one quota that the provider enforces.
type Limit struct {
	Name  string
	Quota int
	Per   time.Duration
	Kind  Kind
	// Burst is the size of a Bucket. Default 1.
	Burst int
	// Location is the zone of a Daily limit. Default UTC.
	Location *time.Location
	// Endpoints lists the endpoints that draw on the limit. Default all.
	Endpoints []string
	// These give each account, endpoint or app key a quota of its own.
	ByAccount, ByEndpoint, ByKey bool
}

func (l *Limit) covers(r Request) bool {
	return len(l.Endpoints) == 0 || slices.Contains(l.Endpoints, r.Endpoint)
}

// A quota is a limit and what has been spent of it. It keeps every scope that it
// has seen, so that forgetting one can never hide an excess.
type quota struct {
	Limit
	scopes map[Request]scope
	peak   int
}

type scope struct {
	accepted counter
	arrived  window
}

func newQuota(l Limit) *quota {
	l.Burst = max(l.Burst, 1)
	if l.Location == nil {
		l.Location = time.UTC
	}
	return &quota{Limit: l, scopes: map[Request]scope{}}
}

// arrive records an arrival for the peak, and returns the counter that judges it.
func (q *quota) arrive(r Request, now time.Time, cost int) counter {
	var id Request
	if q.ByAccount {
		id.Account = r.Account
	}
	if q.ByEndpoint {
		id.Endpoint = r.Endpoint
	}
	if q.ByKey {
		id.Key = r.Key
	}
	s, ok := q.scopes[id]
	if !ok {
		s = scope{accepted: q.newWindow(), arrived: q.newWindow()}
		if q.Kind == Bucket {
			s.accepted = &bucket{limit: &q.Limit, at: now}
		}
		q.scopes[id] = s
	}
	s.arrived.add(now, cost)
	q.peak = max(q.peak, s.arrived.used(now))
	return s.accepted
}

func (q *quota) newWindow() window {
	if q.Kind == Fixed || q.Kind == Daily {
		return &aligned{limit: &q.Limit}
	}
	return &sliding{limit: &q.Limit}
}

func (q *quota) set(now time.Time, quota int) {
	for _, s := range q.scopes {
		s.accepted.add(now, 0) // so that a bucket refills at the old rate until now
	}
	q.Quota = quota
}
