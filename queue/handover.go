package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"
)

// HandOver moves the waiting jobs and dead letters to a peer, for when this queue's disk is
// going away. Accounts that are paused stay so, and are paused there too. Call it after
// [Queue.Run] has returned. It returns how many jobs and dead letters it moved.
//
// send carries the stream to the peer's [Queue.Import], and returns nil only once that has
// succeeded. Then the queue forgets the jobs. After any error it still has all of them, and
// HandOver may be repeated, also after a restart.
//
// peer names the destination's Store, so one with a fresh disk needs a new name. If a whole
// stream has left and send fails, that peer may have the jobs. A repeat to it adds nothing,
// but if they go to another peer or Run is called, they may run twice, and the NonIdempotent
// ones become dead letters. send rules that out by returning an error that matches
// [ErrNotImported].
//
// While HandOver works, whatever would change the queue fails with [ErrHandingOver]. After it
// has succeeded that goes on, so that no job lands on the disk, until Run is called again.
func (q *Queue[T]) HandOver(ctx context.Context, peer string, send func(ctx context.Context, stream io.Reader) error) (int, error) {
	if peer == "" || send == nil {
		return 0, q.failed(errors.New("HandOver needs the name of a peer and a function to send with"))
	}
	if q.running.Swap(true) {
		return 0, q.failed(errors.New("HandOver must wait until Run, or another HandOver, has returned"))
	}
	defer q.running.Store(false)
	n, err := q.backlog.handOver(ctx, peer, send)
	return n, q.failed(err)
}

func (b *backlog) handOver(ctx context.Context, peer string, send func(context.Context, io.Reader) error) (int, error) {
	if err := cmp.Or(ctx.Err(), checkName("a peer's name", peer), b.finishForgetting(ctx), b.checkIndex()); err != nil {
		return 0, err
	}
	left := b.setLeaving(true)
	defer func() { b.setLeaving(left) }()
	if err := b.settle(ctx); err != nil {
		return 0, err
	}

	before := b.committed()
	x := &outflow{backlog: b, peer: peer, earlier: before.Offer}
	if err := x.through(ctx, send); err != nil {
		if x.offered && (!x.whole || errors.Is(err, ErrNotImported)) {
			err = errors.Join(err, b.setOffer(x.earlier))
		}
		return 0, fmt.Errorf("it keeps its jobs, since the hand-over to %q failed: %w", peer, err)
	}
	if err := b.updateWithReserve((*txn).forget); err != nil {
		return 0, fmt.Errorf("peer %q has the jobs, but this queue could not forget them: %w", peer, err)
	}
	left = true
	b.log.Info("handed over the backlog", "peer", peer, "jobs", before.live(), "dead", before.deadLetters())
	if err := b.finishForgetting(ctx); err != nil {
		b.log.Warn("the jobs that were handed over take up room until the queue is next opened or run", "error", describe(err))
	}
	return before.live() + before.deadLetters(), nil
}

func (b *backlog) setLeaving(leaving bool) (was bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	was, b.leaving = b.leaving, leaving
	return was
}

// checkStaying is asked by each operation that would change what a stream holds.
func (b *backlog) checkStaying() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.leaving {
		return ErrHandingOver
	}
	return nil
}

// stay ends what a hand-over began, so that the queue can work again.
func (b *backlog) stay() error {
	if b.checkStaying() == nil {
		return nil
	}
	err := b.finishForgetting(context.Background())
	if err == nil {
		b.setLeaving(false)
	}
	return err
}

// settle waits for the commits and the calls of TryNow that began before the queue was leaving.
func (b *backlog) settle(ctx context.Context) error {
	if err := cmp.Or(b.view(func(*txn) error { return nil }), b.resolveAgain()); err != nil {
		return err
	}
	if err := b.await(ctx, func(s *summary) bool { return s.Running == 0 }); err != nil {
		return fmt.Errorf("a job is still running: %w", err)
	}
	return nil
}

// An outflow writes one stream, from a backlog that stands still.
type outflow struct {
	*backlog
	peer    string
	earlier offer
	out     *streamWriter

	risky   bool // the stream has a NonIdempotent job
	doubted bool // or one that another peer may have
	offered bool // the summary says so
	whole   bool // send has read the end
}

var errUnread = errors.New("send returned before it had read the whole stream")

// through gives send the stream, and returns nil if it took all of it and confirmed.
func (x *outflow) through(ctx context.Context, send func(context.Context, io.Reader) error) (err error) {
	r, w := io.Pipe()
	defer context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })()
	var writer sync.WaitGroup
	var unwritten error
	writer.Go(func() {
		unwritten = x.write(w)
		x.whole = unwritten == nil
		w.CloseWithError(unwritten)
	})
	defer func() {
		r.Close()
		writer.Wait()
		switch {
		case errors.Is(unwritten, io.ErrClosedPipe):
			err = cmp.Or(err, ctx.Err(), errUnread)
		case unwritten != nil:
			err = unwritten
		}
	}()
	if err := send(ctx, r); err != nil {
		return redacted{err}
	}
	return nil
}

