package recent

import (
	"cmp"
	"time"

	"github.com/sluice/sluice/internal/nocompare"
	"github.com/sluice/sluice/internal/top"
)

const listed = 5

// Weight says how many the nth event of a slot stands for. Past the first 2,048, that is
// 128 for one in as many, and zero for the rest.
func Weight(n uint64) uint64 {
	switch {
	case n <= 2048:
		return 1
	case uint32(n)*0x9e3779b9>>25 == 0: // the golden ratio keeps out of step with any pattern in the calls
		return 128
	}
	return 0
}

// Callers says which endpoints and accounts an amount came from. The zero Callers
// takes no memory until it is used.
type Callers struct{ ring *ring[callerSlot] }

type callerSlot struct {
	amounts, total      uint64
	endpoints, accounts leaders
}

// Add counts an amount.
func (c *Callers) Add(now time.Duration, endpoint, account string, amount uint64) {
	if c.ring == nil {
		c.ring = new(ring[callerSlot])
	}
	s := c.ring.at(now)
	s.amounts++
	if amount *= Weight(s.amounts); amount > 0 {
		s.total += amount
		s.endpoints.add(endpoint, amount)
		s.accounts.add(account, amount)
	}
}

// A Breakdown is a total, with the names that have most of it, largest first.
type Breakdown struct {
	Total               uint64
	Endpoints, Accounts []Part
}

// A Part is what one name has had, or the least that it can have had.
type Part struct {
	Name  string
	Units uint64
}

// Larger orders parts by size, and then by name.
func Larger(a, b *Part) int {
	return cmp.Or(cmp.Compare(b.Units, a.Units), cmp.Compare(a.Name, b.Name))
}

// Sum adds up the windows of some Callers.
func Sum(now time.Duration, all ...Callers) (b Breakdown) {
	endpoints, accounts := map[string]uint64{}, map[string]uint64{}
	for _, c := range all {
		if c.ring == nil {
			continue
		}
		for _, s := range c.ring.live(now) {
			b.Total += s.total
			s.endpoints.addTo(endpoints)
			s.accounts.addTo(accounts)
		}
	}
	b.Endpoints, b.Accounts = largest(endpoints), largest(accounts)
	return b
}

func largest(sums map[string]uint64) (parts []Part) {
	for name, units := range sums {
		parts = top.Keep(parts, listed, Part{name, units}, Larger)
	}
	return parts
}

// leaders finds the names that have the most, by the Space-Saving method. It is exact up to
// eight names. Beyond that it keeps any name that has over an eighth of the total.
type leaders [8]struct {
	_    nocompare.Marker
	name string
	// Of units, inherited came with the place, from the names that held it before.
	units, inherited uint64
}

func (ls *leaders) add(name string, units uint64) {
	least := &ls[0]
	for i := range ls {
		l := &ls[i]
		if l.name == name {
			l.units += units
			return
		}
		if l.units < least.units {
			least = l
		}
	}
	least.name, least.inherited, least.units = name, least.units, least.units+units
}

func (ls *leaders) addTo(sums map[string]uint64) {
	for _, l := range ls {
		if l.units > l.inherited {
			sums[l.name] += l.units - l.inherited
		}
	}
}
