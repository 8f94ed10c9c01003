package test

import (
	"bytes"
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
	"github.com/sluice/sluice/internal/testkit/fakerelay"
	"github.com/sluice/sluice/internal/testkit/fakestore"
)

func daily(quota int) sluice.Config {
	return sluice.Config{Limits: []sluice.Limit{{Name: "day", Quota: quota, Kind: sluice.Daily}}}
}

func withStore(store *fakestore.Store) func(*sluice.Config) {
	return func(c *sluice.Config) { c.Store = store }
}

func withFreshStore(c *sluice.Config) { c.Store = fakestore.New() }

func sleepPastMidnight() {
	time.Sleep(time.Until(time.Now().Truncate(24 * time.Hour).Add(25 * time.Hour)))
}

// inHoldingFleet runs a test on three instances that were running at midnight.
func inHoldingFleet(t *testing.T, config sluice.Config, test func(*testing.T, *sharingFleet), changes ...func(*sluice.Config)) {
	synctest.Test(t, func(t *testing.T) {
		f := newSharingFleet(t, 3, fakerelay.Calm, config).startAll(changes...)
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
	f.cut(g, true)
	require.NoError(f.t, g.Close())
}

func TestANewcomerSpendsTheRestOfADayAfterARollingDeploy(t *testing.T) {
	cost := 100
	if *all {
		cost = 1
	}
	for name, disk := range map[string]func(*sluice.Config){"no store": func(*sluice.Config) {}, "fresh disks": withFreshStore} {
		for _, surge := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, surge=%v", name, surge), func(t *testing.T) {
				inHoldingFleet(t, daily(500_000), func(t *testing.T, f *sharingFleet) {
					for _, g := range f.guards {
						f.spend(g, 130_000/cost, sluice.Call{Cost: cost})
					}
					for _, old := range f.guards {
						if surge {
							f.start(disk)
						}
						require.NoError(t, old.Close())
						if !surge {
							f.start(disk)
						}
					}
					total := 390_000 + f.drain(f.guards[5], sluice.Call{Cost: cost})
					t.Logf("%d spent", total)
					assert.GreaterOrEqual(t, total, 485_000)
					assert.LessOrEqual(t, total+f.drain(f.guards[4], sluice.Call{}), 500_000)
				}, disk)
			})
		}
	}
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
		f := newSharingFleet(t, 3, fakerelay.Calm, sluice.Config{Limits: limits}).startAll()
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
		assert.NoError(t, do(t.Context(), f.guards[1], sluice.Call{Units: sluice.Units{OutputTokens: 900}}, func(ctx context.Context) error {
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
		assert.EqualValues(t, 2800, f.provider.Stats().Units)
	})
}

func TestTheLastUnitsOfADayAreFound(t *testing.T) {
	for gap := time.Duration(0); gap < 2*time.Millisecond; gap += 250 * time.Microsecond {
		synctest.Test(t, func(t *testing.T) {
			g, calls := newSharingFleet(t, 2, fakerelay.Calm, daily(300)).startAll().guards[0], 0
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
		g := newSharingFleet(t, 3, fakerelay.Calm, sluice.Config{Keys: keys}).startAll().guards[0]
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

func TestEachAccountsDaySurvivesADeploy(t *testing.T) {
	const shops = 400 // more than two pages
	config := daily(30)
	config.Limits[0].By = sluice.ByAccount
	shop := func(i int) sluice.Call { return sluice.Call{Account: fmt.Sprint("shop ", i)} }
	inHoldingFleet(t, config, func(t *testing.T, f *sharingFleet) {
		for i := range shops {
			f.spend(f.guards[i%2], 1+i%3, shop(i))
		}
		f.spend(f.guards[0], 25, shop(shops))
		lossy := fakerelay.Calm
		lossy.Lost, lossy.Doubled = 0.2, 0.3
		f.network.SetWeather(lossy)
		for _, old := range f.guards {
			require.NoError(t, old.Close())
			f.start(withFreshStore)
		}
		f.network.SetWeather(fakerelay.Calm)
		for _, i := range []int{0, 1, 2, 200, shops - 1} {
			assert.Equal(t, 30-(1+i%3), f.drain(f.guards[5], shop(i)))
		}
		assert.Equal(t, 5, f.drain(f.guards[4], shop(shops)))
		assert.Equal(t, 30, f.drain(f.guards[3], shop(-1)), "one that nobody has seen")
	}, withFreshStore)
}

func TestACrashForfeitsWhatItsInstanceHeld(t *testing.T) {
	inHoldingFleet(t, daily(3000), func(t *testing.T, f *sharingFleet) {
		f.spend(f.guards[0], 100, sluice.Call{})
		f.kill(f.guards[0])
		assert.Equal(t, 2000, f.drain(f.start(), sluice.Call{}))
	})
}

func TestAStoreKeepsAHoldingThroughACrash(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, disk := newSharingFleet(t, 3, fakerelay.Calm, daily(3000)), fakestore.New()
		giver := f.start(withStore(disk))
		f.startAll()
		sleepPastMidnight()
		f.spend(f.guards[1], 2200, sluice.Call{})
		time.Sleep(time.Second)
		require.NotZero(t, giver.Stats().Limits[0].Lent)
		left := disk.Crash()
		f.kill(giver)
		rest := f.drain(f.start(withStore(left)), sluice.Call{})
		assert.InDelta(t, 795, rest, 5, "all but a lease")
	})
}

func TestNoGiftLeavesBeforeItIsWritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, disk := newSharingFleet(t, 2, fakerelay.Calm, daily(2000)), fakestore.New()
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
			f, disks := newSharingFleet(t, 2, fakerelay.Calm, daily(2000)), []*fakestore.Store{fakestore.New(), fakestore.New()}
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
			time.Sleep(halfSecond)
			require.True(t, failed.Load(), name)
			f.kill(f.guards[1-role])
			time.Sleep(time.Minute)
			assert.Equal(t, []int{500, 1500}[role], f.drain(f.guards[role], sluice.Call{}), name)
		})
	}
}

