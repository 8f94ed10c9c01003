package sluice

import (
	"cmp"
	"context"
	"errors"

	"github.com/sluice/sluice/internal/admit"
)

// Withhold is for an adapter that answers a failed call with something other than its error, as
// an HTTP transport does with the last response. Give it the call's context and error. Outside
// [Guard.Delegate], a handler or a load, it does nothing.
//
// If err is worth a retry, the attempt then fails with it even if its function returns nil, unless
// a later call succeeds or the function is told after all: call reveal then. Disguised says that
// the answer looks like a success. Then err stands whatever the function returns, and until
// reveal its later calls are refused, since they would have to be repeated. An expired token is
// never disguised, so that the function can renew it.
//
// A call on another guard may be one that the function can do without. Its failure counts
// only if it is a throttle or a spent quota, or if it is disguised and worth a retry.
func Withhold(ctx context.Context, err error, disguised bool) (reveal func()) {
	var e *Error
	d := delegationIn(ctx)
	if d == nil || !errors.As(err, &e) {
		return func() {}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	s := &setback{err: e, after: d.begun, withheld: true, disguised: disguised && e.Verdict.Class != ClassUnauthorized}
	own := d.told&(1<<e.Verdict.Class) != 0 // all that is known of a read's failure, or one that another has followed
	if d.last != nil && d.last.err == e {
		own = d.last.to.guard == d.guard
		if e.Verdict.Class == ClassThrottled && d.succeeded == 0 {
			s.to = d.last.to
		}
	}
	d.unknown = d.unknown || e.Verdict.UnknownOutcome
	if !own && !s.turnedAway() && (!s.disguised || !s.passing()) {
		return func() {}
	}
	if d.last = s; s.passing() {
		d.withheld = append(d.withheld[max(0, len(d.withheld)+1-maxWithheld):], s)
	}
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		s.withheld = false
	}
}

// maxWithheld bounds the withheld failures that an attempt remembers. It keeps the latest.
const maxWithheld = 64

// An upshot is what the calls of one attempt have come to.
type upshot struct {
	over           bool
	begun, running int32
	succeeded      int32      // the highest number of a call that has
	writing        int32      // the NonIdempotent calls that are running
	wrote, unknown bool       // one of those has succeeded; the outcome of one is unknown
	last           *setback   // nil once a later call has succeeded
	withheld       []*setback // those that are worth a retry
	cause          *setback   // what the attempt failed with, whatever its function returned
	failedRead     *Error     // the latest of a cache
	// told has a bit for each Class that the attempt's guard has learned from, and lesson is the latest.
	told   uint8
	lesson *failure
}

// A setback is a call that failed within a delegation.
type setback struct {
	err                 *Error
	after               int32 // the number of calls that had begun by then
	withheld, disguised bool
	// vital says that it ran on the attempt's permit, so that it is what the attempt was for.
	vital bool
	// A withheld failure has a destination only if it is a throttle, and no call has succeeded.
	to destination
}

// A destination is where a call goes.
type destination struct {
	guard             *Guard
	endpoint, account string
}

func (x *execution) destination() destination {
	return destination{x.guard, x.call.Endpoint, x.call.Account}
}

// passing reports whether the call may go better another time.
func (s *setback) passing() bool {
	return s.err.Verdict.Class != ClassPermanent && s.err.Verdict.Class != ClassNotFound
}

// turnedAway reports whether the guard or the provider asked for the call to come later.
func (s *setback) turnedAway() bool {
	return s.err.Verdict.Class == ClassThrottled || s.err.Verdict.Class == ClassExhausted || s.err.Attempts == 0 && s.err.Reason != ReasonCanceled
}

// repeatable reports whether the delegation around x can try again, and repeat no other call by that.
func (x *execution) repeatable() bool {
	d := x.within
	d.mu.Lock()
	defer d.mu.Unlock()
	return !d.over && d.succeeded == 0 && d.running <= min(x.number, 1)
}

// leavesRetry reports whether x leaves it to the delegation around it to retry after v. A NonIdempotent
// one would not, so a call that has described itself as safe to repeat is on its own. So is a call on
// another guard, which may be a small part of work that is not to be done again.
func (x *execution) leavesRetry(v *Verdict) bool {
	return x.guard == x.within.guard && x.repeatable() &&
		(!x.within.call.NonIdempotent || v.Class != ClassTransient || v.NotApplied || x.anonymous)
}

// barred returns the refusal of a call that follows a disguised failure, or nil. A throttle counts as one
// when the function goes on to the same place: were that call to succeed, the first might be lost.
func (d *delegation) barred(x *execution) *Error {
	if x.load != nil || x.request.Repeat {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, s := range d.withheld {
		again := s.to == x.destination() && d.succeeded == 0
		if s.withheld && (s.disguised || again) && !d.over {
			s.disguised = true
			return &Error{Reason: s.err.Reason, Scope: s.err.Scope, RetryAfter: s.err.RetryAfter, cause: errBarred}
		}
	}
	return nil
}

var errBarred = errors.New("an earlier call of this attempt has failed, unnoticed")

// enter tells the delegation around x, if any, that x begins. Exit must follow.
func (x *execution) enter() {
	if d := x.within; d != nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.begun, d.running = d.begun+1, d.running+1
		if x.number = d.begun; x.call.NonIdempotent {
			d.writing++
		}
	}
}

