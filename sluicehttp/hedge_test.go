package sluicehttp_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicehttp"
)

var hedging = sluice.Config{Hedge: &sluice.HedgeConfig{Delay: 100 * time.Millisecond}}

// slowFirst gives the first reply after a second, even if it has been cancelled.
func slowFirst(replies ...reply) func(visit) reply {
	return func(v visit) reply {
		if v.n == 1 {
			time.Sleep(time.Second)
		}
		return inTurn(replies...)(v)
	}
}

func TestASlowRequestIsHedged(t *testing.T) {
	first, second, broken := says(http.StatusOK, "first"), says(http.StatusOK, "second"), says(http.StatusBadGateway, "broken")
	for name, row := range map[string]struct {
		replies []reply
		want    string
		visits  int
	}{
		"the hedge wins":     {[]reply{first, second}, "second", 2},
		"with a stream":      {[]reply{first, {status: http.StatusOK}}, "drop by drop", 2},
		"with a 404":         {[]reply{first, says(http.StatusNotFound, "absent")}, "absent", 2},
		"the hedge fails":    {[]reply{first, broken}, "first", 2},
		"both fail":          {[]reply{broken, broken, second}, "second", 3},
		"every attempt does": {[]reply{broken}, "broken", 4},
	} {
		inBubble(t, name, func(t *testing.T) {
			if row.want == "drop by drop" {
				row.replies[1].stream = drip(time.Second, "drop", " by ", "drop")
			}
			r := newRig(t, hedging, sluicehttp.Config{}, slowFirst(row.replies...))
			assert.Equal(t, row.want, r.get("/items").body)
			time.Sleep(time.Minute)
			assert.Len(t, r.seen(), row.visits)
			assert.EqualValues(t, 1, r.guard.Stats().Hedges)
			assert.ErrorIs(t, r.seen()[0].Context().Err(), context.Canceled)
		})
	}
}

func TestTheLosersThrottleCountsThoughItsBodyIsCutOff(t *testing.T) {
	inBubble(t, "", func(t *testing.T) {
		throttle := reply{status: http.StatusTooManyRequests, header: header("Retry-After: 30"), stream: drip(950*time.Millisecond, "slow down")}
		r := newRig(t, hedging, sluicehttp.Config{}, slowFirst(fine, throttle))
		assert.Equal(t, "fine", r.get("/items").body)
		time.Sleep(time.Second)
		assert.Len(t, r.guard.Stats().Pauses, 1)
	})
}

func TestOnlyReadsAreHedged(t *testing.T) {
	query := sluicehttp.Config{Call: func(_ *sluicehttp.Request, c sluice.Call) sluice.Call { c.NonIdempotent = false; return c }}
	for _, row := range []struct {
		line, header string
		config       sluicehttp.Config
		visits       int
	}{
		{"POST /orders", jsonType, sluicehttp.Config{}, 1},
		{"POST /orders", "Idempotency-Key: 7", sluicehttp.Config{}, 1},
		{"PUT /orders/7", jsonType, sluicehttp.Config{}, 1},
		{"DELETE /orders/7", jsonType, sluicehttp.Config{}, 1},
		{"GET /socket", "Upgrade: websocket", sluicehttp.Config{}, 1},
		{"POST /search", jsonType, query, 2},
	} {
		inBubble(t, row.line, func(t *testing.T) {
			r := newRig(t, hedging, row.config, slowFirst(fine))
			r.send(row.line, "tea", row.header)
			time.Sleep(time.Minute)
			require.Len(t, r.seen(), row.visits)
			for _, v := range r.seen() {
				assert.Equal(t, "tea", v.body)
			}
		})
	}
}

func TestEachAttemptOfAHedgedRequestIsSignedAndHoldsItsOwnSlot(t *testing.T) {
	inBubble(t, "", func(t *testing.T) {
		config := hedging
		config.Keys, config.Limits = []sluice.Key{{Name: "a"}, {Name: "b"}}, []sluice.Limit{{Quota: 2, Kind: sluice.Concurrent}}
		r := newRig(t, config, sluicehttp.Config{Sign: func(r *sluicehttp.Request) error { return r.SetParam("key", sluice.KeyName(r.Context())) }},
			func(v visit) reply {
				return slowFirst(reply{status: http.StatusOK, stream: drip(time.Minute, fmt.Sprint(v.n))})(v)
			})
		resp, err := r.transport.RoundTrip(request("GET /events", ""))
		require.NoError(t, err)
		time.Sleep(10 * time.Second)
		assert.Equal(t, 1, r.guard.Stats().Limits[0].Open)
		assert.NotEqual(t, r.seen()[0].URL.RawQuery, r.seen()[1].URL.RawQuery)
		require.NoError(t, resp.Body.Close())
		assert.Zero(t, r.guard.Stats().Limits[0].Open)
	})
}
