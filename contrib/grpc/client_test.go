package sluicegrpc_test

import (
	"context"
	"errors"
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/sluice/sluice"
	sluicegrpc "github.com/sluice/sluice/contrib/grpc"
)

func TestRetryWaitsAsLongAsTheServerAsks(t *testing.T) {
	const wait = 200 * time.Millisecond
	for name, first := range map[string]answer{
		"pushback":                fail(codes.ResourceExhausted, "200"),
		"RetryInfo":               failWithRetryInfo(codes.ResourceExhausted, wait),
		"pushback over RetryInfo": failWithRetryInfo(codes.ResourceExhausted, time.Hour, "200"),
		"unavailable":             fail(codes.Unavailable, "200"),
		"internal":                failWithRetryInfo(codes.Internal, wait),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := script(first)
			require.NoError(t, unary(t.Context(), connect(t, s, newGuard(t, sluice.Config{}), sluicegrpc.Config{})))
			at := s.arrived()
			require.Len(t, at, 2)
			assert.GreaterOrEqual(t, at[1].Sub(at[0]), wait)
			t.Logf("asked for %v, retried after %v", wait, at[1].Sub(at[0]))
		})
	}
}

func TestWhatIsNotRetried(t *testing.T) {
	for _, tc := range []struct {
		code     codes.Code
		pushback []string
		reason   sluice.Reason
	}{
		{codes.ResourceExhausted, []string{"-1"}, sluice.ReasonThrottled},
		{codes.ResourceExhausted, []string{"soon"}, sluice.ReasonThrottled},
		{codes.ResourceExhausted, []string{"1", "2"}, sluice.ReasonThrottled},
		{codes.ResourceExhausted, []string{"99999999999999999999999"}, sluice.ReasonThrottled},
		{codes.Unavailable, []string{"-1"}, sluice.ReasonFailed},
		{codes.Internal, nil, sluice.ReasonFailed},
		{codes.Unknown, nil, sluice.ReasonFailed},
		{codes.Unauthenticated, nil, sluice.ReasonUnauthorized},
		{codes.NotFound, nil, sluice.ReasonNotFound},
		{codes.PermissionDenied, []string{"1"}, sluice.ReasonPermanent},
		{codes.InvalidArgument, nil, sluice.ReasonPermanent},
	} {
		s := script(fail(tc.code, tc.pushback...))
		err := unary(t.Context(), connect(t, s, newGuard(t, sluice.Config{}), idempotent))
		requireRefusal(t, err, tc.code, tc.reason)
		assert.Len(t, s.arrived(), 1, "%v", tc)
		assert.Equal(t, "from the server", status.Convert(err).Message())
	}
}

func TestCallerKeepsTheServersDetailsAndTrailer(t *testing.T) {
	client := connect(t, script(failWithRetryInfo(codes.ResourceExhausted, time.Hour, "1800000")), newGuard(t, sluice.Config{}), sluicegrpc.Config{})
	var trailer metadata.MD
	err := unary(t.Context(), client, grpc.Trailer(&trailer))
	assert.InDelta(t, 30*time.Minute, requireRefusal(t, err, codes.ResourceExhausted, sluice.ReasonThrottled).RetryAfter, float64(time.Minute))
	assert.Equal(t, time.Hour, retryInfo(t, err))
	assert.Equal(t, []string{"1800000"}, trailer.Get(pushbackKey))
	assert.EqualError(t, err, "rpc error: code = ResourceExhausted desc = from the server")
}

func TestPushbackPausesLaterCalls(t *testing.T) {
	bothKinds(t, func(t *testing.T, call caller) {
		s := script(fail(codes.ResourceExhausted, "200"))
		client := connect(t, s, newGuard(t, sluice.Config{}), always(sluice.Call{Attempts: 1}))
		require.Equal(t, codes.ResourceExhausted, status.Code(call(t.Context(), client)))
		require.NoError(t, call(t.Context(), client))
		at := s.arrived()
		assert.GreaterOrEqual(t, at[1].Sub(at[0]), 200*time.Millisecond)
	})
}

