package peer

import (
	"slices"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/sluice/sluice/internal/durations"
)

const (
	// MaxPeers bounds a Roster. Past it, the peer that was heard longest ago is forgotten.
	MaxPeers = 1024
	// reorder is how many later messages may overtake one.
	reorder = 128
	// silentAfter is the number of questions in a row that a live peer may leave unanswered.
	silentAfter = 4

	firstHold = 20 * time.Millisecond
	// holdMargin is what a loan's use may be late by, in the borrower's timers.
	holdMargin = 10 * time.Millisecond
)

// A Peer is another instance.
type Peer struct {
	ID   ID
	Addr string

	gone       bool
	heardAt    time.Duration
	unanswered int
	seen       [reorder]uint64 // the latest Seq of each remainder
	trips      []time.Duration // the last few round trips
}

// Live reports whether the peer is worth a question.
func (p *Peer) Live() bool { return !p.gone && p.unanswered < silentAfter }

// Gone reports whether the peer has left or been forgotten.
func (p *Peer) Gone() bool { return p.gone }

// Missed records a question that was not answered in time.
func (p *Peer) Missed() { p.unanswered++ }

// Answered records the round trip of one that was, however late.
func (p *Peer) Answered(trip time.Duration) {
	p.trips = append(p.trips[max(0, len(p.trips)-6):], trip)
}

// Hold is how long a loan from the peer should last. A round trip uses up that much of it.
// It goes by the median, so that a few late answers change nothing.
func (p *Peer) Hold() time.Duration {
	if len(p.trips) == 0 {
		return firstHold
	}
	trips := slices.Clone(p.trips)
	durations.Sort(trips)
	return min(2*trips[(len(trips)-1)/2]+holdMargin, MaxHold)
}

// A Roster holds the peers that have been heard from.
type Roster struct{ peers *simplelru.LRU[uint64, *Peer] }

// NewRoster returns an empty roster.
func NewRoster() Roster {
	peers, _ := simplelru.NewLRU(MaxPeers, func(_ uint64, p *Peer) { p.gone = true }) // the size is valid
	return Roster{peers}
}

// Hear returns the sender of m, or nil if m has been heard before, or is so far behind that it
// may have been. Back says that the sender is live, and was not.
func (r Roster) Hear(now time.Duration, m *Message) (p *Peer, back bool) {
	p, known := r.peers.Get(uint64(m.From))
	if !known {
		p = &Peer{ID: m.From}
		r.peers.Add(uint64(p.ID), p)
	}
	seen := &p.seen[m.Seq%reorder]
	if m.Seq <= *seen {
		return nil, false
	}
	wasLive := known && p.Live()
	*seen, p.Addr, p.heardAt, p.unanswered, p.gone = m.Seq, m.Addr, now, 0, p.gone || m.Left
	return p, p.Live() && !wasLive
}

// Find returns a peer, or nil.
func (r Roster) Find(id ID) *Peer {
	p, _ := r.peers.Peek(uint64(id))
	return p
}

// Live returns the peers that are worth a question.
func (r Roster) Live() []*Peer {
	return slices.DeleteFunc(r.peers.Values(), func(p *Peer) bool { return !p.Live() })
}

// Present counts the peers that may have been running at some time since the given instant.
// One that has crashed is among them, as it cannot be told from one that is cut off.
func (r Roster) Present(since time.Duration) int {
	return len(slices.DeleteFunc(r.peers.Values(), func(p *Peer) bool { return p.gone && p.heardAt < since }))
}
