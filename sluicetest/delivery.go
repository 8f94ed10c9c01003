package sluicetest

import (
	"context"

	"github.com/sluice/sluice/internal/testhook"
	"github.com/sluice/sluice/queue"
)

// WithDelivery returns a context in which [queue.DeliveryFrom] finds d, so that a test can
// call a handler with no queue, as for a job's third attempt.
func WithDelivery(ctx context.Context, d queue.Delivery) context.Context {
	return context.WithValue(ctx, testhook.DeliveryKey{}, d)
}
