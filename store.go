package sluice

import (
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/admit/ledger"
	"github.com/sluice/sluice/internal/cache/saver"
	"github.com/sluice/sluice/internal/cache/table"
)

// A Store keeps state on local disk across restarts: what limits have
// spent, cache entries, and queued jobs. Package boltstore provides one.
//
// It holds named spaces of records, each ordered bytewise by key. Keys are never
// empty and may be any bytes. Implementations must be safe for concurrent use.
// A Guard never closes its Store.
type Store interface {
	// Scan calls visit, in key order, for the records of space whose key is at
	// least from, until visit returns false. A space never written is empty.
	// The value is valid only during the visit, and visit must not use the Store.
	Scan(space, from string, visit func(key string, value []byte) bool) error
	// Write applies all the changes in order, or none of them. When it returns
	// nil they will survive a power cut.
	Write(changes []Change) error
}

// A Change puts one record in a [Store], or deletes it if Value is nil.
type Change struct {
	Space, Key string
	Value      []byte
}

// A space is one part of a Store, as the mechanisms use it.
type space struct {
	store Store
	name  string
}

func (s space) scan(from string, visit func(string, []byte) bool) error {
	return s.store.Scan(s.name, from, visit)
}

func (s space) write(keys []string, values [][]byte) error {
	changes := make([]Change, len(keys))
	for i, key := range keys {
		changes[i] = Change{Space: s.name, Key: key, Value: values[i]}
	}
	return s.store.Write(changes)
}

func ledgerIn(store Store, guard string) *ledger.Ledger {
	if store == nil {
		return nil
	}
	s := space{store, "limit/" + guard}
	return &ledger.Ledger{Scan: s.scan, Write: s.write}
}

// newSaver returns nil for a cache that is kept in memory only.
func (c *Cache[K, V]) newSaver() *saver.Saver[K, V] {
	g := c.guard
	if g.config.Store == nil || c.config.MemoryOnly {
		return nil
	}
	s := space{g.config.Store, fmt.Sprintf("cache/%q/%s", g.config.Name, c.name())}
	return saver.New[K, V](saver.Config{Name: c.name(), Scan: s.scan, Write: s.write, Now: c.now, OnFault: g.fault})
}

// revive is the cache's saver.Reviver. A value of unknown age comes back just stale.
func (c *Cache[K, V]) revive(key K, value V, age time.Duration, known bool) *table.Entry[K, V] {
	r := c.found(key, value, 0)
	if !known {
		age = c.table.Life(r.Entry)
	}
	if r.Entry.LoadedAt -= age; r.Drop || !c.table.Usable(r.Entry, c.now()) {
		return nil
	}
	c.loader.Set(r.Entry, true)
	return r.Entry
}
