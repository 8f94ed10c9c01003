package queue

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

func TestCancelFreesTheKeyAndPassesTheTurn(t *testing.T) {
	// Every subset of a sequence, from the front and from the back.
	for subset := range 32 {
		bubble(t, strconv.Itoa(subset), func(t *testing.T) {
			r := plainRig(t, nil)
			var ids, want []string
			for i := range 4 {
				ids = append(ids, r.add(Job[string]{Payload: strconv.Itoa(i), Key: strconv.Itoa(i), Sequence: "s"}))
				if subset&(1<<i) == 0 {
					want = append(want, strconv.Itoa(i))
				}
			}
			for i := range 4 {
				if subset >= 16 {
					i = 3 - i
				}
				if subset&(1<<i) != 0 {
					require.NoError(t, r.Cancel(ids[i]))
					assert.ErrorIs(t, r.Cancel(ids[i]), ErrNotFound)
					assert.NotEqual(t, ids[i], r.add(Job[string]{Payload: "new", Key: strconv.Itoa(i), Sequence: "s"}))
					want = append(want, "new")
				}
			}
			audit(t, r.Queue)
			r.start()
			synctest.Wait()
			assert.Equal(t, want, r.order())
			assert.Equal(t, r.Stats().Enqueued, r.Stats().Handled+r.Stats().Canceled)
		})
	}
}

func TestCancelLeavesRunningJobsAndDeadLetters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := plainRig(t, nil)
		dead, running := r.bury(jobOf("shop", "dead")), r.add(jobOf("shop", "slow"))
		r.add(jobOf("shop", "ready"))
		r.add(Job[string]{Call: sluice.Call{Account: "shop"}, Sequence: "shared", NotBefore: time.Now().Add(time.Hour)})
		r.add(Job[string]{Payload: "another's", Sequence: "shared"})
		r.start()
		synctest.Wait()

		assert.ErrorIs(t, r.Cancel(running), ErrRunning)
		assert.ErrorIs(t, r.Cancel(dead), ErrNotFound)
		n, err := r.CancelAccount(t.Context(), "shop")
		require.NoError(t, err)
		assert.Equal(t, 2, n)
		pass(2 * time.Hour)
		assert.Equal(t, []string{"slow", "another's"}, r.order())
		assert.Equal(t, 1, r.Stats().Dead)
		audit(t, r.Queue)
	})
}

func TestJobCanceledOnItsWayToAWorkerDoesNotRun(t *testing.T) {
	for name, delay := range map[string]time.Duration{"start": 0, "promotion": time.Millisecond} {
		bubble(t, name, func(t *testing.T) {
			store := newTestStore()
			var log strings.Builder
			r := newRig(t, sluice.Config{}, Config[string]{Store: store, Logger: logTo(&log)})
			id := r.add(Job[string]{Payload: "canceled", NotBefore: time.Now().Add(delay)})
			r.add(Job[string]{Payload: "next", NotBefore: time.Now().Add(delay)})
			store.writeTime.Store(int64(5 * time.Millisecond))
			go func() { assert.NoError(t, r.Cancel(id)) }()
			synctest.Wait() // Run will read the job while its removal is being written
			r.start()
			pass(100 * time.Millisecond)
			assert.Equal(t, []string{"next"}, r.order())
			assert.NotContains(t, log.String(), "the store failed")
			audit(t, r.Queue)
		})
	}
}

func TestCancelAccountStartsNoFollower(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newTestStore()
		r := plainRig(t, store)
		r.add(Job[string]{Sequence: "s", NotBefore: time.Now().Add(time.Hour)})
		fill(t, r.Queue, 3*smallBatch, func(int) Job[string] { return inSequence("s", "") })
		r.start()
		store.writeTime.Store(int64(time.Millisecond))
		n, err := r.CancelAccount(t.Context(), "")
		require.NoError(t, err)
		assert.Equal(t, 3*smallBatch+1, n)
		pass(2 * time.Hour)
		assert.Empty(t, r.order())
		assert.Len(t, store.records(), 2)
	})
}

