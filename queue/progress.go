package queue

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/recent"
	"github.com/sluice/sluice/internal/top"
)

// Progress says how a [Queue] is getting on with its jobs.
type Progress struct {
	// Behind is the longest that a job has been due, leaving out those that wait for
	// [Queue.Resume] or for the off-peak window.
	Behind time.Duration
	// Incoming is the jobs that came, and Outgoing those that were handled or died, in each
	// second of the last 10 to 12.
	Incoming, Outgoing float64
	// Reason and Limit are those of the guard's latest refusal of a job, if that is recent or still holds.
	Reason sluice.Reason
	Limit  string
	// Accounts lists the 10 with the most jobs, dead letters aside, largest first. The jobs that were stored
	// before the queue was opened are added as [Queue.Run] counts them. At most 100,000 accounts are followed.
	Accounts []AccountJobs
}

// AccountJobs counts the jobs of one account that are ready, delayed or running.
type AccountJobs struct {
	Account string
	Jobs    int
	Paused  bool
}

const (
	listedAccounts  = 10
	countedAccounts = 100_000
)

// progress is what a backlog keeps for Progress, under its lock.
type progress struct {
	opened     time.Time
	came, went recent.Count

	refusal      sluice.Error
	refusalHolds time.Time

	jobs map[string]int // by account
	// Jobs has counted the index up to this key, or all of it if censusDone.
	censusAt   string
	censusDone bool
}

// Progress returns a snapshot. It reads nothing from the Store.
func (q *Queue[T]) Progress() (p Progress) {
	b, now := q.backlog, time.Now()
	b.mu.Lock()
	defer b.mu.Unlock()
	if oldest := b.schedule.oldest(q.config.OffPeak.closedFor(now) <= 0); oldest != "" && b.summary.Ready > 0 {
		p.Behind = max(now.Sub(time.Unix(0, turnAt(oldest))), 0)
	}
	kept := &b.progress
	age := now.Sub(kept.opened)
	span := max(recent.Span(age), time.Second).Seconds()
	p.Incoming, p.Outgoing = float64(kept.came.Sum(age))/span, float64(kept.went.Sum(age))/span
	if now.Before(kept.refusalHolds.Add(recent.Span(age))) {
		p.Reason, p.Limit = kept.refusal.Reason, kept.refusal.Limit
	}
	for account, jobs := range kept.jobs {
		p.Accounts = top.Keep(p.Accounts, listedAccounts, AccountJobs{Account: account, Jobs: jobs}, moreJobs)
	}
	for i, a := range p.Accounts {
		p.Accounts[i].Paused = b.stopped[a.Account] != nil && b.stopped[a.Account].paused
	}
	return p
}

func moreJobs(a, b *AccountJobs) int {
	if a.Jobs != b.Jobs {
		return b.Jobs - a.Jobs
	}
	return cmp.Compare(a.Account, b.Account)
}

// A move is a job that has come among the live ones, or left them.
type move struct {
	account, id string
	by          int
}

func (tx *txn) moved(job *record, p place, by int) {
	if p != inDead {
		tx.moves = append(tx.moves, move{job.Account, job.ID, by})
	}
}

// committed takes a commit that has changed the summary from before to after.
func (p *progress) committed(before, after *summary, moves []move) {
	age := time.Since(p.opened)
	p.came.Add(age, after.Enqueued+after.Imported-before.Enqueued-before.Imported)
	p.went.Add(age, after.Handled+after.Died-before.Handled-before.Died)
	for _, m := range moves {
		if p.censusDone || under(m.account)+m.id < p.censusAt {
			p.count(m.account, m.by)
		}
	}
	if after.live() == 0 {
		p.jobs, p.censusDone = nil, true
	}
}

func (p *progress) count(account string, by int) {
	switch jobs, known := p.jobs[account]; {
	case jobs+by <= 0:
		delete(p.jobs, account)
	case p.jobs == nil:
		p.jobs = map[string]int{account: by}
	case known || len(p.jobs) < countedAccounts:
		p.jobs[account] = jobs + by
	}
}

// takeCensus counts by account the jobs that were there at the start, which would make opening slow.
// If the Store fails it gives up until the next Run.
func (b *backlog) takeCensus(ctx context.Context) {
	for ctx.Err() == nil && !b.counted() && b.checkIndex() == nil {
		if b.view(b.countPage) != nil {
			return
		}
	}
}

func (b *backlog) counted() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.progress.censusDone
}

// countPage reads what is committed, so the moves of its own commit are counted after it.
func (b *backlog) countPage(*txn) error {
	b.mu.Lock()
	from, done := b.progress.censusAt, b.progress.censusDone
	b.mu.Unlock()
	if done {
		return nil
	}
	seen, next, jobs := 0, "", map[string]int{}
	err := b.store.Scan(b.spaces.accounts, from, func(key string, at []byte) bool {
		if seen++; seen > largeBatch {
			next = key
		} else if account, _, _ := strings.Cut(key, "\xff"); location(at).place() != inDead {
			jobs[account]++
		}
		return next == ""
	})
	if err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for account, n := range jobs {
		b.progress.count(account, n)
	}
	b.progress.censusAt, b.progress.censusDone = next, next == ""
	return nil
}
