package main

import (
	"encoding/json"
	"flag"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/sluicetest"
	"github.com/sluice/sluice/status"
)

var realRounds = flag.Int("rounds", 0, "run the demo this many times on the real clock, over loopback")

func TestThePageNamesTheFlood(t *testing.T) {
	api := newProvider()
	if *realRounds == 0 {
		synctest.Test(t, func(t *testing.T) { watchFloods(t, api, api.Call, 3) })
		return
	}
	server := listen(api)
	defer server.Close()
	watchFloods(t, api, server.send, *realRounds)
}

func watchFloods(t *testing.T, api *sluicetest.Provider, send sender, rounds int) {
	c, err := newGuardedClient(send)
	require.NoError(t, err)
	defer c.guard.Close()
	looks, right := 0, 0
	for range rounds {
		var watcher sync.WaitGroup
		watcher.Go(func() {
			const every = 50 * time.Millisecond
			time.Sleep(time.Duration(timeline[0].seconds)*time.Second + every/2)
			for began := time.Now(); time.Since(began) < time.Duration(timeline[1].seconds)*time.Second-every/2; time.Sleep(every) {
				reply := httptest.NewRecorder()
				status.Handler(c.guard).ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/?format=json", nil))
				var page struct {
					Findings []struct{ Limit, Endpoint, Remedy, Problem string }
				}
				assert.NoError(t, json.NewDecoder(reply.Body).Decode(&page))
				named := ""
				for _, f := range page.Findings {
					if f.Limit != "" { // the last round's outage may be there too
						named += f.Limit + " " + f.Endpoint + " " + f.Remedy
					}
				}
				if looks++; named == "app sync slow_down" {
					right++
				} else {
					t.Logf("%v into the flood: %+v", time.Since(began), page.Findings)
				}
			}
		})
		run(io.Discard, api, c)
		watcher.Wait()
	}
	t.Logf("right in %d of %d looks", right, looks)
	assert.GreaterOrEqual(t, 100*right, 95*looks)
}