func TestAnHeirWithNoRoomForTheAccountsTakesNothing(t *testing.T) {
	config := daily(30)
	config.Limits[0].By, config.MaxScopes = sluice.ByAccount, 10
	synctest.Test(t, func(t *testing.T) {
		f := newSharingFleet(t, 2, fakerelay.Calm, config).startAll()
		for i := range 16 {
			f.spend(f.guards[i%2], 1, sluice.Call{Account: fmt.Sprint("shop ", i)})
		}
		require.NoError(t, f.guards[1].Close())
		time.Sleep(time.Second)
		assert.Equal(t, 15, f.drain(f.guards[0], sluice.Call{Account: "shop 1"}), "its own share")
	})
}

func TestAFleetWithStoresKeepsItsDayThroughAShutdown(t *testing.T) {
	var disks []*fakestore.Store
	inHoldingFleet(t, daily(3000), func(t *testing.T, f *sharingFleet) {
		f.spend(f.guards[0], 1400, sluice.Call{})
		var closing sync.WaitGroup
		for i, g := range f.guards {
			closing.Go(func() {
				time.Sleep(time.Duration(i) * 3 * time.Millisecond)
				assert.NoError(t, g.Close())
			})
		}
		closing.Wait()
		for _, disk := range disks {
			f.start(withStore(disk))
		}
		assert.Equal(t, 1600, f.drain(f.guards[4], sluice.Call{}))
	}, func(c *sluice.Config) {
		disks = append(disks, fakestore.New())
		c.Store = disks[len(disks)-1]
	})
}

func TestTurningBorrowOnKeepsTheSharesThatStoresRecord(t *testing.T) {
	var disks []*fakestore.Store
	inHoldingFleet(t, daily(3000), func(t *testing.T, f *sharingFleet) {
		for i, old := range f.guards {
			f.spend(old, 100, sluice.Call{})
			require.NoError(t, old.Close())
			f.spend(f.start(withStore(disks[i])), 100, sluice.Call{})
		}
		assert.Equal(t, 2400, f.drain(f.guards[3], sluice.Call{}))
	}, func(c *sluice.Config) {
		disks = append(disks, fakestore.New())
		c.Store, c.Partition.Borrow = disks[len(disks)-1], false
	})
}

func TestTurningBorrowOffForgetsNoSpending(t *testing.T) {
	var disks []*fakestore.Store
	inHoldingFleet(t, daily(3000), func(t *testing.T, f *sharingFleet) {
		for _, g := range f.guards {
			f.spend(g, 800, sluice.Call{})
		}
		f.config.Partition.Borrow = false
		for i, old := range f.guards {
			require.NoError(t, old.Close())
			assert.LessOrEqual(t, f.drain(f.start(withStore(disks[i])), sluice.Call{}), 200)
		}
	}, func(c *sluice.Config) {
		disks = append(disks, fakestore.New())
		c.Store = disks[len(disks)-1]
	})
}

