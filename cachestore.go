package sluice

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/cache/record"
	"github.com/sluice/sluice/internal/cache/table"
)

const (
	saveAfter   = time.Second
	resaveAfter = 5 * time.Second
	saveAtOnce  = 2000 // records in one write
)

// A saver keeps a copy of a cache's values in the Store, a moment behind. A nil
// saver does nothing.
type saver[K comparable, V any] struct {
	cache    *Cache[K, V]
	store    Store
	space    string
	restored uint64
	dropped  atomic.Uint64

	mu sync.Mutex
	// unsaved holds nil for a deletion. It is bounded by the entries held plus
	// those stored, since a key that was never stored needs no deletion.
	unsaved map[K]*table.Entry[K, V]
	stored  map[K]bool

	turn chan struct{} // full during a save
	junk []Change      // records that restore found useless

	wake, urgent chan struct{}
	stop         chan struct{}
	writer       sync.WaitGroup
	startOnce    sync.Once
}

func newSaver[K comparable, V any](c *Cache[K, V]) *saver[K, V] {
	return &saver[K, V]{
		cache: c, store: c.guard.config.Store, space: fmt.Sprintf("cache/%q/%s", c.guard.config.Name, c.name()),
		unsaved: map[K]*table.Entry[K, V]{}, stored: map[K]bool{},
		wake: make(chan struct{}, 1), urgent: make(chan struct{}, 1), stop: make(chan struct{}),
		turn: make(chan struct{}, 1),
	}
}

// note is told of every change to the table.
func (s *saver[K, V]) note(key K, e *table.Entry[K, V]) {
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

// hurry saves at once, so that a crash is unlikely to undo an invalidation.
func (s *saver[K, V]) hurry() {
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

func (s *saver[K, V]) restore() error {
	if s == nil {
		return nil
	}
	var firstBad error
	err := s.store.Scan(s.space, "", func(name string, encoded []byte) bool {
		kept := false
		err := contain("restoring an entry", func() (err error) {
			kept, err = s.restoreOne(name, encoded)
			return err
		})
		if err != nil && s.dropped.Add(1) == 1 {
			firstBad = err
		}
		if !kept && !errors.Is(err, record.ErrNewer) {
			s.junk = append(s.junk, Change{Space: s.space, Key: name})
		}
		return true
	})
	if err != nil {
		return fmt.Errorf("sluice: restoring cache %q: %w", s.cache.name(), err)
	}
	if firstBad != nil {
		s.cache.guard.fault(fmt.Errorf("cache %q: %d saved entries were dropped, the first because: %w", s.cache.name(), s.dropped.Load(), firstBad))
	}
	return nil
}

func (s *saver[K, V]) restoreOne(name string, encoded []byte) (kept bool, _ error) {
	c := s.cache
	saved, err := record.Decode[K, V](name, encoded)
	if err != nil {
		return false, err
	}
	r := c.found(saved.Key, saved.Value, 0)
	age, known := saved.Age(time.Now())
	if !known {
		age = c.table.Life(r.Entry)
	}
	r.Entry.LoadedAt -= age
	if r.Drop || !c.table.Usable(r.Entry, c.now()) {
		return false, nil
	}
	s.stored[saved.Key] = true
	c.loader.Set(r.Entry, true)
	if s.unsaved[saved.Key] == r.Entry {
		delete(s.unsaved, saved.Key)
		s.restored++
	}
	return true, nil
}

func (s *saver[K, V]) start() {
	if s != nil {
		s.startOnce.Do(func() { s.writer.Go(s.keepSaving) })
	}
}

func (s *saver[K, V]) keepSaving() {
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
		s.turn <- struct{}{}
		dropped, err := s.save(s.stop)
		s.cache.guard.fault(dropped)
		if err != nil {
			delay, urgent = resaveAfter, nil
			signal(s.wake)
			s.cache.guard.fault(err)
		}
	}
}

// save writes the changes noted so far, unless it is stopped, and ends the
// caller's turn. What the Store does not take stays noted. Dropped is about the
// first entry that could not be encoded.
func (s *saver[K, V]) save(stop <-chan struct{}) (dropped, _ error) {
	defer func() { <-s.turn }()
	s.mu.Lock()
	keys := slices.Collect(maps.Keys(s.unsaved))
	s.mu.Unlock()
	for len(keys) > 0 || len(s.junk) > 0 {
		select {
		case <-stop:
			return dropped, nil
		default:
		}
		n := min(len(keys), saveAtOnce)
		if err := s.write(keys[:n], &dropped); err != nil {
			return dropped, fmt.Errorf("sluice: saving cache %q: %w", s.cache.name(), err)
		}
		keys, s.junk = keys[n:], nil
	}
	return dropped, nil
}

// A pending change is one that is being written.
type pending[K comparable, V any] struct {
	key       K
	entry     *table.Entry[K, V]
	wasStored bool
}

func (s *saver[K, V]) write(keys []K, firstBad *error) error {
	taken, written := s.take(keys), false
	defer func() { s.settle(taken, written) }()
	changes := slices.Clone(s.junk)
	for _, p := range taken {
		change, err := s.change(p.key, p.entry)
		if err != nil && p.entry != nil {
			s.dropped.Add(1)
			if *firstBad == nil {
				*firstBad = fmt.Errorf("cache %q: an entry was not saved: %w", s.cache.name(), err)
			}
		}
		if change.Key != "" {
			changes = append(changes, change)
		}
	}
	var err error
	if len(changes) > 0 {
		err = contain("Store.Write", func() error { return s.store.Write(changes) })
	}
	written = err == nil
	return err
}

// take counts the keys as stored already, so that a removal during the write is noted.
func (s *saver[K, V]) take(keys []K) (taken []pending[K, V]) {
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

// settle undoes take after a failure. Otherwise a Store that keeps failing would
// be owed a deletion for every key ever held.
func (s *saver[K, V]) settle(taken []pending[K, V], written bool) {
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

// change deletes the record of a value that cannot be encoded, so that an older
// one does not come back. It has no Key if the key cannot be encoded.
func (s *saver[K, V]) change(key K, e *table.Entry[K, V]) (Change, error) {
	change := Change{Space: s.space}
	err := contain("encoding an entry", func() (err error) {
		if change.Key, err = record.Name(key); err == nil && e != nil {
			// The wall time is worked out now, in case the clock was wrong at the load.
			change.Value, err = record.Encode(key, e.Value, time.Now().Add(e.LoadedAt-s.cache.now()))
		}
		return err
	})
	return change, err
}

// close makes the last save itself, since the writer may be the one calling
// Close, from OnEvent. It tells OnEvent nothing, as that could call Close again.
func (s *saver[K, V]) close() error {
	if s == nil {
		return nil
	}
	s.start()
	close(s.stop)
	timer := time.NewTimer(callbackGrace)
	defer timer.Stop()
	select {
	case s.turn <- struct{}{}:
	case <-timer.C:
		return fmt.Errorf("sluice: saving cache %q: the store is slow to write", s.cache.name())
	}
	defer awaitCallbacks(&s.writer)
	return errors.Join(s.save(nil))
}
