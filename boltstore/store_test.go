package boltstore

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"
	"pgregory.net/rapid"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

func newPath(t *testing.T) string { return filepath.Join(t.TempDir(), "state.db") }

func mustOpen(t *testing.T, path string) *Store {
	t.Helper()
	s, err := Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return s
}

func put(space, key, value string) []sluice.Change {
	return []sluice.Change{{Space: space, Key: key, Value: []byte(value)}}
}

func read(s *Store, space, from string) ([]string, error) {
	var records []string
	err := s.Scan(space, from, func(key string, value []byte) bool {
		records = append(records, key+"="+string(value))
		return true
	})
	return records, err
}

func mustRead(t *testing.T, s *Store, space string) []string {
	t.Helper()
	records, err := read(s, space, "")
	require.NoError(t, err)
	return records
}

func TestConforms(t *testing.T) {
	path := newPath(t)
	require.NoError(t, sluicetest.TestStore(func() (sluice.Store, error) { return Open(path) }))
}

func TestBehavesAsSortedMaps(t *testing.T) {
	s := mustOpen(t, newPath(t))
	spaces := []string{"", "a", "a/b", formatBucket}
	model := map[string]map[string]string{}
	for _, space := range spaces {
		model[space] = map[string]string{}
	}
	keys := rapid.SampledFrom([]string{"\x00", "a", "a\x00", "ab", formatKey, "\xff"})
	rapid.Check(t, func(t *rapid.T) {
		changes := rapid.SliceOf(rapid.Custom(func(t *rapid.T) sluice.Change {
			return sluice.Change{
				Space: rapid.SampledFrom(spaces).Draw(t, "space"),
				Key:   keys.Draw(t, "key"),
				Value: rapid.SampledFrom([][]byte{nil, {}, {0}, []byte("value")}).Draw(t, "value"),
			}
		})).Draw(t, "changes")
		require.NoError(t, s.Write(changes))
		for _, c := range changes {
			if model[c.Space][c.Key] = string(c.Value); c.Value == nil {
				delete(model[c.Space], c.Key)
			}
		}
		from := keys.Draw(t, "from")
		for space, records := range model {
			var want []string
			for _, key := range slices.Sorted(maps.Keys(records)) {
				if key >= from {
					want = append(want, key+"="+records[key])
				}
			}
			got, err := read(s, space, from)
			require.NoError(t, err)
			require.Equal(t, want, got)
		}
	})
}

func TestRecordsSurviveReopening(t *testing.T) {
	path := newPath(t)
	s := mustOpen(t, path)
	require.NoError(t, s.Write(put("s", "k", "v")))
	require.NoError(t, s.Close())
	assert.ErrorIs(t, s.Write(put("s", "k", "w")), sluice.ErrClosed)
	_, err := read(s, "s", "")
	assert.ErrorIs(t, err, sluice.ErrClosed)

	assert.Equal(t, []string{"k=v"}, mustRead(t, mustOpen(t, path), "s"))
	entries, err := os.ReadDir(filepath.Dir(path))
	require.NoError(t, err)
	assert.Len(t, entries, 1, "no draft is left behind")
}

func TestFileIsPrivate(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no file modes")
	}
	fresh, touched := newPath(t), newPath(t)
	require.NoError(t, os.WriteFile(touched, nil, 0o644))
	for _, path := range []string{fresh, touched} {
		mustOpen(t, path)
		info, err := os.Stat(path)
		require.NoError(t, err)
		assert.Equal(t, os.FileMode(0o600), info.Mode().Perm())
	}
}

func TestScanStopsAndPassesPanicsOn(t *testing.T) {
	s := mustOpen(t, newPath(t))
	require.NoError(t, s.Write(append(put("s", "a", "1"), put("s", "b", "2")...)))
	visits := 0
	require.NoError(t, s.Scan("s", "", func(string, []byte) bool { visits++; return false }))
	assert.Equal(t, 1, visits)
	assert.PanicsWithValue(t, "mine", func() {
		_ = s.Scan("s", "", func(string, []byte) bool { panic("mine") })
	})
	assert.NoError(t, s.Write(put("s", "c", "3")))
}

func TestConcurrentWritesShareCommitsAndFailAlone(t *testing.T) {
	s := mustOpen(t, newPath(t))
	lastCommit := func() (id int) {
		require.NoError(t, s.db.View(func(tx *bolt.Tx) error { id = tx.ID(); return nil }))
		return id
	}
	before := lastCommit()
	const writers = 64
	blocker, err := s.db.Begin(true)
	require.NoError(t, err)
	var started, done sync.WaitGroup
	started.Add(writers)
	for i := range writers {
		done.Go(func() {
			changes := put("s", fmt.Sprint(i), "v")
			started.Done()
			if i%8 == 0 {
				assert.ErrorContains(t, s.Write(append(changes, put("s", "", "v")...)), "change 1 has a Key of 0 bytes")
			} else {
				assert.NoError(t, s.Write(changes))
			}
		})
	}
	started.Wait()
	require.NoError(t, blocker.Rollback())
	done.Wait()
	assert.Len(t, mustRead(t, s, "s"), writers-writers/8)
	assert.Less(t, lastCommit()-before, writers/4)
}

func TestCloseBesideWrites(t *testing.T) {
	path := newPath(t)
	s := mustOpen(t, path)
	accepted := make(chan string, 1<<16)
	var wg sync.WaitGroup
	for w := range 8 {
		wg.Go(func() {
			for i := range 1000 {
				key := fmt.Sprint(w, "-", i)
				if err := s.Write(put("s", key, "")); err != nil {
					assert.ErrorIs(t, err, sluice.ErrClosed)
					return
				}
				accepted <- key + "="
			}
		})
	}
	want := []string{<-accepted}
	require.NoError(t, s.Close())
	wg.Wait()
	close(accepted)
	for key := range accepted {
		want = append(want, key)
	}
	assert.ElementsMatch(t, want, mustRead(t, mustOpen(t, path), "s"))
}
