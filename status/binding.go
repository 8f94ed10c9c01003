package status

import (
	"fmt"
	"slices"
)

const nearlyFull = 0.9

func (r *report) limitFindings() (found []finding) {
	for i := range r.Limits {
		switch l := &r.Limits[i]; {
		case l.Calendar():
			found = append(found, r.quotaFindings(l)...)
		case r.binds(l) && !r.throttled(*l) && !r.pacesBacklog(l):
			found = append(found, r.explainBinding(l))
		}
	}
	return found
}

// binds tells a limit that is full from one at which calls merely wait for their turn.
func (r *report) binds(l *limitReport) bool {
	spent := l.facts.Spenders.Total
	switch {
	case l.Divided():
		spent = 0
		if full := l.fullScope(); full != (scope{}) {
			spent = unitsOf(l.facts.Spenders, full)
		}
	case l.busy(r.span):
		return true
	case l.Per > 0 && l.Unit == "" && float64(l.Waiting) > max(l.Learned*r.pooled(l), fewCalls): // over a second's worth
		return true
	}
	return l.standing() || l.Per > 0 && l.Held > 0 && float64(spent) >= max(nearlyFull*l.Learned*r.pooled(l)*r.span.Seconds(), fewCalls)
}

// pacesBacklog reports whether l does no more than pace a queue, whose own finding says so.
func (r *report) pacesBacklog(l *limitReport) bool {
	return l.Waiting <= fewCalls && l.RecentRefusals.Total() == 0 &&
		slices.ContainsFunc(r.Queues, func(q queueReport) bool { return q.Limit == l.Name && q.backlogged() })
}

// pooled is the number of shares that this instance can draw on.
func (r *report) pooled(l *limitReport) float64 {
	if l.Borrowed > 0 {
		return float64(r.Fleet.Divisor)
	}
	return 1
}

// divides reports whether each name on the axis has a quota of its own.
func (l *limitReport) divides(a axis) bool {
	return a == byAccount && l.ByAccount || a == byEndpoint && l.ByEndpoint
}

// fullScope names the account, endpoint or pair whose own quota holds it up, if one stands out.
func (l *limitReport) fullScope() (s scope) {
	heldUp, _ := l.heldUp()
	if part, ok := byEndpoint.standout(heldUp); ok && l.ByEndpoint {
		s.Endpoint = part.Name
	}
	if part, ok := byAccount.standout(heldUp); ok && l.ByAccount {
		s.Account = part.Name
	}
	return s
}

func (r *report) explainBinding(l *limitReport) finding {
	f := l.finding(kindLimit, l.Label(), "Limit "+quoted(l.Label())+" binds")
	f.Remedy, f.Advice = r.remedyFor(l)
	if !l.Divided() {
		l.blameBoth(&f, r.span)
		return f
	}
	// Whoever spends most may have room to spare. The one that is held up is the one that is full.
	heldUp, noun := l.heldUp()
	for _, a := range [...]axis{byAccount, byEndpoint} {
		switch part, ok := a.standout(heldUp); {
		case ok && part.Name == "" && l.divides(a):
			f.Who += fmt.Sprintf(" Calls that name no %s share one quota.", a)
		case ok:
			f.name(part, noun)
		case l.divides(a):
			f.Who += fmt.Sprintf(" No one %s stands out.", a)
		}
	}
	return f
}

// remedyFor prefers the remedies that cost nothing.
func (r *report) remedyFor(l *limitReport) (remedy, string) {
	for _, c := range r.Caches {
		// A cache is named after its endpoint unless told otherwise.
		if c.MaxBatch == 1 && l.draws(c.Name) && 2*c.RecentLoads > r.RecentAdmitted && !l.floodedBesides(c.Name) {
			return batch, fmt.Sprintf("Cache %s makes most of the calls, one key at a time. Give it LoadMany, or a longer TTL.", quoted(c.Name))
		}
	}
	switch {
	case l.ByAccount:
		return spreadAccounts, "Each account has its own quota. Interleave the work of different accounts instead of doing one at a time."
	case l.mostlyBackground():
		return slowDown, "It holds up mostly background calls, and urgent ones pass them. If that work runs late, schedule less of it."
	case r.Fleet.Divisor > 1 && l.Borrowed == 0 && !l.Concurrent():
		return buyVolume, "Demand has reached this instance's share. If other instances have room, set Borrow. If not, ask the provider for more."
	}
	return buyVolume, "Demand has reached the quota. Ask the provider for more, or cache and batch to call less."
}

// floodedBesides reports whether l has only just filled, and not with calls of that endpoint.
func (l *limitReport) floodedBesides(endpoint string) bool {
	part, ok := byEndpoint.standout(l.facts.Waiters)
	return ok && part.Name != endpoint && l.facts.Held > 0 && l.facts.Held < shortestSpan/2
}
