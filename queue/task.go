package queue

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
)

// A task is an attempt on a worker.
type task struct {
	attempt
	lane           lane
	position       string
	launched       time.Time
	admitted       chan struct{}
	written        atomic.Bool
	began          atomic.Pointer[time.Time] // when the job was recorded as running
	spare, overdue bool                      // see workers
	passedOver     string                    // a position at which a scan skipped the job
	awaitedBy      []branch                  // the holds that its success ends
}

// try puts a job to the guard, and returns once it is admitted or refused.
func (d *dispatcher) try(job record, waited bool) {
	t := d.launch(job, sluice.NoWait)
	overdue := time.NewTimer(answerWithin)
	defer overdue.Stop()
	for d.workers.tasks[job.ID] == t {
		select {
		case <-overdue.C:
			return
		case <-t.admitted:
			d.starting = append(d.starting, t)
			return
		case other := <-d.finished:
			d.finish(other)
		}
	}
	// A job that came back when it was told to, and still found no permit, is
	// losing them to callers that wait in the guard's line. It joins them, unless
	// that would take the only worker from jobs that could run.
	if waited && t.refusal != nil && t.refusal.Reason == sluice.ReasonLimited && d.fatal == nil &&
		!d.policy.suspect(&job) && !d.hasPatient() && (d.workers.size > 1 || d.widthOf(t) == wholeClass) {
		d.patient = d.launch(job, 0)
	}
}

func (d *dispatcher) hasPatient() bool {
	return d.patient != nil && !d.patient.written.Load()
}

func (d *dispatcher) launch(job record, maxWait time.Duration) *task {
	t := &task{
		attempt: attempt{job: job, maxWait: maxWait, persistent: true},
		lane:    job.lane(), position: job.position(), launched: time.Now(), admitted: make(chan struct{}),
	}
	ctx, cancel := context.WithCancel(sluice.WithPriority(d.work, job.Priority))
	// Until it is admitted, a job has no claim to the grace period.
	keep := context.AfterFunc(d.admitting, cancel)
	t.start = func() error {
		d.chargeTurn(&t.job)
		close(t.admitted)
		if !keep() {
			return context.Canceled
		}
		defer d.wake()
		defer t.written.Store(true)
		err := d.updateWithReserve(func(tx *txn) error { return tx.start(t.job) })
		now := time.Now()
		t.began.Store(&now)
		return err
	}
	d.workers.add(t, d.policy.suspect(&job))
	go func() {
		defer func() {
			keep()
			cancel()
			t.written.Store(true)
			d.finished <- t
		}()
		d.attempt(ctx, &t.attempt)
	}()
	return t
}

func (d *dispatcher) finish(t *task) {
	d.workers.remove(t, time.Now())
	d.releaseCrowded()
	if t.outcome.fate == handled {
		d.release(t.awaitedBy...)
	}
	d.offer(t.lane, t.passedOver)
	if !t.started {
		d.offer(t.lane, t.position)
	}
	switch {
	case t.refusal != nil:
		d.refused(t)
	case t.fault == nil:
		d.failures = 0
	case !errors.Is(t.fault, context.Canceled) && !errors.Is(t.fault, errWithdrawn):
		d.storeFailed(t.fault)
	}
}

// chargeTurn runs on the task's goroutine.
func (d *dispatcher) chargeTurn(job *record) {
	cost := d.guard.TurnCost(job.call())
	d.mu.Lock()
	defer d.mu.Unlock()
	d.schedule.turns[levelOf(job.Priority)].charge(job.Account, cost)
}
