package test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

// lineUp puts one call in the line, and returns where its answer will arrive.
func lineUp(ctx context.Context, g *sluice.Guard, call sluice.Call) <-chan error {
	answer := make(chan error, 1)
	go func() { answer <- g.Wait(ctx, call) }()
	synctest.Wait()
	return answer
}

// timeToLeave is how long the call waits for its permit.
func timeToLeave(t *testing.T, g *sluice.Guard, call sluice.Call) time.Duration {
	t.Helper()
	start := time.Now()
	require.NoError(t, g.Wait(t.Context(), call))
	return time.Since(start)
}

func TestCriticalWaitsOnePacingIntervalBehind500(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: perSecond(100)})
		defer flood(500, func(ctx context.Context) error {
			return g.Wait(ctx, sluice.Call{Endpoint: "sync", Priority: sluice.Background})
		})()
		var worst time.Duration
		for i := range 100 {
			time.Sleep(time.Duration(i) * 1100 * time.Microsecond)
			synctest.Wait()
			require.Equal(t, 500, g.Stats().Waiting[sluice.Background])
			worst = max(worst, timeToLeave(t, g, sluice.Call{Endpoint: "orders", Priority: sluice.Critical}))
		}
		t.Logf("worst wait %v", worst)
		assert.LessOrEqual(t, worst, 12500*time.Microsecond)
	})
}

func TestWaitersLeaveByPriorityThenArrival(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: perSecond(10)})
		allowedNow(g, sluice.Call{})
		order := make(chan int, 6)
		for i, p := range []sluice.Priority{sluice.Background, sluice.Normal, sluice.Critical, sluice.Normal, sluice.Background, sluice.Critical} {
			go func() {
				assert.NoError(t, g.Wait(sluice.WithPriority(t.Context(), p), sluice.Call{Account: fmt.Sprint(i % 2)}))
				order <- i
			}()
			synctest.Wait()
		}
		assert.Equal(t, []int{2, 5, 1, 3, 0, 4}, []int{<-order, <-order, <-order, <-order, <-order, <-order})
	})
}

func TestABusyAccountOrEndpointDelaysNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: []sluice.Limit{
			{Quota: 1000, Per: time.Second, Burst: 10},
			{Quota: 2, Per: time.Second, By: sluice.ByAccount},
			{Quota: 1, Per: time.Second, Endpoints: []string{"reports"}},
		}})
		for i := range 20 {
			lineUp(t.Context(), g, sluice.Call{Account: "busy", Priority: sluice.Critical})
			lineUp(t.Context(), g, sluice.Call{Endpoint: "reports", Account: fmt.Sprint(i), Priority: sluice.Critical})
		}
		assert.Zero(t, timeToLeave(t, g, sluice.Call{Account: "quiet", Priority: sluice.Background}))
	})
}

func TestCheapCallsDoNotStarveACostlyOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: []sluice.Limit{{Quota: 100, Per: time.Second, Burst: 50}}, Utilization: 1})
		defer flood(5, func(ctx context.Context) error { return g.Wait(ctx, sluice.Call{Account: "cheap"}) })()
		time.Sleep(3 * time.Second)
		assert.LessOrEqual(t, timeToLeave(t, g, sluice.Call{Account: "costly", Cost: 50}), time.Second)
	})
}

func TestAllowDoesNotJumpTheLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: []sluice.Limit{{Quota: 10, Per: time.Second, Burst: 10, Kind: sluice.Bucket}}, Utilization: 1})
		allowedNow(g, sluice.Call{})
		answer := lineUp(t.Context(), g, sluice.Call{Cost: 10})
		time.Sleep(500 * time.Millisecond)
		assert.Zero(t, allowedNow(g, sluice.Call{}))
		ok, _ := g.Allow(sluice.Call{Priority: sluice.Critical})
		assert.True(t, ok, "a more urgent call is ahead by right")
		assert.NoError(t, <-answer)
	})
}

func TestCancelledWaitersCostNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: perSecond(100), Utilization: 1})
		allowedNow(g, sluice.Call{})
		ctx, cancel := context.WithCancel(t.Context())
		var answers []<-chan error
		for range 500 {
			answers = append(answers, lineUp(ctx, g, sluice.Call{}))
		}
		cancel()
		for _, answer := range answers {
			require.ErrorIs(t, <-answer, context.Canceled)
		}
		assert.Equal(t, 10*time.Millisecond, timeToLeave(t, g, sluice.Call{}))
	})
}

func TestAHopelessWaitIsRefusedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: perSecond(1), Utilization: 1, MaxWait: 3 * time.Second})
		for range 4 {
			lineUp(t.Context(), g, sluice.Call{})
		}
		start := time.Now()
		err := g.Wait(t.Context(), sluice.Call{})
		assert.ErrorIs(t, err, sluice.ErrLimited)
		assert.Equal(t, &sluice.Error{Reason: sluice.ReasonLimited, Limit: "app", Scope: sluice.ScopeApp, RetryAfter: 4 * time.Second}, errorOf(t, err))

		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		assert.Equal(t, time.Second, errorOf(t, g.Wait(ctx, sluice.Call{Priority: sluice.Critical})).RetryAfter)
		assert.Zero(t, time.Since(start))
	})
}

func TestAnOvertakenWaiterGivesUpAtMaxWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: perSecond(10), MaxWait: 2 * time.Second})
		allowedNow(g, sluice.Call{})
		start := time.Now()
		answer := lineUp(t.Context(), g, sluice.Call{Priority: sluice.Background})
		defer flood(3, func(ctx context.Context) error { return g.Wait(ctx, sluice.Call{}) })()
		e := errorOf(t, <-answer)
		assert.Equal(t, 2*time.Second, time.Since(start))
		assert.Equal(t, "app", e.Limit)
		assert.Positive(t, e.RetryAfter)
	})
}

func TestAFullLineShedsTheLowestPriority(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: perSecond(1), MaxWaiters: 2})
		allowedNow(g, sluice.Call{})
		older := lineUp(t.Context(), g, sluice.Call{Priority: sluice.Background})
		newer := lineUp(t.Context(), g, sluice.Call{Priority: sluice.Background})
		assert.Equal(t, "MaxWaiters", errorOf(t, g.Wait(t.Context(), sluice.Call{Priority: sluice.Background})).Limit)

		urgent := lineUp(t.Context(), g, sluice.Call{Priority: sluice.Critical})
		assert.Equal(t, sluice.ReasonShed, errorOf(t, <-newer).Reason)
		assert.NoError(t, <-urgent)
		assert.NoError(t, <-older)
	})
}

func TestOnlyARefusalForWantOfASlotSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{MaxInFlight: 1, Limits: []sluice.Limit{{Name: "MaxInFlight", Quota: 1, Per: time.Second}}})
		refusal := func() *sluice.Error {
			return errorOf(t, do(t.Context(), g, sluice.Call{MaxWait: sluice.NoWait}, succeed))
		}
		finish := heldCall(t.Context(), g)
		assert.False(t, refusal().NoSlot)
		time.Sleep(2 * time.Second)
		assert.True(t, refusal().NoSlot)
		assert.NoError(t, finish(nil))
	})
}
