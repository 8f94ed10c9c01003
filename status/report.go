package status

import (
	"time"

	"github.com/sluice/sluice"
)

// A report is the JSON document, and all that the page is drawn from. Its types
// list every field that is shown, so a new statistic cannot leak by default.
type report struct {
	Version int       `json:"version"`
	Name    string    `json:"name"`
	Time    time.Time `json:"time"`
	// RecentSince is when the recent counts begin.
	RecentSince time.Time `json:"recent_since,omitzero"`

	Binding  string    `json:"binding_limit,omitempty"`
	Findings []finding `json:"findings,omitempty"`
	// Warnings are about the set-up, and hold up no call.
	Warnings []warning `json:"warnings,omitempty"`

	Calls           uint64           `json:"calls"`
	Admitted        uint64           `json:"admitted"`
	RecentAdmitted  uint64           `json:"recent_admitted"`
	Retries         uint64           `json:"retries"`
	Throttles       uint64           `json:"throttles"`
	RecentThrottles uint64           `json:"recent_throttles"`
	Failures        uint64           `json:"failures"`
	RecentFailures  uint64           `json:"recent_failures"`
	MeanWait        seconds          `json:"mean_wait_seconds"`
	InFlight        int              `json:"in_flight"`
	InFlightLimit   int              `json:"in_flight_limit,omitempty"`
	Waiting         perPriority[int] `json:"waiting"`
	Degraded        bool             `json:"degraded"`
	StoreFailing    bool             `json:"store_failing"`
	Fleet           fleetReport      `json:"fleet"`
	Limits          []limitReport    `json:"limits,omitempty"`
	Bounds          []boundReport    `json:"bounds,omitempty"`
	Endpoints       []usageReport    `json:"endpoints,omitempty"`
	Accounts        []usageReport    `json:"accounts,omitempty"`
	Errors          []errorReport    `json:"errors,omitempty"`
	Pauses          []pauseReport    `json:"pauses,omitempty"`
	Paused          []pausedReport   `json:"paused_targets,omitempty"`
	Breakers        []breakerReport  `json:"breakers,omitempty"`
	Keys            []keyReport      `json:"keys,omitempty"`
	Caches          []cacheReport    `json:"caches,omitempty"`
	Queues          []queueReport    `json:"queues,omitempty"`

	facts sluice.RecentStats
	span  time.Duration // what rates are taken over
}

const reportVersion = 1

type boundReport struct {
	Name    string  `json:"name"`
	Waiting int     `json:"waiting"`
	Waited  seconds `json:"waited_seconds"`
	pressureReport
}

type fleetReport struct {
	Size     int    `json:"size"`
	Rank     int    `json:"rank"`
	Divisor  int    `json:"divisor"`
	Ready    bool   `json:"ready"`
	Weakened bool   `json:"weakened"`
	Failing  bool   `json:"failing"`
	Dropped  uint64 `json:"dropped_messages,omitempty"`
}

type usageReport struct {
	Name  string `json:"name"`
	Units uint64 `json:"units"`
}

type errorReport struct {
	Reason sluice.Reason `json:"reason"`
	Limit  string        `json:"limit,omitempty"`
	Count  uint64        `json:"count"`
	Recent uint64        `json:"recent"`
}

// A scope says which calls a pause or breaker applies to.
type scope struct {
	Key      string `json:"key,omitempty"`
	Endpoint string `json:"endpoint,omitempty"`
	Account  string `json:"account,omitempty"`
}

type pauseReport struct {
	scope
	Kind        string  `json:"scope"`
	Left        seconds `json:"left_seconds"`
	Exhausted   bool    `json:"exhausted"`
	Learned     float64 `json:"learned_rate"`
	Unavailable bool    `json:"unavailable,omitempty"`
}

// A pausedReport is a [sluice.Guard.Pause]. One with no end has no Left.
type pausedReport struct {
	scope
	Left seconds `json:"left_seconds,omitempty"`
}

type breakerReport struct {
	scope
	State       sluice.BreakerState `json:"state"`
	Throttled   bool                `json:"throttled"`
	Failures    int                 `json:"failures"`
	RetryAfter  seconds             `json:"retry_after_seconds"`
	Unavailable bool                `json:"unavailable,omitempty"`
}