// exit takes the error of x's call, which may be nil, and returns it.
func (x *execution) exit(e *Error) error {
	if x.within != nil {
		x.within.ended(x, e)
	}
	if e == nil {
		return nil
	}
	if !x.heir { // which is one call with the attempt that it ran in
		x.guard.limiter.CountError(string(e.Reason), e.Limit, x.request.Kept && e.Attempts == 0)
	}
	return e
}

func (d *delegation) ended(x *execution, e *Error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.running--; x.call.NonIdempotent {
		d.writing--
	}
	if e == nil {
		d.succeeded, d.wrote = max(d.succeeded, x.number), d.wrote || x.call.NonIdempotent
		if d.last != nil && d.last.after < x.number {
			d.last = nil
		}
		return
	}
	d.unknown = d.unknown || e.Verdict.UnknownOutcome || x.call.NonIdempotent && e.mayHaveApplied()
	// Whoever delegates in turn, as a queue does, has kept the work that was turned away.
	d.last = &setback{err: e, after: d.begun, vital: x.heir && !x.delegates, to: x.destination()}
	if x.guard == d.guard {
		d.told, d.lesson = d.told|1<<e.Verdict.Class, x.failed
	}
}

// missed takes the error of a read whose load, on g, has failed.
func (d *delegation) missed(g *Guard, e *Error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.failedRead = e; g == d.guard {
		d.told |= 1 << e.Verdict.Class
	}
}

// mayHaveApplied reports whether the provider may have acted on the call's last attempt.
func (e *Error) mayHaveApplied() bool {
	v := e.Verdict
	return e.Attempts > 0 && !v.NotApplied && (v.Class == ClassTransient || v.Class == ClassThrottled && v.NoRetry)
}

// conclude takes what the attempt's function returned, and returns the error of the attempt.
func (d *delegation) conclude(err error) error {
	unjudged := !judged(err) // which runs the user's methods
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, s := range d.withheld {
		if s.withheld && (s.disguised || err == nil && s.after >= d.succeeded) && (d.cause == nil || graver(s.err.Verdict, d.cause.err.Verdict)) {
			d.cause = s
		}
	}
	if d.cause == nil && d.lostLocked() && unjudged {
		d.cause = d.last
	}
	if d.cause != nil {
		return d.cause.err
	}
	return err
}

// judged reports whether err has a class of its own.
func judged(err error) bool {
	var marked *markedError
	return errors.As(err, &marked) || errors.Is(err, ErrNotFound) || errors.Is(err, ErrUnauthorized)
}

// lostLocked reports whether the attempt's own call was turned away, and no other has made up for it.
func (d *delegation) lostLocked() bool {
	return d.last != nil && d.last.vital && d.last.turnedAway() && d.succeeded == 0
}

// verdict is verdictOn for the error of the attempt, with what its calls have shown.
func (d *delegation) verdict(err error, classify func(error) Verdict) Verdict {
	d.mu.Lock()
	u := d.upshot
	// The failure that err presumably stands for, as when an SDK has made its own error of a response.
	behind := u.last
	if behind != nil && !behind.withheld {
		behind = nil
	}
	d.mu.Unlock()

	v := verdictOn(err, func(err error) (v Verdict) {
		if Refusal(err) != nil { // it is not for Classify, which judges the provider
			return Verdict{NotApplied: true}
		}
		if behind == nil && u.last != nil && errors.Is(err, u.last.err) {
			behind = u.last
		}
		if classify != nil && (behind == nil || !behind.turnedAway()) {
			v = classify(err)
		}
		if behind != nil && v == (Verdict{}) {
			v = behind.verdict()
		}
		return v
	})
	if u.cause != nil {
		v = u.cause.verdict()
	}
	// A call that may not be repeated cannot be, once a part of it has taken effect.
	partial := u.wrote && d.call.NonIdempotent && v.Class != ClassPermanent && v.Class != ClassNotFound
	if v.UnknownOutcome && u.failedRead != nil && errors.Is(err, u.failedRead) { // any reader would send that load again
		v.UnknownOutcome, v.NoRetry = false, false
	}
	v.UnknownOutcome = v.UnknownOutcome || u.unknown || u.writing > 0 || partial
	return v
}

// verdict is that of s, for the attempt that it was made in.
func (s *setback) verdict() Verdict {
	v := s.err.Verdict
	if v.NoRetry = false; s.err.Attempts == 0 { // NoRetry ended only that call
		v.NotApplied = true
	}
	return v
}

// adopt completes the failure of the attempt from those of its calls, and keeps
// the guard from learning a second time what one of them has told it.
func (d *delegation) adopt(e *Error, o *admit.Outcome) (otherKey bool) {
	d.mu.Lock()
	u := d.upshot
	d.mu.Unlock()
	// An operator's pause is no wait to pass on, since it may end at any moment.
	if s := cmp.Or(u.cause, u.last); s != nil && s.err.Verdict.Class == e.Verdict.Class && e.Reason != ReasonCanceled && s.err.Reason != ReasonPaused {
		e.RetryAfter = max(e.RetryAfter, s.err.RetryAfter)
	}
	if r := Refusal(e.Err); r != nil && u.told != 0 && e.Reason == ReasonFailed {
		e.Reason, e.Limit, e.Scope, e.NoSlot = r.Reason, r.Limit, r.Scope, r.NoSlot
	}
	if class := e.Verdict.Class; u.told&(1<<class) == 0 && (u.told == 0 || class != ClassTransient) {
		return false
	}
	*o = admit.Outcome{Refused: o.Refused}
	if f := u.lesson; f != nil {
		o.Throttles, o.Window, otherKey = f.outcome.Throttles, f.outcome.Window, f.effects.OtherKey
	}
	return otherKey
}
