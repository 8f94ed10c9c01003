package main

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/sluicetest"
)

func get(pod http.Handler, path string) (status int) {
	w := httptest.NewRecorder()
	pod.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	return w.Code
}

func TestAFourthPodWaitsUntilTheOthersHaveMadeRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api, dns := standIn(), sluicetest.NewFleet(sluicetest.FleetConfig{Lag: 30 * time.Second})
		ctx, stop := context.WithCancel(t.Context())
		var traffic sync.WaitGroup
		defer traffic.Wait()
		defer stop()
		startPod := func() http.Handler {
			g, err := newGuard(dns.Join().Discover)
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, g.Close()) })
			return routes(g, api)
		}
		flood := func(pod http.Handler) {
			traffic.Go(func() {
				for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
					get(pod, "/orders")
				}
			})
		}

		pods := []http.Handler{startPod(), startPod(), startPod()}
		time.Sleep(35 * time.Second)
		for _, pod := range pods {
			assert.Equal(t, http.StatusOK, get(pod, "/ready"))
			flood(pod)
		}
		fourth := startPod()
		flood(fourth)
		time.Sleep(35 * time.Second)
		assert.Equal(t, http.StatusServiceUnavailable, get(fourth, "/ready"))
		time.Sleep(10 * time.Second)
		assert.Equal(t, http.StatusOK, get(fourth, "/ready"))
		assert.Equal(t, http.StatusOK, get(fourth, "/orders"))

		assert.Zero(t, api.Stats().Throttled)
		assert.Greater(t, api.Stats().Served, 45*20, "the pods should have been busy")
	})
}
