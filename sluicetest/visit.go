package sluicetest

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice"
)

// A visit is one call at the provider, from its arrival until its reply has ended.
type visit struct {
	provider *Provider
	call     sluice.Call
	key      string
	graphQL  bool // its request was to such an API

	// These are set on arrival.
	err      error     // nil if the call is served
	throttle *throttle // what err is, if there was no room
	budgets  []budget  // of the limits that cover the call, Concurrent ones aside

	slots []counter // those that it holds; guarded by provider.mu
}

// A throttle names, of the limits that had no room, the one with the longest wait.
type throttle struct {
	budget
	cost int64
	wait time.Duration // zero if unknown
}

func (t *throttle) Error() string {
	if t.cost > t.size {
		return fmt.Sprintf("sluicetest: the call costs %d, but the provider's limit %q holds only %d", t.cost, t.Name, t.size)
	}
	return fmt.Sprintf("sluicetest: over the provider's limit %q", t.Name)
}

func (t *throttle) spent() bool { return t.Kind.Calendar() }

func (t *throttle) marked() error {
	if t.spent() {
		return sluice.Mark(t, sluice.Verdict{Class: sluice.ClassExhausted, RetryAfter: t.wait})
	}
	return sluice.Throttled(t, t.wait)
}

// A draw is what a call takes from one limit.
type draw struct {
	*quota
	scope *scope
	cost  int64
}

func (v *visit) drawsLocked(now time.Time, requests int, units sluice.Units) (draws []draw) {
	for _, q := range v.provider.quotas {
		if q.covers(v.call, v.key) {
			d := draw{q, q.scopeOf(v.call, now), q.cost(requests, units)}
			q.arrive(d.scope, now, d.cost)
			draws = append(draws, d)
		}
	}
	return draws
}

// arrive checks every limit, and then charges all or none.
func (v *visit) arrive() {
	p := v.provider
	p.mu.Lock()
	defer p.mu.Unlock()
	if v.err = p.checkKeyLocked(v.key); v.err != nil {
		p.stats.Failed++
		return
	}
	now, requests := time.Now(), max(v.call.Cost, 1)
	draws := v.drawsLocked(now, requests, v.call.Units)
	for _, d := range draws {
		if wait := d.scope.accepted.wait(now, d.cost); wait != 0 && (v.throttle == nil || wait > v.throttle.wait) {
			v.throttle = &throttle{d.budget(d.scope, now), d.cost, max(wait, 0)}
		}
	}
	for _, d := range draws {
		if v.throttle == nil {
			d.scope.accepted.add(now, d.cost)
		}
		switch {
		case d.Kind == sluice.Concurrent && v.throttle == nil:
			v.slots = append(v.slots, d.scope.accepted)
		case d.Kind != sluice.Concurrent && p.dialect.describe != nil:
			v.budgets = append(v.budgets, d.budget(d.scope, now))
		}
	}
	switch {
	case v.throttle != nil:
		p.stats.Throttled++
		v.err = v.throttle.marked()
	case p.down:
		p.stats.Failed++
		v.err = ErrDown
	default:
		p.stats.Served++
		p.stats.add(requests, v.call.Units)
	}
}

func (p *Provider) checkKeyLocked(key string) error {
	switch revoked, known := p.revoked[key]; {
	case revoked:
		return fmt.Errorf("sluicetest: key %q is revoked: %w", key, sluice.ErrUnauthorized)
	case !known && len(p.revoked) > 0:
		return fmt.Errorf("sluicetest: key %q is not among ProviderConfig.Keys: %w", key, sluice.ErrUnauthorized)
	}
	return nil
}

func (s *ProviderStats) add(requests int, units sluice.Units) {
	s.Cost += requests
	s.Units.InputTokens += units.InputTokens
	s.Units.OutputTokens += units.OutputTokens
	s.Units.Points += units.Points
}

// end frees the call's slots. It may be called again.
func (v *visit) end() {
	v.provider.mu.Lock()
	defer v.provider.mu.Unlock()
	for _, s := range v.slots {
		s.add(time.Time{}, -1)
	}
	v.slots = nil
}

type visitKey struct{}

// Charge adds to the units of the request that a [ProviderConfig.Handler] is serving, given that request's
// context, as a model charges for output while it generates it. This may run a limit into debt,
// and later calls are then throttled. Charge panics for any other context, or for negative units.
//
// The request has been charged its estimate already, so take the output out of that in [ProviderConfig.Call].
func Charge(ctx context.Context, more sluice.Units) {
	v, ok := ctx.Value(visitKey{}).(*visit)
	if !ok {
		panic("sluicetest: Charge needs the context of a request given to ProviderConfig.Handler")
	}
	if min(more.InputTokens, more.OutputTokens, more.Points) < 0 {
		panic(fmt.Sprintf("sluicetest: Charge was given %+v; none may be negative", more))
	}
	v.provider.mu.Lock()
	defer v.provider.mu.Unlock()
	now := time.Now()
	for _, d := range v.drawsLocked(now, 0, more) {
		d.scope.accepted.add(now, d.cost)
	}
	v.provider.stats.add(0, more)
}
