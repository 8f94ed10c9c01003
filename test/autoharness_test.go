package test

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/fakeprovider"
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
	*fakeprovider.Provider
	began time.Time

	mu      sync.Mutex
	network network
	random  *rand.Rand
}

// newLink makes a provider that enforces the limits.
func newLink(n network, seed uint64, limits ...sluice.Limit) *link {
	var enforced []fakeprovider.Limit
	for _, l := range limits {
		enforced = append(enforced, fakeprovider.Limit{
			Name: l.Name, Quota: l.Quota, Per: l.Per, Kind: fakeprovider.Kind(l.Kind), Burst: l.Burst,
			ByAccount: l.By&sluice.ByAccount != 0, ByEndpoint: l.By&sluice.ByEndpoint != 0,
		})
	}
	return &link{Provider: fakeprovider.New(fakeprovider.Config{Limits: enforced}), began: time.Now(), network: n, random: rand.New(rand.NewPCG(seed, 0))}
}

func (l *link) reroute(n network) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.network = n
}

// call goes on whatever becomes of its caller, as a packet does.
func (l *link) call(r fakeprovider.Request) error {
	l.mu.Lock()
	out, back := l.network(l.random, time.Since(l.began))
	l.mu.Unlock()
	time.Sleep(out)
	err := l.Call(context.Background(), r)
	time.Sleep(back)
	if throttle := new(fakeprovider.Throttle); errors.As(err, &throttle) {
		return sluice.Throttled(err, throttle.RetryAfter)
	}
	return err
}

func (l *link) through(g *sluice.Guard, call sluice.Call) func(context.Context) error {
	return func(ctx context.Context) error {
		return do(ctx, g, call, func(context.Context) error {
			return l.call(fakeprovider.Request{Endpoint: call.Endpoint, Account: call.Account, Cost: call.Cost})
		})
	}
}

// usedDuring returns the units that the provider serves in each second of the coming span.
func (l *link) usedDuring(span time.Duration) float64 {
	before := l.Stats().Units
	time.Sleep(span)
	return float64(l.Stats().Units-before) / span.Seconds()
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
