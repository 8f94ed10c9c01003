package queue

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

// downgrade rewrites a queue as format 1 would have stored it.
func downgrade[T any](t testing.TB, q *Queue[T]) {
	b := q.backlog
	var changes []sluice.Change
	put := func(space, key string, value []byte) {
		if changes = append(changes, sluice.Change{Space: space, Key: key, Value: value}); len(changes) == 1000 {
			require.NoError(t, b.store.Write(changes))
			changes = nil
		}
	}
	ends := map[string]int64{}
	for p := range states {
		records := recordsOf(t, b.store, b.spaces.of(p))
		for _, key := range slices.Sorted(maps.Keys(records)) {
			job, err := decodeRecord([]byte(records[key]))
			require.NoError(t, err)
			if job.Rank = 0; p == inFollowers {
				put(b.spaces.followers, key, nil)
				put(b.spaces.numbered, numberedKey(job.Sequence, 7+ends[job.Sequence]), job.encode())
				ends[job.Sequence]++
			} else {
				put(b.spaces.of(p), key, job.encode())
			}
			put(b.spaces.ids, job.ID, nil)
			put(b.spaces.accounts, under(job.Account)+job.ID, nil)
		}
	}
	for name := range recordsOf(t, b.store, b.spaces.sequences) {
		put(b.spaces.sequences, name, mustJSON(&sequence{span: span{7, 7 + ends[name]}}))
	}
	s := b.committed()
	s.Format = 1
	put(b.spaces.meta, summaryKey, mustJSON(&s))
	require.NoError(t, b.store.Write(changes))
}

// format1Backlog has jobs in every place, and a sequence whose order is not that of its IDs.
func format1Backlog(t *testing.T, ready int) *testStore {
	store := newTestStore()
	r := plainRig(t, store)
	requeued := r.bury(inSequence("s", "dead 2"))
	r.bury(jobOf("a", "dead"))
	r.add(Job[string]{Payload: "0", Sequence: "s", NotBefore: time.Now().Add(time.Minute)})
	r.add(inSequence("s", "1"))
	require.NoError(t, r.Requeue(requeued))
	r.add(Job[string]{Payload: "3", Sequence: "s", Key: "k"})
	fill(t, r.Queue, ready, func(int) Job[string] { return jobOf("a", "") })
	running, stamp, err := r.newRecord(t.Context(), &Job[string]{Sequence: "crashed"})
	require.NoError(t, err)
	_, _, err = r.Queue.add(running, stamp, true)
	require.NoError(t, err)
	r.add(inSequence("crashed", ""))
	downgrade(t, r.Queue)
	return store
}

func named(payloads []string) []string {
	return slices.DeleteFunc(payloads, func(p string) bool { return p == "" })
}

func TestUpgradeSurvivesAKillAtEveryWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		released := format1Backlog(t, 10)
		for writes, killed := 0, true; killed; writes++ {
			store := dieAfter(released.crash(), writes)
			_, _ = New(newGuard(t, sluice.Config{}), Config[string]{Store: store, Handle: failByName, Logger: silent})
			killed = store.died()

			var s summary
			require.NoError(t, json.Unmarshal([]byte(recordsOf(t, store, "queue/default/meta")[summaryKey]), &s))
			assert.Equal(t, writes > 0, s.Format > 1, "the first write shuts out programs that keep no index")

			r := plainRig(t, store.crash())
			audit(t, r.Queue)
			assert.Len(t, r.listed("a"), 10)
			stop := r.start()
			require.NoError(t, r.Drain(t.Context()))
			stop()
			assert.Equal(t, []string{"0", "1", "dead 2", "3"}, named(r.order()))
			assert.Len(t, r.order(), 16)
			released = format1Backlog(t, 10)
		}
	})
}

func TestUpgradeGoesOnFromItsLastPage(t *testing.T) {
	store := dieAfter(format1Backlog(t, largeBatch+100), 2)
	_, _ = New(newGuard(t, sluice.Config{}), Config[string]{Store: store, Handle: failByName, Logger: silent})
	require.Len(t, recordsOf(t, store, "queue/default/ids"), largeBatch)
	after := store.crash()
	r := plainRig(t, after)
	assert.Less(t, after.visits.Load(), int64(500))
	counts, err := r.Account("a")
	require.NoError(t, err)
	assert.Equal(t, AccountStats{Account: "a", Ready: largeBatch + 100, Dead: 1}, counts)
}

// A tightStore has room for only so many more IDs in the index.
type tightStore struct {
	*testStore
	room int
}

func (s *tightStore) Write(changes []sluice.Change) error {
	needed := 0
	for _, c := range changes {
		if c.Value != nil && strings.HasSuffix(c.Space, "/ids") {
			needed++
		}
	}
	if needed > s.room {
		return errors.New("no space left on device")
	}
	s.room -= needed
	return s.testStore.Write(changes)
}

func TestQueueRunsWhenItsUpgradeFindsNoRoom(t *testing.T) {
	for room := range 17 {
		bubble(t, strconv.Itoa(room), func(t *testing.T) {
			store := &tightStore{format1Backlog(t, 10), room}
			r := plainRig(t, store)
			_, err := r.Account("a")
			require.ErrorContains(t, err, "upgrade from format 1 is not complete")
			_, err = r.HandOver(t.Context(), "peer", discard)
			require.ErrorContains(t, err, "upgrade from format 1 is not complete")

			store.room = 100
			r.add(inSequence("s", "slow 4"))
			r.add(inSequence("s", "5"))
			r.add(inSequence("s", "6"))
			stop := r.start()
			pass(time.Minute + time.Second/2)
			stop()
			assert.Equal(t, []string{"0", "1", "dead 2", "3", "slow 4"}, named(r.order()))

			r = plainRig(t, store)
			audit(t, r.Queue)
			assert.Equal(t, []string{"5", "6"}, payloadsOf(r.listed("")))
		})
	}
}
