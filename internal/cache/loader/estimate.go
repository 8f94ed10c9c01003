package loader

import (
	"slices"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/admit/meter"
)

// Estimate adds to r the units of as many of the batch's keys as one call can carry, and
// of the first in any case. The rest move to another batch, so that they cannot share a refusal.
func (b *Batch[K, G, V]) Estimate(r *admit.Request) {
	b.loader.mu.Lock()
	defer b.loader.mu.Unlock()
	for i, f := range b.flights {
		if f.units == nil {
			continue
		}
		fewer := r.Cost
		r.Cost.AddEstimate(f.units)
		switch cause := b.loader.Limiter.Oversize(r); {
		case cause == admit.None:
			continue
		case i > 0:
			r.Cost = fewer
			b.keepLocked(i)
		case cause == admit.TooCostly: // a spent quota may as well refuse them all at once
			b.keepLocked(1)
		}
		return
	}
}

// keepLocked moves all but the first n keys to other batches, and lets no more join.
func (b *Batch[K, G, V]) keepLocked(n int) {
	l := b.loader
	b.stopFillingLocked()
	for _, f := range slices.Clone(b.flights[n:]) {
		l.unbatchLocked(f)
		l.batchLocked(f, b.group, f.priority)
	}
	l.planLocked()
}

// fitLocked makes the estimate on tab that of the batch's keys. Those that came after it
// was charged, and that the limits have no room for, move to another batch. It returns
// false if not even the first fits.
func (b *Batch[K, G, V]) fitLocked(tab *admit.Tab) bool {
	if tab == nil {
		return true
	}
	n := len(b.flights)
	for n > 0 && !tab.Resize(b.sumLocked(n), b.priority) {
		n--
	}
	if n < len(b.flights) {
		b.keepLocked(max(n, 1))
	}
	return n > 0
}

// growLocked reports whether the limits have room for a further key, and charges them if so.
func (b *Batch[K, G, V]) growLocked(tab *admit.Tab, units *meter.Cost) bool {
	if tab == nil || units == nil {
		return true
	}
	sum := b.sumLocked(len(b.flights))
	sum.AddEstimate(units)
	return tab.Resize(sum, b.priority)
}

func (b *Batch[K, G, V]) sumLocked(keys int) *meter.Cost {
	var sum meter.Cost
	for _, f := range b.flights[:keys] {
		sum.AddEstimate(f.units)
	}
	return &sum
}
