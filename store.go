package sluice

import "github.com/sluice/sluice/internal/admit/ledger"

// A Store keeps state on local disk across restarts: what long limits have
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

func ledgerIn(store Store, guard string) *ledger.Ledger {
	if store == nil {
		return nil
	}
	space := "limit/" + guard
	return &ledger.Ledger{
		Scan: func(from string, visit func(string, []byte) bool) error { return store.Scan(space, from, visit) },
		Write: func(keys []string, values [][]byte) error {
			changes := make([]Change, len(keys))
			for i, key := range keys {
				changes[i] = Change{Space: space, Key: key, Value: values[i]}
			}
			return store.Write(changes)
		},
	}
}