func TestAFleetThatStartsAfreshSplitsTheDayOnce(t *testing.T) {
	for _, row := range []struct {
		size, running int
		apart         time.Duration
	}{{1, 1, 0}, {3, 3, 0}, {3, 3, 5 * time.Second}, {3, 3, time.Hour}, {5, 3, 0}} {
		synctest.Test(t, func(t *testing.T) {
			f := newSharingFleet(t, row.size, fakerelay.Calm, daily(3000))
			for range row.running {
				time.Sleep(row.apart)
				f.start()
			}
			began := time.Now()
			f.spend(f.guards[0], 1, sluice.Call{})
			if row.size == row.running {
				assert.Less(t, time.Since(began), time.Second, "%+v", row)
			}
			assert.Equal(t, 2999, f.drain(f.guards[row.running-1], sluice.Call{}), "%+v", row)
		})
	}
}

func TestAStarterThatHearsNobodyHoldsNothingUntilMidnight(t *testing.T) {
	inHoldingFleet(t, daily(3000), func(t *testing.T, f *sharingFleet) {
		f.kill(f.guards[0])
		var events eventRecorder
		port := f.network.Port()
		f.network.Cut(port, true)
		g := f.start(func(c *sluice.Config) { c.OnEvent, c.Partition.Relay = events.add, port })
		err := errorOf(t, g.Wait(t.Context(), sluice.Call{}))
		assert.ErrorIs(t, err, sluice.ErrExhausted)
		assert.Equal(t, 5*time.Second, err.RetryAfter, "the peers may yet be reached")
		assert.Contains(t, events.faultText(), "too few instances have answered")

		sleepPastMidnight()
		assert.Equal(t, 1000, f.drain(g, sluice.Call{}), "the static share")
		f.cut(g, false)
		time.Sleep(5 * time.Second)
		assert.Equal(t, 2000, f.drain(g, sluice.Call{}), "no share is taken for unclaimed")
	})
}

func TestAStarterThatCountsOnlyItselfKeepsToTheFloor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newSharingFleet(t, 3, fakerelay.Calm, daily(3000))
		assert.Zero(t, f.drain(f.start(discovering(func() int { return 1 })), sluice.Call{}))
	})
}

func TestAStarterThatDiscoversOnlyItselfListensForSettle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, alone := newSharingFleet(t, 1, fakerelay.Calm, daily(3000)), discovering(func() int { return 1 })
		old := f.start(alone)
		assert.Equal(t, 3000, f.drain(old, sluice.Call{}))
		f.cut(old, true)
		newcomer := f.start(alone)
		time.Sleep(10 * time.Second)
		f.cut(old, false)
		assert.Zero(t, f.drain(newcomer, sluice.Call{}))
	})
}

// A tappedRelay shows what its instance says.
type tappedRelay struct {
	sluice.Relay
	said func(message []byte)
}

func (r tappedRelay) Publish(topic string, message []byte) {
	r.Relay.Publish(topic, message)
	r.said(message)
}

func TestAnInstanceThatIsSplittingTheDayFinishesBeforeItCloses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, takers := newSharingFleet(t, 3, fakerelay.Calm, daily(3000)), make(chan int, 100)
		for i := range 3 {
			f.start(func(c *sluice.Config) {
				c.Partition.Relay = tappedRelay{c.Partition.Relay, func(message []byte) {
					if bytes.Contains(message, []byte(`"taker"`)) {
						takers <- i
					}
				}}
			})
		}
		require.NoError(t, f.guards[<-takers].Close())
		assert.Equal(t, 3000, f.drain(f.start(), sluice.Call{}))
	})
}

func TestLatecomersGetTheSharesThatNobodyClaimed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newSharingFleet(t, 5, fakerelay.Calm, daily(5000))
		f.start()
		f.start()
		sleepPastMidnight()
		assert.Equal(t, 2000, f.drain(f.guards[0], sluice.Call{}))
		f.startAll()
		assert.Equal(t, 3000, f.drain(f.guards[4], sluice.Call{}))
	})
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

func TestADeployThatChangesTheLimitDoesNotStartTheDayAfresh(t *testing.T) {
	for _, next := range []sluice.Limit{
		{Name: "day", Quota: 6000, Kind: sluice.Daily},
		{Name: "day", Quota: 3000, Kind: sluice.Daily, Endpoints: []string{"search", "order"}},
	} {
		inHoldingFleet(t, daily(3000), func(t *testing.T, f *sharingFleet) {
			call := sluice.Call{Endpoint: "order"}
			f.spend(f.guards[0], 900, call)
			f.provider.SetQuota("day", next.Quota)
			f.config.Limits = []sluice.Limit{next}
			for _, old := range f.guards {
				require.NoError(t, old.Close())
				f.start()
				time.Sleep(time.Minute)
			}
			assert.Equal(t, next.Quota-900, f.drain(f.guards[5], call))
		})
	}
}
