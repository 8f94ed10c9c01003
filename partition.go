package sluice

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/admit/peer"
	"github.com/sluice/sluice/internal/callback"
	"github.com/sluice/sluice/internal/check"
)

// Partition says how many instances share the quotas. Each keeps to its own
// share, so they need not talk to each other on a call.
type Partition struct {
	// Instances is the size of the fleet or, with Discover, the least size that
	// shares are worked out for. Default 1.
	Instances int
	// Rank is this instance's number, from 1, or zero if unknown. Instances with
	// ranks share out remainders, stagger their calls, and take turns when a
	// share of a window or of a Bucket's burst is below one call. No two may have the same rank.
	Rank int

	// Discover, if set, reports the fleet, this instance included. When it fails,
	// hangs or reports nobody, the last count stands. Nothing is sent before its
	// first answer. Its context ends after Interval or a third of Settle,
	// whichever is longer.
	Discover func(context.Context) (Fleet, error)
	// Interval is the time between discoveries. Default 2 seconds, or a third of
	// Settle if that is less.
	Interval time.Duration
	// Settle is the longest that a change takes to reach every instance. One that
	// joins a fleet larger than Instances is silent for this long, and a share
	// grows only after this long plus the limit's window. Default 15 seconds, or
	// three Intervals if that is more.
	Settle time.Duration

	// Relay, if set, spreads cache invalidations and throttle pauses.
	Relay Relay
	// Borrow lets a busy instance use the quota that the others leave, and needs a
	// Relay. The lender pays first, so a message that is lost, late or doubled can only
	// waste quota. Daily and Monthly quotas are then held and given: an instance that
	// starts in mid-period has only what its peers give it, and one that closes hands
	// over what it has left.
	Borrow bool
}

// Fleet is an answer from discovery.
type Fleet struct {
	Size int
	// Rank is this instance's, from 1. Zero means [Partition.Rank].
	Rank int
}

const (
	maxFleet          = 1_000_000
	firstAnswerWithin = 250 * time.Millisecond
	// maxHung bounds the discoveries that ignore their contexts.
	maxHung = 4
)

func (p *Partition) complete(f *check.Fields) {
	check.OrDefault(f, "Partition.Settle", &p.Settle, max(15*time.Second, 3*min(p.Interval, meter.Horizon)))
	check.OrDefault(f, "Partition.Interval", &p.Interval, max(min(2*time.Second, p.Settle/3), 1))
	f.Require(p.Settle >= p.Interval || p.Settle < 0, "Partition.Settle is %v, which is less than one Partition.Interval", p.Settle)
	p.Settle = min(p.Settle, meter.Horizon)
	f.Require(!p.Borrow || p.Relay != nil, "Partition.Borrow is set, but there is no Partition.Relay to borrow over")
}

// timeout bounds one discovery.
func (p *Partition) timeout() time.Duration { return max(p.Interval, p.Settle/3) }

// Ready reports whether the guard may send. It is false before discovery has
// answered, while a joiner settles, and after Close.
func (g *Guard) Ready() bool { return g.limiter.Fleet().Ready }

func (g *Guard) startDiscovery() {
	if g.config.Partition.Discover == nil {
		return
	}
	answered := make(chan struct{})
	g.discovery.Go(func() { g.followFleet(answered) })
	timer := time.NewTimer(firstAnswerWithin)
	defer timer.Stop()
	select {
	case <-answered:
	case <-timer.C:
	}
}

func (g *Guard) followFleet(answered chan struct{}) {
	ticker := time.NewTicker(g.config.Partition.Interval)
	defer ticker.Stop()
	var known Fleet
	var ready bool
	for {
		g.limiter.Ask(g.config.Partition.timeout())
		fleet, err := g.discover()
		if g.life.Err() != nil {
			return
		}
		g.limiter.Report(int64(fleet.Size), int64(fleet.Rank))
		if answered != nil {
			close(answered)
			answered = nil
		}
		if err != nil {
			g.fault(fmt.Errorf("discovery: %w", err))
		}
		if fleet, now := cmp.Or(fleet, known), g.Ready(); fleet != known || now != ready {
			known, ready = fleet, now
			g.emitAside(context.Background(), Event{Kind: EventFleet, Fleet: fleet})
		}
		select {
		case <-ticker.C:
		case <-g.life.Done():
			return
		}
	}
}

// discover asks once, and returns the zero Fleet with any error.
func (g *Guard) discover() (Fleet, error) {
	if g.discovery.Abandoned() >= maxHung {
		return Fleet{}, errors.New("earlier calls of Discover have not returned")
	}
	p := &g.config.Partition
	ctx, cancel := context.WithTimeout(g.life, p.timeout())
	defer cancel()
	var fleet Fleet
	switch err := g.discovery.Do("Discover", func() (err error) { fleet, err = p.Discover(ctx); return err }, ctx.Done(), 0); {
	case ctx.Err() != nil:
		return Fleet{}, ctx.Err()
	case err != nil:
		return Fleet{}, err
	case fleet.Size < 1 || fleet.Rank < 0 || max(fleet.Size, fleet.Rank) > maxFleet:
		return Fleet{}, fmt.Errorf("got size %d and rank %d; the size must be from 1 to %d", fleet.Size, fleet.Rank, maxFleet)
	}
	return fleet, nil
}

