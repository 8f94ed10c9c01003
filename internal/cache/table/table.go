// Package table holds a cache's entries in ristretto, and makes up for what that
// leaves out: a write is visible when it returns, a new entry of up to a tenth of
// the capacity is never turned away, keys are compared, and Close is safe beside
// readers.
package table

import (
	"hash/maphash"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dgraph-io/ristretto/v2"
	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	// mostCounted bounds ristretto's counters, which it allocates up front.
	mostCounted = 1_000_000
	// noCleanup keeps ristretto's ticker quiet. Its own TTLs are not used.
	noCleanup = 100 * 365 * 24 * 3600
	// Ristretto keeps what is read most, and counts up to 15. It is told of an entry's
	// first reads, and after that of a sample, since telling it is most of a hit's cost.
	alwaysTold, toldOneIn = 15, 16
)

// A Table may be read concurrently, but Put, Remove and Close must not overlap
// each other.
type Table[K comparable, V any] struct {
	seed          maphash.Seed
	main          *ristretto.Cache[uint64, *handle]
	mainCap       int64
	ttl, staleFor atomic.Int64
	closed        atomic.Bool
	readers       *readers
	front         front[K, V]

	// overflow takes a tenth of the capacity. It holds what ristretto rejects or
	// evicts, or a new key would need many loads to get in.
	overflowMu   sync.Mutex
	overflow     *simplelru.LRU[uint64, *handle]
	overflowCost int64
	overflowCap  int64

	displaced     []*Entry[K, V] // by the write under way
	entries, cost atomic.Int64
	onChange      func(K, *Entry[K, V])
}

// entry returns nil for nil.
func (*Table[K, V]) entry(h *handle) *Entry[K, V] {
	if h == nil {
		return nil
	}
	return h.entry.(*Entry[K, V])
}

// New returns a table for a total cost of capacity, in about the given number of
// entries. OnChange is told of each entry put, and of each key lost, with nil.
func New[K comparable, V any](capacity, entries int64, onChange func(K, *Entry[K, V])) (*Table[K, V], error) {
	s := &Table[K, V]{seed: maphash.MakeSeed(), readers: new(readers), front: newFront[K, V](entries), overflowCap: max(1, capacity/10), onChange: onChange}
	s.mainCap = capacity - s.overflowCap
	var err error
	if s.overflow, err = simplelru.NewLRU[uint64, *handle](math.MaxInt, nil); err != nil {
		return nil, err
	}
	displace := func(item *ristretto.Item[*handle]) {
		if item.Value != nil && !s.closed.Load() {
			s.displaced = append(s.displaced, s.entry(item.Value))
		}
	}
	s.main, err = ristretto.NewCache(&ristretto.Config[uint64, *handle]{
		NumCounters: 10 * min(max(entries, 10), mostCounted), MaxCost: max(1, s.mainCap), BufferItems: 64,
		IgnoreInternalCost: true, TtlTickerDurationInSec: noCleanup, OnEvict: displace, OnReject: displace,
		KeyToHash: func(hash uint64) (uint64, uint64) { return hash, 0 },
	})
	return s, err
}

// Read returns the entry of key, or nil, and counts a hit if it is fresh and
// younger than maxAge.
func (s *Table[K, V]) Read(key K, now, maxAge time.Duration) (e *Entry[K, V], hit bool) {
	hash, r := maphash.Comparable(s.seed, key), s.readers.stripe()
	e = s.front.find(hash)
	inFront := e != nil && e.told.Load() >= alwaysTold
	if !inFront {
		e = s.lookUp(r, hash)
	}
	if e == nil || e.Key != key {
		return nil, false
	}
	if !s.Fresh(e, now) || max(0, now-e.LoadedAt) >= maxAge {
		return e, false
	}
	// The multiplication keeps the sample from falling in step with a cycle of keys.
	if n := r.hits.Add(1); inFront && n*goldenRatio < math.MaxUint64/toldOneIn {
		s.lookUp(r, hash)
	}
	return e, true
}

