package sluicetest

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice"
)

type visitor = func(string, []byte) bool

// A brokenStore has one of its methods replaced.
type brokenStore struct {
	*Store
	scan  func(s *Store, space, from string, visit visitor) error
	write func(s *Store, changes []sluice.Change) error
	close func(s *Store) error
}

func (b brokenStore) Scan(space, from string, visit visitor) error {
	if b.scan != nil {
		return b.scan(b.Store, space, from, visit)
	}
	return b.Store.Scan(space, from, visit)
}

func (b brokenStore) Write(changes []sluice.Change) error {
	if b.write != nil {
		return b.write(b.Store, slices.Clone(changes))
	}
	return b.Store.Write(changes)
}

func (b brokenStore) Close() error {
	if b.close != nil {
		return b.close(b.Store)
	}
	return nil
}

func editing(edit func(*sluice.Change)) func(*Store, []sluice.Change) error {
	return func(s *Store, changes []sluice.Change) error {
		for i := range changes {
			edit(&changes[i])
		}
		return s.Write(changes)
	}
}

func TestTestStoreCatchesBrokenStores(t *testing.T) {
	for name, c := range map[string]struct {
		brokenStore
		want string
	}{
		"skips the first key": {brokenStore{scan: func(s *Store, space, from string, visit visitor) error {
			return s.Scan(space, from, func(key string, value []byte) bool { return key == from || visit(key, value) })
		}}, "keys of any bytes"},
		"takes from for a prefix": {brokenStore{scan: func(s *Store, space, from string, visit visitor) error {
			return s.Scan(space, from, func(key string, value []byte) bool { return strings.HasPrefix(key, from) && visit(key, value) })
		}}, "keys of any bytes"},
		"never stops": {brokenStore{scan: func(s *Store, space, from string, visit visitor) error {
			return s.Scan(space, from, func(key string, value []byte) bool { visit(key, value); return true })
		}}, "a scan that is stopped"},
		"reads one page": {brokenStore{scan: func(s *Store, space, from string, visit visitor) error {
			rows := 0
			return s.Scan(space, from, func(key string, value []byte) bool { rows++; return rows <= 1000 && visit(key, value) })
		}}, "a large write"},
		"joins space and key": {brokenStore{
			write: editing(func(c *sluice.Change) { c.Space, c.Key = "", c.Space+"/"+c.Key }),
			scan: func(s *Store, space, from string, visit visitor) error {
				return s.Scan("", space+"/"+from, func(name string, value []byte) bool {
					key, ours := strings.CutPrefix(name, space+"/")
					return ours && visit(key, value)
				})
			},
		}, "separate spaces"},
		"keeps only UTF-8": {brokenStore{write: editing(func(c *sluice.Change) { c.Key = strings.ToValidUTF8(c.Key, "?") })}, "keys of any bytes"},
		"deletes empty values": {brokenStore{write: editing(func(c *sluice.Change) {
			if len(c.Value) == 0 {
				c.Value = nil
			}
		})}, "values of any bytes"},
		"never deletes": {brokenStore{write: func(s *Store, changes []sluice.Change) error {
			return s.Write(slices.DeleteFunc(changes, func(c sluice.Change) bool { return c.Value == nil }))
		}}, "changes in order"},
		"writes backwards": {brokenStore{write: func(s *Store, changes []sluice.Change) error {
			slices.Reverse(changes)
			return s.Write(changes)
		}}, "changes in order"},
		"keeps half of a failed write": {brokenStore{write: func(s *Store, changes []sluice.Change) error {
			err := s.Write(changes)
			if err != nil {
				_ = s.Write(changes[:1])
			}
			return err
		}}, "a write that fails"},
		"shows half of a write": {brokenStore{write: func(s *Store, changes []sluice.Change) error {
			if len(changes) == 2 {
				_ = s.Write(changes[:1])
				time.Sleep(ms)
			}
			return s.Write(changes)
		}}, "saw part of a Write"},
		"forgets on closing": {brokenStore{close: func(s *Store) error { s.spaces = nil; return nil }}, "after reopening"},
		"fails to close":     {brokenStore{close: func(*Store) error { return errDisk }}, "closing the store: disk is full"},
		"fails to write":     {brokenStore{write: func(*Store, []sluice.Change) error { return errDisk }}, "Write: disk is full"},
	} {
		bubble(t, name, func(t *testing.T) {
			c.Store = new(Store)
			assert.ErrorContains(t, TestStore(func() (sluice.Store, error) { return c.brokenStore, nil }), c.want)
		})
	}
	assert.ErrorIs(t, TestStore(func() (sluice.Store, error) { return nil, errDisk }), errDisk)
	assert.ErrorContains(t, TestStore(func() (sluice.Store, error) { return nil, nil }), "got nil")
}
