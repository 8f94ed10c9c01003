package sluicetest

import (
	"context"
	"fmt"
	"math"
	"testing"
	"testing/synctest"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sluice/sluice"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const ms, day = time.Millisecond, 24 * time.Hour

func bubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func enforcing(limits ...sluice.Limit) *Provider { return NewProvider(ProviderConfig{Limits: limits}) }

func newGuard(t *testing.T, cfg sluice.Config) *sluice.Guard {
	g, err := sluice.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { _ = g.Close() })
	return g
}

func do(ctx context.Context, g *sluice.Guard, fn func(context.Context) error) error {
	_, err := sluice.Do(ctx, g, sluice.Call{Attempts: 1}, func(ctx context.Context) (any, error) { return nil, fn(ctx) })
	return err
}

func verdict(t *testing.T, err error) sluice.Verdict {
	t.Helper()
	v, ok := VerdictOf(err)
	require.True(t, ok, "no verdict on %v", err)
	return v
}

func TestCounting(t *testing.T) {
	type step struct {
		at   time.Duration // since the start of 2000, in UTC
		call sluice.Call
		wait time.Duration // zero if served
	}
	a, b := sluice.Call{Endpoint: "a", Account: "a"}, sluice.Call{Endpoint: "b", Account: "b"}
	apart := []step{{0, a, 0}, {0, b, 0}, {0, a, time.Second}}
	work := sluice.Call{Units: sluice.Units{InputTokens: 2, OutputTokens: 3, Points: 7}}
	twice := []step{{0, work, 0}, {0, work, 0}, {0, a, 0}, {0, work, time.Second}}
	havana, err := time.LoadLocation("America/Havana")
	require.NoError(t, err)
	const skips = 92*day + 5*time.Hour // when Havana's clocks went from midnight to one, on 2 April

	for name, tc := range map[string]struct {
		limit sluice.Limit
		steps []step
		peak  int
	}{
		"sliding": {sluice.Limit{Quota: 2, Per: time.Second},
			[]step{{800 * ms, a, 0}, {900 * ms, b, 0}, {1100 * ms, a, 700 * ms}, {1800 * ms, a, 0}}, 3},
		"fixed": {sluice.Limit{Quota: 1, Per: time.Second, Kind: sluice.Fixed},
			[]step{{800 * ms, a, 0}, {900 * ms, a, 100 * ms}, {1000 * ms, a, 0}}, 2},
		"fixed in a zone": {sluice.Limit{Quota: 1, Per: time.Hour, Kind: sluice.Fixed, Location: time.FixedZone("", 20*60)},
			[]step{{0, a, 0}, {0, a, 40 * time.Minute}}, 2},
		"bucket": {sluice.Limit{Quota: 10, Per: time.Second, Kind: sluice.Bucket, Burst: 2},
			[]step{{0, a, 0}, {0, a, 0}, {0, a, 100 * ms}, {100 * ms, a, 0}, {100 * ms, a, 100 * ms}}, 5},
		"a bucket of tokens holds a quarter": {sluice.Limit{Quota: 20, Per: time.Second, Kind: sluice.Bucket, Unit: sluice.Tokens},
			[]step{{0, work, 0}, {0, work, 250 * ms}}, 10},
		"daily": {sluice.Limit{Quota: 1, Kind: sluice.Daily, Location: time.FixedZone("", 8*3600)},
			[]step{{0, a, 0}, {time.Hour, a, 15 * time.Hour}, {16 * time.Hour, a, 0}}, 2},
		"a day with no midnight": {sluice.Limit{Quota: 1, Kind: sluice.Daily, Location: havana},
			[]step{{skips - 2*time.Hour, a, 0}, {skips - time.Minute, a, time.Minute}, {skips, a, 0}}, 2},
		"monthly": {sluice.Limit{Quota: 1, Kind: sluice.Monthly},
			[]step{{0, a, 0}, {day, a, 30 * day}, {31 * day, a, 0}, {31 * day, a, 29 * day}}, 2},
		"cost": {sluice.Limit{Quota: 5, Per: time.Second},
			[]step{{0, a, 0}, {100 * ms, sluice.Call{Cost: 3}, 0}, {200 * ms, sluice.Call{Cost: 3}, 900 * ms}, {200 * ms, a, 0}}, 8},
		"the whole quota": {sluice.Limit{Quota: 5, Per: time.Second},
			[]step{{0, a, 0}, {100 * ms, a, 0}, {200 * ms, sluice.Call{Cost: 5}, 900 * ms}}, 7},
		"input tokens":  {sluice.Limit{Quota: 4, Per: time.Second, Unit: sluice.InputTokens}, twice, 6},
		"output tokens": {sluice.Limit{Quota: 6, Per: time.Second, Unit: sluice.OutputTokens}, twice, 9},
		"tokens":        {sluice.Limit{Quota: 10, Per: time.Second, Unit: sluice.Tokens}, twice, 15},
		"points":        {sluice.Limit{Quota: 14, Per: time.Second, Unit: sluice.Points}, twice, 21},
		"endpoints":     {sluice.Limit{Quota: 1, Per: time.Second, Endpoints: []string{"a"}}, apart, 2},
		"by account":    {sluice.Limit{Quota: 1, Per: time.Second, By: sluice.ByAccount}, apart, 2},
		"by endpoint":   {sluice.Limit{Quota: 1, Per: time.Second, By: sluice.ByEndpoint}, apart, 2},
	} {
		bubble(t, name, func(t *testing.T) {
			p, start, class := enforcing(tc.limit), time.Now(), sluice.ClassThrottled
			if tc.limit.Kind.Calendar() {
				class = sluice.ClassExhausted
			}
			for i, s := range tc.steps {
				time.Sleep(time.Until(start.Add(s.at)))
				if err := p.Call(t.Context(), s.call); s.wait == 0 {
					require.NoError(t, err, "step %d", i)
				} else {
					require.ErrorContains(t, err, `limit "limit-1"`, "step %d", i)
					require.Equal(t, sluice.Verdict{Class: class, RetryAfter: s.wait}, verdict(t, err), "step %d", i)
				}
			}
			assert.Equal(t, len(tc.steps), p.Stats().Calls())
			assert.Equal(t, tc.peak, p.Stats().Peak["limit-1"])
		})
	}
}