func TestUnavailableIsRetriedOnlyWhenSafe(t *testing.T) {
	for name, tc := range map[string]struct {
		cfg   sluicegrpc.Config
		calls int
	}{"undeclared": {sluicegrpc.Config{}, 1}, "idempotent": {idempotent, 2}} {
		s := script(fail(codes.Unavailable))
		err := unary(t.Context(), connect(t, s, newGuard(t, sluice.Config{}), tc.cfg))
		assert.Len(t, s.arrived(), tc.calls, name)
		assert.Equal(t, tc.calls == 2, err == nil, name)
	}
}

func init() {
	method := func(name string, level descriptorpb.MethodOptions_IdempotencyLevel) *descriptorpb.MethodDescriptorProto {
		return &descriptorpb.MethodDescriptorProto{
			Name: &name, InputType: proto.String(".grpc.testing.Empty"), OutputType: proto.String(".grpc.testing.Empty"),
			Options: &descriptorpb.MethodOptions{IdempotencyLevel: &level},
		}
	}
	file, err := protodesc.NewFile(&descriptorpb.FileDescriptorProto{
		Name: proto.String("shop.proto"), Package: proto.String("shop"), Dependency: []string{"grpc/testing/empty.proto"},
		Service: []*descriptorpb.ServiceDescriptorProto{{Name: proto.String("Orders"), Method: []*descriptorpb.MethodDescriptorProto{
			method("Get", descriptorpb.MethodOptions_NO_SIDE_EFFECTS),
			method("Cancel", descriptorpb.MethodOptions_IDEMPOTENT),
			method("Create", descriptorpb.MethodOptions_IDEMPOTENCY_UNKNOWN),
		}}},
	}, protoregistry.GlobalFiles)
	if err = errors.Join(err, protoregistry.GlobalFiles.RegisterFile(file)); err != nil {
		panic(err)
	}
}

func TestIdempotencyIsReadFromTheProto(t *testing.T) {
	for method, want := range map[string]int{"/shop.Orders/Get": 2, "/shop.Orders/Cancel": 2, "/shop.Orders/Create": 1, "/shop.Orders": 1, "/no/such": 1} {
		intercept := sluicegrpc.UnaryClientInterceptor(newGuard(t, sluice.Config{Retry: sluice.RetryConfig{Attempts: 2}}), sluicegrpc.Config{})
		err := intercept(t.Context(), method, nil, nil, nil, func(_ context.Context, _ string, _, _ any, _ *grpc.ClientConn, opts ...grpc.CallOption) error {
			for _, opt := range opts {
				if p, ok := opt.(grpc.PeerCallOption); ok {
					p.PeerAddr.Addr = new(net.TCPAddr)
				}
			}
			return status.Error(codes.Unavailable, "")
		})
		assert.Equal(t, want, requireRefusal(t, err, codes.Unavailable, sluice.ReasonFailed).Attempts, method)
	}
}

func TestCallThatNeverLeftIsRetried(t *testing.T) {
	bothKinds(t, func(t *testing.T, call caller) {
		addr, stop := serve(t, script())
		stop()
		g := newGuard(t, sluice.Config{Retry: sluice.RetryConfig{Attempts: 3}})
		err := call(t.Context(), dial(t, addr, guardedBy(g, always(sluice.Call{NonIdempotent: true}))...))
		assert.Equal(t, 3, requireRefusal(t, err, codes.Unavailable, sluice.ReasonFailed).Attempts)
	})
}

func TestOversizedMessageIsNoThrottle(t *testing.T) {
	g := newGuard(t, sluice.Config{})
	client := connect(t, script(), g, idempotent)
	for _, limit := range []grpc.CallOption{grpc.MaxCallSendMsgSize(10), grpc.MaxCallRecvMsgSize(10)} {
		requireRefusal(t, unary(t.Context(), client, limit), codes.ResourceExhausted, sluice.ReasonPermanent)
	}
	assert.Zero(t, g.Stats().Throttles)
}

func TestOwnRefusalsAreStatusErrors(t *testing.T) {
	bothKinds(t, func(t *testing.T, call caller) {
		s, g := script(), newGuard(t, sluice.Config{Limits: []sluice.Limit{{Quota: 1, Per: time.Hour}}})
		client := connect(t, s, g, sluicegrpc.Config{})
		require.NoError(t, call(t.Context(), client))

		err := call(t.Context(), client)
		assert.Equal(t, requireRefusal(t, err, codes.ResourceExhausted, sluice.ReasonLimited).RetryAfter, retryInfo(t, err))
		assert.ErrorIs(t, err, sluice.ErrLimited)
		requireRefusal(t, call(t.Context(), connect(t, s, g, always(sluice.Call{Cost: -1}))), codes.InvalidArgument, sluice.ReasonInvalid)
		require.NoError(t, g.Close())
		requireRefusal(t, call(t.Context(), client), codes.Unavailable, sluice.ReasonClosed)
		assert.Len(t, s.arrived(), 1)
	})
}

