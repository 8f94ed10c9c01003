package sluice

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/admit"
)

// An EventKind says what an [Event] reports.
type EventKind string

// The kinds of event. More may be added.
const (
	EventThrottle EventKind = "throttle" // the provider throttled a call or reported its quota spent
	EventRetry    EventKind = "retry"    // a failed attempt will be retried
	EventRefusal  EventKind = "refusal"  // the guard turned a call away
	EventBreaker  EventKind = "breaker"  // a breaker opened or closed
	EventFleet    EventKind = "fleet"    // the fleet or this instance's readiness changed
	EventStale    EventKind = "stale"    // a cache gave a stale or fallback answer
	EventFault    EventKind = "fault"    // discovery, the Store or a callback failed in the background
)

// An Event is something that an operator may want to know of. Fields that do
// not apply to its Kind are zero.
type Event struct {
	Kind EventKind
	// Call is the call concerned, and Key the name of the [Key] that it used.
	Call Call
	Key  string
	// Attempt numbers, from 1, the attempt that was throttled or will be retried.
	Attempt int
	// Reason, Limit and RetryAfter are as in [Error]. For a retry, RetryAfter
	// is the delay before it.
	Reason     Reason
	Limit      string
	RetryAfter time.Duration
	// Err is the provider's error or the fault. Its text may hold secrets.
	Err error
	// Breaker is the breaker's new state.
	Breaker BreakerState
	Fleet   Fleet
	// Cache names the cache concerned, and Age is that of its stale answer.
	Cache string
	Age   time.Duration
}

func (g *Guard) emit(ctx context.Context, e Event) {
	g.log.add(ctx, e)
	if g.config.OnEvent == nil {
		return
	}
	if err := contain("OnEvent", func() error { g.config.OnEvent(ctx, e); return nil }); err != nil {
		g.log.add(ctx, Event{Kind: EventFault, Err: err})
	}
}

// fault reports err, unless it is nil.
func (g *Guard) fault(err error) {
	if err != nil {
		g.emit(context.Background(), Event{Kind: EventFault, Err: err})
	}
}

func (g *Guard) emitRefusal(ctx context.Context, call *Call, why *admit.Refusal) {
	if why.Cause != admit.Canceled && why.Cause != admit.Closed {
		g.emit(ctx, Event{Kind: EventRefusal, Call: *call, Reason: refusalReasons[why.Cause], Limit: why.Limit, RetryAfter: why.RetryAfter})
	}
}

func (g *Guard) emitBreaker(ctx context.Context, call *Call, key string, e admit.Effects) {
	g.emit(ctx, Event{Kind: EventBreaker, Call: *call, Key: key, Breaker: breakerStates[e.Breaker], RetryAfter: e.Cooldown})
}
