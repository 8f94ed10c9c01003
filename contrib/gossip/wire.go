package gossip

import (
	"encoding/json"
	"net/netip"

	"github.com/hashicorp/memberlist"
)

const wireVersion = 1

// A packet is all that nodes add to memberlist's own protocol.
type packet struct {
	Version int                     `json:"v"`
	Roster  map[string]sharedRecord `json:"roster,omitempty"`
	Notes   []note                  `json:"notes,omitempty"`
	// Datagram marks a packet sent over UDP, since memberlist does not say how one
	// came. A node that does not know the field reads the packet all the same.
	Datagram bool `json:"datagram,omitempty"`
}

// A note is a published message, or the farewell of the member named by Left.
type note struct {
	Topic   []byte `json:"topic,omitempty"` // JSON would alter a string that is not UTF-8
	Message []byte `json:"message,omitempty"`
	Left    string `json:"left,omitempty"`
}

func (p packet) encode() []byte {
	p.Version = wireVersion
	data, _ := json.Marshal(p) // no field can fail
	return data
}

func (n *Node) send(to netip.AddrPort, notes []note) {
	if err := n.list.SendReliable(memberAt(to), packet{Notes: notes}.encode()); err != nil {
		n.config.Logger.Debug("gossip: messages were not delivered", "to", to, "count", len(notes), "err", err)
	}
}

func (n *Node) sendDatagram(to netip.AddrPort, data []byte) {
	if err := n.list.SendBestEffort(memberAt(to), data); err != nil {
		n.config.Logger.Debug("gossip: a datagram was not sent", "to", to, "err", err)
	}
}

func memberAt(addr netip.AddrPort) *memberlist.Node {
	return &memberlist.Node{Addr: addr.Addr().AsSlice(), Port: addr.Port()}
}

func (n *Node) receive(data []byte) {
	var p packet
	if err := json.Unmarshal(data, &p); err != nil || p.Version != wireVersion {
		n.config.Logger.Warn("gossip: ignored a packet of an unknown format", "version", p.Version, "err", err)
		return
	}
	if p.Roster != nil {
		n.roster.merge(p.Roster)
	}
	for _, note := range p.Notes {
		switch {
		case note.Left != "":
			n.roster.markLeft(note.Left)
		case p.Datagram:
			n.deliverDatagram(string(note.Topic), note.Message)
		default:
			n.deliver(string(note.Topic), note.Message)
		}
	}
}

// delegate keeps memberlist's callbacks out of Node's API.
type delegate struct{ *Node }

func (d delegate) NotifyJoin(m *memberlist.Node)        { d.roster.markAlive(m.Name, parseAddr(m.Address())) }
func (d delegate) NotifyLeave(m *memberlist.Node)       { d.roster.markSilent(m.Name) }
func (d delegate) NotifyMsg(data []byte)                { d.receive(data) }
func (d delegate) LocalState(bool) []byte               { return packet{Roster: d.roster.share()}.encode() }
func (d delegate) MergeRemoteState(data []byte, _ bool) { d.receive(data) }

func (delegate) NotifyUpdate(*memberlist.Node)   {}
func (delegate) NodeMeta(int) []byte             { return nil }
func (delegate) GetBroadcasts(int, int) [][]byte { return nil }
