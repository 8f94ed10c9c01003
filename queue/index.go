package queue

import (
	"errors"
	"fmt"
)

// The index has two records for each job. That in ids gives its account, and that in
// accounts its location. So a job that moves rewrites only one of them.

var errBadIndex = errors.New("the index of jobs is damaged")

// A found is a job and where it is.
type found struct {
	record
	place place
}

func (r reader) registration(id string) (_ registration, held bool, err error) {
	data, err := r.get(r.spaces.ids, id)
	if err != nil || data == nil {
		return registration{}, false, err
	}
	entered, err := decodeRegistration(data)
	return entered, err == nil, err
}

// find looks a job up. Outside a txn, errBadIndex may mean only that it moved meanwhile.
func (r reader) find(id string) (found, error) {
	entered, held, err := r.registration(id)
	if err != nil {
		return found{}, err
	}
	if !held {
		return found{}, fmt.Errorf("%w: none has the ID %.64q", ErrNotFound, id)
	}
	at, err := r.get(r.spaces.accounts, under(entered.account)+id)
	if err != nil {
		return found{}, err
	}
	return r.fetch(id, at)
}

func (r reader) fetch(id string, at location) (job found, err error) {
	job.place = at.place()
	data, err := r.get(r.spaces.of(job.place), at.key(id))
	if err == nil && data == nil && job.place == inReady {
		job.place = inRunning
		data, err = r.get(r.spaces.running, id)
	}
	switch {
	case err != nil:
		return job, err
	case data == nil:
		return job, errBadIndex
	}
	job.record, err = decodeRecord(data)
	return job, err
}

// find waits for a commit only if the job has moved under its hands.
func (b *backlog) find(id string) (job found, err error) {
	if err := b.checkIndex(); err != nil {
		return job, err
	}
	if job, err = b.reader().find(id); !errors.Is(err, errBadIndex) {
		return job, err
	}
	err = b.view(func(tx *txn) (err error) {
		job, err = tx.find(id)
		return err
	})
	return job, err
}

// checkIndex fails while the index does not match the jobs.
func (b *backlog) checkIndex() error {
	switch s := b.committed(); {
	case s.Upgrade != nil:
		return errors.New("its upgrade from format 1 is not complete; mend the cause that New logged, and open it again")
	case s.Forgetting:
		return ErrHandingOver
	}
	return nil
}

func (b *backlog) checkAccount(account string) error {
	if err := checkName("an account", account); err != nil {
		return err
	}
	return b.checkIndex()
}
