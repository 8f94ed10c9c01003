package sluice

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/admit/ledger"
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
	Fair bool `json:",omitzero"`

	Retry   RetryConfig
	Breaker BreakerConfig
	// Hedge, if not nil, gives slow calls a second attempt from spare quota.
	Hedge *HedgeConfig `json:",omitzero"`
	// Adaptive, if not nil, lets the number of calls in flight follow their latency.
	Adaptive *AdaptiveConfig `json:",omitzero"`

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
	Tracer Tracer `json:",omitzero"`
}

// Auto is the [Config.Utilization] that takes the headroom from the provider's replies. A call
// counts until its reply, so one that the network holds up delays the next by as much,
// and a fast network needs almost no headroom.
//
// The reply is the return of the guarded function, which must therefore wait for the
// provider, or see [Guard.Replied]. The default headroom holds for [Guard.Allow], [Guard.Wait]
// and borrowed permits, which have no reply, and for as long as it would waste less.
const Auto = -1024.0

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

// Settings is the part of a guard's configuration that can change while it runs.
type Settings struct {
	// Limits, Keys and Utilization are as in [Config].
	Limits      []Limit
	Keys        []Key
	Utilization float64
	// Instances and Rank are as in [Partition].
	Instances, Rank int
	// Degraded makes caches answer from what they hold, stale or not, without
	// loading it again, and refuses the calls whose priority is below ShedBelow.
	// That is Normal by default, so only Background calls are shed.
	Degraded  bool
	ShedBelow Priority
}

// Settings returns a copy of the settings in force, with their defaults filled in.
func (g *Guard) Settings() Settings {
	s := *g.settings.Load()
	s.complete(new(check.Fields), "", true) // which copies the slices
	return s
}

// Update replaces the settings, whole or not at all. The change reaches the calls
// that are waiting. A limit that keeps its Name keeps what it has spent, and may
// not change its Kind, By or Unit. A share that grows because Instances falls does so
// after [Partition.Settle] plus its window. A limit at which instances take turns is
// silent for one window if those change. Of two concurrent updates, the later
// replaces the earlier.
func (g *Guard) Update(s Settings) error {
	g.updating.Lock()
	defer g.updating.Unlock()
	if g.life.Err() != nil {
		return ErrClosed
	}
	var bad check.Fields
	s.complete(&bad, "", g.config.Partition.Discover != nil)
	old := g.settings.Load().byName()
	for _, l := range s.limits() {
		was, ok := old[l.id]
		bad.Require(!ok || was.Kind == l.Kind && was.By == l.By, "limit %q changes its Kind or By; give it a new Name", l.Name)
		bad.Require(!ok || was.Unit == l.Unit, "limit %q changes its Unit; give it a new Name", l.Name)
	}
	if err := bad.Err("sluice"); err != nil {
		return err
	}
	return g.apply(s)
}

// minUtilization keeps a stretched window within what a Duration holds.
const minUtilization = 0.001

func (s *Settings) complete(f *check.Fields, partition string, discovered bool) {
	s.Limits, s.Keys = completeLimits(f, "Limits", s.Limits), completeKeys(f, s.Keys)
	if s.Utilization == 0 {
		s.Utilization = meter.DefaultUtilization
	}
	f.Require(s.Utilization == Auto || s.Utilization >= minUtilization && s.Utilization <= 1,
		"Utilization is %v; it must be from %v to 1, or Auto", s.Utilization, minUtilization)
	check.OrDefault(f, partition+"Instances", &s.Instances, 1)
	check.OrDefault(f, partition+"Rank", &s.Rank, 0)
	f.Require(max(s.Instances, s.Rank) <= maxFleet, "%sInstances and Rank must be at most %d", partition, maxFleet)
	f.Require(discovered || s.Rank <= max(s.Instances, 0), "%sRank is %d, but there are only %d Instances", partition, s.Rank, s.Instances)
	f.Require(s.ShedBelow.valid(), "ShedBelow is %d; use Background, Normal or Critical", s.ShedBelow)
	for _, l := range s.limits() {
		f.Require(meter.Kind(l.Kind).Paced() || l.Quota <= 0 || l.Quota >= s.Instances,
			"limit %q has a Quota of %d, too little to split among %d Instances", l.Name, l.Quota, s.Instances)
	}
}

// A keyedLimit is a limit with its full name.
type keyedLimit struct {
	*Limit
	id ledger.Name
}

// limits lists the shared limits, and then those of each key.
func (s *Settings) limits() (all []keyedLimit) {
	for _, k := range append([]Key{{Limits: s.Limits}}, s.Keys...) {
		for i := range k.Limits {
			all = append(all, keyedLimit{&k.Limits[i], ledger.Name{Key: k.Name, Limit: k.Limits[i].Name}})
		}
	}
	return all
}

// byName indexes the limits.
func (s *Settings) byName() map[ledger.Name]*Limit {
	limits := map[ledger.Name]*Limit{}
	for _, l := range s.limits() {
		limits[l.id] = l.Limit
	}
	return limits
}

func (g *Guard) apply(s Settings) error {
	plan := admit.Plan{Instances: int64(s.Instances), Rank: int64(s.Rank)}
	if s.Degraded {
		plan.ShedBelow = s.ShedBelow.level()
	}
	for _, k := range s.Keys {
		plan.Keys = append(plan.Keys, admit.KeyPlan{Name: k.Name, Background: k.Background})
	}
	utilization := s.Utilization
	if utilization == Auto {
		utilization = meter.DefaultUtilization
	}
	for _, l := range s.limits() {
		plan.Limits = append(plan.Limits, admit.LimitPlan{
			Name: l.id, Unit: meter.Unit(l.Unit), Endpoints: l.Endpoints, ByAccount: l.By&ByAccount != 0, ByEndpoint: l.By&ByEndpoint != 0,
			Quota: meter.Quota{
				Kind: meter.Kind(l.Kind), Units: int64(l.Quota), Burst: int64(l.Burst), Per: l.Per,
				Location: l.Location, Reserve: l.Reserve, Utilization: utilization, Auto: s.Utilization == Auto,
			},
		})
	}
	if err := g.limiter.Apply(plan); err != nil {
		return fmt.Errorf("sluice: %w", err)
	}
	g.settings.Store(&s)
	return nil
}
