package queue

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

func fairly(quota int) sluice.Config {
	config := perSecond(quota)
	config.Fair = true
	return config
}

// spent is the cost of each account's jobs that have started since the given time.
func (r *rig) spent(since time.Duration) (byAccount map[string]float64, total float64) {
	byAccount = map[string]float64{}
	for _, run := range r.seen() {
		if cost := float64(max(run.Call.Cost, 1)); run.at >= since {
			byAccount[run.Call.Account] += cost
			total += cost
		}
	}
	return byAccount, total
}

func TestFairQuietShopDoesNotWaitForABacklog(t *testing.T) {
	for _, endpoints := range []int{1, 50} {
		bubble(t, fmt.Sprint("endpoints ", endpoints), func(t *testing.T) {
			guard := sluice.Config{Fair: true, Limits: []sluice.Limit{{Quota: 100, Per: time.Second}}}
			r := newRig(t, guard, Config[string]{Handle: answering(nil)})
			busy := make([]record, 20_000)
			for i := range busy {
				busy[i], _, _ = r.newRecord(t.Context(), &Job[string]{Call: sluice.Call{Account: "busy", Endpoint: strconv.Itoa(i % endpoints)}})
			}
			require.NoError(t, r.backlog.update(func(tx *txn) error { // one commit, for speed
				for _, job := range busy {
					if _, _, err := tx.add(job, job.Turn, false); err != nil {
						return err
					}
				}
				return nil
			}))
			r.start()
			pass(2 * time.Second)
			assert.InDelta(t, 160, len(r.seen()), 2, "a lone account has the whole quota")
			assert.Equal(t, 2*time.Second, r.Stats().OldestAge.Round(time.Second))

			r.addMany(1, "quiet", sluice.Call{Account: "quiet", Endpoint: "0"})
			pass(time.Second)
			require.Len(t, r.times("quiet"), 1)
			t.Logf("it waited %v", r.times("quiet")[0]-2*time.Second)
		})
	}
}

func TestFairSharesGoByCostAndNotByEndpoints(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, fairly(100), Config[string]{Handle: answering(nil)})
		for a := range 10 {
			for i := range 400 / (a + 1) {
				r.add(Job[string]{Call: sluice.Call{Account: strconv.Itoa(a), Cost: a + 1, Endpoint: strconv.Itoa(i % (50 - 5*a))}})
			}
		}
		r.start()
		pass(30 * time.Second)
		spent, total := r.spent(0)
		t.Log(spent, total)
		assert.Greater(t, total, 2800.0, "costs up to 10 do not fill a window of 100 exactly")
		for a := range 10 {
			assert.InEpsilon(t, total/10, spent[strconv.Itoa(a)], 0.05)
		}
	})
}

func TestFairSharesFollowWeights(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, fairly(100), Config[string]{})
		require.NoError(t, r.guard.SetAccount("big", sluice.Account{Weight: 3}))
		r.addMany(200, "", sluice.Call{Account: "small"})
		r.addMany(200, "", sluice.Call{Account: "big"})
		r.start()
		pass(2 * time.Second)
		spent, _ := r.spent(0)
		assert.InDelta(t, 150, spent["big"], 2)
		assert.InDelta(t, 50, spent["small"], 2)
	})
}

func TestFairAccountSavesUpNoTurns(t *testing.T) {
	for _, away := range []string{"idle", "paused"} {
		bubble(t, away, func(t *testing.T) {
			r := newRig(t, fairly(20), Config[string]{})
			late := sluice.Call{Account: "late"}
			if away == "paused" {
				require.NoError(t, r.guard.Pause(sluice.Target{Account: "late"}, 5*time.Second))
				r.addMany(100, "", late)
			}
			r.addMany(1, "", late)
			r.addMany(200, "", sluice.Call{Account: "steady"})
			r.start()
			pass(5 * time.Second)
			r.addMany(100, "", late)
			pass(2 * time.Second)
			spent, _ := r.spent(5 * time.Second)
			assert.InDelta(t, 20, spent["late"], 2)
			assert.InDelta(t, 20, spent["steady"], 2)
		})
	}
}

func TestFairKeepsPriorityAndEachAccountsOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, fairly(10), Config[string]{})
		for i, job := range strings.Fields("a1 a2 a3 b1 b2 b3 a! a!") {
			call := sluice.Call{Account: job[:1], Endpoint: strconv.Itoa(9 - i)}
			if job[1] == '!' {
				call.Priority = sluice.Critical
			}
			r.add(Job[string]{Payload: job, Call: call})
		}
		r.start()
		pass(time.Second)
		assert.Equal(t, strings.Fields("a! a! a1 b1 a2 b2 a3 b3"), r.order())
	})
}

func TestFairJobsTakeTurnsBesideWaitingCallers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, fairly(10), Config[string]{})
		ctx, cancel := context.WithCancel(t.Context())
		var callers sync.WaitGroup
		for range 5 {
			callers.Go(func() {
				for r.guard.Wait(ctx, sluice.Call{Account: "direct"}) == nil {
					continue
				}
			})
		}
		r.addMany(100, "", sluice.Call{Account: "a"})
		r.addMany(100, "", sluice.Call{Account: "b"})
		r.start()
		pass(20 * time.Second)
		cancel()
		callers.Wait()
		spent, total := r.spent(0)
		t.Log(spent)
		assert.Greater(t, total, 20.0)
		assert.InDelta(t, spent["a"], spent["b"], 1)
	})
}

