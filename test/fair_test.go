package test

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

// queueUp leaves that many calls waiting, and returns a function that ends them.
func queueUp(g *sluice.Guard, calls int, call func(i int) sluice.Call) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var callers sync.WaitGroup
	for i := range calls {
		callers.Go(func() { _ = do(ctx, g, call(i), succeed) })
	}
	synctest.Wait()
	return func() { cancel(); callers.Wait() }
}

func onEndpoints(account string, n int) func(int) sluice.Call {
	return func(i int) sluice.Call { return sluice.Call{Account: account, Endpoint: strconv.Itoa(i % n)} }
}

func TestAQuietAccountPassesABusyOne(t *testing.T) {
	for _, endpoints := range []int{1, 50, 1999} {
		synctest.Test(t, func(t *testing.T) {
			g := newGuard(t, sluice.Config{Limits: perSecond(100), Fair: true})
			defer queueUp(g, 2000, onEndpoints("busy", endpoints))()
			var longest time.Duration
			for range 20 {
				began := time.Now()
				require.NoError(t, do(t.Context(), g, sluice.Call{Account: "quiet", Endpoint: "0", MaxWait: 50 * time.Millisecond}, succeed))
				longest = max(longest, time.Since(began))
				time.Sleep(103 * time.Millisecond)
			}
			t.Logf("beside %d endpoints, the quiet account waited up to %v", endpoints, longest)
		})
	}
}

// A rival is an account that keeps the guard saturated.
type rival struct {
	call               sluice.Call
	callers, endpoints int
	timeout            time.Duration
}

// sharesOf returns the part of what was spent in a span that each rival had.
func sharesOf(g *sluice.Guard, span time.Duration, rivals ...rival) (shares []float64, total int64) {
	spent := make([]atomic.Int64, len(rivals))
	for i, r := range rivals {
		var next atomic.Int64
		defer flood(r.callers, func(ctx context.Context) error {
			call := r.call
			call.Account, call.Endpoint = strconv.Itoa(i), strconv.Itoa(int(next.Add(1))%max(r.endpoints, 1))
			if r.timeout > 0 { // as a client that hangs up, which no forecast can see
				var cancel func()
				ctx, cancel = context.WithCancel(ctx)
				defer time.AfterFunc(r.timeout, cancel).Stop()
				defer cancel()
			}
			return do(ctx, g, call, func(context.Context) error {
				spent[i].Add(int64(max(call.Cost, call.Units.Points, 1)))
				return nil
			})
		})()
	}
	time.Sleep(span)
	for i := range spent {
		shares = append(shares, float64(spent[i].Load()))
		total += int64(shares[i])
	}
	for i := range shares {
		shares[i] /= float64(total)
	}
	return shares, total
}

func TestSaturatingAccountsGetEqualShares(t *testing.T) {
	for name, c := range map[string]struct {
		limit sluice.Limit
		rival func(i int) rival
	}{
		"by cost": {perSecond(100)[0], func(i int) rival { return rival{call: sluice.Call{Cost: 1 + i}, callers: 5} }},
		"by points": {sluice.Limit{Quota: 100, Per: time.Second, Kind: sluice.Bucket, Unit: sluice.Points},
			func(i int) rival { return rival{call: sluice.Call{Units: sluice.Units{Points: 1 + 2*i}}, callers: 5} }},
		"one call at a time":     {perSecond(100)[0], func(i int) rival { return rival{call: sluice.Call{Cost: 1 + i}, callers: 1} }},
		"whatever the endpoints": {perSecond(100)[0], func(i int) rival { return rival{callers: 2 + 5*i, endpoints: 1 + 5*i} }},
		"though callers give up": {perSecond(100)[0], func(i int) rival {
			return rival{call: sluice.Call{Cost: 2}, callers: 8, endpoints: 1 + i, timeout: time.Duration(i%2) * 900 * time.Millisecond}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var rivals []rival
				for i := range 10 {
					rivals = append(rivals, c.rival(i))
				}
				shares, total := sharesOf(newGuard(t, sluice.Config{Limits: []sluice.Limit{c.limit}, Fair: true}), 2*time.Minute, rivals...)
				unfair, unfairTotal := sharesOf(newGuard(t, sluice.Config{Limits: []sluice.Limit{c.limit}}), time.Minute, rivals...)
				t.Logf("%.4f of %d a minute, and without Fair %.3f of %d", shares, total/2, unfair, unfairTotal)
				assert.Greater(t, float64(total/2), 0.97*float64(unfairTotal), "turns must not waste quota")
				for _, share := range shares {
					assert.InEpsilon(t, 0.1, share, 0.05)
				}
			})
		})
	}
}

