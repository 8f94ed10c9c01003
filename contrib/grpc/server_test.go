package sluicegrpc_test

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice"
	sluicegrpc "github.com/sluice/sluice/contrib/grpc"
)

func serveLimited(t *testing.T, s *service, limit sluice.Limit, cfg sluicegrpc.Config) (string, *sluice.Guard) {
	t.Helper()
	g := newGuard(t, sluice.Config{Limits: []sluice.Limit{limit}, Utilization: 1})
	addr, _ := serve(t, s,
		grpc.UnaryInterceptor(sluicegrpc.UnaryServerInterceptor(g, cfg)),
		grpc.StreamInterceptor(sluicegrpc.StreamServerInterceptor(g, cfg)))
	return addr, g
}

func TestServerRefusesEachAccountOverItsLimit(t *testing.T) {
	bothKinds(t, func(t *testing.T, call caller) {
		s := script()
		addr, g := serveLimited(t, s, sluice.Limit{Name: "private", Quota: 1, Per: time.Minute, By: sluice.ByAccount}, sluicegrpc.Config{
			Call: func(ctx context.Context, _ any, call sluice.Call) sluice.Call {
				call.Account = metadata.ValueFromIncomingContext(ctx, "tenant")[0]
				return call
			},
		})
		client := dial(t, addr)
		as := func(tenant string) context.Context {
			return metadata.AppendToOutgoingContext(t.Context(), "tenant", tenant)
		}
		require.NoError(t, call(as("a"), client))
		require.NoError(t, call(as("b"), client))

		var trailer metadata.MD
		err := call(as("a"), client, grpc.Trailer(&trailer))
		require.EqualError(t, err, "rpc error: code = ResourceExhausted desc = sluice: limited")
		wait := retryInfo(t, err)
		assert.InDelta(t, time.Minute, wait, float64(10*time.Second))
		ms, err := strconv.Atoi(trailer.Get(pushbackKey)[0])
		require.NoError(t, err)
		assert.Equal(t, (wait + time.Millisecond - 1).Truncate(time.Millisecond), time.Duration(ms)*time.Millisecond)

		assert.Equal(t, codes.InvalidArgument, status.Code(call(as(strings.Repeat("x", 2000)), client)))
		require.NoError(t, g.Close())
		assert.Equal(t, codes.Unavailable, status.Code(call(as("c"), client)))
		assert.Len(t, s.arrived(), 2)
	})
}

func TestServerLimitsOnlyTheMethodsNamed(t *testing.T) {
	addr, _ := serveLimited(t, script(), sluice.Limit{Quota: 1, Per: time.Minute, Endpoints: []string{unaryMethod}}, sluicegrpc.Config{})
	client := dial(t, addr)
	require.NoError(t, unary(t.Context(), client))
	assert.Equal(t, codes.ResourceExhausted, status.Code(unary(t.Context(), client)))
	assert.NoError(t, streaming(t.Context(), client))
}

func TestServerQueuesCallsThatMayWait(t *testing.T) {
	bubble(t, func(t *testing.T) {
		addr, _ := serveLimited(t, script(), sluice.Limit{Quota: 1, Per: 100 * time.Millisecond}, always(sluice.Call{MaxWait: time.Minute}))
		client, began := dial(t, addr), time.Now()
		for range 3 {
			require.NoError(t, unary(t.Context(), client))
		}
		assert.GreaterOrEqual(t, time.Since(began), 200*time.Millisecond)
	})
}

func TestGRPCsOwnRetriesObeyTheServersPushback(t *testing.T) {
	bubble(t, func(t *testing.T) {
		addr, g := serveLimited(t, script(), sluice.Limit{Quota: 1, Per: 300 * time.Millisecond}, sluicegrpc.Config{})
		client := dial(t, addr, grpc.WithDefaultServiceConfig(`{"methodConfig": [{"name": [{}], "retryPolicy": {"maxAttempts": 2,
		"initialBackoff": "0.001s", "maxBackoff": "0.001s", "backoffMultiplier": 1, "retryableStatusCodes": ["RESOURCE_EXHAUSTED"]}}]}`))
		for range 3 {
			require.NoError(t, unary(t.Context(), client))
		}
		assert.Greater(t, g.Stats().Calls, uint64(3), "some calls were refused first")
	})
}

func TestGuardedClientIsNeverRefused(t *testing.T) {
	bubble(t, func(t *testing.T) {
		s, limit := script(), sluice.Limit{Quota: 20, Per: 500 * time.Millisecond, Burst: 20}
		addr, _ := serveLimited(t, s, limit, sluicegrpc.Config{})
		limit.Burst = 1
		g := newGuard(t, sluice.Config{Limits: []sluice.Limit{limit}, Utilization: 0.5})
		client := dial(t, addr, guardedBy(g, sluicegrpc.Config{})...)
		var callers sync.WaitGroup
		for range 40 {
			callers.Go(func() { assert.NoError(t, unary(t.Context(), client)) })
		}
		callers.Wait()
		assert.Len(t, s.arrived(), 40)
		assert.Zero(t, g.Stats().Throttles)
	})
}

func TestServerHoldsASlotUntilTheHandlerReturns(t *testing.T) {
	bothKinds(t, func(t *testing.T, call caller) {
		slow := func(context.Context) error { time.Sleep(time.Minute); return nil }
		addr, _ := serveLimited(t, script(slow), sluice.Limit{Quota: 1, Kind: sluice.Concurrent}, sluicegrpc.Config{})
		client := dial(t, addr)
		go func() { assert.NoError(t, call(t.Context(), client)) }()
		time.Sleep(59 * time.Second)
		assert.Equal(t, codes.ResourceExhausted, status.Code(call(t.Context(), client)))
		time.Sleep(2 * time.Second)
		assert.NoError(t, call(t.Context(), client))
	})
}
