// Package kept marks the calls whose work is kept if the guard turns them away, as a queue's
// is. Such a refusal is a delay and no loss, so it is not among the guard's recent refusals.
package kept

import "context"

type key struct{}

// Mark returns a context for such calls.
func Mark(ctx context.Context) context.Context { return context.WithValue(ctx, key{}, true) }

// In reports whether ctx is marked.
func In(ctx context.Context) bool { return ctx.Value(key{}) != nil }