func TestFailuresOpenTheBreaker(t *testing.T) {
	bothKinds(t, func(t *testing.T, call caller) {
		s := script(fail(codes.Internal), fail(codes.Unavailable))
		client := connect(t, s, newGuard(t, sluice.Config{Breaker: sluice.BreakerConfig{Failures: 2, Cooldown: time.Hour}}), sluicegrpc.Config{})
		assert.Equal(t, codes.Internal, status.Code(call(t.Context(), client)))
		assert.Equal(t, codes.Unavailable, status.Code(call(t.Context(), client)))
		requireRefusal(t, call(t.Context(), client), codes.Unavailable, sluice.ReasonBreakerOpen)
		assert.Len(t, s.arrived(), 2)
	})
}

func TestCallersContextGivesItsCodeAndNoVerdict(t *testing.T) {
	bothKinds(t, func(t *testing.T, call caller) {
		ctx, cancel := context.WithCancel(t.Context())
		s := script(func(served context.Context) error { cancel(); return hang(served) })
		g := newGuard(t, sluice.Config{Breaker: sluice.BreakerConfig{Failures: 1, Cooldown: time.Hour}})
		client := connect(t, s, g, idempotent)
		assert.Equal(t, codes.Canceled, status.Code(call(ctx, client)))
		require.Len(t, g.Stats().Errors, 1)
		assert.Equal(t, sluice.ReasonCanceled, g.Stats().Errors[0].Reason)

		ctx, stop := context.WithTimeout(t.Context(), -1)
		defer stop()
		requireRefusal(t, call(ctx, client), codes.DeadlineExceeded, sluice.ReasonCanceled)
		assert.NoError(t, call(t.Context(), client))
	})
}

func TestAttemptThatTimesOutIsRetried(t *testing.T) {
	bubble(t, func(t *testing.T) {
		s := script(hang)
		g := newGuard(t, sluice.Config{Retry: sluice.RetryConfig{Timeout: 500 * time.Millisecond}})
		require.NoError(t, unary(t.Context(), connect(t, s, g, idempotent)))
		assert.GreaterOrEqual(t, len(s.arrived()), 2)
	})
}

func TestQuietStreamOutlivesItsAttempt(t *testing.T) {
	bubble(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Keys: []sluice.Key{{Name: "main"}}, Retry: sluice.RetryConfig{Timeout: 500 * time.Millisecond}})
		var key string
		sign := grpc.WithChainStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, next grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
			key = sluice.KeyName(ctx)
			return next(ctx, desc, cc, method, opts...)
		})
		stream, err := connect(t, script(), g, sluicegrpc.Config{}, sign).FullDuplexCall(t.Context())
		require.NoError(t, err)
		require.Eventually(t, func() bool { return g.Stats().InFlight == 0 }, 10*time.Second, 10*time.Millisecond)

		for _, body := range []string{"one", "two"} {
			require.NoError(t, stream.Send(&testpb.StreamingOutputCallRequest{Payload: &testpb.Payload{Body: []byte(body)}}))
			reply, err := stream.Recv()
			require.NoError(t, err)
			assert.Equal(t, body, string(reply.GetPayload().GetBody()))
		}
		assert.Equal(t, "main", key)
		assert.Empty(t, g.Stats().Errors)
	})
}

func TestPanicWhileOpeningReachesTheCaller(t *testing.T) {
	g := newGuard(t, sluice.Config{})
	broken := grpc.WithChainStreamInterceptor(func(context.Context, *grpc.StreamDesc, *grpc.ClientConn, string, grpc.Streamer, ...grpc.CallOption) (grpc.ClientStream, error) {
		panic("boom")
	})
	client := connect(t, script(), g, sluicegrpc.Config{}, broken)
	assert.PanicsWithValue(t, "boom", func() { _ = streaming(t.Context(), client) })
	assert.Zero(t, g.Stats().InFlight)
}

