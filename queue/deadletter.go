package queue

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"time"

	"github.com/sluice/sluice"
)

// A DeadLetter is a job that was given up on. It is kept until it is requeued
// or deleted.
type DeadLetter struct {
	ID    string
	Cause Cause
	// Error is the first kilobyte of the last error. URLs in it have lost their
	// query and user name.
	Error    string
	Attempts int
	Enqueued time.Time
	Died     time.Time

	// The rest is from the [Job]. Payload stays JSON, since it may not decode.
	Call     sluice.Call
	Key      string
	Sequence string
	Payload  json.RawMessage
}

func (r *record) deadLetter() DeadLetter {
	return DeadLetter{
		ID: r.ID, Cause: r.Cause, Error: r.Error, Attempts: r.Attempts,
		Enqueued: time.Unix(0, r.Enqueued).UTC(), Died: time.Unix(0, r.Died).UTC(),
		Call: r.call(), Key: r.Key, Sequence: r.Sequence, Payload: r.payload,
	}
}

// DeadLetters yields the dead letters in the order in which they were enqueued.
// An error ends it. The loop may requeue or delete them as it goes.
func (q *Queue[T]) DeadLetters() iter.Seq2[DeadLetter, error] {
	return func(yield func(DeadLetter, error) bool) {
		for job, err := range q.backlog.jobs(q.backlog.spaces.dead, "") {
			if err != nil {
				yield(DeadLetter{}, q.failed(err))
				return
			}
			if !yield(job.deadLetter(), nil) {
				return
			}
		}
	}
}

// DeadLetter returns one dead letter, or [ErrNotFound].
func (q *Queue[T]) DeadLetter(id string) (DeadLetter, error) {
	job, err := q.backlog.reader().deadLetter(id)
	if err != nil {
		return DeadLetter{}, q.failed(err)
	}
	return job.deadLetter(), nil
}

// Requeue turns a dead letter back into a job, with the same ID and a full set
// of attempts, at the back of the queue and of its Sequence. It is not merged
// with a job that has taken its Key meanwhile. An unknown id is [ErrNotFound].
func (q *Queue[T]) Requeue(id string) error {
	return q.changeDead(id, (*txn).requeue)
}

// Delete removes a dead letter for good, or returns [ErrNotFound].
func (q *Queue[T]) Delete(id string) error { return q.changeDead(id, (*txn).discard) }

func (q *Queue[T]) changeDead(id string, change func(*txn, record) error) error {
	return q.failed(q.backlog.updateWithReserve(func(tx *txn) error {
		job, err := tx.deadLetter(id)
		if err = cmp.Or(tx.b.checkStaying(), err); err != nil {
			return err
		}
		return change(tx, job)
	}))
}

// A DeadFilter chooses the dead letters that match each field that is set. The zero
// DeadFilter chooses all of them.
type DeadFilter struct {
	Cause Cause
	// Account is a pointer because "" is an account too: that of the jobs which name none.
	Account *string
}

// RequeueAll is [Queue.Requeue] for the dead letters that filter chooses, in the order in
// which they were enqueued. It works in small commits between which the queue goes on, so
// jobs that die meanwhile may be included. It returns how many it requeued, also when ctx
// or an error stops it partway.
func (q *Queue[T]) RequeueAll(ctx context.Context, filter DeadFilter) (int, error) {
	n, err := q.backlog.changeAllDead(ctx, filter, (*txn).requeue)
	return n, q.failed(err)
}

// DeleteAll is [Queue.Delete] for the dead letters that filter chooses. It works as
// [Queue.RequeueAll] does.
func (q *Queue[T]) DeleteAll(ctx context.Context, filter DeadFilter) (int, error) {
	n, err := q.backlog.changeAllDead(ctx, filter, (*txn).discard)
	return n, q.failed(err)
}

func (b *backlog) changeAllDead(ctx context.Context, filter DeadFilter, change func(*txn, record) error) (int, error) {
	chosen := func(job record) bool { return filter.Cause == "" || job.Cause == filter.Cause }
	keys := keyRange{space: b.spaces.dead, keep: func(value []byte) bool {
		job, err := decodeRecord(value)
		return err != nil || chosen(job) // the commit reports the damage
	}}
	if filter.Account != nil {
		if err := b.checkAccount(*filter.Account); err != nil {
			return 0, err
		}
		keys = keyRange{space: b.spaces.accounts, prefix: under(*filter.Account), keep: func(at []byte) bool { return location(at).place() == inDead }}
	}
	return b.sweep(ctx, keys, smallBatch, func(tx *txn, key string) (bool, error) {
		job, err := tx.deadLetter(key[len(keys.prefix):])
		switch err = cmp.Or(b.checkStaying(), err); {
		case errors.Is(err, ErrNotFound):
			return false, nil
		case err != nil || !chosen(job):
			return false, err
		}
		return true, change(tx, job)
	})
}

func (tx *txn) requeue(job record) error {
	t, err := tx.ties(&job)
	if err != nil {
		return err
	}
	was, _, err := tx.registration(job.ID)
	if err != nil {
		return err
	}
	tx.lift(job, inDead)
	job.Turn, _ = tx.b.newID(time.Now())
	job.Failures, job.Crashes, job.Died, job.Cause, job.Error = 0, 0, 0, "", ""
	tx.register(&job, was.generation+1)
	tx.joinLast(job, t, job.Turn)
	return nil
}

func (tx *txn) discard(job record) error {
	tx.lift(job, inDead)
	tx.unregister(job)
	return nil
}

// Export writes the dead letters to w as JSON Lines, one [DeadLetter] to a line.
// They stay in the queue. Waiting jobs are not written: [Queue.HandOver] moves both.
func (q *Queue[T]) Export(w io.Writer) error {
	encoder := json.NewEncoder(w)
	for letter, err := range q.DeadLetters() {
		if err != nil {
			return err
		}
		if err := encoder.Encode(letter); err != nil {
			return q.failed(err)
		}
	}
	return nil
}

func (r reader) deadLetter(id string) (record, error) {
	data, err := r.get(r.spaces.dead, id)
	if err != nil {
		return record{}, err
	}
	if data == nil {
		return record{}, fmt.Errorf("%w: no dead letter has the ID %.64q", ErrNotFound, id)
	}
	return decodeRecord(data)
}
