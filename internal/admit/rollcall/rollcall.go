// Package rollcall finds the units of a day or month that no instance has claimed, and has
// them claimed once. Nothing in it locks.
//
// Each instance keeps an upper bound on what is free. A starter's is the whole quota, and
// any peer's lower bound replaces it. So where every share has been claimed, one answer
// ends the matter. Silence proves nothing, and never gives anyone a unit.
//
// If the bound stays above zero and enough of the fleet has answered, the lowest ID names
// itself the taker. An instance backs the first taker that it hears of, and no other. The
// taker waits until enough back it, and then splits the free units among them and itself.
package rollcall

import (
	"time"

	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/admit/peer"
	"github.com/sluice/sluice/internal/doubling"
)

const (
	// listenFor is the least time given to peers that the fleet's size leaves out.
	listenFor = 250 * time.Millisecond
	firstGap  = 25 * time.Millisecond
	lonelyGap = 100 * time.Millisecond
)

// A Call is one instance's part in the roll call of one period.
type Call struct {
	self     peer.ID
	patience time.Duration

	quota, free int64
	heard       map[peer.ID]*word // at most peer.MaxPeers
	taker       peer.ID
	// awaiting says that the taker may owe this instance an award.
	awaiting bool
	award    int64 // the taker's, to each of its backers

	began, speakAt time.Duration // speakAt is Never between runs
	rounds         int
}

type word struct {
	at      time.Duration
	holds   int64
	backs   bool // this instance
	awarded bool
}

// New returns a call that is not running. Patience is how long a peer may take to be heard.
func New(self peer.ID, quota, free int64, patience time.Duration) *Call {
	return &Call{self: self, quota: quota, free: free, patience: max(patience, time.Second), heard: map[peer.ID]*word{}, speakAt: meter.Never}
}

// Start begins a run of rounds, unless one is under way.
func (c *Call) Start(now time.Duration) {
	if !c.Running() {
		c.began, c.speakAt, c.rounds = now, now, 0
	}
}

// Running reports whether a run is under way.
func (c *Call) Running() bool { return c.speakAt != meter.Never }

// Due is when Step must next be called.
func (c *Call) Due() time.Duration { return c.speakAt }

// Free is the most units that may be unclaimed.
func (c *Call) Free() int64 { return c.free }

// Decided reports whether the call can bring this instance nothing more.
func (c *Call) Decided() bool { return c.free == 0 && !c.awaiting }

// Taking reports whether peers count on this instance to split the free units, and it still may.
func (c *Call) Taking() bool { return c.taker == c.self && c.free > 0 && c.Running() }

// Fresh reports whether nobody is known to hold any of the period.
func (c *Call) Fresh() bool { return c.free == c.quota }

// Held says that some instance holds units of the period, though not how many.
func (c *Call) Held() {
	if c.Fresh() {
		c.free = 0
	}
}

// Rescale follows a change of the quota.
func (c *Call) Rescale(quota, free int64) { c.quota, c.free = quota, free }

// Word is what this instance says to a peer, or to all if that is zero.
func (c *Call) Word(to peer.ID) peer.Roll {
	roll := peer.Roll{Free: c.free, Taker: c.taker}
	if w := c.heard[to]; w != nil && w.awarded {
		roll.Award = c.award
	}
	return roll
}

// Hear takes a peer's word, which was said to this instance alone if direct, and returns
// the units that it awards.
func (c *Call) Hear(now time.Duration, from peer.ID, roll *peer.Roll, direct bool) (award int64) {
	c.free = min(c.free, roll.Free)
	if c.taker == 0 && c.free > 0 && roll.Taker != 0 && roll.Taker != c.self {
		c.taker, c.awaiting = roll.Taker, true
		c.Start(now)
	}
	if c.awaiting && direct && from == c.taker && roll.Free == 0 {
		c.awaiting, award = false, roll.Award
	}
	w := c.heard[from]
	if c.free > 0 && (w == nil || !c.recent(now, w)) {
		c.Start(now) // with this peer there may be enough
	}
	if w == nil {
		if len(c.heard) == peer.MaxPeers {
			c.free = 0
			return award
		}
		w = new(word)
		c.heard[from] = w
	}
	w.at, w.holds, w.backs = now, max(w.holds, roll.Holds), w.backs || roll.Taker == c.self
	return award
}

// Left says that a peer has closed.
func (c *Call) Left(id peer.ID) {
	if w := c.heard[id]; w != nil {
		w.at = -meter.Horizon
	}
}

func (c *Call) recent(now time.Duration, w *word) bool { return now-w.at < c.patience/3 }

// A Move is what a Step asks of its caller.
type Move struct {
	// Speak says to send Word(0) to all, who answer.
	Speak bool
	// Taken is this instance's part of the free units. Each of Backers is to be sent its Word.
	Taken   int64
	Backers []peer.ID
}

// Step follows each Hear, and the time that is due. Holds is what this instance holds of
// every subject, and fleet the number of shares, or zero if that is not yet known.
func (c *Call) Step(now time.Duration, fleet int, holds int64) (move Move) {
	if !c.Running() {
		return move
	}
	present, lowest, unheld := 1, true, c.quota-holds
	var backers []peer.ID
	for id, w := range c.heard {
		if unheld = max(0, unheld-w.holds); !c.recent(now, w) {
			continue
		}
		if present, lowest = present+1, lowest && c.self < id; w.backs {
			backers = append(backers, id)
		}
	}
	c.free = min(c.free, unheld) // peers that never met each think the other's share free
	if c.free > 0 && c.taker == 0 && lowest && c.enough(now, present, fleet) {
		c.taker, c.speakAt, c.rounds = c.self, now, 0
	}
	if c.free > 0 && c.taker == c.self && c.enough(now, len(backers)+1, fleet) {
		move = c.take(backers)
	}
	switch age := now - c.began; {
	case c.Decided() && fleet > 0 && present >= fleet, age >= c.patience+c.patience/4:
		c.speakAt = meter.Never
	case now >= c.speakAt:
		c.rounds++
		longest := c.patience / 15
		if c.Fresh() && present == 1 { // those who know better may soon be replaced too
			longest = min(longest, lonelyGap)
		}
		move.Speak, c.speakAt = true, now+doubling.Delay(c.rounds, firstGap, longest)
		if age < listenFor {
			c.speakAt = min(c.speakAt, c.began+listenFor)
		}
	}
	return move
}

// enough reports whether the word of that many instances settles what is free. A majority
// does only for a fleet that starts afresh, which would otherwise be left with nothing.
func (c *Call) enough(now time.Duration, instances, fleet int) bool {
	switch age := now - c.began; {
	case fleet == 0, age < listenFor:
		return false
	case age >= c.patience && c.Fresh():
		return 2*instances > fleet
	}
	return instances >= fleet
}

func (c *Call) take(backers []peer.ID) Move {
	c.award = c.free / int64(len(backers)+1)
	for _, id := range backers {
		c.heard[id].awarded = true
	}
	taken := c.free - c.award*int64(len(backers))
	c.free = 0
	return Move{Taken: taken, Backers: backers}
}
