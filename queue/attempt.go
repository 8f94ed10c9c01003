package queue

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/sluice/sluice"
)

// An attempt is one try at a job.
type attempt struct {
	job     record
	maxWait time.Duration
	// start records the job as running. It is called at most once: after the guard has
	// agreed, so a refusal costs no write, and before the handler, so a crash is known.
	start func() error
	// persistent says that a job which has started waits for a permit to replace a
	// stale one. Otherwise it is put back.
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
	case a.outcome.fate != 0, a.fault != nil, !errors.As(e, &why):
	case a.ran:
		a.outcome = q.policy.afterError(&a.job, why, ctx.Err() != nil)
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
	_, err := sluice.Do(ctx, q.guard, call, func(ctx context.Context) (none struct{}, _ error) {
		if !a.started {
			a.job.Attempts++
			permitted := time.Now()
			if !a.begin() {
				return none, sluice.NotSent(a.fault)
			}
			if stale(q.guard, time.Since(permitted)) {
				return none, sluice.ErrStalePermit
			}
		}
		return none, q.handle(ctx, a, payload)
	})
	return err
}

// handle calls the handler, and sets the outcomes that need no verdict.
func (q *Queue[T]) handle(ctx context.Context, a *attempt, payload T) (err error) {
	defer func() {
		if r := recover(); r != nil {
			a.outcome = died(CausePanic, q.panicked(r))
			err = sluice.Mark(a.outcome.err, sluice.Verdict{Class: sluice.ClassPermanent, KeepUnits: true})
		}
	}()
	a.ran = true
	err = q.config.Handle(context.WithValue(ctx, deliveryKey{}, Delivery{
		ID: a.job.ID, Attempt: a.job.Attempts, Call: a.job.call(), Enqueued: time.Unix(0, a.job.Enqueued),
	}), payload)
	if err == nil {
		a.outcome = outcome{fate: handled}
	} else if refusal := sluice.Refusal(err); refusal != nil && passes(refusal) {
		a.outcome = postpone(&a.job, refusal.RetryAfter)
		return sluice.Mark(err, sluice.Verdict{NotApplied: true}) // it is not for Classify, which judges the provider
	}
	return err
}

// passes reports whether time alone ends a refusal by another guard, such as that of
// the handler's http.Client.
func passes(refusal *sluice.Error) bool {
	return errors.Is(refusal, sluice.ErrLimited) || errors.Is(refusal, sluice.ErrExhausted) || errors.Is(refusal, sluice.ErrBreakerOpen)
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
