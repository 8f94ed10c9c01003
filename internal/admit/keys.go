package admit

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit/meter"
)

// benchFor is how long a revoked key is passed over before it is tried again.
const benchFor = time.Minute

// A keyring holds the app keys, or one nameless key if none is configured.
type keyring []*key

// A key is one app key. Its first four fields never change, so a permit reads them unlocked.
type key struct {
	origin, timedOrigin origin // of its permits that have no tab
	limiter             *Limiter
	name                string
	index               int
	background          bool
	limits              []*limit // its own and the shared ones, narrowest first
	benchedUntil        time.Duration
	admitted            uint64
	chosen              uint64 // when it was last chosen, counted in choices
}

// arrangeKeysLocked sets the planned keys. One that keeps its name keeps its state.
func (l *Limiter) arrangeKeysLocked(plans []KeyPlan) {
	old, limits := l.keys, l.meters.limits
	if len(plans) == 0 {
		plans = []KeyPlan{{}}
	}
	keys := make(keyring, len(plans))
	for i, p := range plans {
		k := &key{limiter: l, name: p.Name}
		k.origin, k.timedOrigin = origin{key: k}, origin{key: k, timed: true}
		if at := slices.IndexFunc(old, func(k *key) bool { return k.name == p.Name }); at >= 0 {
			k = old[at]
		}
		k.index, k.background = i, p.Background
		k.limits = slices.DeleteFunc(slices.Clone(limits), func(m *limit) bool { return m.name.Key != "" && m.name.Key != p.Name })
		slices.SortFunc(k.limits, func(a, b *limit) int {
			return cmp.Or(cmp.Compare(a.level(), b.level()), cmp.Compare(a.breadth(), b.breadth()), slices.Index(limits, a)-slices.Index(limits, b))
		})
		keys[i] = k
	}
	l.keys = keys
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

// shortestWindow is zero if no paced limit covers the endpoint.
func (k *key) shortestWindow(endpoint string) (per time.Duration) {
	for _, m := range k.limits {
		if m.quota.Kind.Paced() && m.covers(endpoint) && (per == 0 || m.quota.Per < per) {
			per = m.quota.Per
		}
	}
	return per
}

func (l *Limiter) keyForLocked(now meter.Now, r *Request) *key {
	if len(l.keys) == 1 {
		return l.keys[0]
	}
	return l.chooseKeyLocked(now, r)
}

// chooseKeyLocked returns, of the fittest keys, the one by which r would leave soonest.
// If they all refuse r, it returns the one that reopens first.
func (l *Limiter) chooseKeyLocked(now meter.Now, r *Request) *key {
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
		if l.findRouteLocked(now, k, r) {
			f := l.forecastLocked(now, r, true)
			if at = f.Likely; l.waiting.Fair() { // an account must spread over the keys, to have its turns at each
				at -= (f.Likely - f.At) / 2
			}
		} else if wait := l.route.refusal.RetryAfter; wait > 0 {
			at = 2*meter.Horizon + wait
		}
		if best == nil || at < bestAt || at == bestAt && k.chosen < best.chosen {
			best, bestAt = k, at
		}
	}
	best.chosen = latest + 1
	return best
}

// otherKeyServesLocked reports whether the call that p let go could go again by another key.
func (l *Limiter) otherKeyServesLocked(now meter.Now, p *grant) bool {
	if len(l.keys) == 1 {
		return false
	}
	if p.Handle != nil {
		p.Priority = max(p.Priority, p.Handle.priority)
	}
	k := l.chooseKeyLocked(now, &p.Request)
	return l.findRouteLocked(now, k, &p.Request) && k != p.key && now.Mono >= k.benchedUntil
}

// offerKeyLocked lets the first waiter for another key choose again, now that k has room
// which nobody wants. It chose by a guess at when calls would end.
func (l *Limiter) offerKeyLocked(now meter.Now, k *key) {
	var first *ticket
	for _, w := range l.waiting.All() {
		t := w.Client.(*ticket)
		if t.key != k && (first == nil || t.Seniority() < first.Seniority()) && k.fitness(now, &t.request) <= t.key.fitness(now, &t.request) {
			first = t
		}
	}
	if first != nil {
		l.waiting.Remove(&first.Waiter)
		l.replaceLocked(now, first, false)
	}
}
