package test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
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

var (
	dayLimit  = sluice.Limit{Name: "day", Quota: 1000, Kind: sluice.Daily}
	slotLimit = sluice.Limit{Name: "slot", Quota: 1, Kind: sluice.Concurrent}
	oneTry    = sluice.Call{Attempts: 1}
)

func inBubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func limitNamed(g *sluice.Guard, name string) sluice.LimitStats {
	for _, l := range g.Stats().Limits {
		if l.Limit.Name == name {
			return l
		}
	}
	panic("no limit " + name)
}

// sending returns a delegated function that makes one call.
func sending(g *sluice.Guard, call sluice.Call, fn func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error { return do(ctx, g, call, fn) }
}

func requireIdle(t *testing.T, g *sluice.Guard) {
	t.Helper()
	s := g.Stats()
	require.Zero(t, s.InFlight)
	for _, l := range s.Limits {
		require.Zero(t, l.Open, l.Limit.Name)
	}
}

func TestTheFirstCallRunsOnTheDelegatedPermit(t *testing.T) {
	for name, config := range map[string]sluice.Config{
		"plain":       {},
		"MaxInFlight": {MaxInFlight: 1},
		"Concurrent":  {Limits: []sluice.Limit{slotLimit}},
		"Auto":        {Utilization: sluice.Auto},
		"Adaptive":    {Adaptive: &sluice.AdaptiveConfig{}},
		"Hedge":       {Hedge: &sluice.HedgeConfig{}},
		"Fair":        {Fair: true},
	} {
		inBubble(t, name, func(t *testing.T) {
			config.Limits = append(config.Limits, sluice.Limit{Name: "pace", Quota: 1, Per: time.Minute}, sluice.Limit{Name: "day", Quota: 1, Kind: sluice.Daily})
			g, began := newGuard(t, config), time.Now()
			require.NoError(t, g.Delegate(t.Context(), sluice.Call{}, 0, sending(g, sluice.Call{Endpoint: "host"}, succeed)))
			s := g.Stats()
			assert.Zero(t, time.Since(began))
			assert.Equal(t, []uint64{1, 1}, []uint64{s.Calls, s.Admitted})
			for _, l := range s.Limits {
				assert.EqualValues(t, 1, l.Spent, l.Limit.Name)
			}
			requireIdle(t, g)
		})
	}
}

func TestFurtherCallsPayAndNeverWaitForTheirOwnAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{MaxInFlight: 1, Limits: []sluice.Limit{dayLimit, slotLimit}})
		var open atomic.Int32
		slow := func(ctx context.Context) error {
			assert.EqualValues(t, 1, open.Add(1))
			time.Sleep(time.Second)
			open.Add(-1)
			return ctx.Err()
		}
		var attempts sync.WaitGroup
		for range 3 {
			attempts.Go(func() {
				assert.NoError(t, g.Delegate(t.Context(), sluice.Call{}, 0, func(ctx context.Context) error {
					var calls sync.WaitGroup
					for range 4 {
						calls.Go(func() { assert.NoError(t, do(ctx, g, sluice.Call{}, slow)) })
					}
					calls.Wait()
					return do(ctx, g, sluice.Call{}, slow)
				}))
			})
		}
		attempts.Wait()
		assert.Equal(t, 15, limitNamed(g, "day").Used)
		requireIdle(t, g)
	})
}

