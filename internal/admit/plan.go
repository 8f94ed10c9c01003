package admit

import (
	"cmp"
	"fmt"
	"slices"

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
// A limit that keeps its name must keep its Kind, Unit, ByAccount and ByEndpoint.
type LimitPlan struct {
	Name                  ledger.Name
	Quota                 meter.Quota
	Unit                  meter.Unit
	Endpoints             []string
	ByAccount, ByEndpoint bool
}

// Apply changes to plan p, whole or not at all. Calls to it must not overlap.
func (l *Limiter) Apply(p Plan) error {
	known := map[ledger.Name]*limit{}
	for _, m := range l.meters.limits { // only Apply writes the slice, so this needs no lock
		known[m.name] = m
	}
	saved, err := l.leases.load(p.Limits, known, l.meters.plans == 0)
	if err != nil {
		return err
	}

	l.lock()
	defer l.mu.Unlock()
	ms, now, next := &l.meters, l.clock.withWall(), l.stats.Admitted+1
	l.shedBelow = p.ShedBelow
	ms.fleet.view.Configure(now.Mono, p.Instances, p.Rank)
	for _, m := range ms.limits {
		m.removed = true // unless the plan has it
	}
	old := ms.limits
	ms.limits, ms.plans = make([]*limit, len(p.Limits)), ms.plans+1
	for i, lp := range p.Limits {
		m := cmp.Or(known[lp.Name], &limit{firstPlan: ms.plans})
		m.configure(lp, ms, next)
		for _, was := range old {
			if was.name.Limit == m.name.Limit && was.quota.Kind == m.quota.Kind && was.unit == m.unit {
				m.firstPlan = min(m.firstPlan, was.firstPlan)
			}
		}
		ms.limits[i] = m
	}
	for _, m := range ms.limits {
		if ms.share(now, m, next); known[m.name] == nil {
			ms.open(now, m, saved[m.name])
		}
	}
	if x := ms.exchange; x != nil {
		x.limits = map[uint64]*limit{}
		for _, m := range ms.limits {
			x.limits[m.terms] = m
		}
	}
	prices := pricesOf(ms.limits)
	l.waiting.repriced, ms.prices = prices != ms.prices, prices
	ms.tabbed = slices.ContainsFunc(ms.limits, (*limit).tabbed)
	ms.needTabs = ms.tabbed || slices.ContainsFunc(ms.limits, (*limit).auto)
	l.arrangeKeysLocked(p.Keys)
	l.reshareLocked(true)
	return nil
}

// configure sets all but m's rule and gates. Next is the serial of the next permit.
func (m *limit) configure(p LimitPlan, ms *meters, next uint64) {
	m.name, m.quota, m.unit, m.byAccount, m.byEndpoint = p.Name, p.Quota, p.Unit, p.ByAccount, p.ByEndpoint
	m.culprit = culprit{m.name.Limit, &m.pressure}
	m.quota.Narrow, m.removed = len(p.Endpoints) > 0, false
	endpoints := append([]string(nil), p.Endpoints...)
	if slices.Sort(endpoints); !slices.Equal(endpoints, m.endpoints) {
		m.endpoints, m.unchangedFrom = endpoints, next
	}
	if ms.leases.ledger != nil && m.quota.Kind != meter.Concurrent {
		m.keepRecords(ms.leases)
	}
	if ms.exchange != nil && m.quota.Kind != meter.Concurrent {
		m.exchange, m.terms = ms.exchange, m.hashTerms()
		if m.quota.Kind.Calendar() {
			m.quota.Units = min(m.quota.Units, meter.MostHeld)
		}
	}
	m.needsVetting = m.records != nil || m.quota.Kind.Calendar() || m.tabbed()
}

// open makes the gates of a new limit, from what the ledger had of it.
func (ms *meters) open(now meter.Now, m *limit, saved map[uint64]ledger.Record) {
	m.openedAt = now.Mono
	if m.byAccount || m.byEndpoint {
		m.subjects = &subjects{gates: map[uint64]*quotaGate{}, orderedBy: m.rule}
		if m.quota.Kind.Calendar() {
			m.fullest = new(fullest)
		}
	} else {
		m.newGate(now, 0, meter.Own{})
	}
	if m.records != nil {
		m.restore(now, saved)
	}
	if m.exchange != nil && m.quota.Kind.Calendar() {
		ms.openHolding(now, m, saved)
	}
}

// hashTerms is the same on two instances only if they count the same thing under m. A day or
// month stays the same one through a change of quota or endpoints, or it would start afresh.
func (m *limit) hashTerms() uint64 {
	q, endpoints := m.quota, m.endpoints
	if q.Kind.Calendar() {
		q.Units, endpoints = 0, nil
	}
	return ledger.Subject("", fmt.Sprintf("%q %q %d %d %d %d %d %t %t %q",
		m.name.Key, m.name.Limit, q.Kind, q.Units, q.Burst, q.Per, m.unit, m.byAccount, m.byEndpoint, endpoints))
}
