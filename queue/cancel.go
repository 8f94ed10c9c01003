package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Cancel removes a waiting job for good. That frees its Key, and lets the next job of its
// Sequence run. After a nil error the job does not start again.
//
// A running job is left alone, since its call may already have taken effect: the error is
// [ErrRunning]. An unknown id, or that of a dead letter, is [ErrNotFound].
func (q *Queue[T]) Cancel(id string) error {
	if err := q.backlog.checkIndex(); err != nil {
		return q.failed(err)
	}
	return q.failed(q.backlog.updateWithReserve(func(tx *txn) error { return tx.cancel(id) }))
}

// CancelAccount is [Queue.Cancel] for the jobs that an account has when it is called. None of
// the account's jobs starts meanwhile. Those already running are left, and may come back to
// wait for a retry.
//
// It works in small commits between which the queue goes on. It returns how many it
// canceled, also when ctx or an error stops it partway.
func (q *Queue[T]) CancelAccount(ctx context.Context, account string) (int, error) {
	n, err := q.backlog.cancelAccount(ctx, account)
	return n, q.failed(err)
}

func (b *backlog) cancelAccount(ctx context.Context, account string) (int, error) {
	if err := cmp.Or(ctx.Err(), b.checkAccount(account)); err != nil {
		return 0, err
	}
	// Or a follower would start in the moment between the end of its head and its own.
	defer b.stopBriefly(account)()
	_, begun := b.newID(time.Now())

	// An imported job may have an ID from a clock that is ahead, so begun cannot end the range.
	r, last := b.liveJobsOf(account), ""
	err := b.scan(r, largeBatch, func(key string, _ []byte) { last = key }, func() bool { return ctx.Err() == nil })
	if err = cmp.Or(err, ctx.Err()); err != nil || last == "" {
		return 0, err
	}
	r.through = last
	return b.sweep(ctx, r, smallBatch, func(tx *txn, key string) (bool, error) {
		id := key[len(r.prefix):]
		if id > begun {
			if entered, _, err := tx.registration(id); err != nil || entered.generation == 0 {
				return false, err // it was enqueued here since
			}
		}
		err := tx.cancel(id)
		if errors.Is(err, ErrNotFound) || errors.Is(err, ErrRunning) {
			return false, nil
		}
		return true, err
	})
}

func (tx *txn) cancel(id string) error {
	job, err := tx.find(id)
	switch err = cmp.Or(tx.b.checkStaying(), err); {
	case err != nil:
		return err
	case job.place == inRunning:
		return fmt.Errorf("%w: %s", ErrRunning, id)
	case job.place == inDead:
		return fmt.Errorf("%w: %s is no longer a job, but a dead letter", ErrNotFound, id)
	}
	tx.summary.Canceled++
	return tx.remove(job)
}

// remove takes a waiting job out of the queue, and out of its Sequence.
func (tx *txn) remove(job found) error {
	tx.withdraw(job)
	tx.unregister(job.record)
	if job.place != inFollowers {
		return tx.untie(job.record)
	}
	t, err := tx.ties(&job.record)
	tx.freeKey(job.record, t)
	return err
}

// withdraw lifts a waiting job that the dispatcher has not asked for.
func (tx *txn) withdraw(job found) {
	tx.lift(job.record, job.place)
	if job.place == inReady && !slices.Contains(tx.thinned, job.lane()) {
		tx.thinned = append(tx.thinned, job.lane())
	}
}

// reviewThinned reads, after the write, where the lanes that lost jobs now begin. A position
// that is too early would do for the dispatcher, but it takes room and shows in OldestAge.
func (tx *txn) reviewThinned() {
	for _, l := range tx.thinned {
		first := ""
		err := tx.b.store.Scan(tx.spaces.ready, l.prefix(), func(key string, _ []byte) bool {
			if position, inLane := strings.CutPrefix(key, l.prefix()); inLane {
				first = position
			}
			return false
		})
		if err == nil {
			tx.onCommit(func() { tx.b.advanceLocked(l, first) })
		}
	}
}
