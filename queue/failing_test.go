package queue

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice"
)

// failingIn returns a handler that takes so long to fail the payload "bad".
func failingIn(d time.Duration) func(context.Context, string) error {
	return func(_ context.Context, payload string) error {
		if payload == "bad" {
			time.Sleep(d)
			return errBoom
		}
		time.Sleep(replyTime)
		return nil
	}
}

func TestAShopThatFailsSlowlyHoldsUpNoOther(t *testing.T) {
	for _, c := range []struct {
		shops, endpoints int
		takes            time.Duration
		priority         sluice.Priority
	}{
		{1, 1, 9 * time.Second, sluice.Normal},
		{1, 10, 5 * time.Second, sluice.Normal},
		{1, 10, 5 * time.Second, sluice.Critical},
		{5, 1, replyTime, sluice.Normal},
	} {
		bubble(t, fmt.Sprintf("%v", c), func(t *testing.T) {
			r := newRig(t, defaultGuards["100/s"], Config[string]{Handle: failingIn(c.takes)})
			for i := range 200 * c.shops {
				call := sluice.Call{Account: "failing-" + strconv.Itoa(i/200), Priority: c.priority}
				if c.endpoints > 1 {
					call.Endpoint = strconv.Itoa(i % c.endpoints)
				}
				r.addMany(1, "bad", call)
			}
			r.addGood(100)
			r.start()
			r.awaitHandled(100, 15*time.Second)
		})
	}
}

func TestAFailingShopAloneKeepsEveryWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sluice.Config{}, Config[string]{Workers: 4, Handle: failingIn(time.Second)})
		r.addMany(20, "bad", sluice.Call{Account: "failing"})
		r.start()
		pass(2500 * time.Millisecond)
		assert.Equal(t, 4, r.Stats().Running)
	})
}

func TestAShopThatSteppedBackIsNotStarved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, perSecond(2), Config[string]{Handle: failFirst(errBoom, errBoom, errBoom)})
		r.addMany(10, "recovered", sluice.Call{Account: "a"})
		r.addMany(200, "", sluice.Call{Account: "b"})
		r.start()
		pass(stepBackFor)
		assert.Len(t, r.times("recovered"), failingAfter)
		pass(10 * time.Second)
		assert.Len(t, r.times("recovered"), 10)
	})
}
