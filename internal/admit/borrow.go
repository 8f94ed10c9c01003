package admit

import (
	"math"
	"time"

	"github.com/sluice/sluice/internal/admit/line"
	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/admit/peer"
)

// A lender counts a loan from the instant that it lends, which lies between the sending of
// the Ask and the coming of the Answer. So the borrower starts each loan by the second and
// ends it by the first. Clocks need not agree, and a late answer is worth nothing.
const (
	// lookAhead is how far ahead calls are borrowed for.
	lookAhead = 150 * time.Millisecond
	// askGap is the least time between two Asks to a peer that lends.
	askGap = lookAhead / 3
	// An instance that uses busyFrom of its own rate also borrows for the calls that it expects,
	// and for growth times as many. So callers who wait for each reply reach the whole quota.
	busyFrom, growth = 0.9, 1.5
	// hopefulRefusals is how many in a row leave a peer worth waiting for.
	hopefulRefusals = 3
	// longestRest bounds how long a peer with no room is left alone, since its settings may change.
	longestRest = 10 * time.Second
	// A loan lasts for this part of a limit's window, up to lookAhead, if the round trip needs less.
	// That costs the lender little, and more loans find a call.
	holdsPerWindow = 100
)

// A loanSearch is the part of a want that a paced limit uses.
type loanSearch struct {
	purse   meter.Purse
	awaited int64 // the units that have been asked for
	demand  recentUnits
	// lenders is the number of peers that may have something, and none has before lentFrom.
	lenders  int
	lentFrom time.Duration
}

type askedPart struct {
	want *want
	cost int64
}

// recentUnits is a count that fades.
type recentUnits struct {
	units float64
	at    time.Duration
}

const fadeTime = 2 * lookAhead

func (r *recentUnits) add(now time.Duration, units int64) {
	r.units, r.at = r.units*math.Exp(float64(r.at-now)/float64(fadeTime))+float64(units), now
}

// coming guesses the units of the next lookAhead.
func (r *recentUnits) coming(now time.Duration) float64 {
	r.add(now, 0)
	return r.units * float64(lookAhead) / float64(fadeTime)
}

// mayBorrow is false while the provider is taken to allow less than the gate's own share.
func (g *quotaGate) mayBorrow(now meter.Now, cost int64) bool {
	return g.trade != nil && g.Rule().Lendable(cost) && !g.heldBack(now)
}

// pay charges what it can of cost to loans, and returns the rest.
func (g *quotaGate) pay(now meter.Now, cost int64) (rest int64) {
	t := g.trade
	if t.paid = 0; t.want == nil {
		return cost
	}
	t.want.demand.add(now.Mono, cost)
	if now.Mono >= t.owesUntil {
		t.paid = t.want.purse.Take(now.Mono, cost)
	}
	if t.paid > 0 {
		t.tradedAt = now.Mono
	}
	return cost - t.paid
}

// seekLoansLocked asks for the calls that w lacks. It returns when to look again, or Never
// if nobody needs w.
func (l *Limiter) seekLoansLocked(now meter.Now, w *want, demand line.Demand) time.Duration {
	x, g := l.meters.exchange, w.gate
	k, r := w.key, &w.refused
	if demand.First != nil {
		t := demand.First.Client.(*ticket)
		k, r = t.key, &t.request
	} else if now.Mono > w.refusedAt+lookAhead {
		return meter.Never
	}
	cost := g.limit.costOf(r)
	if !g.mayBorrow(now, cost) || g.trade.owesUntil > now.Mono+lookAhead {
		return now.Mono + lookAhead
	}
	calls, urgency, wanted := w.lacking(now, r, demand)
	if urgency == 0 {
		w.urgency = max(w.urgency, r.Priority+1) // or each such call would have it pursued
		return now.Mono + askGap/2
	}
	live := x.peers.Live()
	ready, next := w.contactsFor(now, live, urgency)
	next = min(next, x.callMissing(now, len(live)), now.Mono+lookAhead)
	l.countLendersLocked(now, w, live)
	if len(ready) == 0 {
		return next
	}
	parts := l.shortOnRouteLocked(now, w, k, r, wanted)
	if parts == nil {
		return next
	}
	sure := max(0, calls[0]-wanted+l.sureCallsLocked(now, w, cost, demand, loanHold(ready[0].peer, parts)))
	for i := 0; i < len(ready) && calls[0] > 0 && x.mayAsk(now); i++ {
		partOf := func(n *int64) int64 {
			part := min((*n+int64(len(ready)-i)-1)/int64(len(ready)-i), peer.MaxCalls)
			*n -= part
			return part
		}
		ask := &peer.Ask{Sure: partOf(&sure)}
		for p := range calls {
			ask.Calls[p] = partOf(&calls[p])
		}
		if ask.Sure > 0 || now.Mono >= ready[i].surplusAt {
			x.askForLoans(now, ready[i], parts, ask)
		}
	}
	return next
}

// sureCallsLocked is how many calls would use a loan that came now, by the route just found.
func (l *Limiter) sureCallsLocked(now meter.Now, w *want, cost int64, demand line.Demand, hold time.Duration) int64 {
	calls := (demand.Units[0] + cost - 1) / cost
	if now.Mono <= w.refusedAt+hold { // those who do not wait count only if they come thick and fast
		calls += int64(w.demand.coming(now.Mono) / float64(cost) * float64(hold/2) / float64(lookAhead))
	}
	for _, s := range l.route.steps {
		switch g := s.Gate.(type) {
		case *slots:
			calls = min(calls, int64(g.most()-g.inUse()))
		case slotGate:
			calls = min(calls, g.free())
		}
	}
	return calls
}

