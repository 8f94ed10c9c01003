package queue

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice"
)

// hanging is a handler that never answers the payload "bad".
func hanging(ctx context.Context, payload string) error {
	if payload == "bad" {
		<-ctx.Done()
		return ctx.Err()
	}
	time.Sleep(replyTime)
	return nil
}

func TestAShopThatHangsHoldsUpNoOther(t *testing.T) {
	for name, guard := range defaultGuards {
		for _, shops := range []int{1, 20} {
			bubble(t, name+", shops "+strconv.Itoa(shops), func(t *testing.T) {
				r := newRig(t, guard, Config[string]{Handle: hanging})
				for i := range shops {
					r.addMany(max(20, 200/shops), "bad", sluice.Call{Account: "hung-" + strconv.Itoa(i)})
				}
				r.addGood(100)
				r.start()
				r.awaitHandled(100, time.Minute)
				pass(time.Hour)
				r.addGood(10)
				r.awaitHandled(110, time.Second)
				assert.Len(t, r.times("bad"), 16+shops-1, "each further shop takes one worker")
			})
		}
	}
}

func TestOverdueHandlersAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sluice.Config{}, Config[string]{Workers: 3, Handle: hanging})
		for i := range 50 {
			r.addMany(1, "bad", sluice.Call{Account: strconv.Itoa(i)})
		}
		r.start()
		pass(soonestOverdue - 1)
		assert.Equal(t, 3, r.Stats().Running)
		pass(time.Hour)
		assert.Equal(t, 3*mostWorkers, r.Stats().Running)
	})
}

func TestOneAccountHasExactlyWorkers(t *testing.T) {
	for _, account := range []string{"", "shop"} {
		bubble(t, "account "+account, func(t *testing.T) {
			r := newRig(t, sluice.Config{}, Config[string]{Handle: hanging})
			for i := range 30 {
				r.addMany(5, "good", sluice.Call{Account: account})
				r.addMany(1, "bad", sluice.Call{Account: account, Endpoint: strconv.Itoa(i)})
				if i == 7 {
					r.start()
					pass(time.Minute)
				}
			}
			pass(time.Hour)
			assert.Equal(t, 16, r.Stats().Running)
		})
	}
}

func TestAHealthyShopEarnsEverySpareWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sluice.Config{}, Config[string]{Handle: hanging})
		r.addMany(20, "bad", sluice.Call{Account: "hung"})
		r.addMany(200, "good", sluice.Call{Account: "well"})
		r.start()
		pass(soonestOverdue + 8*replyTime + replyTime/2)
		assert.Equal(t, 16+16, r.Stats().Running)
	})
}

func TestOneHungJobDoesNotStopItsShop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sluice.Config{}, Config[string]{Workers: 2, Handle: hanging})
		r.addMany(1, "bad", sluice.Call{Account: "a"})
		r.start()
		pass(time.Minute)
		r.addMany(20, "good", sluice.Call{Account: "b"})
		r.addMany(1, "second", sluice.Call{Account: "a"})
		r.addMany(200, "good", sluice.Call{Account: "b"})
		pass(time.Second)
		assert.Len(t, r.times("second"), 1)
	})
}

func TestHandlersThatAreUsuallySlowCountAgainstWorkers(t *testing.T) {
	for _, oneIn := range []int64{1, 3} {
		bubble(t, "one in "+strconv.FormatInt(oneIn, 10), func(t *testing.T) {
			var calls atomic.Int64
			r := newRig(t, sluice.Config{}, Config[string]{Workers: 4, Handle: func(context.Context, string) error {
				if calls.Add(1)%oneIn == 0 {
					time.Sleep(time.Minute)
				}
				return nil
			}})
			r.addGood(300)
			r.start()
			pass(3 * time.Minute)
			for range 40 {
				pass(7 * time.Second)
				assert.Equal(t, 4, r.Stats().Running)
			}
		})
	}
}

func TestAHungHandlerDoesNotProlongAFailureOfTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newTestStore()
		r := newRig(t, sluice.Config{}, Config[string]{Store: store, Handle: hanging})
		r.addMany(1, "bad", sluice.Call{Account: "hung"})
		r.start()
		r.add(Job[string]{Payload: "good", NotBefore: time.Now().Add(time.Second)})
		pass(time.Second + replyTime/2)
		store.broken.Store(true)
		pass(time.Second)
		store.broken.Store(false)
		r.addGood(10)
		r.awaitHandled(11, time.Minute)
	})
}

func TestASuspectThatHangsHoldsUpOnlyItsShopAndOtherSuspects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newTestStore()
		reopen := func() *rig { return newRig(t, sluice.Config{}, Config[string]{Store: store, Handle: hanging}) }
		r := reopen()
		r.addMany(1, "bad", sluice.Call{Account: "hung"})
		r.addMany(1, "bad", sluice.Call{Account: "hung too"})
		for range 2 {
			stop := r.start()
			pass(time.Second)
			store = store.crash()
			stop()
			r = reopen()
		}
		r.addMany(1, "own", sluice.Call{Account: "hung"})
		r.addGood(20)
		r.start()
		pass(soonestOverdue - 1)
		assert.Equal(t, []string{"bad"}, r.order())
		pass(time.Minute)
		assert.Len(t, r.times("good"), 20)
		assert.Len(t, r.seen(), 21)
	})
}
