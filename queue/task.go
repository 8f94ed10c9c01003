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
	earned         standing
	launched       time.Time
	admitted       chan struct{}
	written        atomic.Bool
	began          atomic.Pointer[time.Time] // when the job was recorded as running
	spare, overdue bool                      // see workers
	passedOver     string                    // a position at which a scan skipped the job
	awaitedBy      []branch                  // the holds that its success ends
}

// try puts a job to the guard, and returns once it is admitted or refused.
func (d *dispatcher) try(job record, earned standing) {
	t := d.launch(job, earned, sluice.NoWait)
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
	if earned.waited && t.refusal != nil && t.refusal.Reason == sluice.ReasonLimited && d.fatal == nil && !d.policy.suspect(&job) {
		d.joinLine(t)
	}
}

func (d *dispatcher) launch(job record, earned standing, maxWait time.Duration) *task {
	t := &task{
		attempt: attempt{job: job, maxWait: maxWait, persistent: true},
		lane:    job.lane(), position: job.position(), earned: earned, launched: time.Now(), admitted: make(chan struct{}),
	}
	ctx, cancel := context.WithCancel(sluice.WithPriority(d.work, job.Priority))
	// Until it is admitted, a job has no claim to the grace period.
	keep := context.AfterFunc(d.admitting, cancel)
	t.start = func() error {
		if maxWait == sluice.NoWait { // or joinLine has done it
			d.chargeTurn(t)
		}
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
	if t.ran {
		d.remember(t)
	}
	d.releaseCrowded()
	if t.outcome.fate == handled {
		d.release(t.awaitedBy...)
	}
	d.offer(t.lane, t.passedOver)
	if !t.started {
		d.offerAgain(t)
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

func (d *dispatcher) remember(t *task) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.history.add(pastAttempt{t.job.ID, t.lane, t.outcome.fate == handled})
	d.countFailureLocked(t)
}

// offerAgain gives a job that did not start its place back.
func (d *dispatcher) offerAgain(t *task) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.offerLocked(t.lane, t.position)
	if t.earned.kept {
		d.schedule.keepTag(t.lane, t.earned.tag)
	}
}

// chargeTurn may run on any goroutine.
func (d *dispatcher) chargeTurn(t *task) {
	call, turns := t.job.call(), &d.schedule.turns[t.lane.level]
	d.mu.Lock()
	furthest := turns.furthest
	d.mu.Unlock()
	cost := d.guard.TurnCost(call).Seconds()
	repriced := furthest.cost > 0 && d.guard.TurnCost(furthest.call).Seconds() < furthest.cost/2

	d.mu.Lock()
	defer d.mu.Unlock()
	if repriced {
		d.schedule.restartTurns(t.lane.level)
	}
	turns.charge(call, cost, t.earned)
}
