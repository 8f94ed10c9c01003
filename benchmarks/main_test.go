package main

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The members of a fleet are copies of the test binary.
func TestMain(m *testing.M) {
	becomeMemberIfAsked()
	m.Run()
}

func TestQuickReportFillsEveryTable(t *testing.T) {
	tables := map[string]table{}
	var measured []part
	for _, p := range parts("") {
		measured = append(measured, part{p.name, func(t *testing.T, e effort) table {
			tables[p.name] = p.measure(t, e)
			return tables[p.name]
		}})
	}
	var out strings.Builder
	report(t, &out, measured, quick)
	assert.Equal(t, len(measured), strings.Count(out.String(), "\n### "))
	assert.NotRegexp(t, `NaN|Inf|%!`, out.String())
	for name, table := range tables {
		if table.skipped != "" {
			assert.Empty(t, os.Getenv("CI"), "%s: %s", name, table.skipped)
			continue
		}
		require.GreaterOrEqual(t, len(table.rows), 4, name)
		for _, row := range table.rows {
			assert.Len(t, row, len(table.header), name)
		}
	}

	// A peer that is set up fairly does as well as sluice at the easy job.
	for _, row := range tables["outcome/steady"].rows {
		assert.Regexp(t, `^0 9[45]\.\d% 0$`, strings.Join(row[2:], " "), row[1])
	}
	// So short a run shows only that every fleet's calls reach the provider.
	for _, row := range tables["fleet/use"].rows {
		assert.Regexp(t, `^([1-9]\d*\.\d%|n/a.*)$`, row[2], row[:2])
	}
}

func TestPartsAreChosenByPrefix(t *testing.T) {
	assert.Len(t, parts("cost"), 3)
	assert.Len(t, parts("outcome/churn"), 1)
	assert.Len(t, parts("fleet"), 2)
	assert.Empty(t, parts("churn"))
}

func TestQuantile(t *testing.T) {
	values := []float64{5, 1, 4, 2, 3}
	assert.Equal(t, []float64{3, 5, 1}, []float64{median(values), quantile(values, 0.99), quantile(values, 0.01)})
}

func TestFormatRatio(t *testing.T) {
	assert.Equal(t, []string{"0.25", "0.0031"}, []string{formatRatio(0.25), formatRatio(0.0031)})
}

func TestJudge(t *testing.T) {
	assert.Equal(t, []string{"", "≤ 0.5: met", "≤ 0.5: **missed**"}, []string{judge(9, 0), judge(0.5, 0.5), judge(0.501, 0.5)})
}
