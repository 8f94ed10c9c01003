package queue

import (
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice"
)

// A reader finds things in the Store: as committed, or as a txn has left them so far.
type reader struct {
	spaces *spaces
	get    func(space, key string) ([]byte, error) // nil for no record
}

func (b *backlog) reader() reader { return reader{&b.spaces, b.read} }

// A txn gathers the changes of one commit. Only one exists at a time, and its
// reads see its own writes.
type txn struct {
	reader
	b       *backlog
	now     int64
	summary summary
	changes []sluice.Change
	latest  map[[2]string][]byte // changes[:indexed] by space and key
	indexed int
	weight  int // the bytes read so far

	followers map[string]*followerChanges // by Sequence
	thinned   []lane                      // those from which a ready job was withdrawn
	moves     []move
	lessons   []func() // run under the backlog's lock, if the commit succeeds
}

func (b *backlog) newTxn(operations int) *txn {
	tx := &txn{b: b, now: time.Now().UnixNano(), summary: b.committed().clone()}
	tx.changes = make([]sluice.Change, 0, 3*operations+1) // a plain job takes three, and the summary one
	tx.reader = reader{&b.spaces, tx.read}
	return tx
}

func (tx *txn) put(space, key string, value []byte) {
	tx.changes = append(tx.changes, sluice.Change{Space: space, Key: key, Value: value})
}

func (tx *txn) delete(space, key string) { tx.put(space, key, nil) }

// written returns what tx has put under a key, which is nil if it has deleted it.
func (tx *txn) written(space, key string) (value []byte, ok bool) {
	if tx.latest == nil {
		tx.latest = map[[2]string][]byte{}
	}
	for _, c := range tx.changes[tx.indexed:] {
		tx.latest[[2]string{c.Space, c.Key}] = c.Value
	}
	tx.indexed = len(tx.changes)
	value, ok = tx.latest[[2]string{space, key}]
	return value, ok
}

func (tx *txn) read(space, key string) (value []byte, err error) {
	value, ok := tx.written(space, key)
	if !ok {
		value, err = tx.b.read(space, key)
	}
	tx.weight += len(value)
	return value, err
}

// onCommit tells the backlog's memory of a change, once that is in the Store.
func (tx *txn) onCommit(learnLocked func()) { tx.lessons = append(tx.lessons, learnLocked) }

// register enters a job that is new, or is starting afresh, in the index.
func (tx *txn) register(job *record, generation int64) {
	job.Offer = tx.summary.Offer.Number
	tx.put(tx.spaces.ids, job.ID, registration{job.Account, generation}.encode())
}

// unregister forgets a job that is in no place any more.
func (tx *txn) unregister(job record) {
	tx.delete(tx.spaces.ids, job.ID)
	tx.delete(tx.spaces.accounts, under(job.Account)+job.ID)
	tx.summary.Bytes -= job.size()
}

// file puts a job in a place, and notes that in the index.
func (tx *txn) file(job record, p place) {
	key := job.keyIn(p)
	tx.put(tx.spaces.of(p), key, job.encode())
	tx.put(tx.spaces.accounts, under(job.Account)+job.ID, newLocation(p, key, job.ID))
	tx.summary.count(p, &job, 1)
	tx.moved(&job, p, 1)
}

// lift takes a job out of a place. The caller files it again, or unregisters it.
func (tx *txn) lift(job record, p place) {
	tx.delete(tx.spaces.of(p), job.keyIn(p))
	tx.summary.count(p, &job, -1)
	tx.moved(&job, p, -1)
}

// checkRoom refuses further jobs, of so many bytes in all, that would not fit.
func (b *backlog) checkRoom(s *summary, jobs int, bytes int64) error {
	if dead := s.deadLetters(); jobs > b.maxJobs-s.live()-dead {
		return fmt.Errorf("%w: it holds %d jobs and %d dead letters, and MaxJobs is %d", ErrFull, s.live(), dead, b.maxJobs)
	}
	if bytes > b.maxBytes-s.Bytes {
		return fmt.Errorf("%w: it holds %d bytes, %d more are needed, and MaxBytes is %d", ErrFull, s.Bytes, bytes, b.maxBytes)
	}
	return nil
}

