package test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

func doWithin(deadline time.Duration, g *sluice.Guard, call sluice.Call, fn func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), deadline)
	defer cancel()
	return do(ctx, g, call, fn)
}

func replyIn(d time.Duration) func(context.Context) error {
	return func(ctx context.Context) error { _, err := after(d, 0, nil)(ctx); return err }
}

func TestAProviderThatHangsOpensTheBreakerUntilItIsBack(t *testing.T) {
	for _, repliesFirst := range []int{0, 100} {
		synctest.Test(t, func(t *testing.T) {
			g := newGuard(t, sluice.Config{})
			for range repliesFirst {
				require.NoError(t, doWithin(2*time.Second, g, sluice.Call{}, replyIn(200*ms)))
			}
			for range 20 {
				err := doWithin(2*time.Second, g, sluice.Call{}, hangUntilDone)
				require.ErrorIs(t, err, context.DeadlineExceeded)
				require.Equal(t, sluice.ReasonCanceled, errorOf(t, err).Reason)
			}
			require.ErrorIs(t, doWithin(2*time.Second, g, sluice.Call{}, hangUntilDone), sluice.ErrBreakerOpen)
			assert.EqualValues(t, 20, g.Stats().Timeouts)

			var back atomic.Bool
			defer flood(5, func(context.Context) error {
				if back.Load() {
					return doWithin(2*time.Second, g, sluice.Call{}, replyIn(200*ms))
				}
				return doWithin(2*time.Second, g, sluice.Call{}, hangUntilDone)
			})()
			time.Sleep(20 * time.Second)
			assert.LessOrEqual(t, g.Stats().Timeouts, uint64(24), "only probes leave")
			back.Store(true)
			time.Sleep(20 * time.Second)
			assert.Equal(t, sluice.BreakerClosed, g.Stats().Breakers[0].State)
		})
	}
}

func TestAHangIsNoticedBehindAFewSlots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{MaxInFlight: 10})
		defer arrivals(200, 1, func(context.Context) { _ = doWithin(2*time.Second, g, sluice.Call{}, hangUntilDone) })()
		time.Sleep(4 * time.Second)
		assert.NotEqual(t, sluice.BreakerClosed, g.Stats().Breakers[0].State)
		assert.Less(t, g.Stats().Admitted, uint64(35))
	})
}

func TestACallerInAHurryOpensNoBreaker(t *testing.T) {
	inner := func(t *testing.T) func(context.Context) error {
		g := newGuard(t, sluice.Config{MaxInFlight: 1})
		go do(t.Context(), g, sluice.Call{}, hangUntilDone) //nolint:errcheck // it ends with the test
		synctest.Wait()
		return func(ctx context.Context) error { return do(ctx, g, sluice.Call{}, succeed) }
	}
	for name, row := range map[string]struct {
		usual, deadline time.Duration
		attempt         func(*testing.T) func(context.Context) error
		timeouts        uint64
	}{
		"1 ms, and no reply yet": {deadline: ms, timeouts: 50},
		"1 ms, at a fast one":    {usual: time.Microsecond, deadline: ms, timeouts: 50},
		"2 s, at a slow one":     {usual: 1500 * ms, deadline: 2 * time.Second, timeouts: 50},
		"1 ms, noticed late": {deadline: ms, timeouts: 50, attempt: func(*testing.T) func(context.Context) error {
			return func(ctx context.Context) error { time.Sleep(time.Minute); return ctx.Err() }
		}},
		"kept waiting by another guard": {deadline: 2 * time.Second, attempt: inner},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g, attempt := newGuard(t, sluice.Config{}), hangUntilDone
				if row.attempt != nil {
					attempt = row.attempt(t)
				}
				for i := 0; i < 30 && row.usual > 0; i++ {
					require.NoError(t, do(t.Context(), g, sluice.Call{}, replyIn(row.usual)))
					require.NoError(t, do(t.Context(), g, sluice.Call{Endpoint: "quick"}, replyIn(ms)))
				}
				for range 50 {
					require.ErrorIs(t, doWithin(row.deadline, g, sluice.Call{}, attempt), context.DeadlineExceeded)
				}
				assert.Empty(t, g.Stats().Breakers)
				assert.Equal(t, row.timeouts, g.Stats().Timeouts)
			})
		})
	}
}

// lagging is a context whose timer has yet to fire, though its deadline has come.
type lagging struct {
	context.Context
	deadline time.Time
}

func (c lagging) Deadline() (time.Time, bool) { return c.deadline, true }

func TestADeadlineThatTheConnectionNoticesFirstIsStillTheCallers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{})
		err := do(lagging{t.Context(), time.Now().Add(ms)}, g, sluice.Call{}, func(context.Context) error { time.Sleep(ms); return errDown })
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Empty(t, g.Stats().Breakers)
	})
}

func TestAnAttemptsOwnTimeoutIsCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Retry: sluice.RetryConfig{Timeout: ms}})
		require.Error(t, do(t.Context(), g, sluice.Call{}, func(ctx context.Context) error { <-ctx.Done(); return errDown }))
		assert.EqualValues(t, 4, g.Stats().Timeouts)
	})
}