func TestALaterGuardsRefusalIsNoThrottle(t *testing.T) {
	bothKinds(t, func(t *testing.T, call caller) {
		outer := newGuard(t, sluice.Config{Retry: sluice.RetryConfig{Attempts: 1}, Breaker: sluice.BreakerConfig{Failures: 1}})
		inner := newGuard(t, sluice.Config{Limits: []sluice.Limit{{Quota: 1, Kind: sluice.Monthly}}})
		require.NoError(t, inner.Wait(t.Context(), sluice.Call{}))
		client := connect(t, script(), outer, sluicegrpc.Config{}, guardedBy(inner, sluicegrpc.Config{})...)
		for range 3 {
			err := call(t.Context(), client)
			assert.Equal(t, codes.ResourceExhausted, status.Code(err))
			assert.ErrorIs(t, err, sluice.ErrExhausted)
		}
		assert.Zero(t, outer.Stats().Throttles)
		assert.Empty(t, outer.Stats().Breakers)
	})
}

func TestAStreamHoldsItsPermitUntilItEnds(t *testing.T) {
	bubble(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: []sluice.Limit{{Quota: 1, Kind: sluice.Concurrent}, {Quota: 1000, Kind: sluice.Daily, Unit: sluice.Points}}})
		client := connect(t, script(fail(codes.PermissionDenied)), g, always(sluice.Call{Units: sluice.Units{Points: 100}}))
		require.Error(t, streaming(t.Context(), client))

		for _, end := range []string{"read out", "cancelled"} {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			stream, err := client.FullDuplexCall(ctx)
			require.NoError(t, err)
			require.NoError(t, stream.Send(&testpb.StreamingOutputCallRequest{}))
			_, err = stream.Recv()
			require.NoError(t, err)
			s := g.Stats()
			require.Equal(t, []int{0, 1}, []int{s.InFlight, s.Limits[0].Open})

			sluice.Correct(stream.Context(), sluice.Units{Points: 7})
			if end == "cancelled" {
				cancel()
			} else {
				require.NoError(t, stream.CloseSend())
				_, err = stream.Recv()
				require.ErrorIs(t, err, io.EOF)
			}
		}
		require.NoError(t, unary(t.Context(), client))
		require.Equal(t, 7+7+100, g.Stats().Limits[1].Used)
	})
}

func TestWithAutoAStreamsReplyIsItsHeaders(t *testing.T) {
	bubble(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: []sluice.Limit{{Quota: 1, Per: 10 * time.Millisecond}}, Utilization: sluice.Auto})
		s := script(fail(codes.InvalidArgument), func(ctx context.Context) error { return errors.Join(grpc.SendHeader(ctx, nil), hang(ctx)) })
		client := connect(t, s, g, idempotent)
		require.Equal(t, codes.InvalidArgument, status.Code(streaming(t.Context(), client)), "a status with no headers still arrives")

		_, err := client.FullDuplexCall(t.Context())
		require.NoError(t, err)
		require.NoError(t, g.Wait(t.Context(), sluice.Call{}))
		assert.Equal(t, 1, g.Stats().InFlight, "the next call left while the stream was still silent")
	})
}

func TestAStreamThatBreaksIsNoSuccess(t *testing.T) {
	bubble(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Breaker: sluice.BreakerConfig{Failures: 3, Cooldown: time.Hour}})
		addr, _ := serve(t, script(), grpc.StreamInterceptor(func(_ any, ss grpc.ServerStream, _ *grpc.StreamServerInfo, _ grpc.StreamHandler) error {
			assert.NoError(t, ss.SendMsg(&testpb.StreamingOutputCallResponse{}))
			time.Sleep(time.Second)
			return status.Error(codes.Unavailable, "broken")
		}))
		call := sluice.Call{Endpoint: "watch"}
		client := dial(t, addr, guardedBy(g, always(call))...)
		for range 3 {
			stream, err := client.FullDuplexCall(t.Context())
			require.NoError(t, err)
			permit := g.Hold(context.WithoutCancel(stream.Context()), call)
			_, err = stream.Recv()
			require.NoError(t, err)
			_, err = stream.Recv()
			permit.Release(err)
		}
		requireRefusal(t, streaming(t.Context(), client), codes.Unavailable, sluice.ReasonBreakerOpen)
	})
}
