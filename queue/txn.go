package queue

import (
	"encoding/json"
	"fmt"

	"github.com/sluice/sluice"
)

// A txn gathers the changes of one commit. Only one exists at a time, and its
// reads see its own writes.
type txn struct {
	b       *backlog
	now     int64
	summary summary
	changes []sluice.Change
	latest  map[[2]string][]byte // changes[:indexed] by space and key
	indexed int

	// What the schedule must learn once the commit has succeeded.
	readied []readied
	delayed []delayed
}

type readied struct {
	lane     lane
	position string
}

type delayed struct {
	level level
	due   int64
}

func (tx *txn) put(space, key string, value []byte) {
	tx.changes = append(tx.changes, sluice.Change{Space: space, Key: key, Value: value})
}

func (tx *txn) delete(space, key string) { tx.put(space, key, nil) }

func (tx *txn) get(space, key string) ([]byte, error) {
	if tx.latest == nil {
		tx.latest = map[[2]string][]byte{}
	}
	for _, c := range tx.changes[tx.indexed:] {
		tx.latest[[2]string{c.Space, c.Key}] = c.Value
	}
	tx.indexed = len(tx.changes)
	if value, ok := tx.latest[[2]string{space, key}]; ok {
		return value, nil
	}
	return tx.b.read(space, key)
}

// ties is what a job's Key and Sequence say of its place.
type ties struct {
	twin     string    // the ID of the live job with the same Key
	sequence *sequence // set if another job of the Sequence has the turn
}

func tiesOf(job *record, in spaces, get func(space, key string) ([]byte, error)) (t ties, err error) {
	if job.Key != "" {
		twin, err := get(in.keys, job.Key)
		if err != nil {
			return t, err
		}
		t.twin = string(twin)
	}
	if job.Sequence != "" {
		data, err := get(in.sequences, job.Sequence)
		if err != nil || data == nil {
			return t, err
		}
		if err := json.Unmarshal(data, &t.sequence); err != nil {
			return t, fmt.Errorf("a stored sequence is damaged: %w", err)
		}
	}
	return t, nil
}

// add takes in a new job, as running if asked to and nothing stands before it.
// It returns the job's ID, or that of the job that it was merged into.
func (tx *txn) add(job record, stamp int64, run bool) (id string, running bool, err error) {
	t, err := tiesOf(&job, tx.b.spaces, tx.get)
	if err != nil {
		return "", false, err
	}
	if t.twin != "" {
		tx.summary.Merged++
		return t.twin, false, nil
	}
	s := &tx.summary
	if dead := s.deadLetters(); s.live()+dead >= tx.b.maxJobs {
		return "", false, fmt.Errorf("%w: it holds %d jobs and %d dead letters, and MaxJobs is %d", ErrFull, s.live(), dead, tx.b.maxJobs)
	}
	if job.size() > tx.b.maxBytes-s.Bytes {
		return "", false, fmt.Errorf("%w: it holds %d bytes, the job has %d, and MaxBytes is %d", ErrFull, s.Bytes, job.size(), tx.b.maxBytes)
	}
	tx.setReserve(true)
	s.Enqueued++
	s.Bytes += job.size()
	s.Stamp = max(s.Stamp, stamp)
	if run && t.sequence == nil {
		tx.tie(job, t)
		tx.putRunning(job)
		return job.ID, true, nil
	}
	job.Attempts = 0
	tx.join(job, t)
	return job.ID, false, nil
}

// join puts a job at the back of its Sequence, or else in line.
func (tx *txn) join(job record, t ties) {
	tx.tie(job, t)
	if t.sequence == nil {
		tx.place(job)
		return
	}
	tx.put(tx.b.spaces.followers, followerKey(job.Sequence, t.sequence.End), job.encode())
	tx.summary.Delayed++
}

