package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice"
)

const nearlyFull = 0.9

// usable is what calls other than Critical ones may spend of a share.
func (l *limitReport) usable(u useReport) int { return u.Share - int(float64(u.Share)*l.Reserve) }

// partOf is the most that u's scope can have of b.
func (l *limitReport) partOf(b sluice.Breakdown, u useReport) uint64 {
	units := b.Total
	if l.ByEndpoint {
		units = byEndpoint.unitsOf(b, u.Endpoint)
	}
	if l.ByAccount {
		units = min(units, byAccount.unitsOf(b, u.Account))
	}
	return units
}

// quotaFindings warns of a day or month that is nearly spent.
func (r *report) quotaFindings(l *limitReport) []finding {
	uses := slices.Clone(l.Fullest)
	if !l.Divided() {
		uses = []useReport{{Used: l.Used, Share: int(l.Share), Reset: l.Reset}}
	}
	uses = slices.DeleteFunc(uses, func(u useReport) bool { return u.Used == 0 || float64(u.Used) < nearlyFull*float64(l.usable(u)) })
	if len(uses) == 0 && !l.standing() {
		return nil
	}
	slices.SortStableFunc(uses, func(a, b useReport) int {
		return cmp.Compare(l.partOf(l.facts.Refused, b), l.partOf(l.facts.Refused, a))
	})
	problem := "Limit " + quoted(l.Label()) + " has too little left"
	if len(uses) > 0 {
		problem = fmt.Sprintf("Limit %s is %s used", quoted(l.Label()), percent(uses[0].Fullness()))
	}
	if len(uses) > 0 && l.Divided() {
		problem += " by " + uses[0].Who()
	}
	f := l.finding(kindQuota, l.Label(), problem)
	f.Remedy, f.Advice = buyVolume, "Ask the provider for more, or refresh less often. Pacing cannot stretch this quota."
	if l.ByAccount {
		f.Remedy, f.Advice = spreadAccounts, "Each account has its own quota. Give this one less to do, or ask the provider for more."
	}
	if len(uses) == 0 {
		f.nameAll(l.facts.Refused, "the refusals")
		return []finding{f}
	}
	f.Problem += r.outlook(l, uses[0])
	switch f.Endpoint, f.Account = uses[0].Endpoint, uses[0].Account; {
	case len(uses) > 1:
		f.Who = " Others are nearly as full."
	case l.Divided():
	case f.Urgent:
		f.nameAll(l.facts.Refused, "the refusals")
	default:
		f.nameAll(l.facts.Spenders, "its recent use")
	}
	return []finding{f}
}

// outlook says what is left of a share, and how long that will last.
func (r *report) outlook(l *limitReport, u useReport) string {
	left, reserve := l.usable(u)-u.Used, u.Share-l.usable(u)
	var text string
	switch {
	case u.Used >= u.Share:
		return fmt.Sprintf(" It resets in %v.", u.Reset)
	case left <= 0:
		return fmt.Sprintf(" Only %s of its Reserve is left, for critical calls. It resets in %v.", number(float64(u.Share-u.Used)), u.Reset)
	case reserve > 0:
		text = fmt.Sprintf(" That leaves %s, and a Reserve of %s for critical calls.", number(float64(left)), number(float64(reserve)))
	default:
		text = fmt.Sprintf(" That leaves %s.", number(float64(left)))
	}
	pace, which := float64(l.partOf(l.facts.Spenders, u))/max(r.facts.Span.Seconds(), 1), "this pace"
	if pace == 0 {
		period := map[sluice.Kind]seconds{sluice.Daily: 24 * 3600, sluice.Monthly: 31 * 24 * 3600}[l.kind]
		pace, which = float64(u.Used)/float64(max(period-u.Reset, 1)), "its average pace"
	}
	if lasts := seconds(float64(left) / pace); lasts < u.Reset {
		return text + fmt.Sprintf(" At %s it runs out in %v, and it resets in %v.", which, max(lasts, 1), u.Reset)
	}
	return text + fmt.Sprintf(" At %s it lasts until the reset, in %v.", which, u.Reset)
}

// A warning is a way in which the set-up could overspend a day or month.
type warning struct {
	Kind    string   `json:"kind"`
	Limits  []string `json:"limits"`
	Problem string   `json:"problem"`
	Advice  string   `json:"advice"`
}

func warnings(limits []sluice.LimitStats) (list []warning) {
	restart := warning{Kind: "restart", Problem: "A restart could overspend %s: no Store keeps what was spent.", Advice: "Give the guard a Store."}
	fleet := warning{
		Kind: "fleet", Problem: "A changing fleet could overspend %s: each new instance gets a whole share.",
		Advice: "Set Borrow, or set Instances to the most that run in one period.",
	}
	for _, l := range limits {
		if l.RestartRisk && !slices.Contains(restart.Limits, l.Limit.Name) {
			restart.Limits = append(restart.Limits, l.Limit.Name)
		}
		if l.FleetRisk && !slices.Contains(fleet.Limits, l.Limit.Name) {
			fleet.Limits = append(fleet.Limits, l.Limit.Name)
		}
	}
	for _, w := range []warning{restart, fleet} {
		var names []string
		for _, name := range w.Limits {
			names = append(names, quoted(name))
		}
		if names != nil {
			w.Problem = fmt.Sprintf(w.Problem, strings.Join(names, ", "))
			list = append(list, w)
		}
	}
	return list
}
