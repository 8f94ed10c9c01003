package queue

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/sluice/sluice"
)

// Import takes in the stream of another queue's [Queue.HandOver], and returns how many jobs
// and dead letters it added. [Queue.Run] may be active. The two queues must have one Name.
//
// It adds nothing until the whole stream is in the Store and has proved sound, and an error
// up to then matches [ErrNotImported] as well as its cause, such as [ErrBadStream], [ErrFull]
// or [ErrTooLarge]. From then on it goes on even if ctx ends, and after an error some jobs
// may have been added.
//
// Importing a job again adds nothing, even once it is handled. The queue remembers its
// latest MaxJobs + 100,000 imports for that. A job joins its Sequence by the time when it was
// enqueued, and is not merged with one that has its Key here.
//
// Whoever can write the stream can run jobs, so authenticate its sender. ctx does not
// interrupt a Read that blocks.
func (q *Queue[T]) Import(ctx context.Context, stream io.Reader) (int, error) {
	b := q.backlog
	in := &intake{backlog: b, maxPayload: q.config.MaxPayload, offPeak: q.config.OffPeak, prefix: rand.Text()}
	defer in.clear()
	if err := in.receive(ctx, stream); err != nil {
		return 0, q.failed(fmt.Errorf("%w: %w", ErrNotImported, err))
	}
	added, err := b.sweep(context.WithoutCancel(ctx), keyRange{space: b.spaces.inbox, prefix: in.prefix}, pageJobs, (*txn).unpack)
	if err != nil {
		return added, q.failed(fmt.Errorf("the import stopped after %d jobs, and may be repeated: %w", added, err))
	}
	b.log.Info("imported a peer's backlog", "added", added)
	return added, nil
}

// An intake checks one stream and copies it to the inbox. There its jobs lie in the order
// in which they would run, so that a queue at work can start them as they are unpacked.
type intake struct {
	*backlog
	maxPayload int
	offPeak    Window
	prefix     string // of its keys in the inbox

	batch      []sluice.Change
	batchBytes int
	copied     int64
	all, fresh load // what has been copied, and the part that the queue does not hold

	sequence, order string // of the last waiting job
}

type load struct {
	jobs, pauses int
	bytes        int64
}

func (l *load) add(job *record) { l.jobs, l.bytes = l.jobs+1, l.bytes+job.size() }

