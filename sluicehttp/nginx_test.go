package sluicehttp_test

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicehttp"
)

const nginxRate = 50

// The location serves a file, because "return" would answer before limit_req runs.
const nginxConfig = `
daemon off;
master_process off;
pid nginx.pid;
error_log stderr crit;
events {}
http {
	access_log off;
	client_body_temp_path temp;
	proxy_temp_path temp;
	fastcgi_temp_path temp;
	uwsgi_temp_path temp;
	scgi_temp_path temp;
	limit_req_zone $server_port zone=api:1m rate=%dr/s;
	server {
		listen %s;
		location / { limit_req zone=api %s; root .; }
	}
}`

// startNginx returns a URL that is limited to nginxRate.
func startNginx(t testing.TB, burst string) string {
	binary, err := exec.LookPath("nginx")
	if err != nil {
		binary, err = exec.LookPath("/usr/sbin/nginx")
	}
	if err != nil && os.Getenv("CI") == "" {
		t.Skip("nginx is not installed")
	}
	require.NoError(t, err, "CI must install nginx")

	free, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	addr, dir := free.Addr().String(), t.TempDir()
	free.Close()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "nginx.conf"), fmt.Appendf(nil, nginxConfig, nginxRate, addr, burst), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "item"), []byte("tea"), 0o600))

	nginx := exec.CommandContext(t.Context(), binary, "-p", dir, "-c", "nginx.conf", "-e", "stderr")
	nginx.Stderr = os.Stderr
	require.NoError(t, nginx.Start())
	t.Cleanup(func() { _ = nginx.Wait() }) // the context has killed it
	require.Eventually(t, func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	}, 10*time.Second, 10*time.Millisecond)
	return "http://" + addr + "/item"
}

func nginxBase(t testing.TB) *http.Transport {
	base := &http.Transport{MaxIdleConnsPerHost: 8}
	t.Cleanup(base.CloseIdleConnections)
	return base
}

func guardedForNginx(t testing.TB, utilization float64) http.RoundTripper {
	return newTransport(t, newGuard(t, sluice.Config{
		Limits:      []sluice.Limit{{Quota: nginxRate, Per: time.Second}},
		Utilization: utilization,
		Retry:       sluice.RetryConfig{Attempts: 1},
	}), sluicehttp.Config{Base: nginxBase(t), Provider: sluicehttp.Nginx()})
}

// press sends calls as fast as four callers can, and counts the rejections.
func press(t testing.TB, transport http.RoundTripper, url string, calls int) int {
	var sent, rejected atomic.Int64
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for sent.Add(1) <= int64(calls) {
				if got := fetch(transport, request("GET "+url, "")); got.status == http.StatusServiceUnavailable {
					rejected.Add(1)
				} else {
					assert.NoError(t, got.err)
					assert.Equal(t, "tea", got.body)
				}
			}
		})
	}
	wg.Wait()
	return int(rejected.Load())
}

func TestNginxRejectsABareClientButNotAGuardedOne(t *testing.T) {
	const burst = "burst=5 nodelay"
	assert.Positive(t, press(t, nginxBase(t), startNginx(t, burst), 100))
	assert.Zero(t, press(t, guardedForNginx(t, sluice.Auto), startNginx(t, burst), 100))
}

func TestNginxsRejectionsAreRetriedWithNoLimitConfigured(t *testing.T) {
	guard := newGuard(t, sluice.Config{Retry: sluice.RetryConfig{Attempts: 10}})
	transport := newTransport(t, guard, sluicehttp.Config{Base: nginxBase(t), Provider: sluicehttp.Nginx()})
	assert.Zero(t, press(t, transport, startNginx(t, "burst=5 nodelay"), 20))
	assert.Positive(t, guard.Stats().Throttles)
}

// BenchmarkNginx runs in real time: 1,000 calls take 20 to 25 seconds.
func BenchmarkNginx(b *testing.B) {
	const calls = 1000
	for _, tc := range []struct {
		name, burst string
		utilization float64
	}{{"burst=5,utilization=auto", "burst=5 nodelay", sluice.Auto}, {"no-burst,utilization=default", "", 0}} {
		b.Run(tc.name, func(b *testing.B) {
			url, transport := startNginx(b, tc.burst), guardedForNginx(b, tc.utilization)
			rejected := 0
			for b.Loop() {
				rejected += press(b, transport, url, calls)
			}
			b.ReportMetric(float64(rejected), "rejections")
			b.ReportMetric(100*float64(b.N*calls-rejected-1)/b.Elapsed().Seconds()/nginxRate, "%used")
		})
	}
}
