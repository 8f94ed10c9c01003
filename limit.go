package sluice

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/check"
)

// A Limit is one of the provider's published quotas, for the whole fleet.
//
// To keep limits in a file, use [SettingsFile]. A Limit's own JSON has numbers for its
// Per, Kind and By, and loses its Location, which moves a daily reset to midnight UTC.
type Limit struct {
	// Name identifies the limit in errors, statistics, the Store and
	// [Guard.Update]. It must be unique. Default "limit-1", "limit-2" and so on.
	Name string
	// Quota is the number of units allowed in each Per, day or month, or of calls
	// open at once.
	Quota int
	// Unit is what Quota counts. Default Requests.
	Unit Unit `json:",omitzero"`
	// Per is the length of the window. Daily, Monthly and Concurrent limits have none.
	Per time.Duration
	// Burst is how many units may leave together after an idle spell. It is
	// divided among the fleet, and needs a Per. Default 1 or, for tokens and points,
	// a quarter of Quota, since a refund can fill no more than Burst.
	Burst int
	// Kind says how the provider counts. Default Sliding.
	Kind Kind
	// Endpoints lists the endpoints that draw on the limit. Default all.
	Endpoints []string
	// By gives each account, each endpoint or each pair a quota of its own.
	By By
	// Location is the zone in which Daily, Monthly and Fixed windows begin.
	// Default UTC.
	Location *time.Location
	// Reserve is the fraction of a Daily or Monthly quota that only Critical
	// calls may spend, from 0 to below 1.
	Reserve float64
}

// Kind says how a provider counts calls.
type Kind int8

const (
	// Sliding allows Quota in any span of Per. It is safe against every other
	// way of counting a window, so choose it when unsure.
	Sliding Kind = iota
	// Bucket is a token bucket of size Burst that refills at Quota per Per.
	// With a Burst of 1 it is a leaky bucket.
	Bucket
	// Fixed allows Quota in each window of Per, aligned to the clock. Calls are still
	// paced, so a Burst returns gradually, and not as a window begins.
	Fixed
	// Daily allows Quota from midnight to midnight, unpaced.
	Daily
	// Monthly allows Quota in each calendar month, unpaced.
	Monthly
	// Concurrent allows Quota calls to be open at once, whatever their cost, and has no
	// headroom. A call is open until its function returns, or see [Guard.Hold].
	// [Guard.Allow] and [Guard.Wait] take no slot.
	Concurrent
)

// Calendar reports whether the kind is Daily or Monthly. Such a limit has no Per, no
// Burst and no pace.
func (k Kind) Calendar() bool { return meter.Kind(k).Calendar() }

// String returns the kind in lower case, such as "sliding".
func (k Kind) String() string {
	return nameOf(int(k), "sliding", "bucket", "fixed", "daily", "monthly", "concurrent")
}

// A Unit is what a [Limit] counts.
type Unit int8

// The units. Requests are charged [Call.Cost], and the others [Call.Units].
const (
	Requests Unit = iota
	InputTokens
	OutputTokens
	Tokens // input and output together
	Points
)

func (u Unit) valid() bool { return Requests <= u && u <= Points }

// String returns the unit in lower case, such as "input_tokens".
func (u Unit) String() string {
	return nameOf(int(u), "requests", "input_tokens", "output_tokens", "tokens", "points")
}

// By says what a [Limit] keeps separate quotas for. The values combine with |.
type By uint8

// The ways to divide a limit.
const (
	ByAccount By = 1 << iota
	ByEndpoint
)

// A Key is one of several app keys that an organisation holds with a provider.
// The guard picks one for each attempt, and [KeyName] tells which.
type Key struct {
	// Name identifies the key. It is shown in statistics and logs, so it must
	// not be the secret itself.
	Name string
	// Limits apply to the calls made with this key, on top of [Config.Limits].
	Limits []Limit
	// Background sets the key aside for Background calls, which then use no
	// other. Calls cross over only while every key of their sort is revoked.
	Background bool
}

type keyNameKey struct{}

