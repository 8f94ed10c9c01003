package status

import (
	"fmt"

	"github.com/sluice/sluice"
)

func (r *report) limitFindings() (found []finding) {
	for i := range r.Limits {
		switch l := &r.Limits[i]; {
		case l.Calendar():
			found = append(found, r.quotaFindings(l)...)
		case r.binds(l) && !r.throttled(*l) && !r.pacesBacklog(l.Name, &l.pressureReport):
			found = append(found, r.explainBinding(l))
		}
	}
	return found
}

// binds tells a limit that is full from one at which calls merely wait for their turn.
func (r *report) binds(l *limitReport) bool {
	if l.Divided() {
		return l.standing()
	}
	secondsWorth := l.Learned
	if l.Borrowed > 0 {
		secondsWorth *= float64(r.Fleet.Divisor)
	}
	return l.busy(r.span) || l.Per > 0 && l.Unit == "" && float64(l.Waiting) > max(secondsWorth, fewCalls)
}

// divides reports whether each name on the axis has a quota of its own.
func (l *limitReport) divides(a axis) bool {
	return a == byAccount && l.ByAccount || a == byEndpoint && l.ByEndpoint
}

func (r *report) explainBinding(l *limitReport) finding {
	f := l.finding(kindLimit, l.Label(), "Limit "+quoted(l.Label())+" binds")
	if l.Divided() {
		l.blameScope(&f)
	} else {
		l.blameBoth(&f, r.span)
	}
	f.Remedy, f.Advice = r.remedyFor(l, f.Endpoint)
	return f
}

// blameScope names who is held up by a quota of its own. Whoever spends most may have room to spare.
func (l *limitReport) blameScope(f *finding) {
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
}

// remedyFor prefers the remedies that cost nothing.
func (r *report) remedyFor(l *limitReport, endpoint string) (remedy, string) {
	fillsIt := !l.Divided() && 2*unitsOf(l.facts.Spenders, scope{Endpoint: endpoint}) > l.facts.Spenders.Total
	for _, c := range r.Caches {
		// A cache is named after its endpoint unless told otherwise.
		if c.MaxBatch == 1 && 2*c.RecentLoads > r.RecentAdmitted && (c.Name == endpoint || fillsIt && l.draws(c.Name)) {
			return batch, fmt.Sprintf("Cache %s makes most of the calls, one key at a time. Give it LoadMany, or a longer TTL.", quoted(c.Name))
		}
	}
	switch {
	case r.tooBunched(l):
		return checkSetup, "Its quota has room, but calls come closer together than its pace. Raise Burst if the provider allows that, or let them wait longer."
	case l.ByAccount:
		return spreadAccounts, "Each account has its own quota. Interleave the work of different accounts instead of doing one at a time."
	case l.mostlyBackground():
		return slowDown, "It holds up mostly background calls, and urgent ones pass them. If that work runs late, schedule less of it."
	case r.Fleet.Divisor > 1 && l.Borrowed == 0 && !l.Concurrent():
		return buyVolume, "Demand has reached this instance's share. Ask the provider for more, unless other instances have room for it to Borrow."
	}
	return buyVolume, "Demand has reached the quota. Ask the provider for more, or cache and batch to call less."
}

// tooBunched reports whether l holds calls up for want of Burst, and not of quota.
func (r *report) tooBunched(l *limitReport) bool {
	const little = 0.4
	if l.Per == 0 || l.Divided() {
		return false
	}
	if l.InWindow > 0 && l.kind != sluice.Bucket {
		return l.InUse() < little
	}
	used := float64(l.facts.Spenders.Total) / r.span.Seconds() / l.Learned
	return l.Unit == "" && max(used, l.Fullness) < little && l.facts.Held < r.span/10 && l.Waiting <= fewCalls
}
