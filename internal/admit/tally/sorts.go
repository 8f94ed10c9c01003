package tally

import (
	"time"

	"github.com/sluice/sluice/internal/recent"
)

// maxSorts bounds a Sorts, which could grow as limits are renamed.
const maxSorts = 4096

// A Sort is a kind of error, and the limit that caused it.
type Sort struct{ Reason, Limit string }

// Sorts counts errors. Past its bound, new sorts are counted by reason alone.
type Sorts struct{ counts map[Sort]*recent.Count }

// Of returns the count of a sort.
func (s *Sorts) Of(sort Sort) *recent.Count {
	if count := s.counts[sort]; count != nil {
		return count
	}
	if s.counts == nil {
		s.counts = map[Sort]*recent.Count{}
	}
	if len(s.counts) >= maxSorts && sort.Limit != "" {
		return s.Of(Sort{Reason: sort.Reason})
	}
	s.counts[sort] = new(recent.Count)
	return s.counts[sort]
}

// Counts returns the totals, and the recent counts that are not zero.
func (s *Sorts) Counts(now time.Duration) (totals, lately map[Sort]uint64) {
	totals, lately = map[Sort]uint64{}, map[Sort]uint64{}
	for sort, count := range s.counts {
		totals[sort] = count.Total
		if n := count.Sum(now); n > 0 {
			lately[sort] = n
		}
	}
	return totals, lately
}