func TestACallIsOpenUntilItsReplyOrItsCancellation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewProvider(ProviderConfig{Limits: []sluice.Limit{{Name: "open", Quota: 2, Kind: sluice.Concurrent}}, Latency: time.Second})
		ctx, cancel := context.WithCancel(t.Context())
		go func() { assert.NoError(t, p.Call(t.Context(), sluice.Call{Cost: 9})) }()
		go func() { assert.ErrorIs(t, p.Call(ctx, sluice.Call{}), context.Canceled) }()
		synctest.Wait()
		go func() {
			v, _ := VerdictOf(p.Call(t.Context(), sluice.Call{}))
			assert.Equal(t, sluice.Verdict{Class: sluice.ClassThrottled}, v)
		}()
		synctest.Wait()
		cancel()
		synctest.Wait()
		require.NoError(t, p.Call(t.Context(), sluice.Call{}))
		assert.Equal(t, ProviderStats{Served: 3, Throttled: 1, Cost: 11, Peak: map[string]int{"open": 3}}, p.Stats())
	})
}

func TestAThrottleSpendsNothingAndNamesTheLongestWait(t *testing.T) {
	p := enforcing(sluice.Limit{Name: "app", Quota: 2, Per: time.Hour}, sluice.Limit{Name: "shop", Quota: 1, Per: day, By: sluice.ByAccount})
	require.NoError(t, p.Call(t.Context(), sluice.Call{Account: "a"}))
	require.ErrorContains(t, p.Call(t.Context(), sluice.Call{Account: "a"}), `"shop"`)
	require.NoError(t, p.Call(t.Context(), sluice.Call{Account: "b"}))
	require.ErrorContains(t, p.Call(t.Context(), sluice.Call{Account: "b"}), `"shop"`)
	require.ErrorContains(t, p.Call(t.Context(), sluice.Call{Account: "c"}), `"app"`)
}

func TestACallThatCanNeverBeServedSaysSo(t *testing.T) {
	p := enforcing(sluice.Limit{Quota: 100, Per: time.Hour, Kind: sluice.Bucket, Unit: sluice.Tokens})
	huge := sluice.Call{Units: sluice.Units{InputTokens: math.MaxInt, OutputTokens: math.MaxInt}}
	assert.ErrorContains(t, p.Call(t.Context(), huge), "holds only 25")
	err := p.Call(t.Context(), sluice.Call{Cost: -1})
	assert.ErrorContains(t, err, "Call.Cost is -1")
	assert.Equal(t, sluice.ClassPermanent, verdict(t, err).Class)
}

func TestAnOutageSpendsQuota(t *testing.T) {
	p := enforcing(sluice.Limit{Quota: 1, Per: time.Hour})
	p.SetDown(true)
	require.ErrorIs(t, p.Call(t.Context(), sluice.Call{}), ErrDown)
	p.SetDown(false)
	require.Error(t, p.Call(t.Context(), sluice.Call{}))
	assert.Equal(t, ProviderStats{Failed: 1, Throttled: 1, Peak: map[string]int{"limit-1": 2}}, p.Stats())
}

