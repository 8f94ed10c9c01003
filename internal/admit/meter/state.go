package meter

import (
	"math"
	"time"
)

// State is what a Meter must remember across a restart. Times are Unix
// nanoseconds. It is part of a stored format.
type State struct {
	// At is the latest time that was believed.
	At int64 `json:"at"`
	// These are a calendar's. What it has given away is in Dated, so that a reader who
	// knows nothing of gifts errs on the safe side.
	End      int64 `json:"end,omitempty"`
	Dated    int64 `json:"dated,omitempty"`
	Undated  int64 `json:"undated,omitempty"`
	Received int64 `json:"received,omitempty"`
	// Level is a bucket's, and Charges are a window's.
	Level   float64       `json:"level,omitempty"`
	Charges []SavedCharge `json:"charges,omitempty"`
}

// A SavedCharge is a number of units that count for Left after State.At.
type SavedCharge struct {
	Left  time.Duration `json:"left"`
	Units int64         `json:"units"`
}

// A Lease bounds what may have been spent after a State was saved. It is part of
// a stored format.
type Lease struct {
	// Units may have left at any one time.
	Units int64 `json:"lease"`
	// Pace is the number more that may have left in each second.
	Pace float64 `json:"pace,omitempty"`
	// Until, if not zero, is the time after which nothing left under the lease.
	Until int64 `json:"until,omitempty"`
}

// Sound reports whether s and its lease could have come from a meter.
func (s State) Sound(lease Lease) bool {
	var total int64
	add := func(units int64) bool {
		total += units
		return units >= 0 && total >= 0
	}
	for _, c := range s.Charges {
		if !add(c.Units) {
			return false
		}
	}
	return add(s.Dated) && add(s.Undated) && add(s.Received) && add(lease.Units) && lease.Pace >= 0 && lease.Until >= 0
}

// savedCharges bounds a record. Merged charges take the later expiry.
const savedCharges = 64

// Save returns the meter's state.
func (m *Meter) Save(now Now) State {
	if c := m.calendar; c != nil {
		c.used(now, m.rule)
		return State{At: c.believed, End: c.end, Dated: c.dated + max(0, -c.moved), Undated: c.undated, Received: max(0, c.moved)}
	}
	if m.replies != nil {
		m = m.blinded(now)
	}
	s := State{At: now.Wall, Level: m.bucket.Level(now.Mono)}
	m.window.held(now.Mono)
	var opened time.Duration
	for i := range int(m.window.used) {
		c := m.window.at(i)
		if i == 0 || c.expiry-opened > m.rule.span/savedCharges {
			s.Charges, opened = append(s.Charges, SavedCharge{}), c.expiry
		}
		last := &s.Charges[len(s.Charges)-1]
		last.Left, last.Units = c.expiry-now.Mono, last.Units+m.window.unitsAt(i)
	}
	return s
}

// Restore puts s into a new meter, and charges the lease as late as it may have
// been spent.
func (m *Meter) Restore(now Now, s State, lease Lease) {
	r := m.rule
	if c := m.calendar; c != nil {
		*c = calendar{dated: s.Dated, undated: s.Undated, moved: min(s.Received, MostHeld), end: s.End, believed: s.At}
		if s.At >= earliestTrueTime { // the limit may have been a monthly one then
			c.end = min(c.end, r.periodEnd(s.At))
		}
		c.guess(now, r)
		m.Charge(now, lease.Units)
		return
	}
	// The quota may have been far larger then, and its debt must not outlast the windows.
	lease.Units, s.Level = min(lease.Units, max(r.Units, r.Burst)), max(s.Level, -float64(r.Units))
	down, _ := since(now, s.At)
	m.bucket.LowerTo(now.Mono, s.Level+down.Seconds()*r.Rate)
	for _, c := range s.Charges {
		if c.Left > down {
			m.window.add(now.Mono, now.Mono+min(c.Left-down, 2*r.span), c.Units)
		}
	}
	switch {
	case lease.Until != 0:
		m.chargePaced(now, s, lease)
	case lease.Units > 0:
		m.Charge(now, lease.Units)
	}
}

// since is the time that has passed since a saved one. It is zero, and not known,
// if either clock cannot be believed.
func since(now Now, saved int64) (_ time.Duration, known bool) {
	if saved < earliestTrueTime || doubtful(now.Wall, saved) {
		return 0, false
	}
	return time.Duration(max(0, now.Wall-saved)), true
}

// LastSpent is the latest instant at which the lease may have been used.
func (l Lease) LastSpent(now Now) Now {
	quiet, _ := since(now, l.Until)
	return now.before(quiet)
}

func (n Now) before(d time.Duration) Now { return Now{Mono: n.Mono - d, Wall: n.Wall - int64(d)} }

// chargePaced assumes the worst of a timed lease: its units left at its last
// moment, and before that calls left at its full pace.
func (m *Meter) chargePaced(now Now, s State, lease Lease) {
	r, last := m.rule, lease.LastSpent(now)
	m.bucket.LowerTo(now.Mono, r.burst-float64(lease.Units)+(now.Mono-last.Mono).Seconds()*r.Rate)
	if !r.Kind.windowed() {
		return
	}
	ran, known := since(last, s.At)
	if !known || now.Wall < s.At {
		ran = r.span
	}
	spentWithin := func(d time.Duration) int64 {
		paced := lease.Pace * (min(d, ran) + Lateness).Seconds()
		return lease.Units + min(int64(min(paced, 1<<62)), max(0, r.Units-lease.Units))
	}
	step := r.span/savedCharges + 1
	for ago := step * (savedCharges - 1); ago >= 0; ago -= step {
		units := spentWithin(ago + step)
		if ago > 0 {
			units -= spentWithin(ago)
		}
		if expiry := r.expiry(last.before(ago)); units > 0 && expiry > now.Mono {
			m.window.add(now.Mono, expiry, units)
		}
	}
}

// Depth is the most that can leave at once, unless one call costs more.
func (r *Rule) Depth() int64 { return int64(min(r.burst, 1<<62)) }

// Half is half of what a meter may have outstanding: of its window, or for a
// bucket, of its burst.
func (r *Rule) Half() int64 {
	if r.Kind.windowed() {
		return r.count - r.count/2
	}
	return r.Depth() - r.Depth()/2
}

// Outstanding is the number of units that still count against a paced meter.
func (m *Meter) Outstanding(now Now) int64 {
	held := m.held(now)
	if m.rule.Kind.windowed() {
		return held
	}
	return held + int64(math.Ceil(min(m.rule.burst-m.bucket.Level(now.Mono)-1e-9, 1<<62)))
}

// Assume makes a paced meter count at least that many units as outstanding at the
// instant then.
func (m *Meter) Assume(now, then Now, units int64) {
	r := m.rule
	m.bucket.LowerTo(now.Mono, max(0, r.burst-float64(units))+(now.Mono-then.Mono).Seconds()*r.Rate)
	if expiry := r.expiry(then); r.Kind.windowed() && expiry > now.Mono {
		m.window.holdAtLeast(now.Mono, expiry, min(units, r.Units))
	}
}
