package fakerelay

import (
	"math/rand/v2"
	"sync"
	"time"
)

// Weather is what a network does to messages. Its fractions are from 0 to 1.
type Weather struct {
	// A message takes from Fastest to Slowest.
	Fastest, Slowest time.Duration
	Lost, Doubled    float64
	// Late messages take up to Latest more.
	Late   float64
	Latest time.Duration
	// For the last SplitFor of every SplitEvery, ports of odd and even numbers cannot reach each other.
	SplitFor, SplitEvery time.Duration
}

// Calm is a local network.
var Calm = Weather{Fastest: time.Millisecond, Slowest: 3 * time.Millisecond}

// A Network is a Hub in some weather, which can change.
type Network struct {
	Hub

	mu      sync.Mutex
	weather Weather
	random  *rand.Rand
	began   time.Time
	cut     map[*Port]bool
}

// NewNetwork returns a network whose chances follow the seed.
func NewNetwork(w Weather, seed uint64) *Network {
	n := &Network{weather: w, random: rand.New(rand.NewPCG(seed, 0)), began: time.Now(), cut: map[*Port]bool{}}
	n.Delays = n.delays
	return n
}

// SetWeather applies to the messages that are sent from now on.
func (n *Network) SetWeather(w Weather) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.weather = w
}

// Cut loses, or stops losing, all that is sent to or from a port.
func (n *Network) Cut(p *Port, cut bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.cut[p] = cut
}

func (n *Network) delays(from, to *Port) (delays []time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	w := n.weather
	split := w.SplitEvery > 0 && time.Since(n.began)%w.SplitEvery >= w.SplitEvery-w.SplitFor
	if n.cut[from] || n.cut[to] || split && from.Number%2 != to.Number%2 || n.random.Float64() < w.Lost {
		return nil
	}
	copies := 1
	if n.random.Float64() < w.Doubled {
		copies++
	}
	for range copies {
		delay := w.Fastest + time.Duration(n.random.Int64N(int64(w.Slowest-w.Fastest)+1))
		if n.random.Float64() < w.Late {
			delay += time.Duration(n.random.Int64N(int64(w.Latest) + 1))
		}
		delays = append(delays, delay)
	}
	return delays
}
