// Package gossip lets the instances of a fleet find each other without a server,
// using hashicorp/memberlist.
//
// A [Node] gives [sluice.Partition] both its Discover function and its Relay, so
// that the instances split their quotas, borrow from each other, and share cache
// invalidations and throttle pauses. A member that closes its node frees its share.
// One that only falls silent keeps it for [Config.Hold].
package gossip

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/sluice/sluice"
)

// A Node is this instance's membership of a fleet. It is safe for concurrent
// use, and several guards may share it if their names differ.
type Node struct {
	settings
	name      string // new for each Node, so that having left is final
	list      *memberlist.Memberlist
	roster    *roster
	joiner    joiner
	outbox    outbox
	datagrams *datagramQueue
	topics    topics

	cancel    context.CancelFunc // ends the joiner, and connections being made or used
	joining   sync.WaitGroup
	closeOnce sync.Once
}

var _ sluice.DirectRelay = (*Node)(nil)

// New listens on cfg.Bind and starts joining the fleet in the background. Seeds
// that do not answer are no error here; [Node.Discover] reports them.
func New(cfg Config) (*Node, error) {
	s, err := cfg.settings()
	if err != nil {
		return nil, err
	}
	n := &Node{settings: s, name: rand.Text(), roster: newRoster(s.config.Hold)}
	n.joiner.err = errors.New("gossip: not joined yet")
	n.outbox.send = n.send

	ctx, cancel := context.WithCancel(context.Background())
	n.cancel = cancel
	if err := n.listen(ctx); err != nil {
		cancel()
		return nil, fmt.Errorf("gossip: %w", err)
	}
	n.datagrams = newDatagramQueue(n.sendDatagram)
	n.joining.Go(func() { n.keepJoining(ctx) })
	return n, nil
}

func (n *Node) listen(ctx context.Context) error {
	c := memberlist.DefaultLANConfig()
	c.Name, c.Label = n.name, "sluice"
	c.Delegate, c.Events = delegate{n}, delegate{n}
	c.Logger = slog.NewLogLogger(n.config.Logger.Handler(), slog.LevelDebug)
	c.TCPTimeout = n.timeout()
	c.ProbeInterval = n.config.ProbeInterval
	c.ProbeTimeout = n.config.ProbeInterval / 2
	c.GossipInterval = n.config.ProbeInterval / 5
	c.PushPullInterval = n.config.ProbeInterval * 5

	var keys [][]byte
	for _, key := range n.config.ExtraKeys {
		keys = append(keys, bytes.Clone(key))
	}
	var err error
	if c.Keyring, err = memberlist.NewKeyring(keys, bytes.Clone(n.config.Key)); err != nil {
		return err
	}

	n.config.Key, n.config.ExtraKeys = nil, nil // or printing a Node would show them

	t, err := newTransport(ctx, n.bind, c.Logger)
	if err != nil {
		return err
	}
	if !n.advertise.IsValid() {
		n.advertise = netip.AddrPortFrom(n.bind.Addr(), uint16(t.GetAutoBindPort()))
	}
	c.Transport = t
	c.AdvertiseAddr, c.AdvertisePort = n.advertise.Addr().String(), int(n.advertise.Port())
	if n.list, err = memberlist.Create(c); err != nil {
		return errors.Join(err, t.Shutdown())
	}
	return nil
}

// timeout bounds each connection, and each step of Close.
func (s *settings) timeout() time.Duration { return max(2*s.config.ProbeInterval, time.Second) }

// Addr returns the address at which the others reach this node, as [Config.Seeds]
// and [Node.SendTo] take it.
func (n *Node) Addr() string { return n.advertise.String() }

// Discover returns the size of the fleet, silent members included, and this
// node's rank among the sorted addresses. It does not block.
//
// It returns an error until the node has met a member or is known to be the
// first, so that a newcomer that is cut off never takes the whole quota.
func (n *Node) Discover(context.Context) (sluice.Fleet, error) {
	if err := n.joiner.fault(); err != nil {
		return sluice.Fleet{}, err
	}
	return n.roster.fleet(n.advertise)
}

// Close sends the messages that wait, tells the others that this node's share
// is free, and stops listening. Close the guards first, so that they have stopped
// calling. Members that cannot be told keep the share aside for [Config.Hold].
func (n *Node) Close() error {
	var err error
	n.closeOnce.Do(func() {
		n.joiner.stop()
		n.topics.close()
		n.datagrams.close(n.timeout())
		n.outbox.add(n.peers(), note{Left: n.name})
		giveUp := time.AfterFunc(n.timeout(), n.cancel)
		n.outbox.close()
		giveUp.Stop()
		n.cancel()
		n.joining.Wait()
		if err := n.list.Leave(n.timeout()); err != nil {
			n.config.Logger.Debug("gossip: leaving was not broadcast", "err", err)
		}
		err = n.list.Shutdown()
		<-n.datagrams.drained // closing the socket has ended a write that was stuck
	})
	return err
}