func TestCancelAccountTakesWhatWasThereWhenItBegan(t *testing.T) {
	store := &movingStore{testStore: newTestStore()}
	r, ahead := plainRig(t, store), plainRig(t, nil)
	ahead.backlog.stamp = time.Now().Add(time.Hour).UnixNano()
	ahead.add(jobOf("shop", "from a clock that is ahead"))
	ahead.handTo("r", r)
	r.add(jobOf("shop", "before"))
	store.space, store.before = r.backlog.spaces.accounts, func() { r.add(jobOf("shop", "meanwhile")) }
	n, err := r.CancelAccount(t.Context(), "shop")
	require.NoError(t, err)
	assert.Equal(t, 2, n)
	assert.Equal(t, []string{"meanwhile"}, payloadsOf(r.listed("shop")))
}

func TestCanceledJobsDoNotAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := plainRig(t, nil)
		first := r.add(jobOf("a", ""))
		pass(time.Hour)
		second := r.add(jobOf("a", ""))
		pass(time.Minute)
		r.add(jobOf("b", ""))
		pass(time.Second)
		require.NoError(t, r.Cancel(first))
		assert.Equal(t, time.Minute+time.Second, r.Stats().OldestAge)
		require.NoError(t, r.Cancel(second))
		assert.Equal(t, time.Second, r.Stats().OldestAge)
	})
}

func TestBulkWorkStopsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newTestStore()
		r := plainRig(t, store)
		fill(t, r.Queue, 3*smallBatch, func(int) Job[string] { return jobOf("a", "") })
		store.writeTime.Store(int64(time.Second))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second/2)
		defer cancel()
		n, err := r.CancelAccount(ctx, "a")
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, []int{smallBatch, 2 * smallBatch}, []int{n, r.Stats().Ready})
	})
}

// A narrowStore refuses large writes, as a disk that is nearly full does.
type narrowStore struct {
	*testStore
	most int
}

func (s *narrowStore) Write(changes []sluice.Change) error {
	if s.most > 0 && len(changes) > s.most {
		return errors.New("no space left on device")
	}
	return s.testStore.Write(changes)
}

func TestBulkWorkShrinksItsCommitsToFit(t *testing.T) {
	store := &narrowStore{testStore: newTestStore()}
	r := plainRig(t, store)
	fill(t, r.Queue, 200, func(int) Job[string] { return jobOf("a", "") })
	store.most = 20
	n, err := r.CancelAccount(t.Context(), "a")
	require.NoError(t, err)
	assert.Equal(t, 200, n)
	audit(t, r.Queue)
}

func TestDeadLettersInBulk(t *testing.T) {
	for name, c := range map[string]struct {
		filter DeadFilter
		want   []string
	}{
		"all":     {DeadFilter{}, []string{"dead a", "panic a", "dead b", "panic b"}},
		"cause":   {DeadFilter{Cause: CausePanic}, []string{"panic a", "panic b"}},
		"account": {DeadFilter{Account: pointerTo("b")}, []string{"dead b", "panic b"}},
		"both":    {DeadFilter{CausePermanent, pointerTo("a")}, []string{"dead a"}},
		"none":    {DeadFilter{CauseCrash, pointerTo("a")}, nil},
		"no name": {DeadFilter{Account: pointerTo("")}, nil},
	} {
		withLetters := func(t *testing.T) *rig {
			r := plainRig(t, nil)
			for _, account := range []string{"a", "b"} {
				r.bury(jobOf(account, "dead "+account))
				r.bury(jobOf(account, "panic "+account))
				r.add(Job[string]{Call: sluice.Call{Account: account}, NotBefore: time.Now().Add(time.Hour)})
			}
			return r
		}
		bubble(t, "requeue "+name, func(t *testing.T) {
			r := withLetters(t)
			n, err := r.RequeueAll(t.Context(), c.filter)
			require.NoError(t, err)
			assert.Equal(t, len(c.want), n)
			audit(t, r.Queue)
			r.start()
			synctest.Wait()
			assert.Equal(t, c.want, r.order())
		})
		bubble(t, "delete "+name, func(t *testing.T) {
			r := withLetters(t)
			n, err := r.DeleteAll(t.Context(), c.filter)
			require.NoError(t, err)
			assert.Equal(t, []int{len(c.want), 4 - len(c.want), 2}, []int{n, r.Stats().Dead, r.Stats().Delayed})
			for _, letter := range letters(t, r.Queue) {
				assert.NotContains(t, c.want, strings.Trim(string(letter.Payload), `"`))
			}
			audit(t, r.Queue)
		})
	}
}

func logTo(w io.Writer) *slog.Logger { return slog.New(slog.NewTextHandler(w, nil)) }

func pointerTo(s string) *string { return &s }