// Peek returns the entry of key, or nil.
func (s *Table[K, V]) Peek(key K) *Entry[K, V] {
	e, _ := s.Read(key, 0, math.MinInt64)
	return e
}

// lookUp asks ristretto or the overflow, and so tells them that the entry is wanted.
func (s *Table[K, V]) lookUp(r *stripe, hash uint64) *Entry[K, V] {
	r.inside.Add(1)
	defer r.inside.Add(-1)
	if s.closed.Load() {
		return nil
	}
	v, ok := s.main.Get(hash)
	if !ok {
		s.overflowMu.Lock()
		v, _ = s.overflow.Get(hash)
		s.overflowMu.Unlock()
	}
	e := s.entry(v)
	if e != nil && e.told.Load() < alwaysTold {
		e.told.Add(1)
	}
	return e
}

// Put replaces the entry of e's key. A reader may briefly find neither.
func (s *Table[K, V]) Put(e *Entry[K, V]) {
	if s.closed.Load() {
		return
	}
	e.hash, e.handle.entry = maphash.Comparable(s.seed, e.Key), e
	v, inMain := s.main.Get(e.hash)
	old := s.entry(v)
	if !inMain {
		old = s.leaveOverflow(e.hash)
	} else if old.Cost != e.Cost { // an update would never evict
		s.main.Del(e.hash)
	}
	if old != nil {
		s.count(old, -1)
		if old.Key == e.Key {
			e.LastRead.Store(old.LastRead.Load())
		} else {
			s.onChange(old.Key, nil)
		}
	}
	s.count(e, 1)
	s.onChange(e.Key, e)
	if !s.front.replace(e.hash, old, e) {
		s.front.replace(e.hash, nil, e)
	}

	fits := e.Cost <= s.mainCap && s.main.Set(e.hash, &e.handle, e.Cost)
	s.main.Wait()
	for _, d := range s.displaced {
		if d == e {
			fits = false
		} else {
			s.enterOverflow(d)
		}
	}
	clear(s.displaced)
	s.displaced = s.displaced[:0]
	if !fits {
		s.enterOverflow(e) // last, so that it is the last to go
	}
}

// Remove drops the entry of key, if there is one.
func (s *Table[K, V]) Remove(key K) {
	e := s.Peek(key)
	if e == nil {
		return
	}
	if s.leaveOverflow(e.hash) == nil {
		s.main.Del(e.hash)
		s.main.Wait()
	}
	s.lose(e)
}

func (s *Table[K, V]) enterOverflow(e *Entry[K, V]) {
	if e.Cost > s.overflowCap {
		s.lose(e)
		return
	}
	s.overflowMu.Lock()
	defer s.overflowMu.Unlock()
	s.overflow.Add(e.hash, &e.handle)
	for s.overflowCost += e.Cost; s.overflowCost > s.overflowCap; {
		_, v, _ := s.overflow.RemoveOldest()
		oldest := s.entry(v)
		s.overflowCost -= oldest.Cost
		s.lose(oldest)
	}
}

func (s *Table[K, V]) leaveOverflow(hash uint64) *Entry[K, V] {
	s.overflowMu.Lock()
	defer s.overflowMu.Unlock()
	v, ok := s.overflow.Peek(hash)
	e := s.entry(v)
	if ok {
		s.overflow.Remove(hash)
		s.overflowCost -= e.Cost
	}
	return e
}

func (s *Table[K, V]) lose(e *Entry[K, V]) {
	s.front.replace(e.hash, e, nil)
	s.count(e, -1)
	s.onChange(e.Key, nil)
}

func (s *Table[K, V]) count(e *Entry[K, V], sign int64) {
	s.entries.Add(sign)
	s.cost.Add(sign * e.Cost)
}

// Stats returns the number and cost of the entries, and the hits so far.
func (s *Table[K, V]) Stats() (entries, cost int64, hits uint64) {
	return s.entries.Load(), s.cost.Load(), s.readers.hits()
}

// Close empties the table without telling onChange, and ends its goroutines.
func (s *Table[K, V]) Close() {
	s.closed.Store(true)
	s.front.clear()
	s.readers.await()
	s.main.Close()
	s.overflow.Purge()
}
