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
	// RecentSince is when the recent counts begin, or zero for the guard's start.
	RecentSince time.Time `json:"recent_since,omitzero"`

	Binding  string    `json:"binding_limit,omitempty"`
	Findings []finding `json:"findings,omitempty"`

	Calls           uint64          `json:"calls"`
	Admitted        uint64          `json:"admitted"`
	RecentAdmitted  uint64          `json:"recent_admitted"`
	Retries         uint64          `json:"retries"`
	Throttles       uint64          `json:"throttles"`
	RecentThrottles uint64          `json:"recent_throttles"`
	MeanWait        seconds         `json:"mean_wait_seconds"`
	InFlight        int             `json:"in_flight"`
	Waiting         waitingReport   `json:"waiting"`
	Degraded        bool            `json:"degraded"`
	Fleet           fleetReport     `json:"fleet"`
	Limits          []limitReport   `json:"limits,omitempty"`
	Endpoints       []usageReport   `json:"endpoints,omitempty"`
	Accounts        []usageReport   `json:"accounts,omitempty"`
	Errors          []errorReport   `json:"errors,omitempty"`
	Pauses          []pauseReport   `json:"pauses,omitempty"`
	Breakers        []breakerReport `json:"breakers,omitempty"`
	Keys            []keyReport     `json:"keys,omitempty"`
	Caches          []cacheReport   `json:"caches,omitempty"`
	Queues          []queueReport   `json:"queues,omitempty"`
}

const reportVersion = 1

type waitingReport struct {
	Critical   int `json:"critical"`
	Normal     int `json:"normal"`
	Background int `json:"background"`
}

func (w waitingReport) total() int { return w.Critical + w.Normal + w.Background }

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
	Kind      string  `json:"scope"`
	Left      seconds `json:"left_seconds"`
	Exhausted bool    `json:"exhausted"`
	Learned   float64 `json:"learned_rate"`
}

type breakerReport struct {
	scope
	State      sluice.BreakerState `json:"state"`
	Throttled  bool                `json:"throttled"`
	Failures   int                 `json:"failures"`
	RetryAfter seconds             `json:"retry_after_seconds"`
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

func newReport(now, then snapshot) report {
	r := report{
		Version: reportVersion, Name: now.Name, Time: now.at.UTC(), RecentSince: then.at.UTC(),
		Calls: now.Calls, Retries: now.Retries, InFlight: now.InFlight, Degraded: now.Degraded,
		Admitted: now.Admitted, RecentAdmitted: since(then.Admitted, now.Admitted),
		Throttles: now.Throttles, RecentThrottles: since(then.Throttles, now.Throttles),
		MeanWait: inSeconds(now.Waited) / seconds(max(now.Waits, 1)),
		Waiting:  waitingReport{now.Waiting[sluice.Critical], now.Waiting[sluice.Normal], now.Waiting[sluice.Background]},
		Fleet:    fleetReport(now.Fleet),
	}
	for _, l := range now.Limits {
		r.Limits = append(r.Limits, newLimitReport(l))
	}
	for _, u := range now.Endpoints {
		r.Endpoints = append(r.Endpoints, usageReport(u))
	}
	for _, u := range now.Accounts {
		r.Accounts = append(r.Accounts, usageReport(u))
	}
	for _, e := range now.Errors {
		r.Errors = append(r.Errors, errorReport{e.Reason, e.Limit, e.Count, since(then.errorCount(e.Reason, e.Limit), e.Count)})
	}
	for _, p := range now.Pauses {
		r.Pauses = append(r.Pauses, pauseReport{scope{p.Key, p.Endpoint, p.Account}, p.Scope.String(), inSeconds(p.Left), p.Exhausted, p.Learned})
	}
	for _, b := range now.Breakers {
		r.Breakers = append(r.Breakers, breakerReport{scope{b.Key, b.Endpoint, b.Account}, b.State, b.Throttled, b.Failures, inSeconds(b.RetryAfter)})
	}
	for _, k := range now.Keys {
		r.Keys = append(r.Keys, keyReport(k))
	}
	for _, c := range now.Caches {
		r.Caches = append(r.Caches, cacheReport{
			Name: c.Name, Entries: c.Entries, Hits: c.Hits, Misses: c.Misses, Stale: c.Stale, Fallbacks: c.Fallbacks,
			Loads: c.Loads, RecentLoads: since(then.cache(c.Name).Loads, c.Loads), LoadedKeys: c.LoadedKeys,
			Saved: c.Saved, MaxBatch: c.MaxBatch, Warm: c.Warm, Slip: inSeconds(c.Slip),
		})
	}
	return r
}
