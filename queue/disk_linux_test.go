package queue

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/crashtest"
)

func TestFullDisk(t *testing.T) {
	path, child := crashtest.Child()
	if !child {
		out, err := crashtest.Run(t, tempPath(t))
		require.NoError(t, err, out)
		return
	}

	crashtest.LimitFiles(t, 1<<20)
	store := openStore(t, path)
	r := newRig(t, sluice.Config{}, Config[string]{Store: store})
	var accepted []string
	for {
		payload := fmt.Sprintf("%03000d", len(accepted))
		id, err := r.Enqueue(t.Context(), Job[string]{Payload: payload})
		if err != nil {
			assert.Empty(t, id)
			assert.ErrorContains(t, err, path)
			assert.ErrorContains(t, err, "file too large")
			break
		}
		accepted = append(accepted, payload)
	}
	require.Greater(t, len(accepted), 50)
	assert.True(t, r.Stats().Failing)
	require.NoError(t, store.Close())

	// The disk is still full.
	r = newRig(t, sluice.Config{}, Config[string]{Store: openStore(t, path), Workers: 1})
	require.Equal(t, len(accepted), r.Stats().Ready)
	r.start()
	require.Eventually(t, func() bool { return int(r.Stats().Handled) == len(accepted) }, 30*time.Second, 10*time.Millisecond)
	assert.Equal(t, accepted, r.order())
	r.add(Job[string]{Payload: accepted[0]})
}
