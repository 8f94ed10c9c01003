package queue

import (
	"cmp"
	"encoding/binary"
	"math"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/minheap"
)

// maxLanes bounds the lanes of one priority. The jobs of further lanes wait among the
// delayed ones, which take no memory. As many again are kept for accounts that have less
// than an even share, so that one with many endpoints locks no other out.
const maxLanes = 30_000

// turns is the accounts of one priority, and whose turn it is among them.
//
// It is start-time fair queuing. Each account has a tag, the least tag goes first, and a
// job adds its cost to its account's. The clock is the tag at which the latest job began.
// No job begins before the clock, so an account saves nothing up while it is idle or held.
// Unless the guard is Fair, jobs cost nothing, and only an account that has stepped back has a tag.
type turns struct {
	accounts map[string]*account
	idle     minheap.Heap[float64, *account] // those with no lane, by tag; at most maxLanes
	lanes    int
	clock    float64
	// cheapest is about the least that a job has cost of late. A new account starts that far
	// past the clock, or else a stream of them would stop the clock and starve the rest.
	cheapest float64
	// furthest is the charge that reaches furthest past the clock. If its call has become much
	// cheaper, limits or weights have changed, and the tags are in a currency that is no more.
	furthest booking
}

type booking struct {
	call      sluice.Call
	cost, end float64
}

// cheapestDrift is how fast turns.cheapest forgets, for each job.
const cheapestDrift = 1.01

type account struct {
	name      string
	tag       float64
	lanes     int
	firstLane *node // of a list, so that a pause finds them without a search
	inIdle    minheap.Slot
}

func (a *account) link(n *node) {
	if n.next = a.firstLane; n.next != nil {
		n.next.prev = n
	}
	a.firstLane = n
}

func (a *account) unlink(n *node) {
	if n.prev == nil {
		a.firstLane = n.next
	} else {
		n.prev.next = n.next
	}
	if n.next != nil {
		n.next.prev = n.prev
	}
	n.prev, n.next = nil, nil
}

func (a *account) rank(position string) string { return rankOf(a.tag, position) }

// rankOf orders jobs by tag, and then by position.
func rankOf(tag float64, position string) string {
	if tag == 0 {
		return position
	}
	prefix := [9]byte{0xff} // after every bare position
	binary.BigEndian.PutUint64(prefix[1:], math.Float64bits(tag))
	return string(prefix[:]) + position
}

// hasRoom reports whether the account may have another lane.
func (t *turns) hasRoom(name string) bool {
	if a := t.accounts[name]; a != nil {
		return t.hasRoomFor(a.lanes)
	}
	return t.hasRoomFor(0)
}

// hasRoomFor is hasRoom for an account that has so many lanes.
func (t *turns) hasRoomFor(own int) bool {
	busy := len(t.accounts) - t.idle.Len()
	return t.lanes < maxLanes || t.lanes < 2*maxLanes && own < maxLanes/(busy+1)
}

func (t *turns) account(name string) *account {
	a := t.accounts[name]
	if a == nil {
		if t.accounts == nil {
			t.accounts = map[string]*account{}
		}
		a = &account{name: name, tag: t.clock + t.cheapest}
		t.accounts[name] = a
	}
	return a
}

func (t *turns) addLane(name string) *account {
	a := t.account(name)
	t.idle.Remove(&a.inIdle)
	a.lanes++
	t.lanes++
	return a
}

// removeLane leaves the account its tag, for the lane is often back at once.
func (t *turns) removeLane(a *account) {
	t.lanes--
	if a.lanes--; a.lanes == 0 {
		t.forgetIdle(0)
		t.idle.Put(&a.inIdle, a, a.tag)
	}
}

// charge counts a job that the guard has admitted, or that waits in its line.
func (t *turns) charge(call sluice.Call, cost float64, earned standing) {
	if cost == 0 || t.lanes == 0 { // nobody is owed a turn
		t.restart()
		return
	}
	a := t.account(call.Account)
	start := max(t.clock, a.tag)
	if earned.kept { // it went early, which the account still owes
		t.clock = max(t.clock, min(earned.tag, start))
	} else {
		t.clock = start
	}
	t.cheapest = min(cost, cmp.Or(t.cheapest*cheapestDrift, cost))
	a.tag = max(start+cost, math.Nextafter(start, math.Inf(1)))
	if a.tag >= t.furthest.end {
		t.furthest = booking{call, cost, a.tag}
	}
	if a.lanes == 0 {
		t.idle.Put(&a.inIdle, a, a.tag)
	}
	t.forgetIdle(t.clock + t.cheapest)
}

// restart forgets all but the tags of the accounts that have lanes.
func (t *turns) restart() {
	t.forgetIdle(math.Inf(1))
	t.clock, t.cheapest, t.furthest = 0, 0, booking{}
}

// forgetIdle drops the idle accounts whose tags are below the given one, and makes room for one more.
func (t *turns) forgetIdle(below float64) {
	for t.idle.Len() > 0 {
		a, tag := t.idle.Min()
		if tag >= below && t.idle.Len() < maxLanes {
			return
		}
		t.idle.Remove(&a.inIdle)
		delete(t.accounts, a.name)
	}
}
