package table

import (
	"sync/atomic"
	"time"
)

// An Entry is what is known of one key. Instants are durations since the cache
// began. Only its atomic fields change once it is on a table.
type Entry[K comparable, V any] struct {
	Key   K
	Value V
	// Absent, if not nil, is the error that said the key does not exist.
	Absent   error
	LoadedAt time.Duration
	// TTL is zero for the table's own. Either is shortened by the fraction Jitter.
	TTL    time.Duration
	Jitter float64
	Cost   int64
	// Took is how long the load ran.
	Took time.Duration

	// LastRead and NextLook are instants. A hit from NextLook on should consider
	// a refresh; earlier ones write nothing, which keeps them fast.
	LastRead, NextLook atomic.Int64
	// Failures counts the refreshes that have failed.
	Failures atomic.Int32

	told   atomic.Int32 // the reads that went behind the front, up to alwaysTold
	hash   uint64
	handle handle
}

// A handle leads back to the Entry that it is in. Ristretto and the overflow hold these, so that
// a program has one copy of their code, and not two for each type of cache.
type handle struct{ entry any }

// Life is how long e stays fresh.
func (s *Table[K, V]) Life(e *Entry[K, V]) time.Duration {
	ttl := e.TTL
	if ttl == 0 {
		ttl = time.Duration(s.ttl.Load())
	}
	return ttl - time.Duration(float64(ttl)*e.Jitter)
}

// Fresh reports whether e, which may be nil, is within its life.
func (s *Table[K, V]) Fresh(e *Entry[K, V], now time.Duration) bool {
	return e != nil && now-e.LoadedAt < s.Life(e)
}

// Usable reports whether e, which may be nil, has a value that is fresh or may
// be served stale. Jitter does not shorten that time.
func (s *Table[K, V]) Usable(e *Entry[K, V], now time.Duration) bool {
	if e == nil || e.Absent != nil {
		return false
	}
	ttl, staleFor := e.TTL, time.Duration(s.staleFor.Load())
	if ttl == 0 {
		ttl = time.Duration(s.ttl.Load())
	}
	return s.Fresh(e, now) || staleFor > 0 && now-e.LoadedAt-ttl < staleFor
}

// SetTTL changes the life of the entries, those already held included.
func (s *Table[K, V]) SetTTL(ttl, staleFor time.Duration) {
	s.ttl.Store(int64(ttl))
	s.staleFor.Store(int64(staleFor))
}
