package test

import (
	"context"
	"errors"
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

func daily(quota int) sluice.Config {
	return sluice.Config{Limits: []sluice.Limit{{Name: "day", Quota: quota, Kind: sluice.Daily}}}
}

func withStore(store *sluicetest.Store) func(*sluice.Config) {
	return func(c *sluice.Config) { c.Store = store }
}

func withFreshStore(c *sluice.Config) { c.Store = new(sluicetest.Store) }

func sleepPastMidnight() {
	time.Sleep(time.Until(time.Now().Truncate(24 * time.Hour).Add(25 * time.Hour)))
}

// inHoldingFleet runs a test on three instances that were running at midnight.
func inHoldingFleet(t *testing.T, config sluice.Config, test func(*testing.T, *sharingFleet), changes ...func(*sluice.Config)) {
	synctest.Test(t, func(t *testing.T) {
		f := newSharingFleet(t, 3, calm, config).startAll(changes...)
		sleepPastMidnight()
		test(t, f)
		f.assertNoThrottle()
	})
}

// spend makes that many calls, which must all succeed.
func (f *sharingFleet) spend(g *sluice.Guard, calls int, call sluice.Call) {
	f.t.Helper()
	for range calls {
		require.NoError(f.t, send(f.t.Context(), g, f.provider, call))
	}
}

// drain calls until the quota is exhausted, and returns the units that took.
func (f *sharingFleet) drain(g *sluice.Guard, call sluice.Call) (units int) {
	f.t.Helper()
	for {
		if err := send(f.t.Context(), g, f.provider, call); err != nil {
			require.ErrorIs(f.t, err, sluice.ErrExhausted)
			require.Zero(f.t, errorOf(f.t, err).Attempts)
			return units
		}
		units += max(call.Cost, 1)
	}
}

// kill stops g without a word to anyone.
func (f *sharingFleet) kill(g *sluice.Guard) {
	portOf(g).Leave()
	require.NoError(f.t, g.Close())
}

func TestAShareOfADayIsClaimedAndSpentWithoutAMessage(t *testing.T) {
	inHoldingFleet(t, daily(3000), func(t *testing.T, f *sharingFleet) {
		assert.Zero(t, f.messagesDuring(func() {
			sleepPastMidnight()
			began := time.Now()
			f.spend(f.guards[0], 800, sluice.Call{})
			assert.Zero(t, time.Since(began))
			time.Sleep(time.Hour)
		}))
	})
}

func TestOneInstanceSpendsAWholeDayAndThenTheNext(t *testing.T) {
	inHoldingFleet(t, daily(3000), func(t *testing.T, f *sharingFleet) {
		g := f.guards[0]
		assert.Equal(t, 3000, f.drain(g, sluice.Call{}))
		assert.InDelta(t, 23*time.Hour, errorOf(t, g.Wait(t.Context(), sluice.Call{})).RetryAfter, float64(time.Minute))
		l := g.Stats().Limits[0]
		assert.Equal(t, []int{3000, 3000, 2000}, []int{int(l.Share), l.Used, int(l.Borrowed)})
		assert.Equal(t, uint64(1000), f.guards[1].Stats().Limits[0].Lent)
		sleepPastMidnight()
		assert.Equal(t, 2500, f.drain(f.guards[1], sluice.Call{Cost: 2500}), "a call may cost more than a share")
	})
}

func TestAllowIsGivenMoreBeforeItRunsOut(t *testing.T) {
	inHoldingFleet(t, daily(3000), func(t *testing.T, f *sharingFleet) {
		for i := range 2500 {
			ok, _ := f.guards[0].Allow(sluice.Call{})
			require.True(t, ok, i)
			time.Sleep(time.Millisecond)
		}
	})
}

func TestTokensOfAMonthAreGivenAndRefunded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limits := []sluice.Limit{{Name: "month", Quota: 90_000, Kind: sluice.Monthly, Unit: sluice.Tokens}}
		f := newSharingFleet(t, 3, calm, sluice.Config{Limits: limits}).startAll()
		var err error
		calls := -1
		for ; err == nil; calls++ {
			err = do(t.Context(), f.guards[0], sluice.Call{Units: sluice.Units{OutputTokens: 1000}}, func(ctx context.Context) error {
				sluice.Correct(ctx, sluice.Units{OutputTokens: 100})
				return nil
			})
		}
		require.ErrorIs(t, err, sluice.ErrExhausted)
		assert.Equal(t, 891, calls, "until less than one estimate is left")
	})
}

func TestCallsWaitToSeeWhatOpenEstimatesLeaveOfAHolding(t *testing.T) {
	config := daily(1000)
	config.Limits[0].Unit = sluice.Tokens
	inHoldingFleet(t, config, func(t *testing.T, f *sharingFleet) {
		var calls sync.WaitGroup
		for range 3 {
			calls.Go(func() {
				assert.NoError(t, do(t.Context(), f.guards[0], sluice.Call{Units: sluice.Units{OutputTokens: 600}}, func(ctx context.Context) error {
					time.Sleep(3 * time.Second)
					sluice.Correct(ctx, sluice.Units{OutputTokens: 10})
					return nil
				}))
			})
			time.Sleep(100 * time.Millisecond)
		}
		calls.Wait()
	})
}

func TestARefusalIsBriefWhileAPeersEstimatesAreOpen(t *testing.T) {
	config := daily(3000)
	config.Limits[0].Unit = sluice.Tokens
	inHoldingFleet(t, config, func(t *testing.T, f *sharingFleet) {
		assert.NoError(t, do(t.Context(), f.guards[1], sluice.Call{Units: sluice.Units{OutputTokens: 900}}, func(context.Context) error {
			err := f.guards[0].Wait(t.Context(), sluice.Call{Units: sluice.Units{OutputTokens: 2500}})
			assert.Equal(t, 5*time.Second, errorOf(t, err).RetryAfter)
			return nil
		}))
	})
}

