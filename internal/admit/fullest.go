package admit

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/nocompare"
)

// fullest names the subjects that have spent most of a day or month. Gates have no names, so a
// subject is known here from its first call since the start.
type fullest [8]struct {
	_                 nocompare.Marker
	gate              *quotaGate
	endpoint, account string
	used              float64       // the fraction, as of its latest call
	until             time.Duration // when that was to be reset
}

// note is told of a call that asks for that many of g's units.
func (f *fullest) note(now meter.Now, g *quotaGate, r *Request, cost int64) {
	least := &f[0]
	for i := range f {
		s := &f[i]
		if now.Mono >= s.until {
			s.used = 0
		}
		if s.gate != nil && s.gate.subject == g.subject {
			least, s.used = s, -1
			break
		}
		if s.used < least.used {
			least = s
		}
	}
	if used := float64(g.Used(now)+cost) / float64(max(g.Held(now), 1)); used > least.used {
		_, resetAt := g.Room(now)
		least.gate, least.used, least.until = g, used, resetAt
		least.endpoint, least.account = g.limit.subjectOf(r.Endpoint, r.Account)
	}
}

// SubjectState describes what one subject has spent of a day or month.
type SubjectState struct {
	Endpoint, Account string
	Used, Share       int
	Reset             time.Duration
}

// states lists those that have spent anything, fullest first. F may be nil.
func (f *fullest) states(now meter.Now) (list []SubjectState) {
	for i := 0; f != nil && i < len(f); i++ {
		if g := f[i].gate; g != nil && g.Used(now) > 0 {
			g.followRule(now)
			_, resetAt := g.Room(now)
			list = append(list, SubjectState{f[i].endpoint, f[i].account, int(g.Used(now)), int(max(0, g.Held(now))), resetAt - now.Mono})
		}
	}
	slices.SortStableFunc(list, func(a, b SubjectState) int {
		return cmp.Compare(float64(b.Used)/float64(max(b.Share, 1)), float64(a.Used)/float64(max(a.Share, 1)))
	})
	return list
}
