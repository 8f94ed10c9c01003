package tally

import "maps"

// maxSorts bounds a Sorts, which could grow as limits are renamed.
const maxSorts = 4096

// A Sort is a kind of error, and the limit that caused it.
type Sort struct{ Reason, Limit string }

// Sorts counts errors. Past its bound, new sorts are counted by reason alone.
type Sorts struct{ counts map[Sort]uint64 }

// Add counts one.
func (s *Sorts) Add(sort Sort) {
	if s.counts == nil {
		s.counts = map[Sort]uint64{}
	}
	if len(s.counts) >= maxSorts && s.counts[sort] == 0 {
		sort.Limit = ""
	}
	s.counts[sort]++
}

// Counts returns a copy of the counts.
func (s *Sorts) Counts() map[Sort]uint64 { return maps.Clone(s.counts) }
