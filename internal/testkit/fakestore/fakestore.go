// Package fakestore is a sluice.Store in memory that a test can break, inspect
// and copy as a crash would leave it.
package fakestore

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/sluice/sluice"
)

// Records holds values by their space and key, joined by a blank.
type Records = map[string]string

// A Store is safe for concurrent use.
type Store struct {
	mu              sync.Mutex
	records         Records
	writes          []int
	onScan, onWrite func() error
}

// New returns an empty store.
func New() *Store { return With(Records{}) }

// With returns a store that holds the records, and owns the map.
func With(records Records) *Store { return &Store{records: records} }

// OnScan runs hook before each later Scan, which its error fails. Nil removes it.
func (s *Store) OnScan(hook func() error) *Store { return s.set(&s.onScan, hook) }

// OnWrite is OnScan for Write.
func (s *Store) OnWrite(hook func() error) *Store { return s.set(&s.onWrite, hook) }

func (s *Store) set(field *func() error, hook func() error) *Store {
	s.mu.Lock()
	defer s.mu.Unlock()
	*field = hook
	return s
}

func (s *Store) run(field *func() error) error {
	s.mu.Lock()
	hook := *field
	s.mu.Unlock()
	if hook == nil {
		return nil
	}
	return hook()
}

// Records returns a copy of what the store holds.
func (s *Store) Records() Records {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.records)
}

// Writes returns the number of changes in each write that succeeded.
func (s *Store) Writes() []int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.writes)
}

// Crash returns the store as the next process would find it, were this one killed now.
func (s *Store) Crash() *Store { return With(s.Records()) }

// Scan implements sluice.Store.
func (s *Store) Scan(space, from string, visit func(key string, value []byte) bool) error {
	if err := s.run(&s.onScan); err != nil {
		return err
	}
	records := s.Records()
	for _, name := range slices.Sorted(maps.Keys(records)) {
		if key, ok := strings.CutPrefix(name, space+" "); ok && key >= from && !visit(key, []byte(records[name])) {
			break
		}
	}
	return nil
}

// Write implements sluice.Store.
func (s *Store) Write(changes []sluice.Change) error {
	if err := s.run(&s.onWrite); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writes = append(s.writes, len(changes))
	for _, c := range changes {
		if name := c.Space + " " + c.Key; c.Value == nil {
			delete(s.records, name)
		} else {
			s.records[name] = string(c.Value)
		}
	}
	return nil
}