func TestTheInnerCallPaysWhatTheOuterDidNot(t *testing.T) {
	limits := []sluice.Limit{
		dayLimit,
		{Name: "outer", Quota: 1000, Kind: sluice.Daily, Endpoints: []string{"job"}},
		{Name: "inner", Quota: 1000, Kind: sluice.Daily, Endpoints: []string{"host"}},
		{Name: "shop", Quota: 1000, Kind: sluice.Daily, By: sluice.ByAccount},
		{Name: "points", Quota: 1000, Kind: sluice.Daily, Unit: sluice.Points},
	}
	for _, c := range []struct {
		outer, inner              sluice.Call
		day, outerOnly, innerOnly int
		points                    int
	}{
		{sluice.Call{Endpoint: "job"}, sluice.Call{Endpoint: "host", Account: "a"}, 1, 1, 1, 0},
		{sluice.Call{}, sluice.Call{Endpoint: "host", Cost: 3, Units: sluice.Units{Points: 70}}, 3, 0, 3, 70},
		{sluice.Call{Cost: 5, Units: sluice.Units{Points: 90}}, sluice.Call{Endpoint: "host", Units: sluice.Units{Points: 70}}, 5, 0, 1, 90},
		{sluice.Call{Endpoint: "job", Units: sluice.Units{Points: 20}}, sluice.Call{Units: sluice.Units{Points: 70}}, 1, 1, 0, 70},
	} {
		for _, delay := range []time.Duration{0, time.Second} {
			inBubble(t, fmt.Sprint(delay), func(t *testing.T) {
				g := newGuard(t, sluice.Config{Limits: limits, Utilization: 1})
				require.NoError(t, g.Delegate(t.Context(), c.outer, 0, func(ctx context.Context) error {
					time.Sleep(delay)
					return do(ctx, g, c.inner, succeed)
				}))
				for name, want := range map[string]int{"day": c.day, "outer": c.outerOnly, "inner": c.innerOnly, "points": c.points} {
					assert.Equal(t, want, limitNamed(g, name).Used, "%s of %+v", name, c)
					assert.EqualValues(t, want, limitNamed(g, name).Spent, "%s of %+v", name, c)
				}
				assert.EqualValues(t, c.day, limitNamed(g, "shop").Spent)
			})
		}
	}
}

func TestAnUnnamedAttemptIsPacedByTheAccountOfItsCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Utilization: 1, Limits: []sluice.Limit{dayLimit, {Name: "shop", Quota: 1, Per: time.Second, By: sluice.ByAccount}}})
		began := time.Now()
		for _, step := range []struct {
			account string
			at      time.Duration
		}{{"a", 0}, {"b", 0}, {"a", time.Second}} {
			require.NoError(t, g.Delegate(t.Context(), sluice.Call{}, 0, sending(g, sluice.Call{Account: step.account}, succeed)))
			assert.InDelta(t, step.at, time.Since(began), float64(5*time.Millisecond))
		}
		err := g.Delegate(t.Context(), sluice.Call{}, sluice.NoWait, sending(g, sluice.Call{Account: "a"}, succeed))
		assert.Equal(t, sluice.ReasonLimited, errorOf(t, err).Reason)
		assert.Equal(t, "shop", errorOf(t, err).Limit)
		assert.Equal(t, 3, limitNamed(g, "day").Used, "a refusal costs nothing")
	})
}

func TestInnerCallsTakeTheNamesAndKeyOfTheAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		events := new(sluicetest.Recorder)
		g := newGuard(t, sluice.Config{OnEvent: events.OnEvent, Keys: []sluice.Key{{Name: "one"}, {Name: "two"}}})
		_ = g.Delegate(t.Context(), sluice.Call{Account: "shop", Priority: sluice.Critical, Attempts: 1}, 0, func(outer context.Context) error {
			return do(outer, g, sluice.Call{Endpoint: "host"}, func(inner context.Context) error {
				assert.Equal(t, sluice.KeyName(outer), sluice.KeyName(inner))
				return sluice.Throttled(nil, time.Second)
			})
		})
		throttles := events.Events(sluice.EventThrottle)
		require.Len(t, throttles, 1)
		assert.Equal(t, sluice.Call{Endpoint: "host", Account: "shop", Priority: sluice.Critical}, throttles[0].Call)
	})
}

