package admit

import (
	"time"

	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/admit/peer"
)

// lenders is the number of peers that a call of that cost may hope to borrow from.
func (g *quotaGate) lenders(now meter.Now, cost int64) int {
	switch {
	case !g.mayBorrow(now, cost):
		return 0
	case g.trade.want != nil:
		return g.trade.want.lenders
	case g.limit.exchange.wants.Len() < maxOpen:
		return int(g.Rule().Size) - 1
	}
	return 0
}

// Hopes implements line.Hopeful.
func (g *quotaGate) Hopes(now meter.Now, cost int64) bool {
	return g.trade != nil && (g.limit.holding != nil || g.lenders(now, cost) > 0)
}

// Outlook implements line.Hopeful.
func (g *quotaGate) Outlook(now meter.Now, cost, ahead int64, priority int) (soonest, likely time.Duration) {
	likely = g.ReadyAt(now, cost, ahead, priority)
	return g.withPeers(now, cost, ahead, likely, likely)
}

// withPeers adds to an outlook what other instances may lend or give.
func (g *quotaGate) withPeers(now meter.Now, cost, ahead int64, soonest, likely time.Duration) (_, _ time.Duration) {
	if g.limit.holding != nil && likely == meter.Never {
		return now.Mono, now.Mono + guessedWait
	}
	return min(soonest, g.soonestLent(now, cost, ahead)), likely
}

// soonestLent is when cost could pass if every lender were idle.
func (g *quotaGate) soonestLent(now meter.Now, cost, ahead int64) time.Duration {
	lenders, r := float64(g.lenders(now, cost)), g.Rule()
	if lenders == 0 {
		return meter.Never
	}
	at := now.Mono + meter.Seconds(max(0, float64(ahead)-lenders*float64(r.Depth()))/(r.Rate*(lenders+1)))
	if w := g.trade.want; w != nil {
		at = max(at, w.lentFrom)
	}
	return at
}

// countLendersLocked also turns away the waiters for whom it turns out that no loan can come in time.
func (l *Limiter) countLendersLocked(now meter.Now, w *want, live []*peer.Peer) {
	x, was := l.meters.exchange, w.lentFrom
	w.lenders, w.lentFrom = 0, meter.Never
	if missing := x.missing(len(live)); missing > 0 && x.hellos <= hopefulHellos {
		w.lenders, w.lentFrom = missing, 0
	}
	for _, p := range live {
		if c := w.contacts[p]; c.refusals <= hopefulRefusals {
			w.lenders, w.lentFrom = w.lenders+1, min(w.lentFrom, c.lendsAt)
		}
	}
	if far := now.Mono + rarestAsk; was <= far && far < w.lentFrom {
		l.rerouteLocked(now, func(t *ticket) bool { return quotaOf(t.bottleneck) == w.gate && t.deadline < w.lentFrom })
	}
}
