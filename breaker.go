package sluice

import (
	"cmp"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/admit/breaker"
	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/check"
)

// BreakerConfig configures the circuit breakers. An account's transient failures at an
// endpoint open one for that account and endpoint. The endpoint's own opens if the failures
// span accounts, or name none. A run of throttles opens another, for the throttled scope
// alone. After its cooldown a breaker lets one probe through at a time. A refusal by
// this or any other guard is no failure of the provider, and does not count. Nor does a
// cancellation. An attempt that runs into its caller's deadline counts if it was out far
// longer than the endpoint's usual reply.
type BreakerConfig struct {
	// Failures is the number in a row that opens a breaker. Default 20.
	Failures int
	// Ratio, if set, also opens an endpoint's or account's breaker when at least Failures
	// attempts have ended within Window, and this fraction of them failed.
	Ratio float64
	// Window defaults to 10 seconds.
	Window time.Duration
	// Cooldown is how long a breaker stays open. Default 1 second.
	Cooldown time.Duration
	// MaxCooldown bounds the cooldown, which doubles after each failed probe.
	// Default 30 seconds, or Cooldown if that is longer.
	MaxCooldown time.Duration
}

func (c *BreakerConfig) complete(f *check.Fields) {
	check.OrDefault(f, "Breaker.Failures", &c.Failures, 20)
	check.OrDefault(f, "Breaker.Window", &c.Window, 10*time.Second)
	check.OrDefault(f, "Breaker.Cooldown", &c.Cooldown, min(time.Second, cmp.Or(c.MaxCooldown, time.Second)))
	check.OrDefault(f, "Breaker.MaxCooldown", &c.MaxCooldown, max(30*time.Second, c.Cooldown))
	f.Require(c.Ratio >= 0 && c.Ratio <= 1, "Breaker.Ratio is %v; it must be from 0 to 1", c.Ratio)
	f.Require(c.MaxCooldown >= c.Cooldown, "Breaker.MaxCooldown is %v, which is below Breaker.Cooldown", c.MaxCooldown)
}

func (c *BreakerConfig) policy() breaker.Policy {
	return breaker.Policy{
		Failures: c.Failures, Ratio: c.Ratio, Window: c.Window,
		Cooldown: min(c.Cooldown, meter.Horizon), MaxCooldown: min(c.MaxCooldown, meter.Horizon),
	}
}

// BreakerState is the position of a breaker.
type BreakerState string

// The positions.
const (
	BreakerClosed   BreakerState = "closed"
	BreakerOpen     BreakerState = "open"
	BreakerHalfOpen BreakerState = "half_open" // a probe may leave, or is under way
)

var breakerStates = [...]BreakerState{breaker.Closed: BreakerClosed, breaker.Open: BreakerOpen, breaker.HalfOpen: BreakerHalfOpen}

func (x *execution) emitBreaker(key string, e admit.Effects) {
	x.emit(Event{Kind: EventBreaker, Call: x.call, Key: key, Breaker: breakerStates[e.Breaker], Scope: Scope(e.Scope), RetryAfter: e.Cooldown})
}
