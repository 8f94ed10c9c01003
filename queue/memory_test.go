package queue_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/queue"
	"github.com/sluice/sluice/sluicetest"
)

func TestTheMemoryStoreConforms(t *testing.T) {
	store := queue.NewMemoryStore()
	require.NoError(t, sluicetest.TestStore(func() (sluice.Store, error) { return store, nil }))
}
