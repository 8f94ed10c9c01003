package queue

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

func TestPausedJobsWaitAndNoticeAResume(t *testing.T) {
	for _, target := range []sluice.Target{{Account: "a"}, {Endpoint: "e"}} {
		for _, length := range []time.Duration{time.Hour, sluice.Forever} {
			bubble(t, fmt.Sprint(target, length), func(t *testing.T) {
				r := newRig(t, sluice.Config{}, Config[string]{})
				require.NoError(t, r.guard.Pause(target, length))
				for i := range 50 {
					call := sluice.Call{Account: strconv.Itoa(i), Endpoint: "e"}
					if target.Account != "" {
						call = sluice.Call{Account: "a", Endpoint: strconv.Itoa(i)}
					}
					r.addMany(1, "paused", call)
				}
				r.addMany(1, "free", sluice.Call{Account: "b", Endpoint: "f"})
				r.start()
				pass(30*time.Second + 1)
				assert.Equal(t, []string{"free"}, r.order())
				assert.LessOrEqual(t, r.guard.Stats().Calls, uint64(32), "one question a second, however many lanes")

				r.guard.Resume(target)
				pass(time.Second)
				assert.Len(t, r.times("paused"), 50)
				assert.False(t, slices.ContainsFunc(r.seen(), func(run run) bool { return run.Attempt > 1 }))
			})
		}
	}
}

func TestJobsFollowAProbeThatSucceedsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recovery := time.Now().Add(5 * time.Minute)
		r := newRig(t, sluice.Config{}, Config[string]{Handle: func(context.Context, string) error {
			if time.Sleep(replyTime); time.Now().Before(recovery) {
				return errBoom
			}
			return nil
		}})
		r.addMany(40, "", sluice.Call{})
		r.start()
		for r.Stats().Handled == 0 {
			pass(replyTime)
		}
		r.awaitHandled(40, time.Second)
	})
}
