package main

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func simulateHour(t *testing.T, how strategy) (r result) {
	synctest.Test(t, func(t *testing.T) {
		var err error
		r, err = scenario{speed: 1, warmUp: 2 * time.Minute, length: time.Hour, jitter: 50 * time.Millisecond}.run(how)
		require.NoError(t, err)
	})
	t.Logf("%+v", r)
	require.Zero(t, r.throttles)
	require.Zero(t, r.failures)
	return r
}

func TestBatchedHour(t *testing.T) {
	r := simulateHour(t, batched)
	require.LessOrEqual(t, r.mean, 0.5)
	require.LessOrEqual(t, r.oldestHot, 35*time.Second)
	require.LessOrEqual(t, r.oldestCold, 605*time.Second)
}

func TestTieredHourMatchesThePlan(t *testing.T) {
	r := simulateHour(t, tiered)
	require.InEpsilon(t, r.mean, r.planned, 0.1)
	require.LessOrEqual(t, r.oldestHot, 35*time.Second)
}

func TestNaiveFallsBehindWithoutThrottles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, err := scenario{speed: 1, warmUp: 2 * time.Minute, length: 5 * time.Minute}.run(naive)
		require.NoError(t, err)
		require.Zero(t, r.throttles)
		require.InEpsilon(t, 0.97*quota, r.mean, 0.02)
		require.Greater(t, r.oldestHot, 45*time.Second)
	})
}

func TestPrintsARowForEachStrategy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		require.NoError(t, compare(&out, scenario{speed: 50, warmUp: time.Minute, length: time.Minute}))
		for _, how := range strategies {
			require.Regexp(t, "\n"+how.name+` +[\d.]+/s +[\d.]+/s +\d+/s +0 +0 +\d+ s +\d+ s\n`, out.String())
		}
	})
}
