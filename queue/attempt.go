package queue

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/doubling"
	"github.com/sluice/sluice/internal/kept"
	"github.com/sluice/sluice/internal/testhook"
)

// An attempt is one try at a job.
type attempt struct {
	job     record
	maxWait time.Duration
	// start records the job as running. It is called at most once: after the guard has
	// agreed, so a refusal costs no write, and before the handler, so a crash is known.
	start func() error
	// persistent says that a job which has started waits for a permit to replace a
	// stale one, and that its handler's first call may wait too. Otherwise it is put back.
	persistent bool

	// Afterwards, the job has started and has an outcome, or the guard has
	// refused it, or start has failed.
	started bool
	decoded bool
	ran     bool // the handler was called
	outcome outcome
	refusal *sluice.Error
	fault   error // from the Store; with started, the outcome is not recorded yet
}

// begin reports whether the job is recorded as running.
func (a *attempt) begin() bool {
	if !a.started && a.fault == nil {
		a.fault = a.start()
		a.started = a.fault == nil
	}
	return a.started
}

// attempt runs a through the guard, once, and records how it went.
func (q *Queue[T]) attempt(ctx context.Context, a *attempt) {
	defer func() {
		// The handler's panics are caught below, but not those of the guard's hooks, or a Goexit.
		if r := recover(); r != nil || a.outcome.fate == 0 && a.refusal == nil && a.fault == nil {
			q.crashed(a, r)
		}
		if a.outcome.fate != 0 && a.begin() {
			a.fault = q.backlog.resolve(resolution{a.job, a.outcome})
		}
	}()

	var payload T
	if err := json.Unmarshal(a.job.payload, &payload); err != nil {
		a.outcome = died(CauseUndecodable, err)
		return
	}
	a.decoded = true

	e := q.send(ctx, a, payload, a.maxWait)
	if a.started && !a.ran && a.persistent && errors.Is(e, sluice.ErrLimited) {
		e = q.send(ctx, a, payload, 0)
	}
	var why *sluice.Error
	switch {
	case a.outcome.fate != 0, a.fault != nil:
	case !errors.As(e, &why):
		a.outcome = outcome{fate: handled}
	case a.ran:
		a.outcome = q.judge(&a.job, why, ctx.Err() != nil)
	case why.Reason == sluice.ReasonInvalid:
		a.outcome = died(CausePermanent, why)
	case a.started:
		a.putBack()
	default:
		a.refusal = why
	}
}

// putBack is for a job that has started and lost its permit. It is ready again at once.
func (a *attempt) putBack() {
	a.job.Attempts--
	a.outcome = outcome{fate: postponed}
}

// crashed blames the job only if code of its own had run.
func (q *Queue[T]) crashed(a *attempt, recovered any) {
	switch err := q.panicked(recovered); {
	case a.ran, !a.decoded:
		a.outcome = died(CausePanic, err)
	case a.started:
		a.putBack()
	default:
		a.refusal = &sluice.Error{Reason: sluice.ReasonFailed} // which holds its lane for a second
	}
}

// send asks the guard to run the handler.
func (q *Queue[T]) send(ctx context.Context, a *attempt, payload T, maxWait time.Duration) error {
	call := a.job.call()
	call.Attempts, call.MaxWait = 1, maxWait // the queue's is the only retry loop
	firstWait := sluice.NoWait
	if a.persistent {
		firstWait = 0
	}
	return q.guard.Delegate(kept.Mark(ctx), call, firstWait, func(ctx context.Context) error {
		if !a.started {
			a.job.Attempts++
			permitted := time.Now()
			if !a.begin() {
				return sluice.NotSent(a.fault)
			}
			if stale(q.guard, time.Since(permitted)) {
				return sluice.ErrStalePermit
			}
		}
		return q.handle(ctx, a, payload)
	})
}

// handle calls the handler, and sets the outcome if it panics.
func (q *Queue[T]) handle(ctx context.Context, a *attempt, payload T) (err error) {
	defer func() {
		if r := recover(); r != nil {
			a.outcome = died(CausePanic, q.panicked(r))
			err = sluice.Mark(a.outcome.err, sluice.Verdict{Class: sluice.ClassPermanent, KeepUnits: true})
		}
	}()
	a.ran = true
	return q.config.Handle(context.WithValue(ctx, testhook.DeliveryKey{}, Delivery{
		ID: a.job.ID, Attempt: a.job.Attempts, Call: a.job.call(), Enqueued: time.Unix(0, a.job.Enqueued),
	}), payload)
}

// judge decides the outcome of a job whose handler has run, and failed.
func (q *Queue[T]) judge(job *record, e *sluice.Error, interrupted bool) outcome {
	if e.Verdict.UnknownOutcome {
		return died(CauseUnknownOutcome, e.Err)
	}
	if refusal := sluice.Refusal(e.Err); refusal != nil && passes(refusal) {
		if refusal.Reason == sluice.ReasonPaused { // an operator may end it at any moment
			wait := doubling.Delay(job.Postponements+1, pausedHold, pausedDelay)
			return postpone(job, min(wait, cmp.Or(refusal.RetryAfter, sluice.Forever)))
		}
		return postpone(job, refusal.RetryAfter)
	}
	return q.policy.afterError(job, e, interrupted)
}

// pausedDelay is the longest wait of a job whose handler's call is paused, though its own Call is not.
const pausedDelay = 30 * time.Second

// passes reports whether time alone ends the refusal of a call that the handler made.
func passes(refusal *sluice.Error) bool {
	return errors.Is(refusal, sluice.ErrLimited) || errors.Is(refusal, sluice.ErrExhausted) ||
		errors.Is(refusal, sluice.ErrBreakerOpen) || errors.Is(refusal, sluice.ErrPaused)
}

// panicked logs the stack. Only a deferred function calls it, with what it
// recovered, which is nil for a Goexit.
func (q *Queue[T]) panicked(value any) error {
	err := errors.New("runtime.Goexit was called")
	if value != nil {
		err = fmt.Errorf("panic: %v", value)
	}
	q.backlog.log.Error("callback panicked", "error", describe(err), "stack", string(debug.Stack()))
	return err
}
