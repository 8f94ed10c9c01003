package queue

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/doubling"
	"github.com/sluice/sluice/internal/redact"
)

type fate int8

const (
	handled   fate = iota + 1
	postponed      // through no fault of its own
	retried        // it failed
	recovered      // the process died
	dead
)

// An outcome says what becomes of a job that has run.
type outcome struct {
	fate  fate
	delay time.Duration
	// stepsBack sends the job to the back of the line, so that the next attempts, and
	// the probes of an open breaker, fall on other jobs.
	stepsBack bool
	// throttled says that the provider has paused the jobs within that width.
	throttled bool
	pauses    width

	// For a dead job.
	cause  Cause
	err    error
	detail string
}

// answered reports whether the provider dealt with the job, if only to reject it.
func (o outcome) answered() bool { return o.fate == handled || o.cause == CausePermanent }

func (o outcome) failed() bool { return o.fate == retried || o.fate == dead && !o.answered() }

const maxDetail = 1024

func died(cause Cause, err error) outcome {
	return outcome{fate: dead, cause: cause, err: err, detail: describe(err)}
}

// describe gives err in a form fit for files and logs.
func describe(err error) string {
	text := redact.URLs(fmt.Sprint(err)) // unlike err.Error, Sprint survives a nil pointer
	return strings.ToValidUTF8(text[:min(len(text), maxDetail)], "")
}

// A policy decides the outcomes. Its methods bring the job's counts up to date.
type policy struct {
	attempts, maxCrashes int
	backoff, maxBackoff  time.Duration
}

// afterError judges an attempt that ran and failed.
func (p policy) afterError(job *record, e *sluice.Error, interrupted bool) outcome {
	// The guard has the last word on longer waits: the job asks it again.
	asked := min(cmp.Or(e.RetryAfter, e.Verdict.RetryAfter), day)
	v := e.Verdict
	switch {
	case v.Class == sluice.ClassThrottled && !v.NoRetry, v.Class == sluice.ClassExhausted:
		o := postpone(job, asked)
		o.throttled, o.pauses = true, widthOfScope(v.Scope)
		return o
	case v.Class == sluice.ClassPermanent, v.Class == sluice.ClassNotFound:
		return died(CausePermanent, e.Err)
	case v.Class == sluice.ClassUnauthorized:
		return p.afterFailure(job, asked, CauseUnauthorized, e.Err)
	case job.NonIdempotent && !v.NotApplied:
		return died(CauseUnknownOutcome, e.Err)
	case interrupted:
		return outcome{fate: postponed}
	case v.NoRetry:
		return died(CausePermanent, e.Err)
	}
	return p.afterFailure(job, asked, CauseOutOfAttempts, e.Err)
}

// postpone puts back a job that was turned away, which costs it no attempt. The first
// time it keeps its place, since a throttle seldom has to do with the job that meets it.
func postpone(job *record, wait time.Duration) outcome {
	job.Attempts--
	job.Postponements++
	return outcome{fate: postponed, delay: cmp.Or(min(wait, day), time.Second), stepsBack: job.postponedAgain()}
}

func (p policy) afterFailure(job *record, asked time.Duration, cause Cause, err error) outcome {
	if job.Failures++; job.Failures >= cmp.Or(job.MaxAttempts, p.attempts) {
		return died(cause, err)
	}
	delay := doubling.Delay(job.Failures, p.backoff, p.maxBackoff)
	return outcome{fate: retried, delay: max(delay-rand.N(delay/2+1), asked), stepsBack: true}
}

// afterCrash judges a job that was running when the process died.
func (p policy) afterCrash(job *record) outcome {
	job.Crashes++
	switch {
	case job.NonIdempotent:
		return died(CauseUnknownOutcome, errors.New("the process ended while the job ran"))
	case job.Crashes >= p.maxCrashes:
		return died(CauseCrash, fmt.Errorf("the process ended while the job ran, %d times", job.Crashes))
	}
	return outcome{fate: recovered}
}

// suspect reports whether a job must run alone, so that if it is what kills the process,
// it takes no other job with it. Overdue handlers are the exception, lest one that hangs
// stop the queue for good; but two suspects never run together.
func (p policy) suspect(job *record) bool {
	return job.Crashes > 0 && job.Crashes >= min(2, p.maxCrashes-1)
}
