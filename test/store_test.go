package test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

// setClockBack returns the store as it would look after the clock went back by that much.
func setClockBack(t *testing.T, s *sluicetest.Store, by time.Duration) *sluicetest.Store {
	records := recordsOf(s)
	for key, value := range records {
		var record map[string]json.RawMessage
		require.NoError(t, json.Unmarshal([]byte(value), &record))
		for _, field := range []string{"at", "end", "until"} {
			var at int64
			if json.Unmarshal(record[field], &at) == nil {
				record[field] = fmt.Append(nil, at+int64(by))
			}
		}
		encoded, err := json.Marshal(record)
		require.NoError(t, err)
		records[key] = string(encoded)
	}
	return storeOf(t, records)
}

const dayRecord = `limit/default """day"0000000000000000`

var errDiskFull = errors.New("disk is full")

func spendSome(t *testing.T, g *sluice.Guard, call sluice.Call, n int) {
	t.Helper()
	for range n {
		require.NoError(t, g.Wait(t.Context(), call))
	}
}

func TestStoreKeepsTheExactSpendingOverARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := counted(new(sluicetest.Store))
		config := sluice.Config{Limits: dailyLimit(10_000), Store: disk}
		g := newGuard(t, config)
		spendSome(t, g, sluice.Call{}, 4000)
		require.NoError(t, g.Close())
		assert.LessOrEqual(t, len(disk.writes()), 4000/40+2, "the usual call touches no disk")
		assert.Equal(t, map[string]string{
			dayRecord: `{"v":1,"calendar":true,"lease":0,"at":946684800000000000,"end":946771200000000000,"dated":4000}`,
		}, recordsOf(disk.Store))

		g = newGuard(t, config)
		assert.Equal(t, 6000, spendAll(g, sluice.Call{}))
		require.NoError(t, g.Close())
		time.Sleep(24 * time.Hour)
		assert.Equal(t, 10_000, spendAll(newGuard(t, config), sluice.Call{}))
	})
}

func TestStoreGivesACrashLoopNoFreshQuota(t *testing.T) {
	for _, quota := range []int{50, 200, 3000} {
		synctest.Test(t, func(t *testing.T) {
			random, disk := rand.New(rand.NewPCG(1, 0)), new(sluicetest.Store)
			var sent timeline
			forfeited := 0
			for range 30 {
				disk.OnWrite(func() error { time.Sleep(3 * time.Millisecond); return nil })
				g := newGuard(t, sluice.Config{Limits: append(dailyLimit(quota), perSecond(20*quota)...), Store: disk})
				lost := g.Stats().Limits[0].Used - len(sent.all()) - forfeited
				require.GreaterOrEqual(t, lost, 0, "every call made is charged")
				require.LessOrEqual(t, lost, max(1, quota/100))
				forfeited += lost
				stop := markPermits(g, 4, &sent)
				time.Sleep(time.Duration(random.Int64N(int64(8 * time.Millisecond))))
				stop()
				disk = disk.Crash()
			}
			assert.Greater(t, len(sent.all()), quota/10)
			assert.Equal(t, quota, len(sent.all())+forfeited+spendAll(newGuard(t, sluice.Config{Limits: dailyLimit(quota), Store: disk}), sluice.Call{}))
		})
	}
}

func TestStoreKeepsWindowsLongerThanAMinute(t *testing.T) {
	for _, kind := range []sluice.Kind{sluice.Sliding, sluice.Fixed, sluice.Bucket} {
		t.Run(kind.String(), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				disk := new(sluicetest.Store)
				start := func(disk *sluicetest.Store) *sluice.Guard {
					return newGuard(t, sluice.Config{Limits: []sluice.Limit{{Quota: 1000, Burst: 1000, Per: time.Hour, Kind: kind}}, Store: disk})
				}
				spendSome(t, start(disk), sluice.Call{}, 600)
				assert.InDelta(t, 395, spendAll(start(disk.Crash()), sluice.Call{}), 5)
				time.Sleep(75 * time.Minute)
				assert.InDelta(t, 995, spendAll(start(disk.Crash()), sluice.Call{}), 5)
				disk = setClockBack(t, disk, 24*time.Hour)
				assert.InDelta(t, 395, spendAll(start(disk.Crash()), sluice.Call{}), 5)
			})
		})
	}
}

