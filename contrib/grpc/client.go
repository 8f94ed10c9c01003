package sluicegrpc

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/sluice/sluice"
)

// UnaryClientInterceptor runs each call through [sluice.Do]. Interceptors after
// it in the chain run once for each attempt, and may use [sluice.KeyName].
// Give the connection no retry policy of its own, whose attempts would pay no quota.
func UnaryClientInterceptor(g *sluice.Guard, cfg Config) grpc.UnaryClientInterceptor {
	return func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		call := cfg.describe(ctx, req, outbound(method))
		_, err := sluice.Do(ctx, g, call, func(attempt context.Context) (struct{}, error) {
			var trailer metadata.MD
			var server peer.Peer
			err := invoke(attempt, method, req, reply, cc, append(slices.Clip(opts), grpc.Trailer(&trailer), grpc.Peer(&server))...)
			if err == nil || sluice.Refusal(err) != nil { // a later guard's status is not the server's
				return struct{}{}, err
			}
			v := verdict(ctx, err, trailer)
			v.NotApplied = v.NotApplied || server.Addr == nil // no connection took the call
			return struct{}{}, sluice.Mark(err, v)
		})
		return withStatus(ctx, err)
	}
}

func outbound(method string) sluice.Call {
	return sluice.Call{Endpoint: method, NonIdempotent: !declaredIdempotent(method)}
}

func declaredIdempotent(method string) bool {
	name := strings.ReplaceAll(strings.TrimPrefix(method, "/"), "/", ".")
	found, _ := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(name))
	if found == nil {
		return false
	}
	options, _ := found.Options().(*descriptorpb.MethodOptions)
	return options.GetIdempotencyLevel() != descriptorpb.MethodOptions_IDEMPOTENCY_UNKNOWN
}
