package queue

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

func TestDelayedJobPassesTheOverflowOfAnotherAccount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := plainRig(t, nil)
		for i := range maxLanes {
			r.backlog.schedule.offer(lane{class{level: 1}, strconv.Itoa(i), "wide"}, sortable(1))
		}
		fill(t, r.Queue, pageJobs+10, func(int) Job[string] { return jobOf("wide", "") })
		due := time.Now().Add(300 * time.Millisecond)
		id := r.add(Job[string]{Call: sluice.Call{Account: "quiet"}, NotBefore: due})

		for r.job(id).State == StateDelayed && time.Since(due) < time.Minute {
			time.Sleep(time.Until(time.Unix(0, r.backlog.nextDue[1])))
			require.NoError(t, r.backlog.promote(time.Now()))
		}
		assert.Equal(t, due, time.Now())
		assert.Equal(t, pageJobs+10, r.Stats().Delayed)
	})
}
