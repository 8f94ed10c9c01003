package admit

import (
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	// timeEvery is the least time between two attempts that are timed, since the rest need no clock or lock to end.
	timeEvery = time.Millisecond
	// timedEndpoints bounds replyTimes, unless MaxScopes is lower.
	timedEndpoints = 1024
	// An attempt is not overdue before leastOverdue or, at an endpoint that has never replied, firstOverdue.
	leastOverdue, firstOverdue = 100 * time.Millisecond, 400 * time.Millisecond
	// firstSilence allows for an endpoint whose first reply is slow, as a model's may be.
	firstSilence = time.Minute
)

// replyTimes knows how long each endpoint usually takes. That tells a provider which
// hangs from a caller who is in a hurry.
type replyTimes struct {
	most      int
	nextAt    time.Duration
	endpoints *simplelru.LRU[string, *replyTime] // made when first needed
}

// A replyTime is a moving average, and the average distance from it.
type replyTime struct {
	mean, spread time.Duration
	known        bool // there has been a reply
	silent       bool // an attempt has been overdue since the last
	// Out counts the timed attempts in flight. None that left at awaitedFrom or later has ended in time, if awaited.
	out         int
	awaited     bool
	awaitedFrom time.Duration
}

// due reports whether an attempt that leaves now is to be timed.
func (ts *replyTimes) due(now time.Duration) bool {
	if now < ts.nextAt {
		return false
	}
	ts.nextAt = now + timeEvery
	return true
}

// left takes an attempt that is timed. Ended must follow.
func (ts *replyTimes) left(now time.Duration, endpoint string) {
	t := ts.of(endpoint)
	if t.out++; !t.awaited {
		t.awaited, t.awaitedFrom = true, now
	}
}

// ended takes an attempt, timed or not, that has ended or handed its slot on.
func (ts *replyTimes) ended(p *grant, inTime bool) {
	if p.timed {
		t := ts.of(p.Endpoint)
		t.out = max(0, t.out-1) // the endpoint may have been forgotten meanwhile
		t.awaited = t.awaited && t.out > 0 && (!inTime || p.mono < t.awaitedFrom)
	}
}

// A Silence is an endpoint whose calls have had no reply for far longer than usual.
type Silence struct {
	Endpoint string
	For      time.Duration
	Calls    int
}

// silence returns the one that has the most calls, or zero.
func (ts *replyTimes) silence(now time.Duration) (worst Silence) {
	if ts.endpoints == nil {
		return worst
	}
	for _, endpoint := range ts.endpoints.Keys() {
		t, _ := ts.endpoints.Peek(endpoint)
		patience := firstSilence
		if t.known {
			patience = 2 * t.overdueAt()
		}
		if t.awaited && now-t.awaitedFrom >= patience && t.out > worst.Calls {
			worst = Silence{endpoint, now - t.awaitedFrom, t.out}
		}
	}
	return worst
}

func (ts *replyTimes) of(endpoint string) *replyTime {
	if ts.endpoints == nil {
		ts.endpoints = newLRU[string, *replyTime](ts.most, nil)
	}
	t, ok := ts.endpoints.Get(endpoint)
	if !ok {
		t = new(replyTime)
		ts.endpoints.Add(endpoint, t)
	}
	return t
}

func (t *replyTime) add(took time.Duration) {
	if t.silent = false; !t.known {
		t.mean, t.spread, t.known = took, took/2, true
		return
	}
	t.spread += ((took - t.mean).Abs() - t.spread) / 8
	t.mean += (took - t.mean) / 8
}

func (t *replyTime) overdueAt() time.Duration {
	if !t.known {
		return firstOverdue
	}
	return max(leastOverdue, 2*t.mean+4*t.spread)
}

// timedOut reports whether an attempt that was out for that long is far beyond the usual reply. While
// the endpoint is silent a call's wait counts too, since it has spent that behind calls which hang.
func (t *replyTime) timedOut(out, waited time.Duration) (overdue bool) {
	due := t.overdueAt()
	overdue = out >= due || t.silent && out+waited >= due
	t.silent = t.silent || overdue
	return overdue
}

// outlasted reports whether most replies would have come in that time.
func (t *replyTime) outlasted(out time.Duration) bool {
	return t.known && out > max(leastOverdue, t.mean+2*t.spread)
}
