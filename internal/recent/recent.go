// Package recent keeps facts about the last 10 to 12 seconds, in fixed memory. Reading
// changes nothing, so what one reader sees does not depend on another. Times count from
// any fixed start. Nothing here locks.
package recent

import "time"

const (
	slots = 6
	slot  = 2 * time.Second
)

// Span is the length of the window that ends at now.
func Span(now time.Duration) time.Duration { return min(now, (slots-1)*slot+now%slot) }

// A ring holds a T for each slot of the window.
type ring[T any] [slots]struct {
	ends  time.Duration
	value T
}

// at returns the value of the slot that holds t, which must be within the window.
func (r *ring[T]) at(t time.Duration) *T {
	n := uint64(t) / uint64(slot)
	s, ends := &r[n%slots], time.Duration(n+1)*slot
	if s.ends != ends {
		var fresh T
		s.ends, s.value = ends, fresh
	}
	return &s.value
}

// live returns the values within the window.
func (r *ring[T]) live(now time.Duration) (values []*T) {
	for i := range r {
		if r[i].ends > now-Span(now) {
			values = append(values, &r[i].value)
		}
	}
	return values
}

// A Count is a sum over the window, and over all time.
type Count struct {
	Total uint64
	ring  ring[uint64]
}

// Add counts n, and returns the count of the current slot.
func (c *Count) Add(now time.Duration, n uint64) uint64 {
	c.Total += n
	inSlot := c.ring.at(now)
	*inSlot += n
	return *inSlot
}

// Sum is what was counted within the window.
func (c *Count) Sum(now time.Duration) (sum uint64) {
	for _, n := range c.ring.live(now) {
		sum += *n
	}
	return sum
}

// Coverage measures a union of intervals, which are given as they end.
type Coverage struct {
	from, until time.Duration // the latest unbroken stretch
	ring        ring[uint64]
}

// Cover adds the interval that began at from and ends now.
func (c *Coverage) Cover(from, now time.Duration) {
	if from > c.until || from < c.from {
		c.from = from
	}
	for t := max(from, now-Span(now)); t < now; {
		end := min(now, t-t%slot+slot)
		covered := c.ring.at(t)
		// Where it reaches back over earlier intervals, the gaps between them may be missed.
		*covered = max(*covered+uint64(max(0, end-max(t, c.until))), uint64(end-t))
		t = end
	}
	c.until = now
}

// Read returns how much of the window is covered, and how long the stretch is that reaches to now.
func (c *Coverage) Read(now time.Duration) (covered, unbroken time.Duration) {
	for _, n := range c.ring.live(now) {
		covered += time.Duration(*n)
	}
	if c.until == now {
		unbroken = now - c.from
	}
	return covered, unbroken
}
