// Package tally keeps recent spending in bounded memory. Nothing in it locks.
package tally

import (
	"github.com/sluice/sluice/internal/recent"
	"github.com/sluice/sluice/internal/top"
)

const tracked = 64

// Busiest finds the names that spend the most, by the Misra-Gries method: it is
// exact up to 64 names, and beyond that undercounts by at most 1/64 of the total.
type Busiest struct {
	usage []recent.Part
	index map[string]int
	last  int // most calls repeat the last name
}

// Add counts units for name.
func (b *Busiest) Add(name string, units uint64) {
	if b.last < len(b.usage) && b.usage[b.last].Name == name {
		b.usage[b.last].Units += units
		return
	}
	b.addOther(name, units)
}

func (b *Busiest) find(name string) (int, bool) {
	if len(b.usage) > 8 {
		i, ok := b.index[name]
		return i, ok
	}
	for i := range b.usage { // a few tests for equality beat a hash
		if b.usage[i].Name == name {
			return i, true
		}
	}
	return 0, false
}

func (b *Busiest) addOther(name string, units uint64) {
	if i, ok := b.find(name); ok {
		b.usage[i].Units += units
		b.last = i
		return
	}
	if len(b.usage) == tracked {
		least := units
		for _, u := range b.usage {
			least = min(least, u.Units)
		}
		b.reduce(func(n uint64) uint64 { return n - least })
		if units -= least; units == 0 {
			return
		}
	}
	if b.index == nil {
		b.index = map[string]int{}
	}
	b.last, b.index[name] = len(b.usage), len(b.usage)
	b.usage = append(b.usage, recent.Part{Name: name, Units: units})
}

// Age halves every count the given number of times.
func (b *Busiest) Age(halvings int64) { b.reduce(func(n uint64) uint64 { return n >> halvings }) }

func (b *Busiest) reduce(by func(uint64) uint64) {
	kept := b.usage[:0]
	for i, u := range b.usage {
		if u.Units = by(u.Units); u.Units == 0 {
			delete(b.index, u.Name)
			continue
		}
		if len(kept) != i {
			b.index[u.Name] = len(kept)
		}
		kept = append(kept, u)
	}
	b.usage = kept
}

// Len is the number of names tracked.
func (b *Busiest) Len() int { return len(b.usage) }

// Top returns the n busiest names other than "", busiest first.
func (b *Busiest) Top(n int) (busiest []recent.Part) {
	for _, u := range b.usage {
		if u.Name != "" {
			busiest = top.Keep(busiest, n, u, recent.Larger)
		}
	}
	return busiest
}
