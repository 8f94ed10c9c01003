package queue

import "time"

// Stats is a snapshot of a [Queue]. It holds no payload and no text from the
// provider.
type Stats struct {
	Name string
	// Ready counts the jobs that are due. They wait for a worker, the guard,
	// the off-peak window or [Queue.Resume].
	Ready int
	// Delayed counts the jobs that wait for their NotBefore time, a retry or an
	// earlier job of their Sequence.
	Delayed int
	// Running counts the jobs being handled.
	Running int
	// Dead counts the dead letters held, and DeadByCause splits them, largest
	// count first.
	Dead        int
	DeadByCause []CauseCount
	// Bytes is what all of these count against [Config.MaxBytes].
	Bytes int64
	// OldestAge is the longest that a ready job has been due, paused accounts aside.
	OldestAge time.Duration
	// PausedAccounts counts the accounts that [Queue.Pause] has stopped.
	PausedAccounts int `json:",omitzero"`
	// Failing says that the latest write to the Store failed, or that
	// [Queue.Run] cannot read a job from it.
	Failing bool

	// The counts below only grow, and with a Store they survive restarts.

	// Enqueued counts the jobs accepted, and Merged the duplicates of one.
	Enqueued, Merged uint64
	// Handled counts the jobs that succeeded, and Died those that became dead letters.
	Handled, Died uint64
	// Retried counts the attempts that failed and were scheduled again.
	Retried uint64
	// Postponed counts the runs of the handler that a throttle, a spent quota
	// or a shutdown put back.
	Postponed uint64
	// Canceled counts the waiting jobs that were canceled.
	Canceled uint64 `json:",omitzero"`
	// Imported counts the jobs and dead letters that came from peers, which are not
	// among the Enqueued, and HandedOver those that went to peers.
	Imported, HandedOver uint64 `json:",omitzero"`
}

// CauseCount counts the dead letters that have one [Cause].
type CauseCount struct {
	Cause Cause
	Count int
}

// A Cause says why a job became a dead letter.
type Cause string

// The causes. More may be added.
const (
	CausePermanent      Cause = "permanent"       // an error that no retry can cure, or a Call that the guard can never admit
	CauseOutOfAttempts  Cause = "out_of_attempts" // every attempt failed
	CauseUnauthorized   Cause = "unauthorized"    // every attempt failed, the last for want of a valid token
	CauseUnknownOutcome Cause = "unknown_outcome" // a NonIdempotent job may or may not have taken effect
	CausePanic          Cause = "panic"           // the handler panicked
	CauseCrash          Cause = "crash"           // the process kept dying while the job ran
	CauseUndecodable    Cause = "undecodable"     // the payload does not decode into the queue's type
)

// Stats returns a snapshot. It reads nothing from the Store.
func (q *Queue[T]) Stats() Stats { return q.backlog.stats(time.Now()) }
