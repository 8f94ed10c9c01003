package queue

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/doubling"
)

// Run handles jobs and sends digests until ctx ends. Then it starts no more,
// gives the running ones [Config.Grace] to finish, cancels the rest and puts
// them back, and returns nil once their handlers have returned. Handlers see
// the values of ctx. If jobs or dead letters are left, Run logs how many: see
// [Queue.Drain] and [Queue.HandOver] for ways to leave none.
//
// While the Store fails, Run logs it and keeps trying. It returns an error when
// a job finds the guard or the Store closed, or if it has to stop with an outcome
// unrecorded. An idle Run ends only with ctx. Only one may be active at a time.
func (q *Queue[T]) Run(ctx context.Context) error {
	if q.running.Swap(true) {
		return q.failed(errors.New("it is already running, or handing over"))
	}
	defer q.running.Store(false)

	ctx, stop := context.WithCancel(ctx)
	var chores sync.WaitGroup
	defer chores.Wait()
	defer stop()
	chores.Go(func() { q.sendDigests(ctx) })
	chores.Go(func() { q.backlog.takeCensus(ctx) })

	work, interrupt := context.WithCancel(context.WithoutCancel(ctx))
	defer interrupt()
	d := &dispatcher{
		backlog: q.backlog, guard: q.guard, policy: q.policy, attempt: q.attempt,
		workers: newWorkers(q.config.Workers), offPeak: q.config.OffPeak,
		admitting: ctx, work: work, finished: make(chan *task),
		crowded: map[branch]bool{}, runs: newFailureRuns(), fair: q.guard.TurnCost(sluice.Call{}) > 0,
	}
	d.dispatch()

	stop()
	defer time.AfterFunc(q.config.Grace, interrupt).Stop()
	for len(d.workers.tasks) > 0 {
		d.finish(<-d.finished)
	}
	err := cmp.Or(q.backlog.resolveAgain(), d.fatal)
	q.backlog.logBacklog()
	return q.failed(err)
}

func (b *backlog) logBacklog() {
	if s := b.committed(); s.live()+s.deadLetters() > 0 {
		b.log.Warn("stopped with a backlog", "ready", s.Ready, "delayed", s.Delayed, "running", s.Running, "dead", s.deadLetters(), "stored", !b.inMemory)
	}
}

const (
	// longestNap bounds every wait, so that a change of the clock or of the
	// guard's settings is noticed.
	longestNap = time.Minute
	// answerWithin bounds the wait for the guard to admit or refuse a job. That
	// takes longer only if a hook of the guard's hangs, which must not stop the rest.
	answerWithin = 10 * time.Second
	// longestPause bounds the wait before a failing Store is tried again.
	longestPause = 30 * time.Second
)

// A dispatcher puts jobs to the guard one at a time and in order, without
// waiting for permits, so that only jobs that can run take a worker. Its fields
// belong to the goroutine of Run.
type dispatcher struct {
	*backlog
	guard     *sluice.Guard
	policy    policy
	attempt   func(context.Context, *attempt)
	offPeak   Window
	fair      bool            // accounts take turns
	admitting context.Context // ends when no more jobs may start
	work      context.Context // ends when running jobs must stop

	workers  workers
	crowded  map[branch]bool // the accounts that are held until there is a worker for them
	runs     failureRuns
	finished chan *task
	starting []*task // admitted, oldest first, and perhaps not yet written
	patients patients
	clearing bool // a suspect waits for the others to finish

	failures int // of the Store, in a row
	resumeAt time.Time
	fatal    error
}

func (d *dispatcher) dispatch() {
	timer := time.NewTimer(longestNap)
	defer timer.Stop()
	for d.admitting.Err() == nil && d.fatal == nil {
		nap := d.step(time.Now())
		if nap <= 0 {
			select {
			case t := <-d.finished:
				d.finish(t)
			default:
			}
			continue
		}
		timer.Reset(nap)
		select {
		case t := <-d.finished:
			d.finish(t)
		case <-d.changed:
		case <-timer.C:
		case <-d.admitting.Done():
		}
	}
}

