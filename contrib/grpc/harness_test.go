package sluicegrpc_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice"
	sluicegrpc "github.com/sluice/sluice/contrib/grpc"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	pushbackKey = "grpc-retry-pushback-ms"
	unaryMethod = testpb.TestService_UnaryCall_FullMethodName
)

// An answer is how the server treats one call.
type answer func(context.Context) error

func fail(code codes.Code, pushback ...string) answer {
	return func(ctx context.Context) error {
		if err := grpc.SetTrailer(ctx, metadata.MD{pushbackKey: pushback}); err != nil {
			return err
		}
		return status.Error(code, "from the server")
	}
}

func failWithRetryInfo(code codes.Code, wait time.Duration, pushback ...string) answer {
	return func(ctx context.Context) error {
		st, err := status.Convert(fail(code, pushback...)(ctx)).WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(wait)})
		if err != nil {
			return err
		}
		return st.Err()
	}
}

func hang(ctx context.Context) error { <-ctx.Done(); return status.FromContextError(ctx.Err()).Err() }

// service gives its answers in turn, and then succeeds.
type service struct {
	testpb.UnimplementedTestServiceServer
	answers []answer

	mu       sync.Mutex
	arrivals []time.Time
}

func script(answers ...answer) *service { return &service{answers: answers} }

func (s *service) arrive(ctx context.Context) error {
	s.mu.Lock()
	turn := len(s.arrivals)
	s.arrivals = append(s.arrivals, time.Now())
	s.mu.Unlock()
	if turn < len(s.answers) {
		return s.answers[turn](ctx)
	}
	return nil
}

func (s *service) arrived() []time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.arrivals)
}

func (s *service) UnaryCall(ctx context.Context, req *testpb.SimpleRequest) (*testpb.SimpleResponse, error) {
	return &testpb.SimpleResponse{Payload: req.GetPayload()}, s.arrive(ctx)
}

// FullDuplexCall echoes.
func (s *service) FullDuplexCall(stream testpb.TestService_FullDuplexCallServer) error {
	for err := s.arrive(stream.Context()); ; {
		if err != nil {
			return err
		}
		req, recvErr := stream.Recv()
		if errors.Is(recvErr, io.EOF) {
			return nil
		}
		err = errors.Join(recvErr, stream.Send(&testpb.StreamingOutputCallResponse{Payload: req.GetPayload()}))
	}
}

// inMemory has a key for each test that runs in a bubble, and the listener of each of their addresses.
var inMemory sync.Map

// bubble runs test on a simulated clock, and so with connections in memory in place of loopback.
func bubble(t *testing.T, test func(*testing.T)) {
	synctest.Test(t, func(t *testing.T) {
		inMemory.Store(t, nil)
		test(t)
	})
}

func listen(t *testing.T) (_ net.Listener, addr string) {
	if _, ok := inMemory.Load(t); ok {
		listener := bufconn.Listen(1 << 16)
		addr = fmt.Sprintf("%p", listener)
		inMemory.Store(addr, listener)
		return listener, addr
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return listener, listener.Addr().String()
}

func serve(t *testing.T, s *service, opts ...grpc.ServerOption) (addr string, stop func()) {
	t.Helper()
	listener, addr := listen(t)
	server := grpc.NewServer(opts...)
	testpb.RegisterTestServiceServer(server, s)
	go func() { _ = server.Serve(listener) }()
	stop = func() { server.Stop(); listener.Close() }
	t.Cleanup(stop)
	return addr, stop
}

func dial(t *testing.T, addr string, opts ...grpc.DialOption) testpb.TestServiceClient {
	t.Helper()
	if listener, ok := inMemory.Load(addr); ok {
		opts = append(opts, grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return listener.(*bufconn.Listener).DialContext(ctx)
		}))
	}
	conn, err := grpc.NewClient("passthrough:///"+addr, append(opts, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())...)
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return testpb.NewTestServiceClient(conn)
}

func newGuard(t *testing.T, cfg sluice.Config) *sluice.Guard {
	t.Helper()
	cfg.Retry.Base = time.Millisecond
	g, err := sluice.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { g.Close() })
	return g
}

func guardedBy(g *sluice.Guard, cfg sluicegrpc.Config, after ...grpc.DialOption) []grpc.DialOption {
	return append([]grpc.DialOption{
		grpc.WithChainUnaryInterceptor(sluicegrpc.UnaryClientInterceptor(g, cfg)),
		grpc.WithChainStreamInterceptor(sluicegrpc.StreamClientInterceptor(g, cfg)),
	}, after...)
}

// connect returns a guarded client of s.
func connect(t *testing.T, s *service, g *sluice.Guard, cfg sluicegrpc.Config, after ...grpc.DialOption) testpb.TestServiceClient {
	t.Helper()
	addr, _ := serve(t, s)
	return dial(t, addr, guardedBy(g, cfg, after...)...)
}

var idempotent = always(sluice.Call{})

func always(call sluice.Call) sluicegrpc.Config {
	return sluicegrpc.Config{Call: func(context.Context, any, sluice.Call) sluice.Call { return call }}
}

func unary(ctx context.Context, client testpb.TestServiceClient, opts ...grpc.CallOption) error {
	_, err := client.UnaryCall(ctx, &testpb.SimpleRequest{Payload: &testpb.Payload{Body: make([]byte, 100)}}, opts...)
	return err
}

// streaming opens a stream and reads it to its end.
func streaming(ctx context.Context, client testpb.TestServiceClient, opts ...grpc.CallOption) error {
	stream, err := client.FullDuplexCall(ctx, opts...)
	if err != nil {
		return err
	}
	if err := stream.CloseSend(); err != nil {
		return err
	}
	if _, err := stream.Recv(); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

type caller = func(context.Context, testpb.TestServiceClient, ...grpc.CallOption) error

// bothKinds runs test in a bubble for each kind of call.
func bothKinds(t *testing.T, test func(*testing.T, caller)) {
	t.Run("unary", func(t *testing.T) { bubble(t, func(t *testing.T) { test(t, unary) }) })
	t.Run("stream", func(t *testing.T) { bubble(t, func(t *testing.T) { test(t, streaming) }) })
}

func requireRefusal(t *testing.T, err error, code codes.Code, reason sluice.Reason) sluice.Error {
	t.Helper()
	require.Equal(t, code, status.Code(err), "%v", err)
	var e *sluice.Error
	require.ErrorAs(t, err, &e)
	require.Equal(t, reason, e.Reason)
	return *e
}

func retryInfo(t *testing.T, err error) time.Duration {
	t.Helper()
	details := status.Convert(err).Details()
	require.Len(t, details, 1)
	return details[0].(*errdetails.RetryInfo).GetRetryDelay().AsDuration()
}
