package queue

import (
	"cmp"
	"context"
	"slices"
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
	// second of the last 10 to 12. If jobs are slower than that can measure, Outgoing looks further back.
	Incoming, Outgoing float64
	// Reason and Limit are those of the guard's refusals that have held jobs back the longest. They
	// are empty unless that was for much of the recent time.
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
	countedHolds    = 64
)

type refusalSort struct {
	reason sluice.Reason
	limit  string
}

// A hold is the time for which jobs have been held back by one sort of refusal.
type hold struct {
	recent      recent.Count  // in nanoseconds
	from, until time.Duration // the latest
}

// progress is what a backlog keeps for Progress, under its lock.
type progress struct {
	opened     time.Time
	came, went recent.Count

	// lastWent has the ages at which the latest jobs went, in a ring.
	lastWent [16]time.Duration
	holds    map[refusalSort]*hold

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
	p.Behind = b.longestDueLocked(now, q.config.OffPeak.closedFor(now) <= 0)
	kept := &b.progress
	age := now.Sub(kept.opened)
	span := max(recent.Span(age), time.Second)
	p.Incoming, p.Outgoing = float64(kept.came.Sum(age))/span.Seconds(), kept.pace(age, span, p.Behind)
	longest := span / 4
	for sort, h := range kept.holds {
		if held := h.length(age); held > longest || held == longest && sort.limit > p.Limit {
			longest, p.Reason, p.Limit = held, sort.reason, sort.limit
		}
	}
	for account, jobs := range kept.jobs {
		p.Accounts = top.Keep(p.Accounts, listedAccounts, AccountJobs{Account: account, Jobs: jobs}, moreJobs)
	}
	for i, a := range p.Accounts {
		p.Accounts[i].Paused = b.isPausedLocked(a.Account)
	}
	return p
}

// pace looks back no further than the backlog has lasted, since the queue may have been idle before.
func (p *progress) pace(age, span, behind time.Duration) float64 {
	went := p.went.Sum(age)
	if went >= uint64(len(p.lastWent)) || behind <= span {
		return float64(went) / span.Seconds()
	}
	since := age - behind
	if oldest := slices.Min(p.lastWent[:]); oldest > 0 {
		since = min(max(since, oldest), age-span)
	}
	went = 0
	for _, at := range p.lastWent {
		if at > max(since, 0) {
			went++
		}
	}
	return float64(went) / (age - since).Seconds()
}

// held takes a refusal that holds jobs back for that long.
func (p *progress) held(e *sluice.Error, wait time.Duration) {
	age, sort := time.Since(p.opened), refusalSort{e.Reason, e.Limit}
	if p.holds[sort] == nil {
		if len(p.holds) == countedHolds || p.holds == nil {
			p.holds = map[refusalSort]*hold{}
		}
		p.holds[sort] = new(hold)
	}
	h := p.holds[sort]
	h.recent.Add(age, uint64(min(wait, recent.Span(age))))
	h.from, h.until = age, age+wait
}

// length includes a hold that began before the window and still stands.
func (h *hold) length(age time.Duration) time.Duration {
	length := time.Duration(h.recent.Sum(age))
	if age < h.until {
		length = max(length, h.until-h.from)
	}
	return length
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
	for range after.Handled + after.Died - before.Handled - before.Died {
		p.lastWent[p.went.Total%uint64(len(p.lastWent))] = age
		p.went.Add(age, 1)
	}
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
