// Package inbound lets a server's adapter apply Concurrent limits, at which Allow and Wait take no slot.
package inbound

import (
	"context"

	"github.com/sluice/sluice"
)

// Enter is Wait for a call that keeps its slots until leave, which is never nil. The handler runs
// outside the attempt, so that it is not retried, timed out or judged.
func Enter(ctx context.Context, g *sluice.Guard, call sluice.Call) (leave func(), _ error) {
	call.NonIdempotent = true // so that it is not hedged
	permit, err := sluice.Do(ctx, g, call, func(attempt context.Context) (*sluice.Permit, error) {
		return g.Hold(context.WithoutCancel(attempt), call), nil
	})
	if err != nil {
		return func() {}, err
	}
	return func() { permit.Release(context.Canceled) }, nil // which gives no verdict
}
