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

func TestPauseHoldsAcrossARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newTestStore()
		r := plainRig(t, store)
		first := r.add(jobOf("shop", "1"))
		r.add(Job[string]{Payload: "4", Call: sluice.Call{Account: "shop"}, NotBefore: time.Now().Add(time.Minute)})
		for range 2 {
			require.NoError(t, r.Pause("shop"))
			require.NoError(t, r.Pause(""))
			require.NoError(t, r.Resume("never paused"))
		}
		r.add(Job[string]{Payload: "2", Call: sluice.Call{Account: "shop", Endpoint: "other"}})
		_, done, err := r.TryNow(t.Context(), jobOf("shop", "3"))
		require.NoError(t, err)
		assert.False(t, done)
		r.add(jobOf("free", "free"))
		stop := r.start()
		pass(time.Hour)
		assert.Equal(t, []string{"free"}, r.order())
		assert.Equal(t, uint64(1), r.guard.Stats().Admitted, "no permit is taken for a paused job")
		stop()

		r = plainRig(t, store.crash())
		r.start()
		pass(time.Hour)
		assert.Empty(t, r.order())
		assert.Equal(t, []string{"", "shop"}, r.PausedAccounts())
		assert.True(t, r.job(first).Paused)
		counts, err := r.Account("shop")
		require.NoError(t, err)
		assert.Equal(t, AccountStats{Account: "shop", Paused: true, Ready: 4}, counts)
		assert.Equal(t, 2, r.Stats().PausedAccounts)
		assert.Zero(t, r.Stats().OldestAge)

		require.NoError(t, r.Resume("shop"))
		synctest.Wait()
		assert.Equal(t, []string{"1", "2", "3", "4"}, r.order())
		audit(t, r.Queue)
	})
}

func TestJobPausedOnItsWayToAWorkerWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newTestStore()
		r := plainRig(t, store)
		r.add(jobOf("shop", "queued"))
		store.writeTime.Store(int64(5 * time.Millisecond))
		go func() { assert.NoError(t, r.Pause("shop")) }()
		synctest.Wait()
		r.start()
		_, done, err := r.TryNow(t.Context(), jobOf("shop", "tried"))
		require.NoError(t, err)
		assert.False(t, done)
		pass(time.Hour)
		assert.Empty(t, r.order())
		require.NoError(t, r.Resume("shop"))
		pass(100 * time.Millisecond)
		assert.Equal(t, []string{"queued", "tried"}, r.order())
		assert.Equal(t, 1, r.seen()[0].Attempt)
	})
}

func TestPausedLanesTakeNoRoomInTheSchedule(t *testing.T) {
	store := newTestStore()
	r := plainRig(t, store)
	ownLane := func(i int) Job[string] {
		return Job[string]{Call: sluice.Call{Account: "shop", Endpoint: strconv.Itoa(i), Priority: sluice.Priority(i%3 - 1)}}
	}
	fill(t, r.Queue, 30, ownLane)
	require.NoError(t, r.Pause("shop"))
	fill(t, r.Queue, 60, ownLane)
	assert.Zero(t, r.backlog.schedule.byAge.Len())
	r = plainRig(t, store)
	assert.Zero(t, r.backlog.schedule.byAge.Len())
	require.NoError(t, r.Resume("shop"))
	assert.Equal(t, 60, r.backlog.schedule.byAge.Len())
	assert.Empty(t, r.backlog.stopped)
}

func TestPausesAreBounded(t *testing.T) {
	r := plainRig(t, nil)
	r.backlog.summary.Paused = maxPaused - 1
	require.NoError(t, r.Pause("last"))
	require.NoError(t, r.Pause("last"))
	assert.ErrorIs(t, r.Pause("one more"), ErrFull)
}
