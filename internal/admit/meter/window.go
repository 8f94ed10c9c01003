package meter

import (
	"sort"
	"time"
)

// A window is a log of charges, each of which counts until it expires. Expiries
// rise along the ring, and so do the running totals, so that the wait for any
// number of units is one search.
type window struct {
	ring           []charge // its length is a power of two
	head, used     int32
	expired, total int64 // the running totals of the last charge to expire, and of the last
}

type charge struct {
	expiry time.Duration
	total  int64 // units up to and including this charge
}

func (w *window) at(i int) *charge { return &w.ring[(int(w.head)+i)&(len(w.ring)-1)] }

// held is the number of units that still count.
func (w *window) held(now time.Duration) int64 {
	for w.used > 0 && w.at(0).expiry <= now {
		w.expired = w.at(0).total
		w.head = (w.head + 1) & int32(len(w.ring)-1)
		w.used--
	}
	return w.total - w.expired
}

// holds reports whether units more fit under most even if nothing has expired.
func (w *window) holds(units, most int64) bool { return w.total-w.expired <= most-units }

// roomAt is when units more will fit under most. They must not exceed it.
func (w *window) roomAt(now time.Duration, units, most int64) time.Duration {
	excess := w.held(now) - (most - units)
	if excess <= 0 {
		return now
	}
	i := sort.Search(int(w.used), func(i int) bool { return w.at(i).total-w.expired >= excess })
	return w.at(i).expiry
}

// freesWith is the first expiry of w by which it and other have freed that many units between
// them, or far beyond the Horizon. The other's expiries count as sooner by that much.
func (w *window) freesWith(other *window, sooner time.Duration, units int64) time.Duration {
	i := sort.Search(int(w.used), func(i int) bool {
		return w.at(i).total-w.expired+other.freedBy(w.at(i).expiry+sooner) >= units
	})
	if i == int(w.used) {
		return 3 * Horizon
	}
	return w.at(i).expiry
}

func (w *window) freedBy(at time.Duration) int64 {
	if i := sort.Search(int(w.used), func(i int) bool { return w.at(i).expiry > at }); i > 0 {
		return w.at(i-1).total - w.expired
	}
	return 0
}

// merged returns a log of the charges of both.
func (w *window) merged(other *window, now time.Duration) (both window) {
	for i, j := 0, 0; i < int(w.used) || j < int(other.used); {
		if j == int(other.used) || i < int(w.used) && w.at(i).expiry <= other.at(j).expiry {
			both.add(now, w.at(i).expiry, w.unitsAt(i))
			i++
		} else {
			both.add(now, other.at(j).expiry, other.unitsAt(j))
			j++
		}
	}
	return both
}

// emptyAt is when the last charge expires.
func (w *window) emptyAt(now time.Duration) time.Duration {
	if w.held(now) == 0 {
		return now
	}
	return w.at(int(w.used) - 1).expiry
}

// add logs a charge. One that would expire no later than the last joins that.
func (w *window) add(now, expiry time.Duration, units int64) {
	if w.used == 0 || w.at(int(w.used)-1).expiry < expiry {
		w.held(now) // drops what has expired, so that the ring need not grow for it
		w.push(expiry)
	}
	w.total += units
	w.at(int(w.used) - 1).total = w.total
}

func (w *window) push(expiry time.Duration) {
	if int(w.used) == len(w.ring) {
		grown := make([]charge, max(1, 2*len(w.ring)))
		for i := range int(w.used) {
			grown[i] = *w.at(i)
		}
		w.ring, w.head = grown, 0
	}
	w.used++
	*w.at(int(w.used) - 1) = charge{expiry: expiry}
}

// postpone moves every expiry, when the length of the window changes.
func (w *window) postpone(by time.Duration) {
	for i := range int(w.used) {
		w.at(i).expiry += by
	}
}

// amend adds units, which may be negative, to the charge that was logged with the
// given expiry. It takes away no more than that entry holds.
func (w *window) amend(expiry time.Duration, units int64) {
	i := sort.Search(int(w.used), func(i int) bool { return w.at(i).expiry >= expiry })
	if i == int(w.used) {
		return
	}
	units = max(units, -w.unitsAt(i))
	for w.total += units; i < int(w.used); i++ {
		w.at(i).total += units
	}
}

func (w *window) unitsAt(i int) int64 {
	if i == 0 {
		return w.at(0).total - w.expired
	}
	return w.at(i).total - w.at(i-1).total
}

// holdAtLeast makes the window hold that many units until expiry, by putting off
// its newest charges and adding what they fall short by.
func (w *window) holdAtLeast(now, expiry time.Duration, units int64) {
	older := w.held(now) - units
	var raised window
	if older < 0 {
		raised.add(now, expiry, -older)
	}
	for i := range int(w.used) {
		all := w.unitsAt(i)
		kept := min(all, max(older, 0))
		if older -= kept; kept > 0 {
			raised.add(now, w.at(i).expiry, kept)
		}
		if kept < all {
			raised.add(now, max(expiry, w.at(i).expiry), all-kept)
		}
	}
	*w = raised
}
