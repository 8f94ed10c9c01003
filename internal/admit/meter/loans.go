package meter

import (
	"slices"
	"time"
)

// Pace is the units per second that m can be expected to let through.
func (m *Meter) Pace() float64 { return m.rule.Pace(m.Trips()) }

// Lendable reports whether one instance can pay for another's call of that cost. Where
// a share is too small for the call, it leans on the others' shares already.
func (r *Rule) Lendable(cost int64) bool {
	return r.lendable && 0 < cost && cost <= r.MaxCost && !r.Overdraws(cost)
}

// Memory is how long a charge can make a difference to a paced meter.
func (r *Rule) Memory() time.Duration {
	if r.Kind == Bucketed {
		return Seconds(r.burst / r.Pace(nil))
	}
	return r.span
}

// SurplusAt is when the bucket holds cost in units that would otherwise overflow, by the end
// of a loan that lasts for hold. Lending those leaves the burst as it is. ReadyAt may be later.
func (m *Meter) SurplusAt(now Now, cost int64, hold time.Duration) time.Duration {
	kept := m.rule.burst - float64(cost) - m.rule.Rate*hold.Seconds()
	return m.bucket.ReadyAt(now.Mono, cost, int64(max(0, kept)))
}

// Lend charges a call that leaves elsewhere, at some instant of the loan. The meter must
// be ready for it at the first of those, and counts it as if it had left at the last.
func (m *Meter) Lend(now Now, loan Loan) {
	takenAt := loan.Until
	if m.rule.Kind.windowed() {
		takenAt = loan.From // its bucket is only a pace, which the provider does not count
		m.window.add(now.Mono, m.rule.expiry(now.before(now.Mono-loan.Until)), loan.Units)
	}
	if m.bucket.takeAt(now.Mono, takenAt, float64(loan.Units)); m.replies != nil {
		m.goBlind(now.Mono, takenAt, loan.Units)
		m.gain(now.Mono, loan.Units)
	}
}

// A Loan lets units leave at any instant from From to Until, because another instance has paid for them.
type Loan struct {
	From, Until time.Duration
	Units       int64
}

func (l *Loan) good(at time.Duration) bool { return l.From <= at && at <= l.Until }

// maxLoans bounds a Purse.
const maxLoans = 512

// A Purse holds the loans for one meter. Their units add up, and the meter pays for
// what they leave of a call's cost. The zero Purse is empty.
type Purse struct{ loans []Loan } // by From

// Add reports whether there was room for the loan.
func (p *Purse) Add(loan Loan) bool {
	if len(p.loans) == maxLoans {
		return false
	}
	p.loans = append(p.loans, loan)
	for i := len(p.loans) - 1; i > 0 && p.loans[i-1].From > loan.From; i-- {
		p.loans[i-1], p.loans[i] = loan, p.loans[i-1]
	}
	return true
}

// Expire drops the loans that are spent or over, and returns the units that went unused.
func (p *Purse) Expire(now time.Duration) (unused int64) {
	p.loans = slices.DeleteFunc(p.loans, func(l Loan) bool {
		if l.Until < now {
			unused += l.Units
		}
		return l.Until < now || l.Units == 0
	})
	return unused
}

// Units sums the loans, those that are yet to begin included.
func (p *Purse) Units() (sum int64) {
	for _, l := range p.loans {
		sum += l.Units
	}
	return sum
}

func (p *Purse) unitsAt(at time.Duration) (sum int64) {
	for i := 0; i < len(p.loans) && p.loans[i].From <= at; i++ {
		if p.loans[i].good(at) {
			sum += p.loans[i].Units
		}
	}
	return sum
}

// ReadyAt is m.ReadyAt with the help of the loans, of which none is used before notBefore.
func (p *Purse) ReadyAt(now Now, m *Meter, cost, ahead int64, notBefore time.Duration) time.Duration {
	best := m.ReadyAt(now, cost, ahead)
	for i := range p.loans {
		at := max(p.loans[i].From, now.Mono, notBefore)
		if at >= best {
			break
		}
		if p.loans[i].Units == 0 || !p.loans[i].good(at) {
			continue
		}
		lent := p.unitsAt(at)
		forAhead := min(lent, max(ahead, 0))
		if rest := cost - (lent - forAhead); rest > 0 {
			at = max(at, m.ReadyAt(now, rest, ahead-forAhead))
		}
		if at < best && p.unitsAt(at) >= lent {
			best = at
		}
	}
	return best
}

// Take spends up to cost from the loans that are good now, and returns how much that was.
func (p *Purse) Take(now time.Duration, cost int64) (taken int64) {
	for i := 0; i < len(p.loans) && p.loans[i].From <= now && taken < cost; i++ {
		if l := &p.loans[i]; l.good(now) {
			units := min(l.Units, cost-taken)
			l.Units, taken = l.Units-units, taken+units
		}
	}
	return taken
}
