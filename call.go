package sluice

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/admit/meter"
)

// A Call describes one call to the provider. The zero Call is valid.
//
// Endpoint and Account appear in statistics, events and logs, so they must be
// names and never tokens. Each may be up to 1,024 bytes long.
type Call struct {
	// Endpoint names the API being called. It selects limits and the breaker.
	Endpoint string
	// Account names the shop, user or tenant on whose behalf the call is made.
	Account string
	// Cost is the number of Requests that the call takes from each limit on them. It
	// may exceed a limit's Burst, but not this instance's share. Default 1.
	Cost int
	// Units is the estimate that the limits on tokens and points are charged when the
	// call leaves. It is bounded as Cost is, and [Correct] replaces it.
	Units Units `json:",omitzero"`
	// Priority orders the call among those waiting. Default Normal.
	Priority Priority
	// NonIdempotent forbids a retry after a failure that leaves it unknown
	// whether the provider acted. Throttled attempts are still retried.
	NonIdempotent bool
	// Attempts, if not zero, replaces [RetryConfig.Attempts] for this call.
	Attempts int
	// MaxWait, if not zero, replaces [Config.MaxWait] for this call. See [NoWait].
	MaxWait time.Duration
}

// NoWait is the [Call.MaxWait] that refuses a call that cannot leave at once.
const NoWait time.Duration = -1

const maxNameLen = 1024

// Validate returns an error that names a bad field, or nil. A guard refuses a call
// that is not valid with [ReasonInvalid].
func (c Call) Validate() error { return c.validate() }

// validate is Validate without the copy, which the path of a call would feel.
func (c *Call) validate() error {
	switch {
	case c.Cost < 0:
		return fmt.Errorf("Call.Cost is %d; it must not be negative", c.Cost)
	case c.Units.negative():
		return fmt.Errorf("Call.Units is %+v; none may be negative", c.Units)
	case c.Attempts < 0:
		return fmt.Errorf("Call.Attempts is %d; it must not be negative", c.Attempts)
	case !c.Priority.valid():
		return fmt.Errorf("Call.Priority is %d; use Background, Normal or Critical", c.Priority)
	case len(c.Endpoint) > maxNameLen || len(c.Account) > maxNameLen:
		return fmt.Errorf("Call.Endpoint and Call.Account must be at most %d bytes each", maxNameLen)
	}
	return nil
}

// describe puts into r what the limiter needs to know of the call.
func (c *Call) describe(r *admit.Request) {
	r.Endpoint, r.Account, r.Priority = c.Endpoint, c.Account, c.Priority.level()
	r.Cost[meter.Requests] = int64(max(c.Cost, 1))
	c.Units.describe(&r.Cost)
}

// Units is what a call takes from the limits on tokens and points.
type Units struct {
	InputTokens, OutputTokens, Points int
}

func (u *Units) negative() bool { return u.InputTokens|u.OutputTokens|u.Points < 0 }

// describe sets all of c but its requests.
func (u *Units) describe(c *meter.Cost) {
	c[meter.InputTokens] = min(int64(u.InputTokens), meter.MostUnits)
	c[meter.OutputTokens] = min(int64(u.OutputTokens), meter.MostUnits)
	c[meter.Tokens] = c[meter.InputTokens] + c[meter.OutputTokens]
	c[meter.Points] = min(int64(u.Points), meter.MostUnits)
}

// Correct replaces the estimate of the current attempt with what it really cost, given
// the context passed to a guarded function. A field that is left out is zero. Of several
// corrections the last stands. Negative units leave the charge as it was, and are
// reported as an [EventFault].
//
// What was overestimated goes to waiting calls at once. What was underestimated may run
// a limit into debt, which later calls wait out. Without a correction, an attempt that the
// provider refused or that never left costs no units, and any other costs its estimate.
//
// Correct does nothing outside an attempt, or once the attempt's [Permit] has ended. In a
// delegated attempt it also corrects the call that has taken over the permit. Where
// attempts nest, it reaches the innermost whose guard has a limit on tokens or points, or a
// Concurrent one.
func Correct(ctx context.Context, actual Units) { correct(admit.TabIn(ctx), actual) }

func correct(tab *admit.Tab, actual Units) {
	switch {
	case tab == nil:
	case actual.negative():
		tab.Limiter().Fault(fmt.Errorf("a correction was ignored: its units %+v must not be negative", actual))
	default:
		var cost meter.Cost
		actual.describe(&cost)
		tab.Correct(&cost)
	}
}

// Priority decides which waiting call leaves first, and which is shed first.
type Priority int8

// The priorities, lowest first.
const (
	Background Priority = iota - 1
	Normal
	Critical
)

func (p Priority) valid() bool { return Background <= p && p <= Critical }

// level and priorityAt convert to and from the mechanisms' count from zero.
func (p Priority) level() int       { return int(p - Background) }
func priorityAt(level int) Priority { return Priority(level) + Background }

// String returns "background", "normal" or "critical".
func (p Priority) String() string { return nameOf(p.level(), "background", "normal", "critical") }

func nameOf(i int, names ...string) string {
	if i < 0 || i >= len(names) {
		return "invalid"
	}
	return names[i]
}

type priorityKey struct{}

// WithPriority returns a context whose calls run at p, whatever their
// [Call.Priority]. It serves callers who do not write the Call themselves, such
// as the readers of a [Cache] and the users of an http.Client.
func WithPriority(ctx context.Context, p Priority) context.Context {
	return context.WithValue(ctx, priorityKey{}, p)
}

func priorityIn(ctx context.Context, otherwise Priority) Priority {
	if p, ok := ctx.Value(priorityKey{}).(Priority); ok {
		return p
	}
	return otherwise
}
