package admit

import (
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	// timeEvery is the least time between two attempts that are timed, since the rest need no clock or lock to end.
	timeEvery = time.Millisecond
	// timedEndpoints bounds replyTimes.
	timedEndpoints = 1024
	// An attempt is not overdue before leastOverdue or, at an endpoint that has never replied, firstOverdue.
	leastOverdue, firstOverdue = 100 * time.Millisecond, 400 * time.Millisecond
)

// replyTimes knows how long each endpoint usually takes. That tells a provider which
// hangs from a caller who is in a hurry.
type replyTimes struct {
	nextAt    time.Duration
	endpoints *simplelru.LRU[string, *replyTime] // made at the first reply
}

// A replyTime is a moving average, and the average distance from it.
type replyTime struct{ mean, spread time.Duration }

// due reports whether an attempt that leaves now is to be timed.
func (ts *replyTimes) due(now time.Duration) bool {
	if now < ts.nextAt {
		return false
	}
	ts.nextAt = now + timeEvery
	return true
}

func (ts *replyTimes) add(endpoint string, took time.Duration) {
	if ts.endpoints == nil {
		ts.endpoints = newLRU[string, *replyTime](timedEndpoints, nil)
	}
	t, ok := ts.endpoints.Get(endpoint)
	if !ok {
		ts.endpoints.Add(endpoint, &replyTime{mean: took, spread: took / 2})
		return
	}
	t.spread += ((took - t.mean).Abs() - t.spread) / 8
	t.mean += (took - t.mean) / 8
}

// overdue reports whether an attempt that has been out for that long is far beyond the usual reply.
func (ts *replyTimes) overdue(endpoint string, out time.Duration) bool {
	if ts.endpoints != nil {
		if t, ok := ts.endpoints.Peek(endpoint); ok {
			return out >= max(leastOverdue, 2*t.mean+4*t.spread)
		}
	}
	return out >= firstOverdue
}
