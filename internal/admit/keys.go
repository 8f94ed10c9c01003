package admit

import (
	"time"

	"github.com/sluice/sluice/internal/admit/meter"
)

// benchFor is how long a revoked key is passed over before it is tried again.
const benchFor = time.Minute

// A key is one app key.
type key struct {
	name         string
	index        int
	background   bool
	limits       []*limit // its own and the shared ones, narrowest first
	benchedUntil time.Duration
	admitted     uint64
	chosen       uint64 // when it was last chosen, counted in choices
}

// fitness ranks k for a call, best first: a key of the call's own sort, a key
// of the other sort, a revoked one.
func (k *key) fitness(now meter.Now, r *Request) int {
	switch {
	case now.Mono < k.benchedUntil:
		return 2
	case k.background != (r.Priority == 0):
		return 1
	}
	return 0
}

// chooseKey returns, of the fittest keys, the one by which r would leave soonest.
// If they all refuse r, it returns the one that reopens first.
func (l *Limiter) chooseKey(now meter.Now, r *Request) *key {
	fittest, latest := 2, uint64(0)
	for _, k := range l.keys {
		fittest, latest = min(fittest, k.fitness(now, r)), max(latest, k.chosen)
	}
	var best *key
	var bestAt time.Duration
	for _, k := range l.keys {
		if k.fitness(now, r) != fittest {
			continue
		}
		at := 3 * meter.Horizon
		if limits, ok := l.findRoute(now, k, r); ok {
			at = l.foresee(now, k, limits, r, true).at
		} else if r.Refusal.RetryAfter > 0 {
			at = 2*meter.Horizon + r.Refusal.RetryAfter
		}
		if best == nil || at < bestAt || at == bestAt && k.chosen < best.chosen {
			best, bestAt = k, at
		}
	}
	best.chosen = latest + 1
	return best
}

func (l *Limiter) keyFor(now meter.Now, r *Request) *key {
	if len(l.keys) == 1 {
		return l.keys[0]
	}
	return l.chooseKey(now, r)
}

// otherKeyServes reports whether r, refused with its key, could go by another.
func (l *Limiter) otherKeyServes(now meter.Now, r *Request) bool {
	if len(l.keys) == 1 {
		return false
	}
	k := l.chooseKey(now, r)
	_, ok := l.findRoute(now, k, r)
	return ok && k != r.key && now.Mono >= k.benchedUntil
}
