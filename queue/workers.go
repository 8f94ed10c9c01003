package queue

import (
	"slices"
	"time"
)

const (
	// A handler is overdue once it has run overdueFactor times as long as nine in ten of
	// the latest did, and at least for soonestOverdue.
	overdueFactor  = 4
	soonestOverdue = 10 * time.Second
	// mostWorkers bounds the handlers at once, overdue ones included, as a multiple of Workers.
	mostWorkers = 4
	// maxProven bounds the accounts whose progress on spare workers is remembered.
	maxProven = 10_000
)

// workers decides whether another job may run.
//
// There are Workers regular workers, which any account may take. Each overdue handler frees
// a spare one, so that an account that hangs stops no other. An account gets a spare only if it
// has nothing running, or one more for each job that it has since finished in time, and never
// has more than Workers in all. So a further account that hangs costs a single worker.
type workers struct {
	size    int
	tasks   map[string]*task // by job ID
	running map[string]int   // by account
	spares  int              // the tasks on spare workers
	overdue int
	suspect *task          // it takes all the regular workers
	proven  map[string]int // by account, the jobs finished in time since a handler has been overdue

	times    [64]time.Duration // of the latest handlers
	timed    int
	reviewAt time.Time // no further task is overdue before this
}

func newWorkers(size int) workers {
	return workers{size: size, tasks: map[string]*task{}, running: map[string]int{}, proven: map[string]int{}}
}

// onTime counts the tasks that are not overdue.
func (w *workers) onTime() int { return len(w.tasks) - w.overdue }

// anyOnTime reports whether the account has a task that is not overdue.
func (w *workers) anyOnTime(account string) bool {
	for _, t := range w.tasks {
		if t.lane.account == account && !t.overdue {
			return true
		}
	}
	return false
}

func (w *workers) regularFree() bool { return w.suspect == nil && len(w.tasks)-w.spares < w.size }

// anyFree reports whether there is a worker for at least some accounts.
func (w *workers) anyFree() bool {
	return w.onTime() < w.size && len(w.tasks)/mostWorkers < w.size && (w.suspect == nil || w.suspect.overdue)
}

// freeFor reports whether the account may have the worker that anyFree has found.
func (w *workers) freeFor(account string) bool {
	running := w.running[account]
	return running < w.size && (w.regularFree() || running <= w.proven[account])
}

func (w *workers) add(t *task, suspect bool) {
	if t.spare = !w.regularFree(); t.spare {
		w.spares++
	}
	if suspect {
		w.suspect = t
	}
	w.tasks[t.job.ID] = t
	w.running[t.lane.account]++
}

func (w *workers) remove(t *task, now time.Time) {
	account := t.lane.account
	delete(w.tasks, t.job.ID)
	if w.running[account]--; w.running[account] == 0 {
		delete(w.running, account)
	}
	if t.spare {
		w.spares--
	}
	if w.suspect == t {
		w.suspect = nil
	}
	switch {
	case t.overdue:
		if w.overdue--; w.overdue == 0 {
			clear(w.proven)
		}
	case t.ran && w.overdue > 0:
		if len(w.proven) == maxProven {
			clear(w.proven)
		}
		w.proven[account]++
	}
	// A failure may be a hang that was cut short, which must not come to seem usual.
	if began := t.began.Load(); began != nil && t.outcome.answered() {
		w.times[w.timed%len(w.times)] = now.Sub(*began)
		w.timed++
	}
}

// review marks the tasks that have become overdue.
func (w *workers) review(now time.Time) {
	if now.Before(w.reviewAt) {
		return
	}
	allowed := max(soonestOverdue, overdueFactor*w.usual())
	w.reviewAt = now.Add(soonestOverdue)
	for _, t := range w.tasks {
		began := t.began.Load()
		if began == nil || t.overdue {
			continue
		}
		if due := began.Add(allowed); !due.After(now) {
			t.overdue = true
			w.overdue++
		} else if due.Before(w.reviewAt) {
			w.reviewAt = due
		}
	}
}

// usual is the time within which nine in ten of the latest handlers ended, or zero before any has.
func (w *workers) usual() time.Duration {
	times, n := w.times, min(w.timed, len(w.times))
	slices.Sort(times[:n])
	return times[n*9/10]
}
