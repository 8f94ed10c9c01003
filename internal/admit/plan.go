package admit

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit/ledger"
	"github.com/sluice/sluice/internal/admit/meter"
)

// A Plan is the settings that can change while calls are running.
type Plan struct {
	Limits          []LimitPlan
	Keys            []KeyPlan
	Instances, Rank int64
	ShedBelow       int
}

// A KeyPlan describes an app key.
type KeyPlan struct {
	Name       string
	Background bool
}

// A LimitPlan describes a limit, which all keys share if its Name.Key is "".
// A limit that keeps its name must keep its Kind, ByAccount and ByEndpoint.
type LimitPlan struct {
	Name                  ledger.Name
	Quota                 meter.Quota
	Endpoints             []string
	ByAccount, ByEndpoint bool
}

// durableFrom is the longest window that a restart is allowed to forget.
const durableFrom = time.Minute

func (l *Limiter) durable(q meter.Quota) bool {
	return l.opts.Ledger != nil && (q.Kind.Calendar() || q.Per > durableFrom)
}

// Apply changes to plan p, whole or not at all. Calls to it must not overlap.
func (l *Limiter) Apply(p Plan) error {
	known := map[ledger.Name]*limit{}
	for _, m := range l.limits { // only Apply writes l.limits
		known[m.name] = m
	}
	saved := map[ledger.Name]map[uint64]ledger.Record{}
	for _, lp := range p.Limits {
		if known[lp.Name] == nil && l.durable(lp.Quota) {
			records, err := l.opts.Ledger.Load(lp.Name)
			if err != nil {
				return err
			}
			saved[lp.Name] = records
		}
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	l.needsWall = true
	now := l.clock()
	l.shedBelow = p.ShedBelow
	l.fleet.Configure(now.Mono, p.Instances, p.Rank)
	l.limits = make([]*limit, len(p.Limits))
	for i, lp := range p.Limits {
		m := cmp.Or(known[lp.Name], &limit{})
		l.configure(now, m, lp)
		for id, record := range saved[lp.Name] {
			if record.Calendar == lp.Quota.Kind.Calendar() && (id == 0) == (m.scoped == nil) {
				l.newGate(now, m, id).Restore(now, record.State, record.Lease)
			}
		}
		l.limits[i] = m
	}
	l.arrangeKeys(p.Keys)
	l.reseat(true)
	return nil
}

func (l *Limiter) configure(now meter.Now, m *limit, p LimitPlan) {
	m.name, m.quota, m.durable = p.Name, p.Quota, l.durable(p.Quota)
	m.byAccount, m.byEndpoint, m.endpoints = p.ByAccount, p.ByEndpoint, nil
	for _, e := range p.Endpoints {
		if m.endpoints == nil {
			m.endpoints = map[string]bool{}
		}
		m.endpoints[e] = true
	}
	l.seat(now, m)
	switch scoped := m.byAccount || m.byEndpoint; {
	case scoped && m.scoped == nil:
		m.scoped = newLRU[uint64, *quotaGate](unbounded, nil) // makeRoom keeps the bound
	case !scoped && m.sole == nil:
		l.newGate(now, m, 0)
	}
}

func (l *Limiter) arrangeKeys(plans []KeyPlan) {
	if len(plans) == 0 {
		plans = []KeyPlan{{}}
	}
	keys := make([]*key, len(plans))
	for i, p := range plans {
		k := &key{name: p.Name}
		if at := slices.IndexFunc(l.keys, func(k *key) bool { return k.name == p.Name }); at >= 0 {
			k = l.keys[at]
		}
		k.index, k.background, k.limits = i, p.Background, nil
		for _, m := range l.limits {
			if m.name.Key == "" || m.name.Key == p.Name {
				k.limits = append(k.limits, m)
			}
		}
		slices.SortStableFunc(k.limits, func(a, b *limit) int {
			return cmp.Or(cmp.Compare(a.level(), b.level()), cmp.Compare(a.breadth(), b.breadth()))
		})
		keys[i] = k
	}
	l.keys = keys
}

// breadth orders the limits of one level by how many calls share them.
func (m *limit) breadth() (b int) {
	if m.endpoints == nil {
		b += 2
	}
	if m.name.Key == "" {
		b++
	}
	return b
}

// seat gives m the rule for the fleet as it now stands, and reports a change.
func (l *Limiter) seat(now meter.Now, m *limit) (changed bool) {
	var seat meter.Seat
	seat, m.ruleUntil = l.fleet.Seat(now.Mono, m.quota.Span())
	if changed = m.rule == nil || m.rule.Seat != seat || m.rule.Quota != m.quota; changed {
		m.rule = meter.NewRule(m.quota, seat)
	}
	if m.sole != nil {
		l.updateGate(now, m.sole)
	}
	return changed
}

// reseat works out every share again, and lets the waiters know of a change.
func (l *Limiter) reseat(changed bool) {
	l.needsWall = true
	now := l.clock()
	_, rank, _ := l.fleet.Latest()
	l.reseatAt, l.needsWall = meter.Never, false
	for _, m := range l.limits {
		changed = l.seat(now, m) || changed
		l.reseatAt = min(l.reseatAt, m.ruleUntil)
		staggers := rank > 0 && m.rule.Size > 1
		l.needsWall = l.needsWall || m.rule.NeedsWall() || m.durable || staggers
	}
	if changed {
		l.reroute(now, everyone)
	} else {
		l.dispatch(now)
	}
}

// Ask says that a discovery begins, and that Report follows within the timeout.
func (l *Limiter) Ask(timeout time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fleet.Ask(l.clock().Mono, timeout)
}

// Report takes an answer from discovery, or its failure if size is zero.
func (l *Limiter) Report(size, rank int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now, readyAt := l.clock(), l.fleet.ReadyAt()
	if size == 0 {
		l.fleet.Fail()
	} else {
		l.fleet.Report(now.Mono, size, rank)
	}
	l.reseat(readyAt != l.fleet.ReadyAt())
}
