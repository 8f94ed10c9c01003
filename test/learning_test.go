package test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

// providerOver returns the calls served each second over the next span, and the
// percentage of calls throttled.
func providerOver(p *sluicetest.Provider, span time.Duration) (rate, throttled float64) {
	before := p.Stats()
	time.Sleep(span)
	after := p.Stats()
	return float64(after.Served-before.Served) / span.Seconds(),
		100 * float64(after.Throttled-before.Throttled) / float64(after.Calls()-before.Calls())
}

func TestLearningAQuotaThatIsHalfTheConfiguredOne(t *testing.T) {
	for name, c := range map[string]struct {
		limits              []sluice.Limit
		kind                sluice.Kind
		noHint              bool
		accounts, endpoints int
	}{
		"sliding":       {limits: perSecond(100)},
		"no hint":       {limits: perSecond(100), noHint: true},
		"fixed":         {limits: perSecond(100), kind: sluice.Fixed},
		"bucket":        {limits: perSecond(100), kind: sluice.Bucket},
		"two endpoints": {limits: perSecond(100), endpoints: 2},
		"many accounts": {limits: perSecond(100), accounts: 30},
		"no limit":      {},
		"nothing known": {noHint: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := sluicetest.NewProvider(sluicetest.ProviderConfig{
					Limits: []sluice.Limit{{Name: "app", Quota: 50, Per: time.Second, Kind: c.kind, Burst: 10}},
					Jitter: 10 * time.Millisecond, Latency: 20 * time.Millisecond,
				})
				g := newGuard(t, sluice.Config{Limits: c.limits})
				var calls atomic.Int64
				defer flood(8, func(ctx context.Context) error {
					var call sluice.Call
					if n := int(calls.Add(1)); c.accounts > 0 {
						call.Account = fmt.Sprint(n % c.accounts)
					} else if c.endpoints > 0 {
						call.Endpoint = fmt.Sprint(n % c.endpoints)
					}
					return do(ctx, g, call, func(ctx context.Context) error {
						err := p.Call(ctx, call)
						if _, throttled := sluicetest.VerdictOf(err); throttled && c.noHint {
							return sluice.Throttled(err, 0)
						}
						return err
					})
				})()

				time.Sleep(10 * time.Second)
				early, earlyThrottled := providerOver(p, 10*time.Second)
				late, lateThrottled := providerOver(p, 40*time.Second)
				assert.GreaterOrEqual(t, min(early, late), 40.0)
				assert.Less(t, max(earlyThrottled, lateThrottled), 2.0)

				p.SetQuota("app", 100)
				returned := time.Now()
				for rate := 0.0; rate < 79 && time.Since(returned) <= time.Minute; {
					rate, _ = providerOver(p, time.Second)
				}
				assert.LessOrEqual(t, time.Since(returned), time.Minute)
				t.Logf("10-20 s: %.1f%% used, %.2f%% throttled; 20-60 s: %.1f%% used, %.2f%% throttled; back at 80/s after %v",
					2*early, earlyThrottled, 2*late, lateThrottled, time.Since(returned))
				if c.limits != nil {
					rate, _ := providerOver(p, 5*time.Second)
					assert.InDelta(t, 80, rate, 1, "never above the configured share")
				}
			})
		})
	}
}

func throttleOnce(t *testing.T, g *sluice.Guard, call sluice.Call, v sluice.Verdict) {
	t.Helper()
	call.Attempts, v.Class = 1, sluice.ClassThrottled
	require.ErrorIs(t, do(t.Context(), g, call, failWith(sluice.Mark(errDown, v))), errDown)
}

func slowedLimits(g *sluice.Guard) (names []string) {
	for _, l := range g.Stats().Limits {
		if l.Learned < l.Rate {
			names = append(names, l.Key+l.Limit.Name)
		}
	}
	return names
}

func TestLearningSlowsOnlyTheLimitConcerned(t *testing.T) {
	limits := []sluice.Limit{
		{Name: "app", Quota: 100, Per: time.Second},
		{Name: "orders", Quota: 20, Per: time.Second, Endpoints: []string{"orders"}},
		{Name: "shop", Quota: 30, Per: time.Second, By: sluice.ByAccount},
		{Name: "day", Quota: 1000, Kind: sluice.Daily},
	}
	for name, c := range map[string]struct {
		endpoint string
		verdict  sluice.Verdict
		want     []string
	}{
		"app":                      {"orders", sluice.Verdict{Scope: sluice.ScopeApp}, []string{"app"}},
		"endpoint":                 {"orders", sluice.Verdict{Scope: sluice.ScopeEndpoint}, []string{"orders"}},
		"account":                  {"orders", sluice.Verdict{Scope: sluice.ScopeAccount}, []string{"shop"}},
		"no scope":                 {"items", sluice.Verdict{}, []string{"shop"}},
		"no scope, a shared limit": {"orders", sluice.Verdict{}, nil},
		"not our rate":             {"orders", sluice.Verdict{Scope: sluice.ScopeApp, KeepRate: true}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g := newGuard(t, sluice.Config{Limits: limits})
				throttleOnce(t, g, sluice.Call{Endpoint: c.endpoint, Account: "a"}, c.verdict)
				assert.Equal(t, c.want, slowedLimits(g))
				time.Sleep(time.Minute)
				assert.Empty(t, slowedLimits(g))
			})
		})
	}
}

func TestLearningBlamesASharedLimitAtTheThirdAccount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: perSecond(100)})
		for _, account := range []string{"a", "a", "b", "a", "b"} {
			throttleOnce(t, g, sluice.Call{Account: account}, sluice.Verdict{})
		}
		assert.Empty(t, slowedLimits(g))
		throttleOnce(t, g, sluice.Call{Account: "c"}, sluice.Verdict{})
		assert.Equal(t, []string{"app"}, slowedLimits(g))
	})
}

