package gossip

import (
	"bytes"
	"net/netip"
	"slices"
	"sync"

	"github.com/sluice/sluice/internal/callback"
)

const maxMessage = 64 << 10

// Publish sends message to the topic's subscribers on every other member, once,
// over TCP. It does not block, and keeps message. A message is dropped if it is
// over 64 KB with its topic, or for a member that cannot be reached or already
// has 1 MB waiting.
func (n *Node) Publish(topic string, message []byte) { n.post(n.peers(), topic, message) }

// post puts a message in the outbox of each member.
func (n *Node) post(members []netip.AddrPort, topic string, message []byte) {
	if size := len(topic) + len(message); size > maxMessage {
		n.config.Logger.Warn("gossip: dropped a message that is too large", "bytes", size, "max", maxMessage)
		return
	}
	for _, to := range n.outbox.add(members, note{Topic: []byte(topic), Message: message}) {
		n.config.Logger.Warn("gossip: dropping messages for a member that is behind", "to", to)
	}
}

// peers includes the silent members, whose caches may still be answering.
func (n *Node) peers() []netip.AddrPort {
	return slices.DeleteFunc(slices.Clone(n.roster.holders()), func(a netip.AddrPort) bool { return a == n.advertise })
}

// Subscribe passes receive each message that another member sends on topic,
// until cancel or [Node.Close] is called. Calls to receive may overlap, and may
// come in any order. A panic in receive is logged. While 1,024 calls with
// datagrams from [Node.SendTo] have not returned, receive misses further ones.
func (n *Node) Subscribe(topic string, receive func(message []byte)) (cancel func()) {
	s := &subscription{topic, receive, make(chan struct{}, maxUnfinished)}
	n.topics.mu.Lock()
	defer n.topics.mu.Unlock()
	if !n.topics.closed {
		n.topics.all = append(n.topics.all, s)
	}
	return func() {
		n.topics.mu.Lock()
		defer n.topics.mu.Unlock()
		n.topics.all = slices.DeleteFunc(n.topics.all, func(other *subscription) bool { return other == s })
	}
}

func (n *Node) deliver(topic string, message []byte) {
	for _, s := range n.topics.subscribedTo(topic) {
		n.call(s, message)
	}
}

func (n *Node) call(s *subscription, message []byte) {
	// On a goroutine of its own, since a Goexit would end the one that reads the network.
	if err := <-callback.Start("a subscriber", func() error { s.receive(bytes.Clone(message)); return nil }); err != nil {
		n.config.Logger.Error("gossip: a subscriber panicked", "topic", s.topic, "panic", err)
	}
}

type subscription struct {
	topic      string
	receive    func([]byte)
	unfinished chan struct{} // holds one for each datagram that receive is handling
}

type topics struct {
	mu     sync.Mutex
	all    []*subscription
	closed bool
}

func (t *topics) subscribedTo(topic string) []*subscription {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(t.all), func(s *subscription) bool { return s.topic != topic })
}

func (t *topics) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.all, t.closed = nil, true
}
