// Package saver keeps a copy of a cache's values in a store, a moment behind.
package saver

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/cache/record"
	"github.com/sluice/sluice/internal/cache/table"
	"github.com/sluice/sluice/internal/callback"
)

const (
	saveAfter   = time.Second
	resaveAfter = 5 * time.Second
	saveAtOnce  = 2000 // records in one write
)

// Config configures a Saver.
type Config struct {
	// Name is the cache's, for errors.
	Name string
	// Scan and Write use the cache's space of the store. A nil value deletes.
	Scan  func(from string, visit func(key string, value []byte) bool) error
	Write func(keys []string, values [][]byte) error
	// Now is the table's clock.
	Now func() time.Duration
	// OnFault is told of what fails in the background, or nil. It must return.
	OnFault func(error)
}

// A Saver is safe for concurrent use. A nil Saver does nothing.
type Saver[K comparable, V any] struct {
	Config
	restored uint64 // written only by Restore
	dropped  atomic.Uint64
	failing  atomic.Bool

	// mu guards the two maps, and no other lock is taken under it.
	mu sync.Mutex
	// unsaved holds nil for a deletion. It is bounded by the entries held plus
	// those stored, since a key that was never stored needs no deletion.
	unsaved map[K]*table.Entry[K, V]
	stored  map[K]bool

	// junk names the records that Restore found useless. It passes to the writer,
	// and from that to Close, so writes never overlap.
	junk         []string
	wake, urgent chan struct{}
	stop         chan struct{}
	writer       callback.Group
}

// New returns a saver that writes nothing before Start.
func New[K comparable, V any](c Config) *Saver[K, V] {
	return &Saver[K, V]{
		Config: c, unsaved: map[K]*table.Entry[K, V]{}, stored: map[K]bool{},
		wake: make(chan struct{}, 1), urgent: make(chan struct{}, 1), stop: make(chan struct{}),
	}
}

// Counts returns the number of entries restored, and of those that could not be
// encoded or decoded. Failing says that the latest write has failed.
func (s *Saver[K, V]) Counts() (restored, dropped uint64, failing bool) {
	if s == nil {
		return 0, 0, false
	}
	return s.restored, s.dropped.Load(), s.failing.Load()
}

// Note is told of every change to the table.
func (s *Saver[K, V]) Note(key K, e *table.Entry[K, V]) {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case e != nil && e.Absent == nil:
		s.unsaved[key] = e
	case s.stored[key]:
		s.unsaved[key] = nil
	default:
		delete(s.unsaved, key)
		return
	}
	signal(s.wake)
}