// A Relay carries small messages to the other instances, as best it can. Module
// contrib/gossip provides one. Implementations must be safe for concurrent use.
type Relay interface {
	// Publish sends a message, of at most 8 KB, to the topic's subscribers on
	// the other instances. It must not block, and may keep the message.
	Publish(topic string, message []byte)
	// Subscribe calls receive for each message on the topic, until cancel is called.
	Subscribe(topic string, receive func(message []byte)) (cancel func())
}

// A DirectRelay is a [Relay] with a faster path, which [Partition.Borrow] uses.
type DirectRelay interface {
	Relay
	// Addr names this instance for SendTo, in at most 256 bytes of UTF-8.
	Addr() string
	// SendTo is Publish without batching, to the instance at addr, or to all if addr is
	// "". The addr comes from a message, so it must be ignored unless it is a member's.
	SendTo(addr, topic string, message []byte)
}

// Relay returns [Partition.Relay], for adapters with messages of their own.
// Topics that begin with "sluice/" are taken.
func (g *Guard) Relay() Relay { return g.config.Partition.Relay }

const (
	maxMessage = 8 << 10
	pauseTopic = "pause"
	quotaTopic = "quota"
)

// The number is the version of the messages' format.
func (g *Guard) topic(name string) string { return fmt.Sprintf("sluice/1/%q/%s", g.config.Name, name) }

// publish sends a message as JSON.
func (g *Guard) publish(topic string, message any) {
	if g.Relay() == nil {
		return
	}
	g.fault(callback.Contain("Relay.Publish", func() error {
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

// subscribe reports the errors of receive, which are those of decoding.
func (g *Guard) subscribe(topic string, receive func(message []byte) error) (cancel func() error) {
	if g.Relay() == nil {
		return func() error { return nil }
	}
	return g.listen(topic, func(message []byte) {
		g.fault(callback.Contain("a relayed message", func() error {
			if err := receive(message); err != nil {
				return fmt.Errorf("a message relayed to %s: %w", topic, err)
			}
			return nil
		}))
	})
}

func (g *Guard) listen(topic string, receive func([]byte)) (cancel func() error) {
	unsubscribe := g.Relay().Subscribe(g.topic(topic), receive)
	return func() error {
		err := callback.Await(callback.Start("the Relay's cancel", func() error { unsubscribe(); return nil }), callback.Grace)
		if errors.Is(err, callback.ErrSlow) {
			return fmt.Errorf("the Relay's cancel: %w", err)
		}
		return err
	}
}

// post returns what carries the messages of Borrow, or nil if that is off.
func (g *Guard) post() (*admit.Post, error) {
	if !g.config.Partition.Borrow {
		return nil, nil
	}
	post, topic := new(admit.Post), g.topic(quotaTopic)
	send := func(_ string, message []byte) { g.Relay().Publish(topic, message) }
	if direct, ok := g.Relay().(DirectRelay); ok {
		post.Addr, send = direct.Addr(), func(addr string, message []byte) { direct.SendTo(addr, topic, message) }
	}
	if len(post.Addr) > peer.MaxAddr || !utf8.ValidString(post.Addr) {
		return nil, fmt.Errorf("sluice: the Relay's Addr has %d bytes; it must be UTF-8 of at most %d", len(post.Addr), peer.MaxAddr)
	}
	post.Send = func(addr string, message []byte) {
		g.fault(g.aside("Relay.Publish", func() error { send(addr, message); return nil }))
	}
	return post, nil
}

func (g *Guard) startTrading() (stop func() error) {
	if !g.config.Partition.Borrow {
		return func() error { return nil }
	}
	return g.listen(quotaTopic, g.limiter.Receive)
}

type relayedPause struct {
	Scope       Scope         `json:"scope"`
	Key         string        `json:"key,omitempty"`
	Endpoint    string        `json:"endpoint,omitempty"`
	Account     string        `json:"account,omitempty"`
	For         time.Duration `json:"for"`
	Exhausted   bool          `json:"exhausted,omitempty"`
	Unavailable bool          `json:"unavailable,omitempty"`
}

// relayPause runs aside, since the call that was throttled may be a cache's.
func (g *Guard) relayPause(p relayedPause) {
	if g.Relay() != nil {
		g.fault(g.aside("Relay.Publish", func() error { g.publish(pauseTopic, p); return nil }))
	}
}

func (g *Guard) pauseRelayed(message []byte) error {
	var p relayedPause
	if err := json.Unmarshal(message, &p); err != nil {
		return err
	}
	longest := g.config.MaxPause
	if p.Exhausted {
		longest = longestExhausted
	}
	if p.Scope.valid() && p.For > 0 && max(len(p.Key), len(p.Endpoint), len(p.Account)) <= maxNameLen {
		g.limiter.Pause(admit.Scope(p.Scope), p.Key, p.Endpoint, p.Account, min(p.For, longest), p.Exhausted, p.Unavailable)
	}
	return nil
}
