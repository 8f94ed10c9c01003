package sluice

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/hedge"
)

// HedgeConfig configures hedging: a second attempt beside one that is slow. It applies to
// the functions that [Hedged] wraps, as the HTTP transport and unary gRPC do with theirs.
// The zero HedgeConfig is valid.
//
// A hedge leaves only with a permit that is free at once, and that no waiting call could
// use. So a limit needs a Burst above 1 to have much room for them.
type HedgeConfig struct {
	// Delay, if set, is how long an attempt may take before it is hedged.
	Delay time.Duration
	// Percentile sets the delay otherwise: to a tenth more than this fraction of the
	// endpoint's recent replies took. Its first 20 calls are not hedged. Default 0.95.
	Percentile float64
	// Budget is the number of hedges that each attempt earns, at most 1. The guard starts
	// with 10, and saves up to 100. Default 0.05.
	Budget float64
}

// policy returns nil if c is nil.
func (c *HedgeConfig) policy(f *check.Fields) *hedge.Policy {
	if c == nil {
		return nil
	}
	own := *c
	f.Require(own.Delay == 0 || own.Percentile == 0, "Hedge.Delay and Hedge.Percentile are both set; choose one")
	check.OrDefault(f, "Hedge.Delay", &own.Delay, 0)
	check.OrDefault(f, "Hedge.Percentile", &own.Percentile, 0.95)
	check.OrDefault(f, "Hedge.Budget", &own.Budget, 0.05)
	f.Require(!(own.Percentile >= 1), "Hedge.Percentile is %v; it must be a fraction below 1, such as 0.95", own.Percentile)
	f.Require(!(own.Budget > 1), "Hedge.Budget is %v; it must be a fraction, at most 1", own.Budget)
	return hedge.New(own.Delay, own.Percentile, own.Budget)
}

// MayHedge reports whether the guard may hedge such a call: [Config.Hedge] is set, and the call is
// idempotent and has more than one attempt.
func (g *Guard) MayHedge(call Call) bool {
	return g.hedging != nil && !call.NonIdempotent && g.attemptsOf(&call) > 1
}

// Hedged returns a function for [Do] that runs fn, and runs it again beside itself if it is
// slow and [Guard.MayHedge] the call. So fn must be safe for concurrent use, and give its result
// only by returning it. Each run has a permit and a [KeyName] of its own, so [Correct] and
// [Guard.Hold] belong inside fn. The hedge pays quota, and counts as an attempt.
//
// The first answer wins: a success, or an error that is permanent or not found. The other
// attempt is canceled and not waited for. That is no failure, and a value that it still returns
// is closed if it is an io.Closer. The winner's context ends as it returns, as with
// [RetryConfig.Timeout]. Anywhere but in an attempt of g's Do, the function just runs fn.
//
// Do cannot do this unasked: a function that may run on another goroutine has to be
// allocated, at every call, even by those who never hedge.
func Hedged[T any](g *Guard, fn func(context.Context) (T, error)) func(context.Context) (T, error) {
	return func(ctx context.Context) (T, error) {
		r, _ := ctx.Value(raceKey{g}).(*race)
		if !r.begin() {
			return fn(ctx)
		}
		return runRace(ctx, r, fn)
	}
}
