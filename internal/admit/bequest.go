package admit

import (
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/admit/peer"
	"github.com/sluice/sluice/internal/callback"
)

// A leaver offers each holding to all, and gives it to the first peer that accepts. If none
// does it keeps it, for its store to remember. The heir picks the nonce and counts the last
// page once. It gets the base only with all that was spent of it, which may take many pages.
const (
	resendIn = 25 * time.Millisecond
	// heirPatience is how long either side waits for the other's next message.
	heirPatience = time.Second
	// maxEstates bounds the offers that have been accepted lately.
	maxEstates = 256
)

// A will is a holding on its way out.
type will struct {
	heardAt time.Duration
	period  peer.Period
	heir    *peer.Peer  // nil until one accepts
	pages   []peer.Page // those that it is yet to confirm
	paidBy  write
}

// An estate is a holding on its way in.
type estate struct {
	nonce   uint64
	period  peer.Period
	heardAt time.Duration
	next    int
	entries []peer.Entry // at most MaxScopes
	closed  bool
}

type estateID struct {
	leaver peer.ID
	limit  *limit
}

// bequeath hands over every holding of a limiter that has closed, or gives up.
func (l *Limiter) bequeath() {
	for began := time.Now(); time.Since(began) < callback.Grace; time.Sleep(resendIn) {
		l.lock()
		l.nowLocked()
		busy := l.bequeathLocked(l.clock.withWall())
		l.mu.Unlock()
		if !busy {
			return
		}
	}
}

// bequeathLocked repeats what is unanswered, and reports whether anything is worth waiting for.
func (l *Limiter) bequeathLocked(now meter.Now) (busy bool) {
	x := l.meters.exchange
	for _, m := range l.meters.limits {
		h := m.holding
		if h == nil {
			continue
		}
		if h.call.Taking() { // its backers will back no other
			l.stepRollLocked(now, h)
			busy = true
		}
		if period, sure := h.period(now); h.will == nil && sure && x.peers.Present(now.Mono) > 0 && h.hasAny(now) {
			h.will = &will{heardAt: now.Mono, period: period}
		}
		w := h.will
		if w != nil && !l.leases.done(w.paidBy) && l.leases.err == nil {
			w.heardAt = now.Mono // the heir has been sent nothing to confirm
		}
		if w != nil && now.Mono < w.heardAt+heirPatience {
			busy = true
			x.pressOn(w)
		}
	}
	for _, e := range x.estates {
		busy = busy || !e.closed && now.Mono < e.heardAt+heirPatience
	}
	return busy
}

func (h *holding) hasAny(now meter.Now) bool {
	return h.base > 0 || slices.ContainsFunc(h.limit.gates(), func(g *quotaGate) bool { return g.Moved(now) > g.Used(now) })
}

func (x *exchange) pressOn(w *will) {
	switch {
	case w.heir == nil:
		x.send(nil, peer.Message{Offer: &w.period})
	case x.limiter.leases.done(w.paidBy):
		x.send(w.heir, peer.Message{Page: &w.pages[0]})
	}
}

func (l *Limiter) heirAcceptsLocked(now meter.Now, from *peer.Peer, a *peer.Accept) bool {
	x := l.meters.exchange
	m := x.limits[a.Limit]
	if m == nil || m.holding == nil {
		return false
	}
	h := m.holding
	switch w := h.will; {
	case w == nil:
	case w.heir == nil && a.Next == 0 && w.period.End == h.end:
		w.heir, w.heardAt = from, now.Mono
		l.signOverLocked(now, h, a.Nonce)
		x.pressOn(w)
	case w.heir != from || a.Nonce != w.pages[0].Nonce || a.Next != w.pages[0].Number+1:
	case w.pages[0].Last:
		h.will = nil
	default:
		w.pages, w.heardAt = w.pages[1:], now.Mono
		x.pressOn(w)
	}
	return true
}

