package status

import (
	"fmt"
	"strings"
	"time"

	"github.com/sluice/sluice"
)

// A pressureReport is a [sluice.Pressure].
type pressureReport struct {
	WaitingBy      perPriority[int]    `json:"waiting_by_priority"`
	Held           seconds             `json:"held_seconds"`
	Streak         seconds             `json:"streak_seconds"`
	Refusals       uint64              `json:"refusals"`
	RecentRefusals perPriority[uint64] `json:"recent_refusals_by_priority"`
	Spenders       []partReport        `json:"spenders,omitempty"`
	Waiters        []partReport        `json:"waiters,omitempty"`
	Refused        []partReport        `json:"refused,omitempty"`

	facts sluice.Pressure
}

type perPriority[N int | uint64] struct {
	Background N `json:"background"`
	Normal     N `json:"normal"`
	Critical   N `json:"critical"`
}

// Total sums the counts.
func (b perPriority[N]) Total() N { return b.Background + b.Normal + b.Critical }

// A partReport is the fraction of some total that one endpoint or account has.
type partReport struct {
	Of       string  `json:"of"`
	Name     string  `json:"name"`
	Fraction float64 `json:"fraction"`
}

func newPressureReport(p sluice.Pressure) pressureReport {
	return pressureReport{
		WaitingBy: perPriority[int](p.Waiting), Held: inSeconds(p.Held), Streak: inSeconds(p.Streak),
		Refusals: p.Refusals.Total(), RecentRefusals: perPriority[uint64](p.RecentRefusals),
		Spenders: parts(p.Spenders), Waiters: parts(p.Waiters), Refused: parts(p.Refused), facts: p,
	}
}

// An axis is a way to tell calls apart.
type axis string

const (
	byEndpoint axis = "endpoint"
	byAccount  axis = "account"
)

var axes = [...]axis{byEndpoint, byAccount}

func (a axis) of(b sluice.Breakdown) []sluice.Usage {
	if a == byAccount {
		return b.Accounts
	}
	return b.Endpoints
}

func parts(b sluice.Breakdown) (list []partReport) {
	for _, a := range axes {
		for _, u := range a.of(b) {
			list = append(list, partReport{string(a), u.Name, float64(u.Units) / float64(b.Total)})
		}
	}
	return list
}

func (a axis) unitsOf(b sluice.Breakdown, name string) uint64 {
	for _, u := range a.of(b) {
		if u.Name == name {
			return u.Units
		}
	}
	return 0
}

// unitsOf is the most that calls with those names can have of b, going by the names that are set.
func unitsOf(b sluice.Breakdown, s scope) uint64 {
	units := b.Total
	if s.Endpoint != "" {
		units = byEndpoint.unitsOf(b, s.Endpoint)
	}
	if s.Account != "" {
		units = min(units, byAccount.unitsOf(b, s.Account))
	}
	return units
}

// standout returns the name that has a large part of b, and far more than any other.
func (a axis) standout(b sluice.Breakdown) (_ partReport, ok bool) {
	const leastPart, leastLead = 0.22, 1.75 // not round, so that no usual mix of calls sits on the edge
	top := a.of(b)
	if len(top) == 0 {
		return partReport{}, false
	}
	part := partReport{string(a), top[0].Name, float64(top[0].Units) / float64(b.Total)}
	return part, part.Fraction >= leastPart && (len(top) == 1 || float64(top[0].Units) >= leastLead*float64(top[1].Units))
}

const (
	// shortestSpan keeps a guard's first calls from passing for a rate.
	shortestSpan = 10 * time.Second
	// Calls that merely arrive together leave breaks in the waiting.
	longStreak = 3 * time.Second
	mostlyHeld = 0.75
	fewCalls   = 10
)

// standing reports whether calls are refused, or some one gate has a line that does not clear.
func (p *pressureReport) standing() bool {
	return p.RecentRefusals.Total() > 0 || p.facts.Streak >= longStreak
}

// busy is standing for what has a single gate, where a line that clears only for moments counts too.
func (p *pressureReport) busy(span time.Duration) bool {
	return p.standing() || p.facts.Held.Seconds() >= mostlyHeld*span.Seconds()
}

// heldUp is who was refused or, if nobody was, who waited.
func (p *pressureReport) heldUp() (_ sluice.Breakdown, noun string) {
	if p.facts.Refused.Total > 0 {
		return p.facts.Refused, "the refusals"
	}
	return p.facts.Waiters, "the waiting"
}

// mostlyBackground reports whether what is held up is work that can wait.
func (p *pressureReport) mostlyBackground() bool {
	if refused := p.RecentRefusals; refused.Total() > 0 {
		return 2*refused.Background > refused.Total()
	}
	return 2*p.facts.RecentWait.Background > p.facts.RecentWait.Total()
}

// signs says what p does to calls, and ends a sentence.
func (p *pressureReport) signs() string {
	var signs []string
	if n := p.WaitingBy.Total(); n > 0 {
		signs = append(signs, counted(n, "call")+" waiting")
	}
	switch refused := p.RecentRefusals; {
	case refused.Critical > 0:
		signs = append(signs, fmt.Sprintf("%s refused recently (%s critical)", counted(refused.Total(), "call"), number(float64(refused.Critical))))
	case refused.Total() > 0:
		signs = append(signs, counted(refused.Total(), "call")+" refused recently")
	}
	if signs == nil {
		return "."
	}
	return ": " + strings.Join(signs, ", ") + "."
}

// finding begins one about p.
func (p *pressureReport) finding(k kind, limit, problem string) finding {
	f := finding{Kind: k, Limit: limit, Problem: problem + p.signs(), Urgent: p.RecentRefusals.Total() > 0}
	f.hitsCritical, f.weight = p.RecentRefusals.Critical > 0, float64(p.RecentRefusals.Total())
	if !f.Urgent {
		f.weight = p.facts.RecentWait.Total().Seconds()
	}
	return f
}

// blame adds to f who fills a gate that calls share. That is whoever spends most, unless another
// floods it: one that has only just begun, gets the leftovers, or has a good part of the use too.
func (p *pressureReport) blame(f *finding, a axis, span time.Duration) (named bool) {
	heldUp, noun := p.heldUp()
	if p.facts.Streak >= time.Second || p.WaitingBy.Total() > fewCalls { // those refused behind a line are its victims
		heldUp, noun = p.facts.Waiters, "the waiting"
	}
	sufferer, suffers := a.standout(heldUp)
	spender, spends := a.standout(p.facts.Spenders)
	isNew := p.facts.Held > 0 && p.facts.Held < span/2
	use := float64(a.unitsOf(p.facts.Spenders, sufferer.Name)) / float64(max(p.facts.Spenders.Total, 1))
	floods := isNew || use >= 0.2 || use >= 0.05 && p.mostlyBackground()
	switch {
	case spends && (!suffers || !floods || sufferer.Name == spender.Name):
		f.name(spender, "its use")
	case suffers:
		f.name(sufferer, noun)
	default:
		return false
	}
	return true
}

// blameBoth adds to f the endpoint and the account that fill a gate, or that there is none.
func (p *pressureReport) blameBoth(f *finding, span time.Duration) {
	if heldUp, _ := p.heldUp(); heldUp.Total+p.facts.Spenders.Total > 0 && !p.blame(f, byEndpoint, span) {
		f.Who += " No one endpoint stands out."
	}
	p.blame(f, byAccount, span)
}
