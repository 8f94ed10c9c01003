package sluicehttp_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicehttp"
)

func TestWithAutoTheReplyIsTheArrivalOfItsHeaders(t *testing.T) {
	readsBody := sluicehttp.Provider{Classify: func(r *sluicehttp.Reply) (sluice.Verdict, bool) {
		_, _ = io.Copy(io.Discard, r.Body())
		return r.Standard()
	}}
	for _, status := range []int{http.StatusOK, http.StatusBadGateway} {
		inBubble(t, http.StatusText(status), func(t *testing.T) {
			config := sluice.Config{Limits: []sluice.Limit{{Quota: 1, Per: time.Second}}, Utilization: sluice.Auto, Retry: sluice.RetryConfig{Attempts: 1}}
			r := newRig(t, config, sluicehttp.Config{Provider: readsBody}, func(visit) reply {
				time.Sleep(30 * time.Millisecond)
				return reply{status: status, stream: drip(400*time.Millisecond, "a", "b")}
			})
			r.get("/items")
			r.get("/items")
			assert.InDelta(t, 1030*time.Millisecond, r.seen()[1].at.Sub(r.seen()[0].at), float64(time.Millisecond))
		})
	}
}

func TestAClientsTimeoutOpensTheBreakerOnlyOnAProviderThatHangs(t *testing.T) {
	for timeout, opens := range map[time.Duration]bool{time.Millisecond: false, 2 * time.Second: true} {
		inBubble(t, timeout.String(), func(t *testing.T) {
			r := newRig(t, sluice.Config{}, sluicehttp.Config{}, func(v visit) reply {
				select {
				case <-v.Context().Done():
				case <-v.Cancel: // http.Client still closes it
				}
				return reply{err: context.Canceled}
			})
			client := http.Client{Transport: r.transport, Timeout: timeout}
			var err error
			for range 21 {
				_, err = client.Get(api) //nolint:bodyclose,noctx // there is none
			}
			require.Error(t, err)
			assert.Equal(t, opens, errors.Is(err, sluice.ErrBreakerOpen), err)
		})
	}
}

func TestABare429IsOutwaited(t *testing.T) {
	for _, hint := range []string{"Server: bare", "Retry-After: 0", "Retry-After: 1", "Retry-After: soon", "Retry-After: Thu, 01 Jan 1970 00:00:00 GMT"} {
		inBubble(t, hint, func(t *testing.T) {
			until := time.Now().Add(5 * time.Second)
			r := newRig(t, sluice.Config{}, sluicehttp.Config{}, func(v visit) reply {
				if v.at.Before(until) {
					return says(http.StatusTooManyRequests, "", hint)
				}
				return fine
			})
			assert.Equal(t, "fine", r.get("/items").body)
		})
	}
}
