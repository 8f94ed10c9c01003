// Package fakerelay joins guards in one process, as a sluice.Relay joins instances.
package fakerelay

import (
	"maps"
	"slices"
	"sync"
	"time"
)

// A Hub delivers each message to every port but its sender's. The zero Hub does so at
// once, and it is safe for concurrent use.
type Hub struct {
	// Delays, if set, returns the delay of each copy of a message that gets through.
	Delays func(from, to *Port) []time.Duration

	mu            sync.Mutex
	subscriptions map[*subscription]bool
	published     []string
	ports         int
}

type subscription struct {
	port    *Port
	topic   string
	receive func([]byte)
}

// Port returns a new instance's end of the hub.
func (h *Hub) Port() *Port {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ports++
	return &Port{Number: h.ports, hub: h}
}

// Published returns the messages sent so far, through any port.
func (h *Hub) Published() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.published)
}

// Subscriptions is the number that are not cancelled.
func (h *Hub) Subscriptions() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.subscriptions)
}

// A Port is a sluice.Relay.
type Port struct {
	// Number counts the hub's ports, from 1.
	Number int
	// Trouble, if set, runs first in Publish, Subscribe and each cancel.
	Trouble func()
	hub     *Hub
}

func (p *Port) enter() *Hub {
	if p.Trouble != nil {
		p.Trouble()
	}
	p.hub.mu.Lock()
	return p.hub
}

// Publish implements sluice.Relay.
func (p *Port) Publish(topic string, message []byte) {
	h := p.enter()
	h.published = append(h.published, string(message))
	subscriptions := maps.Clone(h.subscriptions)
	h.mu.Unlock()
	for s := range subscriptions {
		switch {
		case s.port == p || s.topic != topic:
		case h.Delays == nil:
			s.receive(message)
		default:
			for _, delay := range h.Delays(p, s.port) {
				time.AfterFunc(delay, func() { h.deliverLate(s, message) })
			}
		}
	}
}

func (h *Hub) deliverLate(s *subscription, message []byte) {
	h.mu.Lock()
	subscribed := h.subscriptions[s]
	h.mu.Unlock()
	if subscribed {
		s.receive(message)
	}
}

// Subscribe implements sluice.Relay.
func (p *Port) Subscribe(topic string, receive func([]byte)) (cancel func()) {
	h, s := p.enter(), &subscription{p, topic, receive}
	defer h.mu.Unlock()
	if h.subscriptions == nil {
		h.subscriptions = map[*subscription]bool{}
	}
	h.subscriptions[s] = true
	return func() {
		defer p.enter().mu.Unlock()
		delete(h.subscriptions, s)
	}
}
