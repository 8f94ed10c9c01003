// Package fakenet carries messages between the instances of a simulated fleet. It is the
// network of sluicetest.Fleet, kept apart for the mechanisms, whose tests cannot import the root.
package fakenet

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// Weather is what a network does to messages. See sluicetest.Network.
type Weather struct {
	Latency, Jitter     time.Duration
	Lost, Doubled, Late float64
	LateBy              time.Duration
}

// A Network delivers each message to every port on its sender's side, but the sender.
// It is safe for concurrent use.
type Network struct {
	mu            sync.Mutex
	weather       Weather
	random        *rand.Rand
	subscriptions []*subscription
}

type subscription struct {
	port    *Port
	topic   string
	receive func([]byte)
}

// New returns a network whose chances follow the seed.
func New(w Weather, seed uint64) *Network {
	return &Network{weather: w, random: rand.New(rand.NewPCG(seed, 0))}
}

// SetWeather applies to the messages that are sent from now on.
func (n *Network) SetWeather(w Weather) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.weather = w
}

// A Port is one instance's end of the network, and a sluice.Relay.
type Port struct {
	network *Network
	side    int // guarded by network.mu
}

// Port returns a new one, on side 0.
func (n *Network) Port() *Port { return &Port{network: n} }

// Nowhere is the side on which a port reaches nobody.
const Nowhere = -1

// Move puts the port on a side of a split. Messages that are on their way still arrive.
func (p *Port) Move(side int) {
	p.network.mu.Lock()
	defer p.network.mu.Unlock()
	p.side = side
}

// Publish implements sluice.Relay. A message with no delay is received before it returns.
func (p *Port) Publish(topic string, message []byte) {
	n := p.network
	var atOnce []*subscription
	n.mu.Lock()
	for _, s := range n.subscriptions {
		if s.port == p || s.topic != topic || s.port.side != p.side || p.side == Nowhere {
			continue
		}
		for _, delay := range n.delaysLocked() {
			if delay == 0 {
				atOnce = append(atOnce, s)
			} else {
				time.AfterFunc(delay, func() { n.deliver(s, message) })
			}
		}
	}
	n.mu.Unlock()
	for _, s := range atOnce {
		n.deliver(s, message)
	}
}

// delaysLocked returns the delay of each copy of a message that gets through.
func (n *Network) delaysLocked() (delays []time.Duration) {
	w := n.weather
	if n.random.Float64() < w.Lost {
		return nil
	}
	copies := 1
	if n.random.Float64() < w.Doubled {
		copies++
	}
	for range copies {
		delay := w.Latency + time.Duration(n.random.Uint64N(uint64(w.Jitter)+1))
		if n.random.Float64() < w.Late {
			delay += time.Duration(n.random.Uint64N(uint64(w.LateBy) + 1))
		}
		delays = append(delays, delay)
	}
	return delays
}

func (n *Network) deliver(s *subscription, message []byte) {
	n.mu.Lock()
	subscribed := slices.Contains(n.subscriptions, s)
	n.mu.Unlock()
	if subscribed {
		s.receive(bytes.Clone(message))
	}
}

// Subscribe implements sluice.Relay.
func (p *Port) Subscribe(topic string, receive func([]byte)) (cancel func()) {
	n, s := p.network, &subscription{p, topic, receive}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.subscriptions = append(n.subscriptions, s)
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.subscriptions = slices.DeleteFunc(n.subscriptions, func(other *subscription) bool { return other == s })
	}
}
