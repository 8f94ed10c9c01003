package sluice

import (
	"fmt"
	"iter"
	"slices"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/admit/ledger"
	"github.com/sluice/sluice/internal/admit/meter"
)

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
	s.complete(new(fields), "", true) // which copies the slices
	return s
}

// Update replaces the settings, whole or not at all. The change reaches the calls
// that are waiting. A limit that keeps its Name keeps what it has spent, and may
// not change its Kind or By. A share that grows because Instances falls does so
// after [Partition.Settle] plus its window. Of two concurrent updates, the later
// replaces the earlier.
func (g *Guard) Update(s Settings) error {
	g.updating.Lock()
	defer g.updating.Unlock()
	if g.life.Err() != nil {
		return ErrClosed
	}
	var bad fields
	s.complete(&bad, "", g.config.Partition.Discover != nil)
	old := map[ledger.Name]Limit{}
	for name, l := range g.settings.Load().limits() {
		old[name] = l
	}
	for name, l := range s.limits() {
		was, ok := old[name]
		bad.require(!ok || was.Kind == l.Kind && was.By == l.By, "limit %q changes its Kind or By; give it a new Name", l.Name)
	}
	if err := bad.err(); err != nil {
		return err
	}
	return g.apply(s)
}

// minUtilization keeps a stretched window within what a Duration holds.
const minUtilization = 0.001

func (s *Settings) complete(f *fields, partition string, discovered bool) {
	s.Limits, s.Keys = completeLimits(f, "Limits", s.Limits), completeKeys(f, s.Keys)
	if s.Utilization == 0 {
		s.Utilization = 0.8
	}
	f.require(s.Utilization >= minUtilization && s.Utilization <= 1, "Utilization is %v; it must be from %v to 1", s.Utilization, minUtilization)
	orDefault(f, partition+"Instances", &s.Instances, 1)
	orDefault(f, partition+"Rank", &s.Rank, 0)
	f.require(max(s.Instances, s.Rank) <= maxFleet, "%sInstances and Rank must be at most %d", partition, maxFleet)
	f.require(discovered || s.Rank <= max(s.Instances, 0), "%sRank is %d, but there are only %d Instances", partition, s.Rank, s.Instances)
	f.require(s.ShedBelow.valid(), "ShedBelow is %d; use Background, Normal or Critical", s.ShedBelow)
	for _, l := range s.limits() {
		f.require(l.Kind < Daily || l.Quota <= 0 || l.Quota >= s.Instances,
			"limit %q has a Quota of %d, too little to split among %d Instances", l.Name, l.Quota, s.Instances)
	}
}

// limits yields the shared limits, and then those of each key.
func (s *Settings) limits() iter.Seq2[ledger.Name, Limit] {
	return func(yield func(ledger.Name, Limit) bool) {
		for _, k := range slices.Concat([]Key{{Limits: s.Limits}}, s.Keys) {
			for _, l := range k.Limits {
				if !yield(ledger.Name{Key: k.Name, Limit: l.Name}, l) {
					return
				}
			}
		}
	}
}

func (g *Guard) apply(s Settings) error {
	plan := admit.Plan{Instances: int64(s.Instances), Rank: int64(s.Rank)}
	if s.Degraded {
		plan.ShedBelow = s.ShedBelow.level()
	}
	for _, k := range s.Keys {
		plan.Keys = append(plan.Keys, admit.KeyPlan{Name: k.Name, Background: k.Background})
	}
	for name, l := range s.limits() {
		plan.Limits = append(plan.Limits, admit.LimitPlan{
			Name: name, Endpoints: l.Endpoints, ByAccount: l.By&ByAccount != 0, ByEndpoint: l.By&ByEndpoint != 0,
			Quota: meter.Quota{
				Kind: meter.Kind(l.Kind), Units: int64(l.Quota), Burst: int64(l.Burst), Per: l.Per,
				Location: l.Location, Reserve: l.Reserve, Utilization: s.Utilization,
			},
		})
	}
	if err := g.limiter.Apply(plan); err != nil {
		return fmt.Errorf("sluice: %w", err)
	}
	g.settings.Store(&s)
	return nil
}
