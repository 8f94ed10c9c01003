// Package fleet turns reports of the fleet's size into the size and rank that are
// safe to use: shrink at once, grow late. Nothing in it locks.
package fleet

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit/meter"
)

// maxPast bounds the earlier views kept. Past it, the oldest two are merged.
const maxPast = 256

// A View is what one instance knows of its fleet.
type View struct {
	settle     time.Duration
	discovered bool
	floor      int64
	reported   place // by discovery; zero before its first answer
	fixedRank  int64
	current    place
	past       []pastPlace
	failing    bool

	readyAt  time.Duration // Never until discovery answers, and while it fails a joiner
	unserved time.Duration // what is left of a joiner's silence while discovery fails
	grace    time.Duration // how much outages may yet add to that silence
	joiner   bool
	asked    question
}

// A question is a discovery that a silent joiner has under way.
type question struct{ at, timeout, readyAt time.Duration }

type place struct{ size, rank int64 }

type pastPlace struct {
	size  int64
	until time.Duration
}

// NewView returns the view of a fleet that is yet to be configured.
func NewView(settle time.Duration, discovered bool) View {
	v := View{settle: settle, discovered: discovered, unserved: settle, grace: settle}
	if discovered {
		v.readyAt = meter.Never
	}
	return v
}

// Configure sets the static size, which is the floor of a discovered one, and
// the rank to use when discovery gives none.
func (v *View) Configure(now time.Duration, instances, rank int64) {
	v.floor, v.fixedRank = instances, rank
	v.move(now, v.current.size > 0 && (!v.discovered || v.reported.size > 0))
}

// Ask records that a discovery begins. A joiner's silence cannot end while it
// is under way, since it may be the first to hang in an outage.
func (v *View) Ask(now, timeout time.Duration) {
	if now < v.readyAt && v.readyAt != meter.Never {
		v.asked = question{now, timeout, v.readyAt}
		if v.readyAt-now <= timeout {
			v.readyAt = meter.Never
		}
	}
}

// Report takes an answer from discovery.
func (v *View) Report(now time.Duration, size, rank int64) {
	first := v.reported.size == 0
	v.reported, v.failing = place{size, rank}, false
	v.move(now, !first)
	if v.asked != (question{}) {
		v.readyAt, v.asked = max(now, v.asked.readyAt), question{}
	}
	switch {
	case v.readyAt <= now:
	case v.current.size <= v.floor: // the others already leave room for us
		v.readyAt = now
	case v.readyAt == meter.Never:
		v.readyAt, v.joiner = now+v.unserved, true
	}
}

// Fail records that discovery gave no answer. The count stands, and a joiner's
// wait stops running, since the others are unlikely to be hearing of it. They
// may get over the outage a timeout later than it does, so that much is left.
func (v *View) Fail() {
	v.failing = true
	if q := v.asked; q != (question{}) {
		left := q.readyAt - q.at
		extra := min(v.grace, max(0, q.timeout-left))
		v.unserved, v.grace = left+extra, v.grace-extra
		v.readyAt, v.asked = meter.Never, question{}
	}
}

func (v *View) move(now time.Duration, remember bool) {
	next := place{rank: v.reported.rank}
	if next.rank == 0 {
		next.rank = v.fixedRank
	}
	next.size = max(v.floor, v.reported.size, next.rank)
	if remember && next != v.current {
		if len(v.past) == maxPast {
			v.past[1].size = max(v.past[0].size, v.past[1].size)
			v.past = slices.Delete(v.past, 0, 1)
		}
		v.past = append(v.past, pastPlace{v.current.size, now})
	}
	v.current = next
}

// Member is this instance's place for a limit with the given window, and when that next changes.
// An earlier, larger size holds until everyone has heard of the change and the
// calls of those who left have run out of the window.
func (v *View) Member(now, window time.Duration) (s meter.Member, until time.Duration) {
	s, until = meter.Member{Size: v.current.size, Rank: v.current.rank}, meter.Never
	for _, p := range v.past {
		if end := p.until + v.settle + window; end > now {
			s.Size, s.Unsettled, until = max(s.Size, p.size), true, min(until, end)
		}
	}
	if now < v.readyAt {
		until = min(until, v.readyAt)
	} else if v.joiner {
		s.EmptyAt = v.readyAt
	}
	return s, until
}

// ReadyAt is when this instance may begin to send, or Never if that is unknown.
func (v *View) ReadyAt() time.Duration { return v.readyAt }

// Settle is how long a change takes to reach every instance.
func (v *View) Settle() time.Duration { return v.settle }

// Reported is the size that discovery last gave, or zero if it has given none.
func (v *View) Reported() int64 { return v.reported.size }

// Latest returns the latest size and rank, and whether discovery is failing.
func (v *View) Latest() (size, rank int64, failing bool) {
	return v.current.size, v.current.rank, v.failing
}
