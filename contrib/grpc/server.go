package sluicegrpc

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/inbound"
)

// UnaryServerInterceptor applies g's limits to inbound calls, and neither retries nor
// judges them. A call over a limit is refused at once, unless [Config.Call] gives it a
// MaxWait, with RESOURCE_EXHAUSTED and the wait as RetryInfo and as pushback. A call
// counts at a [sluice.Concurrent] limit until its handler returns. With such a limit g's breakers
// and MaxInFlight apply too, so give the server a guard of its own.
func UnaryServerInterceptor(g *sluice.Guard, cfg Config) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		leave, err := admit(ctx, g, cfg.describe(ctx, req, served(info.FullMethod)))
		if err != nil {
			return nil, err
		}
		defer leave()
		return handler(ctx, req)
	}
}

// StreamServerInterceptor is [UnaryServerInterceptor] for the start of a stream.
func StreamServerInterceptor(g *sluice.Guard, cfg Config) grpc.StreamServerInterceptor {
	return func(srv any, ss grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		leave, err := admit(ss.Context(), g, cfg.describe(ss.Context(), nil, served(info.FullMethod)))
		if err != nil {
			return err
		}
		defer leave()
		return handler(srv, ss)
	}
}

func served(method string) sluice.Call { return sluice.Call{Endpoint: method, MaxWait: sluice.NoWait} }

// admit returns the function that frees the call's slots.
func admit(ctx context.Context, g *sluice.Guard, call sluice.Call) (leave func(), err error) {
	if g.HasSlots() {
		leave, err = inbound.Enter(ctx, g, call)
	} else {
		leave, err = func() {}, g.Wait(ctx, call)
	}
	var refused *sluice.Error
	if !errors.As(err, &refused) {
		return leave, err
	}
	if refused.RetryAfter > 0 {
		// Rounded up, or an obedient client would come back too early.
		ms := (refused.RetryAfter-1)/time.Millisecond + 1
		// This fails only if the client has gone.
		_ = grpc.SetTrailer(ctx, metadata.Pairs(pushbackKey, strconv.FormatInt(int64(ms), 10)))
	}
	// The reason alone is sent: the names of limits and files are the server's business.
	return nil, &statusError{refusal(ctx, refused, "sluice: "+strings.ReplaceAll(string(refused.Reason), "_", " ")), refused}
}
