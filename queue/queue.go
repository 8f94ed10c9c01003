package queue

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
)

// Errors to test for with errors.Is.
var (
	ErrFull        = errors.New("the queue is full")        // MaxJobs, MaxBytes or the bound on paused accounts is reached
	ErrTooLarge    = errors.New("the payload is too large") // it exceeds MaxPayload
	ErrDeadLetter  = errors.New("the job became a dead letter")
	ErrNotFound    = errors.New("no such job or dead letter")
	ErrRunning     = errors.New("the job is running")                  // so it cannot be canceled
	ErrHandingOver = errors.New("the queue is handing its jobs over")  // see [Queue.HandOver]
	ErrBadStream   = errors.New("the stream is not a whole hand-over") // it is empty, cut, damaged or something else
	ErrNotImported = errors.New("nothing was imported")                // see [Queue.Import]
)

// A Queue holds jobs with payloads of type T. It is safe for concurrent use. It
// has goroutines only during [Queue.Run], so there is nothing to close.
type Queue[T any] struct {
	guard   *sluice.Guard
	config  Config[T]
	policy  policy
	backlog *backlog
	running atomic.Bool
}

// New opens a queue whose jobs go through g. Jobs that were running when the
// process last died are put back, or become dead letters.
//
// One Name in one Store has one Queue. Opening it again takes it over, and the
// earlier Queue fails from then on.
func New[T any](g *sluice.Guard, config Config[T]) (*Queue[T], error) {
	if g == nil {
		return nil, errors.New("queue: the guard is nil")
	}
	if err := config.complete(); err != nil {
		return nil, err
	}
	q := &Queue[T]{
		guard:  g,
		config: config,
		policy: policy{config.Attempts, config.MaxCrashes, config.Backoff, config.MaxBackoff},
		backlog: &backlog{
			name: config.Name, spaces: spacesOf(config.Name),
			maxJobs: config.MaxJobs, maxBytes: config.MaxBytes, maxArrivals: arrivalsFor(config.MaxJobs),
			log: config.Logger.With("queue", config.Name),
		},
	}
	if err := q.backlog.open(config.Store, q.policy); err != nil {
		return nil, q.failed(err)
	}
	return q, nil
}

// Enqueue adds a job and returns its ID. With a Store, the job is on disk by
// then. After an error the job has not been added. Once writing has begun,
// Enqueue sees it through even if ctx ends.
func (q *Queue[T]) Enqueue(ctx context.Context, job Job[T]) (id string, err error) {
	r, stamp, err := q.newRecord(ctx, &job)
	if err == nil {
		id, _, err = q.add(r, stamp, false)
	}
	return id, q.failed(err)
}

// TryNow handles a job at once, on the caller's goroutine and context, if the
// guard allows it without waiting, and reports whether that succeeded. Otherwise
// the job is left in the queue, as by [Queue.Enqueue], and the error is nil. It
// is also left there if its account is paused, if the attempt fails and may be
// retried, or if the Store was so slow to record it that its turn has passed.
//
// If the job becomes a dead letter, TryNow returns its ID, and an error in which
// errors.Is finds [ErrDeadLetter] and the handler's error. After any other
// error the job has been neither run nor added.
//
// The job goes ahead of those queued, except for those of its Sequence, and
// takes none of the Workers.
func (q *Queue[T]) TryNow(ctx context.Context, job Job[T]) (id string, done bool, err error) {
	r, stamp, err := q.newRecord(ctx, &job)
	if err != nil {
		return "", false, q.failed(err)
	}
	// This look ahead only saves a permit. The commit decides.
	t, err := q.backlog.reader().ties(&r)
	if err != nil {
		return "", false, q.failed(err)
	}
	if t == (ties{}) && r.Due == 0 && q.backlog.mayStart(r.Account) && (!r.OffPeak || q.config.OffPeak.closedFor(time.Now()) == 0) {
		errQueued := errors.New("queued behind another job")
		a := &attempt{job: r, maxWait: sluice.NoWait}
		a.start = func() (err error) {
			var running bool
			if id, running, err = q.add(a.job, stamp, true); err == nil && !running {
				return errQueued
			}
			return err
		}
		q.attempt(ctx, a)
		switch {
		case a.started && a.outcome.fate == dead:
			return id, false, q.failed(fmt.Errorf("%w (%s): %w", ErrDeadLetter, a.outcome.cause, redacted{a.outcome.err}))
		case a.started, errors.Is(a.fault, errQueued):
			return id, a.started && a.outcome.fate == handled, nil
		case a.fault != nil:
			return "", false, q.failed(a.fault)
		}
	}
	id, _, err = q.add(r, stamp, false)
	return id, false, q.failed(err)
}

// Drain waits until no job is ready, delayed or running. It handles none itself, so
// [Queue.Run] must be active, and it does not stop others from adding more. Jobs that
// are not due yet and those of paused accounts are waited for; dead letters are not.
// If ctx ends first, the error wraps that of ctx and says what is left.
func (q *Queue[T]) Drain(ctx context.Context) error {
	err := q.backlog.await(ctx, func(s *summary) bool { return s.live() == 0 })
	if err != nil {
		s := q.backlog.committed()
		err = fmt.Errorf("it has not drained (ready %d, delayed %d, running %d, paused accounts %d): %w", s.Ready, s.Delayed, s.Running, s.Paused, err)
	}
	return q.failed(err)
}

func (q *Queue[T]) newRecord(ctx context.Context, job *Job[T]) (r record, stamp int64, err error) {
	if err := ctx.Err(); err != nil {
		return r, 0, err
	}
	if err := job.check(q.config.OffPeak); err != nil {
		return r, 0, err
	}
	payload, err := json.Marshal(&job.Payload)
	if err != nil {
		return r, 0, fmt.Errorf("Job.Payload does not encode: %w", err)
	}
	if len(payload) > q.config.MaxPayload {
		return r, 0, fmt.Errorf("%w: it has %d bytes, and MaxPayload is %d", ErrTooLarge, len(payload), q.config.MaxPayload)
	}
	now := time.Now()
	stamp, id := q.backlog.newID(now)
	c := job.Call
	r = record{
		ID: id, Enqueued: now.UnixNano(), Turn: stamp, payload: payload,
		Endpoint: c.Endpoint, Account: c.Account, Cost: c.Cost, Priority: c.Priority,
		InputTokens: c.Units.InputTokens, OutputTokens: c.Units.OutputTokens, Points: c.Units.Points,
		NonIdempotent: c.NonIdempotent, MaxAttempts: c.Attempts,
		OffPeak: job.OffPeak, Key: job.Key, Sequence: job.Sequence,
	}
	if job.NotBefore.After(now) {
		r.Due = job.NotBefore.UnixNano()
		r.Turn = max(r.Turn, r.Due)
	}
	return r, stamp, nil
}

func (q *Queue[T]) add(r record, stamp int64, run bool) (id string, running bool, err error) {
	err = q.backlog.update(func(tx *txn) (err error) {
		id, running, err = tx.add(r, stamp, run)
		return err
	})
	if err != nil {
		return "", false, err
	}
	return id, running, nil
}

func (q *Queue[T]) failed(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("queue %q: %w", q.config.Name, err)
}

// redacted is an error whose text has lost its secrets.
type redacted struct{ err error }

func (r redacted) Error() string { return describe(r.err) }
func (r redacted) Unwrap() error { return r.err }