// tie gives a job its Key, unless another has it, and a place in its Sequence.
func (tx *txn) tie(job record, t ties) {
	if job.Key != "" && t.twin == "" {
		tx.put(tx.b.spaces.keys, job.Key, []byte(job.ID))
	}
	if job.Sequence != "" {
		var s sequence
		if t.sequence != nil {
			s = sequence{t.sequence.Next, t.sequence.End + 1}
		}
		tx.put(tx.b.spaces.sequences, job.Sequence, mustJSON(s))
	}
}

// untie frees the Key of a finished job, and passes its Sequence on.
func (tx *txn) untie(job record) error {
	t, err := tiesOf(&job, tx.b.spaces, tx.get)
	if err != nil {
		return err
	}
	if t.twin == job.ID {
		tx.delete(tx.b.spaces.keys, job.Key)
	}
	if t.sequence == nil {
		return nil
	}
	if t.sequence.Next == t.sequence.End {
		tx.delete(tx.b.spaces.sequences, job.Sequence)
		return nil
	}
	key := followerKey(job.Sequence, t.sequence.Next)
	data, err := tx.get(tx.b.spaces.followers, key)
	if err != nil {
		return err
	}
	follower, err := decodeRecord(data)
	if err != nil {
		return err
	}
	tx.put(tx.b.spaces.sequences, job.Sequence, mustJSON(sequence{t.sequence.Next + 1, t.sequence.End}))
	tx.delete(tx.b.spaces.followers, key)
	tx.summary.Delayed--
	tx.place(follower)
	return nil
}

// place makes a job ready, or delayed if it is not due or its lane has no room.
func (tx *txn) place(job record) {
	if job.Due <= tx.now && tx.b.hasRoom(job.lane()) {
		tx.putReady(job)
		return
	}
	job.Due = max(job.Due, tx.now)
	tx.put(tx.b.spaces.delayed, job.delayedKey(), job.encode())
	tx.summary.Delayed++
	tx.delayed = append(tx.delayed, delayed{levelOf(job.Priority), job.Due})
}

func (tx *txn) putReady(job record) {
	job.Due = 0
	l, position := job.lane(), job.position()
	tx.put(tx.b.spaces.ready, l.prefix()+position, job.encode())
	tx.summary.Ready++
	tx.readied = append(tx.readied, readied{l, position})
}

func (tx *txn) putRunning(job record) {
	tx.put(tx.b.spaces.running, job.ID, job.encode())
	tx.summary.Running++
}

func (tx *txn) promote(job record) {
	tx.delete(tx.b.spaces.delayed, job.delayedKey())
	tx.summary.Delayed--
	tx.putReady(job)
}

func (tx *txn) start(job record) {
	tx.delete(tx.b.spaces.ready, job.readyKey())
	tx.summary.Ready--
	tx.putRunning(job)
}

// resolve moves a running job on.
func (tx *txn) resolve(job record, o outcome) error {
	tx.delete(tx.b.spaces.running, job.ID)
	tx.summary.Running--
	switch o.fate {
	case handled:
		tx.summary.Handled++
		tx.summary.Bytes -= job.size()
		return tx.untie(job)
	case dead:
		job.Died, job.Cause, job.Error, job.Postponements = tx.now, o.cause, o.detail, 0
		tx.put(tx.b.spaces.dead, job.ID, job.encode())
		tx.summary.Died++
		tally(&tx.summary.Dead, o.cause, 1)
		tally(&tx.summary.Unreported, o.cause, 1)
		return tx.untie(job)
	case retried:
		tx.summary.Retried++
	case postponed:
		tx.summary.Postponed++
	case recovered:
		tx.summary.Retried++
	}
	if job.Due = tx.now + int64(o.delay); o.stepsBack {
		job.Turn = max(job.Turn, job.Due)
	}
	tx.place(job)
	return nil
}

// exhume takes a dead letter out.
func (tx *txn) exhume(job record) {
	tx.delete(tx.b.spaces.dead, job.ID)
	tally(&tx.summary.Dead, job.Cause, -1)
}
