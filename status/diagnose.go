package status

import (
	"fmt"
	"slices"

	"github.com/sluice/sluice"
)

// A finding is something that holds calls up, and what to do about it. It is
// urgent if calls are failing, and not merely waiting.
type finding struct {
	Urgent  bool   `json:"urgent"`
	Problem string `json:"problem"`
	Remedy  remedy `json:"remedy"`
	Advice  string `json:"advice"`
}

type remedy string

const (
	slowDown       remedy = "slow_down"
	batch          remedy = "batch"
	spreadAccounts remedy = "spread_accounts"
	buyVolume      remedy = "buy_volume"
	fixPermission  remedy = "fix_permission"
	wait           remedy = "wait"
	checkSetup     remedy = "check_setup"
	reviewJobs     remedy = "review_jobs"
)

func (r remedy) String() string {
	return map[remedy]string{
		slowDown: "Slow down", batch: "Batch", spreadAccounts: "Spread accounts", buyVolume: "Buy volume",
		fixPermission: "Fix a permission", wait: "Wait", checkSetup: "Check the set-up", reviewJobs: "Review the jobs",
	}[r]
}

// diagnose names the limit that binds, if one does, and lists the findings, urgent ones first.
func diagnose(r *report) (binding string, found []finding) {
	if l, ok := r.bindingLimit(); ok {
		binding, found = l.Label(), []finding{r.explainBinding(l)}
	}
	found = slices.Concat(found, r.outageFindings(), r.pushbackFindings(), r.permissionFindings(), r.ownFindings(), r.queueFindings())
	others := slices.DeleteFunc(slices.Clone(found), func(f finding) bool { return f.Urgent })
	urgent := slices.DeleteFunc(found, func(f finding) bool { return !f.Urgent })
	return binding, append(urgent, others...)
}

func (r *report) recentErrors(match func(errorReport) bool) (n uint64) {
	for _, e := range r.Errors {
		if match(e) {
			n += e.Recent
		}
	}
	return n
}

func (r *report) recent(reason sluice.Reason) uint64 {
	return r.recentErrors(func(e errorReport) bool { return e.Reason == reason })
}

// firstOf names a scope or two of several, so that a wide outage makes one finding.
func firstOf(scopes []scope) string {
	switch len(scopes) {
	case 1:
		return scopes[0].String()
	case 2:
		return fmt.Sprintf("%v and %v", scopes[0], scopes[1])
	}
	return fmt.Sprintf("%v and %d more", scopes[0], len(scopes)-1)
}

// refusing tells a breaker that turns calls away from one that only awaits a
// probe, as that of an endpoint no longer called does for good.
func (b breakerReport) refusing() bool { return b.State == sluice.BreakerOpen || b.RetryAfter > 0 }

func (r *report) outageFindings() []finding {
	var open []scope
	for _, b := range r.Breakers {
		if b.refusing() && !b.Throttled {
			open = append(open, b.scope)
		}
	}
	const advice = "More quota will not help. Caches with StaleFor answer from what they hold."
	if open != nil {
		return []finding{{true, "The provider is failing: the breaker is open for " + firstOf(open) + ".",
			wait, "Calls resume when a probe succeeds. " + advice}}
	}
	if n := r.recent(sluice.ReasonFailed); n > 0 {
		return []finding{{false, counted(n, "call") + " failed at the provider recently.", wait, advice}}
	}
	return nil
}

