package queue

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

// TestJournalActsAsAStore compares it with a plain one, through failures, a narrow disk and restarts.
func TestJournalActsAsAStore(t *testing.T) {
	random, in := rand.New(rand.NewPCG(1, 0)), spacesOf("q")
	base, model := &narrowStore{testStore: newTestStore()}, newMemoryStore()
	j, applied := newJournal(base, &in), 0
	names := []string{in.ids, in.accounts, in.ready}
	for step := range 1500 {
		var changes []sluice.Change
		for range 1 + random.IntN(3) {
			c := sluice.Change{Space: names[random.IntN(3)], Key: strconv.Itoa(random.IntN(60))}
			if random.IntN(3) > 0 {
				c.Value = []byte(strings.Repeat("v", random.IntN(2000)) + strconv.Itoa(step))
			}
			changes = append(changes, c)
		}
		base.broken.Store(random.IntN(10) == 0)
		base.most = 5 * random.IntN(2)
		before := j.records
		if j.write(changes, random.IntN(200) > 0) == nil {
			require.NoError(t, model.Write(changes))
		} else {
			require.True(t, base.broken.Load())
		}
		if j.records < before {
			applied++
		}
		require.LessOrEqual(t, j.bytes, journalBytes)
		if random.IntN(50) == 0 {
			j = newJournal(base, &in)
			require.NoError(t, j.load())
		}

		space, from, most := names[random.IntN(3)], strconv.Itoa(random.IntN(60)), 1+random.IntN(20)
		scan := func(s sluice.Store) (seen []string) {
			require.NoError(t, s.Scan(space, from, func(key string, value []byte) bool {
				seen = append(seen, key+" "+strings.TrimLeft(string(value), "v"))
				return len(seen) < most
			}))
			return seen
		}
		require.Equal(t, scan(model), scan(j))
	}
	assert.Greater(t, applied, 10)
}

func TestDamagedJournalIsRefused(t *testing.T) {
	store := newTestStore()
	plainRig(t, store).add(Job[string]{})
	space := spacesOf("default").journal
	records := recordsOf(t, store, space)
	key := slices.Collect(maps.Keys(records))[0]
	require.NoError(t, store.Write([]sluice.Change{{Space: space, Key: key, Value: []byte(records[key][:20])}}))
	_, err := New(newGuard(t, sluice.Config{}), Config[string]{Store: store, Handle: failByName})
	assert.ErrorIs(t, err, errBadIndex)
}
