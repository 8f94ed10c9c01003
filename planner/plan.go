package planner

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/sluice/sluice"
)

// A Plan is what a [Workload] needs. Its figures are for the whole fleet.
type Plan struct {
	// Rate is the calls per second, and Daily the calls per day.
	Rate, Daily float64
	// Groups and Limits follow the order of the workload's, with defaults filled in.
	Groups []GroupPlan
	Limits []LimitPlan
}

// A GroupPlan gives the calls per second that one [Group] needs.
type GroupPlan struct {
	Group Group
	Rate  float64
}

// A LimitPlan weighs the workload against one limit. For a limit with By, it
// describes the busiest account or endpoint.
type LimitPlan struct {
	Limit sluice.Limit
	// Rate is the units per second drawn from the limit or, if it is Concurrent, the
	// calls open at once.
	Rate float64
	// Load is the fraction needed of what a guard will use, headroom and reserve
	// aside. Above 1, refreshes slip. It is infinite if one call costs more than
	// an instance's share.
	Load float64
	// Ask is the Quota to ask the provider for: the least that carries the load
	// and gives each instance a call in every window. It has no room for growth.
	Ask int
}

// Binding returns the limit with the highest load, or false if there are no limits.
func (p Plan) Binding() (LimitPlan, bool) {
	if len(p.Limits) == 0 {
		return LimitPlan{}, false
	}
	return slices.MaxFunc(p.Limits, func(a, b LimitPlan) int { return cmp.Compare(a.Load, b.Load) }), true
}

// Fits reports whether every limit can carry its load.
func (p Plan) Fits() bool {
	binding, _ := p.Binding()
	return binding.Load <= 1+rounding
}

// String lays the plan out as tables for people to read. The layout may change.
func (p Plan) String() string {
	var b strings.Builder
	w := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "group\tobjects\tevery\tbatch\tcalls/s")
	for _, g := range p.Groups {
		fmt.Fprintf(w, "%s\t%d\t%v\t%d\t%.2f\n", g.Group.Name, g.Group.Objects, g.Group.Every, g.Group.MaxBatch, g.Rate)
	}
	fmt.Fprintf(w, "\nNeeds %.2f calls a second, %.0f a day.\n", p.Rate, p.Daily)

	if binding, ok := p.Binding(); ok {
		fmt.Fprintln(w, "\nlimit\tquota\tload\tquota needed")
		for _, l := range p.Limits {
			fmt.Fprintf(w, "%s\t%d\t%.0f%%\t%d\n", l.Limit.Name, l.Limit.Quota, 100*l.Load, l.Ask)
		}
		if p.Fits() {
			fmt.Fprintf(w, "\nFits. Limit %q would bind first.\n", binding.Limit.Name)
		} else {
			fmt.Fprintf(w, "\nDoes not fit. Limit %q binds: call less, or ask for %d.\n", binding.Limit.Name, binding.Ask)
		}
	}
	_ = w.Flush() // a strings.Builder cannot fail
	return b.String()
}
