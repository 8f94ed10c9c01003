package sluicegrpc

import (
	"context"
	"errors"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice"
)

// statusError is a status to gRPC, and the guard's error to errors.Is and As.
type statusError struct {
	status *status.Status
	cause  *sluice.Error
}

func (e *statusError) Error() string              { return e.status.String() }
func (e *statusError) GRPCStatus() *status.Status { return e.status }
func (e *statusError) Unwrap() error              { return e.cause }

// withStatus gives an error from the guard the server's last status, whole, or
// else one that describes the refusal.
func withStatus(ctx context.Context, err error) error {
	var cause *sluice.Error
	if !errors.As(err, &cause) {
		return err
	}
	var last interface{ GRPCStatus() *status.Status }
	if cause.Reason != sluice.ReasonCanceled && errors.As(cause.Err, &last) {
		return &statusError{last.GRPCStatus(), cause}
	}
	return &statusError{refusal(ctx, cause, cause.Error()), cause}
}

func refusal(ctx context.Context, e *sluice.Error, message string) *status.Status {
	code := codes.Unavailable
	switch {
	case e.Reason == sluice.ReasonCanceled:
		code = codes.Canceled
		if errors.Is(e, context.DeadlineExceeded) && !errors.Is(ctx.Err(), context.Canceled) {
			code = codes.DeadlineExceeded
		}
	case e.Err != nil:
		code = codes.Unknown // another interceptor's error, which has no status
	case errors.Is(e, sluice.ErrLimited), errors.Is(e, sluice.ErrExhausted):
		code = codes.ResourceExhausted
	case e.Reason == sluice.ReasonInvalid:
		code = codes.InvalidArgument
	case e.Reason == sluice.ReasonUnauthorized:
		code = codes.Unauthenticated
	}
	st := status.New(code, message)
	if e.RetryAfter > 0 {
		if detailed, err := st.WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(e.RetryAfter)}); err == nil {
			return detailed
		}
	}
	return st
}
