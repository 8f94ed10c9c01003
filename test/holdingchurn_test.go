package test

import (
	"bytes"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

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
		lossy := calm
		lossy.Lost, lossy.Doubled = 0.2, 0.3
		f.network.SetNetwork(lossy)
		for _, old := range f.guards {
			require.NoError(t, old.Close())
			f.start(withFreshStore)
		}
		f.network.SetNetwork(calm)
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
		f, disk := newSharingFleet(t, 3, calm, daily(3000)), new(sluicetest.Store)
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

func TestAnHeirWithNoRoomForTheAccountsTakesNothing(t *testing.T) {
	config := daily(30)
	config.Limits[0].By, config.MaxScopes = sluice.ByAccount, 10
	synctest.Test(t, func(t *testing.T) {
		f := newSharingFleet(t, 2, calm, config).startAll()
		for i := range 16 {
			f.spend(f.guards[i%2], 1, sluice.Call{Account: fmt.Sprint("shop ", i)})
		}
		require.NoError(t, f.guards[1].Close())
		time.Sleep(time.Second)
		assert.Equal(t, 15, f.drain(f.guards[0], sluice.Call{Account: "shop 1"}), "its own share")
	})
}

func TestAFleetWithStoresKeepsItsDayThroughAShutdown(t *testing.T) {
	var disks []*sluicetest.Store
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
		disks = append(disks, new(sluicetest.Store))
		c.Store = disks[len(disks)-1]
	})
}

func TestTurningBorrowOnKeepsTheSharesThatStoresRecord(t *testing.T) {
	var disks []*sluicetest.Store
	inHoldingFleet(t, daily(3000), func(t *testing.T, f *sharingFleet) {
		for i, old := range f.guards {
			f.spend(old, 100, sluice.Call{})
			require.NoError(t, old.Close())
			f.spend(f.start(withStore(disks[i])), 100, sluice.Call{})
		}
		assert.Equal(t, 2400, f.drain(f.guards[3], sluice.Call{}))
	}, func(c *sluice.Config) {
		disks = append(disks, new(sluicetest.Store))
		c.Store, c.Partition.Borrow = disks[len(disks)-1], false
	})
}

func TestTurningBorrowOffForgetsNoSpending(t *testing.T) {
	var disks []*sluicetest.Store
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
		disks = append(disks, new(sluicetest.Store))
		c.Store = disks[len(disks)-1]
	})
}

func TestAFleetThatStartsAfreshSplitsTheDayOnce(t *testing.T) {
	for _, row := range []struct {
		size, running int
		apart         time.Duration
	}{{1, 1, 0}, {3, 3, 0}, {3, 3, 5 * time.Second}, {3, 3, time.Hour}, {5, 3, 0}} {
		synctest.Test(t, func(t *testing.T) {
			f := newSharingFleet(t, row.size, calm, daily(3000))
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
		events := new(sluicetest.Recorder)
		port := f.network.port()
		f.network.Split(port.Instance)
		g := f.start(func(c *sluice.Config) { c.OnEvent, c.Partition.Relay = events.OnEvent, port })
		err := errorOf(t, g.Wait(t.Context(), sluice.Call{}))
		assert.ErrorIs(t, err, sluice.ErrExhausted)
		assert.Equal(t, 5*time.Second, err.RetryAfter, "the peers may yet be reached")
		assert.Contains(t, faultText(events), "too few instances have answered")

		sleepPastMidnight()
		assert.Equal(t, 1000, f.drain(g, sluice.Call{}), "the static share")
		f.network.Heal()
		time.Sleep(5 * time.Second)
		assert.Equal(t, 2000, f.drain(g, sluice.Call{}), "no share is taken for unclaimed")
	})
}

func TestAStarterThatCountsOnlyItselfKeepsToTheFloor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newSharingFleet(t, 3, calm, daily(3000))
		assert.Zero(t, f.drain(f.start(discovering(func() int { return 1 })), sluice.Call{}))
	})
}

func TestAStarterThatDiscoversOnlyItselfListensForSettle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, alone := newSharingFleet(t, 1, calm, daily(3000)), discovering(func() int { return 1 })
		old := f.start(alone)
		assert.Equal(t, 3000, f.drain(old, sluice.Call{}))
		f.network.Split(portOf(old).Instance)
		newcomer := f.start(alone)
		time.Sleep(10 * time.Second)
		f.network.Heal()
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
		f, takers := newSharingFleet(t, 3, calm, daily(3000)), make(chan int, 100)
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
		f := newSharingFleet(t, 5, calm, daily(5000))
		f.start()
		f.start()
		sleepPastMidnight()
		assert.Equal(t, 2000, f.drain(f.guards[0], sluice.Call{}))
		f.startAll()
		assert.Equal(t, 3000, f.drain(f.guards[4], sluice.Call{}))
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
