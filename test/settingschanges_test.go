package test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

func TestAChangeOfSettingsIsAnEvent(t *testing.T) { synctest.Test(t, changeSettingsInSteps) }

func changeSettingsInSteps(t *testing.T) {
	var g *sluice.Guard
	var changes []string
	g = newGuard(t, sluice.Config{
		Limits: []sluice.Limit{{Name: "app", Quota: 100, Per: time.Second}, {Name: "day", Quota: 900, Kind: sluice.Daily}},
		OnEvent: func(_ context.Context, e sluice.Event) {
			assert.Equal(t, sluice.EventSettings, e.Kind)
			assert.NoError(t, g.Update(g.Settings()), "which would hang under the guard's lock")
			changes = append(changes, e.Changes)
		},
	})
	for _, step := range []struct{ file, want string }{
		{`{"instances": 4, "utilization": "auto"}`, `Utilization 0.8 -> auto, Instances 1 -> 4`},
		{`{"instances": 4}`, ``},
		{
			`{"limits": [{"name": "day", "quota": 900, "kind": "daily", "location": "Asia/Shanghai"}, {"name": "app", "quota": 50, "per": "1m", "endpoints": ["a\nb"]}]}`,
			`limit "day" Location UTC -> Asia/Shanghai; limit "app" Quota 100 -> 50, Per 1s -> 1m0s, Endpoints [] -> ["a\nb"]`,
		},
		{
			`{"limits": [], "keys": [{"name": "k", "limits": [{"quota": 8, "kind": "concurrent", "by": "account"}]}], "degraded": true, "shed_below": "critical"}`,
			`key "k" added; key "k" limit "limit-1" added: Quota 8, Kind concurrent, By account, Location UTC; ` +
				`Degraded false -> true, ShedBelow normal -> critical; limit "day" removed; limit "app" removed`,
		},
	} {
		changes = nil
		require.NoError(t, reloadFile(g, step.file))
		assert.Equal(t, step.want, strings.Join(changes, "\n"))
	}

	changes = nil
	require.Error(t, g.Update(sluice.Settings{Rank: 7}))
	assert.Empty(t, changes)
	updateSettings(t, g, func(s *sluice.Settings) {
		for i := range 50 {
			s.Keys = append(s.Keys, sluice.Key{Name: fmt.Sprint(i)})
		}
	})
	assert.True(t, strings.HasSuffix(changes[0], `key "39" added; and 10 more`), changes[0])
}

func TestUpdateOutlivesAHookThatWaitsForItsCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		events := make(chan sluice.Event)
		g := newGuard(t, sluice.Config{OnEvent: func(_ context.Context, e sluice.Event) { events <- e }})
		require.NoError(t, g.Update(sluice.Settings{Instances: 2}))
		assert.Equal(t, "Instances 1 -> 2", (<-events).Changes)
	})
}

func TestEveryChangeOfSettingsIsLoggedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, closeAndRead := loggedGuard(t, sluice.Config{})
		for i := range 4 {
			updateSettings(t, g, func(s *sluice.Settings) { s.Degraded = i%2 == 0 })
		}
		lines := closeAndRead()
		require.Len(t, lines, 4)
		assert.Contains(t, lines[2], `level=INFO msg="sluice: settings" guard=default count=1 changes="Degraded false -> true"`)
	})
}
