package test

import (
	"context"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

// A step is what one run of a hedged function does.
type step = func(context.Context) (int, error)

func after(d time.Duration, value int, err error) step {
	return func(ctx context.Context) (int, error) {
		select {
		case <-time.After(d):
			return value, err
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

// deaf is after for a function that ignores its context.
func deaf(d time.Duration, then step) step {
	return func(ctx context.Context) (int, error) { time.Sleep(d); return then(context.WithoutCancel(ctx)) }
}

// hedged makes a call whose runs take the steps in turn.
func hedged(ctx context.Context, g *sluice.Guard, call sluice.Call, steps ...step) (int, error) {
	var runs atomic.Int32
	return sluice.Do(ctx, g, call, sluice.Hedged(g, func(ctx context.Context) (int, error) {
		return steps[min(int(runs.Add(1)), len(steps))-1](ctx)
	}))
}

// hedgingGuard hedges after 100 ms. It fails the test if an attempt is left unfinished.
func hedgingGuard(t *testing.T, c sluice.Config) *sluice.Guard {
	c.Hedge = &sluice.HedgeConfig{Delay: 100 * ms}
	g := newGuard(t, c)
	t.Cleanup(func() {
		time.Sleep(time.Hour)
		assert.Zero(t, g.Stats().InFlight)
	})
	return g
}

func TestTheFirstAnswerWins(t *testing.T) {
	slow, quick, once := after(time.Second, 1, nil), after(50*ms, 2, nil), sluice.Call{Attempts: 2}
	for name, row := range map[string]struct {
		call           sluice.Call
		first, second  step
		value          int
		reason         sluice.Reason
		took           time.Duration
		hedges, failed int
	}{
		"a quick call":           {first: quick, second: slow, value: 2, took: 50 * ms},
		"the hedge":              {first: slow, second: quick, value: 2, took: 150 * ms, hedges: 1},
		"the first":              {first: after(120*ms, 1, nil), second: quick, value: 1, took: 120 * ms, hedges: 1},
		"a deaf loser":           {first: deaf(time.Minute, after(0, 0, errDown)), second: quick, value: 2, took: 150 * ms, hedges: 1},
		"not found":              {first: slow, second: after(0, 0, sluice.ErrNotFound), reason: sluice.ReasonNotFound, took: 100 * ms, hedges: 1},
		"a hedge that fails":     {first: slow, second: after(0, 0, errDown), value: 1, took: time.Second, hedges: 1},
		"a hedge that is unsent": {first: slow, second: after(0, 0, sluice.ErrStalePermit), value: 1, took: time.Second, hedges: 1},
		"a first that fails":     {first: after(120*ms, 0, errDown), second: quick, value: 2, took: 150 * ms, hedges: 1},
		"both fail": {
			call: once, first: after(time.Second, 0, errDown), second: after(0, 0, errDown), reason: sluice.ReasonFailed, took: time.Second, hedges: 1, failed: 2,
		},
		"not idempotent": {call: sluice.Call{NonIdempotent: true}, first: slow, second: quick, value: 1, took: time.Second},
		"one attempt":    {call: sluice.Call{Attempts: 1}, first: slow, second: quick, value: 1, took: time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g, began := hedgingGuard(t, sluice.Config{}), time.Now()
				value, err := hedged(t.Context(), g, row.call, row.first, row.second)
				assert.Equal(t, row.value, value)
				assert.Equal(t, row.took, time.Since(began))
				if row.reason == "" {
					require.NoError(t, err)
				} else {
					assert.Equal(t, row.reason, errorOf(t, err).Reason)
					assert.Equal(t, 2, errorOf(t, err).Attempts)
				}
				time.Sleep(time.Hour)
				s, failed := g.Stats(), 0
				for _, b := range s.Breakers {
					failed += b.Failures
				}
				assert.Equal(t, row.failed, failed)
				assert.EqualValues(t, []int{1, row.hedges, 1 + row.hedges, 0}, []int{int(s.Calls), int(s.Hedges), int(s.Admitted), int(s.Retries)})
				assert.Equal(t, row.hedges == 1 && value == 2, s.HedgeWins == 1)
			})
		})
	}
}

func TestWhenBothAttemptsFailTheMoreRestrainingVerdictStands(t *testing.T) {
	final, retried := sluice.Mark(errDown, sluice.Verdict{NoRetry: true}), after(0, 3, nil)
	for name, row := range map[string]struct {
		attempts    int
		early, late error
		goesOn      bool
	}{
		"no retry":            {early: final, late: errDown},
		"no retry, or stale":  {early: final, late: sluice.ErrStalePermit},
		"a long wait":         {early: sluice.Throttled(nil, time.Hour), late: errDown},
		"unsent":              {early: errDown, late: sluice.NotSent(errDown), goesOn: true},
		"stale is no attempt": {attempts: 2, early: sluice.ErrStalePermit, late: errDown, goesOn: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			g := hedgingGuard(t, sluice.Config{MaxPause: time.Second})
			_, err := hedged(t.Context(), g, sluice.Call{Attempts: row.attempts}, after(time.Second, 0, row.late), after(0, 0, row.early), retried)
			assert.Equal(t, row.goesOn, err == nil, "%s: %v", name, err)
		})
	}
}

func TestAHedgeHasATimeoutOfItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := hedgingGuard(t, sluice.Config{Retry: sluice.RetryConfig{Attempts: 2, Timeout: 150 * ms}})
		_, err := hedged(t.Context(), g, sluice.Call{}, after(time.Hour, 1, nil), after(140*ms, 2, nil))
		assert.NoError(t, err)
	})
}

func TestCancellingTheLoserRefundsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := hedgingGuard(t, sluice.Config{
			Limits:   []sluice.Limit{{Quota: 10_000, Per: time.Hour, Unit: sluice.Tokens}},
			Classify: func(error) sluice.Verdict { return sluice.Verdict{Class: sluice.ClassPermanent} },
		})
		_, err := hedged(t.Context(), g, estimate(100), after(time.Second, 1, nil), after(0, 2, nil))
		require.NoError(t, err)
		synctest.Wait()
		assert.EqualValues(t, 200, g.Stats().Limits[0].Spent)
	})
}

type hungCloser chan struct{}

func (h hungCloser) Close() error { <-h; return nil }

func TestAHookOrCloseThatHangsKeepsNoSlotOfARace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hung := make(hungCloser)
		defer close(hung)
		g := hedgingGuard(t, sluice.Config{OnEvent: func(context.Context, sluice.Event) { <-hung }})
		_, err := sluice.Do(t.Context(), g, sluice.Call{}, sluice.Hedged(g, func(context.Context) (hungCloser, error) {
			time.Sleep(time.Second)
			return hung, nil
		}))
		require.NoError(t, err)
		_, err = hedged(t.Context(), g, sluice.Call{}, after(time.Second, 1, nil), after(0, 0, sluice.Throttled(nil, ms)))
		require.NoError(t, err)
		time.Sleep(time.Minute)
		assert.Zero(t, g.Stats().InFlight)
	})
}

type closeCounter struct{ closed *atomic.Int32 }

func (c closeCounter) Close() error { c.closed.Add(1); return nil }

func TestTheLoserIsCancelledAndClosedAndItsThrottleCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := hedgingGuard(t, sluice.Config{Limits: streams(2)})
		var runs atomic.Int32
		var closed [3]atomic.Int32
		_, err := sluice.Do(t.Context(), g, sluice.Call{}, sluice.Hedged(g, func(ctx context.Context) (closeCounter, error) {
			run := runs.Add(1)
			if run == 1 {
				g.Hold(context.WithoutCancel(ctx), sluice.Call{})
				<-ctx.Done()
			}
			return closeCounter{&closed[run]}, nil
		}))
		require.NoError(t, err)
		synctest.Wait()
		assert.Equal(t, []int32{1, 0}, []int32{closed[1].Load(), closed[2].Load()})
		assert.Zero(t, g.Stats().Limits[0].Open)

		_, err = hedged(t.Context(), g, sluice.Call{}, deaf(time.Second, after(0, 0, sluice.Throttled(nil, time.Minute))), after(0, 2, nil))
		require.NoError(t, err)
		time.Sleep(2 * time.Second)
		assert.Len(t, g.Stats().Pauses, 1)
	})
}