// Hurry saves at once, so that a crash is unlikely to undo an invalidation.
func (s *Saver[K, V]) Hurry() {
	if s != nil {
		signal(s.urgent)
	}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// A Reviver puts a saved value back in the table, and returns its entry, or nil if it
// is too old. Its age may be unknown.
type Reviver[K comparable, V any] func(key K, value V, age time.Duration, known bool) *table.Entry[K, V]

// Restore reads the saved entries back. Nothing else may use the cache meanwhile.
func (s *Saver[K, V]) Restore(revive Reviver[K, V]) error {
	if s == nil {
		return nil
	}
	var firstBad error
	err := s.Scan("", func(name string, encoded []byte) bool {
		kept := false
		err := callback.Contain("restoring an entry", func() (err error) {
			kept, err = s.restoreOne(name, encoded, revive)
			return err
		})
		if err != nil && s.dropped.Add(1) == 1 {
			firstBad = err
		}
		if !kept && !errors.Is(err, record.ErrNewer) {
			s.junk = append(s.junk, name)
		}
		return true
	})
	if err != nil {
		return fmt.Errorf("sluice: restoring cache %q: %w", s.Name, err)
	}
	if firstBad != nil {
		s.OnFault(fmt.Errorf("cache %q: %d saved entries were dropped, the first because: %w", s.Name, s.dropped.Load(), firstBad))
	}
	return nil
}

func (s *Saver[K, V]) restoreOne(name string, encoded []byte, revive Reviver[K, V]) (kept bool, _ error) {
	saved, err := record.Decode[K, V](name, encoded)
	if err != nil {
		return false, err
	}
	s.stored[saved.Key] = true // first, so that Note sees an eviction
	age, known := saved.Age(time.Now())
	switch e := revive(saved.Key, saved.Value, age, known); e {
	case nil:
		delete(s.stored, saved.Key)
		return false, nil
	case s.unsaved[saved.Key]:
		delete(s.unsaved, saved.Key)
		s.restored++
	}
	return true, nil
}

// Start begins the writer. It must not follow Close.
func (s *Saver[K, V]) Start() {
	if s != nil {
		s.writer.Go(s.keepSaving)
	}
}

func (s *Saver[K, V]) keepSaving() {
	for delay, urgent := saveAfter, s.urgent; ; {
		select {
		case <-s.wake:
		case <-s.stop:
			return
		}
		select {
		case <-time.After(delay):
		case <-urgent:
		case <-s.stop:
			return
		}
		delay, urgent = saveAfter, s.urgent
		// A write that hangs is waited for, since a later one could be overwritten by it.
		dropped, err := s.save(s.stop, math.MaxInt64)
		s.failing.Store(err != nil)
		s.OnFault(dropped)
		if err != nil {
			delay, urgent = resaveAfter, nil
			signal(s.wake)
			s.OnFault(err)
		}
	}
}

// save writes the changes noted so far, unless it is stopped or one write outlasts
// its patience. What the store does not take stays noted. Dropped is about the first
// entry that could not be encoded.
func (s *Saver[K, V]) save(stop <-chan struct{}, patience time.Duration) (dropped, _ error) {
	s.mu.Lock()
	keys := make([]K, 0, len(s.unsaved))
	for key := range s.unsaved {
		keys = append(keys, key)
	}
	s.mu.Unlock()
	for len(keys) > 0 || len(s.junk) > 0 {
		select {
		case <-stop:
			return dropped, nil
		default:
		}
		some := keys[:min(len(keys), saveAtOnce)]
		var bad error
		err := callback.Await(callback.Start("Store.Write", func() error { return s.write(some, &bad) }), patience)
		if errors.Is(err, callback.ErrSlow) {
			return dropped, s.failed(errSlowStore)
		}
		if dropped = cmp.Or(dropped, bad); err != nil {
			return dropped, s.failed(err)
		}
		keys, s.junk = keys[len(some):], nil
	}
	return dropped, nil
}

var errSlowStore = errors.New("the store is slow to write")

func (s *Saver[K, V]) failed(err error) error {
	return fmt.Errorf("sluice: saving cache %q: %w", s.Name, err)
}

// A pending change is one that is being written.
type pending[K comparable, V any] struct {
	key       K
	entry     *table.Entry[K, V]
	wasStored bool
}

func (s *Saver[K, V]) write(keys []K, firstBad *error) (err error) {
	taken, written := s.take(keys), false
	defer func() { s.endWrite(taken, written) }() // also if the store panics or exits
	names, values := slices.Clone(s.junk), make([][]byte, len(s.junk))
	for _, p := range taken {
		name, value, err := s.encode(p.key, p.entry)
		if err != nil && p.entry != nil {
			s.dropped.Add(1)
			*firstBad = cmp.Or(*firstBad, fmt.Errorf("cache %q: an entry was not saved: %w", s.Name, err))
		}
		if name != "" {
			names, values = append(names, name), append(values, value)
		}
	}
	if len(names) > 0 {
		err = s.Write(names, values)
	}
	written = err == nil
	return err
}

// take counts the keys as stored already, so that a removal during the write is noted.
func (s *Saver[K, V]) take(keys []K) (taken []pending[K, V]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range keys {
		if e, ok := s.unsaved[key]; ok {
			taken = append(taken, pending[K, V]{key, e, s.stored[key]})
			delete(s.unsaved, key)
			s.stored[key] = true
		}
	}
	return taken
}

// endWrite undoes take after a failure. Otherwise a store that keeps failing would
// be owed a deletion for every key ever held.
func (s *Saver[K, V]) endWrite(taken []pending[K, V], written bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range taken {
		latest, changed := s.unsaved[p.key]
		if !written && !changed {
			latest, s.unsaved[p.key] = p.entry, p.entry
		}
		if written && p.entry == nil || !written && !p.wasStored {
			delete(s.stored, p.key)
			if latest == nil {
				delete(s.unsaved, p.key)
			}
		}
	}
}

// encode gives no value for one that cannot be encoded, so that an older record is
// deleted and does not come back. It gives no name if the key cannot be encoded.
func (s *Saver[K, V]) encode(key K, e *table.Entry[K, V]) (name string, value []byte, err error) {
	err = callback.Contain("encoding an entry", func() (err error) {
		if name, err = record.Name(key); err == nil && e != nil {
			// The wall time is worked out now, in case the clock was wrong at the load.
			value, err = record.Encode(key, e.Value, time.Now().Add(e.LoadedAt-s.Now()))
		}
		return err
	})
	return name, value, err
}

// Close makes the last save, and waits a bounded time for each write. It returns its
// faults and tells OnFault nothing, as that could call Close again.
func (s *Saver[K, V]) Close() error {
	if s == nil {
		return nil
	}
	if close(s.stop); !s.writer.Wait() {
		return s.failed(errSlowStore)
	}
	return errors.Join(s.save(nil, callback.Grace))
}
