package meter

import "time"

// A Meter holds what one scope has spent. The zero Meter must follow a rule
// before use, and its rules must all be of one Kind.
type Meter struct {
	rule     *Rule
	bucket   Bucket
	window   window
	calendar *calendar
	replies  *replies // nil unless the rule is ByReply
}

// Rule is the rule being followed.
func (m *Meter) Rule() *Rule { return m.rule }

// Follow changes the rule, and forgets nothing that was spent.
func (m *Meter) Follow(now Now, r *Rule) {
	if m.replies != nil {
		m.catchUp(now)
	}
	old := m.rule
	m.rule = r
	if r.Kind.Calendar() && m.calendar == nil {
		m.calendar = &calendar{}
	}
	if !r.Kind.Paced() {
		return
	}
	m.bucket.Tune(now.Mono, r.Rate, r.burst)
	if r.EmptyAt != 0 && (old == nil || old.EmptyAt != r.EmptyAt) {
		m.bucket.LowerTo(now.Mono, (now.Mono-r.EmptyAt).Seconds()*r.Rate)
	}
	if old != nil && (r.Kind == Sliding || r.span > old.span) {
		m.window.postpone(r.span - old.span)
	}
	if r.ByReply || m.replies != nil {
		m.followReplies(now, old)
	}
}

// ReadyAt is when cost can be charged, if ahead is charged first. The cost must
// be at most the rule's MaxCost, and ahead is negative for a refund. A calendar is
// always ready: see Exhausted.
func (m *Meter) ReadyAt(now Now, cost, ahead int64) time.Duration {
	r := m.rule
	if m.calendar != nil {
		return now.Mono
	}
	if m.replies != nil {
		return m.readyByReplies(now, cost, ahead)
	}
	at := now.Mono
	if !m.bucket.holds(at, cost, ahead) { // the compiler inlines this, and not ReadyAt
		at = m.bucket.ReadyAt(at, cost, ahead)
	}
	if r.Kind.windowed() && !m.window.holds(cost+ahead, r.count) {
		at = max(at, m.roomAt(now, cost, ahead))
	}
	if r.turns.cycle > 0 {
		at = r.turns.next(now, at)
	}
	return at
}

func (m *Meter) roomAt(now Now, cost, ahead int64) time.Duration {
	r, units := m.rule, cost+ahead
	if units <= r.count {
		return m.fitsAt(now, units)
	}
	windows, each := (units-1)/r.count, r.span
	if r.Kind == Fixed { // the first may be about to end
		return max(m.fitsAt(now, cost), now.Mono+Seconds(float64(windows-1)*r.Per.Seconds()))
	}
	if r.ByReply {
		each = r.Per
	}
	return m.fitsAt(now, units-windows*r.count) + Seconds(float64(windows)*each.Seconds())
}

// fitsAt is when one window has room for that many units.
func (m *Meter) fitsAt(now Now, units int64) time.Duration {
	if m.replies != nil {
		return m.roomByReplies(now, units)
	}
	return m.window.roomAt(now.Mono, units, m.rule.count)
}

// held is the number of units that count in a window, or that a bucket has yet to be charged.
func (m *Meter) held(now Now) int64 {
	a := m.replies
	if a == nil {
		return m.window.held(now.Mono)
	}
	m.catchUp(now)
	return m.window.held(now.Mono) + a.answered.held(a.forgotten) + a.out
}

// Exhausted reports whether a calendar has no room for cost, and when it resets.
func (m *Meter) Exhausted(now Now, cost int64, critical bool) (reset time.Duration, exhausted bool) {
	if m.calendar == nil || cost <= m.Spendable(now, critical) {
		return 0, false
	}
	return m.calendar.resetAt(now), true
}

// Charge records a call that leaves now.
func (m *Meter) Charge(now Now, cost int64) {
	if m.calendar != nil {
		m.calendar.used(now, m.rule)
		m.calendar.add(now, cost)
		return
	}
	m.bucket.Take(now.Mono, float64(cost))
	if m.rule.Kind.windowed() {
		m.window.add(now.Mono, m.rule.expiry(now), cost)
	}
	if m.replies != nil {
		m.goBlind(now.Mono, now.Mono, cost)
		m.gain(now.Mono, cost)
	}
}

// Expect tells the meter that a timer is set for due. To stagger, a ranked instance
// also drops back to its own phase of the pace at the start of a run of waits, so
// that the fleet does not send in step.
func (m *Meter) Expect(now Now, due time.Duration, stagger bool) {
	r := m.rule
	if r.Kind == Bucketed && m.CountsByReply() && m.replies.blindUntil == 0 { // there is no headroom to leave early in
		return
	}
	if m.calendar != nil || !m.bucket.Forgive(now.Mono, due) || !stagger || r.Rank == 0 || r.Size == 1 || r.turns.cycle > 0 {
		return
	}
	next := m.bucket.ReadyAt(now.Mono, 1, 0)
	if interval := Seconds(1 / r.Rate); next > now.Mono && interval > Lateness {
		phase := interval / time.Duration(r.Size) * time.Duration(r.Rank-1)
		shift := untilPhase(now.Wall+int64(next-now.Mono), interval, phase)
		m.bucket.Take(now.Mono, shift.Seconds()*r.Rate)
		m.bucket.Forgive(now.Mono, due+shift)
	}
}

// Room reports the units that could leave at once, and when the meter will be
// as good as new.
func (m *Meter) Room(now Now) (units int64, wholeAt time.Duration) {
	r := m.rule
	if m.calendar != nil {
		return max(0, m.Spendable(now, true)), m.calendar.resetAt(now)
	}
	held := m.held(now)
	units, wholeAt = int64(max(0, min(m.bucket.Level(now.Mono)+1e-9, r.burst))), m.window.emptyAt(now.Mono)
	if !r.Kind.windowed() {
		return max(0, units-held), m.bucket.ReadyAt(now.Mono, r.Depth(), held)
	}
	if m.replies != nil {
		wholeAt = m.roomByReplies(now, r.count)
	}
	return min(units, max(0, r.count-held)), max(m.bucket.ReadyAt(now.Mono, r.Depth(), 0), wholeAt)
}

// Used is the number of units that count in a calendar's period.
func (m *Meter) Used(now Now) int64 { return m.calendar.used(now, m.rule) }

// IdleAt is the instant from which a new meter would do as well, unless this one
// is charged again.
func (m *Meter) IdleAt(now Now) time.Duration {
	_, wholeAt := m.Room(now)
	switch {
	case m.calendar == nil:
		return wholeAt
	case m.Used(now) == 0 && m.calendar.moved == 0:
		return now.Mono
	}
	return max(wholeAt, now.Mono+1) // the reset is overdue while the clock is in doubt
}

// Bulky reports whether the meter's log has grown, so that Trim may free memory.
func (m *Meter) Bulky() bool {
	return len(m.window.ring) > 1 || m.replies != nil && len(m.replies.answered.ring) > 1
}

// Trim frees the log if nothing in it still counts.
func (m *Meter) Trim(now Now) {
	if m.held(now) > 0 {
		return
	}
	if m.window = (window{}); m.replies != nil {
		m.replies.answered = window{}
	}
}