// signOverLocked moves all of h into its will.
func (l *Limiter) signOverLocked(now meter.Now, h *holding, nonce uint64) {
	w, page := h.will, peer.Page{Nonce: nonce}
	for _, g := range h.limit.gates() {
		units := max(-meter.MostHeld, g.Moved(now)-g.Used(now))
		if !g.isIn(now, w.period) {
			units = -meter.Rescale(h.base, h.quota, max(h.quota, g.dueRule().Units))
		} else if units != 0 {
			g.Move(now, -units)
			g.record(now)
		}
		if len(page.Entries) == peer.MaxEntries {
			w.pages, page = append(w.pages, page), peer.Page{Nonce: nonce, Number: page.Number + 1}
		}
		if units != 0 {
			page.Entries = append(page.Entries, peer.Entry{Subject: g.subject, Units: units})
		}
	}
	page.Last, page.Base, h.base = true, h.base, 0
	w.pages, w.paidBy = append(w.pages, page), h.record(now)
	l.reshareLocked(true)
}

func (l *Limiter) considerOfferLocked(now meter.Now, from *peer.Peer, offer *peer.Period) bool {
	x := l.meters.exchange
	h := x.holdingOf(now, offer)
	if h == nil || l.closed || l.leases.err != nil {
		return h != nil
	}
	maps.DeleteFunc(x.estates, func(_ estateID, e *estate) bool { return now.Mono >= e.heardAt+callback.Grace })
	id := estateID{from.ID, h.limit}
	e := x.estates[id]
	if e == nil || e.closed { // a leaver that has inherited meanwhile offers again
		if e == nil && len(x.estates) == maxEstates {
			return true
		}
		e = &estate{nonce: newNonce(), period: *offer}
		x.estates[id] = e
	}
	e.heardAt = now.Mono
	x.send(from, peer.Message{Accept: &peer.Accept{Limit: offer.Limit, Nonce: e.nonce, Next: e.next}})
	return true
}

func (l *Limiter) readPageLocked(now meter.Now, from *peer.Peer, page *peer.Page) bool {
	x := l.meters.exchange
	for id, e := range x.estates {
		if id.leaver != from.ID || e.nonce != page.Nonce {
			continue
		}
		if page.Number == e.next && !e.closed {
			if page.Base > e.period.Quota || len(e.entries)+len(page.Entries) > l.meters.maxSubjects {
				delete(x.estates, id)
				return false
			}
			e.next, e.entries, e.closed = e.next+1, append(e.entries, page.Entries...), page.Last
			if e.closed {
				l.inheritLocked(now, e, page.Base)
				e.entries = nil
			}
		}
		e.heardAt = now.Mono
		x.send(from, peer.Message{Accept: &peer.Accept{Limit: e.period.Limit, Nonce: e.nonce, Next: e.next}})
		return true
	}
	return false
}

// inheritLocked takes all of an estate or none. One of another quota is taken as if
// its leaver had followed the change.
func (l *Limiter) inheritLocked(now meter.Now, e *estate, base int64) {
	x := l.meters.exchange
	h := x.holdingOf(now, &e.period)
	if h == nil {
		return
	}
	from, to, gates := e.period.Quota, h.quota, make([]*quotaGate, len(e.entries))
	for i, entry := range e.entries {
		if h.limit.hasSubject(entry.Subject) {
			gates[i] = l.meters.gateFor(now, h.limit, entry.Subject)
		}
		if gates[i] == nil || !gates[i].isIn(now, e.period) { // without it, the base would be more than is left
			return
		}
		gates[i].tabs++ // or it could be forgotten to make room for the next
		defer func() { gates[i].tabs-- }()
	}
	for i, g := range gates {
		units := e.entries[i].Units
		if units > 0 && to < from {
			units = meter.Rescale(min(units, from), from, to)
		}
		g.Move(now, units)
		g.record(now) // in the same write as the base
	}
	for w := range x.wants.All {
		w.dry = 0
	}
	h.call.Held()
	l.gainLocked(now, h, meter.Rescale(base, from, to))
}
