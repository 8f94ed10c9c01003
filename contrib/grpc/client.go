package sluicegrpc

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/sluice/sluice"
)

// UnaryClientInterceptor runs each call through [sluice.Do]. Interceptors after
// it in the chain run once for each attempt, and may use [sluice.KeyName].
// Give the connection no retry policy of its own, whose attempts would pay no quota.
//
// With [sluice.Config.Hedge], a slow idempotent RPC with protobuf messages is hedged.
func UnaryClientInterceptor(g *sluice.Guard, cfg Config) grpc.UnaryClientInterceptor {
	return func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		call := cfg.describe(ctx, req, outbound(method))
		u := unary{call: call, method: method, req: req, reply: reply, cc: cc, invoke: invoke, opts: opts}
		if g.MayHedge(call) && u.hedgeable() {
			return withStatus(ctx, u.doHedged(ctx, g))
		}
		_, err := sluice.Do(ctx, g, call, func(attempt context.Context) (struct{}, error) { return struct{}{}, u.send(ctx, attempt) })
		return withStatus(ctx, err)
	}
}

// A unary is one RPC, as the interceptor was given it.
type unary struct {
	call       sluice.Call
	method     string
	req, reply any
	cc         *grpc.ClientConn
	invoke     grpc.UnaryInvoker
	opts       []grpc.CallOption
}

// send makes one attempt, and marks its error.
func (u *unary) send(caller, attempt context.Context) error {
	var f failure
	var server peer.Peer
	opts := append(slices.Clip(u.opts), grpc.Header(&f.header), grpc.Trailer(&f.trailer), grpc.Peer(&server))
	f.err = u.invoke(attempt, u.method, u.req, u.reply, u.cc, opts...)
	switch {
	case f.err == nil || sluice.Refusal(f.err) != nil: // a later guard's status is not the server's
		return f.err
	case server.Addr == nil: // no connection took the call
		return f.unsent(caller, u.call)
	}
	return sluice.Mark(f.err, f.verdict(caller, u.call))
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