func TestCallsThatAreHeldUpDoNotLeaveTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: append(perSecond(10), dayLimit)})
		var sent timeline
		var attempts sync.WaitGroup
		released := time.Now().Add(10 * time.Second)
		for range 50 {
			attempts.Go(func() {
				assert.NoError(t, g.Delegate(t.Context(), sluice.Call{}, 0, func(ctx context.Context) error {
					time.Sleep(time.Until(released))
					return do(ctx, g, sluice.Call{}, func(context.Context) error { sent.mark(); return nil })
				}))
			})
		}
		attempts.Wait()
		assert.LessOrEqual(t, sent.peak(time.Second), 10)
		assert.Equal(t, 50, limitNamed(g, "day").Used)
		assert.EqualValues(t, 50, limitNamed(g, "day").Spent)
	})
}

func TestAShortDelayCostsNoRate(t *testing.T) {
	for _, utilization := range []float64{0.8, sluice.Auto} {
		inBubble(t, fmt.Sprint(utilization), func(t *testing.T) {
			g := newGuard(t, sluice.Config{Limits: perSecond(100), Utilization: utilization})
			var sent timeline
			stop := flood(16, func(ctx context.Context) error {
				return g.Delegate(ctx, sluice.Call{}, 0, func(ctx context.Context) error {
					time.Sleep(40 * time.Millisecond)
					return do(ctx, g, sluice.Call{Endpoint: "host"}, func(context.Context) error { sent.mark(); time.Sleep(5 * time.Millisecond); return nil })
				})
			})
			time.Sleep(5 * time.Second)
			stop()
			assert.GreaterOrEqual(t, len(sent.all()), 390)
			assert.LessOrEqual(t, sent.peak(time.Second), 100)
		})
	}
}

func TestEitherContextCorrectsTheOneCall(t *testing.T) {
	limits := []sluice.Limit{slotLimit, {Name: "points", Quota: 1000, Kind: sluice.Daily, Unit: sluice.Points}}
	points := func(n int) sluice.Units { return sluice.Units{Points: n} }
	for _, estimates := range [][2]int{{500, 0}, {0, 500}, {100, 500}} {
		outer, inner := sluice.Call{Units: points(estimates[0])}, sluice.Call{Units: points(estimates[1])}
		inBubble(t, "after the call", func(t *testing.T) {
			g := newGuard(t, sluice.Config{Limits: limits})
			require.NoError(t, g.Delegate(t.Context(), outer, 0, func(ctx context.Context) error {
				defer sluice.Correct(ctx, points(30))
				return do(ctx, g, inner, succeed)
			}))
			assert.Equal(t, 30, limitNamed(g, "points").Used)
			requireIdle(t, g)
		})
		inBubble(t, "from a stream that outlives the attempt", func(t *testing.T) {
			g := newGuard(t, sluice.Config{Limits: limits})
			var stream *sluice.Permit
			require.NoError(t, g.Delegate(t.Context(), outer, 0, sending(g, inner, func(ctx context.Context) error {
				stream = g.Hold(ctx, inner)
				return nil
			})))
			assert.Equal(t, 1, limitNamed(g, "slot").Open)
			stream.Correct(points(30))
			stream.Release(nil)
			assert.Equal(t, 30, limitNamed(g, "points").Used)
			requireIdle(t, g)
		})
	}
}

func TestWaitUsesTheChargeAndLeavesTheSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{MaxInFlight: 1, Limits: []sluice.Limit{dayLimit}})
		require.NoError(t, g.Delegate(t.Context(), sluice.Call{}, 0, func(ctx context.Context) error {
			require.NoError(t, g.Wait(ctx, sluice.Call{}))
			assert.Equal(t, []int{1, 1}, []int{limitNamed(g, "day").Used, g.Stats().InFlight})
			return do(ctx, g, sluice.Call{}, succeed)
		}))
		assert.Equal(t, 2, limitNamed(g, "day").Used)
		requireIdle(t, g)
	})
}

