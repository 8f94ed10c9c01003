package meter

import "time"

// A provider counts a call at some instant between our sending it and our reading the reply.
// So under a rule that is ByReply, a call counts in full while it is out, and from its
// reply on as if it had only just left. One that the network held up then delays the next
// by as much, and a fast network needs almost no headroom.
//
// A charge with no reply to count from is blind, and keeps the rule's fixed headroom. So
// do all of them while replies are too slow to do better.
const (
	// DefaultUtilization leaves the fixed headroom.
	DefaultUtilization = 0.8
	// leastPatience is how long a call can be held up on its way out, and still be waited for.
	leastPatience = 5 * time.Second
	// Our clock and the provider's are taken to agree within this part of a Fixed window, or mostSkew.
	skewsPerWindow, mostSkew = 20, time.Second
)

// replies is what a meter holds beside its blind charges.
type replies struct {
	trips *RoundTrips
	// out is the units of the calls that await their replies, which are listed in order.
	out            int64
	oldest, newest *flight
	// answered logs a window's calls by reply + Per. The credit is taken off as it is read,
	// and it has been read up to forgotten.
	answered  window
	forgotten time.Duration
	// blindUntil, if not zero, is how long the pace keeps the fixed headroom.
	blindUntil time.Duration
	lag        lag
}

// A flight is the part of an Estimate that follows a call to its reply.
type flight struct {
	isOut        bool
	units        int64
	sent         time.Duration
	older, newer *flight
	// Once it has landed, it is in log under expiry, unless the meter is a bucket.
	log    *window
	expiry time.Duration
	owner  *Estimate
}

func (r *Rule) patience() time.Duration { return max(leastPatience, r.span-r.Per) }

// followReplies begins, changes or ends the counting by replies, once m has its new rule.
func (m *Meter) followReplies(now Now, old *Rule) {
	a, r := m.replies, m.rule
	switch {
	case a == nil:
		m.replies = &replies{trips: r.Trips}
		if r.Trips == nil {
			m.replies.trips = new(RoundTrips)
		}
	case r.ByReply:
		a.answered.postpone(r.Per - old.Per)
		if a.blindUntil != 0 {
			m.bucket.Tune(now.Mono, r.Rate*r.Utilization, r.burst)
		}
	default:
		a.answered.postpone(r.span - old.Per) // with the headroom, which a later rule may take off again
		for a.oldest != nil {
			m.land(now, a.oldest, false)
		}
		m.window, m.replies = m.window.merged(&a.answered, now.Mono), nil
	}
}

// Trips returns what m knows of replies, or nil if it does not count by them.
func (m *Meter) Trips() *RoundTrips {
	if m.replies == nil {
		return nil
	}
	return m.replies.trips
}

// CountsByReply reports whether a call that will have a reply should be launched, and not charged.
func (m *Meter) CountsByReply() bool {
	return m.replies != nil && m.replies.trips.reach(m.rule) >= m.rule.Utilization
}

// Launch charges a call that leaves now, until Land. Open must follow.
func (m *Meter) Launch(now Now, e *Estimate, cost int64) {
	a, f := m.replies, &e.flight
	if *f = (flight{isOut: true, units: cost, sent: now.Mono, older: a.newest, owner: e}); f.older != nil {
		f.older.newer = f
	} else {
		a.oldest = f
	}
	a.newest, a.out = f, a.out+cost
	m.gain(now.Mono, cost)
	if m.rule.Kind.windowed() {
		m.bucket.Take(now.Mono, float64(cost))
	}
}

// Land says that the call of e, which left at sent, has its reply or will have none.
// It is for blind charges too, whose replies show when to count by them again.
func (m *Meter) Land(now Now, e *Estimate, sent time.Duration, replied bool) {
	if m.replies == nil {
		return
	}
	m.catchUp(now)
	m.replies.trips.add(now.Mono, now.Mono-sent, replied, m.rule)
	if e.flight.isOut {
		m.land(now, &e.flight, replied)
	}
}

// Weigh notes what a call was estimated at, and what it came to.
func (m *Meter) Weigh(estimate, actual int64) {
	if m.replies != nil {
		m.replies.trips.weigh(estimate, actual)
	}
}

func (m *Meter) land(now Now, f *flight, replied bool) {
	a, r := m.replies, m.rule
	a.unlist(f)
	switch {
	case r.Kind == Bucketed:
		at := now.Mono
		if replied {
			at -= a.trips.credit
		}
		m.Close(f.owner) // only from here on can the bucket overflow for want of these units
		m.bucket.Take(max(at, m.bucket.at), float64(f.units))
		if m.Open(f.owner); !replied {
			m.goBlind(m.bucket.at, m.bucket.at, f.units)
		}
		return
	case !replied: // it may be on its way still
		f.log, f.expiry = &m.window, r.expiry(now.before(min(now.Mono-f.sent, r.span-r.Per)))
	case r.Kind == Fixed && r.lastWindowEnd(now) < now.Mono+r.Per-a.trips.credit:
		f.log, f.expiry = &m.window, r.lastWindowEnd(now)
	default:
		f.log, f.expiry = &a.answered, r.rounded(now.Mono+r.Per)
	}
	f.log.add(now.Mono, f.expiry, f.units)
}