func TestStoreKeepsGuardsKeysAndAccountsApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := new(sluicetest.Store)
		start := func(name string, keys ...string) *sluice.Guard {
			limits := []sluice.Limit{{Quota: 10, Kind: sluice.Daily, By: sluice.ByAccount}, {Quota: 99, Burst: 99, Per: time.Minute}}
			return newGuard(t, sluice.Config{Name: name, Keys: keysOf(limits, keys...), Store: disk})
		}
		g := start("one", "k")
		spendSome(t, g, sluice.Call{Account: "alice"}, 7)
		spendSome(t, g, sluice.Call{Account: "bob"}, 2)
		require.NoError(t, g.Close())
		assert.Len(t, disk.Records(), 3, "one for each account's day, and one for the minute")
		assert.NotContains(t, fmt.Sprint(recordsOf(disk)), "alice")

		assert.Equal(t, 10, spendAll(start("two", "k"), sluice.Call{Account: "alice"}))
		assert.Equal(t, 10, spendAll(start("one", "j"), sluice.Call{Account: "alice"}))
		g = start("one", "k")
		assert.Equal(t, 3, spendAll(g, sluice.Call{Account: "alice"}))
		assert.Equal(t, 8, spendAll(g, sluice.Call{Account: "bob"}))
	})
}

func TestStoreDropsTheRecordsOfForgottenAccounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := new(sluicetest.Store)
		g := newGuard(t, sluice.Config{Limits: []sluice.Limit{{Quota: 10, Kind: sluice.Daily, By: sluice.ByAccount}}, Store: disk, MaxScopes: 5})
		for day := range 10 {
			for account := range 5 {
				spendSome(t, g, sluice.Call{Account: fmt.Sprint(day, account)}, 1)
			}
			time.Sleep(24 * time.Hour)
		}
		assert.Len(t, disk.Records(), 5)
	})
}

func TestStoreRemembersALimitThatIsRemovedAndPutBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: dailyLimit(10), Store: new(sluicetest.Store)})
		spendSome(t, g, sluice.Call{}, 6)
		require.NoError(t, g.Update(sluice.Settings{}))
		require.NoError(t, g.Update(sluice.Settings{Limits: dailyLimit(10)}))
		assert.Equal(t, 4, spendAll(g, sluice.Call{}))
	})
}

func TestStoreThatFailsStopsCallsUntilItMends(t *testing.T) {
	for want, write := range map[string]func() error{
		"disk is full":       func() error { return errDiskFull },
		"the store panicked": func() error { panic("oops") },
	} {
		synctest.Test(t, func(t *testing.T) {
			disk, events := new(sluicetest.Store), new(sluicetest.Recorder)
			g := newGuard(t, sluice.Config{Limits: dailyLimit(1000), Store: disk, OnEvent: events.OnEvent})
			spendSome(t, g, sluice.Call{}, 1)
			disk.OnWrite(write)
			assert.Equal(t, 7, spendAll(g, sluice.Call{}), "the rest of the block")
			e := errorOf(t, g.Wait(t.Context(), sluice.Call{}))
			assert.Equal(t, sluice.ReasonStore, e.Reason)
			assert.ErrorContains(t, e, want)
			synctest.Wait()
			assert.Contains(t, faultText(events), want)

			disk.OnWrite(nil)
			time.Sleep(e.RetryAfter)
			spendSome(t, g, sluice.Call{Cost: 100}, 1)
			synctest.Wait()
			disk.OnWrite(write)
			assert.ErrorContains(t, g.Close(), want)
			assert.InDelta(t, 888, spendAll(newGuard(t, sluice.Config{Limits: dailyLimit(1000), Store: disk.Crash()}), sluice.Call{}), 4)
		})
	}
}

func TestStoreThatHangsBlocksNothingForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, release := new(sluicetest.Store), make(chan struct{})
		defer close(release)
		disk.OnWrite(func() error { <-release; return nil })
		g := newGuard(t, sluice.Config{Limits: []sluice.Limit{{Quota: 10, Kind: sluice.Daily, Endpoints: []string{""}}}, Store: disk})
		assert.Zero(t, spendAll(g, sluice.Call{}))
		assert.Equal(t, sluice.ReasonStore, errorOf(t, g.Wait(t.Context(), sluice.Call{})).Reason)
		assert.NoError(t, g.Wait(t.Context(), sluice.Call{Endpoint: "unlimited"}))
		assert.ErrorContains(t, g.Close(), "slow to write")
	})
}

func TestStoreThatHangsFailsAnUpdateThatMustReadIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, daily := new(sluicetest.Store), []sluice.Limit{{Quota: 10, Kind: sluice.Daily}}
		disk.OnScan(func() error { time.Sleep(time.Minute); return nil })
		newGuard(t, sluice.Config{Name: "patient", Limits: daily, Store: disk}) // New holds nobody up, so it waits

		g, began := newGuard(t, sluice.Config{Store: disk}), time.Now()
		assert.ErrorContains(t, g.Update(sluice.Settings{Limits: daily}), "slow to read")
		assert.NoError(t, g.SetAccount("big", sluice.Account{Weight: 2}))
		assert.Equal(t, 5*time.Second, time.Since(began))
		time.Sleep(time.Minute)
		assert.Empty(t, g.Settings().Limits)
	})
}

