package main

import (
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/sluice/sluice/queue"
)

// confirmation is the only reply after which a leaver forgets its jobs. A bare 200 could
// come from any handler or proxy.
const confirmation = "the jobs are imported"

const transferTimeout = 5 * time.Minute

// importHandler takes in the jobs of a leaver that has the fleet's token.
func importHandler[T any](q *queue.Queue[T], token string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if token == "" || subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+token)) != 1 {
			http.Error(w, "the token is wrong", http.StatusUnauthorized)
			return
		}
		switch _, err := q.Import(r.Context(), r.Body); {
		case errors.Is(err, queue.ErrNotImported):
			http.Error(w, err.Error(), http.StatusConflict)
		case err != nil:
			http.Error(w, err.Error(), http.StatusInternalServerError)
		default:
			fmt.Fprint(w, confirmation)
		}
	}
}

// post sends a stream to a peer's importHandler.
func post(ctx context.Context, url, token string, stream io.Reader) error {
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, stream)
	if err != nil {
		return err
	}
	request.Close = true
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(response.Body, 1024))
	switch {
	case response.StatusCode == http.StatusConflict, response.StatusCode == http.StatusUnauthorized:
		return fmt.Errorf("%w: %s: %q", queue.ErrNotImported, response.Status, reply)
	case err != nil:
		return err
	case response.StatusCode != http.StatusOK || string(reply) != confirmation:
		return fmt.Errorf("the peer did not confirm: %s: %q", response.Status, reply)
	}
	return nil
}

const (
	triesForEachPeer = 3
	betweenTries     = 200 * time.Millisecond
)

// handOver gives the jobs to the first peer that takes them. It tries a peer that may have
// them already again before it moves on, because only that one can tell a repeat.
func handOver[T any](ctx context.Context, q *queue.Queue[T], peers []string, token string) (int, error) {
	failures := errors.New("no peer took the jobs")
	for _, url := range peers {
		for range triesForEachPeer {
			moved, err := q.HandOver(ctx, url, func(ctx context.Context, stream io.Reader) error {
				return post(ctx, url, token, stream)
			})
			if err == nil {
				return moved, nil
			}
			if failures = errors.Join(failures, err); errors.Is(err, queue.ErrNotImported) {
				break
			}
			select {
			case <-ctx.Done():
				return 0, failures
			case <-time.After(betweenTries):
			}
		}
	}
	return 0, failures
}
