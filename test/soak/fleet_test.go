package soak

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

const minNodes, usualNodes, maxNodes = 2, 3, 4

func (w *world) startFleet() {
	for slot := range usualNodes {
		w.roster.add(slot)
	}
	for slot := range usualNodes {
		w.nodes[slot] = startNode(w, slot)
	}
}

func (w *world) join(slot int) {
	w.roster.add(slot)
	w.nodes[slot] = startNode(w, slot)
	w.tally.add("join")
}

func (w *world) leave(slot int) {
	w.nodes[slot].stop()
	w.nodes[slot].instance.Leave()
	w.nodes[slot] = nil
	w.roster.remove(slot)
	w.tally.add("leave")
}

// churn starts or stops one node. The first never stops, so that whatever a
// guard leaks adds up.
func (w *world) churn() {
	size := w.roster.size()
	grow := size == minNodes || size < maxNodes && w.oneIn(2)
	for {
		switch slot := 1 + w.dice.IntN(maxNodes-1); {
		case grow && w.nodes[slot] == nil:
			w.join(slot)
			return
		case !grow && w.nodes[slot] != nil:
			w.leave(slot)
			return
		}
	}
}

func (w *world) stopAll() {
	for _, n := range w.nodes {
		if n != nil {
			n.stop()
		}
	}
}

// discover fails now and then, but never twice running: a node blind for all of
// Settle is outside the promise.
func (w *world) discover(slot int) func(context.Context) (sluice.Fleet, error) {
	var justFailed atomic.Bool
	return func(ctx context.Context) (sluice.Fleet, error) {
		if justFailed.Swap(false) || !w.fault("discovery fault", 10) {
			return w.roster.fleet(slot), nil
		}
		justFailed.Store(true)
		switch w.dice.IntN(3) {
		case 0:
			panic(injectedPanic)
		case 1:
			<-ctx.Done()
		}
		return sluice.Fleet{}, errors.New("injected failure")
	}
}

// A roster ranks the members by slot, so that a joiner can displace those that were there first.
type roster struct {
	mu    sync.Mutex
	slots []int
}

func (r *roster) add(slot int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.slots = append(r.slots, slot)
	slices.Sort(r.slots)
}

func (r *roster) remove(slot int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.slots = slices.DeleteFunc(r.slots, func(s int) bool { return s == slot })
}

func (r *roster) fleet(slot int) sluice.Fleet {
	r.mu.Lock()
	defer r.mu.Unlock()
	return sluice.Fleet{Size: len(r.slots), Rank: slices.Index(r.slots, slot) + 1}
}

func (r *roster) size() int { return r.fleet(0).Size }

// relay is one node's end of the network. A subscription that is never
// cancelled shows up as a leaked goroutine.
type relay struct {
	*sluicetest.Instance
	w *world
}

func (r relay) Subscribe(topic string, receive func([]byte)) (cancel func()) {
	inbox, done := make(chan []byte, 16), make(chan struct{})
	go func() {
		for {
			select {
			case message := <-inbox:
				receive(message)
				r.w.tally.add("relayed")
			case <-done:
				return
			}
		}
	}()
	unsubscribe := r.Instance.Subscribe(topic, func(message []byte) {
		select {
		case inbox <- message:
		default:
		}
	})
	return sync.OnceFunc(func() { unsubscribe(); close(done) })
}
