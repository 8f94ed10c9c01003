package sluice

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/sluice/sluice/internal/admit/meter"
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
	// The rest is headroom for network jitter. Default 0.8.
	Utilization float64
	// Partition splits each quota among the instances of a fleet.
	Partition Partition

	Retry   RetryConfig
	Breaker BreakerConfig

	// MaxWait bounds each wait for a permit or a retry. A call that would
	// certainly wait longer is refused at once. Default 1 minute.
	MaxWait time.Duration
	// MaxWaiters bounds the waiting line. A full line sheds the newest call of
	// the lowest priority. Default 10,000.
	MaxWaiters int
	// MaxInFlight bounds the attempts that run at once. Default none.
	MaxInFlight int
	// MaxScopes bounds the accounts or endpoints that one limit tracks at once.
	// Idle ones are forgotten; while all are in use, calls for a new one are
	// refused. It also bounds the pauses and breakers kept. Default 100,000.
	MaxScopes int
	// MaxPause bounds how long one throttle pauses its scope, whatever wait the
	// provider asks for. Default 1 hour.
	MaxPause time.Duration

	// Classify gives the meaning of errors that carry no [Mark]. Without it
	// they are transient.
	Classify func(error) Verdict
	// Store keeps cache entries, and the spending of limits longer than a
	// minute, across restarts. Default none.
	Store Store

	// OnEvent is told of each [Event], with the context of the call concerned
	// or else a background one. It runs on the goroutine of the call or of the
	// guard's own work, so it should be quick and safe for concurrent use.
	OnEvent func(context.Context, Event)
	// Logger receives the events, with repeats folded into a count. Default silent.
	Logger *slog.Logger
}

// fields collects what is wrong with a configuration, so that one error names
// every bad field.
type fields []error

func (f *fields) require(ok bool, format string, args ...any) {
	if !ok {
		*f = append(*f, fmt.Errorf(format, args...))
	}
}

func (f *fields) err() error {
	if len(*f) == 0 {
		return nil
	}
	return fmt.Errorf("sluice: bad config: %w", errors.Join(*f...))
}

// orDefault refuses a negative or NaN field and gives a zero one its default.
func orDefault[T ~int | ~int64 | ~float64](f *fields, name string, field *T, otherwise T) {
	f.require(*field >= 0, "%s is %v; it must be zero or more", name, *field)
	if *field == 0 {
		*field = otherwise
	}
}

// complete fills in the defaults of all but the fields that Settings holds.
func (c *Config) complete(f *fields) {
	if c.Name == "" {
		c.Name = "default"
	}
	f.require(len(c.Name) <= maxNameLen, "Name is longer than %d bytes", maxNameLen)
	orDefault(f, "MaxWait", &c.MaxWait, time.Minute)
	orDefault(f, "MaxWaiters", &c.MaxWaiters, 10_000)
	orDefault(f, "MaxInFlight", &c.MaxInFlight, 0)
	orDefault(f, "MaxScopes", &c.MaxScopes, 100_000)
	orDefault(f, "MaxPause", &c.MaxPause, time.Hour)
	c.MaxPause = min(c.MaxPause, meter.Horizon)
	c.Partition.complete(f)
	c.Retry.complete(f)
	c.Breaker.complete(f)
}
