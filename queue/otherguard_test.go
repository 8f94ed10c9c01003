package queue

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

// ping sends a request through p's guard, and ignores how it went.
func (p *shopify) ping(ctx context.Context, method string) {
	req, _ := http.NewRequestWithContext(ctx, method, "https://shop.example/ping", nil)
	if resp, err := p.client.Do(req); err == nil {
		resp.Body.Close()
	}
}

// runsUntilHandled returns how often the handler of one job ran. The job must not die.
func runsUntilHandled(t *testing.T, call sluice.Call, handle func(_ context.Context, run int) error) (runs int) {
	q, err := New(newGuard(t, sluice.Config{}), Config[int]{Logger: silent, Handle: func(ctx context.Context, _ int) error {
		runs++
		return handle(ctx, runs)
	}})
	require.NoError(t, err)
	_, err = q.Enqueue(t.Context(), Job[int]{Call: call})
	require.NoError(t, err)
	stop := start(t, q)
	pass(time.Hour)
	stop()
	assert.EqualValues(t, 1, q.Stats().Handled)
	return runs
}

func TestAnOptionalCallOnAnotherGuardFailsNoJobOrLoad(t *testing.T) {
	for _, method := range []string{http.MethodGet, http.MethodPost} {
		for _, status := range []int{http.StatusInternalServerError, http.StatusUnauthorized} {
			bubble(t, fmt.Sprint(method, status), func(t *testing.T) {
				other := newShopify(t, setup{}, func(int) (int, string) { return status, "" })
				assert.Equal(t, 1, runsUntilHandled(t, sluice.Call{}, func(ctx context.Context, _ int) error {
					other.ping(ctx, method)
					return nil
				}))

				loads := 0
				cache, err := sluice.NewCache(newGuard(t, sluice.Config{}), sluice.CacheConfig[int, int]{
					TTL: time.Hour, Load: func(ctx context.Context, _ int) (int, error) {
						other.ping(ctx, method)
						loads++
						return loads, nil
					},
				})
				require.NoError(t, err)
				got, err := cache.Get(t.Context(), 1)
				require.NoError(t, err)
				assert.Equal(t, 1, got.Value)
			})
		}
	}
}

func TestAThrottleOnAnotherGuardIsRetriedInPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		other := newShopify(t, setup{}, func(n int) (int, string) {
			if n == 1 {
				return http.StatusTooManyRequests, ""
			}
			return http.StatusOK, "{}"
		})
		assert.Equal(t, 1, runsUntilHandled(t, sluice.Call{}, func(ctx context.Context, _ int) error {
			other.ping(ctx, http.MethodPost)
			return nil
		}))
		assert.Equal(t, 2, other.sent)
	})
}

func TestA404OnAnotherGuardIsNotTheVerdictOnALaterError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		other := newShopify(t, setup{}, func(int) (int, string) { return http.StatusNotFound, "" })
		assert.Equal(t, 2, runsUntilHandled(t, sluice.Call{}, func(ctx context.Context, run int) error {
			if other.ping(ctx, http.MethodGet); run == 1 {
				return errBoom
			}
			return nil
		}))
	})
}

func TestALookupOnAnotherGuardRetriesInAJobThatCannot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		other, lookups := newGuard(t, sluice.Config{}), 0
		assert.Equal(t, 1, runsUntilHandled(t, sluice.Call{NonIdempotent: true}, func(ctx context.Context, _ int) error {
			_, err := sluice.Do(ctx, other, sluice.Call{}, func(context.Context) (int, error) {
				if lookups++; lookups == 1 {
					return 0, errBoom
				}
				return 1, nil
			})
			return err
		}))
	})
}
