package admit

import (
	"time"

	"github.com/sluice/sluice/internal/admit/meter"
)

// halts holds the scopes that an operator has paused, for every key, and when each pause
// ends. Unlike what is learned from the provider, none is ever forgotten to make room.
type halts struct {
	until map[scopeID]time.Duration
	most  int
	// noneEndsBefore spares a full table from being searched again and again.
	noneEndsBefore time.Duration
}

func haltID(endpoint, account string) scopeID {
	switch {
	case endpoint == "":
		return idOf(ScopeAccount, "", "", account)
	case account == "":
		return idOf(ScopeEndpoint, "", endpoint, "")
	}
	return idOf(ScopeCall, "", endpoint, account)
}

// left is the rest of a scope's pause: zero if there is none, and Never if it has no end.
func (h *halts) left(now meter.Now, id scopeID) time.Duration {
	switch until, ok := h.until[id]; {
	case until == meter.Never:
		return meter.Never
	case until > now.Mono:
		return until - now.Mono
	case ok:
		delete(h.until, id)
	}
	return 0
}

// refusal is that of the pause over r that lasts longest, if there is any.
func (h *halts) refusal(now meter.Now, r *Request) (why Refusal) {
	for s := range ScopeApp {
		if left := h.left(now, idOf(s, "", r.Endpoint, r.Account)); left > 0 && left >= why.RetryAfter {
			why = Refusal{Cause: Halted, Scope: s, RetryAfter: left, culprit: boundPause}
		}
	}
	if why.RetryAfter == meter.Never {
		why.RetryAfter = 0
	}
	return why
}

func (h *halts) hasRoom(now meter.Now) bool {
	if len(h.until) >= h.most && now.Mono >= h.noneEndsBefore {
		h.noneEndsBefore = meter.Never
		for id, until := range h.until {
			if h.left(now, id) > 0 {
				h.noneEndsBefore = min(h.noneEndsBefore, until)
			}
		}
	}
	return len(h.until) < h.most
}

// Halt refuses the calls of an endpoint, an account or a pair for d, which is for ever if it is
// past the horizon. It returns false if too many are halted.
func (l *Limiter) Halt(endpoint, account string, d time.Duration) bool {
	l.lock()
	defer l.mu.Unlock()
	now, h, id := l.nowLocked(), &l.halts, haltID(endpoint, account)
	if h.left(now, id) == 0 && !h.hasRoom(now) {
		return false
	}
	until := meter.Never
	if d < meter.Horizon {
		until = now.Mono + d
	}
	h.until[id], h.noneEndsBefore = until, min(h.noneEndsBefore, until)
	l.rerouteLocked(now, func(t *ticket) bool { return id == idOf(id.Scope, "", t.request.Endpoint, t.request.Account) })
	return true
}

// Resume ends a Halt, and reports whether there was one.
func (l *Limiter) Resume(endpoint, account string) bool {
	l.lock()
	defer l.mu.Unlock()
	id := haltID(endpoint, account)
	halted := l.halts.left(l.clock.now(), id) > 0
	delete(l.halts.until, id)
	return halted
}
