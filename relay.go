package sluice

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/admit"
)

// A Relay carries small messages to the other instances, as best it can. Module
// contrib/gossip provides one. Implementations must be safe for concurrent use.
type Relay interface {
	// Publish sends a message, of at most 8 KB, to the topic's subscribers on
	// the other instances. It must not block, and may keep the message.
	Publish(topic string, message []byte)
	// Subscribe calls receive for each message on the topic, until cancel is called.
	Subscribe(topic string, receive func(message []byte)) (cancel func())
}

// Relay returns [Partition.Relay], for adapters with messages of their own.
// Topics that begin with "sluice/" are taken.
func (g *Guard) Relay() Relay { return g.config.Partition.Relay }

const (
	maxMessage = 8 << 10
	pauseTopic = "pause"
)

// The number is the version of the messages' format.
func (g *Guard) topic(name string) string { return fmt.Sprintf("sluice/1/%q/%s", g.config.Name, name) }

func publish[M any](g *Guard, topic string, message M) {
	if g.Relay() == nil {
		return
	}
	g.fault(contain("Relay.Publish", func() error {
		encoded, err := json.Marshal(message)
		switch {
		case err != nil:
			return fmt.Errorf("relaying to %s: %w", topic, err)
		case len(encoded) > maxMessage:
			return fmt.Errorf("relaying to %s: the message has %d bytes; at most %d are allowed", topic, len(encoded), maxMessage)
		}
		g.Relay().Publish(g.topic(topic), encoded)
		return nil
	}))
}

func subscribe[M any](g *Guard, topic string, receive func(M)) (cancel func() error) {
	if g.Relay() == nil {
		return func() error { return nil }
	}
	unsubscribe := g.Relay().Subscribe(g.topic(topic), func(encoded []byte) {
		g.fault(contain("a relayed message", func() error {
			var message M
			if err := json.Unmarshal(encoded, &message); err != nil {
				return fmt.Errorf("a message relayed to %s: %w", topic, err)
			}
			receive(message)
			return nil
		}))
	})
	return func() error { return contain("the Relay's cancel", func() error { unsubscribe(); return nil }) }
}

type relayedPause struct {
	Scope     Scope         `json:"scope"`
	Key       string        `json:"key,omitempty"`
	Endpoint  string        `json:"endpoint,omitempty"`
	Account   string        `json:"account,omitempty"`
	For       time.Duration `json:"for"`
	Exhausted bool          `json:"exhausted,omitempty"`
}

func (g *Guard) pauseRelayed(p relayedPause) {
	longest := g.config.MaxPause
	if p.Exhausted {
		longest = longestExhausted
	}
	if p.Scope.valid() && p.For > 0 && max(len(p.Key), len(p.Endpoint), len(p.Account)) <= maxNameLen {
		g.limiter.Pause(admit.Scope(p.Scope), p.Key, p.Endpoint, p.Account, min(p.For, longest), p.Exhausted)
	}
}
