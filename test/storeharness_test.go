package test

import (
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

// hookedStore returns an empty store that runs the hook before each write.
func hookedStore(onWrite func() error) *sluicetest.Store {
	s := new(sluicetest.Store)
	s.OnWrite(onWrite)
	return s
}

// recordsOf returns the values by their space and key, joined by a blank.
func recordsOf(s *sluicetest.Store) map[string]string {
	records := map[string]string{}
	for _, r := range s.Records() {
		records[r.Space+" "+r.Key] = string(r.Value)
	}
	return records
}

// storeOf is the inverse of recordsOf, for spaces whose names have no blank.
func storeOf(t *testing.T, records map[string]string) *sluicetest.Store {
	s := new(sluicetest.Store)
	for name, value := range records {
		space, key, _ := strings.Cut(name, " ")
		require.NoError(t, s.Write([]sluice.Change{{Space: space, Key: key, Value: []byte(value)}}))
	}
	return s
}

// A countingStore notes the number of changes in each write that succeeds.
type countingStore struct {
	*sluicetest.Store
	mu    sync.Mutex
	sizes []int
}

func counted(s *sluicetest.Store) *countingStore { return &countingStore{Store: s} }

func (s *countingStore) Write(changes []sluice.Change) error {
	if err := s.Store.Write(changes); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sizes = append(s.sizes, len(changes))
	return nil
}

func (s *countingStore) writes() []int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.sizes)
}
