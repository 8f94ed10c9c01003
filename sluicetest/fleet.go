package sluicetest

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/testkit/fakenet"
)

// FleetConfig configures a [Fleet]. With the zero FleetConfig, every message and every change is known at once.
type FleetConfig struct {
	Network Network
	// Lag is how long discovery takes to learn of a join, a leave or a split.
	Lag time.Duration
	// Seed fixes the sequence of the network's chances.
	Seed uint64
}

// A Network says what becomes of a fleet's messages. The zero Network delivers each before Publish returns.
type Network struct {
	// A message takes Latency, and a random time of up to Jitter.
	Latency, Jitter time.Duration
	// These are the chances, from 0 to 1, that a message is lost, arrives twice or is late.
	Lost, Doubled, Late float64
	// LateBy is the longest that a late message is held up for.
	LateBy time.Duration
}

func (n Network) check(f *check.Fields) {
	f.Require(min(n.Latency, n.Jitter, n.LateBy) >= 0, "Network.Latency, Jitter and LateBy are %v, %v and %v; none may be negative", n.Latency, n.Jitter, n.LateBy)
	f.Require(min(n.Lost, n.Doubled, n.Late) >= 0 && max(n.Lost, n.Doubled, n.Late) <= 1,
		"Network.Lost, Doubled and Late are %v, %v and %v; each must be from 0 to 1", n.Lost, n.Doubled, n.Late)
	f.Require(n.Late == 0 || n.LateBy != 0, "Network.Late is set, but LateBy is not")
}

// A Fleet joins guards in one process as discovery and a relay join instances. It keeps a
// message only while that is on its way, and a past membership only for [FleetConfig.Lag].
type Fleet struct {
	lag     time.Duration
	network *fakenet.Network

	mu     sync.Mutex
	splits int
	// history begins with the roster that discovery reports, and ends with the true one.
	history []roster
}

// A roster lists the instances, oldest first. It never changes.
type roster struct {
	since   time.Time
	members []member
}

type member struct {
	*Instance
	side int
}

// NewFleet returns a fleet with no instances. It panics if cfg is not valid.
func NewFleet(cfg FleetConfig) *Fleet {
	var bad check.Fields
	cfg.Network.check(&bad)
	check.OrDefault(&bad, "Lag", &cfg.Lag, 0)
	panicIfBad(bad)
	return &Fleet{lag: cfg.Lag, network: fakenet.New(fakenet.Weather(cfg.Network), cfg.Seed), history: make([]roster, 1)}
}

// SetNetwork applies to the messages that are sent from now on. It panics if n is not valid.
func (f *Fleet) SetNetwork(n Network) {
	var bad check.Fields
	n.check(&bad)
	panicIfBad(bad)
	f.network.SetWeather(fakenet.Weather(n))
}

// Join adds an instance. During a split, it is with those that were not split off.
func (f *Fleet) Join() *Instance {
	in := &Instance{fleet: f, port: f.network.Port()}
	f.change(func(members []member) []member { return append(members, member{in, 0}) })
	return in
}

// Split cuts the given instances off from all the others, until [Fleet.Heal].
// They still hear and discover each other.
func (f *Fleet) Split(apart ...*Instance) {
	if slices.ContainsFunc(apart, func(in *Instance) bool { return in == nil || in.fleet != f }) {
		panic("sluicetest: Split was given an instance that is not of this fleet")
	}
	f.change(func(members []member) []member {
		f.splits++
		for i, m := range members {
			if slices.Contains(apart, m.Instance) {
				members[i].side = f.splits
			}
		}
		return members
	})
}

// Heal ends every split.
func (f *Fleet) Heal() {
	f.change(func(members []member) []member {
		for i := range members {
			members[i].side = 0
		}
		return members
	})
}

// change runs edit under the lock, on a copy of the members.
func (f *Fleet) change(edit func([]member) []member) {
	f.mu.Lock()
	defer f.mu.Unlock()
	members := edit(slices.Clone(f.history[len(f.history)-1].members))
	for _, m := range members {
		m.port.Move(m.side)
	}
	f.history = append(f.history, roster{time.Now(), members})
	f.ageLocked()
}

func (f *Fleet) ageLocked() {
	for len(f.history) > 1 && time.Since(f.history[1].since) >= f.lag {
		f.history = f.history[1:]
	}
}

// An Instance is one member of a [Fleet]. It is the [sluice.Partition.Relay] of that
// member's guards, and its Discover method is their [sluice.Partition.Discover].
type Instance struct {
	fleet *Fleet
	port  *fakenet.Port
	left  bool // guarded by fleet.mu
}

// Discover counts the instances on this one's side of any split, as they were [FleetConfig.Lag] ago, and
// ranks them in the order that they joined. One that is not listed yet counts itself, and has no rank.
// Discover fails once the instance has left.
func (in *Instance) Discover(context.Context) (sluice.Fleet, error) {
	f := in.fleet
	f.mu.Lock()
	defer f.mu.Unlock()
	if in.left {
		return sluice.Fleet{}, errors.New("sluicetest: the instance has left the fleet")
	}
	f.ageLocked()
	members, side := f.history[0].members, 0
	if i := slices.IndexFunc(members, in.is); i >= 0 {
		side = members[i].side
	}
	members = slices.DeleteFunc(slices.Clone(members), func(m member) bool { return m.side != side })
	found := sluice.Fleet{Size: len(members), Rank: slices.IndexFunc(members, in.is) + 1}
	if found.Rank == 0 {
		found.Size++
	}
	return found, nil
}

func (in *Instance) is(m member) bool { return m.Instance == in }

// Leave takes the instance out of the fleet for good: nothing more is sent to it or from it.
// Close its guard first for an orderly exit, or afterwards for a crash.
func (in *Instance) Leave() {
	in.fleet.change(func(members []member) []member {
		in.left = true
		in.port.Move(fakenet.Nowhere)
		return slices.DeleteFunc(members, in.is)
	})
}

// Publish implements [sluice.Relay].
func (in *Instance) Publish(topic string, message []byte) { in.port.Publish(topic, message) }

// Subscribe implements [sluice.Relay].
func (in *Instance) Subscribe(topic string, receive func(message []byte)) (cancel func()) {
	return in.port.Subscribe(topic, receive)
}
