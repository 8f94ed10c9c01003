package queue

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice"
)

func throttlingAll(hint time.Duration) error {
	return sluice.Mark(errBoom, sluice.Verdict{Class: sluice.ClassThrottled, Scope: sluice.ScopeApp, RetryAfter: hint})
}

func TestAlwaysThrottledJobsThatPauseEveryoneStarveNoOther(t *testing.T) {
	urgent := sluice.Call{Account: "a", Priority: sluice.Critical}
	for name, c := range map[string]struct {
		fair      bool
		bad, good sluice.Call
		badJobs   int
	}{
		"critical":       {bad: urgent, good: sluice.Call{Account: "b"}, badJobs: 1},
		"three critical": {bad: urgent, good: sluice.Call{Account: "b"}, badJobs: 3},
		"background":     {good: sluice.Call{Priority: sluice.Background}, badJobs: 1},
		"fair":           {fair: true, bad: sluice.Call{Account: "a"}, good: sluice.Call{Account: "b"}, badJobs: 1},
	} {
		for hint, each := range map[time.Duration]time.Duration{0: 2 * time.Minute, time.Minute: 5 * time.Minute} {
			bubble(t, fmt.Sprint(name, ", hint ", hint), func(t *testing.T) {
				guard := sluice.Config{Fair: c.fair, Limits: []sluice.Limit{{Quota: 2, Per: time.Second}}}
				r := newRig(t, guard, Config[string]{Handle: answering(throttlingAll(hint))})
				r.addMany(c.badJobs, "bad", c.bad)
				r.addMany(50, "good", c.good)
				r.start()
				within := time.Duration(c.badJobs) * each
				r.awaitHandled(50, within)
				pass(time.Hour)
				r.addMany(10, "good", c.good)
				r.awaitHandled(60, within)
			})
		}
	}
}

func TestThrottledJobsResumeSoonAfterAGeneralThrottle(t *testing.T) {
	for _, jobs := range []int{1, 5, 50} {
		for _, hint := range []time.Duration{0, time.Minute} {
			bubble(t, fmt.Sprint("jobs ", jobs, ", hint ", hint), func(t *testing.T) {
				recovery := time.Now().Add(time.Hour)
				r := newRig(t, sluice.Config{}, Config[string]{Handle: func(_ context.Context, payload string) error {
					if time.Sleep(replyTime); payload == "throttled" && time.Now().Before(recovery) {
						return sluice.Throttled(errBoom, hint)
					}
					return nil
				}})
				r.addMany(jobs, "throttled", sluice.Call{Account: "a"})
				r.start()
				for range 60 { // whose successes say nothing of the throttled shop
					r.addMany(1, "", sluice.Call{Account: "b"})
					pass(time.Minute)
				}
				r.awaitHandled(uint64(60+jobs), max(hint, 30*time.Second)+5*time.Second)
			})
		}
	}
}

func TestTheRespiteIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sluice.Config{}, Config[string]{Handle: answering(throttlingAll(time.Second))})
		r.addMany(1, "bad", sluice.Call{})
		r.start()
		for range 60 {
			r.addGood(1)
			pass(30 * time.Second)
		}
		tries := r.times("bad")
		assert.Equal(t, replyTime+time.Second+longestRespite, tries[len(tries)-1]-tries[len(tries)-2])
	})
}
