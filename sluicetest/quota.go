package sluicetest

import (
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice"
)

// A quota is a limit and what has been spent of it. The provider's lock guards it.
type quota struct {
	sluice.Limit
	key     string // the app key that it belongs to, or "" if all share it
	scopes  map[scopeID]*scope
	sweepAt int
	peak    int64
}

type scopeID struct{ account, endpoint string }

type scope struct {
	accepted counter
	arrived  counter // throttled calls too, for the peak; nil for a Concurrent limit
}

func newQuotas(key string, limits []sluice.Limit) (quotas []*quota) {
	for _, l := range limits {
		quotas = append(quotas, &quota{Limit: l, key: key, scopes: map[scopeID]*scope{}})
	}
	return quotas
}

func (q *quota) covers(call sluice.Call, key string) bool {
	return (q.key == "" || q.key == key) && (len(q.Endpoints) == 0 || slices.Contains(q.Endpoints, call.Endpoint))
}

// size is the most that the limit has room for.
func (q *quota) size() int64 {
	if q.Kind == sluice.Bucket {
		return int64(q.Burst)
	}
	return int64(q.Quota)
}

// cost is what that many requests and units take from the limit.
func (q *quota) cost(requests int, units sluice.Units) int64 {
	const most = 1 << 40 // so that no sum overflows
	clamp := func(n int) int64 { return min(int64(n), most) }
	if q.Kind == sluice.Concurrent {
		return int64(min(requests, 1))
	}
	switch q.Unit {
	case sluice.InputTokens:
		return clamp(units.InputTokens)
	case sluice.OutputTokens:
		return clamp(units.OutputTokens)
	case sluice.Tokens:
		return clamp(units.InputTokens) + clamp(units.OutputTokens)
	case sluice.Points:
		return clamp(units.Points)
	}
	return clamp(requests)
}

func (q *quota) scopeOf(call sluice.Call, now time.Time) *scope {
	var id scopeID
	if q.By&sluice.ByAccount != 0 {
		id.account = call.Account
	}
	if q.By&sluice.ByEndpoint != 0 {
		id.endpoint = call.Endpoint
	}
	s := q.scopes[id]
	if s == nil {
		q.sweep(now)
		s = q.newScope(now)
		q.scopes[id] = s
	}
	return s
}

func (q *quota) newScope(now time.Time) *scope {
	l := &q.Limit
	switch q.Kind {
	case sluice.Sliding:
		return &scope{&sliding{limit: l}, &sliding{limit: l}}
	case sluice.Bucket:
		return &scope{&bucket{limit: l, at: now}, &sliding{limit: l}}
	case sluice.Concurrent:
		return &scope{accepted: &slots{limit: l}}
	}
	return &scope{&aligned{limit: l}, &aligned{limit: l}}
}

// sweep forgets only the scopes in which nothing counts, so it can hide no excess.
func (q *quota) sweep(now time.Time) {
	if len(q.scopes) < q.sweepAt {
		return
	}
	maps.DeleteFunc(q.scopes, func(_ scopeID, s *scope) bool {
		return s.accepted.used(now) == 0 && (s.arrived == nil || s.arrived.used(now) == 0)
	})
	q.sweepAt = 2*len(q.scopes) + 1024
}

// arrive notes the cost for the peak, whether or not it is then accepted.
func (q *quota) arrive(s *scope, now time.Time, cost int64) {
	if s.arrived == nil {
		q.peak = max(q.peak, s.accepted.used(now)+cost)
		return
	}
	s.arrived.add(now, cost)
	q.peak = max(q.peak, s.arrived.used(now))
}

func (q *quota) set(now time.Time, quota int) {
	for _, s := range q.scopes {
		s.accepted.add(now, 0) // so that a bucket refills at the old rate until now
	}
	q.Quota = quota
}

func (q *quota) budget(s *scope, now time.Time) budget {
	return budget{q.Limit, now, q.size(), max(q.size()-s.accepted.used(now), 0), max(s.accepted.wait(now, q.size()), 0)}
}