func (in *intake) receive(ctx context.Context, stream io.Reader) error {
	if stream == nil {
		return errors.New("the stream is nil")
	}
	if err := cmp.Or(ctx.Err(), in.checkStaying(), in.checkIndex()); err != nil {
		return err
	}
	s, err := newStreamReader(stream, in.maxPayload)
	if err != nil {
		return err
	}
	switch e, err := s.next(); {
	case err != nil:
		return err
	case e.Queue != in.name:
		return fmt.Errorf("the stream is from a queue with another Name, %.64q", e.Queue)
	}
	for ctx.Err() == nil {
		e, err := s.next()
		switch {
		case err != nil:
		case e.End:
			return in.flush()
		case e.Job != nil && e.Pause == nil && isSound(e.Job) && e.Generation >= 0:
			err = in.receiveJob(e)
		case e.Pause != nil && e.Job == nil && isID(e.Pause.ID) && checkName("", e.Pause.Account) == nil:
			err = in.receivePause(e)
		default:
			err = s.damaged("is no valid job or pause")
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

func isID(id string) bool {
	_, err := hex.DecodeString(id)
	return err == nil && len(id) == 2*sortableLen
}

func isSound(job *record) bool {
	names := []string{job.Endpoint, job.Account, job.Key, job.Sequence, string(job.Cause), job.Error}
	return isID(job.ID) && job.call().Validate() == nil && len(job.payload) > 0 &&
		min(job.Attempts, job.Failures, job.Crashes, job.Postponements) >= 0 &&
		!slices.ContainsFunc(names, func(name string) bool { return checkName("", name) != nil })
}

func (in *intake) receivePause(e entry) error {
	if seen, err := in.reader().hasImported(e.Pause.ID, 1); err != nil || seen {
		return err
	}
	if in.all.pauses++; !in.isPaused(e.Pause.Account) {
		in.fresh.pauses++
	}
	if err := checkPauses(max(in.all.pauses, in.committed().Paused+in.fresh.pauses)); err != nil {
		return err
	}
	return in.copy(e, "!") // before every job
}

func (in *intake) receiveJob(e entry) error {
	job, order := e.Job, "~" // dead letters come last
	if job.Cause == "" {
		if order = levelOf(job.Priority).prefix() + sortable(job.Turn); job.Sequence != "" && job.Sequence == in.sequence {
			order = max(order, in.order)
		}
		in.sequence, in.order = job.Sequence, order
	}
	if seen, err := in.reader().hasImported(job.ID, e.Generation+1); err != nil || seen {
		return err
	}
	_, held, err := in.reader().registration(job.ID)
	if in.all.add(job); !held {
		in.fresh.add(job)
	}
	switch s := in.committed(); {
	case err != nil:
	case len(job.payload) > in.maxPayload:
		err = fmt.Errorf("%w: job %s has %d bytes, and MaxPayload is %d", ErrTooLarge, job.ID, len(job.payload), in.maxPayload)
	case job.OffPeak && job.Cause == "" && !in.offPeak.set():
		err = fmt.Errorf("job %s is OffPeak, but Config.OffPeak is not set", job.ID)
	case !held:
		err = in.checkRoom(&s, in.fresh.jobs, in.fresh.bytes)
	default: // which bounds the inbox
		err = in.checkRoom(&summary{}, in.all.jobs, in.all.bytes)
	}
	if err != nil {
		return err
	}
	return in.copy(e, order)
}

func (in *intake) copy(e entry, order string) error {
	value := e.encode()
	in.copied++
	in.batch = append(in.batch, sluice.Change{Key: in.prefix + order + sortable(in.copied), Value: value})
	if in.batchBytes += len(value); len(in.batch) < pageJobs && in.batchBytes < pageBytes {
		return nil
	}
	return in.flush()
}

func (in *intake) flush() error {
	batch := in.batch
	if in.batch, in.batchBytes = nil, 0; len(batch) == 0 {
		return nil
	}
	return in.update(func(tx *txn) error {
		if err := in.checkStaying(); err != nil {
			return err
		}
		tx.setReserve(true)
		for _, c := range batch {
			tx.put(in.spaces.inbox, c.Key, c.Value)
		}
		return nil
	})
}

func (in *intake) clear() {
	if in.copied == 0 {
		return
	}
	if err := in.erase(context.Background(), in.spaces.inbox, in.prefix); err != nil {
		in.log.Warn("a failed import takes up room until the queue is next opened", "error", describe(err))
	}
}

// unpack moves an entry out of the inbox, and reports whether that added a job.
func (tx *txn) unpack(key string) (added bool, _ error) {
	data, err := tx.get(tx.spaces.inbox, key)
	if err = cmp.Or(tx.b.checkStaying(), err); err != nil {
		return false, err
	}
	e, err := decodeEntry(data)
	if err != nil {
		return false, fmt.Errorf("a stored import is damaged: %w", err)
	}
	tx.delete(tx.spaces.inbox, key)
	if e.Pause != nil {
		if first, err := tx.noteImport(e.Pause.ID, 1); err != nil || !first {
			return false, err
		}
		return false, tx.pause(e.Pause.Account)
	}
	if first, err := tx.noteImport(e.Job.ID, e.Generation+1); err != nil || !first {
		return false, err
	}
	return tx.adopt(*e.Job, e.Generation+1)
}

// adopt adds a peer's job. The queue may hold it already, if a hand-over of its own was not confirmed.
func (tx *txn) adopt(job record, generation int64) (added bool, _ error) {
	entered, held, err := tx.registration(job.ID)
	if err != nil || held && entered.generation >= generation {
		return false, err
	}
	if held {
		own, err := tx.find(job.ID)
		if err != nil {
			return false, err
		}
		switch {
		case own.place == inDead && job.Cause == "":
			err = tx.discard(own.record)
		case own.place != inDead && tx.summary.Offer.covers(&own.record):
			err = tx.remove(own) // only the peer's copy says whether the job has been sent
		default:
			// The peer is about to forget its copy, so it must not take this one for a repeat.
			tx.put(tx.spaces.ids, job.ID, registration{entered.account, generation}.encode())
			return false, nil
		}
		if err != nil {
			return false, err
		}
	}
	if err := tx.takeIn(&job, generation); err != nil {
		return false, err
	}
	tx.summary.Imported++
	if job.Cause != "" {
		tx.file(job, inDead)
		return true, nil
	}
	return true, tx.joinByRank(job)
}
