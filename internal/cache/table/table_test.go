package table

import (
	"hash/maphash"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

type entry = Entry[int, int]

// mirrored returns a table, and a map that follows what onChange is told.
func mirrored(t *testing.T, capacity int64) (*Table[int, int], map[int]*entry) {
	mirror := map[int]*entry{}
	s, err := New(capacity, capacity, func(key int, e *entry) {
		if mirror[key] = e; e == nil {
			delete(mirror, key)
		}
	})
	require.NoError(t, err)
	s.SetTTL(time.Minute, time.Hour)
	t.Cleanup(s.Close)
	return s, mirror
}

func TestHoldsExactlyWhatItReports(t *testing.T) {
	const keys = 40
	for seed := range uint64(10) {
		random := rand.New(rand.NewPCG(seed, 0))
		capacity := 1 + random.Int64N(100)
		s, mirror := mirrored(t, capacity)
		for range 300 {
			if key := random.IntN(keys); random.IntN(4) == 0 {
				s.Remove(key)
				require.Nil(t, s.Peek(key))
			} else {
				e := &entry{Key: key, Cost: 1 + random.Int64N(1+random.Int64N(20))}
				if s.Put(e); e.Cost <= max(1, capacity/10) {
					require.Same(t, e, s.Peek(key), "a small entry always gets in")
				}
			}
			var total int64
			for key := range keys {
				e := s.Peek(key)
				require.True(t, e == mirror[key], "seed %d, key %d", seed, key)
				if e != nil {
					total += e.Cost
				}
			}
			entries, cost, _ := s.Stats()
			require.Equal(t, []int64{int64(len(mirror)), total}, []int64{entries, cost})
			require.LessOrEqual(t, cost, capacity)
		}
	}
}

func TestKeysWithOneHashAreToldApart(t *testing.T) {
	s, mirror := mirrored(t, 100)
	// No collision can be found, so key 1 is planted under the hash of key 2.
	planted := &entry{Key: 1, Cost: 1, hash: maphash.Comparable(s.seed, 2)}
	mirror[1], planted.handle.entry = planted, planted
	s.count(planted, 1)
	s.enterOverflow(planted)
	require.Nil(t, s.Peek(2))
	e := &entry{Key: 2, Cost: 1}
	s.Put(e)
	require.Equal(t, map[int]*entry{2: e}, mirror)
}

func TestOnlyAFreshYoungEntryIsAHit(t *testing.T) {
	s, _ := mirrored(t, 100)
	e := &entry{Key: 1, Cost: 1, LoadedAt: time.Second, Jitter: 0.5}
	s.Put(e)
	for _, step := range []struct {
		age, maxAge time.Duration
		hit, usable bool
	}{
		{30*time.Second - 1, time.Hour, true, true},
		{30 * time.Second, time.Hour, false, true},
		{time.Second, time.Second, false, true},
		{-1, 0, false, true}, // it arrived after the reader looked at the clock
		{61*time.Minute - 1, time.Hour, false, true},
		{61 * time.Minute, time.Hour, false, false},
	} {
		_, hit := s.Read(1, e.LoadedAt+step.age, step.maxAge)
		require.Equal(t, []bool{step.hit, step.usable}, []bool{hit, s.Usable(e, e.LoadedAt+step.age)}, "%+v", step)
	}
	_, _, hits := s.Stats()
	require.EqualValues(t, 1, hits)
	require.False(t, s.Usable(nil, 0))
}

func TestAClosedTableIsEmptyAndSilent(t *testing.T) {
	s, mirror := mirrored(t, 100)
	s.Put(&entry{Key: 1, Cost: 1})
	s.Close()
	s.Put(&entry{Key: 2, Cost: 1})
	s.Remove(1)
	require.Nil(t, s.Peek(1))
	require.Len(t, mirror, 1)
}

// Ristretto drops some of what it is told, so this watches the overflow, which drops nothing.
func TestReadsFromTheFrontKeepAnEntryInItsPlace(t *testing.T) {
	s, _ := mirrored(t, 100)
	plant := func(key int) {
		e := &entry{Key: key, Cost: 1, hash: maphash.Comparable(s.seed, key)}
		e.handle.entry = e
		s.count(e, 1)
		s.front.replace(e.hash, nil, e)
		s.enterOverflow(e)
	}
	plant(0)
	for key := 1; key < 100; key++ {
		plant(key)
		for range toldOneIn {
			_, hit := s.Read(0, 0, time.Hour)
			require.True(t, hit, "after %d newer entries", key)
		}
	}
	require.Nil(t, s.Peek(1), "one that nobody reads is pushed out")
}