func TestFairQuietJobPassesShopsThatCallAndQueue(t *testing.T) {
	for _, c := range []struct{ shops, callers int }{{1, 1999}, {10, 100}} {
		bubble(t, fmt.Sprintf("%+v", c), func(t *testing.T) {
			r := newRig(t, sluice.Config{Fair: true, Limits: []sluice.Limit{{Quota: 100, Per: time.Second}}}, Config[string]{})
			ctx, cancel := context.WithCancel(t.Context())
			var callers sync.WaitGroup
			defer callers.Wait()
			defer cancel()
			for i := range c.callers {
				callers.Go(func() {
					for ctx.Err() == nil {
						if r.guard.Wait(ctx, sluice.Call{Account: strconv.Itoa(i % c.shops)}) != nil {
							time.Sleep(replyTime)
						}
					}
				})
			}
			pass(time.Second + time.Millisecond) // between two permits
			for i := range 100 {
				r.addMany(1, "busy", sluice.Call{Account: strconv.Itoa(i % c.shops)})
			}
			r.start()
			for i := range 8 {
				pass(6 * time.Second)
				added := time.Since(r.began)
				r.addMany(1, "quiet", sluice.Call{Account: "quiet"})
				pass(time.Second)
				require.Len(t, r.times("quiet"), i+1)
				t.Logf("it waited %v", r.times("quiet")[i]-added)
			}
			assert.NotEmpty(t, r.times("busy"))
			assert.Greater(t, r.guard.Stats().Waiting[sluice.Normal], c.callers*9/10)
		})
	}
}

func TestFairTurnsElsewhereCostNoPlaceAtASlowEndpoint(t *testing.T) {
	for name, others := range map[string]int{"light traffic": 1, "the shared limit is full too": 20} {
		bubble(t, name, func(t *testing.T) {
			guard := fairly(20)
			guard.Limits = append(guard.Limits, sluice.Limit{Name: "ship", Quota: 1, Per: time.Second, Endpoints: []string{"ship"}})
			r := newRig(t, guard, Config[string]{})
			r.addMany(50, "", sluice.Call{Account: "b", Endpoint: "ship"})
			r.start()
			for i := range 16 {
				if r.addMany(others, "", sluice.Call{Account: "a", Endpoint: "other"}); i == 10 {
					r.addMany(1, "ship", sluice.Call{Account: "c", Endpoint: "ship"})
				}
				r.addMany(1, "", sluice.Call{Account: "c", Endpoint: "other", Cost: 2})
				pass(time.Second / 2)
			}
			require.Len(t, r.times("ship"), 1)
			t.Logf("it waited %v", r.times("ship")[0]-5*time.Second)
		})
	}
}

func TestFairSharesHoldThoughEndpointsHaveLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		guard := fairly(20)
		guard.Limits = append(guard.Limits, sluice.Limit{Name: "each", Quota: 1, Per: time.Second, By: sluice.ByEndpoint, Endpoints: strings.Split("0123456789", "")})
		r := newRig(t, guard, Config[string]{})
		for i := range 200 {
			r.addMany(1, "", sluice.Call{Account: "wide", Endpoint: strconv.Itoa(i / 20)})
			for _, account := range []string{"a", "b", "c"} {
				r.addMany(1, "", sluice.Call{Account: account})
			}
		}
		r.start()
		pass(30 * time.Second)
		spent, total := r.spent(0)
		t.Log(spent)
		assert.InEpsilon(t, total/4, spent["wide"], 0.05)
	})
}

func TestFairTurnsStartAfreshWhenTheyBecomeCheaper(t *testing.T) {
	fast, slow := sluice.Limit{Name: "app", Quota: 20, Per: time.Second}, sluice.Limit{Name: "app", Quota: 2, Per: time.Minute}
	for name, c := range map[string]struct {
		limit  sluice.Limit
		weight float64
		before time.Duration
	}{
		"the limit rises": {slow, 1, 80 * time.Second},
		"a weight rises":  {fast, 0.01, time.Second},
	} {
		bubble(t, name, func(t *testing.T) {
			r := newRig(t, sluice.Config{Fair: true, Limits: []sluice.Limit{c.limit}}, Config[string]{})
			require.NoError(t, r.guard.SetAccount("0", sluice.Account{Weight: c.weight}))
			for i := range 400 {
				r.addMany(1, "", sluice.Call{Account: strconv.Itoa(i % 4)})
			}
			r.start()
			pass(c.before)
			require.NoError(t, r.guard.Update(sluice.Settings{Limits: []sluice.Limit{fast}}))
			require.NoError(t, r.guard.SetAccount("0", sluice.Account{}))
			r.awaitHandled(r.Stats().Handled+100, 2*time.Minute)
			spent, total := r.spent(c.before)
			for account := range 4 {
				assert.InDelta(t, total/4, spent[strconv.Itoa(account)], 2)
			}
		})
	}
}
