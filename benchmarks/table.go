package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// A table prints as Markdown.
type table struct {
	title, method string
	header        []string
	rows          [][]string
	skipped       string // why nothing was measured, if so
}

func (t table) String() string {
	if t.skipped != "" {
		return fmt.Sprintf("### %s\n\nSkipped: %s.\n", t.title, t.skipped)
	}
	var b strings.Builder
	fmt.Fprintf(&b, "### %s\n\n%s\n\n", t.title, t.method)
	for _, row := range slices.Concat([][]string{t.header, slices.Repeat([]string{"---"}, len(t.header))}, t.rows) {
		fmt.Fprintf(&b, "| %s |\n", strings.Join(row, " | "))
	}
	return b.String()
}

// quantile is by nearest rank, and NaN if there are no values.
func quantile(values []float64, q float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	return slices.Sorted(slices.Values(values))[int(math.Ceil(q*float64(len(values))))-1]
}

func median(values []float64) float64 { return quantile(values, 0.5) }
