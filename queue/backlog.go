package queue

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"iter"
	"log/slog"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/groupcommit"
)

var errReplaced = errors.New("a newer Queue has opened the same Name in this Store")

const never = math.MaxInt64

// A backlog is the jobs in the Store, and the little that is kept in memory to
// find the next one. It is safe for concurrent use.
type backlog struct {
	name        string
	store       *journal
	inMemory    bool
	spaces      spaces
	owner       []byte // tells this backlog from another on the same spaces
	maxJobs     int
	maxBytes    int64
	maxArrivals int64
	log         *slog.Logger
	commits     groupcommit.Group[*operation]
	changed     chan struct{} // wakes Run

	mu         sync.Mutex
	summary    summary // as committed; its maps are replaced, never changed
	stamp      int64
	schedule   schedule
	history    history
	progress   progress
	nextDue    [levels]int64  // no delayed job is due earlier
	lookedAt   [levels]string // the key from which lookAhead goes on; only Run uses it
	unresolved []resolution   // outcomes that the Store refused; at most one for each running job
	unwritable bool
	unreadable bool
	stopped    map[string]*stop // by account
	leaving    bool             // from the start of a hand-over until it fails, or Run is called again
	nextCommit chan struct{}    // made by await, and closed by the next commit
}

// An operation changes the backlog. It may run twice, so it keeps no state. An
// error that it returns before its first change leaves its batch alone.
type operation struct {
	apply   func(*txn) error
	looks   bool // it changes nothing
	refusal error
}

// update applies an operation, and returns once its changes are in the Store.
func (b *backlog) update(apply func(*txn) error) error { return b.do(&operation{apply: apply}) }

// view reads the backlog while no job moves.
func (b *backlog) view(look func(*txn) error) error {
	return b.do(&operation{apply: look, looks: true})
}

func (b *backlog) do(op *operation) error {
	if err := b.commits.Do(op); err != nil {
		return err
	}
	return op.refusal
}

