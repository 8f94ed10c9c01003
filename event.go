package sluice

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/callback"
	"github.com/sluice/sluice/internal/fold"
	"github.com/sluice/sluice/internal/redact"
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
	EventSettings EventKind = "settings" // Update changed the settings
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
	// Breaker is the breaker's new state, and Scope the calls like this one that it covers.
	Breaker BreakerState
	Scope   Scope `json:",omitzero"`
	Fleet   Fleet
	// Cache names the cache concerned, and Age is that of its stale answer.
	Cache string
	Age   time.Duration
	// Changes says how the settings changed, for people to read, such as
	// `limit "app" Quota 100 -> 50; Instances 4 -> 5`.
	Changes string `json:",omitzero"`
}

// emit runs the user's hook and log on this goroutine, which must be the user's.
func (g *Guard) emit(ctx context.Context, e Event) {
	g.log.add(ctx, e)
	if tracer := g.config.Tracer; tracer != nil {
		g.runHook(ctx, "the Tracer", func() { tracer.Event(ctx, e) })
	}
	if g.config.OnEvent != nil {
		g.runHook(ctx, "OnEvent", func() { g.config.OnEvent(ctx, e) })
	}
}

func (g *Guard) runHook(ctx context.Context, name string, hook func()) {
	if err := callback.Contain(name, func() error { hook(); return nil }); err != nil {
		g.log.add(ctx, Event{Kind: EventFault, Err: err})
	}
}

const (
	// hookPatience is how long our own work waits for a hook. Waiting keeps the
	// events in order, and going on keeps a hook that hangs from stopping the work.
	hookPatience = 100 * time.Millisecond
	// maxHungHooks is the number of those at which our own work runs no more.
	maxHungHooks = 1024
)

// aside runs a hook for work of our own, which outlives whatever the hook does.
func (g *Guard) aside(name string, hook func() error) error {
	if g.hooks.Abandoned() >= maxHungHooks {
		return nil
	}
	if err := g.hooks.Do(name, hook, nil, hookPatience); !errors.Is(err, callback.ErrSlow) {
		return err
	}
	return nil
}

// emitAside is emit for work of our own.
func (g *Guard) emitAside(ctx context.Context, e Event) {
	if g.log == nil && g.config.OnEvent == nil && g.config.Tracer == nil {
		return
	}
	if err := g.aside("OnEvent", func() error { g.emit(ctx, e); return nil }); err != nil {
		_ = g.aside("Logger", func() error { g.log.add(ctx, Event{Kind: EventFault, Err: err}); return nil })
	}
}

// fault reports err, unless it is nil.
func (g *Guard) fault(err error) {
	if err != nil {
		g.emitAside(context.Background(), Event{Kind: EventFault, Err: err})
	}
}

func (x *execution) emit(e Event) {
	if x.load != nil {
		x.guard.emitAside(x.ctx, e)
	} else {
		x.guard.emit(x.ctx, e)
	}
}

func (x *execution) emitAttempt(kind EventKind, key string, e *Error, wait time.Duration) {
	x.emit(Event{Kind: kind, Call: x.call, Key: key, Attempt: e.Attempts, Reason: e.Reason, RetryAfter: wait, Err: e.Err})
}

// refusalEvent describes a refusal, and says whether it is one that an operator needs.
func refusalEvent(call *Call, why *admit.Refusal) (_ Event, notable bool) {
	e := Event{Kind: EventRefusal, Call: *call, Reason: refusalReasons[why.Cause], Limit: why.Limit, RetryAfter: why.RetryAfter}
	return e, why.Cause != admit.Canceled && why.Cause != admit.Closed
}

// An eventLog writes the first event of each sort at once, and the rest as a count. Changes
// of settings are all written. A nil eventLog writes nothing.
type eventLog struct {
	logger *slog.Logger
	guard  string
	folder fold.Folder
}

func newEventLog(logger *slog.Logger, guard string) *eventLog {
	if logger == nil {
		return nil
	}
	return &eventLog{logger: logger, guard: guard}
}

func sortOf(e *Event) fold.Sort {
	subject, numbers := e.Limit+e.Cache, [2]int{e.Fleet.Size, e.Fleet.Rank}
	switch e.Kind {
	case EventBreaker:
		subject, numbers[0] = e.Call.Endpoint, int(e.Scope)
	case EventFault: // by what failed, which the text begins with
		text := e.Err.Error()
		subject = text[:min(len(text), 16)]
	}
	return fold.Sort{Kind: string(e.Kind), Names: [3]string{string(e.Reason), subject, string(e.Breaker)}, Numbers: numbers}
}

func (l *eventLog) add(ctx context.Context, e Event) {
	if l == nil {
		return
	}
	kept := e // or e would be allocated where there is no log
	if e.Kind == EventSettings || l.folder.First(sortOf(&kept), func(count int) { l.write(context.Background(), &kept, count) }) {
		l.write(ctx, &kept, 1)
	}
}

func (l *eventLog) close() {
	if l != nil {
		_ = callback.Await(callback.Start("Logger", func() error { l.folder.Close(); return nil }), callback.Grace)
	}
}

// write logs e as the latest of count events. The provider's error is left out,
// since its text may quote a token.
func (l *eventLog) write(ctx context.Context, e *Event, count int) {
	attrs := []slog.Attr{slog.String("guard", l.guard), slog.Int("count", count)}
	for _, a := range [...][2]string{
		{"endpoint", e.Call.Endpoint}, {"account", e.Call.Account}, {"key", e.Key}, {"reason", string(e.Reason)},
		{"limit", e.Limit}, {"state", string(e.Breaker)}, {"cache", e.Cache}, {"changes", e.Changes},
	} {
		if a[1] != "" {
			attrs = append(attrs, slog.String(a[0], a[1]))
		}
	}
	if e.RetryAfter > 0 {
		attrs = append(attrs, slog.Duration("retry_after", e.RetryAfter))
	}
	level := slog.LevelWarn
	switch e.Kind {
	case EventRetry, EventSettings:
		level = slog.LevelInfo
	case EventBreaker:
		attrs = append(attrs, slog.String("scope", e.Scope.String()))
	case EventFleet:
		level, attrs = slog.LevelInfo, append(attrs, slog.Int("size", e.Fleet.Size), slog.Int("rank", e.Fleet.Rank))
	case EventStale:
		attrs = append(attrs, slog.Duration("age", e.Age))
	case EventFault:
		level, attrs = slog.LevelError, append(attrs, slog.String("error", redact.URLs(e.Err.Error())))
	}
	// A handler that panics leaves nowhere to report it.
	_ = callback.Contain("Logger", func() error { l.logger.LogAttrs(ctx, level, "sluice: "+string(e.Kind), attrs...); return nil })
}
