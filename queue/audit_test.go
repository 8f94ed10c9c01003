package queue

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

var fullSize = flag.Bool("all", false, "run the tests of large backlogs and of kills at full size")

func sized(quick, full int) int {
	if *fullSize {
		return full
	}
	return quick
}

func recordsOf(t testing.TB, store sluice.Store, space string) map[string]string {
	all := map[string]string{}
	require.NoError(t, store.Scan(space, "", func(key string, value []byte) bool {
		all[key] = string(value)
		return true
	}))
	return all
}

// audit checks that the index, ties and counts of a queue at rest agree with its jobs.
func audit[T any](t testing.TB, q *Queue[T]) {
	t.Helper()
	b := q.backlog
	var counted summary
	keys, heads, followed := map[string][]string{}, map[string]string{}, map[string]int64{}
	for p := range states {
		for key, value := range recordsOf(t, b.store, b.spaces.of(p)) {
			job, err := decodeRecord([]byte(value))
			require.NoError(t, err)
			require.Equal(t, job.keyIn(p), key)
			indexed, err := b.find(job.ID)
			require.NoError(t, err)
			require.Equal(t, found{job, p}, indexed)
			counted.count(p, &job, 1)
			counted.Bytes += job.size()
			if p != inDead {
				keys[job.Key] = append(keys[job.Key], job.ID)
			}
			if p == inFollowers {
				followed[job.Sequence] = max(followed[job.Sequence], job.rank())
			} else if p != inDead && job.Sequence != "" {
				require.NotContains(t, heads, job.Sequence, "two jobs have the turn")
				heads[job.Sequence] = job.ID
			}
		}
	}
	s := b.committed()
	require.Equal(t, []int{counted.Ready, counted.Delayed, counted.Running, counted.deadLetters(), int(counted.Bytes)},
		[]int{s.Ready, s.Delayed, s.Running, s.deadLetters(), int(s.Bytes)})
	for space, want := range map[string]int{
		b.spaces.ids: s.live() + s.deadLetters(), b.spaces.accounts: s.live() + s.deadLetters(), b.spaces.sequences: len(heads),
		b.spaces.paused: s.Paused, b.spaces.inbox: 0, b.spaces.numbered: 0, b.spaces.arrivals: int(s.Arrivals.End - s.Arrivals.Next),
	} {
		require.Len(t, recordsOf(t, b.store, space), want, space)
	}
	require.Len(t, q.PausedAccounts(), s.Paused)
	for key, id := range recordsOf(t, b.store, b.spaces.keys) {
		require.Contains(t, keys[key], id)
	}
	for name, value := range recordsOf(t, b.store, b.spaces.sequences) {
		var seq sequence
		require.NoError(t, json.Unmarshal([]byte(value), &seq))
		require.Equal(t, heads[name], seq.Head)
		require.GreaterOrEqual(t, seq.Last, followed[name])
		delete(followed, name)
	}
	require.Empty(t, followed, "followers without a head")
}

// A dyingStore fails every write after some have succeeded, which leaves what a kill would.
type dyingStore struct {
	*testStore
	left atomic.Int64
}

func dieAfter(store *testStore, writes int) *dyingStore {
	s := &dyingStore{testStore: store}
	s.left.Store(int64(writes))
	return s
}

func (s *dyingStore) died() bool { return s.left.Load() < 0 }

func (s *dyingStore) Write(changes []sluice.Change) error {
	if s.left.Add(-1) < 0 {
		return errors.New("killed")
	}
	return s.testStore.Write(changes)
}

func plainRig(t testing.TB, store sluice.Store) *rig {
	return newRig(t, sluice.Config{}, Config[string]{Store: store, Workers: 1, Handle: failByName})
}

func jobOf(account, payload string) Job[string] {
	return Job[string]{Payload: payload, Call: sluice.Call{Account: account}}
}

func inSequence(sequence, payload string) Job[string] {
	return Job[string]{Payload: payload, Sequence: sequence}
}

// bury adds a job that dies at once, for the handler failByName.
func (r *rig) bury(job Job[string]) string {
	id, _, err := r.TryNow(r.t.Context(), job)
	require.ErrorIs(r.t, err, ErrDeadLetter)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.runs = nil
	return id
}

func (r *rig) listed(account string) (all []JobInfo) {
	for job, err := range r.Jobs(account) {
		require.NoError(r.t, err)
		all = append(all, job)
	}
	return all
}

func (r *rig) job(id string) JobInfo {
	job, err := r.Job(id)
	require.NoError(r.t, err)
	return job
}

func payloadsOf(jobs []JobInfo) (payloads []string) {
	for _, job := range jobs {
		payloads = append(payloads, strings.Trim(string(job.Payload), `"`))
	}
	return payloads
}

// failByName fails the jobs whose payload asks for it, on their first attempt.
func failByName(ctx context.Context, payload string) error {
	switch first := DeliveryFrom(ctx).Attempt == 1; {
	case first && strings.HasPrefix(payload, "dead"):
		return sluice.Permanent(errBoom)
	case first && strings.HasPrefix(payload, "panic"):
		panic(payload)
	case first && strings.HasPrefix(payload, "flaky"):
		return errBoom
	case strings.HasPrefix(payload, "slow"):
		time.Sleep(time.Second)
	}
	return nil
}
