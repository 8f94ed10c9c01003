package test

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/sluicetest"
)

// A hub is a fleet that notes what its instances say.
type hub struct {
	*sluicetest.Fleet
	subscriptions atomic.Int64 // those that are not cancelled

	mu        sync.Mutex
	ports     []*port
	published []string
}

func newHub(n sluicetest.Network) *hub {
	return &hub{Fleet: sluicetest.NewFleet(sluicetest.FleetConfig{Network: n, Seed: 1})}
}

// instantHub delivers each message before Publish returns.
func instantHub() *hub { return newHub(sluicetest.Network{}) }

func (h *hub) port() *port {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ports = append(h.ports, &port{Instance: h.Join(), hub: h})
	return h.ports[len(h.ports)-1]
}

// messages returns those sent so far, through any port.
func (h *hub) messages() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.published)
}

// keepSplitting parts every second port from the rest, again and again until ctx ends.
func (h *hub) keepSplitting(ctx context.Context, whole, apart time.Duration) {
	passes := func(d time.Duration) bool {
		select {
		case <-time.After(d):
			return true
		case <-ctx.Done():
			return false
		}
	}
	for passes(whole) {
		var half []*sluicetest.Instance
		h.mu.Lock()
		for pair := range slices.Chunk(h.ports, 2) {
			half = append(half, pair[0].Instance)
		}
		h.mu.Unlock()
		h.Split(half...)
		passes(apart)
		h.Heal()
	}
}

// A port is an instance of a hub.
type port struct {
	*sluicetest.Instance
	hub *hub
	// trouble, if set, runs first in Publish, Subscribe and each cancel.
	trouble func()
}

func (p *port) enter() {
	if p.trouble != nil {
		p.trouble()
	}
}

func (p *port) Publish(topic string, message []byte) {
	p.enter()
	p.hub.mu.Lock()
	p.hub.published = append(p.hub.published, string(message))
	p.hub.mu.Unlock()
	p.Instance.Publish(topic, message)
}

func (p *port) Subscribe(topic string, receive func([]byte)) func() {
	p.enter()
	p.hub.subscriptions.Add(1)
	cancel := p.Instance.Subscribe(topic, receive)
	return func() {
		p.enter()
		p.hub.subscriptions.Add(-1)
		cancel()
	}
}
