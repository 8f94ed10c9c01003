package loader

import (
	"fmt"
	"math"
	"slices"
	"time"
)

// warmAtOnce is the number of keys handled in one hold of the lock. Loads that have
// their permits need it too, and would bunch up behind a million keys.
const warmAtOnce = 256

// A Grouped key comes with the way that it is loaded.
type Grouped[K, G comparable] struct {
	Key K
	Load[G]
}

// KeepWarm loads the keys at every interval. It takes all of them or none.
func (l *Loader[K, G, V]) KeepWarm(every time.Duration, keys []Grouped[K, G]) error {
	l.warming.Lock()
	defer l.warming.Unlock()
	var total int
	cold := make(map[K]bool, len(keys))
	inSteps(l, keys, func(k Grouped[K, G]) {
		if t := l.tasks[k.Key]; t == nil || t.every == 0 {
			cold[k.Key] = true
		}
		total = l.warm + len(cold)
	})
	if total > l.MaxWarm {
		return fmt.Errorf("%d keys would be kept warm, and MaxWarm is %d", total, l.MaxWarm)
	}
	if !inSteps(l, keys, func(k Grouped[K, G]) { l.warmLocked(l.taskLocked(k.Key, k.Load, true), every) }) {
		return ErrClosed
	}
	return nil
}

func (l *Loader[K, G, V]) warmLocked(t *task[K, G, V], every time.Duration) {
	if t.every == 0 {
		l.warm++
	}
	if t.every != every {
		// Steps of the golden ratio spread any number of keys evenly.
		t.every, t.warmAt = every, min(t.warmAt, l.Now()+time.Duration(l.spread*float64(every)))
		_, l.spread = math.Modf(l.spread + math.Phi)
		l.requeueLocked(t)
	}
}

// StopWarm stops keeping the keys warm.
func (l *Loader[K, G, V]) StopWarm(keys []K) {
	l.warming.Lock()
	defer l.warming.Unlock()
	inSteps(l, keys, func(key K) {
		if t := l.tasks[key]; t != nil && t.every > 0 {
			l.warm--
			t.every, t.warmAt = 0, never
			l.requeueLocked(t)
		}
	})
}

// inSteps visits the items under the loader's lock, which it lets go between steps.
// It reports whether the loader was still open at the end.
func inSteps[K, G comparable, V, T any](l *Loader[K, G, V], items []T, visit func(T)) (open bool) {
	step := func(items []T) bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.closed {
			return false
		}
		for _, item := range items {
			visit(item)
		}
		l.planLocked()
		return true
	}
	for some := range slices.Chunk(items, warmAtOnce) {
		step(some)
	}
	return step(nil)
}
