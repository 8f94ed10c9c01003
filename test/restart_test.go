package test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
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

func minuteGuard(t *testing.T, store sluice.Store, kind sluice.Kind, by sluice.By) *sluice.Guard {
	return newGuard(t, sluice.Config{Limits: []sluice.Limit{{Quota: 60, Burst: 60, Per: time.Minute, Kind: kind, By: by}}, Store: store})
}

func TestRestartsGiveAShortLimitNoFreshQuota(t *testing.T) {
	for _, crashes := range []bool{false, true} {
		for _, by := range []sluice.By{0, sluice.ByAccount} {
			// In 40 s, a bucket refills by 32.
			for kind, most := range map[sluice.Kind]int{sluice.Sliding: 60, sluice.Fixed: 60, sluice.Bucket: 92} {
				t.Run(fmt.Sprint(kind, " by=", by, " crashes=", crashes), func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) {
						store, sent := counted(new(sluicetest.Store)), 0
						for range 5 {
							g := minuteGuard(t, store, kind, by)
							sent += spendAll(g, sluice.Call{Account: "shop"})
							assert.LessOrEqual(t, len(store.writes()), 2, "no write for each call")
							if time.Sleep(10 * time.Second); !crashes {
								require.NoError(t, g.Close())
							}
							store = counted(store.Crash())
						}
						assert.GreaterOrEqual(t, sent, 60)
						assert.LessOrEqual(t, sent, most)
						time.Sleep(2 * time.Minute)
						assert.Equal(t, 60, spendAll(minuteGuard(t, store, kind, by), sluice.Call{Account: "shop"}), "the leases have run out")
					})
				})
			}
		}
	}
}

func TestRestartAfterCloseForfeitsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := new(sluicetest.Store)
		for _, calls := range []int{7, 40} {
			g := minuteGuard(t, store, sluice.Sliding, 0)
			spendSome(t, g, sluice.Call{}, calls)
			require.NoError(t, g.Close())
		}
		g := minuteGuard(t, store, sluice.Sliding, 0)
		assert.Equal(t, 13, spendAll(g, sluice.Call{}))
		time.Sleep(2 * time.Minute)
		require.NoError(t, g.Close())
		assert.Empty(t, store.Records(), "an idle limit leaves no record")
	})
}

func TestRestartAfterACrashLeavesLightAccountsHalf(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := counted(new(sluicetest.Store))
		g := minuteGuard(t, store, sluice.Sliding, sluice.ByAccount)
		for account := range 1000 {
			spendSome(t, g, sluice.Call{Account: strconv.Itoa(account)}, 3)
		}
		spendSome(t, g, sluice.Call{Account: "heavy"}, 60)
		assert.Equal(t, []int{1, 1}, store.writes(), "one lease for all, and one for the heavy account")

		store = counted(store.Crash())
		require.NoError(t, minuteGuard(t, store, sluice.Sliding, sluice.ByAccount).Close(), "which must pass the doubt on")
		g = minuteGuard(t, store, sluice.Sliding, sluice.ByAccount)
		assert.Equal(t, 30, spendAll(g, sluice.Call{Account: "7"}))
		assert.Zero(t, spendAll(g, sluice.Call{Account: "heavy"}))
	})
}

func TestRestartAfterACrashBarelyDelaysAPacedLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := counted(new(sluicetest.Store))
		var sent timeline
		for range 2 {
			stop := markPermits(newGuard(t, sluice.Config{Limits: perSecond(100), Store: store}), 2, &sent)
			time.Sleep(time.Minute)
			stop()
			assert.LessOrEqual(t, len(store.writes()), 5)
			store = counted(store.Crash())
		}
		assert.InDelta(t, 120*80, len(sent.all()), 5)
		assert.LessOrEqual(t, sent.peak(1250*time.Millisecond), 100)
	})
}

func TestAStoreInTroubleRefusesNoCallUnderAShortLimit(t *testing.T) {
	for name, trouble := range map[string]func(release <-chan struct{}) error{
		"fails":  func(<-chan struct{}) error { return errDiskFull },
		"panics": func(<-chan struct{}) error { panic("oops") },
		"exits":  func(<-chan struct{}) error { runtime.Goexit(); return nil },
		"hangs":  func(release <-chan struct{}) error { <-release; return nil },
	} {
		for _, maxWait := range []time.Duration{sluice.NoWait, time.Millisecond, time.Minute} {
			t.Run(fmt.Sprint(name, " MaxWait=", maxWait), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					release := make(chan struct{})
					defer close(release)
					hook := func() error { return trouble(release) }
					store := hookedStore(hook)
					store.OnScan(hook)
					g := minuteGuard(t, store, sluice.Sliding, 0)
					began := time.Now()
					spendSome(t, g, sluice.Call{MaxWait: maxWait}, 60)
					assert.LessOrEqual(t, time.Since(began), 250*time.Millisecond)
					assert.Zero(t, spendAll(g, sluice.Call{}))
				})
			})
		}
	}
}

func TestAStoreThatHangsCostsNoCallItsShortDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		defer close(release)
		g := minuteGuard(t, hookedStore(func() error { <-release; return nil }), sluice.Sliding, 0)
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		assert.NoError(t, g.Wait(ctx, sluice.Call{}))
	})
}

func TestOneFailedWriteRefusesNoLaterCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var failed atomic.Bool
		g := minuteGuard(t, hookedStore(func() error {
			if time.Sleep(10 * time.Millisecond); !failed.Swap(true) {
				return errDiskFull
			}
			return nil
		}), sluice.Sliding, sluice.ByAccount)
		light := lineUp(t.Context(), g, sluice.Call{Account: "light"})
		heavy := lineUp(t.Context(), g, sluice.Call{Account: "heavy", Cost: 40}) // its write is queued, and succeeds
		passTime(100 * time.Millisecond)
		require.NoError(t, errors.Join(<-light, <-heavy))
		assert.NoError(t, g.Wait(t.Context(), sluice.Call{Account: "light"}))
	})
}

func TestAStoreThatHangsKeepsNoIdleAccountRemembered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stuck := hang(t)
		g := newGuard(t, sluice.Config{
			Limits:    []sluice.Limit{{Quota: 4, Burst: 4, Per: time.Second, By: sluice.ByAccount}},
			MaxScopes: 5, Store: hookedStore(func() error { stuck(); return nil }),
		})
		for account := range 20 {
			spendSome(t, g, sluice.Call{Account: strconv.Itoa(account)}, 4)
			time.Sleep(10 * time.Second)
		}
	})
}

func TestAFullLineShedsNoCallThatWaitsOnlyForAWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{
			Limits:     []sluice.Limit{{Quota: 1000, Burst: 1000, Per: time.Second}},
			MaxWaiters: 10, Store: slowStore(5 * time.Millisecond),
		})
		var callers sync.WaitGroup
		for range 100 {
			callers.Go(func() { assert.NoError(t, g.Wait(t.Context(), sluice.Call{})) })
		}
		callers.Wait()
	})
}

func slowStore(write time.Duration) *sluicetest.Store {
	return hookedStore(func() error { time.Sleep(write); return nil })
}

func TestAWriteThatOutlastsATurnCostsNoTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{
			Limits: perSecond(1), Partition: sluice.Partition{Instances: 30, Rank: 7}, Store: slowStore(80 * time.Millisecond),
		})
		for range 5 {
			began := time.Now()
			require.NoError(t, g.Wait(t.Context(), sluice.Call{}))
			assert.Less(t, time.Since(began), 40*time.Second, "one round of turns")
		}
	})
}