func (r *report) pushbackFindings() (found []finding) {
	var exhausted, throttled []scope
	for _, p := range r.Pauses {
		if p.Exhausted {
			exhausted = append(exhausted, p.scope)
		} else {
			throttled = append(throttled, p.scope)
		}
	}
	for _, b := range r.Breakers {
		if b.refusing() && b.Throttled && !slices.Contains(throttled, b.scope) {
			throttled = append(throttled, b.scope)
		}
	}
	if exhausted != nil {
		found = append(found, finding{true, "The provider reports its quota spent for " + firstOf(exhausted) + ".",
			buyVolume, "Calls are refused until the reset. A Daily limit with a Reserve would keep some for critical calls."})
	}
	if r.RecentThrottles == 0 && throttled == nil {
		return found
	}
	f := finding{
		Urgent: r.recent(sluice.ReasonThrottled) > 0, Remedy: slowDown,
		Problem: "The provider throttled " + counted(r.RecentThrottles, "call") + " recently.",
		Advice:  "Check the limits against the provider's, count every instance and program that shares the quota, or lower Utilization.",
	}
	if throttled != nil {
		f.Problem += " Calls are held back for " + firstOf(throttled) + "."
	}
	return append(found, f)
}

func (r *report) permissionFindings() (found []finding) {
	var revoked []scope
	for _, k := range r.Keys {
		if k.Revoked {
			revoked = append(revoked, scope{Key: k.Name})
		}
	}
	if revoked != nil {
		found = append(found, finding{len(revoked) == len(r.Keys), "The provider refuses " + firstOf(revoked) + ".",
			fixPermission, "Renew or remove what was revoked. Calls use the other keys, if any are left."})
	}
	if n := r.recent(sluice.ReasonUnauthorized); n > 0 {
		found = append(found, finding{true, counted(n, "call") + " had an expired or revoked token recently.",
			fixPermission, "Renew the token. These calls spend quota, and retrying cannot help."})
	}
	if n := r.recent(sluice.ReasonPermanent); n > 0 {
		found = append(found, finding{false, counted(n, "call") + " met a permanent error recently.",
			fixPermission, "Check the app's permissions, then the signature and the arguments."})
	}
	return found
}

// ownFindings covers what lies with this program and not with the provider.
func (r *report) ownFindings() (found []finding) {
	add := func(when bool, f finding) {
		if when {
			found = append(found, f)
		}
	}
	add(r.Degraded, finding{true, "Degraded mode is on.",
		checkSetup, "Caches do not load and low priorities are shed until Update turns it off."})
	add(r.Fleet.Failing, finding{!r.Fleet.Ready, "Fleet discovery is failing.",
		checkSetup, "The last known size stands, so new instances go uncounted."})
	add(!r.Fleet.Ready && !r.Fleet.Failing, finding{false, "This instance is joining the fleet and sends nothing yet.",
		wait, "It starts when the others have had time to make room."})
	add(r.Fleet.Weakened, finding{false, "A share is below one call, and ranks are unknown or turns cannot make up for it, so a window may overflow.",
		checkSetup, "Give each instance a Rank, raise a Bucket's Burst, or run fewer."})
	add(r.recent(sluice.ReasonStore) > 0, finding{true, "Calls were refused because their spending could not be stored.",
		checkSetup, "Look at the disk's free space and the log."})
	for _, e := range r.Errors {
		full := slices.Contains([]string{"MaxInFlight", "MaxWaiters", "MaxScopes", "MaxLoads"}, e.Limit)
		add(full && e.Recent > 0, finding{true, e.Limit + " turned away " + counted(e.Recent, "call") + " recently.",
			slowDown, "Start less work at once, or raise " + e.Limit + "."})
		add(e.Limit == "Adaptive" && e.Recent > 0, finding{true, "The service is at its capacity, and Adaptive turned away " + counted(e.Recent, "call") + " recently.",
			slowDown, "Start less work at once. More calls in flight would only make each slower."})
	}
	const noticeableSlip = 10
	for _, c := range r.Caches {
		f := finding{false, fmt.Sprintf("Cache %s refreshes %v late.", quoted(c.Name), c.Slip),
			slowDown, "Lengthen the intervals of the keys that change least."}
		if c.MaxBatch == 1 {
			f.Remedy, f.Advice = batch, "Give it LoadMany, or lengthen the intervals of the keys that change least."
		}
		add(c.Slip >= noticeableSlip, f)
	}
	return found
}
