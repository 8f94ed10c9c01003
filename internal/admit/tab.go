package admit

import (
	"context"

	"github.com/sluice/sluice/internal/admit/meter"
)

// A Tab lists what an attempt has taken and may give back: its estimates, its slots
// at Concurrent limits, and the charges that count until its reply. It is open until the attempt
// has finished and every hold on it is released. A guard with no such limit makes none.
//
// It is also the attempt's context, which saves that an allocation.
type Tab struct {
	context.Context

	origin  origin
	permit  Permit
	entries []entry
	slot    bool
	// These are the call's.
	endpoint, account string
	// correctable says that some limit of the guard counts units or slots.
	correctable bool
	// The limiter's lock guards these, and what is in the entries.
	holders           int // the attempt and its holds; zero once closed
	corrected, landed bool
	// The tabs of a Transfer and its heir form a chain. They are one call's, so they are corrected together.
	older, newer *Tab
}

// An entry is what a tab has open at one gate.
type entry struct {
	gate     *quotaGate
	units    int64
	first    int64 // the units before any correction
	borrowed int64 // the part that loans paid, which cannot be given back
	estimate meter.Estimate
	closed   bool
}

func (e *entry) isSlot() bool { return e.gate.limit.quota.Kind == meter.Concurrent }

// These find the innermost tab that is correctable, and the innermost of one limiter.
type (
	tabKey    struct{}
	ownTabKey struct{ limiter *Limiter }
)

// Attach makes t the context of its attempt.
func (t *Tab) Attach(attempt context.Context) context.Context {
	t.Context = attempt
	return t
}

// Value implements context.Context.
func (t *Tab) Value(key any) any {
	if key == (tabKey{}) && t.correctable || key == (ownTabKey{t.Limiter()}) {
		return t
	}
	return t.Context.Value(key)
}

// TabIn returns the innermost tab of ctx that can be corrected or held, or nil.
func TabIn(ctx context.Context) *Tab {
	t, _ := ctx.Value(tabKey{}).(*Tab)
	return t
}

// Limiter is the one that made t.
func (t *Tab) Limiter() *Limiter { return t.permit.key.limiter }

// HasSlot reports whether t counts at a Concurrent limit.
func (t *Tab) HasSlot() bool { return t.slot }

// openTabLocked follows the charge of the route just found, and returns p with its tab.
func (l *Limiter) openTabLocked(now meter.Now, p Permit, r *Request) Permit {
	t := &Tab{permit: p, endpoint: r.Endpoint, account: r.Account, holders: 1, correctable: l.meters.tabbed}
	t.origin, t.permit.origin = origin{key: p.key, Tab: t, timed: p.timed}, &t.origin
	for _, s := range l.route.steps {
		if g := quotaOf(s.Gate); g != nil && (g.limit.tabbed() || g.Rule().ByReply) {
			if t.entries == nil {
				t.entries = make([]entry, 0, len(l.route.steps)) // never to grow, as meters point into it
			}
			t.entries = append(t.entries, entry{gate: g, units: s.Cost, first: s.Cost})
			t.slot = t.slot || s.Slot
			g.open(now, &t.entries[len(t.entries)-1])
		}
	}
	return t.permit
}

// estimateAt returns what t has open at g, or nil. T may be nil.
func (t *Tab) estimateAt(g *quotaGate) *meter.Estimate {
	for i := 0; t != nil && i < len(t.entries); i++ {
		if t.entries[i].gate == g {
			return &t.entries[i].estimate
		}
	}
	return nil
}

// Replied says that the attempt whose context this is has its reply, though it goes on.
func (l *Limiter) Replied(attempt context.Context) {
	t, _ := attempt.Value(ownTabKey{l}).(*Tab)
	if t == nil {
		return
	}
	l.lock()
	defer l.mu.Unlock()
	now := l.nowLocked()
	t.landLocked(now, true)
	l.dispatchLocked(now)
}

// landLocked lands the charges that t took over too.
func (t *Tab) landLocked(now meter.Now, replied bool) {
	for tab := t; tab != nil && !tab.landed; tab = tab.older {
		tab.landed = true
		for i := range tab.entries {
			if e := &tab.entries[i]; !e.closed && e.gate.Trips() != nil {
				e.gate.land(now, t.permit, e, replied)
				t.Limiter().waiting.Poke(now, e.gate.inLine())
			}
		}
	}
}

// Correct replaces t's estimates, unless it has closed.
func (t *Tab) Correct(actual *meter.Cost) {
	l := t.Limiter()
	l.lock()
	defer l.mu.Unlock()
	if t.holders > 0 {
		now := l.nowLocked()
		t.corrected = true
		t.amendLocked(now, actual)
		l.dispatchLocked(now)
	}
}