func TestCallsThatEachLackUnitsDoNotStarveOneAnother(t *testing.T) {
	inHoldingFleet(t, daily(3000), func(t *testing.T, f *sharingFleet) {
		var calls sync.WaitGroup
		for _, g := range f.guards {
			f.spend(g, 1, sluice.Call{Cost: 600})
			calls.Go(func() { _ = send(t.Context(), g, f.provider, sluice.Call{Cost: 500}) })
		}
		calls.Wait()
		assert.EqualValues(t, 2800, f.provider.Stats().Cost)
	})
}

func TestTheLastUnitsOfADayAreFound(t *testing.T) {
	for gap := time.Duration(0); gap < 2*time.Millisecond; gap += 250 * time.Microsecond {
		synctest.Test(t, func(t *testing.T) {
			g, calls := newSharingFleet(t, 2, calm, daily(300)).startAll().guards[0], 0
			for ; g.Wait(t.Context(), sluice.Call{}) == nil; calls++ {
				time.Sleep(gap)
			}
			assert.Equal(t, 300, calls, gap)
		})
	}
}

func TestAKeyThatHoldsUnitsIsChosenOverOneThatMustAsk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		keys := []sluice.Key{{Name: "small", Limits: daily(30).Limits}, {Name: "large", Limits: daily(30_000).Limits}}
		g := newSharingFleet(t, 3, calm, sluice.Config{Keys: keys}).startAll().guards[0]
		for i := range 100 {
			require.NoError(t, do(t.Context(), g, sluice.Call{MaxWait: sluice.NoWait}, succeed), i)
			time.Sleep(5 * time.Second)
		}
		assert.Greater(t, g.Stats().Keys[0].Admitted, uint64(20), "the small key is given more too")
	})
}

func TestOnlyCriticalCallsAreGivenTheReserve(t *testing.T) {
	config := daily(3000)
	config.Limits[0].Reserve = 0.1
	inHoldingFleet(t, config, func(t *testing.T, f *sharingFleet) {
		assert.Equal(t, 2700, f.drain(f.guards[0], sluice.Call{}))
		require.NoError(t, f.guards[1].Close())
		newcomer := f.start()
		assert.Zero(t, f.drain(newcomer, sluice.Call{}))
		assert.Equal(t, 300, f.drain(newcomer, sluice.Call{Priority: sluice.Critical}))
	})
}

func TestNoGiftLeavesBeforeItIsWritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, disk := newSharingFleet(t, 2, calm, daily(2000)), new(sluicetest.Store)
		f.start(withStore(disk))
		taker := f.start()
		sleepPastMidnight()
		disk.OnWrite(func() error { return errors.New("disk full") })
		assert.Equal(t, 1000, f.drain(taker, sluice.Call{}))
		disk.OnWrite(nil)
		rest := 0
		for range 10 {
			time.Sleep(time.Second)
			rest += f.drain(taker, sluice.Call{})
		}
		assert.Equal(t, 1000, rest, "once the store works")
		f.assertNoThrottle()
	})
}

func TestAGiftIsWrittenAgainAfterAFailure(t *testing.T) {
	for role, name := range []string{"giver", "receiver"} {
		synctest.Test(t, func(t *testing.T) {
			f, disks := newSharingFleet(t, 2, calm, daily(2000)), []*sluicetest.Store{new(sluicetest.Store), new(sluicetest.Store)}
			for _, disk := range disks {
				f.start(withStore(disk))
			}
			sleepPastMidnight()
			var failed atomic.Bool
			disks[role].OnWrite(func() error {
				if lent, borrowed, _ := f.traded(); []uint64{lent, borrowed}[role] > 0 && !failed.Swap(true) {
					return errors.New("disk full")
				}
				return nil
			})
			f.guards[1].Allow(sluice.Call{Cost: 1500})
			time.Sleep(briefWait)
			require.True(t, failed.Load(), name)
			f.kill(f.guards[1-role])
			time.Sleep(time.Minute)
			assert.Equal(t, []int{500, 1500}[role], f.drain(f.guards[role], sluice.Call{}), name)
		})
	}
}

func TestAHoldingFollowsAChangeOfQuota(t *testing.T) {
	for _, quota := range []int{1500, 6000} {
		inHoldingFleet(t, daily(3000), func(t *testing.T, f *sharingFleet) {
			for _, g := range f.guards {
				f.spend(g, 400, sluice.Call{})
			}
			f.provider.SetQuota("day", quota)
			for _, g := range f.guards {
				s := g.Settings()
				s.Limits[0].Quota = quota
				require.NoError(t, g.Update(s))
			}
			assert.Equal(t, quota-1200, f.drain(f.guards[1], sluice.Call{}))
		})
	}
}

func TestANewAccountIsServedAfterAChangeOfLocation(t *testing.T) {
	config := daily(3000)
	config.Limits[0].By = sluice.ByAccount
	inHoldingFleet(t, config, func(t *testing.T, f *sharingFleet) {
		for _, g := range f.guards {
			s := g.Settings()
			s.Limits[0].Location = time.FixedZone("Beijing", 8*3600)
			require.NoError(t, g.Update(s))
		}
		assert.Equal(t, 3000, f.drain(f.guards[0], sluice.Call{Account: "new"}))
	})
}