func TestKeys(t *testing.T) {
	each := []sluice.Limit{{Name: "key", Quota: 1, Per: time.Hour}}
	p := NewProvider(ProviderConfig{Keys: []sluice.Key{{Name: "a", Limits: each}, {Name: "b", Limits: each}}})
	with := func(key string) error {
		g := newGuard(t, sluice.Config{Keys: []sluice.Key{{Name: key}}})
		return do(t.Context(), g, func(ctx context.Context) error { return p.Call(ctx, sluice.Call{}) })
	}
	require.NoError(t, with("a"))
	require.ErrorIs(t, with("a"), sluice.ErrLimited)
	require.ErrorContains(t, with("c"), `key "c" is not among`)
	p.SetRevoked("b", true)
	require.ErrorIs(t, with("b"), sluice.ErrUnauthorized)
	p.SetRevoked("b", false)
	require.NoError(t, with("b"))
	assert.Equal(t, ProviderStats{Served: 2, Throttled: 1, Failed: 2, Cost: 2, Peak: map[string]int{"key": 2}}, p.Stats())
}

func TestSetQuotaKeepsSpending(t *testing.T) {
	p := enforcing(sluice.Limit{Name: "app", Quota: 5, Per: time.Hour})
	require.NoError(t, p.Call(t.Context(), sluice.Call{Cost: 2}))
	p.SetQuota("app", 3)
	require.NoError(t, p.Call(t.Context(), sluice.Call{}))
	require.Error(t, p.Call(t.Context(), sluice.Call{}))
}

func TestJitterComesBeforeTheCount(t *testing.T) {
	throttles := func(jitter time.Duration) (n int) {
		synctest.Test(t, func(t *testing.T) {
			p := NewProvider(ProviderConfig{Jitter: jitter, Latency: time.Second, Limits: []sluice.Limit{{Quota: 10, Per: time.Second}}})
			for range 100 {
				go p.Call(t.Context(), sluice.Call{}) //nolint:errcheck // Stats counts the outcomes
				time.Sleep(100 * ms)
			}
			time.Sleep(2 * time.Second)
			n = p.Stats().Throttled
		})
		return n
	}
	require.Zero(t, throttles(0))
	require.Positive(t, throttles(50*ms))
	require.Equal(t, throttles(50*ms), throttles(50*ms), "the seed fixes the run")
}

func TestOnlyIdleScopesAreForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := enforcing(sluice.Limit{Quota: 1, Per: time.Second, By: sluice.ByAccount})
		for i := range 10_000 {
			require.NoError(t, p.Call(t.Context(), sluice.Call{Account: fmt.Sprint(i)}))
			require.Error(t, p.Call(t.Context(), sluice.Call{Account: fmt.Sprint(max(i-99, 0))}))
			time.Sleep(10 * ms)
		}
		assert.Less(t, len(p.quotas[0].scopes), 1500)
	})
}

func TestBadArgumentsAreNamed(t *testing.T) {
	p, f := enforcing(), NewFleet(FleetConfig{})
	for want, misuse := range map[string]func(){
		"sluicetest: bad config: Limits[0].Per is 0s": func() { enforcing(sluice.Limit{Quota: 1}) },
		"Keys[0].Name must be":                        func() { NewProvider(ProviderConfig{Keys: make([]sluice.Key, 1)}) },
		"Jitter is -1ns":                              func() { NewProvider(ProviderConfig{Jitter: -1}) },
		`Dialect is "github"`:                         func() { NewProvider(ProviderConfig{Dialect: "github"}) },
		`no limit is named "app"`:                     func() { p.SetQuota("app", 1) },
		"the quota is -1":                             func() { p.SetQuota("app", -1) },
		`no key is named "a"`:                         func() { p.SetRevoked("a", true) },
		"Charge needs the context":                    func() { Charge(t.Context(), sluice.Units{}) },
		"Lag is -1ns":                                 func() { NewFleet(FleetConfig{Lag: -1}) },
		"none may be negative":                        func() { f.SetNetwork(Network{Jitter: -1}) },
		"are 20, 0 and 0; each must be from 0 to 1":   func() { f.SetNetwork(Network{Lost: 20}) },
		"are 0, NaN and 0":                            func() { f.SetNetwork(Network{Doubled: math.NaN()}) },
		"LateBy is not":                               func() { NewFleet(FleetConfig{Network: Network{Late: 0.5}}) },
		"not of this fleet":                           func() { f.Split(NewFleet(FleetConfig{}).Join()) },
	} {
		func() {
			defer func() { assert.Contains(t, fmt.Sprint(recover()), want) }()
			misuse()
		}()
	}
}
