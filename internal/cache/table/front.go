package table

import (
	"math/bits"
	"sync/atomic"
)

const (
	// mostInFront bounds the front, which is allocated at once.
	mostInFront = 1 << 18
	// ways is the number of places in which an entry may be.
	ways = 2
)

// A front finds most of the table's entries without a lock. It decides nothing: it
// holds only entries that are in the table, and one that finds no place is looked up
// behind it. Writes must not overlap.
type front[K comparable, V any] [][ways]atomic.Pointer[Entry[K, V]]

func newFront[K comparable, V any](entries int64) front[K, V] {
	return make(front[K, V], 1<<bits.Len64(uint64(min(entries, mostInFront-1))))
}

func (f front[K, V]) places(hash uint64) *[ways]atomic.Pointer[Entry[K, V]] {
	return &f[hash&uint64(len(f)-1)]
}

func (f front[K, V]) find(hash uint64) *Entry[K, V] {
	places := f.places(hash)
	for i := range places {
		if e := places[i].Load(); e != nil && e.hash == hash {
			return e
		}
	}
	return nil
}

// replace puts e, which may be nil, in the place of old, and reports whether it found one.
func (f front[K, V]) replace(hash uint64, old, e *Entry[K, V]) bool {
	places := f.places(hash)
	for i := range places {
		if places[i].CompareAndSwap(old, e) {
			return true
		}
	}
	return false
}

func (f front[K, V]) clear() {
	for i := range f {
		for way := range ways {
			f[i][way].Store(nil)
		}
	}
}
