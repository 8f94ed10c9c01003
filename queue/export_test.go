package queue

import "github.com/sluice/sluice"

// sluicetest imports this package, so only the external tests can import it. These cross between the two.

// NewMemoryStore is for the external tests.
var NewMemoryStore = newMemoryStore

// A HookedStore is a *sluicetest.Store.
type HookedStore interface {
	sluice.Store
	OnScan(func() error)
	OnWrite(func() error)
}

// NewHookedStore is set by the external tests.
var NewHookedStore func() HookedStore
