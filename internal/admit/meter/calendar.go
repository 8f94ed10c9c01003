package meter

import "time"

const (
	// earliestTrueTime is 1990. A box with no battery boots in 1970 or 1980.
	earliestTrueTime = 631_152_000 * int64(time.Second)
	// stepTolerance is how far back the clock may be set and still be believed.
	stepTolerance = int64(time.Minute)
	longestDay    = 25 * time.Hour
)

// doubtful reports whether a wall time cannot follow the last one believed.
func doubtful(wall, believed int64) bool {
	return wall < earliestTrueTime || wall < believed-stepTolerance
}

// A calendar counts the units of a day or month. A period ends only when the
// wall clock and the monotonic one agree, so a jump of the first resets nothing.
type calendar struct {
	dated    int64         // units of the period that closes at end
	undated  int64         // units spent while the period was unsure; they count in the next one too
	moved    int64         // see Meter.Moved
	end      int64         // wall time
	believed int64         // the latest wall time that was believed
	due      time.Duration // end, by the monotonic clock
	guessed  bool          // due is a whole period away, for want of a true time
}

func (c *calendar) used(now Now, r *Rule) int64 {
	doubt := doubtful(now.Wall, c.believed)
	if c.guessed && !doubt {
		c.due, c.guessed = now.Mono+time.Duration(max(0, c.end-now.Wall)), false
	}
	if now.Mono >= c.due && (now.Wall >= c.end && !doubt || now.Mono >= c.despairAt(now) && doubt) {
		c.dated, c.undated, c.moved = c.undated, 0, 0
		c.begin(now, r)
	}
	if c.sure(now) {
		c.believed = max(c.believed, now.Wall)
	}
	return c.dated + c.undated
}

// despairAt is when a period ends though the wall clock is still doubted. A clock
// that was set back may be the right one, so it gets a day to catch up.
func (c *calendar) despairAt(now Now) time.Duration {
	if c.guessed || now.Wall < earliestTrueTime {
		return c.due
	}
	return c.due + longestDay
}

// sure reports whether a charge made now belongs to the current period.
func (c *calendar) sure(now Now) bool { return now.Wall < c.end && !doubtful(now.Wall, c.believed) }

func (c *calendar) begin(now Now, r *Rule) {
	if now.Wall < earliestTrueTime {
		c.guess(now, r)
		return
	}
	doubt := doubtful(now.Wall, c.believed)
	c.end, c.believed, c.guessed = r.periodEnd(now.Wall), now.Wall, false
	c.due = now.Mono + time.Duration(c.end-now.Wall)
	if doubt { // the clock went back and stayed there, so it is the best there is
		c.due = now.Mono + r.longestPeriod()
	}
}

func (c *calendar) guess(now Now, r *Rule) { c.due, c.guessed = now.Mono+r.longestPeriod(), true }

func (c *calendar) add(now Now, units int64) {
	if c.sure(now) {
		c.dated += units
	} else {
		c.undated += units
	}
}

func (c *calendar) resetAt(now Now) time.Duration {
	if c.sure(now) {
		return max(c.due, now.Mono+time.Duration(c.end-now.Wall))
	}
	if now.Wall < c.end { // the clock is behind
		caughtUp := min(now.Mono+min(time.Duration(c.end-now.Wall), Horizon), c.despairAt(now))
		if c.guessed {
			return caughtUp
		}
		return max(c.due, caughtUp)
	}
	return c.due
}

// periodEnd is the first instant of the day or month after that of wall. It
// walks the zone's offsets, since a midnight may be skipped or come twice.
func (r *Rule) periodEnd(wall int64) int64 {
	t := time.Unix(0, wall).In(r.Location)
	y, m, d := t.Date()
	if r.Kind == Monthly {
		m, d = m+1, 0
	}
	midnight := time.Date(y, m, d+1, 0, 0, 0, 0, time.UTC).Unix()
	for {
		_, offset := t.Zone()
		_, change := t.ZoneBounds()
		if end := max(midnight-int64(offset), t.Unix()); !change.After(t) || end < change.Unix() {
			return end * int64(time.Second)
		}
		t = change
	}
}

func (r *Rule) longestPeriod() time.Duration {
	if r.Kind == Monthly {
		return (31*24 + 1) * time.Hour
	}
	return longestDay
}
