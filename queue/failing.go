package queue

import "time"

const (
	// An account is failing once so many of its attempts in a row have failed.
	failingAfter = 3
	// Once so many in a row have failed, of any accounts, a single failure makes an account step
	// back. That is before the endpoint's breaker opens, so that others get to show it sound.
	troubleAfter = 8
	// stepBackFor is how long accounts stay behind the others, unless nothing succeeds.
	stepBackFor = time.Minute
	// maxFailing bounds the accounts whose failures are remembered.
	maxFailing = 10_000
)

// failureRuns counts failed attempts in a row. An account's breakers are slower to
// open, and meanwhile its failures would hold every worker.
type failureRuns struct {
	all       int
	byAccount map[string]int

	behind      map[string]bool // the accounts that have stepped back
	behindSince time.Time       // when the first of them did
}

func newFailureRuns() failureRuns {
	return failureRuns{byAccount: map[string]int{}, behind: map[string]bool{}}
}

func (r *failureRuns) failing(account string) bool { return r.byAccount[account] >= failingAfter }

func (d *dispatcher) countFailureLocked(t *task) {
	r, account := &d.runs, t.lane.account
	switch {
	case t.outcome.failed():
		if len(r.byAccount) == maxFailing {
			clear(r.byAccount)
			d.restoreAllLocked()
		}
		r.all++
		r.byAccount[account]++
		if !d.fair && (r.failing(account) || r.all >= troubleAfter) {
			d.stepBackLocked(t.lane)
		}
	case t.outcome.answered():
		r.all = 0
		delete(r.byAccount, account)
		d.restoreLocked(account)
		if len(r.behind) > 0 && time.Since(r.behindSince) >= stepBackFor {
			d.restoreAllLocked()
		}
	}
}

// stepBackLocked puts l's account behind the others of its priority. It is for a queue
// whose accounts take no turns, where all other tags are zero.
func (d *dispatcher) stepBackLocked(l lane) {
	if len(d.runs.behind) == 0 {
		d.runs.behindSince = time.Now()
	}
	d.runs.behind[l.account] = true
	d.schedule.setTag(l.level, l.account, 1)
}

func (d *dispatcher) restoreLocked(account string) {
	if d.runs.behind[account] {
		delete(d.runs.behind, account)
		for lv := range level(levels) {
			d.schedule.setTag(lv, account, 0)
		}
	}
}

func (d *dispatcher) restoreAllLocked() {
	for account := range d.runs.behind {
		d.restoreLocked(account)
	}
}

// hasWorkerFor reports whether the account may have the worker that is free. One that
// is failing gets no second while one that is not has ready jobs.
func (d *dispatcher) hasWorkerFor(account string) bool {
	return d.workers.freeFor(account) && (!d.runs.failing(account) || !d.workers.anyOnTime(account) || d.allFailing())
}

// allFailing reports whether every account with ready jobs is.
func (d *dispatcher) allFailing() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	for lv := range d.schedule.turns {
		for name, a := range d.schedule.turns[lv].accounts {
			if a.lanes > 0 && !d.runs.failing(name) {
				return false
			}
		}
	}
	return true
}
