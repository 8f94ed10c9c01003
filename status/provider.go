package status

import (
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice"
)

const (
	// A few failures in a row, or this part of the attempts, are more than bad luck.
	failingRun, failingPart = 5, 0.2
	// One or two calls may just be long, so they are given more time.
	longSilence, loneSilence, silentCalls = 5 * time.Second, time.Minute, 3
)

// refusing tells a breaker that turns calls away from one that only awaits a
// probe, as that of an endpoint no longer called does for good.
func (r *report) refusing(b breakerReport) bool {
	return b.RetryAfter > 0 || b.State != sluice.BreakerClosed && unitsOf(r.bound("Breaker").facts.Refused, b.scope) > 0
}

func (r *report) outageFindings() []finding {
	failed, silence := r.facts.Failed, r.facts.Silence
	var open, paused []scope
	inARow := false
	for _, b := range r.Breakers {
		switch {
		case b.Throttled && !b.Unavailable:
		case r.refusing(b):
			open = append(open, b.scope)
		case b.Failures >= failingRun && unitsOf(failed, b.scope) > 1:
			inARow = true
		}
	}
	for _, p := range r.Pauses {
		if p.Unavailable && p.Left > 0 {
			paused = append(paused, p.scope)
		}
	}
	attempts := max(r.RecentAdmitted, failed.Total, 1)
	part := float64(failed.Total) / float64(attempts)
	tally := fmt.Sprintf("%s of the last %s failed or timed out.", number(float64(failed.Total)), counted(attempts, "attempt"))

	f := finding{Urgent: true, Kind: kindOutage, Remedy: wait, Advice: "More quota will not help. Caches with StaleFor answer from what they hold."}
	switch {
	case open != nil:
		f.Problem, f.Advice = "The provider is failing: the breaker is open for "+firstOf(open)+".", "Calls resume when a probe succeeds. "+f.Advice
		f.concern(open)
		return []finding{f}
	case paused != nil:
		f.Problem = "The provider is failing, and has asked for a pause for " + firstOf(paused) + r.bound("Outage").signs()
		f.concern(paused)
		return []finding{f}
	case inARow, failed.Total >= failingRun && part >= 0.5:
		f.Problem = "The provider is failing: " + tally
	case silence.For >= longSilence && silence.Calls >= silentCalls, silence.For >= loneSilence:
		f.Urgent, f.Endpoint = silence.Calls >= silentCalls, silence.Endpoint
		f.Problem = fmt.Sprintf("The provider is failing to answer: no reply for %v from %v, with %s in flight.",
			inSeconds(silence.For), scope{Endpoint: silence.Endpoint}, counted(silence.Calls, "call"))
		return []finding{f}
	case failed.Total >= failingRun && part >= failingPart, failed.Total > 0 && r.recent(sluice.ReasonFailed) > 0:
		f.Urgent, f.Problem = false, "The provider has had failures: "+tally
	default:
		return nil
	}
	f.nameAll(failed, "the failures")
	return []finding{f}
}

func (r *report) pushbackFindings(outage bool) (found []finding) {
	var exhausted, held []scope
	provider := r.bound("provider")
	for _, p := range r.Pauses {
		switch {
		case p.Exhausted:
			exhausted = append(exhausted, p.scope)
		case p.Unavailable:
		case p.Left > 0, provider.busy(r.span):
			held = append(held, p.scope)
		}
	}
	shut := false
	for _, b := range r.Breakers {
		if b.Throttled && !b.Unavailable && r.refusing(b) {
			held, shut = append(held, b.scope), true
		}
	}
	if exhausted != nil {
		found = append(found, finding{
			Urgent: true, Kind: kindQuota, Problem: "The provider reports its quota spent for " + firstOf(exhausted) + ".",
			Remedy: buyVolume, Advice: "Calls are refused until the reset. A Daily limit with a Reserve would keep some for critical calls.",
		})
		found[0].concern(exhausted)
		provider = new(pressureReport) // whose refusals those are
	}

	throttles := r.facts.Throttled
	slowed := slices.IndexFunc(r.Limits, r.throttled)
	if outage && throttles.Total == 0 { // it was slowed by a 503
		slowed = -1
	}
	// Refusals for a spent quota may be recent though it has been reset.
	rationed := provider.busy(r.span) && r.recent(sluice.ReasonExhausted) == 0
	if throttles.Total == 0 && held == nil && slowed < 0 && !rationed {
		return found
	}
	f := finding{
		Urgent: shut || r.recent(sluice.ReasonThrottled) > 0 && throttles.Total > 0 || provider.RecentRefusals.Total() > 0, Kind: kindThrottled, Remedy: slowDown,
		Problem: "The provider throttled " + counted(throttles.Total, "call") + " recently.",
		Advice:  "Check the limits against the provider's, count every instance and program that shares the quota, or lower Utilization.",
	}
	switch {
	case throttles.Total > 0:
	case held == nil && slowed < 0:
		f.Problem = "The provider's replies say that little of its quota is left, so calls are spread out" + provider.signs()
	default:
		f.Problem = "The provider has asked for fewer calls."
	}
	if held != nil {
		f.Problem += " Calls are held back for " + firstOf(held) + provider.signs()
	}
	switch {
	case slowed >= 0:
		l := &r.Limits[slowed]
		f.Limit, f.Urgent = l.Label(), f.Urgent || l.RecentRefusals.Total() > 0
		f.Problem += fmt.Sprintf(" Limit %s is slowed from %s/s to %s/s%s", quoted(l.Label()), number(l.Rate), number(l.Learned), l.signs())
		l.blameBoth(&f, r.span)
	case held != nil:
		f.concern(held)
	default:
		f.nameAll(throttles, "the throttles")
	}
	return append(found, f)
}

// throttled reports whether l holds calls up at a rate that throttles have lowered. The provider's
// pauses take their share of the blame, so it need not bind.
func (r *report) throttled(l limitReport) bool {
	if l.Divided() { // its learned rate may be that of an account which is long gone
		return l.Slowed() && r.facts.Throttled.Total > 0 && r.binds(&l)
	}
	return l.Slowed() && (r.binds(&l) || 4*l.facts.Held >= r.span)
}

func (r *report) permissionFindings() (found []finding) {
	add := func(urgent bool, problem, advice string) {
		found = append(found, finding{Urgent: urgent, Kind: kindPermission, Problem: problem, Remedy: fixPermission, Advice: advice})
	}
	var revoked []scope
	for _, k := range r.Keys {
		if k.Revoked {
			revoked = append(revoked, scope{Key: k.Name})
		}
	}
	if revoked != nil {
		add(len(revoked) == len(r.Keys), "The provider refuses "+firstOf(revoked)+".", "Renew or remove what was revoked. Calls use the other keys, if any are left.")
	}
	if n := r.recent(sluice.ReasonUnauthorized); n > 0 {
		add(true, counted(n, "call")+" had an expired or revoked token recently.", "Renew the token. These calls spend quota, and retrying cannot help.")
	}
	if n := r.recent(sluice.ReasonPermanent); n > 0 {
		add(false, counted(n, "call")+" met a permanent error recently.", "Check the app's permissions, then the signature and the arguments.")
	}
	return found
}
