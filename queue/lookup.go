package queue

import (
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/sluice/sluice"
)

// A State says what a job is waiting for.
type State string

// The states. More may be added.
const (
	StateReady     State = "ready"     // it is due, and waits for a worker, the guard, the off-peak window or [Queue.Resume]
	StateDelayed   State = "delayed"   // it waits for its NotBefore time or a retry
	StateFollowing State = "following" // it waits for an earlier job of its Sequence
	StateRunning   State = "running"
	StateDead      State = "dead" // [Queue.DeadLetter] says why
)

var states = map[place]State{
	inReady: StateReady, inDelayed: StateDelayed, inFollowers: StateFollowing, inRunning: StateRunning, inDead: StateDead,
}

// A JobInfo is a snapshot of a job that the queue holds.
type JobInfo struct {
	ID    string
	State State
	// Paused says that the job's account is paused.
	Paused bool
	// Attempts counts those begun so far, as [Delivery.Attempt] does.
	Attempts int
	Enqueued time.Time
	// Due is the earliest time at which a delayed or following job may start, if there is one.
	Due time.Time

	// The rest is from the [Job]. Payload stays JSON, since it may not decode.
	Call     sluice.Call
	OffPeak  bool
	Key      string
	Sequence string
	Payload  json.RawMessage
}

func (b *backlog) info(job found) JobInfo {
	info := JobInfo{
		ID: job.ID, State: states[job.place], Paused: b.isPaused(job.Account), Attempts: job.Attempts,
		Enqueued: time.Unix(0, job.Enqueued).UTC(),
		Call:     job.call(), OffPeak: job.OffPeak, Key: job.Key, Sequence: job.Sequence, Payload: job.payload,
	}
	if job.Due != 0 && job.place != inDead {
		info.Due = time.Unix(0, job.Due).UTC()
	}
	return info
}

// Job returns the job or dead letter that has an ID. One that was handled, canceled or
// deleted is [ErrNotFound].
func (q *Queue[T]) Job(id string) (JobInfo, error) {
	job, err := q.backlog.find(id)
	if err != nil {
		return JobInfo{}, q.failed(err)
	}
	return q.backlog.info(job), nil
}

// JobByKey returns the waiting or running job that another with this Key would be merged
// into, or [ErrNotFound].
func (q *Queue[T]) JobByKey(key string) (JobInfo, error) {
	id, err := q.backlog.read(q.backlog.spaces.keys, key)
	if err != nil {
		return JobInfo{}, q.failed(err)
	}
	if id != nil {
		if job, err := q.Job(string(id)); job.State != StateDead { // it may have died since
			return job, err
		}
	}
	return JobInfo{}, q.failed(fmt.Errorf("%w: no waiting or running job has the Key %.64q", ErrNotFound, key))
}

// Jobs yields an account's waiting and running jobs, in the order in which they were enqueued.
// The account "" has the jobs that name none. An error ends it. The queue goes on meanwhile,
// and the loop may use it: a job that is held throughout is yielded once.
func (q *Queue[T]) Jobs(account string) iter.Seq2[JobInfo, error] {
	return func(yield func(JobInfo, error) bool) {
		if err := q.backlog.list(account, func(job JobInfo) bool { return yield(job, nil) }); err != nil {
			yield(JobInfo{}, q.failed(err))
		}
	}
}

func (b *backlog) list(account string, report func(JobInfo) bool) error {
	if err := b.checkAccount(account); err != nil {
		return err
	}
	r := b.liveJobsOf(account)
	for keys, err := range b.keys(r, pageJobs) {
		if err != nil {
			return err
		}
		for _, key := range keys {
			switch job, err := b.find(key[len(r.prefix):]); {
			case errors.Is(err, ErrNotFound), job.place == inDead && err == nil: // since the page was read
			case err != nil:
				return err
			case !report(b.info(job)):
				return nil
			}
		}
	}
	return nil
}

func (b *backlog) liveJobsOf(account string) keyRange {
	return keyRange{space: b.spaces.accounts, prefix: under(account), keep: func(at []byte) bool { return location(at).place() != inDead }}
}

// AccountStats counts one account's jobs, as [Stats] does those of the whole queue.
type AccountStats struct {
	Account                       string
	Paused                        bool
	Ready, Delayed, Running, Dead int
}

// Account counts an account's jobs, in a time that grows with their number alone.
func (q *Queue[T]) Account(account string) (AccountStats, error) {
	counts := AccountStats{Account: account, Paused: q.backlog.isPaused(account)}
	err := q.backlog.checkAccount(account)
	if err == nil {
		err = q.backlog.count(under(account), func(s AccountStats) bool { counts = s; return true })
	}
	if err != nil {
		return AccountStats{}, q.failed(err)
	}
	return counts, nil
}

// Accounts yields the counts of each account that has a job or a dead letter, in no stated
// order. It reads the whole index, a page at a time. An error ends it.
func (q *Queue[T]) Accounts() iter.Seq2[AccountStats, error] {
	return func(yield func(AccountStats, error) bool) {
		err := q.backlog.checkIndex()
		if err == nil {
			err = q.backlog.count("", func(s AccountStats) bool { return yield(s, nil) })
		}
		if err != nil {
			yield(AccountStats{}, q.failed(err))
		}
	}
}

// count reports on the accounts whose keys in the index have a prefix, until told to stop.
func (b *backlog) count(prefix string, report func(AccountStats) bool) error {
	running := map[string]bool{} // the index has most of these as ready
	err := b.scan(keyRange{space: b.spaces.running}, pageJobs, func(id string, _ []byte) { running[id] = true }, func() bool { return true })
	if err != nil {
		return err
	}
	var counts []AccountStats // the last may go on in the next page
	wanted := true
	reportAllBut := func(n int) bool {
		for ; wanted && len(counts) > n; counts = counts[1:] {
			counts[0].Paused = b.isPaused(counts[0].Account)
			wanted = report(counts[0])
		}
		return wanted
	}
	err = b.scan(keyRange{space: b.spaces.accounts, prefix: prefix}, largeBatch, func(key string, at []byte) {
		account, id, _ := strings.Cut(key, "\xff")
		if len(counts) == 0 || counts[len(counts)-1].Account != account {
			counts = append(counts, AccountStats{Account: account})
		}
		switch s, p := &counts[len(counts)-1], location(at).place(); {
		case p == inRunning, p == inReady && running[id]:
			s.Running++
		case p == inReady:
			s.Ready++
		case p == inDead:
			s.Dead++
		default:
			s.Delayed++
		}
	}, func() bool { return reportAllBut(1) })
	if err == nil {
		reportAllBut(0)
	}
	return err
}