func TestWeightsSizeTheTurns(t *testing.T) {
	for name, config := range map[string]sluice.Config{
		"a limit":  {Limits: perSecond(100)},
		"two keys": {Keys: []sluice.Key{{Name: "a", Limits: perSecond(50)}, {Name: "b", Limits: perSecond(50)}}},
	} {
		synctest.Test(t, func(t *testing.T) {
			config.Fair = true
			g := newGuard(t, config)
			require.NoError(t, g.SetAccount("0", sluice.Account{Weight: 3}))
			require.NoError(t, g.SetAccount("1", sluice.Account{Weight: 0.5}))
			shares, _ := sharesOf(g, 15*time.Second, rival{callers: 8}, rival{callers: 30}, rival{callers: 8})
			assert.InEpsilonSlice(t, []float64{3 / 4.5, 0.5 / 4.5, 1 / 4.5}, shares, 0.05, name)
		})
	}
}

func TestWhatAnAccountCannotUseGoesToTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Fair: true, Limits: append(perSecond(100), sluice.Limit{Name: "shop", Quota: 10, Burst: 2, Per: time.Second, By: sluice.ByAccount})})
		require.NoError(t, g.SetAccount("1", sluice.Account{Quotas: []sluice.AccountQuota{{Limit: "shop", Quota: 1000}}}))
		shares, total := sharesOf(g, 10*time.Second, rival{callers: 50}, rival{callers: 50})
		assert.InEpsilonSlice(t, []float64{0.1, 0.9}, shares, 0.05)
		assert.InEpsilon(t, 800, total, 0.02)
	})
}

func TestTurnsTakenUnderATightLimitAreForgottenWhenItIsRaised(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: []sluice.Limit{{Name: "app", Quota: 2, Per: time.Minute}}, Fair: true, MaxWait: time.Hour})
		defer time.AfterFunc(50*time.Second, func() { assert.NoError(t, g.Update(sluice.Settings{Limits: perSecond(100)})) }).Stop()
		shares, _ := sharesOf(g, time.Minute, rival{callers: 3}, rival{callers: 3}, rival{callers: 3}, rival{callers: 3})
		assert.InEpsilonSlice(t, []float64{0.25, 0.25, 0.25, 0.25}, shares, 0.05)
	})
}

func TestPriorityComesBeforeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: perSecond(100), Fair: true})
		shares, _ := sharesOf(g, 5*time.Second, rival{callers: 3, call: sluice.Call{Priority: sluice.Critical}}, rival{callers: 3})
		assert.Greater(t, shares[0], 0.99)
	})
}

func TestAFullFairLineShedsFromTheAccountWithTheMost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: perSecond(100), Fair: true, MaxWaiters: 20})
		defer queueUp(g, 21, onEndpoints("busy", 5))()
		var quiet sync.WaitGroup
		for range 9 {
			quiet.Go(func() { assert.NoError(t, do(t.Context(), g, sluice.Call{Account: "quiet"}, succeed)) })
		}
		synctest.Wait()
		assert.Equal(t, "MaxWaiters", errorOf(t, do(t.Context(), g, sluice.Call{Account: "busy"}, succeed)).Limit)
		quiet.Wait()
		assert.Equal(t, []sluice.ErrorCount{{Reason: sluice.ReasonShed, Limit: "MaxWaiters", Count: 10}}, g.Stats().Errors)
	})
}

func TestAFairLineRefusesAtOnceWhatItsOwnLaneMakesTooLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: perSecond(100), Fair: true})
		defer queueUp(g, 200, onEndpoints("busy", 1))()
		began := time.Now()
		assert.ErrorIs(t, do(t.Context(), g, sluice.Call{Account: "busy", Endpoint: "0", MaxWait: time.Second}, succeed), sluice.ErrLimited)
		assert.Zero(t, time.Since(began))
		allowed, _ := g.Allow(sluice.Call{Account: "quiet"})
		assert.False(t, allowed, "Allow does not jump the line")
	})
}

func TestTurnCostFollowsTheScarcestSharedLimit(t *testing.T) {
	limits := []sluice.Limit{
		{Quota: 100, Per: time.Second}, {Quota: 1000, Per: time.Second, Unit: sluice.Tokens},
		{Quota: 1, Per: time.Minute, Endpoints: []string{"slow"}}, {Quota: 1, Per: time.Second, By: sluice.ByAccount},
	}
	assert.Zero(t, newGuard(t, sluice.Config{Limits: limits}).TurnCost(sluice.Call{}))
	assert.InDelta(t, 0.003, newGuard(t, sluice.Config{Fair: true}).TurnCost(sluice.Call{Cost: 3}).Seconds(), 1e-9)

	g := newGuard(t, sluice.Config{Limits: limits, Fair: true})
	require.NoError(t, g.SetAccount("big", sluice.Account{Weight: 4}))
	for call, want := range map[sluice.Call]float64{
		{}: 0.01, {Endpoint: "slow"}: 0.01, {Cost: 2, Units: sluice.Units{InputTokens: 5}}: 0.02,
		{Units: sluice.Units{InputTokens: 300, OutputTokens: 200}}: 0.5, {Account: "big"}: 0.0025,
	} {
		assert.InDelta(t, want, g.TurnCost(call).Seconds(), 1e-9, "%+v", call)
	}
}
