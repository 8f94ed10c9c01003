package sluicegrpc_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice"
	sluicegrpc "github.com/sluice/sluice/contrib/grpc"
)

func hedgingGuard(t *testing.T) *sluice.Guard {
	return newGuard(t, sluice.Config{Hedge: &sluice.HedgeConfig{Delay: 200 * time.Millisecond}})
}

func TestASlowUnaryCallIsHedged(t *testing.T) {
	bubble(t, func(t *testing.T) {
		g := hedgingGuard(t)
		s := script(hang, func(ctx context.Context) error {
			_ = grpc.SetHeader(ctx, metadata.Pairs("from", "hedge"))
			return grpc.SetTrailer(ctx, metadata.Pairs("cost", "1"))
		})
		var header, trailer metadata.MD
		var server peer.Peer
		reply, err := connect(t, s, g, idempotent).UnaryCall(t.Context(), &testpb.SimpleRequest{Payload: &testpb.Payload{Body: []byte("tea")}},
			grpc.Header(&header), grpc.Trailer(&trailer), grpc.Peer(&server))
		require.NoError(t, err)
		assert.Equal(t, "tea", string(reply.GetPayload().GetBody()))
		assert.Equal(t, []string{"hedge", "1"}, append(header.Get("from"), trailer.Get("cost")...))
		assert.NotNil(t, server.Addr)
		require.Eventually(t, func() bool { return g.Stats().InFlight == 0 }, 10*time.Second, time.Millisecond, "the loser is cancelled")
		assert.EqualValues(t, 1, g.Stats().HedgeWins)
		assert.Empty(t, g.Stats().Breakers)
	})
}

func TestAHedgedCallKeepsTheServersStatus(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var trailer metadata.MD
		err := unary(t.Context(), connect(t, script(hang, fail(codes.NotFound, "7")), hedgingGuard(t), idempotent), grpc.Trailer(&trailer))
		assert.Equal(t, codes.NotFound, status.Code(err))
		assert.Equal(t, []string{"7"}, trailer.Get(pushbackKey))
	})
}

func TestWritesAndStreamsAreNotHedged(t *testing.T) {
	bubble(t, func(t *testing.T) {
		slow := func(context.Context) error { time.Sleep(300 * time.Millisecond); return nil }
		g := hedgingGuard(t)
		require.NoError(t, unary(t.Context(), connect(t, script(slow), g, sluicegrpc.Config{})))
		require.NoError(t, streaming(t.Context(), connect(t, script(slow), g, idempotent)))
		assert.Zero(t, g.Stats().Hedges)
	})
}