func TestAContextThatOutlivesItsAttemptLendsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: []sluice.Limit{dayLimit}})
		var kept context.Context
		require.NoError(t, g.Delegate(t.Context(), sluice.Call{}, 0, func(ctx context.Context) error { kept = ctx; return nil }))
		assert.Equal(t, 4, errorOf(t, do(kept, g, sluice.Call{}, failWith(errDown))).Attempts)
		assert.Equal(t, 5, limitNamed(g, "day").Used)
	})
}

func TestAnInnerCallMayBeHedged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: []sluice.Limit{dayLimit}, Hedge: &sluice.HedgeConfig{Delay: time.Second}})
		var runs atomic.Int32
		require.NoError(t, g.Delegate(t.Context(), sluice.Call{}, 0, func(ctx context.Context) error {
			_, err := sluice.Do(ctx, g, sluice.Call{}, sluice.Hedged(g, func(ctx context.Context) (int, error) {
				if runs.Add(1) == 1 {
					<-ctx.Done()
				}
				return 0, ctx.Err()
			}))
			return err
		}))
		synctest.Wait()
		assert.Equal(t, 2, limitNamed(g, "day").Used)
		requireIdle(t, g)
	})
}

func TestBreakersOpenOnTheProvidersRepliesAndClose(t *testing.T) {
	for _, endpoint := range []string{"host", "job"} {
		for _, byHandler := range []bool{false, true} {
			inBubble(t, fmt.Sprint(endpoint, byHandler), func(t *testing.T) {
				g, failures := newGuard(t, sluice.Config{Breaker: sluice.BreakerConfig{Failures: 6}}), 0
				job := func(fault error) error {
					return g.Delegate(t.Context(), sluice.Call{Endpoint: endpoint, Attempts: 1}, 0, func(ctx context.Context) error {
						if byHandler && fault != nil {
							failures++
							return fault
						}
						return do(ctx, g, sluice.Call{Endpoint: "host"}, func(context.Context) error { failures++; return fault })
					})
				}
				for range 10 {
					require.Error(t, job(errDown))
				}
				assert.Equal(t, 6, failures)
				require.ErrorIs(t, job(nil), sluice.ErrBreakerOpen)
				time.Sleep(time.Second)
				require.NoError(t, job(nil))
				for _, b := range g.Stats().Breakers {
					assert.Equal(t, sluice.BreakerClosed, b.State, b.Endpoint)
				}
			})
		}
	}
}

func TestALaterCallIsNotRefusedByItsAttemptsProbe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Breaker: sluice.BreakerConfig{Failures: 1}})
		require.Error(t, do(t.Context(), g, sluice.Call{Endpoint: "ship", Attempts: 1}, failWith(errDown)))
		time.Sleep(time.Second)
		require.NoError(t, g.Delegate(t.Context(), sluice.Call{Endpoint: "ship"}, 0, func(ctx context.Context) error {
			return errors.Join(do(ctx, g, sluice.Call{Endpoint: "token"}, succeed), do(ctx, g, sluice.Call{Endpoint: "ship"}, succeed))
		}))
	})
}

func TestALoadsCallIsNotRefusedByItsReadersProbe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, ship := newGuard(t, sluice.Config{Breaker: sluice.BreakerConfig{Failures: 1}}), sluice.Call{Endpoint: "ship", Attempts: 1}
		cache, err := sluice.NewCache(g, sluice.CacheConfig[int, int]{TTL: time.Hour, Load: func(ctx context.Context, key int) (int, error) {
			return key, do(ctx, g, ship, succeed)
		}})
		require.NoError(t, err)
		require.Error(t, do(t.Context(), g, ship, failWith(errDown)))
		time.Sleep(time.Second)
		require.NoError(t, g.Delegate(t.Context(), ship, 0, func(ctx context.Context) error {
			_, err := cache.Get(ctx, 1)
			return err
		}))
		requireIdle(t, g)
	})
}

