package sluice

import (
	"cmp"
	"context"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/admit/breaker"
)

const (
	// An exhausted quota with no reset time is tried again after this long.
	defaultExhaustedFor = time.Minute
	// longestExhausted is a day with a change of clocks. A monthly quota is
	// probed once a day, so that a wrong reset time cannot lock us out.
	longestExhausted = 25 * time.Hour
)

// A failure is a failed attempt.
type failure struct {
	*Error
	otherKey bool // another app key could serve the call
}

// attempt runs fn once under a permit, and tells the limiter what came of it.
func attempt[T any](ctx context.Context, g *Guard, call *Call, r *admit.Request, timeout time.Duration, number int, fn func(context.Context) (T, error)) (T, *failure) {
	reported := false
	defer func() {
		if !reported { // fn or Classify panicked
			g.limiter.Done(r, admit.Reply{})
		}
	}()
	attemptCtx := ctx
	if key := r.Key(); key != "" {
		attemptCtx = context.WithValue(ctx, keyNameKey{}, key)
	}
	if timeout > 0 {
		var cancel context.CancelFunc
		attemptCtx, cancel = context.WithTimeout(attemptCtx, timeout)
		defer cancel()
	}

	value, err := fn(attemptCtx)
	if err == nil {
		reported = true
		if effects := g.limiter.Done(r, admit.Reply{Health: breaker.Success}); effects.BreakerChanged {
			g.emitBreaker(ctx, call, r.Key(), effects)
		}
		return value, nil
	}
	e := &Error{Attempts: number, Err: err, Verdict: verdictOn(err, g.config.Classify)}
	reply := g.interpret(ctx, call, e)
	reported = true
	effects := g.limiter.Done(r, reply)
	e.RetryAfter = max(e.RetryAfter, effects.Cooldown)
	g.announce(ctx, call, r.Key(), e, reply, effects)
	return value, &failure{e, effects.OtherKey}
}

// interpret completes e from its verdict, and returns what the limiter should learn.
func (g *Guard) interpret(ctx context.Context, call *Call, e *Error) admit.Reply {
	v := e.Verdict
	e.Reason, e.Scope = v.Class.reason(), v.Scope
	reply := admit.Reply{Scope: admit.Scope(v.Scope)}
	switch v.Class {
	case ClassTransient:
		if e.cause = ctx.Err(); e.cause != nil {
			e.Reason = ReasonCanceled
			break
		}
		e.RetryAfter = cmp.Or(v.RetryAfter, g.config.Retry.Base)
		reply.Health, reply.Pause = breaker.Failure, min(v.RetryAfter, g.config.MaxPause)
	case ClassThrottled:
		e.RetryAfter = cmp.Or(v.RetryAfter, g.config.Retry.Base)
		reply.Throttled, reply.SlowDown, reply.Pause = true, !v.KeepRate, min(e.RetryAfter, g.config.MaxPause)
	case ClassExhausted:
		e.RetryAfter = cmp.Or(v.RetryAfter, defaultExhaustedFor)
		reply.Spent, reply.Pause = true, min(e.RetryAfter, longestExhausted)
	case ClassUnauthorized:
		// With an account, it is usually the account's token that has expired.
		reply.Revoked = v.Scope == ScopeApp || call.Account == ""
	case ClassNotFound:
		reply.Health = breaker.Success
	}
	return reply
}

// announce tells the hook, the log and the fleet what a failed attempt changed.
func (g *Guard) announce(ctx context.Context, call *Call, key string, e *Error, reply admit.Reply, effects admit.Effects) {
	if effects.NewPause {
		publish(g, pauseTopic, relayedPause{
			Scope: e.Scope, Key: key, Endpoint: call.Endpoint, Account: call.Account, For: reply.Pause, Exhausted: reply.Spent,
		})
	}
	if reply.Throttled || reply.Spent {
		g.emit(ctx, Event{Kind: EventThrottle, Call: *call, Key: key, Attempt: e.Attempts, Reason: e.Reason, RetryAfter: e.RetryAfter, Err: e.Err})
	}
	if effects.BreakerChanged {
		g.emitBreaker(ctx, call, key, effects)
	}
}
