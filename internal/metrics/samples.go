package metrics

import (
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/queue"
)

// A Queue is a [queue.Queue] of any payload type.
type Queue interface{ Stats() queue.Stats }

// A Sample is the value of a metric, with those of its labels.
type Sample struct {
	*Metric
	Values []string
	Value  float64
}

// Read returns the samples of a guard, its caches and its queues, in no order.
func Read[Q Queue](g sluice.Stats, queues []Q) (list []Sample) {
	s := samples{}
	s.addGuard(g)
	for _, q := range queues {
		s.addQueue(q)
	}
	for id, value := range s {
		list = append(list, Sample{id.metric, id.labels[:len(id.metric.Labels)], value})
	}
	return list
}

// samples holds one scrape. A series given twice, as by two caches of one name,
// is merged, because a duplicate would fail the whole scrape.
type samples map[series]float64

type series struct {
	metric *Metric
	labels [4]string
}

func (m *Metric) with(labels ...string) series {
	s := series{metric: m}
	for i, value := range labels {
		s.labels[i] = LabelValue(value)
	}
	return s
}

// LabelValue quotes a name that is not UTF-8, which an exporter would refuse.
func LabelValue(name string) string {
	if utf8.ValidString(name) {
		return name
	}
	return strconv.Quote(name)
}

func (s samples) add(values map[*Metric]float64, labels ...string) {
	for m, value := range values {
		s[m.with(labels...)] += value
	}
}

func (s samples) raise(id series, value float64) { s[id] = max(s[id], value) }

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

func (s samples) addGuard(g sluice.Stats) {
	s.add(map[*Metric]float64{
		calls: float64(g.Calls), admitted: float64(g.Admitted), retries: float64(g.Retries), throttles: float64(g.Throttles),
		waits: float64(g.Waits), waited: g.Waited.Seconds(), inFlight: float64(g.InFlight), degraded: oneIf(g.Degraded),
		failures: float64(g.Failures), storeFailing: oneIf(g.StoreFailing), pausedTargets: float64(len(g.PausedTargets)),
		timeouts: float64(g.Timeouts), hedges: float64(g.Hedges), hedgeWins: float64(g.HedgeWins),
		fleetSize: float64(g.Fleet.Size), fleetDivisor: float64(g.Fleet.Divisor), fleetReady: oneIf(g.Fleet.Ready),
		fleetWeakened: oneIf(g.Fleet.Weakened), fleetFailing: oneIf(g.Fleet.Failing), fleetDropped: float64(g.Fleet.Dropped),
	})
	if g.InFlightLimit > 0 {
		s[inFlightLimit.with()] = float64(g.InFlightLimit)
	}
	for _, p := range []sluice.Priority{sluice.Background, sluice.Normal, sluice.Critical} {
		s[waiting.with(p.String())] = float64(g.Waiting[p])
	}
	// These start at zero so that increase() sees the first one.
	for _, reason := range []sluice.Reason{sluice.ReasonFailed, sluice.ReasonUnauthorized, sluice.ReasonPermanent} {
		s[callErrors.with(string(reason), "")] = 0
	}
	for _, e := range g.Errors {
		s[callErrors.with(string(e.Reason), e.Limit)] += float64(e.Count)
	}
	s.addHolds(g)
	for _, l := range g.Limits {
		s.addLimit(l)
		s.addPressure(&l.Pressure, g.Recent.Span, limitHeld, limitRefusals, l.Limit.Name, l.Key)
	}
	for _, b := range g.Bounds {
		s.add(map[*Metric]float64{boundWaiting: float64(b.Pressure.Waiting.Total()), boundWaited: b.Waited.Seconds()}, b.Name)
		s.addPressure(&b.Pressure, g.Recent.Span, boundHeld, boundRefusals, b.Name)
	}
	for _, k := range g.Keys {
		s.add(map[*Metric]float64{keyAdmitted: float64(k.Admitted), keyRevoked: oneIf(k.Revoked)}, k.Name)
	}
	for _, c := range g.Caches {
		s.addCache(c)
	}
}

// addHolds counts breakers and pauses by state, since their names are unbounded.
func (s samples) addHolds(g sluice.Stats) {
	open, halfOpen := breakers.with(string(sluice.BreakerOpen)), breakers.with(string(sluice.BreakerHalfOpen))
	exhausted, paused, slowed := pauses.with("exhausted"), pauses.with("paused"), pauses.with("slowed")
	for _, id := range []series{open, halfOpen, exhausted, paused, slowed} {
		s[id] = 0
	}
	for _, b := range g.Breakers {
		if b.State != sluice.BreakerClosed {
			s[breakers.with(string(b.State))]++
		}
	}
	for _, p := range g.Pauses {
		switch {
		case p.Exhausted:
			s[exhausted]++
		case p.Left > 0:
			s[paused]++
		default:
			s[slowed]++
		}
	}
}

