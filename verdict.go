package sluice

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/admit/breaker"
)

// A Class says what kind of failure the provider reported.
type Class int8

const (
	// ClassTransient is a failure that may not recur, and the class of any
	// unmarked error. It is retried unless the call is NonIdempotent, spends
	// the retry budget and counts against the breaker.
	ClassTransient Class = iota
	// ClassThrottled means "slow down". It pauses its scope for every caller,
	// lowers the rate, and is retried no earlier than the provider allows.
	ClassThrottled
	// ClassExhausted means that a daily quota or credit is spent. Its scope is
	// refused locally until the reset: after RetryAfter, or else a minute.
	ClassExhausted
	// ClassUnauthorized means that a token has expired or was revoked.
	ClassUnauthorized
	// ClassPermanent is a bad permission, signature or argument.
	ClassPermanent
	// ClassNotFound means that the provider is well and the object is absent.
	ClassNotFound
)

// String returns the class in lower case, such as "throttled".
func (c Class) String() string {
	return nameOf(int(c), "transient", "throttled", "exhausted", "unauthorized", "permanent", "not_found")
}

// A Scope says which calls a provider's answer speaks for. With [Config.Keys],
// every scope lies within the key that made the call.
type Scope int8

// The scopes.
const (
	ScopeCall     Scope = iota // calls with the same endpoint and account
	ScopeEndpoint              // calls to the same endpoint, for any account
	ScopeAccount               // calls for the same account, to any endpoint
	ScopeApp                   // all calls
)

func (s Scope) valid() bool { return ScopeCall <= s && s <= ScopeApp }

// String returns "call", "endpoint", "account" or "app".
func (s Scope) String() string { return nameOf(int(s), "call", "endpoint", "account", "app") }

// A Verdict tells a [Guard] what a provider's error means. The zero Verdict is
// a transient failure.
type Verdict struct {
	Class Class
	// RetryAfter is the wait that the provider asked for, or zero. It pauses
	// Scope when Class is transient, throttled or exhausted.
	RetryAfter time.Duration
	Scope      Scope
	// NoRetry ends the call here, though its class would be retried.
	NoRetry bool
	// NotApplied says that the provider is known not to have acted, so that a
	// transient failure may be retried even if the call is NonIdempotent.
	NotApplied bool
	// KeepRate says that a throttle was not caused by our rate, as with a quota
	// shared with strangers. The scope pauses, and then resumes at full rate.
	KeepRate bool
	// KeepUnits says that the provider may have counted the attempt's tokens and points,
	// though by its class it refused it. So they are not given back.
	KeepUnits bool `json:",omitzero"`
	// UnknownOutcome says that something which must not be repeated may have taken effect. Whatever
	// the class, the call is not retried, and a queued job becomes a dead letter. A delegated attempt
	// gets it from a NonIdempotent call within it: see [Guard.Delegate].
	UnknownOutcome bool `json:",omitzero"`
	// Isolated says that the failure concerns this call alone, as when one object is locked. The call is
	// retried as its class says, after RetryAfter. No scope pauses or slows, and no breaker or key is blamed.
	Isolated bool `json:",omitzero"`
}

// Mark attaches a verdict to err, which errors.Is and errors.As still find.
// A mark takes precedence over [Config.Classify]. Mark returns nil if err is nil.
func Mark(err error, v Verdict) error {
	if err == nil {
		return nil
	}
	return &markedError{error: err, verdict: v}
}

// Permanent marks err as [ClassPermanent]. It returns nil if err is nil. If the provider
// did the work, as when its reply cannot be decoded, see [Verdict.KeepUnits].
func Permanent(err error) error { return Mark(err, Verdict{Class: ClassPermanent}) }

// Throttled marks err as [ClassThrottled], with the wait that the provider
// asked for, or zero if it gave none. A nil err still yields a throttle.
func Throttled(err error, after time.Duration) error {
	if err == nil {
		err = errors.New("too many requests")
	}
	return Mark(err, Verdict{Class: ClassThrottled, RetryAfter: after})
}

