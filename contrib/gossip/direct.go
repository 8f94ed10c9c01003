package gossip

import (
	"net/netip"
	"slices"
)

const (
	// maxDatagram bounds an encoded packet. With memberlist's label and encryption it
	// stays under 1,200 bytes, which needs no fragments even in IPv6's least MTU.
	maxDatagram = 1150
	// maxUnfinished bounds the datagrams that one subscriber has not returned from.
	maxUnfinished = 1024
)

// SendTo sends message at once to the topic's subscribers on the member whose
// [Node.Addr] is addr, or on every other member if addr is "". Any other addr is
// ignored. It does not block, and may keep message.
//
// Up to 800 bytes, the topic included, travel in one UDP datagram, which may be
// lost, doubled or overtaken. What does not fit in one travels as in [Node.Publish].
func (n *Node) SendTo(addr, topic string, message []byte) {
	members := n.recipients(addr)
	if len(members) == 0 {
		return
	}
	data := packet{Datagram: true, Notes: []note{{Topic: []byte(topic), Message: message}}}.encode()
	if len(data) > maxDatagram {
		n.post(members, topic, message)
	} else if full := n.datagrams.add(members, data); full {
		n.config.Logger.Debug("gossip: dropped a datagram, since the socket is behind", "topic", topic)
	}
}

func (n *Node) recipients(addr string) []netip.AddrPort {
	if addr == "" {
		return n.peers()
	}
	to := parseAddr(addr)
	if _, member := slices.BinarySearchFunc(n.roster.holders(), to, netip.AddrPort.Compare); !member || to == n.advertise {
		return nil
	}
	return []netip.AddrPort{to}
}

// deliverDatagram waits for no subscriber, because memberlist calls it on the one
// goroutine that also handles news of members.
func (n *Node) deliverDatagram(topic string, message []byte) {
	for _, s := range n.topics.subscribedTo(topic) {
		select {
		case s.unfinished <- struct{}{}:
			go func() {
				n.call(s, message)
				<-s.unfinished
			}()
		default:
			n.config.Logger.Debug("gossip: dropped a datagram for a subscriber that is behind", "topic", topic)
		}
	}
}