// takeIn finds room for a job from outside. The caller then files it.
func (tx *txn) takeIn(job *record, generation int64) error {
	if err := tx.b.checkRoom(&tx.summary, 1, job.size()); err != nil {
		return err
	}
	tx.setReserve(true)
	tx.summary.Bytes += job.size()
	tx.register(job, generation)
	return nil
}

// add takes in a new job, as running if asked to and nothing stands before it.
// It returns the job's ID, or that of the job that it was merged into.
func (tx *txn) add(job record, stamp int64, run bool) (id string, running bool, err error) {
	if err := tx.b.checkStaying(); err != nil {
		return "", false, err
	}
	t, err := tx.ties(&job)
	if err != nil {
		return "", false, err
	}
	if t.twin != "" {
		tx.summary.Merged++
		return t.twin, false, nil
	}
	if err := tx.takeIn(&job, 0); err != nil {
		return "", false, err
	}
	tx.summary.Enqueued++
	tx.summary.Stamp = max(tx.summary.Stamp, stamp)
	if run && t.sequence == nil && tx.b.mayStart(job.Account) {
		tx.takeKey(job, t)
		tx.takeTurn(job, sequence{})
		tx.file(job, inRunning)
		return job.ID, true, nil
	}
	job.Attempts = 0
	tx.joinLast(job, t, stamp)
	return job.ID, false, nil
}

// place makes a job ready, or delayed if it is not due or its lane has no room.
func (tx *txn) place(job record) {
	if job.Due <= tx.now && tx.b.hasRoom(job.lane()) {
		tx.putReady(job)
		return
	}
	job.Due = max(job.Due, tx.now)
	tx.file(job, inDelayed)
	lv, due := levelOf(job.Priority), job.Due
	tx.onCommit(func() { tx.b.nextDue[lv] = min(tx.b.nextDue[lv], due) })
}

func (tx *txn) putReady(job record) {
	job.Due = 0
	tx.file(job, inReady)
	l, position := job.lane(), job.position()
	tx.onCommit(func() { tx.b.offerLocked(l, position) })
}

// holds reports whether a job that was read before the commit is still in its place.
func (tx *txn) holds(job record, p place) (bool, error) {
	data, err := tx.get(tx.spaces.of(p), job.keyIn(p))
	return data != nil, err
}

func (tx *txn) promote(job record) error {
	held, err := tx.holds(job, inDelayed)
	if held {
		tx.lift(job, inDelayed)
		tx.putReady(job)
	}
	return err
}

// errWithdrawn says that a job was canceled, paused or passed in its Sequence on its way to a worker.
var errWithdrawn = errors.New("the job may no longer start")

func (tx *txn) start(job record) error {
	switch held, err := tx.holds(job, inReady); {
	case err != nil:
		return err
	case !held, !tx.b.mayStart(job.Account):
		return errWithdrawn
	}
	tx.lift(job, inReady)
	tx.put(tx.spaces.running, job.ID, job.encode())
	tx.summary.Running++
	tx.moved(&job, inRunning, 1)
	return nil
}

// resolve moves a running job on.
func (tx *txn) resolve(job record, o outcome) error {
	tx.lift(job, inRunning)
	job.Offer = tx.summary.Offer.Number // none is made while a job runs
	switch o.fate {
	case handled:
		tx.summary.Handled++
		tx.unregister(job)
		return tx.untie(job)
	case dead:
		job.die(o, tx.now)
		tx.file(job, inDead)
		tx.summary.Died++
		tally(&tx.summary.Unreported, o.cause, 1)
		return tx.untie(job)
	case retried, recovered:
		tx.summary.Retried++
	case postponed:
		tx.summary.Postponed++
	}
	if job.Due = tx.now + int64(o.delay+tx.b.respite(&job, o)); o.stepsBack {
		job.Turn = max(job.Turn, job.Due)
	}
	tx.place(job)
	return nil
}

func (r *record) die(o outcome, now int64) {
	r.Died, r.Cause, r.Error, r.Postponements = now, o.cause, o.detail, 0
}
