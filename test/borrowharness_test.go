package test

import (
	"context"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

var (
	calm = sluicetest.Network{Latency: ms, Jitter: 2 * ms}
	// stormy is a network in trouble. A sharingFleet on it is also split in two for the last 3 s of every 11.
	stormy = sluicetest.Network{Latency: ms, Jitter: 2 * ms, Lost: 0.2, Doubled: 0.3, Late: 0.1, LateBy: 2 * time.Second}
)

// A sharingFleet is instances that borrow from each other, and their provider.
type sharingFleet struct {
	t        *testing.T
	config   sluice.Config
	network  *hub
	provider *sluicetest.Provider
	guards   []*sluice.Guard
	random   *rand.Rand
}

// newSharingFleet starts no instance. The provider enforces the limits of the config.
func newSharingFleet(t *testing.T, size int, weather sluicetest.Network, config sluice.Config) *sharingFleet {
	config.Utilization, config.Retry.Attempts = 0.95, 1
	config.Partition.Instances, config.Partition.Borrow = size, true
	f := &sharingFleet{
		t: t, config: config, network: newHub(weather), random: rand.New(rand.NewPCG(1, 2)),
		provider: sluicetest.NewProvider(sluicetest.ProviderConfig{Limits: config.Limits, Keys: config.Keys}),
	}
	if weather == stormy {
		go f.network.keepSplitting(t.Context(), 8*time.Second, 3*time.Second)
	}
	return f
}

// start adds an instance, whose config may first be changed.
func (f *sharingFleet) start(changes ...func(*sluice.Config)) *sluice.Guard {
	config := f.config
	config.Partition.Relay = f.network.port()
	for _, change := range changes {
		change(&config)
	}
	g := newGuard(f.t, config)
	f.guards = append(f.guards, g)
	return g
}

// startAll starts the whole fleet, and waits until it is old enough to lend.
func (f *sharingFleet) startAll(changes ...func(*sluice.Config)) *sharingFleet {
	for len(f.guards) < f.config.Partition.Instances {
		f.start(changes...)
	}
	wait := 2 * time.Second
	for _, l := range f.config.Limits {
		wait = max(wait, 2*l.Per)
	}
	time.Sleep(wait)
	return f
}

func discovering(size func() int) func(*sluice.Config) {
	return func(c *sluice.Config) {
		c.Partition.Discover = func(context.Context) (sluice.Fleet, error) { return sluice.Fleet{Size: size()}, nil }
	}
}

func portOf(g *sluice.Guard) *port { return g.Relay().(*port) }

// offer makes calls at random instants for that long, and returns the units served each second.
func (f *sharingFleet) offer(perSecond float64, span time.Duration, next func(elapsed time.Duration) (int, sluice.Call)) float64 {
	var calls sync.WaitGroup
	defer calls.Wait()
	began, before := time.Now(), f.provider.Stats().Cost
	for time.Since(began) < span {
		i, call := next(time.Since(began))
		calls.Go(func() { _ = send(context.Background(), f.guards[i], f.provider, call) })
		time.Sleep(time.Duration(f.random.ExpFloat64() / perSecond * float64(time.Second)))
	}
	return float64(f.provider.Stats().Cost-before) / time.Since(began).Seconds()
}

// onFirst sends every call to the first instance.
func onFirst(call sluice.Call) func(time.Duration) (int, sluice.Call) {
	return func(time.Duration) (int, sluice.Call) { return 0, call }
}

func (f *sharingFleet) evenly(time.Duration) (int, sluice.Call) {
	return f.random.IntN(len(f.guards)), sluice.Call{}
}

// movingHotSpot sends 90% of the calls to one instance, which changes every 3 s.
func (f *sharingFleet) movingHotSpot(elapsed time.Duration) (int, sluice.Call) {
	hot := int(elapsed / (3 * time.Second))
	if f.random.Float64() >= 0.9 {
		hot += 1 + f.random.IntN(len(f.guards)-1)
	}
	return hot % len(f.guards), sluice.Call{}
}

// messagesDuring counts those that the fleet sends.
func (f *sharingFleet) messagesDuring(act func()) int {
	before := len(f.network.messages())
	act()
	return len(f.network.messages()) - before
}

// traded sums the counts of the first limit over the fleet.
func (f *sharingFleet) traded() (lent, borrowed, wasted uint64) {
	for _, g := range f.guards {
		l := g.Stats().Limits[0]
		lent, borrowed, wasted = lent+l.Lent, borrowed+l.Borrowed, wasted+l.Wasted
	}
	return lent, borrowed, wasted
}

func (f *sharingFleet) assertNoThrottle() {
	f.t.Helper()
	assert.Zero(f.t, f.provider.Stats().Throttled, "throttles")
}
