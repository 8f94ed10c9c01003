package sluicegrpc_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/sluice/sluice"
	sluicegrpc "github.com/sluice/sluice/contrib/grpc"
)

func TestACallRunsOnADelegatedPermit(t *testing.T) {
	bothKinds(t, func(t *testing.T, call caller) {
		g := newGuard(t, sluice.Config{MaxInFlight: 1, Limits: []sluice.Limit{
			{Name: "day", Quota: 100, Kind: sluice.Daily}, {Name: "open", Quota: 1, Kind: sluice.Concurrent},
		}})
		s := script(fail(codes.ResourceExhausted), fail(codes.Unavailable))
		client := connect(t, s, g, sluicegrpc.Config{})
		job := func() error {
			return g.Delegate(t.Context(), sluice.Call{Attempts: 1}, 0, func(ctx context.Context) error { return call(ctx, client) })
		}
		var e *sluice.Error
		require.ErrorAs(t, job(), &e)
		assert.Equal(t, sluice.ReasonThrottled, e.Reason)
		assert.False(t, e.Verdict.NoRetry || e.Verdict.UnknownOutcome, "so a job is postponed")
		require.ErrorAs(t, job(), &e)
		assert.True(t, e.Verdict.UnknownOutcome, "the method is not idempotent")
		require.NoError(t, job())
		assert.Equal(t, []int{3, 3}, []int{len(s.arrived()), g.Stats().Limits[0].Used})
	})
}
