package line

import (
	"cmp"

	"github.com/sluice/sluice/internal/minheap"
)

// A rota makes the accounts of one priority take turns, by start-time fair queuing. A turn is an
// instant on a clock that only admissions move. An account books its turns one after another,
// each as long as its call's TurnCost, and never in the past, so idling earns it nothing.
//
// Only the first waiter of a lane has a turn, and keeps it while it waits, so a rank never
// changes under a claim. An account's lanes all book from the one account, so more of them earn it nothing.
type rota struct {
	accounts map[string]*account
	waiting  minheap.Heap[int64, *account] // those with waiters, by who is shed first
	// resting has the others whose last turn is not over, by its end. Forgetting that would let
	// one costly call at a time take everything.
	resting minheap.Heap[int64, *account]

	now int64 // the latest turn taken
	// opening is the turn of an account that begins to wait. It creeps on by the cheapest
	// call's cost in each round, or a stream of new accounts would stop the clock for the rest.
	opening, cheapest int64
}

// maxResting bounds the accounts that a rota remembers without waiters.
const maxResting = 10_000

// An account is the waiters of one name and priority.
type account struct {
	name    string
	newest  *Waiter
	waiters int64
	// Its turns are taken up to taken, and booked up to booked. Unused has those whose
	// waiters left, by turn: without them, calls that time out would starve the rest.
	taken, booked int64
	unused        minheap.Heap[int64, *booking]
	slot          minheap.Slot // in waiting or resting
}

type booking struct {
	cost int64
	slot minheap.Slot
}

// join returns the account of a new waiter, which the caller must link in and recount.
func (r *rota) join(name string) *account {
	a := r.accounts[name]
	if a == nil {
		if r.accounts == nil {
			r.accounts = map[string]*account{}
		}
		a = &account{name: name}
		r.accounts[name] = a
	}
	if a.waiters == 0 {
		r.resting.Remove(&a.slot)
		r.opening = later(r.opening, 1) // so that new accounts keep their order
		a.booked, a.unused = max(a.taken, r.opening), minheap.Heap[int64, *booking]{}
	}
	return a
}

// recount follows a change in a's list of waiters.
func (r *rota) recount(a *account, change int64) {
	if a.waiters += change; a.waiters > 0 {
		const arrivalBits = 36 // of equals, the one with the newest waiter is shed
		r.waiting.Put(&a.slot, a, -(a.waiters<<arrivalBits | a.newest.arrival&(1<<arrivalBits-1)))
		return
	}
	r.waiting.Remove(&a.slot)
	r.resting.Put(&a.slot, a, a.taken)
	for r.resting.Len() > 0 {
		first, ends := r.resting.Min()
		if ends > r.now && r.resting.Len() <= maxResting {
			break
		}
		r.resting.Remove(&first.slot)
		delete(r.accounts, first.name)
	}
}

// book gives a turn to a waiter that has come to the front of its lane.
func (r *rota) book(w *Waiter) {
	a := w.account
	for a.unused.Len() > 0 {
		b, turn := a.unused.Min()
		if a.unused.Remove(&b.slot); turn >= r.now {
			w.turn, a.booked = turn, later(a.booked, w.TurnCost-b.cost)
			return
		}
	}
	w.turn = max(a.booked, r.now)
	a.booked = later(w.turn, w.TurnCost)
}

// giveUp keeps the turn of a waiter that leaves unserved for the next of its account.
func (r *rota) giveUp(w *Waiter) {
	if w.turn >= r.now {
		b := &booking{cost: w.TurnCost}
		w.account.unused.Put(&b.slot, b, w.turn)
	}
}

// take records that w is admitted.
func (r *rota) take(w *Waiter) {
	a := w.account
	a.taken, r.now = later(max(a.taken, w.turn), w.TurnCost), max(r.now, w.turn)
	r.cheapest = min(cmp.Or(r.cheapest, w.TurnCost), w.TurnCost)
	r.opening = max(r.now, later(r.opening, r.cheapest/int64(r.waiting.Len())))
	w.turn = 0
}

// later adds to a turn, and stays ahead of the newcomers.
func later(turn, by int64) int64 { return min(turn+by, Newcomer-1) }