func TestLearningCutsOncePerEpisode(t *testing.T) {
	learnedAfter := func(throttles int) (learned float64) {
		synctest.Test(t, func(t *testing.T) {
			g := newGuard(t, sluice.Config{Limits: []sluice.Limit{{Quota: 100, Per: time.Second, Burst: 50}}})
			var wg sync.WaitGroup
			for range throttles {
				wg.Go(func() {
					assert.Error(t, do(t.Context(), g, sluice.Call{Attempts: 1}, func(context.Context) error {
						time.Sleep(50 * time.Millisecond)
						return sluice.Throttled(nil, time.Second)
					}))
				})
			}
			wg.Wait()
			learned = g.Stats().Limits[0].Learned
		})
		return learned
	}
	assert.Less(t, learnedAfter(1), 80.0)
	assert.Equal(t, learnedAfter(1), learnedAfter(50))
}

func TestLearningRecoversFromAProviderThatRefusedEverything(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: perSecond(20)})
		recovers := time.Now().Add(5 * time.Minute)
		var served timeline
		defer flood(1, func(ctx context.Context) error {
			err := do(ctx, g, sluice.Call{}, func(context.Context) error {
				if time.Now().Before(recovers) {
					return sluice.Throttled(nil, time.Second)
				}
				served.mark()
				return nil
			})
			if err != nil {
				time.Sleep(time.Second)
			}
			return err
		})()
		time.Sleep(time.Until(recovers) + 61*time.Second)
		assert.InDelta(t, 16, served.between(time.Now().Add(-time.Second), time.Now()), 1)
	})
}

// A reportingProvider allows quota calls in each aligned window, and says in
// each reply what is left. Its replies overtake one another.
type reportingProvider struct {
	quota int
	per   time.Duration

	mu                      sync.Mutex
	reset                   time.Time
	left, served, throttled int
}

func (p *reportingProvider) call(ctx context.Context, g *sluice.Guard) error {
	return do(ctx, g, sluice.Call{}, func(ctx context.Context) error {
		p.mu.Lock()
		if !time.Now().Before(p.reset) {
			p.reset, p.left = time.Now().Truncate(p.per).Add(p.per), p.quota
		}
		if p.left == 0 {
			defer p.mu.Unlock()
			p.throttled++
			return sluice.Throttled(errors.New("none left"), time.Until(p.reset))
		}
		p.left, p.served = p.left-1, p.served+1
		left, reset, latency := p.left, p.reset, time.Duration(10+p.served*37%90)*time.Millisecond
		p.mu.Unlock()
		time.Sleep(latency)
		g.Observe(ctx, sluice.Call{}, sluice.Allowance{Quota: p.quota, Remaining: left, Reset: time.Until(reset), Scope: sluice.ScopeApp})
		return nil
	})
}

func TestObserveSlowsCallsBeforeTheProviderHasTo(t *testing.T) {
	for _, instances := range []int{1, 3} {
		t.Run(fmt.Sprint(instances, " instances"), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := &reportingProvider{quota: 200, per: 10 * time.Second}
				var stops []func()
				for range instances {
					g := newGuard(t, sluice.Config{Partition: sluice.Partition{Instances: instances}})
					stops = append(stops, flood(8, func(ctx context.Context) error { return p.call(ctx, g) }))
				}
				time.Sleep(5*p.per - time.Second/5)
				for _, stop := range stops {
					stop()
				}
				t.Logf("%d of 1000 served, %d throttled", p.served, p.throttled)
				assert.Zero(t, p.throttled)
				assert.GreaterOrEqual(t, p.served, 950)
			})
		})
	}
}

func TestObserveSpreadsTheLastFifthAndStopsAtZero(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{MaxPause: 10 * time.Minute})
		a, b := sluice.Call{Account: "a"}, sluice.Call{Account: "b"}
		waitAfter := func(remaining int, reset time.Duration, call sluice.Call) time.Duration {
			g.Observe(t.Context(), a, sluice.Allowance{Quota: 100, Remaining: remaining, Reset: reset, Scope: sluice.ScopeAccount})
			_, wait := g.Allow(call)
			return wait
		}
		assert.Zero(t, waitAfter(0, 0, a), "a report with no reset is ignored")
		assert.Zero(t, waitAfter(21, time.Minute, a))
		assert.Equal(t, 6*time.Second, waitAfter(9, time.Minute, a))
		assert.Zero(t, waitAfter(9, time.Minute, b))
		critical := sluice.Call{Account: "a", Priority: sluice.Critical}
		assert.Zero(t, waitAfter(9, time.Minute, critical))
		assert.Equal(t, time.Minute, waitAfter(0, time.Minute, critical))
		assert.Equal(t, 10*time.Minute, waitAfter(0, 1000*time.Hour, a))
		time.Sleep(10 * time.Minute)
		assert.NoError(t, g.Wait(t.Context(), sluice.Call{Account: "a", MaxWait: sluice.NoWait}))
	})
}

func TestObserveNeverRaisesTheRateAboveTheShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: perSecond(10)})
		var sent timeline
		defer flood(4, func(ctx context.Context) error {
			return do(ctx, g, sluice.Call{}, func(ctx context.Context) error {
				sent.mark()
				g.Observe(ctx, sluice.Call{}, sluice.Allowance{Quota: 1e6, Remaining: 1e6, Reset: time.Second})
				return nil
			})
		})()
		time.Sleep(5 * time.Second)
		assert.Equal(t, 8, sent.peak(time.Second))
	})
}