// KeyName returns the name of the [Key] to sign the current attempt with, given
// the context passed to a guarded function. It is "" unless that guard, or one
// whose attempt encloses this one, has [Config.Keys].
func KeyName(ctx context.Context) string {
	name, _ := ctx.Value(keyNameKey{}).(string)
	return name
}

const (
	maxLimits = 32
	maxKeys   = 64
	maxPer    = 366 * 24 * time.Hour
)

func cloneLimits(limits []Limit) []Limit {
	limits = slices.Clone(limits)
	for i := range limits {
		limits[i].Endpoints = slices.Clone(limits[i].Endpoints)
	}
	return limits
}

func cloneKeys(keys []Key) []Key {
	keys = slices.Clone(keys)
	for i := range keys {
		keys[i].Limits = cloneLimits(keys[i].Limits)
	}
	return keys
}

// completeLimits checks limits, and fills in their defaults.
func completeLimits(f *check.Fields, path string, limits []Limit) {
	f.Require(len(limits) <= maxLimits, "%s has %d entries; at most %d are allowed", path, len(limits), maxLimits)
	names := map[string]bool{}
	for i := range limits {
		l, at := &limits[i], fmt.Sprintf("%s[%d]", path, i)
		if l.Name == "" {
			l.Name = fmt.Sprintf("limit-%d", i+1)
		}
		f.Require(!names[l.Name], "%s.Name %q is used twice", at, l.Name)
		names[l.Name] = true
		l.complete(f, at)
	}
}

func (l *Limit) complete(f *check.Fields, at string) {
	if l.Location == nil {
		l.Location = time.UTC
	}
	f.Require(len(l.Name) <= maxNameLen, "%s.Name is longer than %d bytes", at, maxNameLen)
	f.Require(l.Quota > 0, "%s.Quota is %d; it must be at least 1", at, l.Quota)
	f.Require(l.Kind >= Sliding && l.Kind <= Concurrent, "%s.Kind is %d, which is no Kind", at, l.Kind)
	f.Require(l.By <= ByAccount|ByEndpoint, "%s.By is %d; use ByAccount, ByEndpoint or both", at, l.By)
	f.Require(l.Unit.valid(), "%s.Unit is %d, which is no Unit", at, l.Unit)
	if l.Kind.Calendar() {
		f.Require(l.Per == 0, "%s.Per is set, but a %v limit follows the calendar", at, l.Kind)
		f.Require(l.Burst == 0, "%s.Burst is set, but a %v limit is not paced", at, l.Kind)
		f.Require(l.Reserve >= 0 && l.Reserve < 1, "%s.Reserve is %v; it must be from 0 to below 1", at, l.Reserve)
		return
	}
	f.Require(l.Reserve == 0, "%s.Reserve is set, but only Daily and Monthly limits keep one", at)
	if l.Kind == Concurrent {
		f.Require(l.Per == 0, "%s.Per is set, but a concurrent limit has no window", at)
		f.Require(l.Burst == 0, "%s.Burst is set, but a concurrent limit is not paced", at)
		f.Require(l.Unit == Requests, "%s.Unit is %v, but a concurrent limit counts calls", at, l.Unit)
		return
	}
	burst := 1
	if l.Unit != Requests {
		burst = max(1, l.Quota/4)
	}
	check.OrDefault(f, at+".Burst", &l.Burst, burst)
	f.Require(l.Per >= time.Millisecond && l.Per <= maxPer, "%s.Per is %v; it must be from 1ms to 366 days", at, l.Per)
}

func completeKeys(f *check.Fields, keys []Key) {
	f.Require(len(keys) <= maxKeys, "Keys has %d entries; at most %d are allowed", len(keys), maxKeys)
	names := map[string]bool{}
	for i := range keys {
		k, at := &keys[i], fmt.Sprintf("Keys[%d]", i)
		f.Require(k.Name != "" && len(k.Name) <= maxNameLen, "%s.Name must be 1 to %d bytes long", at, maxNameLen)
		f.Require(!names[k.Name], "%s.Name %q is used twice", at, k.Name)
		names[k.Name] = true
		completeLimits(f, at+".Limits", k.Limits)
	}
}
