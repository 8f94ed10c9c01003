// Package adapt finds how many calls a service takes at once before it only makes them
// queue. Nothing in it locks.
//
// Up to that number a call takes the baseline time, and beyond it longer in proportion.
// So the latency of one round of replies says where it lies, and the limit is set a
// little above, where the service never idles and its queue is short.
//
// A baseline that is an average of the past drifts up in a long overload, and one that is
// the least ever seen starves a service that has become slower for good. So the baseline
// is measured: now and then, and after any large move, the limit is lowered step by step
// until latency stops falling with it. That cannot end a queue of other instances' calls, so
// those that share a service are given the latency to aim at, and do not probe.
package adapt

import (
	"math"
	"time"
)

const (
	initial = 10
	// The latency aimed at is above the baseline by leastMargin, and by more where calls
	// differ widely in how long they take. There a longer queue is little felt, and a short one is hard to see.
	leastMargin, marginPerSpread, mostMargin = 0.2, 0.7, 1
	// A round's latency is to be known to within this part of the margin, and two rounds
	// within alike of it show no difference.
	precision, alike = 0.1, 0.4
	// A probe goes to this part of where the queue is thought to begin, and on from there by probeStep.
	probeAt, probeStep = 0.8, 0.7
	// One is due after probeEvery rounds, or when the limit has moved by farMove since the last.
	probeEvery, farMove = 25, 0.65
	// A limit that is not reached moves, by decay a round if downwards, to twice what is used, or idle.
	decay, idle = 0.9, 20
)

// A Limit is the number of calls that may be in flight.
type Limit struct {
	least, most float64
	target      float64 // seconds; zero if it is to be found
	limit       float64
	baseline    float64 // seconds; zero before the first round
	spread      float64 // the average of the rounds'
	round       round
	parking     parking

	// rounds counts from the last probe, which left the limit at settled.
	rounds  int
	settled float64
	// During a probe, before is the round that led to it and latest the one before this.
	probing        bool
	before, latest result
}

// A result is what a round showed. Its calls leave out the parked ones.
type result struct{ calls, latency float64 }

// New returns a limit that stays between the bounds, and aims at target unless that is zero.
func New(least, most int, target time.Duration) *Limit {
	return &Limit{
		least: float64(least), most: float64(most), target: target.Seconds(), limit: float64(min(max(initial, least), most)),
		round: round{skip: initial, wanted: 2 * leastReplies},
	}
}

// Calls is the limit now.
func (l *Limit) Calls() int { return int(math.Ceil(l.limit)) }

// Ended must be told of every call: its serial, that of the latest to leave, and the calls in flight, itself included.
func (l *Limit) Ended(serial, latest uint64, now time.Duration, inFlight int) {
	l.parking.ended(serial, latest, now, inFlight, parkedAfter*l.round.expected)
}

// Replied takes the latency of a success.
func (l *Limit) Replied(latency time.Duration, inFlight int) {
	if l.round.add(latency.Seconds(), false, inFlight, l.Calls()) {
		l.conclude()
	}
}

// Failed is Replied for a call that failed or ran out of time. It counts if it was overdue, or well past the latency aimed at.
func (l *Limit) Failed(after time.Duration, overdue bool, inFlight int) {
	late := overdue || l.baseline > 0 && after.Seconds() > (1+2*l.margin())*l.baseline
	if late && l.round.add(after.Seconds(), true, inFlight, l.Calls()) {
		l.conclude()
	}
}

func (l *Limit) margin() float64 { return min(leastMargin+marginPerSpread*l.spread, mostMargin) }

func (l *Limit) conclude() {
	r := &l.round
	now := result{float64(l.Calls()) - l.parked(), r.latency()}
	if l.baseline == 0 && !r.choked() {
		l.baseline, l.spread = now.latency, r.spread()
	}
	if l.spread += (r.spread() - l.spread) / 4; l.target > 0 {
		l.baseline = l.target / (1 + l.margin())
	}
	switch {
	case r.choked():
		l.probing = false
		l.set(float64(min(r.peak, l.Calls()) / 2))
	case l.probing:
		l.probe(now)
	case r.reached() && l.target > 0:
		l.settled = now.calls
		l.setActive(l.aim(now))
	case r.reached():
		l.steer(now)
	default: // with so few calls a lower limit would end no queue
		l.baseline = min(l.baseline, now.latency)
		roomy := max(idle, 2*float64(r.peak), decay*l.limit)
		if l.settled > 0 || l.below(l.baseline, now.latency) { // or it would rise ahead of a growing queue
			roomy = min(roomy, l.limit)
		}
		l.set(roomy)
	}
}

// below reports whether latency a is so by more than chance.
func (l *Limit) below(a, b float64) bool { return a*(1+alike*l.margin()) < b }

func (l *Limit) steer(now result) {
	if l.rounds++; l.below(now.latency, l.baseline) {
		l.baseline = now.latency
	}
	fell, rose := now.calls < farMove*l.settled, farMove*now.calls > l.settled
	growing := !l.below(l.baseline, now.latency) && float64(l.Calls()) < l.most
	if growing || !fell && !rose && l.rounds < probeEvery {
		l.setActive(l.aim(now))
		return
	}
	step := probeAt / (1 + l.margin())
	if fell { // it may be below the queue already
		step = probeStep
	}
	l.probing, l.before, l.latest = true, now, now
	l.setActive(math.Floor(step * now.calls))
}

// aim is the limit at which latency would be as tolerated.
func (l *Limit) aim(r result) float64 {
	return r.calls * (1 + l.margin()) * min(1, l.baseline/r.latency)
}

// parked is the part of the limit that long calls take up. Only the rest is steered, or a cut could leave nothing for it.
func (l *Limit) parked() float64 { return float64(min(l.parking.parked, l.Calls()-1)) }

func (l *Limit) setActive(calls float64) { l.set(l.parked() + max(calls, 1)) }

func (l *Limit) probe(now result) {
	switch {
	case !l.below(now.latency, l.baseline) && !l.below(l.baseline, now.latency) && l.settled > 0:
		l.baseline = (l.baseline + now.latency) / 2
	case now.calls > 1 && float64(l.Calls()) > l.least && now.latency < l.latest.latency*math.Sqrt(now.calls/l.latest.calls): // more like a queue than not
		l.latest = now
		l.setActive(math.Floor(probeStep * now.calls))
		return
	default:
		l.baseline = now.latency
	}
	l.probing, l.rounds = false, 0
	l.setActive(l.aim(l.before))
	l.settled = float64(l.Calls()) - l.parked()
}

// set begins a round. The calls that are in flight left under the old limit, and are passed over.
func (l *Limit) set(limit float64) {
	was, doubts := l.Calls(), l.spread/(precision*l.margin())
	l.limit = min(max(limit, l.least), l.most)
	l.round = round{expected: l.round.latency(), wanted: int(min(max(doubts*doubts, leastReplies), mostReplies))}
	if l.Calls() != was {
		l.round.skip = max(was, l.Calls())
	}
}
