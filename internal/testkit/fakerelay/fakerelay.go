// Package fakerelay joins guards in one process, as a sluice.Relay joins instances.
package fakerelay

import (
	"maps"
	"slices"
	"sync"
)

// A Hub delivers each message at once to every port but its sender's. The zero
// Hub is ready, and it is safe for concurrent use.
type Hub struct {
	mu            sync.Mutex
	subscriptions map[*subscription]bool
	published     []string
}

type subscription struct {
	port    *Port
	topic   string
	receive func([]byte)
}

// Port returns a new instance's end of the hub.
func (h *Hub) Port() *Port { return &Port{hub: h} }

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
		if s.port != p && s.topic == topic {
			s.receive(message)
		}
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
