// Package metrics turns the statistics of a guard and its queues into numbers with labels, for
// both Prometheus and OpenTelemetry. Every label value comes from the configuration or from a
// fixed list, so traffic cannot add series.
//
// A contrib module may be built with a later sluice, so what is exported here must keep working.
package metrics

// A Metric is a gauge or a counter. Its name has no prefix, and a counter's no suffix.
type Metric struct {
	Name, Help string
	Counter    bool
	Labels     []string
}

// All lists every metric.
var All []*Metric

func gauge(name, help string, labels ...string) *Metric {
	m := &Metric{Name: name, Help: help, Labels: labels}
	All = append(All, m)
	return m
}

func counter(name, help string, labels ...string) *Metric {
	m := gauge(name, help, labels...)
	m.Counter = true
	return m
}

var (
	calls         = counter("calls", "Uses of Do, Allow and Wait, and loads of caches.")
	admitted      = counter("admitted", "Permits given, those of retries and hedges included.")
	retries       = counter("retries", "Attempts after the first.")
	throttles     = counter("throttles", "Attempts that the provider throttled.")
	timeouts      = counter("timeouts", "Attempts that ran out of time.")
	failures      = counter("failures", "Attempts that met a transient error or an outage, or had no reply in the usual time.")
	hedges        = counter("hedges", "Second attempts sent beside slow ones.")
	hedgeWins     = counter("hedge_wins", "Hedges that gave the value.")
	waits         = counter("waits", "Permits that were waited for.")
	waited        = counter("wait_seconds", "Time spent waiting for permits.")
	callErrors    = counter("errors", "Calls that were refused or failed.", "reason", "limit")
	inFlight      = gauge("in_flight", "Attempts running.")
	inFlightLimit = gauge("in_flight_limit", "The bound on the attempts running, if there is one.")
	waiting       = gauge("waiting", "Calls waiting for a permit.", "priority")
	degraded      = gauge("degraded", "1 while degraded mode is on.")
	storeFailing  = gauge("store_failing", "1 if the latest write of a limit or cache to the store failed.")
	pausedTargets = gauge("paused_targets", "Accounts and endpoints that an operator has paused, up to 100.")
	breakers      = gauge("breakers", "Breakers that are not closed, up to 100.", "state")
	pauses        = gauge("held_scopes", "Scopes that the provider holds back, up to 100.", "state")

	limitInfo     = gauge("limit_info", "1, with what the limit counts and how.", "limit", "key", "unit", "kind")
	limitOpen     = gauge("limit_open", "Tokens, points or slots of the calls that have not ended.", "limit", "key")
	limitQuota    = gauge("limit_quota", "Units per window for the whole fleet.", "limit", "key")
	limitShare    = gauge("limit_share", "Units per window for this instance.", "limit", "key")
	limitRate     = gauge("limit_rate", "Units per second that the configuration allows here.", "limit", "key")
	limitLearned  = gauge("limit_learned_rate", "Units per second allowed now, which is less after a throttle.", "limit", "key")
	limitHeadroom = gauge("limit_headroom_ratio", "Fraction of the provider's rate that is left unused as headroom.", "limit", "key")
	limitSpent    = counter("limit_spent", "Units charged. Tokens and points count when their call ends, as corrected.", "limit", "key")
	limitUsed     = gauge("limit_used_ratio", "Fraction gone of a daily or monthly share.", "limit", "key")
	limitReset    = gauge("limit_reset_seconds", "Time until a daily or monthly share returns.", "limit", "key")
	limitWaiting  = gauge("limit_waiting", "Waiters that this limit holds up the most.", "limit", "key")
	limitWaited   = counter("limit_wait_seconds", "Waiting that this limit caused.", "limit", "key")
	limitHeld     = gauge("limit_held_ratio", "Fraction of the last 10 to 12 seconds in which this limit held up some call.", "limit", "key")
	limitRefusals = counter("limit_refusals", "Calls that this limit turned away or kept past their deadline, queued jobs aside.", "limit", "key", "priority")
	limitFullest  = gauge("limit_fullest_ratio", "Fraction gone of the daily or monthly share of the account or endpoint that has spent most.", "limit", "key")
	limitRisk     = gauge("limit_overspend_risk", "1 if a restart or a changing fleet could overspend a daily or monthly quota.", "limit", "key", "cause")
	limitScopes   = gauge("limit_scopes", "Accounts or endpoints tracked.", "limit", "key")

	limitLent     = counter("limit_lent", "Units lent or given to other instances.", "limit", "key")
	limitBorrowed = counter("limit_borrowed", "Units received from other instances.", "limit", "key")
	limitWasted   = counter("limit_wasted", "Units received that no call used.", "limit", "key")

	boundWaiting  = gauge("bound_waiting", "Waiters that this bound holds up the most.", "bound")
	boundWaited   = counter("bound_wait_seconds", "Waiting that this bound caused.", "bound")
	boundHeld     = gauge("bound_held_ratio", "Fraction of the last 10 to 12 seconds in which this bound held up some call.", "bound")
	boundRefusals = counter("bound_refusals", "Calls that this bound turned away or kept past their deadline, queued jobs aside.", "bound", "priority")

	keyAdmitted = counter("key_admitted", "Permits given for an app key.", "key")
	keyRevoked  = gauge("key_revoked", "1 while the provider refuses an app key.", "key")

	fleetSize     = gauge("fleet_size", "Instances known.")
	fleetDivisor  = gauge("fleet_divisor", "Instances that the shares are worked out from.")
	fleetReady    = gauge("fleet_ready", "1 once this instance may send.")
	fleetWeakened = gauge("fleet_weakened", "1 while a share is below one call and turns cannot make up for it.")
	fleetFailing  = gauge("fleet_discovery_failing", "1 if the latest discovery failed.")
	fleetDropped  = counter("fleet_dropped_messages", "Messages about quota that were malformed, repeated, or for other limits.")

	cacheEntries    = gauge("cache_entries", "Entries held.", "cache")
	cacheCost       = gauge("cache_cost", "Cost of the entries held.", "cache")
	cacheHits       = counter("cache_hits", "Keys answered at once from a fresh entry.", "cache")
	cacheMisses     = counter("cache_misses", "Keys not answered at once.", "cache")
	cacheStale      = counter("cache_stale", "Misses answered with a stale value.", "cache")
	cacheFallbacks  = counter("cache_fallbacks", "Misses answered by the fallback.", "cache")
	cacheRejected   = counter("cache_rejected", "Keys that CheckKey turned away.", "cache")
	cacheLoads      = counter("cache_loads", "Runs of Load or LoadMany.", "cache")
	cacheLoadedKeys = counter("cache_loaded_keys", "Keys given to Load or LoadMany.", "cache")
	cacheRefreshes  = counter("cache_refreshes", "Keys loaded with no reader waiting.", "cache")
	cacheRestored   = counter("cache_restored", "Entries read back from the store.", "cache")
	cacheDropped    = counter("cache_dropped", "Entries that could not be encoded or decoded.", "cache")
	cacheWarm       = gauge("cache_warm_keys", "Keys kept warm.", "cache")
	cacheSlip       = gauge("cache_slip_seconds", "How long the most overdue refresh has waited.", "cache")

	queueJobs       = gauge("queue_jobs", "Jobs held.", "queue", "state")
	queueDead       = gauge("queue_dead_letters", "Dead letters held.", "queue", "cause")
	queueBytes      = gauge("queue_size_bytes", "Size of the jobs and dead letters held.", "queue")
	queueAge        = gauge("queue_oldest_age_seconds", "The longest that a ready job has been due.", "queue")
	queueFailing    = gauge("queue_store_failing", "1 while the queue cannot use its store.", "queue")
	queueBehind     = gauge("queue_behind_seconds", "The longest that a job has been due, those that wait for the off-peak window aside.", "queue")
	queuePaused     = gauge("queue_paused_accounts", "Accounts whose jobs an operator has paused.", "queue")
	queueCanceled   = counter("queue_canceled", "Waiting jobs that were canceled.", "queue")
	queueImported   = counter("queue_imported", "Jobs and dead letters that came from peers.", "queue")
	queueHandedOver = counter("queue_handed_over", "Jobs and dead letters that went to peers.", "queue")
	queueEnqueued   = counter("queue_enqueued", "Jobs accepted.", "queue")
	queueMerged     = counter("queue_merged", "Duplicates of a job already held.", "queue")
	queueHandled    = counter("queue_handled", "Jobs that succeeded.", "queue")
	queueDied       = counter("queue_died", "Jobs that became dead letters.", "queue")
	queueRetried    = counter("queue_retried", "Failed attempts that were scheduled again.", "queue")
	queuePostponed  = counter("queue_postponed", "Runs put back by a throttle, a spent quota or a shutdown.", "queue")
)
