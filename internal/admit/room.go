package admit

import (
	"math"
	"time"

	"github.com/sluice/sluice/internal/admit/meter"
)

// Room describes what is left of one limit.
type Room struct {
	Limit       string
	Scope       Scope
	Unit        meter.Unit
	Share, Left int64
	Reset       time.Duration
}

// Room returns the limit that has room for the fewest calls like r, if any applies.
func (l *Limiter) Room(r *Request) (least Room, found bool) {
	l.lock()
	defer l.mu.Unlock()
	now := l.nowLocked()
	var fewest float64
	for _, m := range l.keyForLocked(now, r).limits {
		if !m.covers(r.Endpoint) {
			continue
		}
		room := Room{Limit: m.name.Limit, Scope: m.scope(), Unit: m.unit, Share: int64(math.Ceil(m.rule.Share))}
		g := l.meters.gateOf(now, m, r.Endpoint, r.Account)
		if g != nil {
			room.Share = int64(math.Ceil(g.Rule().Share))
		}
		switch {
		case g == nil:
		case m.quota.Kind == meter.Concurrent:
			room.Left = max(0, g.free())
		default:
			room.Left, room.Reset = g.Room(now)
			if room.Reset -= now.Mono; m.holding != nil {
				room.Share = max(0, g.Held(now))
			}
		}
		if calls := float64(room.Left) / float64(max(m.costOf(r), 1)); !found || calls < fewest || calls == fewest && room.Reset > least.Reset {
			least, fewest, found = room, calls, true
		}
	}
	return least, found
}
