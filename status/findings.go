package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice"
)

// A finding is something that holds calls up, and what to do about it. It is
// urgent if calls are failing, and not merely waiting.
type finding struct {
	Urgent  bool   `json:"urgent"`
	Kind    kind   `json:"kind"`
	Problem string `json:"problem"`
	Remedy  remedy `json:"remedy"`
	Advice  string `json:"advice"`
	// These name what it is about, where one stands out.
	Limit    string `json:"limit,omitempty"`
	Endpoint string `json:"endpoint,omitempty"`
	Account  string `json:"account,omitempty"`
	Queue    string `json:"queue,omitempty"`

	// Who is the end of Problem, which the page sets apart.
	Who string `json:"-"`

	hitsCritical bool
	weight       float64 // among limits and bounds that are as urgent
}

type kind string

const (
	kindOutage     kind = "outage"
	kindThrottled  kind = "throttled"
	kindLimit      kind = "limit"
	kindQuota      kind = "quota"
	kindBound      kind = "bound"
	kindPermission kind = "permission"
	kindSetup      kind = "setup"
	kindFleet      kind = "fleet"
	kindStore      kind = "store"
	kindCache      kind = "cache"
	kindBacklog    kind = "backlog"
	kindDead       kind = "dead_letters"
)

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

// Cause is Problem without Who.
func (f finding) Cause() string { return strings.TrimSuffix(f.Problem, f.Who) }

// name adds that one endpoint or account has that part of something.
func (f *finding) name(p partReport, of string) {
	switch {
	case p.Name != "":
		f.Who += fmt.Sprintf(" %s %s has %s of %s.", capitalized(p.Of), quoted(p.Name), percent(p.Fraction), of)
	case p.Of == string(byEndpoint) && p.Fraction < 1:
		f.Who += fmt.Sprintf(" Calls that name no endpoint have %s of %s.", percent(p.Fraction), of)
	}
	if p.Of == string(byEndpoint) {
		f.Endpoint = p.Name
	} else {
		f.Account = p.Name
	}
}

// nameAll adds whichever endpoint and account stand out in b.
func (f *finding) nameAll(b sluice.Breakdown, of string) {
	for _, a := range axes {
		if part, ok := a.standout(b); ok {
			f.name(part, of)
		}
	}
}

// concern sets the endpoint and the account that all the scopes have in common.
func (f *finding) concern(scopes []scope) {
	f.Endpoint, f.Account = scopes[0].Endpoint, scopes[0].Account
	for _, s := range scopes {
		if s.Endpoint != f.Endpoint {
			f.Endpoint = ""
		}
		if s.Account != f.Account {
			f.Account = ""
		}
	}
}

// diagnose sets the findings, worst first, and the limit that binds.
func (r *report) diagnose() {
	outage := r.outageFindings()
	found := slices.Concat(
		outage, r.pushbackFindings(outage != nil), worstFirst(append(r.limitFindings(), r.boundFindings()...)),
		r.permissionFindings(), r.ownFindings(), r.queueFindings(),
	)
	slices.SortStableFunc(found, func(a, b finding) int { return cmp.Compare(b.gravity(), a.gravity()) })
	for i := range found {
		f := &found[i]
		f.Problem += f.Who
		if l := slices.IndexFunc(r.Limits, func(l limitReport) bool { return l.Label() == f.Limit }); l >= 0 && f.Kind != kindBound {
			r.Binding, r.Limits[l].Binds = cmp.Or(r.Binding, f.Limit), true
		}
	}
	r.Findings = found
}

// gravity puts an outage first, since it may be the cause of the rest, and stray failures last.
func (f finding) gravity() int {
	switch {
	case !f.Urgent && f.Kind == kindOutage:
		return -1
	case !f.Urgent:
		return 0
	case f.Kind == kindOutage:
		return 3
	case f.hitsCritical:
		return 2
	}
	return 1
}

// worstFirst moves a finding past another only if it is far worse, so that two alike keep their order.
func worstFirst(found []finding) (sorted []finding) {
	const farWorse = 2.5
	for _, f := range found {
		at := slices.IndexFunc(sorted, func(other finding) bool { return f.gravity() == other.gravity() && f.weight > farWorse*other.weight })
		if at < 0 {
			at = len(sorted)
		}
		sorted = slices.Insert(sorted, at, f)
	}
	return sorted
}

func (r *report) recent(reason sluice.Reason) (n uint64) {
	for _, e := range r.Errors {
		if e.Reason == reason {
			n += e.Recent
		}
	}
	return n
}

// bound returns the pressure of the named bound, which is zero if that has held up no call.
func (r *report) bound(name string) *pressureReport {
	for i := range r.Bounds {
		if r.Bounds[i].Name == name {
			return &r.Bounds[i].pressureReport
		}
	}
	return new(pressureReport)
}

// firstOf names a scope or two of several, so that a wide outage makes one finding.
func firstOf(scopes []scope) string {
	// By name, since their order in Stats changes from one look to the next.
	slices.SortFunc(scopes, func(a, b scope) int {
		return cmp.Or(cmp.Compare(a.Account, b.Account), cmp.Compare(a.Endpoint, b.Endpoint), cmp.Compare(a.Key, b.Key))
	})
	switch scopes = slices.Compact(scopes); len(scopes) {
	case 1:
		return scopes[0].String()
	case 2:
		return fmt.Sprintf("%v and %v", scopes[0], scopes[1])
	}
	return fmt.Sprintf("%v and others", scopes[0])
}
