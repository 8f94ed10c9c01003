package otel

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice"
	sluicegrpc "github.com/sluice/sluice/contrib/grpc"
	sluiceotel "github.com/sluice/sluice/contrib/otel"
	"github.com/sluice/sluice/sluicehttp"
)

// throttledOnce checks that a call which is sent twice has two attempts, each with a client's span under it.
func throttledOnce(t *testing.T, call func(context.Context, *sluice.Guard, trace.TracerProvider)) {
	spans := tracetest.NewInMemoryExporter()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSyncer(spans))
	g, err := sluice.New(sluice.Config{Tracer: sluiceotel.NewTracer(provider)})
	require.NoError(t, err)
	defer g.Close()
	ctx, caller := provider.Tracer("test").Start(t.Context(), "caller")
	call(ctx, g, provider)
	caller.End()

	var attempts, parents []trace.SpanID
	for _, s := range spans.GetSpans() {
		switch {
		case s.Name == "caller":
			assert.Equal(t, "sluice.throttle", s.Events[0].Name)
		case s.Name == "sluice.attempt":
			assert.Equal(t, caller.SpanContext().SpanID(), s.Parent.SpanID())
			attempts = append(attempts, s.SpanContext.SpanID())
		case s.SpanKind == trace.SpanKindClient:
			parents = append(parents, s.Parent.SpanID())
		}
	}
	assert.Len(t, attempts, 2)
	assert.Equal(t, attempts, parents)
}

func TestBesideOtelhttp(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1) == 1 {
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}))
	defer server.Close()
	throttledOnce(t, func(ctx context.Context, g *sluice.Guard, provider trace.TracerProvider) {
		transport, err := sluicehttp.NewTransport(g, sluicehttp.Config{
			Base: otelhttp.NewTransport(http.DefaultTransport, otelhttp.WithTracerProvider(provider)),
		})
		require.NoError(t, err)
		r, err := http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil)
		require.NoError(t, err)
		resp, err := transport.RoundTrip(r)
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
	})
}

type health struct {
	grpc_health_v1.UnimplementedHealthServer
	requests atomic.Int32
}

func (h *health) Check(context.Context, *grpc_health_v1.HealthCheckRequest) (*grpc_health_v1.HealthCheckResponse, error) {
	if h.requests.Add(1) == 1 {
		return nil, status.Error(codes.ResourceExhausted, "slow down")
	}
	return &grpc_health_v1.HealthCheckResponse{}, nil
}

func TestBesideOtelgrpc(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer()
	grpc_health_v1.RegisterHealthServer(server, new(health))
	go server.Serve(listener) //nolint:errcheck // it serves until Stop
	defer server.Stop()
	throttledOnce(t, func(ctx context.Context, g *sluice.Guard, provider trace.TracerProvider) {
		conn, err := grpc.NewClient(listener.Addr().String(),
			grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithStatsHandler(otelgrpc.NewClientHandler(otelgrpc.WithTracerProvider(provider))),
			grpc.WithChainUnaryInterceptor(sluicegrpc.UnaryClientInterceptor(g, sluicegrpc.Config{})),
		)
		require.NoError(t, err)
		defer conn.Close()
		_, err = grpc_health_v1.NewHealthClient(conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{})
		require.NoError(t, err)
	})
}
