package queue

import (
	"slices"
	"time"

	"github.com/sluice/sluice"
)

const (
	// briefWait is enough for the turn of an account that has no calls waiting.
	briefWait = time.Second
	// lineGlance is the time between looks at the guard's line, which are costly.
	lineGlance = 250 * time.Millisecond
)

// patients are the tasks that wait in the guard's line, each on a worker. A job that came back
// when it was told to, and still found no permit, is losing them to callers who wait there.
type patients struct {
	tasks []*task

	lookedAt time.Time
	callers  bool // others were waiting too
}

// count first forgets those that wait no longer, so it comes before lasting and has.
func (p *patients) count() int {
	p.tasks = slices.DeleteFunc(p.tasks, func(t *task) bool { return t.written.Load() })
	return len(p.tasks)
}

// lasting counts those that may wait longer than briefWait.
func (p *patients) lasting() (n int) {
	for _, t := range p.tasks {
		if t.maxWait == 0 {
			n++
		}
	}
	return n
}

func (p *patients) has(account string) bool {
	return slices.ContainsFunc(p.tasks, func(t *task) bool { return t.lane.account == account })
}

// joinLine lets a refused job wait in the guard's line, unless that would take too many workers from
// jobs that could run. Where accounts take turns each needs a place of its own, or its
// jobs would wait behind another's calls.
func (d *dispatcher) joinLine(t *task) {
	var maxWait time.Duration
	switch n, workers := d.patients.count(), d.workers.size; {
	case n == 0 && (workers > 1 || d.widthOf(t) == wholeClass):
	case n == 0, n == workers, !d.fair, d.patients.has(t.lane.account):
		return
	case d.patients.lasting() >= workers/2:
		maxWait = briefWait
	}
	d.chargeTurn(t) // now, or accounts that wait in vain would stay first and keep every place
	d.patients.tasks = append(d.patients.tasks, d.launch(t.job, standing{}, maxWait))
}

// behindOwnCalls reports whether the wait that a limit gave t may be for the calls of its own
// account, and so says nothing of other accounts.
func (d *dispatcher) behindOwnCalls(t *task) bool {
	if !d.fair || t.refusal.Reason != sluice.ReasonLimited {
		return false
	}
	p := &d.patients
	worthALook := p.callers || t.earned.waited || t.refusal.RetryAfter > lineGlance
	if now := time.Now(); worthALook && now.Sub(p.lookedAt) >= lineGlance {
		waiters := 0
		for _, n := range d.guard.Stats().Waiting {
			waiters += n
		}
		p.lookedAt, p.callers = now, waiters > p.count()
	}
	return p.callers
}
