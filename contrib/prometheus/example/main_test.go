package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/contrib/prometheus/internal/tool"
)

func listen(t *testing.T) net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return l
}

func TestRealPrometheusScrapes(t *testing.T) {
	prometheus, promtool := tool.Find(t, "prometheus"), tool.Find(t, "promtool")
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	metrics, served := listen(t), make(chan error, 1)
	go func() { served <- serve(ctx, metrics) }()

	rules, err := filepath.Abs("../alerts.yml")
	require.NoError(t, err)
	dir := t.TempDir()
	config := filepath.Join(dir, "prometheus.yml")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, `
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs: [{job_name: example, static_configs: [{targets: [%q]}]}]
`, rules, metrics.Addr()), 0o600))

	log, err := os.Create(filepath.Join(dir, "log"))
	require.NoError(t, err)
	defer log.Close()
	server := exec.CommandContext(ctx, prometheus, "--config.file="+config,
		"--storage.tsdb.path="+filepath.Join(dir, "data"), "--web.listen-address=127.0.0.1:0")
	server.Stderr = log
	require.NoError(t, server.Start())
	defer func() {
		stop()
		_ = server.Wait() // it was killed
		require.NoError(t, <-served)
	}()

	var web string // Prometheus picks its own port, since one that we had picked might be taken by then
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		logged, _ := os.ReadFile(log.Name())
		match := regexp.MustCompile(`"Listening on".* address=(127\.0\.0\.1:\d+)`).FindSubmatch(logged)
		require.NotNil(t, match, "%s", logged)
		web = string(match[1])
	}, time.Minute, 50*time.Millisecond)

	for _, query := range []string{
		`sluice_limit_quota{guard="marketplace",limit="app"} == 20`,
		`rate(sluice_limit_spent_total{limit="app"}[10s]) > 0 < 20`,
		`sluice_limit_waiting{limit="app"} > 0`,
		`sluice_limit_used_ratio{limit="day"} > 0`,
		`sluice_cache_hits_total{cache="items"} > 0`,
	} {
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			out, _ := exec.CommandContext(ctx, promtool, "query", "instant", "http://"+web, query).CombinedOutput()
			assert.Contains(t, string(out), `job="example"`)
		}, time.Minute, 500*time.Millisecond, query)
	}
}
