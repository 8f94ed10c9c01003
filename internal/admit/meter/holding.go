package meter

// MostHeld is where the units that instances hold and give saturate, so that sums cannot overflow.
const MostHeld = 1 << 60

// Holding returns r for an instance that holds that many units of the period that closes
// at end, in place of its share, and nothing of any other period. It returns r itself if
// that is no change.
func (r *Rule) Holding(units, end int64) *Rule {
	if r.held && r.count == units && r.heldEnd == end {
		return r
	}
	held := *r
	held.held, held.count, held.heldEnd, held.MaxCost = true, units, end, r.Units
	return &held
}

// base is what the rule allows in a calendar's period, which must be up to date.
func (m *Meter) base() int64 {
	if m.rule.held && m.rule.heldEnd != m.calendar.end {
		return 0
	}
	return m.rule.count
}

// Period returns the wall time at which a calendar's period closes, and whether the clock is
// sure to be within it.
func (m *Meter) Period(now Now) (end int64, sure bool) {
	m.calendar.used(now, m.rule)
	return m.calendar.end, m.calendar.sure(now)
}

// JoinPeriod puts a new calendar in the period of one that is never charged. That is not
// the period that its rule would give if the Location has changed.
func (m *Meter) JoinPeriod(now Now, of *Meter) {
	of.Period(now)
	*m.calendar = *of.calendar
}

// Held is all that a calendar may spend in its period, what it has spent included.
func (m *Meter) Held(now Now) int64 { return m.Moved(now) + m.base() }

// Moved is the units that a calendar has been given in its period, less those that it gave.
func (m *Meter) Moved(now Now) int64 {
	m.calendar.used(now, m.rule)
	return m.calendar.moved
}

// Move adds to what a calendar holds of its period, or takes away if units is negative.
func (m *Meter) Move(now Now, units int64) {
	m.calendar.moved = max(-MostHeld, min(m.Moved(now)+units, MostHeld))
}

// Spendable is what is left of a calendar's period. It is negative if the calendar is in
// debt or, for a call that is not critical, has drawn on its reserve.
func (m *Meter) Spendable(now Now, critical bool) int64 {
	left := m.Held(now) - m.Used(now)
	if !critical {
		left -= int64(m.rule.Reserve*float64(m.base()) + 0.5)
	}
	return left
}