// NotSent marks err as a failure on our own side, before anything left for the
// provider, such as a request that could not be signed. The call ends as a
// [ClassPermanent] one does, and the limits get their charge back. It must be returned
// by the guarded function itself, wrapped or not, and that must have sent nothing.
// NotSent returns nil if err is nil.
func NotSent(err error) error {
	if err == nil {
		return nil
	}
	return &markedError{error: err, verdict: Verdict{Class: ClassPermanent}, notSent: true}
}

// ErrStalePermit is for a guarded function that was held up before it sent anything,
// as by a disk write. Calls that are held up together would leave together, over the
// limit, so it returns this instead. The guard gives the charge back, waits for a new
// permit and runs the function again, with no attempt counted. After ten in a row the
// call ends as with [NotSent].
var ErrStalePermit = NotSent(errors.New("sluice: the permit went stale"))

type markedError struct {
	error
	verdict Verdict
	notSent bool
}

func (m *markedError) Unwrap() error { return m.error }

// outerMark returns the mark around a group of errors, and none from within it. An
// [Error] is such a group, so an inner guard's marks are not found.
func outerMark(err error) *markedError {
	for ; err != nil; err = errors.Unwrap(err) {
		if marked, ok := err.(*markedError); ok { //nolint:errorlint // errors.As would enter the group
			return marked
		}
	}
	return nil
}

func isUnsent(err error) bool {
	mark := outerMark(err)
	return mark != nil && mark.notSent
}

func isStale(err error) bool {
	return outerMark(err) == ErrStalePermit //nolint:errorlint // only the outermost mark counts
}

func verdictOn(err error, classify func(error) Verdict) Verdict {
	var v Verdict
	var marked *markedError
	switch {
	case errors.As(err, &marked):
		v = marked.verdict
	case errors.Is(err, ErrNotFound):
		v.Class = ClassNotFound
	case errors.Is(err, ErrUnauthorized):
		v.Class = ClassUnauthorized
	case classify != nil:
		v = classify(err)
	}
	if v.Class < ClassTransient || v.Class > ClassNotFound {
		v.Class = ClassTransient
	}
	if !v.Scope.valid() {
		v.Scope = ScopeCall
	}
	v.RetryAfter = max(v.RetryAfter, 0)
	return v
}

const (
	// An exhausted quota with no reset time is tried again after this long.
	defaultExhaustedFor = time.Minute
	// longestExhausted is a day with a change of clocks. A monthly quota is
	// probed once a day, so that a wrong reset time cannot lock us out.
	longestExhausted = 25 * time.Hour
	// longestGuessedPause is what a pause grows to while the provider throttles every call.
	longestGuessedPause = 5 * time.Second
)

// A failure is an attempt that returned an error.
type failure struct {
	*Error
	outcome admit.Outcome
	effects admit.Effects
	stale   bool // it was no attempt, and the permit is to be taken again
}

// fail judges the error of an attempt, and finishes its permit.
func (x *execution) fail(err error) *failure {
	var v Verdict
	switch {
	case x.load != nil:
		v = x.load.verdict(err)
	case x.delegates:
		v = x.delegation.verdict(err, x.guard.config.Classify)
	default:
		v = verdictOn(err, x.guard.config.Classify)
	}
	f := x.settle(err, v)
	x.traceEnd(f.Reason)
	x.announce(x.permit.Key(), f.Error, &f.outcome, f.effects)
	return f
}

// settle is fail for an error that has its verdict. It runs no code of the user's.
func (x *execution) settle(err error, v Verdict) *failure {
	e := &Error{Attempts: x.attempts() + 1, Err: err, Verdict: v}
	outcome := x.interpret(e)
	outcome.NotSent = isUnsent(err)
	outcome.Refused = (e.Verdict.refused() || Refusal(err) != nil) && (x.load == nil || !x.load.servedSome())
	outcome.Replied = e.Verdict.Class != ClassTransient && !outcome.NotSent && refusalIn(err) == nil && x.ctx.Err() == nil
	outcome.TimedOut = x.timedOut(e)
	otherKey := x.delegates && x.delegation.adopt(e, &outcome)
	effects := x.finish(&outcome)
	effects.OtherKey = effects.OtherKey || otherKey
	e.RetryAfter = max(e.RetryAfter, effects.Cooldown, outcome.Pause)
	return &failure{Error: e, outcome: outcome, effects: effects, stale: isStale(err)}
}

