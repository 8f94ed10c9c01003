package planner

import (
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice"
)

const (
	day          = 24 * time.Hour
	longestMonth = 31 * day
)

type fleet struct{ size, utilization float64 }

func (g Group) drawsOn(l sluice.Limit) bool {
	return g.Objects > 0 && (len(l.Endpoints) == 0 || slices.Contains(l.Endpoints, g.Endpoint))
}

// objects is the number that one instance fetches for one account.
func (f fleet) objects(g Group) float64 {
	if g.Sharded {
		return float64(g.Objects) / float64(g.Accounts) / f.size
	}
	return float64(g.Objects) / float64(g.Accounts)
}

// callRate is the calls per second that one instance makes for one account.
func (f fleet) callRate(g Group) float64 {
	objects := f.objects(g)
	// A batch takes only objects due within half their interval, so objects that
	// are spread evenly need two calls in each interval, however few they are.
	calls := min(objects, max(ceil(objects/float64(g.MaxBatch)), 2))
	return calls / g.Every.Seconds()
}

// draw is the units per second that callRate's calls take from l, or the number open at
// once, and the least that one of them takes. A batch shrinks until its tokens fit.
func (f fleet) draw(l sluice.Limit, g Group) (units, each float64) {
	switch {
	case l.Kind == sluice.Concurrent:
		return f.callRate(g) * g.OpenFor.Seconds(), 1
	case l.Unit == sluice.Requests:
		return f.callRate(g) * float64(g.Cost), float64(g.Cost)
	}
	input, output := float64(g.Units.InputTokens), float64(g.Units.OutputTokens)
	each = [...]float64{
		sluice.InputTokens: input, sluice.OutputTokens: output, sluice.Tokens: input + output, sluice.Points: float64(g.Units.Points),
	}[l.Unit]
	return f.objects(g) / g.Every.Seconds() * each, each
}

// demand is what one instance draws from the busiest scope
// of l, and the cost of the dearest call that draws on l.
func (f fleet) demand(l sluice.Limit, groups []Group) (units, dearest float64) {
	byEndpoint := map[string]float64{}
	dearest = 1
	for _, g := range groups {
		if !g.drawsOn(l) {
			continue
		}
		rate, each := f.draw(l, g)
		if l.By&sluice.ByAccount == 0 {
			rate *= float64(g.Accounts)
		}
		var scope string
		if l.By&sluice.ByEndpoint != 0 {
			scope = g.Endpoint
		}
		byEndpoint[scope] += rate
		units, dearest = max(units, byEndpoint[scope]), max(dearest, each)
	}
	return units, dearest
}

// span is the seconds that an instance's share of l has to last.
func (f fleet) span(l sluice.Limit) float64 {
	switch l.Kind {
	case sluice.Daily:
		return day.Seconds() / (1 - l.Reserve)
	case sluice.Monthly:
		return longestMonth.Seconds() / (1 - l.Reserve)
	case sluice.Concurrent:
		return 1 // its demand is already a count
	default:
		return l.Per.Seconds() / f.utilization
	}
}

func (f fleet) weigh(s sluice.LimitStats, groups []Group) LimitPlan {
	units, dearest := f.demand(s.Limit, groups)
	need := units * f.span(s.Limit)

	usable, enough := s.Share, max(need, dearest)
	if s.Limit.Kind != sluice.Bucket {
		// A window holds whole calls only.
		enough = ceil(enough/dearest) * dearest
		if usable >= 1 {
			usable = math.Floor(usable/dearest) * dearest
		}
	}
	plan := LimitPlan{Limit: s.Limit, Rate: units * f.size, Load: need / usable, Ask: math.MaxInt}
	if dearest > max(s.Share, 1) {
		plan.Load = math.Inf(1)
	}
	if ask := ceil(enough) * f.size; ask < math.MaxInt {
		plan.Ask = int(ask)
	}
	return plan
}
