package status

import (
	_ "embed" // for page.html
	"fmt"
	"html/template"
	"slices"
	"strings"
	"sync"

	"github.com/sluice/sluice"
)

//go:embed page.html
var pageSource string

var pageTemplate = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("page").Funcs(template.FuncMap{
		"number":  number,
		"percent": percent,
		"partOf":  partOf,
		"int":     func(n int) string { return number(float64(n)) },
		"count":   func(n uint64) string { return number(float64(n)) },
		"words":   func(name any) string { return words(fmt.Sprint(name)) },
		"shown":   shown,
	}).Parse(pageSource))
})

type page struct {
	report
	// Still says that the page does not reload.
	Still bool
}

// A chart plots a limit's last minute, in a box one unit wide for each second
// and chartHeight high.
type chart struct {
	Bars string // an SVG path
	// Ceiling is the height of the allowed rate from the top, or zero if the bars
	// sum several scopes or the limit has no rate.
	Ceiling float64
	Peak    int
}

const chartHeight = 100

// Chart draws the limit's recent use.
func (l limitReport) Chart() chart {
	var c chart
	for _, units := range l.Recent {
		c.Peak = max(c.Peak, units)
	}
	const margin = 1.1
	scale := chartHeight / (margin * max(float64(c.Peak), l.Learned, 1))
	if !l.Divided() && l.Learned > 0 {
		c.Ceiling = chartHeight - l.Learned*scale
	}
	var bars strings.Builder
	for second, units := range l.Recent {
		if units > 0 {
			fmt.Fprintf(&bars, "M%d %dV%.1fh.8V%[2]dz", second, chartHeight, chartHeight-float64(units)*scale)
		}
	}
	c.Bars = bars.String()
	return c
}

// Who lists the endpoint and the account that stand out in the limit's or bound's use.
func (p pressureReport) Who() (list []string) {
	for _, a := range axes {
		if part, ok := a.standout(p.facts.Spenders); ok && part.Name != "" {
			list = append(list, shown(part.Name)+" "+percent(part.Fraction))
		}
	}
	return list
}

// ActiveBounds lists the bounds that have held up a call of late.
func (p page) ActiveBounds() []boundReport {
	return slices.DeleteFunc(slices.Clone(p.Bounds), func(b boundReport) bool { return b.Waiting == 0 && b.Held == 0 && b.RecentRefusals.Total() == 0 })
}

// TroubledBreakers leaves out those that have recovered.
func (p page) TroubledBreakers() []breakerReport {
	return slices.DeleteFunc(slices.Clone(p.Breakers), func(b breakerReport) bool { return b.Failures == 0 && b.State == sluice.BreakerClosed })
}

// Span is how far back the recent figures reach.
func (p page) Span() seconds { return inSeconds(p.facts.Span) }

// HitRatio is the fraction of reads answered at once.
func (c cacheReport) HitRatio() float64 { return float64(c.Hits) / float64(max(c.Hits+c.Misses, 1)) }

// partOf is u's units as a percentage of the largest in all.
func partOf(u usageReport, all []usageReport) uint64 {
	most := uint64(1)
	for _, other := range all {
		most = max(most, other.Units)
	}
	return 100 * u.Units / most
}