// timedOut returns how long the attempt had been out when its time was up, or zero if it did not end so.
func (x *execution) timedOut(e *Error) time.Duration {
	var inner *Error
	if e.Verdict.Class != ClassTransient || errors.As(e.Err, &inner) && inner.Attempts == 0 { // it was another guard that kept it
		return 0
	}
	out := x.permit.Age()
	switch deadline, _ := x.ctx.Deadline(); {
	case errors.Is(e.cause, context.DeadlineExceeded):
		return max(1, out-max(0, time.Since(deadline))) // a function that is slow to notice says nothing of the provider
	case e.cause == nil && (x.timeout > 0 && out >= x.timeout || errors.Is(e.Err, context.DeadlineExceeded)):
		return max(1, out)
	}
	return 0
}

// ended is ctx.Err, and does not lag behind the deadline. A connection's own timer may be the first to fire.
func ended(ctx context.Context) error {
	if deadline, ok := ctx.Deadline(); ok && ctx.Err() == nil && !time.Now().Before(deadline) {
		return context.DeadlineExceeded
	}
	return ctx.Err()
}

// refused reports whether the provider is known to have done no work. To find that an
// object is absent is work.
func (v Verdict) refused() bool {
	return !v.KeepUnits && (v.NotApplied || v.Class != ClassTransient && v.Class != ClassNotFound)
}

// announce tells the hook, the log and the fleet what the failure e changed.
func (x *execution) announce(key string, e *Error, o *admit.Outcome, effects admit.Effects) {
	if effects.NewPause {
		x.guard.relayPause(relayedPause{
			Scope: e.Scope, Key: key, Endpoint: x.call.Endpoint, Account: x.call.Account, For: o.Pause,
			Exhausted: o.Exhausted, Unavailable: o.Unavailable,
		})
	}
	if o.Throttled || o.Exhausted {
		x.emitAttempt(EventThrottle, key, e, max(e.RetryAfter, effects.Cooldown, o.Pause))
	}
	if effects.BreakerChanged {
		x.emitBreaker(key, effects)
	}
}

// saysUnavailable reports whether err is the HTTP transport's for a 503 with a Retry-After.
// That is obeyed as a throttle, but an operator must be told that it is an outage.
func saysUnavailable(err error) bool {
	var reply interface{ ServiceUnavailable() bool }
	return errors.As(err, &reply) && reply.ServiceUnavailable()
}

// interpret completes e from its verdict, and returns what the limiter should learn.
func (x *execution) interpret(e *Error) admit.Outcome {
	v, config := e.Verdict, &x.guard.config
	e.Reason, e.Scope = v.Class.reason(), v.Scope
	o := admit.Outcome{Scope: admit.Scope(v.Scope)}
	switch v.Class {
	case ClassTransient:
		if e.cause = ended(x.ctx); e.cause != nil {
			e.Reason = ReasonCanceled
			break
		}
		e.RetryAfter = cmp.Or(v.RetryAfter, config.Retry.Base)
		o.Health, o.Pause = breaker.Failure, min(v.RetryAfter, config.MaxPause)
		if refusal := refusalIn(e.Err); refusal != nil {
			o.Health, e.RetryAfter = breaker.Neutral, max(e.RetryAfter, refusal.RetryAfter)
		}
		o.Unavailable = o.Health == breaker.Failure
	case ClassThrottled:
		e.RetryAfter = cmp.Or(v.RetryAfter, config.Retry.Base)
		o.Throttled, o.SlowDown, o.Pause = true, !v.KeepRate, min(e.RetryAfter, config.MaxPause)
		o.LongestPause = min(longestGuessedPause, config.Retry.Cap, config.MaxPause)
		o.Unavailable = saysUnavailable(e.Err)
	case ClassExhausted:
		e.RetryAfter = cmp.Or(v.RetryAfter, defaultExhaustedFor)
		o.Exhausted, o.Pause = true, min(e.RetryAfter, longestExhausted)
	case ClassUnauthorized:
		// With an account, it is usually the account's token that has expired.
		o.Revoked = v.Scope == ScopeApp || x.call.Account == ""
	case ClassNotFound:
		o.Health = breaker.Success
	}
	if v.Isolated {
		return admit.Outcome{Throttled: o.Throttled}
	}
	return o
}
