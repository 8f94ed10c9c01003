package sluicehttp_test

import (
	"context"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicehttp"
)

var (
	hiddenThrottle = says(http.StatusOK, `{"errors":[{"extensions":{"code":"THROTTLED"}}]}`, "Retry-After: 2")
	oneAttempt     = sluice.Config{Retry: sluice.RetryConfig{Attempts: 1}}
	cachePOSTs     = sluicehttp.CacheConfig{
		Route: func(*sluicehttp.Request) sluicehttp.Policy {
			return sluicehttp.Policy{TTL: time.Hour, ReadByPOST: true}
		},
		Identity: func(*sluicehttp.Request) string { return "" },
	}
)

func TestCheckMarksAResponseFromAnyClient(t *testing.T) {
	shopify := sluicehttp.Shopify()
	for name, c := range map[string]struct {
		line    string
		reply   reply
		class   sluice.Class
		is      error
		unknown bool
	}{
		"throttle under a 200": {line: "POST /graphql.json", reply: hiddenThrottle, class: sluice.ClassThrottled, is: sluice.ErrLimited},
		"not found":            {line: "GET /a", reply: says(http.StatusNotFound, "no"), class: sluice.ClassNotFound, is: sluice.ErrNotFound},
		"unauthorized":         {line: "GET /a", reply: says(http.StatusUnauthorized, "no"), class: sluice.ClassUnauthorized, is: sluice.ErrUnauthorized},
		"bad request":          {line: "POST /a", reply: says(http.StatusBadRequest, "no"), class: sluice.ClassPermanent},
		"failed read":          {line: "GET /a", reply: says(http.StatusBadGateway, "no")},
		"failed write":         {line: "POST /a", reply: says(http.StatusBadGateway, "no"), unknown: true},
	} {
		for _, guarded := range []bool{false, true} {
			inBubble(t, name, func(t *testing.T) {
				r := newRig(t, oneAttempt, sluicehttp.Config{Provider: shopify}, inTurn(c.reply))
				client, req := &http.Client{Transport: r.server, Timeout: time.Minute}, request(c.line, "{}")
				if guarded {
					client.Transport = r.transport
				}
				resp, err := client.Do(req)
				require.NoError(t, err)
				defer resp.Body.Close()
				if !guarded {
					resp.Request = req // as http.Transport does
				}
				checked := shopify.Check(resp)
				if c.is != nil {
					require.ErrorIs(t, checked, c.is)
				}
				body, err := io.ReadAll(resp.Body)
				require.NoError(t, err)
				assert.Equal(t, c.reply.body, string(body))

				_, err = sluice.Do(t.Context(), newGuard(t, oneAttempt), sluice.Call{}, func(context.Context) (int, error) { return 0, checked })
				assert.Equal(t, c.class, refusal(t, err).Verdict.Class)
				assert.Equal(t, c.unknown, refusal(t, err).Verdict.UnknownOutcome)
			})
		}
	}
}

func TestCheckPassesASuccess(t *testing.T) {
	require.NoError(t, sluicehttp.Shopify().Check(&http.Response{StatusCode: http.StatusOK}))
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, oneAttempt, sluicehttp.Config{}, inTurn(says(http.StatusNotFound, ""), fine))
		failed, err := r.transport.RoundTrip(request("GET /a", ""))
		require.NoError(t, err)
		defer failed.Body.Close()
		resp, err := r.transport.RoundTrip(request("GET /b", "").WithContext(failed.Request.Context()))
		require.NoError(t, err)
		defer resp.Body.Close()
		assert.NoError(t, sluicehttp.Provider{}.Check(resp), "though its context is that of a failure")
	})
}

func TestAFailedResponseFailsTheAttemptAroundItUnlessChecked(t *testing.T) {
	shopify := sluicehttp.Shopify()
	for name, c := range map[string]struct {
		guard sluice.Config
		cache sluicehttp.CacheConfig
	}{"plain": {}, "cached": {cache: cachePOSTs}, "hedged": {guard: sluice.Config{Hedge: &sluice.HedgeConfig{}}}} {
		inBubble(t, name, func(t *testing.T) {
			c.guard.MaxInFlight, c.guard.Limits = 1, []sluice.Limit{{Quota: 100, Kind: sluice.Daily}}
			reads := func(_ *sluicehttp.Request, call sluice.Call) sluice.Call { call.NonIdempotent = false; return call }
			r := newRig(t, c.guard, sluicehttp.Config{Provider: shopify, Cache: c.cache, Call: reads}, inTurn(hiddenThrottle, hiddenThrottle, fine))
			query := func() *http.Request { return request("POST /graphql.json", "{}") }

			err := r.guard.Delegate(t.Context(), sluice.Call{Attempts: 1}, 0, func(ctx context.Context) error { return r.try(query().WithContext(ctx)).err })
			require.ErrorIs(t, err, sluice.ErrLimited)
			assert.Equal(t, 2*time.Second, refusal(t, err).RetryAfter)
			assert.Len(t, r.seen(), 1)

			require.NoError(t, r.guard.Delegate(t.Context(), sluice.Call{Attempts: 1}, 0, func(ctx context.Context) error {
				resp, err := r.transport.RoundTrip(query().WithContext(ctx))
				require.NoError(t, err)
				require.ErrorIs(t, shopify.Check(resp), sluice.ErrLimited)
				resp.Body.Close()
				return r.try(request("GET /fallback", "").WithContext(ctx)).err
			}))
			s := r.guard.Stats()
			assert.Equal(t, []int{3, 3, 2}, []int{len(r.seen()), s.Limits[0].Used, int(s.Throttles)})
		})
	}
}

func TestARequestThatSignMakesPaysItsOwnWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r *rig
		r = newRig(t, sluice.Config{Limits: []sluice.Limit{{Quota: 100, Kind: sluice.Daily}}}, sluicehttp.Config{Cache: cachePOSTs, Sign: func(req *sluicehttp.Request) error {
			if req.URL.Path == "/token" {
				return nil
			}
			return r.try(request("PUT /token", "").WithContext(req.Context())).err
		}}, inTurn(fine))
		r.get("/item")
		assert.Equal(t, 2, r.guard.Stats().Limits[0].Used)
	})
}