func TestEachAttemptOfARaceHasItsOwnKeyAndUnits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := hedgingGuard(t, sluice.Config{
			Limits: []sluice.Limit{{Quota: 10_000, Per: time.Hour, Unit: sluice.Tokens}}, Keys: []sluice.Key{{Name: "a"}, {Name: "b"}},
		})
		keys := make(chan string, 2)
		costing := func(d time.Duration, tokens int) step {
			return func(ctx context.Context) (int, error) {
				keys <- sluice.KeyName(ctx)
				sluice.Correct(ctx, sluice.Units{InputTokens: tokens})
				return after(d, 0, nil)(ctx)
			}
		}
		_, err := hedged(t.Context(), g, estimate(100), costing(time.Second, 20), costing(0, 3))
		require.NoError(t, err)
		synctest.Wait()
		assert.NotEqual(t, <-keys, <-keys)
		assert.EqualValues(t, 23, g.Stats().Limits[0].Spent)
	})
}

var othersOwn = sluice.Limit{Quota: 1, Per: time.Second, Endpoints: []string{"other"}}

// waitElsewhere makes one call, and then another that waits at othersOwn.
func waitElsewhere(t *testing.T, g *sluice.Guard) {
	for range 2 {
		_ = g.Wait(t.Context(), sluice.Call{Endpoint: "other"})
	}
}

func TestAWaiterThatLosesNothingStopsNoHedge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := hedgingGuard(t, sluice.Config{Limits: []sluice.Limit{othersOwn, {Quota: 10, Per: time.Minute, Burst: 10}}})
		go waitElsewhere(t, g)
		value, err := hedged(t.Context(), g, sluice.Call{}, after(time.Second, 1, nil), after(0, 2, nil))
		require.NoError(t, err)
		assert.Equal(t, 2, value)
	})
}

func TestAHedgeTakesOnlyWhatIsSpare(t *testing.T) {
	throttle := func(wait time.Duration) func(*testing.T, *sluice.Guard) {
		return func(t *testing.T, g *sluice.Guard) {
			require.Error(t, do(t.Context(), g, sluice.Call{Attempts: 1}, failWith(sluice.Throttled(nil, wait))))
		}
	}
	fail := func(t *testing.T, g *sluice.Guard) {
		require.Error(t, do(t.Context(), g, sluice.Call{Attempts: 1}, failWith(errDown)))
	}
	for name, row := range map[string]struct {
		config    sluice.Config
		meanwhile func(*testing.T, *sluice.Guard)
	}{
		"no permit": {config: sluice.Config{Limits: perSecond(1)}},
		"no slot":   {config: sluice.Config{MaxInFlight: 1}},
		"a reserve": {config: sluice.Config{Limits: []sluice.Limit{{Quota: 2, Kind: sluice.Daily, Reserve: 0.5}}}},
		"a costly waiter": {sluice.Config{Limits: []sluice.Limit{{Quota: 10, Per: 10 * time.Second, Burst: 10}}}, func(t *testing.T, g *sluice.Guard) {
			_ = g.Wait(t.Context(), sluice.Call{Cost: 10, Priority: sluice.Background})
		}},
		"the last permit, which a waiter will need": {sluice.Config{Limits: []sluice.Limit{othersOwn, {Quota: 3, Per: time.Minute, Burst: 3}}}, waitElsewhere},
		"a pause":             {meanwhile: throttle(time.Minute)},
		"a pause just over":   {meanwhile: throttle(ms)},
		"an open breaker":     {sluice.Config{Breaker: sluice.BreakerConfig{Failures: 1}}, fail},
		"a half-open breaker": {sluice.Config{Breaker: sluice.BreakerConfig{Failures: 1, Cooldown: ms}}, fail},
		"degraded":            {meanwhile: func(t *testing.T, g *sluice.Guard) { require.NoError(t, g.Update(sluice.Settings{Degraded: true})) }},
		"closed":              {meanwhile: func(t *testing.T, g *sluice.Guard) { require.NoError(t, g.Close()) }},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g := hedgingGuard(t, row.config)
				if row.meanwhile != nil {
					time.AfterFunc(10*ms, func() { row.meanwhile(t, g) })
				}
				value, err := hedged(t.Context(), g, sluice.Call{Priority: sluice.Critical}, after(time.Second, 1, nil), after(0, 2, nil))
				require.NoError(t, err)
				assert.Equal(t, 1, value)
				assert.Zero(t, g.Stats().Hedges)
			})
		})
	}
}

func TestHedgesKeepToTheirBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := hedgingGuard(t, sluice.Config{})
		for range 400 {
			_, err := hedged(t.Context(), g, sluice.Call{}, after(time.Second, 1, nil))
			require.NoError(t, err)
		}
		assert.InDelta(t, 10+400*0.05, g.Stats().Hedges, 1)
	})
}

func TestAHedgedFunctionThatCrashesLeavesTheGuardInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		events := new(sluicetest.Recorder)
		g := hedgingGuard(t, sluice.Config{OnEvent: events.OnEvent})
		slow, panics := after(time.Second, 1, nil), func(context.Context) (int, error) { panic("boom") }
		assert.PanicsWithValue(t, "boom", func() { _, _ = hedged(t.Context(), g, sluice.Call{}, panics) })
		assert.PanicsWithValue(t, "boom", func() { _, _ = hedged(t.Context(), g, sluice.Call{}, slow, panics) })
		go func() {
			_, _ = hedged(t.Context(), g, sluice.Call{}, slow, func(context.Context) (int, error) { runtime.Goexit(); return 0, nil })
			assert.Fail(t, "the Goexit was lost")
		}()
		_, err := hedged(t.Context(), g, sluice.Call{}, deaf(time.Second, panics), after(0, 2, nil))
		require.NoError(t, err)
		time.Sleep(time.Minute)
		assert.Contains(t, faultText(events), "panicked: boom")
	})
}

func TestAnInnerCallIsNotHedgedAtTheOuterOnesExpense(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := hedgingGuard(t, sluice.Config{})
		for inner, call := range map[*sluice.Guard]sluice.Call{g: {NonIdempotent: true}, newGuard(t, sluice.Config{}): {}} {
			require.NoError(t, do(t.Context(), g, sluice.Call{}, func(ctx context.Context) error {
				_, err := hedged(ctx, inner, call, after(time.Second, 1, nil))
				return err
			}))
		}
		assert.Zero(t, g.Stats().Hedges)
	})
}

func TestHedgingCutsTheTailFromSpareQuotaOnly(t *testing.T) {
	longTail := func(r *rand.Rand, _ time.Duration) (out, back time.Duration) {
		if out, back = within(r, 5*ms, 15*ms), within(r, 30*ms, 50*ms); r.IntN(50) == 0 {
			back += 19 * (out + back)
		}
		return out, back
	}
	measure := func(hedge *sluice.HedgeConfig, perSecond float64) (p99 time.Duration, more float64) {
		synctest.Test(t, func(t *testing.T) {
			limit := sluice.Limit{Name: "app", Quota: 100, Per: time.Second, Burst: 10}
			l, g := newLink(longTail, 1, limit), newGuard(t, sluice.Config{Limits: []sluice.Limit{limit}, Utilization: sluice.Auto, Hedge: hedge, MaxWait: time.Second})
			var seen latencies
			stop := arrivals(perSecond, 1, func(ctx context.Context) {
				seen.time(func() error {
					_, err := hedged(context.WithoutCancel(ctx), g, sluice.Call{}, func(context.Context) (int, error) { return 0, l.call(sluice.Call{}) })
					return err
				})
			})
			time.Sleep(spanOf(40*time.Second, 5*time.Minute))
			stop()
			time.Sleep(time.Minute)
			var calls int
			calls, p99 = seen.take()
			more = 100 * float64(l.Stats().Calls()-calls) / float64(calls)
			t.Logf("%.0f a second, hedging %t: p99 %v, %.2f%% more calls", perSecond, hedge != nil, p99, more)
			assert.Zero(t, l.Stats().Throttled)
		})
		return p99, more
	}
	plain, _ := measure(nil, 50)
	p99, more := measure(&sluice.HedgeConfig{}, 50)
	assert.LessOrEqual(t, 3*p99, plain)
	assert.LessOrEqual(t, more, 5.0)
	_, more = measure(&sluice.HedgeConfig{}, 200)
	assert.Zero(t, more)
}

func TestABadHedgeConfigIsNamed(t *testing.T) {
	for want, c := range map[string]sluice.HedgeConfig{
		"Hedge.Delay is -1s":     {Delay: -time.Second},
		"Hedge.Percentile is 95": {Percentile: 95},
		"Hedge.Budget is 5":      {Budget: 5},
		"are both set":           {Delay: time.Second, Percentile: 0.9},
	} {
		_, err := sluice.New(sluice.Config{Hedge: &c})
		assert.ErrorContains(t, err, want)
	}
}
