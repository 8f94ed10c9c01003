package queue

import (
	"fmt"
	"strings"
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

func TestOperatorsCanEmptyAFullDisk(t *testing.T) {
	path, child := crashtest.Child()
	if !child {
		out, err := crashtest.Run(t, tempPath(t))
		require.NoError(t, err, out)
		return
	}

	crashtest.LimitFiles(t, 1<<20)
	r := plainRig(t, openStore(t, path))
	accepted := 0
	for ; ; accepted++ {
		job := Job[string]{Payload: fmt.Sprintf("%03000d", accepted), Call: sluice.Call{Account: fmt.Sprint(accepted % 2), NonIdempotent: true}}
		if _, err := r.Enqueue(t.Context(), job); err != nil {
			break
		}
	}
	require.NoError(t, r.Pause("0"))
	canceled, err := r.CancelAccount(t.Context(), "1")
	require.NoError(t, err)
	assert.Equal(t, []int{accepted / 2, accepted - accepted/2}, []int{canceled, r.handTo("peer", plainRig(t, nil))})
	audit(t, r.Queue)
}

func TestFormat1RunsOnAFullDisk(t *testing.T) {
	path, child := crashtest.Child()
	if !child {
		out, err := crashtest.Run(t, tempPath(t))
		require.NoError(t, err, out)
		return
	}

	const jobs = 300
	old := newTestStore()
	r := plainRig(t, old)
	fill(t, r.Queue, jobs, func(i int) Job[string] { return jobOf(strings.Repeat("a", maxNameLen), fmt.Sprint(i)) })
	downgrade(t, r.Queue)
	store := openStore(t, path)
	for space := range old.spaces {
		var changes []sluice.Change
		for key, value := range recordsOf(t, old, space) {
			changes = append(changes, sluice.Change{Space: space, Key: key, Value: []byte(value)})
		}
		require.NoError(t, store.Write(changes))
	}
	crashtest.LimitFiles(t, 2<<20)

	r = newRig(t, sluice.Config{}, Config[string]{Store: store, Workers: 4})
	_, err := r.Account("")
	require.ErrorContains(t, err, "upgrade from format 1 is not complete")
	assert.Len(t, r.runAll(), jobs)
	audit(t, plainRig(t, store).Queue)
}
