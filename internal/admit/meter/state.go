package meter

import "time"

// State is what a Meter must remember across a restart. Times are Unix
// nanoseconds. It is part of a stored format.
type State struct {
	// At is the latest time that was believed.
	At int64 `json:"at"`
	// End, Dated and Undated are a calendar's.
	End     int64 `json:"end,omitempty"`
	Dated   int64 `json:"dated,omitempty"`
	Undated int64 `json:"undated,omitempty"`
	// Level is a bucket's, and Charges are a window's.
	Level   float64       `json:"level,omitempty"`
	Charges []SavedCharge `json:"charges,omitempty"`
}

// A SavedCharge is a number of units that count for Left after State.At.
type SavedCharge struct {
	Left  time.Duration `json:"left"`
	Units int64         `json:"units"`
}

// Sound reports whether s, with unknown more units spent, could have come from Save.
func (s State) Sound(unknown int64) bool {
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
	return add(s.Dated) && add(s.Undated) && add(unknown)
}

// savedCharges bounds a record. Merged charges take the later expiry.
const savedCharges = 64

// Save returns the meter's state.
func (m *Meter) Save(now Now) State {
	if c := m.calendar; c != nil {
		c.used(now, m.rule)
		return State{At: c.believed, End: c.end, Dated: c.dated, Undated: c.undated}
	}
	s := State{At: now.Wall, Level: m.bucket.Level(now.Mono)}
	m.window.held(now.Mono)
	before, opened := m.window.expired, time.Duration(0)
	for i := range int(m.window.used) {
		c := m.window.at(i)
		if i == 0 || c.expiry-opened > m.rule.span/savedCharges {
			s.Charges, opened = append(s.Charges, SavedCharge{}), c.expiry
		}
		last := &s.Charges[len(s.Charges)-1]
		last.Left, last.Units, before = c.expiry-now.Mono, last.Units+c.total-before, c.total
	}
	return s
}

// Restore puts s into a new meter. Unknown is the number of units that may have
// been spent at any time since s was saved.
func (m *Meter) Restore(now Now, s State, unknown int64) {
	if c := m.calendar; c != nil {
		*c = calendar{dated: s.Dated, undated: s.Undated, end: s.End, believed: s.At}
		if s.At >= earliestTrueTime { // the limit may have been a monthly one then
			c.end = min(c.end, m.rule.periodEnd(s.At))
		}
		c.guess(now, m.rule)
		m.Charge(now, unknown)
		return
	}
	var down time.Duration
	if s.At >= earliestTrueTime && !doubtful(now.Wall, s.At) {
		down = time.Duration(max(0, now.Wall-s.At))
	}
	// The quota may have been far larger then, and its debt must not outlast the windows.
	unknown, s.Level = min(unknown, m.rule.Units), max(s.Level, -float64(m.rule.Units))
	m.bucket.LowerTo(now.Mono, s.Level+down.Seconds()*m.rule.Rate)
	for _, c := range s.Charges {
		if c.Left > down {
			m.window.add(now.Mono+min(c.Left-down, 2*m.rule.span), c.Units)
		}
	}
	if unknown > 0 {
		m.Charge(now, unknown)
	}
}
