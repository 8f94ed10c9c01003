package queue

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice"
)

// holdPerLane lengthens the holds of lanes and accounts as they grow many, which
// bounds the rate at which the guard is asked on their behalf.
const holdPerLane = 50 * time.Microsecond

// inFlightHold is short because no one can tell when a call will end.
const inFlightHold = 10 * time.Millisecond

// askNextAfter paces the questions to the guard while each account must ask for itself.
const askNextAfter = 10 * time.Millisecond

// pausedHold is short because an operator may end a pause at any moment.
const pausedHold = time.Second

// refused holds the jobs that the guard would refuse as it did t.
func (d *dispatcher) refused(t *task) {
	e := t.refusal
	switch e.Reason {
	case sluice.ReasonCanceled:
		return
	case sluice.ReasonClosed:
		d.fatal = e
		return
	}
	w, now := d.widthOf(t), time.Now()
	if (w == wholeClass || w == wholeEndpoint) && d.behindOwnCalls(t) {
		d.hold(t.lane.widen(w), askNextAfter)
		w = oneLane
	}
	wait := cmp.Or(e.RetryAfter, time.Second)
	switch {
	case e.NoSlot:
		wait = inFlightHold
	case e.Reason == sluice.ReasonPaused:
		wait = min(wait, pausedHold)
	case e.Reason == sluice.ReasonBreakerOpen:
		d.awaitProbe(t.lane.widen(w))
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	if w == oneLane || w == wholeAccount {
		wait = max(wait, time.Duration(d.schedule.held.Len())*holdPerLane)
	}
	until := now.Add(min(wait, longestNap))
	if wait <= longestNap && t.letsOthersTryFirst() {
		until = until.Add(headStart)
	}
	d.schedule.hold(t.lane.widen(w), until)
	d.progress.held(e, until.Sub(now))
	if e.Reason != sluice.ReasonLimited {
		return
	}
	if d.stopped[t.lane.account] != nil {
		return
	}
	d.schedule.offer(t.lane, t.position).waited = wait <= longestNap
	// Lesser jobs must not take the permits that this one is waiting for.
	for l := t.lane; l.level < levels; l.level++ {
		l.offPeak = false
		d.schedule.hold(l.widen(w), until)
		if l.offPeak = true; d.offPeak.set() {
			d.schedule.hold(l.widen(w), until)
		}
	}
}

// awaitProbe makes the hold on b end with a running job that may be its breaker's probe.
// While a probe is out, the guard can only tell others to wait a whole cooldown.
func (d *dispatcher) awaitProbe(b branch) {
	var probe *task
	for _, t := range d.workers.tasks {
		if b.spans(t.lane) && (probe == nil || t.launched.After(probe.launched)) {
			probe = t
		}
	}
	if probe != nil && !slices.Contains(probe.awaitedBy, b) {
		probe.awaitedBy = append(probe.awaitedBy, b)
	}
}

// widthOf says which other lanes t's refusal speaks for. Too narrow an answer
// costs only more refusals, so it is the one given in doubt.
func (d *dispatcher) widthOf(t *task) width {
	e := t.refusal
	switch {
	case e.Reason == sluice.ReasonExhausted && (t.job.Cost > 1 || t.job.call().Units != sluice.Units{}):
		return oneLane // what is left may do for a cheaper job
	case e.Reason != sluice.ReasonLimited && e.Reason != sluice.ReasonPaused && len(d.guard.Settings().Keys) > 1:
		return oneLane // another lane may be able to use another key
	}
	return widthOfScope(e.Scope)
}

func widthOfScope(s sluice.Scope) width {
	switch s {
	case sluice.ScopeApp:
		return wholeClass
	case sluice.ScopeEndpoint:
		return wholeEndpoint
	case sluice.ScopeAccount:
		return wholeAccount
	}
	return oneLane
}
