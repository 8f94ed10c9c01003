package queue

import (
	"context"
	"errors"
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

func TestJobsAreFoundInEveryState(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := plainRig(t, newTestStore())
		shop, later := sluice.Call{Account: "shop", Endpoint: "ship", Cost: 2}, time.Now().Add(time.Hour).UTC()
		dead := r.bury(jobOf("shop", "dead"))
		running := r.add(Job[string]{Payload: "slow", Call: shop, Sequence: "s"})
		following := r.add(Job[string]{Payload: "following", Call: shop, Sequence: "s", Key: "k"})
		delayed := r.add(Job[string]{Payload: "delayed", Call: shop, NotBefore: later})
		ready := r.add(jobOf("shop", "ready"))
		r.add(jobOf("shop-2", "a name that begins alike"))
		r.add(jobOf("", "no account"))
		r.start()
		synctest.Wait()

		for id, state := range map[string]State{dead: StateDead, running: StateRunning, following: StateFollowing, delayed: StateDelayed, ready: StateReady} {
			assert.Equal(t, state, r.job(id).State)
		}
		assert.Equal(t, 1, r.job(running).Attempts)
		assert.Equal(t, later, r.job(delayed).Due)
		byKey, err := r.JobByKey("k")
		require.NoError(t, err)
		assert.Equal(t, JobInfo{
			ID: following, State: StateFollowing, Enqueued: time.Now().UTC(), Call: shop, Key: "k", Sequence: "s", Payload: []byte(`"following"`),
		}, byKey)
		assert.Equal(t, []string{"slow", "following", "delayed", "ready"}, payloadsOf(r.listed("shop")))
		assert.Equal(t, []string{"no account"}, payloadsOf(r.listed("")))

		want := AccountStats{Account: "shop", Ready: 1, Delayed: 2, Running: 1, Dead: 1}
		counts, err := r.Account("shop")
		require.NoError(t, err)
		assert.Equal(t, want, counts)
		var all []AccountStats
		for counts, err := range r.Accounts() {
			require.NoError(t, err)
			all = append(all, counts)
		}
		assert.ElementsMatch(t, []AccountStats{want, {Account: "shop-2", Ready: 1}, {Ready: 1}}, all)
		audit(t, r.Queue)

		pass(2 * time.Hour)
		for _, name := range []string{running, "k", ""} {
			_, err = r.Job(name)
			assert.ErrorIs(t, err, ErrNotFound)
			_, err = r.JobByKey(name)
			assert.ErrorIs(t, err, ErrNotFound)
		}
		assert.Empty(t, r.listed("shop"))
		audit(t, r.Queue)
	})
}

func TestBadAccountNamesAreRefused(t *testing.T) {
	r := plainRig(t, nil)
	for _, account := range []string{"a\xff", strings.Repeat("a", maxNameLen+1)} {
		_, counting := r.Account(account)
		_, canceling := r.CancelAccount(t.Context(), account)
		_, deleting := r.DeleteAll(t.Context(), DeadFilter{Account: &account})
		var listing error
		for _, listing = range r.Jobs(account) {
			break
		}
		for _, err := range []error{counting, canceling, deleting, listing, r.Pause(account), r.Resume(account)} {
			assert.ErrorContains(t, err, "an account must be UTF-8 of at most 1024 bytes")
		}
	}
}

func TestCountsSpanPages(t *testing.T) {
	r := plainRig(t, nil)
	fill(t, r.Queue, largeBatch+300, func(i int) Job[string] { return jobOf(strconv.Itoa(i%2), "") })
	var ready []int
	for counts, err := range r.Accounts() {
		require.NoError(t, err)
		ready = append(ready, counts.Ready)
	}
	assert.Equal(t, []int{largeBatch/2 + 150, largeBatch/2 + 150}, ready)
	for range r.Accounts() {
		break // which must end the scan
	}
	assert.Len(t, r.listed("1"), largeBatch/2+150)
}

// A movingStore calls a function before one read of a space.
type movingStore struct {
	*testStore
	space  string
	before func()
}

func (s *movingStore) Scan(space, from string, visit func(string, []byte) bool) error {
	if move := s.before; move != nil && space == s.space {
		s.before = nil
		move()
	}
	return s.testStore.Scan(space, from, visit)
}

func TestJobThatMovesDuringALookupIsFound(t *testing.T) {
	store := &movingStore{testStore: newTestStore()}
	r := plainRig(t, store)
	head, id := r.add(inSequence("s", "head")), r.add(inSequence("s", "follower"))
	store.space, store.before = r.backlog.spaces.followers, func() { assert.NoError(t, r.Cancel(head)) }
	assert.Equal(t, StateReady, r.job(id).State)
}