// step tries to start one job, and says how long there is nothing to do.
func (d *dispatcher) step(now time.Time) time.Duration {
	if now.Before(d.resumeAt) {
		return d.resumeAt.Sub(now)
	}
	if err := cmp.Or(d.stay(), d.resolveAgain()); err != nil {
		d.storeFailed(err)
		return 0
	}
	// Promotion may need the room that ready jobs would free, so its failure does not stop them.
	if err := d.promote(now); err != nil {
		d.report(err)
	}
	if !d.canStart(now) {
		return d.nap(now, false)
	}

	d.mu.Lock()
	l, position, earned := d.schedule.take(now)
	d.schedule.inHand.position, d.schedule.inHand.offPeak = position, l.offPeak
	d.mu.Unlock()
	if position == "" {
		return d.nap(now, true)
	}
	defer func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.schedule.inHand.position = ""
	}()
	if wait := d.offPeak.closedFor(now); l.offPeak && wait > 0 {
		d.hold(l.widen(wholeClass), wait)
		d.offer(l, position)
		return 0
	}
	if !d.hasWorkerFor(l.account) {
		d.crowded[l.widen(wholeAccount)] = true
		d.hold(l.widen(wholeAccount), longestNap)
		d.offer(l, position)
		return 0
	}
	job, next, err := d.first(l, position, d.passOver)
	d.setUnreadable(err != nil)
	switch {
	case err != nil:
		d.report(err)
		d.hold(l.widen(oneLane), longestPause)
		d.offer(l, position)
	case job.ID == "":
	case job.position() != position:
		d.offer(l, job.position())
	case d.committed().Offer.covers(&job):
		if err := d.buryOffered(job); err != nil {
			d.storeFailed(err)
		}
		d.offer(l, position)
	case d.policy.suspect(&job) && d.workers.suspect != nil:
		d.hold(l.widen(oneLane), time.Second)
		d.offer(l, position)
	case d.policy.suspect(&job) && d.workers.onTime() > 0:
		d.clearing = true
		d.offer(l, position)
	default:
		d.offer(l, next)
		d.try(job, earned)
	}
	return 0
}

func (d *dispatcher) canStart(now time.Time) bool {
	d.starting = slices.DeleteFunc(d.starting, func(t *task) bool { return t.written.Load() })
	d.workers.review(now)
	if d.workers.onTime() == 0 {
		d.clearing = false
	} else if d.clearing || d.failures > 0 {
		return false
	}
	if !d.workers.anyFree() {
		return false
	}
	// Permits that are taken while a write stalls would only go stale.
	return len(d.starting) == 0 || !stale(d.guard, now.Sub(d.starting[0].launched))
}

// nap is the time until a delayed job is due, a handler may be overdue or, if holds matter, one ends.
func (d *dispatcher) nap(now time.Time, holds bool) time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	nap := min(longestNap, time.Unix(0, slices.Min(d.nextDue[:])).Sub(now))
	if d.workers.onTime() > 0 {
		nap = min(nap, d.workers.reviewAt.Sub(now))
	}
	if n := d.schedule.firstHeld(); holds && n != nil {
		nap = min(nap, n.until.Sub(now))
	}
	return nap
}

// passOver reports whether a worker has the job at position. Such a job is
// still among the ready ones, or is there again.
func (d *dispatcher) passOver(position string) bool {
	t := d.workers.tasks[position[min(len(position), sortableLen):]]
	if t != nil {
		t.passedOver = position
	}
	return t != nil
}

// releaseCrowded lets the accounts go on for which there is a worker again.
func (d *dispatcher) releaseCrowded() {
	for b := range d.crowded {
		if d.hasWorkerFor(b.account) {
			delete(d.crowded, b)
			d.release(b)
		}
	}
}

// storeFailed pauses the dispatcher, which then runs one job at a time until
// one succeeds. Each job that cannot be recorded wastes a permit.
func (d *dispatcher) storeFailed(err error) {
	if now := time.Now(); !now.Before(d.resumeAt) {
		d.failures++
		d.resumeAt = now.Add(doubling.Delay(d.failures, time.Second, longestPause))
		d.report(err)
	}
}

func (d *dispatcher) report(err error) {
	if errors.Is(err, errReplaced) || errors.Is(err, sluice.ErrClosed) {
		d.fatal = err
		return
	}
	d.log.Error("the store failed; jobs wait until it recovers", "error", describe(err))
}

func (d *dispatcher) setUnreadable(unreadable bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.unreadable = unreadable
}

func (d *dispatcher) offer(l lane, position string) {
	if position != "" {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.offerLocked(l, position)
	}
}

func (d *dispatcher) hold(b branch, wait time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.schedule.hold(b, time.Now().Add(min(wait, longestNap)))
}

func (d *dispatcher) release(branches ...branch) {
	for _, b := range branches {
		d.mu.Lock()
		d.schedule.release(b)
		d.mu.Unlock()
	}
}
