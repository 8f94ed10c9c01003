package main

import (
	"crypto/rand"
	"fmt"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/contrib/gossip"
)

// A gossipFleet is what its members must agree on.
type gossipFleet struct {
	Addrs []string
	Key   []byte
	Poll  time.Duration
}

func newGossipFleet(addrs []string, poll time.Duration) gossipFleet {
	return gossipFleet{addrs, []byte(rand.Text()[:24]), poll}
}

// join starts the node and the guard of one member.
func (f gossipFleet) join(index int, limit sluice.Limit, borrow bool) (g *sluice.Guard, leave func()) {
	node := must(gossip.New(gossip.Config{Bind: f.Addrs[index], Key: f.Key, Seeds: f.Addrs, ProbeInterval: f.Poll}))
	g = must(sluice.New(sluice.Config{
		Limits:      []sluice.Limit{limit},
		Utilization: utilization,
		Partition:   sluice.Partition{Instances: fleetSize, Discover: node.Discover, Interval: f.Poll, Relay: node, Borrow: borrow},
	}))
	return g, func() {
		g.Close()
		node.Close()
	}
}

func awaitWholeFleet(g *sluice.Guard) error {
	for deadline := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		fleet := g.Stats().Fleet
		if fleet.Ready && fleet.Size == fleetSize {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("the fleet has not formed within %v: %+v", patience, fleet)
		}
	}
}
