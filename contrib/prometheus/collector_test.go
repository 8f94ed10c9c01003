package sluiceprom

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/contrib/prometheus/internal/tool"
	"github.com/sluice/sluice/internal/metrics"
	"github.com/sluice/sluice/queue"
)

type fixedQueue queue.Stats

func (q fixedQueue) Stats() queue.Stats       { return queue.Stats(q) }
func (q fixedQueue) Progress() queue.Progress { return queue.Progress{Behind: q.OldestAge} }

func scrape(t *testing.T, collectors ...prometheus.Collector) string {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(collectors...)
	w := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	require.Equal(t, http.StatusOK, w.Code, w.Body.String())
	return w.Body.String()
}

func newGuard(t *testing.T, cfg sluice.Config) *sluice.Guard {
	g, err := sluice.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, g.Close()) })
	return g
}

func fail(t *testing.T, g *sluice.Guard, call sluice.Call, cause error) {
	call.Attempts = 1
	_, err := sluice.Do(t.Context(), g, call, func(context.Context) (int, error) { return 0, cause })
	require.ErrorIs(t, err, cause)
}

// busy scrapes a guard that has every feature in use, with name for every name.
// Its two caches and two queues share that name.
func busy(t *testing.T, name string) (text string) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{
			Name: name,
			Limits: []sluice.Limit{
				{Name: name, Quota: 10, Per: time.Second, By: sluice.ByAccount},
				{Name: "tokens", Quota: 1000, Per: time.Minute, Unit: sluice.Tokens}, {Name: "streams", Quota: 2, Kind: sluice.Concurrent},
				{Name: "month", Quota: 50, Kind: sluice.Monthly, By: sluice.ByAccount},
			},
			Keys:    []sluice.Key{{Name: name, Limits: []sluice.Limit{{Name: "day", Quota: 100, Kind: sluice.Daily}}}},
			Breaker: sluice.BreakerConfig{Failures: 2, Cooldown: time.Hour}, Adaptive: &sluice.AdaptiveConfig{},
		})
		for range 2 {
			cache, err := sluice.NewCache(g, sluice.CacheConfig[int, int]{
				Name: name, TTL: time.Hour, Load: func(context.Context, int) (int, error) { return 0, nil },
			})
			require.NoError(t, err)
			for range 3 {
				_, err = cache.Get(t.Context(), 1)
				require.NoError(t, err)
			}
			fail(t, g, sluice.Call{Endpoint: "down", Units: sluice.Units{InputTokens: 30}}, errors.New("down"))
		}
		fail(t, g, sluice.Call{Account: "busy"}, sluice.Throttled(nil, time.Hour))
		q := fixedQueue{Name: name, Ready: 4, OldestAge: time.Minute, DeadByCause: []queue.CauseCount{{Cause: queue.CausePanic, Count: 1}}}
		text = scrape(t, NewCollector(g, q, q))
	})
	return text
}

func TestValues(t *testing.T) {
	text := busy(t, "x")
	for _, line := range []string{
		`sluice_admitted_total{guard="x"} 5`,
		`sluice_throttles_total{guard="x"} 1`,
		`sluice_errors_total{guard="x",limit="",reason="failed"} 2`,
		`sluice_errors_total{guard="x",limit="",reason="unauthorized"} 0`,
		`sluice_breakers{guard="x",state="open"} 1`,
		`sluice_held_scopes{guard="x",state="paused"} 1`,
		`sluice_limit_rate{guard="x",key="",limit="x"} 8`,
		`sluice_limit_used_ratio{guard="x",key="x",limit="day"} 0.05`,
		`sluice_limit_info{guard="x",key="",kind="sliding",limit="tokens",unit="tokens"} 1`,
		`sluice_limit_spent_total{guard="x",key="",limit="tokens"} 60`,
		`sluice_limit_open{guard="x",key="",limit="streams"} 0`,
		`sluice_key_admitted_total{guard="x",key="x"} 5`,
		`sluice_failures_total{guard="x"} 2`,
		`sluice_limit_fullest_ratio{guard="x",key="",limit="month"} 0.08`,
		`sluice_limit_overspend_risk{cause="restart",guard="x",key="x",limit="day"} 1`,
		`sluice_queue_behind_seconds{guard="x",queue="x"} 60`,
		`sluice_fleet_ready{guard="x"} 1`,
		`sluice_cache_hits_total{cache="x",guard="x"} 4`,
		`sluice_queue_jobs{guard="x",queue="x",state="ready"} 8`,
		`sluice_queue_oldest_age_seconds{guard="x",queue="x"} 60`,
		`sluice_queue_dead_letters{cause="panic",guard="x",queue="x"} 2`,
	} {
		require.Contains(t, text, line+"\n")
	}
}

func TestEveryMetricIsExportedAndDocumented(t *testing.T) {
	text := busy(t, "x")
	manual, err := os.ReadFile("../../docs/monitoring.md")
	require.NoError(t, err)
	for _, m := range metrics.All {
		require.Contains(t, text, "\n"+nameOf(m)+"{")
		require.Contains(t, string(manual), "`"+strings.TrimPrefix(nameOf(m), "sluice_")+"`")
	}
	rules, err := os.ReadFile("alerts.yml")
	require.NoError(t, err)
	for _, name := range regexp.MustCompile(`sluice_\w+`).FindAllString(string(rules), -1) {
		require.Contains(t, text, "\n"+name+"{")
	}
}

func TestTrafficAddsNoSeries(t *testing.T) {
	g := newGuard(t, sluice.Config{Limits: []sluice.Limit{{Quota: 10, Per: time.Second, By: sluice.ByAccount}}})
	series := func(from, to int) int {
		for i := from; i < to; i++ {
			fail(t, g, sluice.Call{Endpoint: "\xff" + strconv.Itoa(i), Account: strconv.Itoa(i)}, sluice.Throttled(nil, time.Hour))
		}
		return strings.Count(scrape(t, NewCollector(g)), "\n")
	}
	require.Equal(t, series(0, 1), series(1, 1000))
}

func TestGuardsShareARegistry(t *testing.T) {
	text := scrape(t, NewCollector(newGuard(t, sluice.Config{Name: "\xfe"})), NewCollector(newGuard(t, sluice.Config{Name: "\xff"})))
	require.Equal(t, 2, strings.Count(text, "\nsluice_calls_total{"))
}

func TestPromtoolAccepts(t *testing.T) {
	promtool := tool.Find(t, "promtool")
	for _, args := range []string{"check metrics", "check rules alerts.yml", "test rules testdata/alerts_test.yml"} {
		cmd := exec.CommandContext(t.Context(), promtool, strings.Fields(args)...)
		cmd.Stdin = strings.NewReader(busy(t, "odd \xff\"\n\\ name"))
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "promtool %s: %s", args, out)
	}
}
