package sluicegrpc

import (
	"context"
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice"
)

const pushbackKey = "grpc-retry-pushback-ms"

// verdict says what a failed call's status and trailer mean.
func verdict(caller context.Context, err error, trailer metadata.MD) sluice.Verdict {
	st := status.Convert(err)
	var v sluice.Verdict
	switch st.Code() {
	case codes.ResourceExhausted:
		// grpc-go gives this code to an oversized message too, and only its text differs.
		if strings.Contains(st.Message(), "larger than max") {
			return sluice.Verdict{Class: sluice.ClassPermanent, KeepUnits: true} // it may be the reply
		}
		v.Class = sluice.ClassThrottled
	case codes.Unavailable, codes.DeadlineExceeded:
	case codes.Unknown, codes.Internal, codes.DataLoss:
		v.NoRetry = true
	case codes.Canceled:
		if caller.Err() == nil {
			return sluice.Verdict{Class: sluice.ClassPermanent, KeepUnits: true}
		}
		return v // which the guard puts down to the caller
	case codes.Unauthenticated:
		return sluice.Verdict{Class: sluice.ClassUnauthorized}
	case codes.NotFound:
		return sluice.Verdict{Class: sluice.ClassNotFound}
	default:
		return sluice.Verdict{Class: sluice.ClassPermanent}
	}

	if pushback := trailer.Get(pushbackKey); len(pushback) > 0 {
		wait, ok := parsePushback(pushback)
		v.RetryAfter, v.NoRetry, v.NotApplied = wait, !ok, ok
		return v
	}
	for _, detail := range st.Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok && info.GetRetryDelay().AsDuration() >= 0 {
			v.RetryAfter, v.NoRetry, v.NotApplied = info.GetRetryDelay().AsDuration(), false, true
		}
	}
	return v
}

// parsePushback reports false for a pushback that forbids a retry.
func parsePushback(values []string) (time.Duration, bool) {
	ms, err := strconv.ParseInt(values[0], 10, 64)
	if len(values) > 1 || ms < 0 || err != nil && !errors.Is(err, strconv.ErrRange) {
		return 0, false
	}
	return time.Duration(min(ms, math.MaxInt64/int64(time.Millisecond))) * time.Millisecond, true
}
