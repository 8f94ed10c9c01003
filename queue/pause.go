package queue

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// maxPaused bounds the paused accounts, whose names are kept in memory.
const maxPaused = 100_000

// Pause stops an account's jobs from starting, through [Queue.Run] or [Queue.TryNow], until
// [Queue.Resume]. With a Store that holds across restarts. Jobs that are running go on, and
// new ones are still accepted. Pausing again does nothing. Past 100,000 paused accounts the
// error is [ErrFull].
func (q *Queue[T]) Pause(account string) error {
	return q.changePause(account, (*txn).pause)
}

// Resume lets a paused account's jobs start again, each in the place that it had. For any
// other account it does nothing.
func (q *Queue[T]) Resume(account string) error {
	return q.changePause(account, (*txn).resume)
}

func (q *Queue[T]) changePause(account string, change func(*txn, string) error) error {
	if err := checkName("an account", account); err != nil {
		return q.failed(err)
	}
	return q.failed(q.backlog.updateWithReserve(func(tx *txn) error {
		if err := tx.b.checkStaying(); err != nil {
			return err
		}
		return change(tx, account)
	}))
}

// PausedAccounts returns the paused accounts, sorted. It reads nothing from the Store.
func (q *Queue[T]) PausedAccounts() []string {
	accounts := q.backlog.pausedAccounts()
	slices.Sort(accounts)
	return accounts
}

func (b *backlog) pausedAccounts() (accounts []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for account, s := range b.stopped {
		if s.paused {
			accounts = append(accounts, account)
		}
	}
	return accounts
}

func (tx *txn) pause(account string) error {
	if was, err := tx.get(tx.spaces.paused, under(account)); err != nil || was != nil {
		return err
	}
	if err := checkPauses(tx.summary.Paused + 1); err != nil {
		return err
	}
	tx.namePause(under(account))
	tx.summary.Paused++
	tx.onCommit(func() { tx.b.stopLocked(account).paused = true })
	return nil
}

// namePause stores a pause under a new ID, by which a peer imports it only once.
func (tx *txn) namePause(key string) {
	_, id := tx.b.newID(time.Now())
	tx.put(tx.spaces.paused, key, []byte(id))
}

func checkPauses(n int) error {
	if n > maxPaused {
		return fmt.Errorf("%w: at most %d accounts may be paused", ErrFull, maxPaused)
	}
	return nil
}

func (tx *txn) resume(account string) error {
	if was, err := tx.get(tx.spaces.paused, under(account)); err != nil || was == nil {
		return err
	}
	tx.delete(tx.spaces.paused, under(account))
	tx.summary.Paused--
	tx.onCommit(func() {
		tx.b.stopLocked(account).paused = false
		tx.b.restartLocked(account)
	})
	return nil
}

func (b *backlog) readPauses() error {
	if b.summary.Paused == 0 {
		return nil
	}
	return b.store.Scan(b.spaces.paused, "", func(key string, _ []byte) bool {
		b.stopLocked(strings.TrimSuffix(key, under(""))).paused = true
		return true
	})
}

// A stop keeps an account's jobs from starting. They stay where they are in the Store, and
// their lanes wait here, where they take no room in the schedule.
type stop struct {
	paused  bool
	cancels int             // the calls of CancelAccount under way
	lanes   map[lane]string // the first position of each
}

func (b *backlog) stopLocked(account string) *stop {
	if b.stopped[account] == nil {
		b.stopped[account] = &stop{}
		b.schedule.dropAccount(account, b.offerLocked)
	}
	return b.stopped[account]
}

// restartLocked gives the schedule an account's lanes back, if nothing stops it any more.
func (b *backlog) restartLocked(account string) {
	if s := b.stopped[account]; !s.paused && s.cancels == 0 {
		delete(b.stopped, account)
		for l, position := range s.lanes {
			b.schedule.offer(l, position)
		}
		b.wake()
	}
}

func (b *backlog) stopBriefly(account string) (restart func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := b.stopLocked(account)
	s.cancels++
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		s.cancels--
		b.restartLocked(account)
	}
}

// offerLocked notes that l has a job at position.
func (b *backlog) offerLocked(l lane, position string) {
	s := b.stopped[l.account]
	if s == nil {
		b.schedule.offer(l, position)
		return
	}
	if s.lanes == nil {
		s.lanes = map[lane]string{}
	}
	s.lanes[l] = min(position, cmp.Or(s.lanes[l], position))
}

// advanceLocked notes that l has no job before first, or none at all if that is "".
func (b *backlog) advanceLocked(l lane, first string) {
	switch s := b.stopped[l.account]; {
	case s == nil:
		b.schedule.advance(l, first)
	case first == "":
		delete(s.lanes, l)
	case s.lanes[l] != "":
		s.lanes[l] = max(s.lanes[l], first)
	}
}

func (b *backlog) mayStart(account string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.stopped[account] == nil
}

func (b *backlog) isPaused(account string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.isPausedLocked(account)
}

func (b *backlog) isPausedLocked(account string) bool {
	s := b.stopped[account]
	return s != nil && s.paused
}