func (s samples) addPressure(p *sluice.Pressure, span time.Duration, held, refusals *Metric, labels ...string) {
	s[held.with(labels...)] = float64(p.Held) / float64(max(span, 1))
	for priority, n := range map[sluice.Priority]uint64{sluice.Background: p.Refusals.Background, sluice.Normal: p.Refusals.Normal, sluice.Critical: p.Refusals.Critical} {
		s[refusals.with(append(labels, priority.String())...)] = float64(n)
	}
}

func (s samples) addLimit(l sluice.LimitStats) {
	values := map[*Metric]float64{
		limitQuota: float64(l.Limit.Quota), limitShare: l.Share, limitSpent: float64(l.Spent),
		limitWaiting: float64(l.Waiting), limitWaited: l.Waited.Seconds(),
	}
	if l.Limit.By != 0 {
		values[limitScopes] = float64(l.Scopes)
	}
	if l.Limit.Unit != sluice.Requests || l.Limit.Kind == sluice.Concurrent {
		values[limitOpen] = float64(l.Open)
	}
	if l.Limit.Kind != sluice.Concurrent {
		values[limitLent], values[limitBorrowed], values[limitWasted] = float64(l.Lent), float64(l.Borrowed), float64(l.Wasted)
	}
	if l.Limit.Per > 0 {
		values[limitRate], values[limitLearned], values[limitHeadroom] = l.Rate, l.Learned, l.Headroom
	} else if l.Limit.Kind.Calendar() && l.Limit.By == 0 && l.Share > 0 {
		values[limitUsed], values[limitReset] = float64(l.Used)/l.Share, l.Reset.Seconds()
	}
	if l.Limit.Kind.Calendar() {
		s[limitRisk.with(l.Limit.Name, l.Key, "restart")], s[limitRisk.with(l.Limit.Name, l.Key, "fleet")] = oneIf(l.RestartRisk), oneIf(l.FleetRisk)
	}
	if l.Limit.Kind.Calendar() && l.Limit.By != 0 {
		if values[limitFullest] = 0; len(l.Fullest) > 0 {
			values[limitFullest] = float64(l.Fullest[0].Used) / float64(max(l.Fullest[0].Share, 1))
		}
	}
	s.add(values, l.Limit.Name, l.Key)
	s[limitInfo.with(l.Limit.Name, l.Key, l.Limit.Unit.String(), l.Limit.Kind.String())] = 1
}

func (s samples) addCache(c sluice.CacheStats) {
	s.add(map[*Metric]float64{
		cacheEntries: float64(c.Entries), cacheCost: float64(c.Cost), cacheHits: float64(c.Hits), cacheMisses: float64(c.Misses),
		cacheStale: float64(c.Stale), cacheFallbacks: float64(c.Fallbacks), cacheRejected: float64(c.Rejected),
		cacheLoads: float64(c.Loads), cacheLoadedKeys: float64(c.LoadedKeys), cacheRefreshes: float64(c.Refreshes),
		cacheRestored: float64(c.Restored), cacheDropped: float64(c.Dropped), cacheWarm: float64(c.Warm),
	}, c.Name)
	s.raise(cacheSlip.with(c.Name), c.Slip.Seconds())
}

func (s samples) addQueue(from Queue) {
	q := from.Stats()
	if from, ok := from.(interface{ Progress() queue.Progress }); ok {
		s.raise(queueBehind.with(q.Name), from.Progress().Behind.Seconds())
	}
	s.add(map[*Metric]float64{
		queueBytes: float64(q.Bytes), queueEnqueued: float64(q.Enqueued), queueMerged: float64(q.Merged),
		queueHandled: float64(q.Handled), queueDied: float64(q.Died), queueRetried: float64(q.Retried),
		queuePostponed: float64(q.Postponed), queuePaused: float64(q.PausedAccounts), queueCanceled: float64(q.Canceled),
		queueImported: float64(q.Imported), queueHandedOver: float64(q.HandedOver),
	}, q.Name)
	s.raise(queueAge.with(q.Name), q.OldestAge.Seconds())
	s.raise(queueFailing.with(q.Name), oneIf(q.Failing))
	for state, n := range map[string]int{"ready": q.Ready, "delayed": q.Delayed, "running": q.Running} {
		s[queueJobs.with(q.Name, state)] += float64(n)
	}
	for _, c := range q.DeadByCause {
		s[queueDead.with(q.Name, string(c.Cause))] += float64(c.Count)
	}
}
