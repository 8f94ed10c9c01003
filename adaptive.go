package sluice

import (
	"cmp"
	"time"

	"github.com/sluice/sluice/internal/admit/adapt"
	"github.com/sluice/sluice/internal/check"
)

// AdaptiveConfig configures adaptive concurrency, for a service that has no published quota
// and only gets slower under load. The guard bounds the guarded functions that run at
// once, as [Config.MaxInFlight] does, and moves that bound to where they take 1.2 to 2
// times as long as on an idle service. Other calls wait, by priority. The zero
// AdaptiveConfig is valid.
//
// The bound starts at 10. It is one for the whole guard, so give each service its own.
type AdaptiveConfig struct {
	// Min is the lowest that the bound goes. Default 1.
	Min int
	// Max is the highest. It may not exceed [Config.MaxInFlight], and defaults
	// to that if it is set, or else to 1,000.
	Max int
	// Latency, if set, is the mean latency to aim at, and must be above the idle service's. Set it
	// where several instances load one service: each would take the others' queue for the service's own time.
	Latency time.Duration
}

// completed returns a copy with the defaults filled in, or nil if c is.
func (c *AdaptiveConfig) completed(f *check.Fields, maxInFlight int) *AdaptiveConfig {
	if c == nil {
		return nil
	}
	own := *c
	check.OrDefault(f, "Adaptive.Min", &own.Min, 1)
	check.OrDefault(f, "Adaptive.Max", &own.Max, cmp.Or(max(maxInFlight, 0), max(1000, own.Min)))
	check.OrDefault(f, "Adaptive.Latency", &own.Latency, 0)
	f.Require(own.Min <= own.Max || own.Max < 0, "Adaptive.Min is %d, which is above Adaptive.Max, %d", own.Min, own.Max)
	f.Require(own.Max <= maxInFlight || maxInFlight <= 0, "Adaptive.Max is %d, which is above MaxInFlight", own.Max)
	return &own
}

func (c *AdaptiveConfig) limit() *adapt.Limit {
	if c == nil {
		return nil
	}
	return adapt.New(c.Min, c.Max, c.Latency)
}
