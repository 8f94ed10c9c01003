package test

import (
	"context"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

const ms = time.Millisecond

// A network draws the delays of a call that leaves at some time since the start.
type network func(r *rand.Rand, elapsed time.Duration) (out, back time.Duration)

func within(r *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(r.Int64N(int64(most-least)+1))
}

func delays(leastOut, mostOut, leastBack, mostBack time.Duration) network {
	return func(r *rand.Rand, _ time.Duration) (out, back time.Duration) {
		return within(r, leastOut, mostOut), within(r, leastBack, mostBack)
	}
}

var (
	near        = delays(2*ms, 6*ms, 2*ms, 6*ms)
	regional    = delays(15*ms, 25*ms, 15*ms, 25*ms)
	far         = delays(100*ms, 110*ms, 100*ms, 110*ms)
	jittery     = delays(0, 45*ms, 10*ms, 10*ms)
	slowReplies = delays(15*ms, 25*ms, 200*ms, 2*time.Second)
)

func stalling(r *rand.Rand, elapsed time.Duration) (out, back time.Duration) {
	if out, back = regional(r, elapsed); r.IntN(100) == 0 {
		out += within(r, 200*ms, time.Second)
	}
	return out, back
}

// freezing holds up the way out for that long in every 20 s, from the given time on.
func freezing(from, length time.Duration) network {
	return func(r *rand.Rand, elapsed time.Duration) (out, back time.Duration) {
		out, back = regional(r, elapsed)
		if elapsed >= from {
			out += max(0, length-(elapsed-from)%(20*time.Second))
		}
		return out, back
	}
}

// A link is a provider at the far end of a network.
type link struct {
	*sluicetest.Provider
	began time.Time

	mu      sync.Mutex
	network network
	random  *rand.Rand
}

// newLink makes a provider that enforces the limits.
func newLink(n network, seed uint64, limits ...sluice.Limit) *link {
	return &link{Provider: sluicetest.NewProvider(sluicetest.ProviderConfig{Limits: limits}), began: time.Now(), network: n, random: rand.New(rand.NewPCG(seed, 0))}
}

func (l *link) reroute(n network) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.network = n
}

// call goes on whatever becomes of its caller, as a packet does.
func (l *link) call(call sluice.Call) error {
	l.mu.Lock()
	out, back := l.network(l.random, time.Since(l.began))
	l.mu.Unlock()
	time.Sleep(out)
	err := l.Call(context.Background(), call)
	time.Sleep(back)
	return err
}

func (l *link) through(g *sluice.Guard, call sluice.Call) func(context.Context) error {
	return func(ctx context.Context) error {
		return do(ctx, g, call, func(context.Context) error { return l.call(call) })
	}
}

// usedDuring returns the units that the provider serves in each second of the coming span.
func (l *link) usedDuring(span time.Duration) float64 {
	before := l.Stats().Cost
	time.Sleep(span)
	return float64(l.Stats().Cost-before) / span.Seconds()
}

func autoGuard(t testing.TB, limits ...sluice.Limit) *sluice.Guard {
	return newGuard(t, sluice.Config{Limits: limits, Utilization: sluice.Auto})
}

// spanOf is the first, or with -all the second.
func spanOf(short, long time.Duration) time.Duration {
	if *all {
		return long
	}
	return short
}
