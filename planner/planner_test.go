package planner_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/planner"
)

func TestRate(t *testing.T) {
	for name, tc := range map[string]struct {
		group     planner.Group
		instances int
		perMinute float64
	}{
		"one by one":               {planner.Group{Objects: 500}, 1, 500},
		"batches round up":         {planner.Group{Objects: 101, MaxBatch: 20}, 1, 6},
		"few objects":              {planner.Group{Objects: 10, MaxBatch: 20}, 1, 2},
		"one object":               {planner.Group{Objects: 1, MaxBatch: 20}, 1, 1},
		"no objects":               {planner.Group{MaxBatch: 20}, 1, 0},
		"accounts share no batch":  {planner.Group{Objects: 500, MaxBatch: 20, Accounts: 10}, 1, 30},
		"every instance fetches":   {planner.Group{Objects: 100}, 3, 300},
		"sharded":                  {planner.Group{Objects: 100, Sharded: true}, 3, 100},
		"cost does not make calls": {planner.Group{Objects: 100, Cost: 5}, 1, 100},
	} {
		t.Run(name, func(t *testing.T) {
			tc.group.Every = time.Minute
			plan, err := planner.Estimate(planner.Workload{Groups: []planner.Group{tc.group}, Instances: tc.instances})
			require.NoError(t, err)
			require.InDelta(t, tc.perMinute, plan.Rate*60, 1e-9)
			require.InDelta(t, tc.perMinute*1440, plan.Daily, 1e-6)
			require.True(t, plan.Fits())
			require.NotContains(t, plan.String(), "limit")
		})
	}
}

func TestLimits(t *testing.T) {
	groups := []planner.Group{
		{Endpoint: "items", Objects: 40, Every: time.Second, Accounts: 4},
		{Endpoint: "orders", Objects: 8, Every: time.Second, Accounts: 2, Cost: 2},
	}
	const s = time.Second
	for name, tc := range map[string]struct {
		limit      sluice.Limit
		rate, load float64
		ask        int
	}{
		"app":          {sluice.Limit{Quota: 100, Per: s}, 56, 0.7, 70},
		"endpoints":    {sluice.Limit{Quota: 10, Per: s, Endpoints: []string{"orders"}}, 16, 2, 20},
		"whole calls":  {sluice.Limit{Quota: 11, Per: s, Endpoints: []string{"orders"}}, 16, 2, 20},
		"bucket":       {sluice.Limit{Quota: 25, Per: s, Kind: sluice.Bucket, Endpoints: []string{"orders"}}, 16, 0.8, 20},
		"unused":       {sluice.Limit{Quota: 10, Per: s, Endpoints: []string{"other"}}, 0, 0, 1},
		"by account":   {sluice.Limit{Quota: 30, Per: s, By: sluice.ByAccount}, 18, 0.75, 24},
		"by endpoint":  {sluice.Limit{Quota: 50, Per: s, By: sluice.ByEndpoint}, 40, 1, 50},
		"by both":      {sluice.Limit{Quota: 50, Per: s, By: sluice.ByEndpoint | sluice.ByAccount}, 10, 0.25, 14},
		"daily":        {sluice.Limit{Quota: 56 * 86400, Kind: sluice.Daily, Reserve: 0.5}, 56, 2, 2 * 56 * 86400},
		"monthly":      {sluice.Limit{Quota: 56 * 86400, Kind: sluice.Monthly}, 56, 31, 31 * 56 * 86400},
		"cost too big": {sluice.Limit{Quota: 1, Per: time.Millisecond}, 56, math.Inf(1), 2},
	} {
		t.Run(name, func(t *testing.T) {
			plan, err := planner.Estimate(planner.Workload{Groups: groups, Limits: []sluice.Limit{tc.limit}})
			require.NoError(t, err)
			got, ok := plan.Binding()
			require.True(t, ok)
			require.InDelta(t, tc.rate, got.Rate, 1e-9)
			require.InDelta(t, 1/(1+tc.load), 1/(1+got.Load), 1e-9, "load is %v", got.Load)
			require.Equal(t, tc.ask, got.Ask)
			require.Equal(t, tc.load <= 1, plan.Fits())
		})
	}
}

func TestAskedQuotaFits(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		upTo := func(n int, label string) int { return rapid.IntRange(1, n).Draw(t, label) }
		limit := sluice.Limit{Quota: 4 + upTo(1000, "quota"), Kind: sluice.Kind(upTo(4, "kind") - 1), By: sluice.By(upTo(4, "by") - 1)}
		if limit.Kind != sluice.Daily {
			limit.Per = time.Duration(upTo(60, "per")) * time.Second
		}
		w := planner.Workload{Limits: []sluice.Limit{limit}, Instances: upTo(5, "instances"), Utilization: float64(upTo(10, "tenths")) / 10}
		for range upTo(3, "groups") {
			w.Groups = append(w.Groups, planner.Group{
				Objects: upTo(500, "objects"), Every: time.Duration(upTo(60, "every")) * time.Minute,
				Cost: upTo(5, "cost"), MaxBatch: upTo(20, "batch"), Accounts: upTo(5, "accounts"),
			})
		}
		plan, err := planner.Estimate(w)
		require.NoError(t, err)
		w.Limits[0].Quota = plan.Limits[0].Ask
		plan, err = planner.Estimate(w)
		require.NoError(t, err)
		require.True(t, plan.Fits(), plan.String())
		require.Contains(t, plan.String(), "Fits.")
	})
}

func TestBadWorkloadNamesEveryField(t *testing.T) {
	_, err := planner.Estimate(planner.Workload{
		Groups:      []planner.Group{{Every: time.Second}, {Objects: -1, Cost: -1, MaxBatch: -1, Accounts: -1}},
		Limits:      []sluice.Limit{{Per: time.Second}},
		Utilization: math.NaN(),
		Instances:   -1,
	})
	for _, field := range []string{
		"Groups[1].Objects", "Groups[1].Every", "Groups[1].Cost", "Groups[1].MaxBatch", "Groups[1].Accounts",
		"Limits[0].Quota", "Utilization", "Instances",
	} {
		require.ErrorContains(t, err, field)
	}
}

func TestTokensPointsAndOpenCalls(t *testing.T) {
	w := planner.Workload{Utilization: 1, Groups: []planner.Group{{
		Objects: 120, Every: time.Minute, MaxBatch: 2, Cost: 7, Units: sluice.Units{InputTokens: 300, OutputTokens: 200}, OpenFor: 10 * time.Second,
	}}, Limits: []sluice.Limit{
		{Quota: 80_000, Per: time.Minute, Kind: sluice.Bucket, Unit: sluice.Tokens},
		{Quota: 20_000, Per: time.Minute, Unit: sluice.OutputTokens},
		{Quota: 100, Per: time.Second, Unit: sluice.Points},
		{Quota: 5, Kind: sluice.Concurrent},
	}}
	plan, err := planner.Estimate(w)
	require.NoError(t, err)
	for i, want := range []struct {
		load float64
		ask  int
	}{{0.75, 60_000}, {1.2, 24_000}, {0, 1}, {2, 10}} {
		require.InDelta(t, want.load, plan.Limits[i].Load, 1e-9, i)
		require.Equal(t, want.ask, plan.Limits[i].Ask, i)
	}

	w.Groups[0].OpenFor, w.Groups[0].Units.Points = 0, -1
	_, err = planner.Estimate(w)
	require.ErrorContains(t, err, "Groups[0].OpenFor")
	require.ErrorContains(t, err, "Groups[0].Units")
}
