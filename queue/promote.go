package queue

import (
	"slices"
	"strings"
	"time"
)

// While due jobs wait for room in the schedule, the first is tried again after fullRetry, and
// those behind it are looked at a page each lookAheadPace.
const (
	fullRetry     = time.Second
	lookAheadPace = 10 * time.Millisecond
)

// promote makes ready a page of the delayed jobs of each priority that are due.
func (b *backlog) promote(now time.Time) error {
	for lv := range level(levels) {
		b.mu.Lock()
		due := b.nextDue[lv] <= now.UnixNano()
		if due {
			b.nextDue[lv] = never // before reading, so that a job delayed meanwhile is not missed
		}
		b.mu.Unlock()
		if !due {
			continue
		}
		next, err := b.promoteLevel(lv, now)
		if err != nil {
			next = now.Add(longestPause).UnixNano()
		}
		b.mu.Lock()
		b.nextDue[lv] = min(b.nextDue[lv], next)
		b.mu.Unlock()
		if err != nil {
			return err
		}
	}
	return nil
}

func (b *backlog) promoteLevel(lv level, now time.Time) (nextDue int64, err error) {
	jobs, nextDue, err := b.dueJobs(lv, lv.prefix(), now)
	if err != nil {
		return 0, err
	}
	if i := slices.IndexFunc(jobs, b.lacksRoom); i >= 0 {
		var ahead []record
		if ahead, nextDue, err = b.lookAhead(lv, jobs[i], now); err != nil {
			return 0, err
		}
		jobs = append(jobs[:i], ahead...)
	}
	if len(jobs) == 0 {
		return nextDue, nil
	}
	return nextDue, b.updateWithReserve(func(tx *txn) error {
		for _, job := range jobs {
			if err := tx.promote(job); err != nil {
				return err
			}
		}
		return nil
	})
}

// dueJobs reads a page of them, and when the job after that is due.
func (b *backlog) dueJobs(lv level, from string, now time.Time) (jobs []record, nextDue int64, err error) {
	jobs, next, err := b.page(b.spaces.delayed, from, lv.prefix()+sortable(now.UnixNano()+1))
	if rest, ok := strings.CutPrefix(next, lv.prefix()); ok {
		return jobs, turnAt(rest), err
	}
	return jobs, never, err
}

func (b *backlog) lacksRoom(job record) bool { return !b.hasRoom(job.lane()) }

// lookAhead finds due jobs that have room behind one that has none, so that an account with
// too many lanes does not hold up the retries of others. It looks at each job only once.
func (b *backlog) lookAhead(lv level, blocked record, now time.Time) (jobs []record, nextDue int64, err error) {
	retry := now.Add(fullRetry).UnixNano()
	b.mu.Lock()
	hopeless := !b.schedule.turns[lv].hasRoomFor(0)
	b.mu.Unlock()
	if hopeless {
		return nil, retry, nil
	}
	jobs, nextDue, err = b.dueJobs(lv, max(b.lookedAt[lv], blocked.keyIn(inDelayed)), now)
	if len(jobs) > 0 {
		b.lookedAt[lv] = jobs[len(jobs)-1].keyIn(inDelayed) + "\x00"
	}
	return slices.DeleteFunc(jobs, b.lacksRoom), min(max(nextDue, now.Add(lookAheadPace).UnixNano()), retry), err
}
