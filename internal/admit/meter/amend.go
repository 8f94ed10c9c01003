package meter

// Amend changes to actual a charge that was made at the instant then, under the
// rule still being followed. The difference belongs to the window or period that
// was charged, so once that is over only the pace still feels a top-up.
func (m *Meter) Amend(now, then Now, charged, actual int64) {
	r := m.rule
	if c := m.calendar; c != nil {
		if c.used(now, r); r.periodEnd(then.Wall) == c.end {
			c.dated = max(0, c.dated+actual-charged)
		}
		return
	}
	if actual > charged {
		m.bucket.Take(now.Mono, float64(actual-charged))
	} else {
		m.bucket.Refund(then.Mono, float64(charged), float64(charged-actual))
	}
	if expiry := r.expiry(then); r.Kind.windowed() && expiry > now.Mono {
		m.window.amend(expiry, actual-charged)
	}
}