func TestStoreFaultMayCloseTheGuard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, closed := new(sluicetest.Store), make(chan error)
		disk.OnWrite(func() error { return errDiskFull })
		var g *sluice.Guard
		g = newGuard(t, sluice.Config{Limits: dailyLimit(10), Store: disk, OnEvent: func(_ context.Context, e sluice.Event) {
			if e.Kind == sluice.EventFault {
				closed <- g.Close()
			}
		}})
		assert.ErrorIs(t, g.Wait(t.Context(), sluice.Call{}), errDiskFull)
		assert.Error(t, <-closed)
	})
}

func TestStoreWithABadRecordIsRefusedAndLeftAlone(t *testing.T) {
	for record, want := range map[string]string{
		`{"v":1,"calendar":tr`:               "damaged",
		`{"v":1,"dated":"many"}`:             "damaged",
		`{}`:                                 "damaged",
		`{"v":1,"calendar":true,"dated":-5}`: "damaged",
		`{"v":1,"charges":[{"left":1,"units":-5}]}`:     "damaged",
		`{"v":1,"lease":1,"dated":9223372036854775807}`: "damaged",
		`{"lease":"a new type","v":2}`:                  "format version 2",
	} {
		disk := counted(storeOf(t, map[string]string{dayRecord: record}))
		_, err := sluice.New(sluice.Config{Limits: dailyLimit(10), Store: disk})
		assert.ErrorContains(t, err, want, record)
		assert.ErrorContains(t, err, `limit "day"`)

		g := newGuard(t, sluice.Config{Store: disk})
		assert.ErrorContains(t, g.Update(sluice.Settings{Limits: dailyLimit(10)}), want)
		assert.Empty(t, g.Settings().Limits)
		require.NoError(t, g.Close())
		assert.Empty(t, disk.writes())
	}
	_, err := sluice.New(sluice.Config{Limits: dailyLimit(10), Store: storeOf(t, map[string]string{dayRecord + "z": `{"v":1}`})})
	assert.ErrorContains(t, err, "damaged")
	unreadable := new(sluicetest.Store)
	unreadable.OnScan(func() error { return errDiskFull })
	_, err = sluice.New(sluice.Config{Limits: dailyLimit(10), Store: unreadable})
	assert.ErrorIs(t, err, errDiskFull)
}

func TestStoreResetsNothingWhenTheClockWentBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := new(sluicetest.Store)
		config := sluice.Config{Limits: dailyLimit(10), Store: disk}
		g := newGuard(t, config)
		spendSome(t, g, sluice.Call{}, 6)
		require.NoError(t, g.Close())
		config.Store = setClockBack(t, disk, 20*365*24*time.Hour)
		for _, allowed := range []int{4, 0, 0} {
			g = newGuard(t, config)
			assert.Equal(t, allowed, spendAll(g, sluice.Call{}))
			require.NoError(t, g.Close())
			time.Sleep(24 * time.Hour)
		}
	})
}

func TestStoreFollowsALimitThatChangedItsKind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := new(sluicetest.Store)
		spendAs := func(l sluice.Limit) int {
			g := newGuard(t, sluice.Config{Limits: []sluice.Limit{l}, Store: disk})
			defer func() { assert.NoError(t, g.Close()) }()
			return spendAll(g, sluice.Call{})
		}
		assert.Equal(t, 10, spendAs(sluice.Limit{Quota: 10, Kind: sluice.Monthly}))
		assert.Zero(t, spendAs(sluice.Limit{Quota: 10, Kind: sluice.Daily}))
		time.Sleep(24 * time.Hour)
		assert.Equal(t, 10, spendAs(sluice.Limit{Quota: 10, Kind: sluice.Daily}))
		assert.Equal(t, 10, spendAs(sluice.Limit{Quota: 10, Burst: 10, Per: time.Hour}))
	})
}

func TestStoreKeepsAllowWaitingOnlyForTheWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := new(sluicetest.Store)
		disk.OnWrite(func() error { time.Sleep(10 * time.Millisecond); return nil })
		g := newGuard(t, sluice.Config{Limits: append(perSecond(1), dailyLimit(10_000)...), Store: disk})
		var callers sync.WaitGroup
		began := time.Now()
		for i := range 10 {
			callers.Go(func() { g.Allow(sluice.Call{Account: fmt.Sprint(i)}) })
		}
		callers.Wait()
		assert.Equal(t, 10*time.Millisecond, time.Since(began))
		assert.EqualValues(t, 1, g.Stats().Admitted)
	})
}

func TestStoreLetsNoCheapCallsStarveACostlyOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := new(sluicetest.Store)
		disk.OnWrite(func() error { time.Sleep(50 * time.Millisecond); return nil })
		g := newGuard(t, sluice.Config{Limits: dailyLimit(10_000), Store: disk})
		defer flood(1, func(ctx context.Context) error {
			time.Sleep(20 * time.Millisecond)
			return g.Wait(ctx, sluice.Call{})
		})()
		time.Sleep(time.Second)
		assert.NoError(t, g.Wait(t.Context(), sluice.Call{Cost: 200, MaxWait: time.Second}))
	})
}
