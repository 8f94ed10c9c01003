package meter

// Amend changes to actual a charge that was made at the instant then, under the
// rule still being followed. The difference belongs to the window or period that
// was charged, so once that is over only the pace still feels a top-up. E is nil
// for a charge that was not opened as an estimate.
func (m *Meter) Amend(now, then Now, e *Estimate, charged, actual int64) {
	r, more := m.rule, actual-charged
	if c := m.calendar; c != nil {
		switch c.used(now, r); {
		case r.periodEnd(then.Wall) == c.end:
			c.dated = max(0, c.dated+more)
		case more > 0 && !c.sure(now):
			c.undated += more
		}
		return
	}
	if m.replies != nil {
		m.catchUp(now)
		m.gain(now.Mono, more)
	}
	launched := m.replies != nil && e != nil && e.flight.owner != nil
	if launched && m.amendFlight(now, &e.flight, more) {
		return
	}
	switch {
	case more > 0 && r.Kind.windowed(): // the provider forgets it after one window, however large
		m.bucket.Take(now.Mono, float64(min(more, r.count)))
	case more > 0:
		m.bucket.Take(now.Mono, float64(more))
	case e != nil:
		m.bucket.refundEstimate(now.Mono, e, float64(-more))
	default:
		m.bucket.Refund(then.Mono, float64(charged), float64(-more))
	}
	if expiry := r.expiry(then); r.Kind.windowed() && expiry > now.Mono && !launched {
		m.window.amend(expiry, more)
	}
}