func TestAPauseThatBeginsBeforeTheInnerCallHoldsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, began := newGuard(t, sluice.Config{Limits: []sluice.Limit{dayLimit}}), time.Now()
		require.NoError(t, g.Delegate(t.Context(), sluice.Call{}, 0, func(ctx context.Context) error {
			require.Error(t, do(t.Context(), g, oneTry, failWith(sluice.Throttled(nil, 5*time.Second))))
			return do(ctx, g, sluice.Call{}, succeed)
		}))
		assert.GreaterOrEqual(t, time.Since(began), 5*time.Second)
		assert.Equal(t, 2, limitNamed(g, "day").Used)
	})
}

// Whatever the attempts do, a daily limit ends at the number of calls that were sent, and nothing stays open.
func TestDelegatedAttemptsCostWhatTheySend(t *testing.T) {
	for seed := range uint64(12) {
		inBubble(t, fmt.Sprint(seed), func(t *testing.T) {
			g := newGuard(t, sluice.Config{
				Store: []sluice.Store{nil, new(sluicetest.Store)}[seed/6], MaxInFlight: int(seed % 3), Fair: seed%2 == 0, Utilization: []float64{0.8, sluice.Auto}[seed/2%2],
				MaxWait: time.Hour,
				Limits: []sluice.Limit{
					dayLimit,
					{Name: "pace", Quota: 20, Per: time.Second},
					{Name: "shop", Quota: 5, Per: time.Second, Burst: 2, Kind: sluice.Bucket, By: sluice.ByAccount},
					{Name: "slots", Quota: 1, Kind: sluice.Concurrent, By: sluice.ByEndpoint},
					{Name: "points", Quota: 1000, Per: time.Second, Unit: sluice.Points},
				},
			})
			var sent timeline
			var attempts sync.WaitGroup
			for i := range uint64(40) {
				random := rand.New(rand.NewPCG(seed, i))
				call := func() sluice.Call {
					return sluice.Call{
						Endpoint: []string{"", "x", "y"}[random.IntN(3)], Account: []string{"", "a", "b"}[random.IntN(3)],
						Units: sluice.Units{Points: 50 * random.IntN(3)},
					}
				}
				var act func(context.Context) error
				act = func(ctx context.Context) (err error) {
					for range 1 + random.IntN(2) {
						time.Sleep([]time.Duration{0, 10 * time.Millisecond, time.Second}[random.IntN(3)])
						if random.IntN(5) == 0 {
							err = g.Delegate(ctx, call(), 0, act)
							continue
						}
						err = do(ctx, g, call(), func(context.Context) error {
							fault := []error{nil, nil, nil, errDown, sluice.Throttled(nil, time.Second), sluice.ErrStalePermit}[random.IntN(6)]
							if !errors.Is(fault, sluice.ErrStalePermit) {
								sent.mark()
								time.Sleep(20 * time.Millisecond)
							}
							return fault
						})
					}
					return err
				}
				attempts.Go(func() { _ = g.Delegate(t.Context(), call(), 0, act) })
			}
			attempts.Wait()
			assert.Equal(t, len(sent.all()), limitNamed(g, "day").Used)
			assert.LessOrEqual(t, sent.peak(time.Second), 20)
			requireIdle(t, g)
		})
	}
}

func TestABudgetThatAnInnerCallObservesHoldsForTheAttemptsAccount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, call := newGuard(t, sluice.Config{}), sluice.Call{Endpoint: "host"}
		job := func() error {
			return g.Delegate(t.Context(), sluice.Call{Account: "shop"}, sluice.NoWait, sending(g, call, func(ctx context.Context) error {
				g.Observe(ctx, call, sluice.Allowance{Quota: 10, Reset: 10 * time.Second})
				return nil
			}))
		}
		require.NoError(t, job())
		require.ErrorIs(t, job(), sluice.ErrLimited)
	})
}
