package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice"
)

const nearlyFull = 0.9

// bindingLimit returns the limit that holds calls up the most, if any does.
func (r *report) bindingLimit() (limitReport, bool) {
	pressed := slices.DeleteFunc(slices.Clone(r.Limits), func(l limitReport) bool {
		return !r.backedUp(l) && r.refusedBy(l) == 0 && l.usableSpent() < nearlyFull
	})
	if len(pressed) == 0 {
		return limitReport{}, false
	}
	return slices.MaxFunc(pressed, func(a, b limitReport) int {
		return cmp.Or(
			cmp.Compare(r.heldBy(a), r.heldBy(b)),
			cmp.Compare(r.refusedBy(a), r.refusedBy(b)),
			cmp.Compare(a.usableSpent(), b.usableSpent()),
		)
	}), true
}

// backedUp tells a backlog from a call or two that merely wait for their turn.
func (r *report) backedUp(l limitReport) bool {
	// Over a second's worth. The rate of a limit on tokens or points is not one of calls.
	if float64(l.Waiting) > l.Learned || l.Waiting > 0 && l.Unit != "" {
		return true
	}
	scopes := r.Endpoints
	if l.ByAccount {
		scopes = r.Accounts
	}
	_, part := busiest(scopes, func(name string) bool { return l.ByAccount || l.draws(name) })
	return l.Waiting > 0 && l.Divided() && part*l.RecentRate >= nearlyFull*l.Learned
}

// heldBy counts the waiters that l holds up. A full rate that every call draws
// on holds up all of them, whichever limit each is due to clear last.
func (r *report) heldBy(l limitReport) int {
	if l.Fullness >= nearlyFull && !l.Calendar() && len(l.Endpoints) == 0 && l.Key == "" {
		return max(r.Waiting.total(), l.Waiting)
	}
	return l.Waiting
}

// usableSpent is the fraction gone of what calls other than Critical ones may use.
func (l limitReport) usableSpent() float64 { return l.Fullness / (1 - l.reserve) }

func (r *report) refusedBy(l limitReport) uint64 {
	return r.recentErrors(func(e errorReport) bool {
		return e.Limit == l.Name && (e.Reason == sluice.ReasonLimited || e.Reason == sluice.ReasonExhausted)
	})
}

func (r *report) explainBinding(l limitReport) finding {
	var signs []string
	if l.Fullness > 0 {
		signs = append(signs, percent(l.Fullness)+" used")
	}
	if held := r.heldBy(l); held > 0 {
		signs = append(signs, counted(held, "call")+" waiting")
	}
	refused := r.refusedBy(l)
	if refused > 0 {
		signs = append(signs, counted(refused, "call")+" refused recently")
	}
	f := finding{
		Urgent:  refused > 0,
		Problem: fmt.Sprintf("Limit %s binds: %s.", quoted(l.Label()), strings.Join(signs, ", ")),
	}
	if endpoint, part := busiest(r.Endpoints, l.draws); endpoint != "" && !l.ByAccount && len(l.Endpoints) != 1 {
		f.Problem += fmt.Sprintf(" Endpoint %s takes %s of its calls.", quoted(endpoint), percent(part))
	}
	if account, part := busiest(r.Accounts, func(string) bool { return true }); account != "" && l.ByAccount {
		f.Problem += fmt.Sprintf(" Account %s makes %s of all calls.", quoted(account), percent(part))
	}
	f.Remedy, f.Advice = r.remedyFor(l)
	return f
}

// remedyFor prefers the remedies that cost nothing.
func (r *report) remedyFor(l limitReport) (remedy, string) {
	if l.Slowed() {
		return slowDown, fmt.Sprintf("Throttles have lowered its rate from %s/s to %s/s. Check its Quota against the provider's.", number(l.Rate), number(l.Learned))
	}
	for _, c := range r.Caches {
		// A cache is named after its endpoint unless told otherwise.
		if c.MaxBatch == 1 && l.draws(c.Name) && 2*c.RecentLoads > r.RecentAdmitted {
			return batch, fmt.Sprintf("Cache %s makes most of the calls, one key at a time. Give it LoadMany, or a longer TTL.", quoted(c.Name))
		}
	}
	switch {
	case l.ByAccount:
		return spreadAccounts, "Each account has its own quota. Interleave the work of different accounts instead of doing one at a time."
	case l.Calendar():
		return buyVolume, "Ask the provider for more, or refresh less often. Pacing cannot stretch this quota."
	case r.Waiting.Background > r.Waiting.Normal+r.Waiting.Critical:
		return slowDown, "Most waiters are background calls, and urgent ones pass them. If that work runs late, schedule less of it."
	default:
		return buyVolume, "Demand has reached the quota. Ask the provider for more, or cache and batch to call less."
	}
}

func (l limitReport) draws(endpoint string) bool {
	return len(l.Endpoints) == 0 || slices.Contains(l.Endpoints, endpoint)
}

// busiest returns the name that spent most among those included, and its part of their sum.
func busiest(usage []usageReport, include func(name string) bool) (name string, part float64) {
	var top usageReport
	var sum uint64
	for _, u := range usage {
		if include(u.Name) {
			sum += u.Units
			if u.Units > top.Units {
				top = u
			}
		}
	}
	return top.Name, float64(top.Units) / float64(max(sum, 1))
}