func (x *outflow) write(w io.Writer) error {
	x.out = newStreamWriter(w)
	if err := cmp.Or(x.out.add(entry{Queue: x.name}), x.writePauses()); err != nil {
		return err
	}
	for _, space := range []string{x.spaces.ready, x.spaces.delayed, x.spaces.dead} {
		if err := x.writeJobs(space, ""); err != nil {
			return err
		}
	}
	// A peer imports nothing without the end. So the offer is noted last, when all else has been read.
	if err := x.out.Flush(); err != nil {
		return err
	}
	if x.risky {
		next := offer{x.earlier.Number + 1, x.peer}
		if x.doubted {
			next.Peer = ""
		}
		if err := x.setOffer(next); err != nil {
			return err
		}
		x.offered = true
	}
	return cmp.Or(x.out.add(entry{End: true}), x.out.Flush())
}

func (x *outflow) writePauses() error {
	for keys, err := range x.keys(keyRange{space: x.spaces.paused}, pageJobs) {
		if err != nil {
			return err
		}
		for _, key := range keys {
			id, err := x.read(x.spaces.paused, key)
			if err == nil {
				err = x.out.add(entry{Pause: &pausedEntry{string(id), strings.TrimSuffix(key, under(""))}})
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// writeJobs writes the followers of a Sequence straight after its head.
func (x *outflow) writeJobs(space, prefix string) error {
	for job, err := range x.jobs(space, prefix) {
		if err == nil {
			err = x.writeJob(job)
		}
		if err == nil && job.Sequence != "" && space != x.spaces.followers && space != x.spaces.dead {
			err = x.writeJobs(x.spaces.followers, under(job.Sequence))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (x *outflow) writeJob(job record) error {
	entered, _, err := x.reader().registration(job.ID)
	if err != nil {
		return err
	}
	if job.Cause == "" && job.NonIdempotent {
		x.risky = true
		if x.earlier.covers(&job) && x.earlier.Peer != x.peer {
			x.doubted = true
			job.die(x.earlier.doubt(), time.Now().UnixNano())
		}
	}
	job.Offer = 0
	return x.out.add(entry{Job: &job, Generation: entered.generation})
}

func (b *backlog) setOffer(o offer) error {
	return b.updateWithReserve(func(tx *txn) error {
		tx.summary.Offer = o
		return nil
	})
}

// covers reports whether a job must not be sent, because a peer may have sent it.
func (o offer) covers(job *record) bool { return job.NonIdempotent && job.Offer < o.Number }

func (o offer) doubt() outcome {
	peer := "a peer"
	if o.Peer != "" {
		peer = fmt.Sprintf("peer %q", o.Peer)
	}
	return died(CauseUnknownOutcome, fmt.Errorf("%s may have taken the job, in a hand-over that was not confirmed", peer))
}

// buryOffered makes a dead letter of a ready job that the offer covers.
func (b *backlog) buryOffered(job record) error {
	o := b.committed().Offer.doubt()
	err := b.updateWithReserve(func(tx *txn) error {
		if err := tx.start(job); err != nil {
			return err
		}
		return tx.resolve(job, o)
	})
	if errors.Is(err, errWithdrawn) {
		return nil
	}
	if err == nil {
		b.logDeath(job.ID, o)
	}
	return err
}

// forget gives up every job in one commit. finishForgetting then deletes them. The pauses
// stay, since an instance that hands over may only be restarting.
func (tx *txn) forget() error {
	s := &tx.summary
	s.HandedOver += uint64(s.live() + s.deadLetters())
	s.Ready, s.Delayed, s.Bytes, s.Dead, s.Offer, s.Forgetting = 0, 0, 0, nil, offer{}, true
	tx.onCommit(func() {
		for _, stop := range tx.b.stopped {
			stop.lanes = nil
		}
		tx.b.schedule.dropAll()
	})
	return nil
}

func (b *backlog) finishForgetting(ctx context.Context) error {
	if !b.committed().Forgetting {
		return nil
	}
	in := &b.spaces
	for _, space := range []string{in.ready, in.delayed, in.followers, in.dead, in.keys, in.sequences, in.ids, in.accounts} {
		if err := b.erase(ctx, space, ""); err != nil {
			return err
		}
	}
	// Or a peer that has resumed the account would take the next stream's pause for a repeat.
	_, err := b.sweep(ctx, keyRange{space: in.paused}, largeBatch, func(tx *txn, key string) (bool, error) {
		tx.namePause(key)
		return true, nil
	})
	if err != nil {
		return err
	}
	return b.updateWithReserve(func(tx *txn) error {
		tx.summary.Forgetting = false
		return nil
	})
}