// Resize replaces the estimates of a call that is yet to be sent. It does nothing, and
// returns false, unless what they grow by could leave now.
func (t *Tab) Resize(cost *meter.Cost, priority int) bool {
	l := t.Limiter()
	l.lock()
	defer l.mu.Unlock()
	now := l.nowLocked()
	for tab := t.first(); tab != nil; tab = tab.newer {
		for i := range tab.entries {
			e := &tab.entries[i]
			m := e.gate.limit
			if m.unit != meter.Requests && !e.closed && cost[m.unit] > e.units && !l.hasRoomLocked(now, e.gate, cost[m.unit]-e.units, priority) {
				return false
			}
		}
	}
	t.amendLocked(now, cost)
	l.dispatchLocked(now)
	return true
}

// Hold keeps t open until a Release. It returns false if t has closed.
func (t *Tab) Hold() bool {
	l := t.Limiter()
	l.lock()
	defer l.mu.Unlock()
	if t.holders == 0 {
		return false
	}
	t.holders++
	return true
}

// Release ends one hold.
func (t *Tab) Release() {
	l := t.Limiter()
	l.lock()
	defer l.mu.Unlock()
	now := l.nowLocked()
	t.releaseLocked(now)
	l.dispatchLocked(now)
}

// finishLocked takes the outcome of t's attempt. Only a success leaves its holds standing.
func (t *Tab) finishLocked(now meter.Now, o *Outcome) {
	if o.NotSent || o.Refused && !t.corrected {
		t.amendLocked(now, &meter.Cost{})
	}
	for tab := t; o.Throttled && tab != nil; tab = tab.older {
		for i := range tab.entries {
			if e := &tab.entries[i]; !e.closed {
				e.gate.Trips().Throttled(now.Mono)
			}
		}
	}
	if t.landLocked(now, o.Replied); !o.Succeeded {
		t.holders = 1
	}
	t.releaseLocked(now)
}

func (t *Tab) amendLocked(now meter.Now, actual *meter.Cost) {
	for tab := t.first(); tab != nil; tab = tab.newer {
		for i := range tab.entries {
			e := &tab.entries[i]
			tab.amendEntryLocked(now, e, actual[e.gate.limit.unit])
		}
	}
}

func (t *Tab) amendEntryLocked(now meter.Now, e *entry, actual int64) {
	l := t.Limiter()
	if m := e.gate.limit; m.unit != meter.Requests && actual != e.units && !e.closed && !m.removed && !l.closed {
		estimateGate{e.gate}.correct(now, t.permit, e, actual)
		l.waiting.Poke(now, e.gate.inLine())
	}
}

// releaseLocked ends one hold. The last frees t's slots, and the last of a chain closes its estimates.
func (t *Tab) releaseLocked(now meter.Now) {
	if t.holders == 0 {
		return
	}
	if t.holders--; t.holders > 0 {
		return
	}
	held := false
	for tab := t.first(); tab != nil; tab = tab.newer {
		held = held || tab.holders > 0
	}
	l, unwanted := t.Limiter(), false
	for tab := t.first(); tab != nil; tab = tab.newer {
		for i := range tab.entries {
			e := &tab.entries[i]
			if e.closed || held && (tab != t || !e.isSlot()) {
				continue
			}
			g := e.gate
			if g.close(now, tab, e); g.limit.tabbed() {
				unwanted = unwanted || g.limit.name.Key != "" && !l.waiting.Knows(g.inLine())
				l.waiting.Poke(now, g.inLine())
			}
		}
	}
	if unwanted {
		l.offerKeyLocked(now, t.permit.key)
	}
}

// first returns the oldest tab of t's chain. T may be nil.
func (t *Tab) first() *Tab {
	for t != nil && t.older != nil {
		t = t.older
	}
	return t
}

// follow chains t to the tab of the attempt whose heir it is, which may be nil.
func (t *Tab) follow(outer *Tab) {
	if outer != nil {
		t.older, outer.newer = outer, t
	}
}

// withdrawLocked gives back those entries of t's chain as if they had never been opened,
// and returns their gates. T may be nil.
func (t *Tab) withdrawLocked(now meter.Now, which func(*entry) bool) (gates []*quotaGate) {
	for tab := t.first(); tab != nil; tab = tab.newer {
		for i := range tab.entries {
			if e := &tab.entries[i]; !e.closed && which(e) {
				tab.amendEntryLocked(now, e, 0)
				if !tab.landed && e.gate.Trips() != nil {
					e.gate.land(now, tab.permit, e, false)
				}
				e.gate.unlist(e)
				t.Limiter().waiting.Poke(now, e.gate.inLine())
				gates = append(gates, e.gate)
			}
		}
	}
	return gates
}