func TestJobThatDiesDuringALookupHasLostItsKey(t *testing.T) {
	store := &movingStore{testStore: newTestStore()}
	r := plainRig(t, store)
	r.add(Job[string]{Payload: "dead", Key: "k"})
	store.space, store.before = r.backlog.spaces.ids, func() { r.runAll() }
	_, err := r.JobByKey("k")
	assert.ErrorIs(t, err, ErrNotFound)
	assert.Equal(t, 1, r.Stats().Dead)
}

// fill adds jobs in order, many to a commit.
func fill[T any](t testing.TB, q *Queue[T], n int, job func(i int) Job[T]) {
	for from := 0; from < n; from += 5000 {
		require.NoError(t, q.backlog.update(func(tx *txn) error {
			for i := from; i < min(n, from+5000); i++ {
				j := job(i)
				r, stamp, err := q.newRecord(context.Background(), &j)
				if err == nil {
					_, _, err = tx.add(r, stamp, false)
				}
				if err != nil {
					return err
				}
			}
			return nil
		}))
	}
}

// mixedJob gives the account "one" so many jobs, in every waiting state, spread evenly among the rest.
func mixedJob(own, total int) func(int) Job[string] {
	return func(i int) Job[string] {
		account, n := "shop-"+strconv.Itoa(i%100), i/100
		if i%(total/own) == 0 {
			account, n = "one", i/(total/own)
		}
		job := jobOf(account, "SF1234567890123")
		switch n % 4 {
		case 0:
			job.NotBefore = time.Now().Add(time.Hour)
		case 1:
			job.Sequence = account
		case 2:
			job.Key = strconv.Itoa(i)
		}
		return job
	}
}

func TestOneAccountCostsInProportionToItsJobs(t *testing.T) {
	visitsPerJob := func(own, total int) (listing, counting, canceling float64) {
		store := newTestStore()
		r := plainRig(t, store)
		fill(t, r.Queue, total, mixedJob(own, total))
		visits := func() float64 { return float64(store.visits.Swap(0)) / float64(own) }
		visits()
		assert.Len(t, r.listed("one"), own)
		listing = visits()
		counts, err := r.Account("one")
		assert.Equal(t, own, counts.Ready+counts.Delayed)
		counting = visits()
		n, err2 := r.CancelAccount(t.Context(), "one")
		require.NoError(t, errors.Join(err, err2))
		assert.Equal(t, own, n)
		canceling = visits()
		t.Logf("%d jobs among %d: records read for each: %.1f to list, %.1f to count, %.1f to cancel", own, total, listing, counting, canceling)
		return listing, counting, canceling
	}
	large := sized(4000, 1_000_000)
	for _, size := range [][2]int{{100, 200}, {100, large}, {large / 10, large}} {
		listing, counting, canceling := visitsPerJob(size[0], size[1])
		assert.Less(t, listing, 4.1)
		assert.Less(t, counting, 1.1)
		assert.Less(t, canceling, 8.0)
	}
}

func TestBulkWorkLetsEnqueueAndRunGoOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newTestStore()
		r := plainRig(t, store)
		fill(t, r.Queue, 10*smallBatch, func(int) Job[string] { return jobOf("big", "") })
		store.writeTime.Store(int64(10 * time.Millisecond))
		var canceling sync.WaitGroup
		canceling.Go(func() {
			n, err := r.CancelAccount(t.Context(), "big")
			assert.NoError(t, err)
			assert.Equal(t, 10*smallBatch, n)
		})
		synctest.Wait()
		r.start()
		r.add(jobOf("small", "other"))
		assert.LessOrEqual(t, time.Since(r.began), 30*time.Millisecond)
		r.add(jobOf("big", "added meanwhile"))
		pass(30 * time.Millisecond)
		assert.Equal(t, []string{"other"}, r.order())
		assert.Less(t, r.Stats().Canceled, uint64(10*smallBatch))
		canceling.Wait()
		pass(time.Second)
		assert.Equal(t, []string{"other", "added meanwhile"}, r.order())
	})
}

func TestDrain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := plainRig(t, nil)
		r.bury(jobOf("", "dead"))
		require.NoError(t, r.Drain(t.Context()), "dead letters are not waited for")

		r.add(Job[string]{Payload: "slow", NotBefore: time.Now().Add(time.Minute)})
		require.NoError(t, r.Pause("shop"))
		r.add(jobOf("shop", "paused"))
		r.start()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := r.Drain(ctx)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, "ready 1, delayed 1, running 0, paused accounts 1")

		require.NoError(t, r.Resume("shop"))
		require.NoError(t, r.Drain(t.Context()))
		assert.Equal(t, time.Minute+time.Second, time.Since(r.began))
	})
}