func (b *backlog) commit(ops []*operation) error {
	// Two backlogs would each write their own summary, and run each job twice.
	if owner, err := b.read(b.spaces.meta, ownerKey); err != nil {
		return err
	} else if !bytes.Equal(owner, b.owner) {
		return errReplaced
	}
	tx := b.newTxn(len(ops))
	applied := false
	for _, op := range ops {
		before := len(tx.changes)
		if op.refusal = op.apply(tx); op.refusal != nil && len(tx.changes) > before {
			return op.refusal
		}
		applied = applied || op.refusal == nil && !op.looks
	}
	if !applied {
		return nil
	}
	s := &tx.summary
	tx.put(b.spaces.meta, summaryKey, mustJSON(s))
	// An empty queue keeps no journal, and an upgrade must find out now whether its index fits.
	err := b.store.write(tx.changes, !b.inMemory && s.live()+s.deadLetters() > 0 && s.Upgrade == nil)
	if err == nil {
		tx.reviewThinned()
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	if b.unwritable = err != nil; b.unwritable {
		return err
	}
	b.progress.committed(&b.summary, &tx.summary, tx.moves)
	b.summary = tx.summary
	for _, learn := range tx.lessons {
		learn()
	}
	if b.nextCommit != nil {
		close(b.nextCommit)
		b.nextCommit = nil
	}
	b.wake()
	return nil
}

// await returns once the committed summary is as wanted, or ctx has ended.
func (b *backlog) await(ctx context.Context, wanted func(*summary) bool) error {
	for {
		b.mu.Lock()
		if b.nextCommit == nil {
			b.nextCommit = make(chan struct{})
		}
		s, committed := b.summary, b.nextCommit
		b.mu.Unlock()
		if wanted(&s) {
			return nil
		}
		select {
		case <-committed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (b *backlog) wake() {
	select {
	case b.changed <- struct{}{}:
	default:
	}
}

func (b *backlog) committed() summary {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.summary
}

// newID returns a stamp that grows even if the clock does not, and an ID that
// sorts by it.
func (b *backlog) newID(now time.Time) (stamp int64, id string) {
	b.mu.Lock()
	b.stamp = max(b.stamp+1, now.UnixNano())
	stamp = b.stamp
	b.mu.Unlock()
	var random [8]byte
	_, _ = rand.Read(random[:]) // never fails
	return stamp, sortable(stamp) + hex.EncodeToString(random[:])
}

// read returns a copy of one value, or nil.
func (b *backlog) read(space, key string) (value []byte, err error) {
	err = b.store.Scan(space, key, func(k string, v []byte) bool {
		if k == key {
			value = append([]byte{}, v...)
		}
		return false
	})
	return value, err
}

// A page of jobs ends at whichever of these it reaches first.
const (
	pageJobs  = 500
	pageBytes = 4 << 20
)

// page reads, in order, jobs whose keys are at least from and below end ("" for
// no end). next is the key that follows them, or "".
func (b *backlog) page(space, from, end string) (jobs []record, next string, err error) {
	size := 0
	var damage error
	err = b.store.Scan(space, from, func(key string, value []byte) bool {
		if len(jobs) == pageJobs || size >= pageBytes || end != "" && key >= end {
			next = key
			return false
		}
		var job record
		job, damage = decodeRecord(value)
		jobs, size = append(jobs, job), size+len(value)
		return damage == nil
	})
	if err = cmp.Or(err, damage); err != nil {
		return nil, "", err
	}
	return jobs, next, nil
}

// jobs yields, a page at a time, the jobs whose keys have a prefix. An error ends it.
func (b *backlog) jobs(space, prefix string) iter.Seq2[record, error] {
	return func(yield func(record, error) bool) {
		for from, end := prefix, prefix+"\xff"; from < end; {
			jobs, next, err := b.page(space, from, end)
			if err != nil {
				yield(record{}, err)
				return
			}
			for _, job := range jobs {
				if !yield(job, nil) {
					return
				}
			}
			from = cmp.Or(next, end)
		}
	}
}

// first returns the lane's first job from a position on, if it has one, and the
// position of the next. It passes over the jobs that skip names.
func (b *backlog) first(l lane, from string, skip func(position string) bool) (job record, next string, err error) {
	prefix := l.prefix()
	var damage error
	err = b.store.Scan(b.spaces.ready, prefix+from, func(key string, value []byte) bool {
		position, inLane := strings.CutPrefix(key, prefix)
		switch {
		case !inLane:
			return false
		case skip(position):
			return true
		case job.ID != "":
			next = position
			return false
		}
		job, damage = decodeRecord(value)
		return damage == nil
	})
	return job, next, cmp.Or(err, damage)
}

func (b *backlog) hasRoom(l lane) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.stopped[l.account] != nil || b.schedule.hasRoom(l)
}

// A resolution is the outcome of a running job.
type resolution struct {
	job     record
	outcome outcome
}

// resolve records outcomes. If the Store refuses them they are kept for Run to
// try again, and meanwhile the jobs count as running.
func (b *backlog) resolve(all ...resolution) error {
	err := b.updateWithReserve(func(tx *txn) error {
		for _, s := range all {
			if err := tx.resolve(s.job, s.outcome); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.unresolved = append(b.unresolved, all...)
		b.wake()
		return err
	}
	for _, s := range all {
		if s.outcome.fate == dead {
			b.logDeath(s.job.ID, s.outcome)
		}
	}
	return nil
}

func (b *backlog) logDeath(id string, o outcome) {
	b.log.Warn("job became a dead letter", "id", id, "cause", o.cause, "error", o.detail)
}

// resolveAgain tries the refused outcomes again, singly, since each that succeeds
// may free the room for the next.
func (b *backlog) resolveAgain() (err error) {
	b.mu.Lock()
	pending := b.unresolved
	b.unresolved = nil
	b.mu.Unlock()
	for _, s := range pending {
		err = cmp.Or(b.resolve(s), err)
	}
	return err
}

// longestDueLocked is zero if no job is ready, those of paused accounts aside.
func (b *backlog) longestDueLocked(now time.Time, offPeakToo bool) time.Duration {
	oldest := b.schedule.oldest(offPeakToo)
	if b.summary.Ready == 0 || oldest == "" {
		return 0
	}
	return max(now.Sub(time.Unix(0, turnAt(oldest))), 0)
}

func (b *backlog) stats(now time.Time) Stats {
	b.mu.Lock()
	s, oldestAge, failing := b.summary, b.longestDueLocked(now, true), b.unwritable || b.unreadable
	b.mu.Unlock()

	stats := Stats{
		Name: b.name, Ready: s.Ready, Delayed: s.Delayed, Running: s.Running,
		Dead: s.deadLetters(), Bytes: s.Bytes, OldestAge: oldestAge, Failing: failing,
		Enqueued: s.Enqueued, Merged: s.Merged, Handled: s.Handled, Died: s.Died,
		Retried: s.Retried, Postponed: s.Postponed,
		Canceled: s.Canceled, Imported: s.Imported, HandedOver: s.HandedOver, PausedAccounts: s.Paused,
	}
	for cause, count := range s.Dead {
		stats.DeadByCause = append(stats.DeadByCause, CauseCount{cause, count})
	}
	slices.SortFunc(stats.DeadByCause, func(a, b CauseCount) int {
		return cmp.Or(b.Count-a.Count, cmp.Compare(a.Cause, b.Cause))
	})
	return stats
}