// lacking returns how many calls like r the next lookAhead wants, and how many of them
// nothing pays for yet, at each priority and above. Urgency is zero if none.
func (w *want) lacking(now meter.Now, r *Request, demand line.Demand) (calls [line.Priorities]int64, urgency int, wanted int64) {
	g := w.gate
	cost := float64(g.limit.costOf(r))
	supply, own := float64(w.purse.Units()+w.awaited), g.Pace()*lookAhead.Seconds()
	switch at := g.Meter.ReadyAt(now, int64(cost), 0); {
	case at <= now.Mono+lookAhead:
		supply += max(own, cost)
	case at <= now.Mono+peer.Reach:
		supply += own
	}
	var coming float64
	if recent := w.demand.coming(now.Mono); recent >= busyFrom*own {
		coming = cost * math.Floor(growth*recent/cost)
	}
	for p, waiting := range demand.Units {
		units := float64(waiting)
		if waiting == demand.Units[0] && (waiting > 0 || p <= r.Priority) { // newcomers are taken to be like the least urgent
			units += coming
		}
		if p == 0 {
			wanted = int64(min(units/cost, math.MaxInt32))
		}
		if units > supply {
			calls[p], urgency = int64(min(math.Ceil((units-supply)/cost), math.MaxInt32)), p+1
		}
	}
	return calls, urgency, wanted
}

// shortOnRouteLocked lists w and the other gates of r's route whose own shares cannot pay for
// that many calls. They are borrowed together, so that their loans fall at the same instants.
// It returns nil if something that cannot be borrowed would hold r up anyway.
func (l *Limiter) shortOnRouteLocked(now meter.Now, w *want, k *key, r *Request, calls int64) (parts []askedPart) {
	if !l.findRouteLocked(now, k, r) {
		return nil
	}
	soon := now.Mono + lookAhead
	for _, s := range l.route.steps {
		g := quotaOf(s.Gate)
		if g == nil || !g.mayBorrow(now, s.Cost) {
			if _, onDisk := s.Gate.(*lease); !onDisk && s.Gate.ReadyAt(now, s.Cost, 0, r.Priority) > soon {
				return nil
			}
			continue
		}
		if g != w.gate && g.Meter.ReadyAt(now, s.Cost, min(max(calls-1, 0), peer.MaxCalls)*s.Cost) <= soon {
			continue
		}
		other := l.meters.exchange.wantAt(now, g)
		if other == nil {
			return nil
		}
		other.neededAt = now.Mono
		parts = append(parts, askedPart{other, s.Cost})
	}
	return parts
}

func loanHold(from *peer.Peer, parts []askedPart) time.Duration {
	cheap := lookAhead
	for _, p := range parts {
		cheap = min(cheap, p.want.gate.Rule().Memory()/holdsPerWindow)
	}
	return max(from.Hold(), cheap)
}

// askForLoans completes an ask that has its numbers of calls, and sends it.
func (x *exchange) askForLoans(now meter.Now, c *contact, parts []askedPart, ask *peer.Ask) {
	ask.Nonce, ask.Hold, ask.Fleet = newNonce(), loanHold(c.peer, parts), x.fleetSize()
	for _, p := range parts {
		g := p.want.gate
		p.want.awaited += ask.Calls[0] * p.cost
		ask.Parts = append(ask.Parts, peer.Part{Limit: g.limit.terms, Subject: g.subject, Cost: p.cost})
	}
	x.ask(now, &question{nonce: ask.Nonce, contact: c, calls: ask.Calls[0], parts: parts}, peer.Message{Ask: ask}, c.peer.Hold()*3/2)
}

// takeLoansLocked puts the loans of an answer in the purses that asked for them.
func (l *Limiter) takeLoansLocked(now meter.Now, q *question, a *peer.Answer) bool {
	x, c := l.meters.exchange, q.contact
	var calls, good int64
	for _, s := range a.Slots {
		calls += s.Calls
	}
	if calls > q.calls {
		return false
	}
	for _, s := range a.Slots {
		loan := meter.Loan{From: now.Mono + s.From, Until: q.sentAt + s.Until}
		if loan.From <= loan.Until {
			good += s.Calls
		}
		for _, p := range q.parts {
			w, usage := p.want, &p.want.gate.limit.usage
			loan.Units = s.Calls * p.cost
			usage.borrowed += uint64(loan.Units)
			if loan.From > loan.Until || !w.slot.Queued() || !w.purse.Add(loan) {
				usage.wasted += uint64(loan.Units)
			}
		}
	}
	c.peer.Answered(now.Mono - q.sentAt)
	if c.question == nil { // otherwise a later one has replaced q
		again := min(a.Again, longestRest)
		c.surplusAt = now.Mono + min(a.Surplus, longestRest)
		if c.lendsAt = now.Mono + a.Again; good > 0 {
			again, c.lendsAt = max(again, askGap), 0
		}
		c.rest(now, again, good == 0 && (a.Busy || calls > 0), int(q.parts[0].want.gate.Rule().Size)-1)
	}
	for _, p := range q.parts {
		if l.waiting.Poke(now, p.want.gate.inLine()); !p.want.idle && p.want.slot.Queued() {
			x.pursue(now, p.want)
		}
	}
	return true
}
