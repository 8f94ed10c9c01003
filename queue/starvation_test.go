package queue

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

const replyTime = 50 * time.Millisecond

// defaultGuards have default settings, without a limit and with one.
var defaultGuards = map[string]sluice.Config{
	"no limit": {},
	"100/s":    {Limits: []sluice.Limit{{Quota: 100, Per: time.Second}}},
}

// answering returns a handler that gives err to the payload "bad", and lets the rest succeed.
func answering(err error) func(context.Context, string) error {
	return func(_ context.Context, payload string) error {
		if time.Sleep(replyTime); payload == "bad" {
			return err
		}
		return nil
	}
}

func (r *rig) addMany(n int, payload string, call sluice.Call) {
	for range n {
		r.add(Job[string]{Payload: payload, Call: call})
	}
}

// addGood adds n jobs, spread over ten shops.
func (r *rig) addGood(n int) {
	for i := range n {
		r.add(Job[string]{Payload: "good", Call: sluice.Call{Account: "shop-" + strconv.Itoa(i%10)}})
	}
}

// awaitHandled fails unless n jobs in all are handled within the given time.
func (r *rig) awaitHandled(n uint64, within time.Duration) {
	r.t.Helper()
	began := time.Now()
	for r.Stats().Handled < n && time.Since(began) < within {
		pass(replyTime)
	}
	require.Equal(r.t, n, r.Stats().Handled)
	r.t.Logf("%d handled after %v", n, time.Since(began))
}

func TestAJobThatIsAlwaysThrottledStarvesNoOther(t *testing.T) {
	for name, guard := range defaultGuards {
		for _, hint := range []time.Duration{0, 5 * time.Second} {
			for lanes, accounts := range map[string][2]string{"no accounts": {}, "same shop": {"a", "a"}, "other shop": {"a", "b"}} {
				bubble(t, fmt.Sprintf("%s, hint %v, %s", name, hint, lanes), func(t *testing.T) {
					r := newRig(t, guard, Config[string]{Handle: answering(sluice.Throttled(errBoom, hint))})
					r.addMany(1, "bad", sluice.Call{Account: accounts[0]})
					r.addMany(50, "good", sluice.Call{Account: accounts[1]})
					r.start()
					r.awaitHandled(50, 30*time.Second)
					pass(time.Hour)
					r.addMany(10, "good", sluice.Call{Account: accounts[1]})
					r.awaitHandled(60, time.Minute)
					assert.Zero(t, r.Stats().Dead)
				})
			}
		}
	}
}

func TestAThrottledJobKeepsItsPlaceOnlyOnce(t *testing.T) {
	throttle := sluice.Throttled(errBoom, time.Second)
	for want, errs := range map[string][]error{
		"first first next other":       {throttle},
		"first first other first next": {throttle, throttle},
	} {
		bubble(t, want, func(t *testing.T) {
			r := newRig(t, sluice.Config{}, Config[string]{Workers: 1, Handle: failFirst(errs...)})
			r.add(Job[string]{Payload: "first", Sequence: "s"})
			r.add(Job[string]{Payload: "next", Sequence: "s"})
			r.add(Job[string]{Payload: "other"})
			r.start()
			pass(time.Minute)
			assert.Equal(t, strings.Fields(want), r.order())
		})
	}
}

func TestPostponementsSurviveARestartButNotARequeue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		throttle := sluice.Throttled(errBoom, time.Second)
		config := Config[string]{Store: newTestStore(), Workers: 1, Handle: failFirst(throttle, throttle, nil, sluice.Permanent(errBoom), throttle)}
		r := newRig(t, sluice.Config{}, config)
		id := r.add(Job[string]{Payload: "bad"})
		r.add(Job[string]{Payload: "good"})
		stop := r.start()
		pass(time.Second / 2)
		stop()
		pass(time.Second)

		r = newRig(t, sluice.Config{}, config)
		stop = r.start()
		pass(time.Minute)
		stop()
		require.NoError(t, r.Requeue(id))
		r.add(Job[string]{Payload: "later"})
		r.start()
		pass(time.Minute)
		assert.Equal(t, strings.Fields("bad good bad bad bad later"), r.order())
	})
}

func TestAShopThatFailsHoldsUpNoOther(t *testing.T) {
	for name, guard := range defaultGuards {
		bubble(t, name, func(t *testing.T) {
			r := newRig(t, guard, Config[string]{Handle: answering(errBoom)})
			r.addMany(200, "bad", sluice.Call{Account: "failing"})
			r.addGood(100)
			r.start()
			r.awaitHandled(100, 15*time.Second)
			pass(time.Hour)
			r.addGood(10)
			r.awaitHandled(110, time.Second)
		})
	}
}
