package adapt

import "time"

// parkedAfter is how many times the usual latency makes a call a parked one.
const parkedAfter = 20

// parking counts the calls that have been in flight far longer than the rest, such as
// ones that hang. It marks those in flight, and sees how many are left a while later.
type parking struct {
	markedAt       time.Duration
	lastMarked     uint64 // its serial
	marked, parked int
}

func (p *parking) ended(serial, latest uint64, now time.Duration, inFlight int, longSeconds float64) {
	if serial <= p.lastMarked {
		p.marked--
	}
	if longSeconds > 0 && (now-p.markedAt).Seconds() >= longSeconds {
		p.parked, p.marked, p.markedAt, p.lastMarked = p.marked, inFlight-1, now, latest
	}
}
