package sluice

import (
	"context"
	"log/slog"
	"time"

	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/check"
)

// Config configures a [Guard]. The zero Config is valid: it has no limits, and
// gives retries, a breaker and a rate learned from the provider's throttles.
type Config struct {
	// Name tells guards apart in statistics and logs, and when they share a
	// Store or a Relay. Default "default".
	Name string

	// Limits are the provider's published numbers, for the whole fleet. A call
	// leaves when all those that apply to it allow. At most 32.
	Limits []Limit
	// Keys lists the app keys to spread calls over, if there are several. Then
	// Limits are those that the keys share. At most 64.
	Keys []Key
	// Utilization is the fraction of each rate to use, above 0 and at most 1.
	// The rest is headroom for network jitter. [Auto] finds that unaided. Default 0.8.
	Utilization float64
	// Partition splits each quota among the instances of a fleet.
	Partition Partition
	// Fair makes the accounts of each priority take turns, in the waiting line and in the
	// guard's queues, weighed by what their calls cost and by [Account.Weight]. Without
	// it, calls leave in the order that they came.
	Fair bool

	Retry   RetryConfig
	Breaker BreakerConfig
	// Hedge, if not nil, gives slow calls a second attempt from spare quota.
	Hedge *HedgeConfig
	// Adaptive, if not nil, lets the number of calls in flight follow their latency.
	Adaptive *AdaptiveConfig

	// MaxWait bounds each wait for a permit or a retry. A call that would
	// certainly wait longer is refused at once. Default 1 minute.
	MaxWait time.Duration
	// MaxWaiters bounds the waiting line. A full line sheds the newest call of
	// the lowest priority: with Fair, that of the account which has the most. Default 10,000.
	MaxWaiters int
	// MaxInFlight bounds the guarded functions that run at once, on this instance. For
	// a provider's limit on open calls, see [Concurrent]. Default none.
	MaxInFlight int
	// MaxScopes bounds the accounts or endpoints that one limit tracks at once.
	// Idle ones are forgotten; while all are in use, calls for a new one are
	// refused. It also bounds the pauses, breakers and reply times kept. Default 100,000.
	MaxScopes int
	// MaxPause bounds how long one throttle pauses its scope, whatever wait the
	// provider asks for. Default 1 hour.
	MaxPause time.Duration

	// Classify gives the meaning of errors that carry no [Mark]. Without it
	// they are transient.
	Classify func(error) Verdict
	// Store keeps cache entries, and what the limits have spent, across restarts
	// and crashes. Default none.
	Store Store

	// OnEvent is told of each [Event], with the context of the call concerned
	// or else a background one. It runs on the goroutine of the call, so it should
	// be quick and safe for concurrent use. The guard's own work, such as discovery
	// and a cache's loads, waits 100 ms for it and then goes on.
	OnEvent func(context.Context, Event)
	// Logger receives the events, with repeats folded into a count. Default silent.
	Logger *slog.Logger
	// Tracer, if not nil, is told of each wait, attempt and event.
	Tracer Tracer
}

// Auto is the [Config.Utilization] that takes the headroom from the provider's replies. A call
// counts until its reply, so one that the network holds up delays the next by as much,
// and a fast network needs almost no headroom.
//
// The reply is the return of the guarded function, which must therefore wait for the
// provider, or see [Guard.Replied]. The default headroom holds for [Guard.Allow], [Guard.Wait]
// and borrowed permits, which have no reply, and for as long as it would waste less.
const Auto = -1024.0

// settings returns the part of c that can change.
func (c *Config) settings() Settings {
	return Settings{Limits: c.Limits, Keys: c.Keys, Utilization: c.Utilization, Instances: c.Partition.Instances, Rank: c.Partition.Rank}
}

// complete fills in the defaults of all but the fields that Settings holds.
func (c *Config) complete(f *check.Fields) {
	if c.Name == "" {
		c.Name = "default"
	}
	f.Require(len(c.Name) <= maxNameLen, "Name is longer than %d bytes", maxNameLen)
	check.OrDefault(f, "MaxWait", &c.MaxWait, time.Minute)
	check.OrDefault(f, "MaxWaiters", &c.MaxWaiters, 10_000)
	check.OrDefault(f, "MaxInFlight", &c.MaxInFlight, 0)
	check.OrDefault(f, "MaxScopes", &c.MaxScopes, 100_000)
	check.OrDefault(f, "MaxPause", &c.MaxPause, time.Hour)
	c.MaxPause = min(c.MaxPause, meter.Horizon)
	c.Partition.complete(f)
	c.Retry.complete(f)
	c.Breaker.complete(f)
	c.Adaptive = c.Adaptive.completed(f, c.MaxInFlight)
}
