package sluice

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/admit/ledger"
	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/check"
)

// Settings is the part of a guard's configuration that can change while it runs.
//
// To keep settings in a file, use [SettingsFile]. Decoding straight into Settings cannot
// tell a field that is left out from one that is zero, and loses each limit's Location.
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
	s.Limits, s.Keys = cloneLimits(s.Limits), cloneKeys(s.Keys)
	return s
}

// Update replaces the settings, whole or not at all. The change reaches the calls
// that are waiting. A limit that keeps its Name keeps what it has spent, and may
// not change its Kind, By or Unit. A share that grows because Instances falls does so
// after [Partition.Settle] plus its window. A limit at which instances take turns is
// silent for one window if those change. Of two concurrent updates, the later
// replaces the earlier. A change is reported as an [EventSettings]. Update fails if it adds a
// Daily or Monthly limit, or one whose Per is over a minute, and the Store does not return that
// limit's records within 5 seconds.
//
// A field that is zero takes its default: Instances falls to 1, and this instance then
// spends the whole fleet's quota. So start from [Guard.Settings], and change what you
// mean to, by hand or with [SettingsFile.Apply].
func (g *Guard) Update(s Settings) error {
	changes, err := g.update(s)
	if changes != "" {
		// Aside, since the caller may hold a lock that OnEvent takes.
		g.emitAside(context.Background(), Event{Kind: EventSettings, Changes: changes})
	}
	return err
}

func (g *Guard) update(s Settings) (changes string, _ error) {
	g.updating.Lock()
	defer g.updating.Unlock()
	if g.life.Err() != nil {
		return "", ErrClosed
	}
	var bad check.Fields
	s.complete(&bad, "", g.config.Partition.Discover != nil)
	before := g.settings.Load()
	for _, l := range s.limits() {
		if was := before.limit(l.id); was != nil {
			bad.Require(was.Kind == l.Kind && was.By == l.By, "limit %q changes its Kind or By; give it a new Name", l.Name)
			bad.Require(was.Unit == l.Unit, "limit %q changes its Unit; give it a new Name", l.Name)
		}
	}
	if err := bad.Err("sluice"); err != nil {
		return "", err
	}
	if err := g.apply(s); err != nil {
		return "", err
	}
	return describeChanges(before, &s), nil
}

// minUtilization keeps a stretched window within what a Duration holds.
const minUtilization = 0.001

// complete checks s, and fills in its defaults. It writes only to copies of the slices.
func (s *Settings) complete(f *check.Fields, partition string, discovered bool) {
	s.Limits, s.Keys = cloneLimits(s.Limits), cloneKeys(s.Keys)
	completeLimits(f, "Limits", s.Limits)
	completeKeys(f, s.Keys)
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

// limits lists the shared limits, and then those of each key. It has many callers, none in a hurry.
//
//go:noinline
func (s *Settings) limits() (all []keyedLimit) {
	for _, k := range append([]Key{{Limits: s.Limits}}, s.Keys...) {
		for i := range k.Limits {
			all = append(all, keyedLimit{&k.Limits[i], ledger.Name{Key: k.Name, Limit: k.Limits[i].Name}})
		}
	}
	return all
}

// limit returns the limit with that full name, or nil.
func (s *Settings) limit(id ledger.Name) *Limit {
	var limits []Limit
	if id.Key == "" {
		limits = s.Limits
	}
	for _, k := range s.Keys {
		if k.Name == id.Key {
			limits = k.Limits
		}
	}
	for i := range limits {
		if limits[i].Name == id.Limit {
			return &limits[i]
		}
	}
	return nil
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