type keyReport struct {
	Name       string `json:"name"`
	Background bool   `json:"background"`
	Admitted   uint64 `json:"admitted"`
	Revoked    bool   `json:"revoked"`
}

type cacheReport struct {
	Name        string  `json:"name"`
	Entries     int     `json:"entries"`
	Hits        uint64  `json:"hits"`
	Misses      uint64  `json:"misses"`
	Stale       uint64  `json:"stale"`
	Fallbacks   uint64  `json:"fallbacks"`
	Loads       uint64  `json:"loads"`
	RecentLoads uint64  `json:"recent_loads"`
	LoadedKeys  uint64  `json:"loaded_keys"`
	Saved       uint64  `json:"saved"`
	MaxBatch    int     `json:"max_batch"`
	Warm        int     `json:"warm"`
	Slip        seconds `json:"slip_seconds"`
}

func newReport(now sluice.Stats, at time.Time) report {
	recent := now.Recent
	r := report{
		Version: reportVersion, Name: now.Name, Time: at.UTC(), RecentSince: at.Add(-recent.Span).UTC(),
		Calls: now.Calls, Retries: now.Retries, InFlight: now.InFlight, InFlightLimit: now.InFlightLimit,
		Admitted: now.Admitted, RecentAdmitted: recent.Admitted, Throttles: now.Throttles, RecentThrottles: recent.Throttles,
		Failures: now.Failures, RecentFailures: recent.Failed.Total,
		MeanWait: inSeconds(now.Waited) / seconds(max(now.Waits, 1)),
		Waiting:  perPriority[int]{now.Waiting[sluice.Background], now.Waiting[sluice.Normal], now.Waiting[sluice.Critical]},
		Fleet:    fleetReport(now.Fleet), Degraded: now.Degraded, StoreFailing: now.StoreFailing,
		facts: recent, span: max(recent.Span, shortestSpan),
	}
	for _, l := range now.Limits {
		r.Limits = append(r.Limits, newLimitReport(l))
	}
	r.Warnings = warnings(now.Limits)
	for _, b := range now.Bounds {
		r.Bounds = append(r.Bounds, boundReport{b.Name, b.Pressure.Waiting.Total(), inSeconds(b.Waited), newPressureReport(b.Pressure)})
	}
	for _, p := range now.PausedTargets {
		if p.Left == sluice.Forever {
			p.Left = 0
		}
		r.Paused = append(r.Paused, pausedReport{scope{Endpoint: p.Endpoint, Account: p.Account}, inSeconds(p.Left)})
	}
	for _, u := range now.Endpoints {
		r.Endpoints = append(r.Endpoints, usageReport(u))
	}
	for _, u := range now.Accounts {
		r.Accounts = append(r.Accounts, usageReport(u))
	}
	lately := map[errorReport]uint64{}
	for _, e := range recent.Errors {
		lately[errorReport{Reason: e.Reason, Limit: e.Limit}] = e.Count
	}
	for _, e := range now.Errors {
		r.Errors = append(r.Errors, errorReport{e.Reason, e.Limit, e.Count, lately[errorReport{Reason: e.Reason, Limit: e.Limit}]})
	}
	for _, p := range now.Pauses {
		r.Pauses = append(r.Pauses, pauseReport{scope{p.Key, p.Endpoint, p.Account}, p.Scope.String(), inSeconds(p.Left), p.Exhausted, p.Learned, p.Unavailable})
	}
	for _, b := range now.Breakers {
		r.Breakers = append(r.Breakers, breakerReport{scope{b.Key, b.Endpoint, b.Account}, b.State, b.Throttled, b.Failures, inSeconds(b.RetryAfter), b.Unavailable})
	}
	for _, k := range now.Keys {
		r.Keys = append(r.Keys, keyReport(k))
	}
	for i, c := range now.Caches {
		r.Caches = append(r.Caches, cacheReport{
			Name: c.Name, Entries: c.Entries, Hits: c.Hits, Misses: c.Misses, Stale: c.Stale, Fallbacks: c.Fallbacks,
			Loads: c.Loads, RecentLoads: recent.Loads[i].Units, LoadedKeys: c.LoadedKeys,
			Saved: c.Saved, MaxBatch: c.MaxBatch, Warm: c.Warm, Slip: inSeconds(c.Slip),
		})
	}
	return r
}
