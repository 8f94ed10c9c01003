// Package planner works out, before any call is made, whether a workload fits a
// provider's limits: the rate and daily volume that it needs, the limit that
// binds, and the quota to ask for.
//
// The figures are for the steady state. They leave out retries and the first
// load of a cold cache.
package planner

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice"
)

// A Workload is what a fleet has to keep fresh, and the limits that it works under.
type Workload struct {
	Groups []Group
	// Limits and Utilization are as in [sluice.Config]. [sluice.Auto] is planned at the
	// default, since what it gains depends on the network.
	Limits      []sluice.Limit
	Utilization float64
	// Instances is the size of the fleet. Default 1.
	Instances int
}

// A Group is a set of objects that are each fetched at the same interval. Other
// steady traffic fits too: 90 orders a minute are 90 objects every minute.
type Group struct {
	// Name labels the group in the plan. Default "group-1", "group-2" and so on.
	Name    string
	Objects int
	Every   time.Duration
	// Endpoint and Cost are those of the [sluice.Call] that fetches them.
	Endpoint string
	Cost     int
	// Units is the tokens and points that one object really takes, on average.
	Units sluice.Units `json:",omitzero"`
	// OpenFor is how long a call stays open, on average. A Concurrent limit needs it.
	OpenFor time.Duration `json:",omitzero"`
	// MaxBatch is the most objects that one call fetches. Default 1.
	MaxBatch int
	// Accounts is the number of accounts that the objects are spread evenly over.
	// One account is taken to have a part in every group. Default 1.
	Accounts int
	// Sharded says that the instances divide the objects among them. Otherwise
	// each fetches them all, as it does when each keeps its own cache warm.
	Sharded bool
}

// Estimate plans a workload. A workload that does not fit is no error: see
// [Plan.Fits]. The error names every field that is not valid.
func Estimate(w Workload) (Plan, error) {
	groups, groupsErr := completeGroups(w.Groups, w.Limits)
	if w.Utilization == sluice.Auto {
		w.Utilization = 0
	}
	// A real guard checks the limits and gives the shares, so the two cannot disagree.
	g, guardErr := sluice.New(sluice.Config{
		Limits: w.Limits, Utilization: w.Utilization, Partition: sluice.Partition{Instances: w.Instances},
	})
	if guardErr == nil {
		defer g.Close()
	}
	if err := errors.Join(groupsErr, guardErr); err != nil {
		return Plan{}, fmt.Errorf("planner: %w", err)
	}
	settings := g.Settings()
	f := fleet{size: float64(settings.Instances), utilization: settings.Utilization}

	var plan Plan
	for _, group := range groups {
		rate := f.callRate(group) * float64(group.Accounts) * f.size
		plan.Groups = append(plan.Groups, GroupPlan{Group: group, Rate: rate})
		plan.Rate += rate
	}
	plan.Daily = plan.Rate * day.Seconds()
	for _, l := range g.Stats().Limits {
		plan.Limits = append(plan.Limits, f.weigh(l, groups))
	}
	return plan, nil
}

func completeGroups(given []Group, limits []sluice.Limit) ([]Group, error) {
	var groups []Group
	var errs []error
	for i, g := range given {
		at := fmt.Sprintf("Groups[%d]", i)
		require := func(ok bool, field string, value any, want string) {
			if !ok {
				errs = append(errs, fmt.Errorf("%s.%s is %v; it must be %s", at, field, value, want))
			}
		}
		require(g.Objects >= 0, "Objects", g.Objects, "zero or more")
		require(g.Every > 0, "Every", g.Every, "above zero")
		require(g.Cost >= 0, "Cost", g.Cost, "zero or more")
		require(sluice.Call{Units: g.Units}.Validate() == nil, "Units", g.Units, "zero or more in each field")
		require(g.OpenFor >= 0, "OpenFor", g.OpenFor, "zero or more")
		timed := g.OpenFor != 0 || !slices.ContainsFunc(limits, func(l sluice.Limit) bool { return l.Kind == sluice.Concurrent && g.drawsOn(l) })
		require(timed, "OpenFor", g.OpenFor, "above zero under a concurrent limit")
		require(g.MaxBatch >= 0, "MaxBatch", g.MaxBatch, "zero or more")
		require(g.Accounts >= 0, "Accounts", g.Accounts, "zero or more")
		g.Name = cmp.Or(g.Name, fmt.Sprintf("group-%d", i+1))
		g.Cost, g.MaxBatch, g.Accounts = max(g.Cost, 1), max(g.MaxBatch, 1), max(min(g.Accounts, g.Objects), 1)
		groups = append(groups, g)
	}
	return groups, errors.Join(errs...)
}

// ceil rounds up, except for the error that division leaves on a whole number.
func ceil(x float64) float64 { return max(math.Ceil(x*(1-rounding)), 0) }

const rounding = 1e-12
