package queue

// NewMemoryStore is for the tests that use sluicetest, which imports this package.
var NewMemoryStore = newMemoryStore
