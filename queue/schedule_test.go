package queue

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

func perSecond(quota int) sluice.Config {
	return sluice.Config{Utilization: 1, Limits: []sluice.Limit{{Quota: quota, Per: time.Second}}}
}

func TestPriorityThenAgeAcrossAccounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, perSecond(10), Config[string]{})
		var want [levels][]string
		for i := range 300 {
			call := sluice.Call{Priority: sluice.Priority(i%3 - 1), Endpoint: strconv.Itoa(i % 4), Account: strconv.Itoa(i % 50)}
			r.add(Job[string]{Payload: strconv.Itoa(i), Call: call})
			want[levelOf(call.Priority)] = append(want[levelOf(call.Priority)], strconv.Itoa(i))
		}
		r.start()
		pass(31 * time.Second)
		assert.Equal(t, slices.Concat(want[:]...), r.order())
		assert.Less(t, r.guard.Stats().Calls, uint64(3*300), "the guard is not asked about each account in turn")
	})
}

func TestBlockedScopeHoldsUpNoOther(t *testing.T) {
	for name, c := range map[string]struct {
		limits        []sluice.Limit
		answer        error
		blocked, free sluice.Call
	}{
		"throttled account": {
			answer: sluice.Throttled(errBoom, 50*time.Second), blocked: sluice.Call{Account: "a"}, free: sluice.Call{Account: "b"},
		},
		"failing endpoint": {
			answer: errBoom, blocked: sluice.Call{Endpoint: "a"}, free: sluice.Call{Endpoint: "b"},
		},
		"limited account": {
			limits:  []sluice.Limit{{Quota: 1, Per: 30 * time.Second, By: sluice.ByAccount}},
			blocked: sluice.Call{Account: "a", Priority: sluice.Critical}, free: sluice.Call{Account: "b"},
		},
		"limited endpoint": {
			limits:  []sluice.Limit{{Quota: 1, Per: 30 * time.Second, Endpoints: []string{"a"}}},
			blocked: sluice.Call{Endpoint: "a"}, free: sluice.Call{Endpoint: "b"},
		},
		"quota reserved for critical calls": {
			limits: []sluice.Limit{{Quota: 10, Kind: sluice.Daily, Reserve: 0.5}},
			free:   sluice.Call{Priority: sluice.Critical},
		},
	} {
		bubble(t, name, func(t *testing.T) {
			store := newTestStore()
			r := newRig(t, sluice.Config{Limits: c.limits}, Config[string]{Store: store, Workers: 1, Handle: func(_ context.Context, p string) error {
				return map[string]error{"blocked": c.answer}[p]
			}})
			for range 2000 {
				r.add(Job[string]{Payload: "blocked", Call: c.blocked})
			}
			store.visits.Store(0)
			r.start()
			pass(10 * time.Second)
			r.add(Job[string]{Payload: "free", Call: c.free})
			synctest.Wait()
			assert.Equal(t, []time.Duration{10 * time.Second}, r.times("free"))
			assert.Less(t, store.visits.Load(), int64(500), "the blocked jobs are not read")
			assert.Zero(t, r.Stats().Dead)
		})
	}
}

func TestCostlyJobIsNotStarvedByLesserOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, perSecond(10), Config[string]{})
		for i := range 200 {
			r.add(Job[string]{Call: sluice.Call{Priority: sluice.Background, Account: strconv.Itoa(i)}})
		}
		r.start()
		pass(3 * time.Second)
		r.add(Job[string]{Payload: "costly", Call: sluice.Call{Cost: 10}})
		pass(2 * time.Second)
		assert.Len(t, r.times("costly"), 1)
	})
}

func TestJobsGetTheirTurnBesideWaitingCallers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, perSecond(10), Config[string]{})
		ctx, cancel := context.WithCancel(t.Context())
		var callers sync.WaitGroup
		for range 5 {
			callers.Go(func() {
				for r.guard.Wait(ctx, sluice.Call{}) == nil {
					continue
				}
			})
		}
		pass(time.Second)
		for range 5 {
			r.add(Job[string]{})
		}
		stop := r.start()
		pass(10 * time.Second)
		assert.Len(t, r.seen(), 5)

		r.add(Job[string]{Call: sluice.Call{Priority: sluice.Background, NonIdempotent: true}})
		pass(10 * time.Second)
		before := time.Now()
		stop()
		assert.Zero(t, time.Since(before), "a job without a permit does not delay shutdown")
		assert.Equal(t, 1, r.Stats().Ready)
		cancel()
		callers.Wait()
	})
}

func TestWorkersAndMaxInFlightAreKeptBusy(t *testing.T) {
	for _, c := range []struct{ workers, inFlight int }{{4, 0}, {16, 4}} {
		bubble(t, fmt.Sprint(c), func(t *testing.T) {
			r := newRig(t, sluice.Config{MaxInFlight: c.inFlight}, Config[string]{Workers: c.workers, Handle: func(context.Context, string) error {
				time.Sleep(time.Second)
				return nil
			}})
			for range 40 {
				r.add(Job[string]{})
			}
			r.start()
			pass(time.Second / 2)
			assert.Len(t, r.seen(), 4)
			pass(10 * time.Second)
			assert.EqualValues(t, 40, r.Stats().Handled)
		})
	}
}

func TestSlowDiskDoesNotBunchCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newTestStore()
		r := newRig(t, perSecond(10), Config[string]{Store: store})
		for range 30 {
			r.add(Job[string]{})
		}
		store.writeTime.Store(int64(2 * time.Second))
		r.start()
		pass(time.Second)
		store.writeTime.Store(0)
		pass(1050 * time.Millisecond)
		assert.LessOrEqual(t, len(r.seen()), 2)
		pass(3 * time.Second)
		assert.Len(t, r.seen(), 30)
	})
}

func TestNotBeforeSurvivesARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newTestStore()
		r := newRig(t, sluice.Config{}, Config[string]{Store: store})
		r.add(Job[string]{Payload: "week", NotBefore: time.Now().Add(7 * day)})
		r.add(Job[string]{Payload: "soon", NotBefore: time.Now().Add(90 * time.Second)})
		r.add(Job[string]{Payload: "past", NotBefore: time.Now().AddDate(-900, 0, 0)})
		r = newRig(t, sluice.Config{}, Config[string]{Store: store})
		r.start()
		pass(8 * day)
		assert.Equal(t, []time.Duration{0, 90 * time.Second, 7 * day}, slices.Concat(r.times("past"), r.times("soon"), r.times("week")))
	})
}

func TestOffPeakFollowsTheLocalClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		zone, err := time.LoadLocation("America/New_York")
		require.NoError(t, err)
		// Summer time begins in the night that follows.
		time.Sleep(time.Until(time.Date(2000, 4, 1, 12, 0, 0, 0, zone)))
		r := newRig(t, sluice.Config{Limits: []sluice.Limit{{Quota: 1, Per: 48 * time.Minute}}}, Config[string]{
			OffPeak: Window{From: 23 * time.Hour, To: 4*time.Hour + 30*time.Minute, Location: zone},
		})
		for range 6 {
			r.add(Job[string]{OffPeak: true})
		}
		r.add(Job[string]{})
		r.start()
		pass(2 * day)
		var got []string
		for _, run := range r.seen() {
			got = append(got, r.began.Add(run.at).In(zone).Round(time.Minute).Format("2 15:04"))
		}
		assert.Equal(t, []string{"1 12:00", "1 23:00", "2 00:00", "2 01:00", "2 03:00", "2 04:00", "2 23:00"}, got)
	})
}

func TestSequenceHoldsThroughRetriesAndDeath(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newTestStore()
		config := Config[string]{Store: store, Handle: func(ctx context.Context, p string) error {
			time.Sleep(time.Second)
			if p == "pay" && DeliveryFrom(ctx).Attempt < 3 {
				return errBoom
			}
			return map[string]error{"pack": sluice.Permanent(errBoom)}[p]
		}}
		r := newRig(t, sluice.Config{}, config)
		r.add(Job[string]{Payload: "pay", Sequence: "order"})
		r.add(Job[string]{Payload: "pack", Sequence: "order", Call: sluice.Call{Endpoint: "other"}})
		r = newRig(t, sluice.Config{}, config)
		r.add(Job[string]{Payload: "ship", Sequence: "order", Call: sluice.Call{Priority: sluice.Critical}})
		r.add(Job[string]{Payload: "apart", Sequence: "order2"})
		r.start()
		pass(time.Minute)
		assert.Equal(t, []time.Duration{0}, r.times("apart"))
		assert.Equal(t, []string{"pay", "pay", "pay", "pack", "ship"}, slices.DeleteFunc(r.order(), func(p string) bool { return p == "apart" }))
	})
}

func TestMoreAccountsThanLanes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sluice.Config{}, Config[string]{})
		for i := range maxLanes + 100 {
			r.add(Job[string]{Call: sluice.Call{Account: strconv.Itoa(i)}})
		}
		assert.Equal(t, maxLanes, r.Stats().Ready)
		assert.Len(t, r.backlog.schedule.nodes, maxLanes+2)
		r.start()
		pass(time.Minute)
		assert.EqualValues(t, maxLanes+100, r.Stats().Handled)
		assert.Len(t, r.backlog.schedule.nodes, 1)
	})
}

func TestOpeningReadsOneKeyOfEachLane(t *testing.T) {
	store := newTestStore()
	r := newRig(t, sluice.Config{}, Config[string]{Store: store})
	for i := range 2000 {
		r.add(Job[string]{Key: strconv.Itoa(i), Sequence: strconv.Itoa(i / 2), Call: sluice.Call{Account: strconv.Itoa(i / 200)}})
	}
	journal := len(recordsOf(t, store, r.backlog.spaces.journal))
	store.visits.Store(0)
	stats := newRig(t, sluice.Config{}, Config[string]{Store: store}).Stats()
	assert.Equal(t, []int{1000, 1000}, []int{stats.Ready, stats.Delayed})
	assert.EqualValues(t, 10+1+journal, store.visits.Load())
}
