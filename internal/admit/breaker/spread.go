package breaker

import (
	"cmp"
	"time"
)

// A Spread tells whether an endpoint's failures are one account's or span several, in constant
// space. It pairs each failure off against one of another account, as in a majority vote.
// The zero Spread has seen none.
type Spread struct {
	leader   string // the account of the failures that are not paired
	unpaired int
	pairs    int
	began    time.Duration
}

// Add counts a failure. One that names no account may be anybody's.
func (s *Spread) Add(account string) {
	switch {
	case account == "":
		s.pairs++
	case s.unpaired == 0 || s.leader == account:
		s.leader = account
		s.unpaired++
	default:
		s.unpaired--
		s.pairs++
	}
}

// Wide reports whether a quarter of the failures that it takes to open a breaker are not the
// leader's, or no account is involved. So another's stray failure does not count against all.
func (s *Spread) Wide(p *Policy) bool {
	return s.leader == "" || s.pairs >= max(1, int(float64(p.Failures)*cmp.Or(p.Ratio, 1))/4)
}

// EndRun forgets the failures, unless a ratio still counts them.
func (s *Spread) EndRun(now time.Duration, p *Policy) {
	if p.Ratio == 0 || now-s.began >= p.Window {
		*s = Spread{began: now}
	}
}
