package status

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

// BenchmarkPage renders the page of a guard with 100,000 accounts. Stall-ms is the longest that
// a call beside a render takes, as the median over the renders.
func BenchmarkPage(b *testing.B) {
	const accounts = 100_000
	failing := func(err error) func(*sluice.Guard, call) {
		return func(g *sluice.Guard, c call) {
			_, _ = sluice.Do(b.Context(), g, c, func(context.Context) (int, error) { return 0, err })
		}
	}
	for name, visit := range map[string]func(*sluice.Guard, call){
		"healthy":   failing(nil),
		"throttled": failing(sluice.Throttled(nil, time.Hour)),
		"failing": func(g *sluice.Guard, c call) {
			failing(errDown)(g, c)
			failing(nil)(g, call{}) // which keeps the endpoint's breaker closed
		},
		"paused": func(g *sluice.Guard, c call) {
			require.NoError(b, g.Pause(sluice.Target{Account: c.Account}, sluice.Forever))
		},
		"waiting": func(g *sluice.Guard, c call) {
			c.Endpoint = "slow"
			go g.Wait(b.Context(), c) //nolint:errcheck // only the waiting matters
		},
	} {
		b.Run(name, func(b *testing.B) {
			g := newGuard(b, sluice.Config{
				MaxScopes: 2 * accounts, MaxWaiters: accounts, MaxWait: 1000 * time.Hour, Retry: sluice.RetryConfig{Attempts: 1},
				Limits: limits{
					{Name: "day", Quota: 1e9, Kind: sluice.Daily, By: sluice.ByAccount},
					{Name: "slow", Quota: 1, Per: 10 * time.Second, Endpoints: []string{"slow"}},
				},
			})
			for i := range accounts {
				visit(g, ofAccount(strconv.Itoa(i)))
			}
			for name == "waiting" && g.Stats().Waiting[sluice.Normal] < accounts-10 {
				time.Sleep(100 * time.Millisecond)
			}
			var longest atomic.Int64
			var caller sync.WaitGroup
			ctx, stop := context.WithCancel(b.Context())
			caller.Go(func() {
				for ctx.Err() == nil {
					began := time.Now()
					g.Allow(call{})
					longest.Store(max(longest.Load(), int64(time.Since(began))))
				}
			})
			h := Handler(g)
			var stalls []int64
			for b.Loop() {
				get(h, "/")
				stalls = append(stalls, longest.Swap(0))
			}
			stop()
			caller.Wait()
			slices.Sort(stalls)
			b.ReportMetric(float64(stalls[len(stalls)/2])/1e6, "stall-ms")
		})
	}
}