func (a *replies) unlist(f *flight) {
	if f.older != nil {
		f.older.newer = f.newer
	} else {
		a.oldest = f.newer
	}
	if f.newer != nil {
		f.newer.older = f.older
	} else {
		a.newest = f.older
	}
	f.isOut, f.older, f.newer, a.out = false, nil, nil, a.out-f.units
}

// lastWindowEnd is when the provider's window of this instant is sure to be over.
func (r *Rule) lastWindowEnd(now Now) time.Duration {
	skew := min(r.Per/skewsPerWindow, mostSkew)
	return r.windowEnd(now, skew) + skew
}

// catchUp does what time alone brings about.
func (m *Meter) catchUp(now Now) {
	a, r := m.replies, m.rule
	for a.oldest != nil && now.Mono-a.oldest.sent >= r.patience() {
		m.land(now.before(now.Mono-a.oldest.sent-r.patience()), a.oldest, false)
	}
	if a.blindUntil != 0 && now.Mono >= a.blindUntil {
		m.bucket.Tune(max(a.blindUntil, m.bucket.at), r.Rate, r.burst)
		a.blindUntil = 0
	}
	m.countLag(now.Mono)
	a.forgotten = max(a.forgotten, now.Mono+a.trips.credit)
	a.answered.held(a.forgotten)
}

// goBlind slows the pace until the bucket has made up for units that it has just given, for the instant then.
func (m *Meter) goBlind(now, then time.Duration, units int64) {
	a, r := m.replies, m.rule
	rate := r.Rate * r.Utilization
	m.bucket.Tune(now, rate, r.burst)
	fullAt := now + Seconds((r.burst-m.bucket.level)/rate)
	// A little longer, or a late timer would find that it had filled at the full rate.
	a.blindUntil = min(max(a.blindUntil-Lateness, then)+Seconds(float64(units)/rate), fullAt) + Lateness
}

// NeedsReply reports whether cost cannot be charged until some call that is out has landed.
// Then ReadyAt is only the time to ask again.
func (m *Meter) NeedsReply(now Now, cost int64) bool {
	a, r := m.replies, m.rule
	if a == nil {
		return false
	}
	if m.catchUp(now); r.Kind == Bucketed {
		return a.out > 0 && a.out+cost > r.Depth()
	}
	return a.out+cost > r.count
}

func (m *Meter) readyByReplies(now Now, cost, ahead int64) time.Duration {
	a, needsReply := m.replies, m.NeedsReply(now, cost+min(ahead, 0))
	if m.rule.Kind.windowed() {
		return max(m.bucket.ReadyAt(now.Mono, cost, ahead), m.roomAt(now, cost, ahead))
	}
	at := m.bucket.ReadyAt(now.Mono, cost, ahead+a.out)
	if needsReply { // which will wake the waiters, so they need look only for its lapse
		at = max(at, now.Mono+Lateness+(now.Mono-a.oldest.sent)/8)
	}
	return at
}

// roomByReplies is window.roomAt over both logs and the calls that are out.
func (m *Meter) roomByReplies(now Now, units int64) time.Duration {
	a, r := m.replies, m.rule
	credit, excess := a.trips.credit, m.held(now)+units-r.count
	switch {
	case excess <= 0:
		return now.Mono
	case a.out+units <= r.count:
		return min(m.window.freesWith(&a.answered, credit, excess), a.answered.freesWith(&m.window, -credit, excess)-credit)
	case r.Kind == Fixed:
		return min(r.lastWindowEnd(now), now.Mono+r.Per-min(credit, r.Per-1))
	}
	return now.Mono + r.Per - min(credit, r.Per-1)
}

// amendFlight is the part of Amend that differs for a call that was launched. It reports whether that is all.
func (m *Meter) amendFlight(now Now, f *flight, more int64) (done bool) {
	a := m.replies
	if f.isOut {
		f.units, a.out = f.units+more, a.out+more
		return m.rule.Kind == Bucketed
	}
	if f.log == &m.window && f.expiry > now.Mono || f.log == &a.answered && f.expiry > a.forgotten {
		f.log.amend(f.expiry, more)
	}
	return false
}

// blinded returns a meter to be saved in m's stead, with every charge of m as a blind one.
func (m *Meter) blinded(now Now) *Meter {
	a, r := m.replies, m.rule
	m.catchUp(now)
	blind := &Meter{rule: r, bucket: m.bucket, window: m.window.merged(&a.answered, now.Mono)}
	if blind.bucket.newest = nil; r.Kind == Bucketed {
		blind.bucket.Take(now.Mono, float64(a.out))
	} else if a.out > 0 {
		blind.window.add(now.Mono, r.expiry(now), a.out)
	}
	return blind
}
