package queue

import (
	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/callback"
)

// A containedStore turns a panic or Goexit in the user's Store into a failure like
// any other. One call's write may hold the changes of many others.
type containedStore struct{ store sluice.Store }

func (s containedStore) Scan(space, from string, visit func(string, []byte) bool) error {
	return <-callback.Start("Store.Scan", func() error { return s.store.Scan(space, from, visit) })
}

func (s containedStore) Write(changes []sluice.Change) error {
	return <-callback.Start("Store.Write", func() error { return s.store.Write(changes) })
}
