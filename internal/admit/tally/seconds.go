package tally

import (
	"math"
	"time"
)

const secondsKept = 60

// Seconds counts units in each of the last 60 seconds, and in all.
type Seconds struct {
	Total   uint64
	ends    time.Duration // the end of the current second
	atStart uint64        // Total when it began
	past    [secondsKept]int32
}

// Add counts units at now.
func (s *Seconds) Add(now time.Duration, units uint64) {
	if now >= s.ends {
		s.advance(now)
	}
	s.Total += units
}

func (s *Seconds) advance(now time.Duration) {
	current, next := int64(s.ends/time.Second)-1, int64(now/time.Second)
	for i := max(current, next-secondsKept, 0); i < next; i++ {
		s.past[i%secondsKept] = 0
		if i == current {
			s.past[i%secondsKept] = int32(min(s.Total-s.atStart, math.MaxInt32))
		}
	}
	s.ends, s.atStart = time.Duration(next+1)*time.Second, s.Total
}

// Recent returns the counts of the last 60 whole seconds, oldest first.
func (s *Seconds) Recent(now time.Duration) []int {
	s.Add(now, 0)
	recent := make([]int, secondsKept)
	for i := range recent {
		recent[i] = int(s.past[(int64(now/time.Second)+int64(i))%secondsKept])
	}
	return recent
}
