package sluicetest

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/sluice/sluice"
)

// A Store is a [sluice.Store] in memory. It keeps its records and no history.
// The zero Store is empty and ready for use.
type Store struct {
	mu sync.Mutex
	// Each space is in key order. A write replaces the slice, so a scan needs no lock.
	spaces          map[string][]record
	onScan, onWrite func() error
}

type record struct{ key, value string }

func search(records []record, key string) (int, bool) {
	return slices.BinarySearchFunc(records, key, func(r record, key string) int { return strings.Compare(r.key, key) })
}

// OnScan runs hook before each later Scan, on the caller's goroutine. A hook that returns
// an error fails the Scan, and one that sleeps or blocks stalls it. Nil removes the hook.
// Inside synctest a stall must end with the test, as it does if it waits for t.Context().Done().
func (s *Store) OnScan(hook func() error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.onScan = hook
}

// OnWrite is [Store.OnScan] for Write. A Write that fails changes nothing.
func (s *Store) OnWrite(hook func() error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.onWrite = hook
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

// Crash returns the store as the next process would find it, were this one killed now.
// Stalled writes and later ones, such as those of [sluice.Guard.Close], reach only the
// old store. The new one has no hooks.
func (s *Store) Crash() *Store { return &Store{spaces: s.snapshot()} }

func (s *Store) snapshot() map[string][]record {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.spaces)
}

// Records returns what the store holds, in order of space and key, as the changes
// that would put it into another. It runs no hook.
func (s *Store) Records() (all []sluice.Change) {
	spaces := s.snapshot()
	for _, space := range slices.Sorted(maps.Keys(spaces)) {
		for _, r := range spaces[space] {
			all = append(all, sluice.Change{Space: space, Key: r.key, Value: []byte(r.value)})
		}
	}
	return all
}

// Scan implements [sluice.Store].
func (s *Store) Scan(space, from string, visit func(key string, value []byte) bool) error {
	if err := s.run(&s.onScan); err != nil {
		return err
	}
	records := s.snapshot()[space]
	first, _ := search(records, from)
	for _, r := range records[first:] {
		if !visit(r.key, []byte(r.value)) {
			break
		}
	}
	return nil
}

// Write implements [sluice.Store].
func (s *Store) Write(changes []sluice.Change) error {
	if err := s.run(&s.onWrite); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	changed := map[string][]record{}
	for i, c := range changes {
		if c.Key == "" {
			return fmt.Errorf("sluicetest: change %d has an empty Key", i)
		}
		records, copied := changed[c.Space]
		if !copied {
			records = slices.Clone(s.spaces[c.Space])
		}
		changed[c.Space] = apply(records, c)
	}
	if s.spaces == nil {
		s.spaces = map[string][]record{}
	}
	maps.Copy(s.spaces, changed)
	maps.DeleteFunc(s.spaces, func(_ string, records []record) bool { return len(records) == 0 })
	return nil
}

func apply(records []record, c sluice.Change) []record {
	switch i, found := search(records, c.Key); {
	case found && c.Value == nil:
		return slices.Delete(records, i, i+1)
	case found:
		records[i].value = string(c.Value)
	case c.Value != nil:
		return slices.Insert(records, i, record{c.Key, string(c.Value)})
	}
	return records
}
