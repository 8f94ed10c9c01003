package main

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/queue"
)

func TestReplacingEveryInstanceLosesNoJob(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out, 24))
	assert.Contains(t, out.String(), "120 jobs accepted: 0 lost, 0 repeated, 0 out of order")
}

// started returns an instance with jobs that are not due.
func started(t *testing.T, token string, jobs int) *instance {
	in, err := startInstance(token, func(context.Context, step) error { return nil })
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, in.destroy()) })
	for range jobs {
		_, err := in.steps.Enqueue(t.Context(), queue.Job[step]{NotBefore: time.Now().Add(time.Hour)})
		require.NoError(t, err)
	}
	return in
}

func TestPeerWantsTheToken(t *testing.T) {
	for _, tokens := range [][2]string{{"guess", "secret"}, {"", "secret"}, {"", ""}} {
		leaver, peer := started(t, tokens[0], 1), started(t, tokens[1], 0)
		_, err := leaver.leave(t.Context(), []string{peer.url})
		assert.ErrorContains(t, err, "401")
		assert.Equal(t, []int{1, 0}, []int{leaver.steps.Stats().Delayed, peer.steps.Stats().Delayed})
	}
}

func TestLeaverWantsAConfirmation(t *testing.T) {
	catchAll := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	defer catchAll.Close()
	leaver, peer := started(t, "secret", 2), started(t, "secret", 0)
	moved, err := leaver.leave(t.Context(), []string{catchAll.URL, peer.url})
	require.NoError(t, err)
	assert.Equal(t, []int{2, 2}, []int{moved, peer.steps.Stats().Delayed})
}

func TestLostReplyIsRepeatedToTheSamePeer(t *testing.T) {
	leaver, peer, other := started(t, "secret", 2), started(t, "secret", 0), started(t, "secret", 0)
	var requests atomic.Int64
	flaky := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1) == 1 {
			importHandler(peer.steps, "secret")(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		}
		importHandler(peer.steps, "secret")(w, r)
	}))
	defer flaky.Close()
	_, err := leaver.leave(t.Context(), []string{flaky.URL, other.url})
	require.NoError(t, err)
	assert.Equal(t, []int{0, 2, 0}, []int{leaver.steps.Stats().Delayed, peer.steps.Stats().Delayed, other.steps.Stats().Delayed})
}
