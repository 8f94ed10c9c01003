package soak

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

const (
	appQuota, orderQuota, shopQuota, keyQuota = 32, 8, 16, 24 // a second
	reportQuota                               = 60            // a day
)

var providerLimits = []sluice.Limit{
	{Name: "app", Quota: appQuota, Per: time.Second},
	{Name: "orders", Quota: orderQuota, Per: time.Second, Kind: sluice.Bucket, Burst: maxNodes + 1, Endpoints: []string{"orders"}},
	{Name: "shop", Quota: shopQuota, Per: time.Second, Kind: sluice.Fixed, By: sluice.ByAccount, Endpoints: []string{"sync"}},
	// Without Borrow, an instance cannot know what others spent of a day before it joined.
	// What holds is that none exceeds its largest share, however often it restarts.
	{Name: "reports", Quota: maxNodes * reportQuota / minNodes, Kind: sluice.Daily, Endpoints: []string{"reports"}},
}

var keyLimit = sluice.Limit{Name: "key", Quota: keyQuota, Per: time.Second}

var keyNames = []string{"first", "second", "spare"}

// mustHappen lists what a soak has to have met to count as one.
var mustHappen = []string{
	"throttle", "hang", "panic", "update", "join", "leave", "relayed", "hedge",
	"do", "cached read", "stale read", "full batch", "http", "job handled",
	string(sluice.ReasonCanceled), string(sluice.ReasonClosed), string(sluice.ReasonExhausted), string(sluice.ReasonLimited),
}

// A world is one provider and the fleet that calls it.
type world struct {
	t        *testing.T
	dir      string
	api      *sluicetest.Provider
	network  *sluicetest.Fleet
	dice     *rand.Rand
	stormy   atomic.Bool
	draining atomic.Bool
	lull     atomic.Bool // there is quota to spare
	roster   roster
	jobs     jobLedger
	tally    tally
	nodes    [maxNodes]*node // only the test's own goroutine touches these
}

func newWorld(t *testing.T) *world {
	var keys []sluice.Key
	for _, name := range keyNames {
		keys = append(keys, sluice.Key{Name: name, Limits: []sluice.Limit{keyLimit}})
	}
	return &world{
		t: t, dir: t.TempDir(), dice: rand.New(&lockedSource{source: rand.NewPCG(*seed, 0)}),
		network: sluicetest.NewFleet(sluicetest.FleetConfig{}),
		api: sluicetest.NewProvider(sluicetest.ProviderConfig{
			Limits: providerLimits, Keys: keys, Seed: *seed, Jitter: 40 * time.Millisecond, Latency: 10 * time.Millisecond,
		}),
	}
}

func (w *world) oneIn(n int) bool { return w.dice.IntN(n) == 0 }

func (w *world) upTo(d time.Duration) time.Duration {
	return time.Duration(w.dice.Int64N(int64(d))) + 1
}

// fault reports, only in a storm and then once in n, that a fault should strike.
func (w *world) fault(name string, n int) bool {
	strikes := w.stormy.Load() && w.oneIn(n)
	if strikes {
		w.tally.add(name)
	}
	return strikes
}

const injectedPanic = "injected panic"

func (w *world) maybePanic() {
	if w.fault("panic", 100) {
		panic(injectedPanic)
	}
}

// send is every guarded function's way to the provider.
func (w *world) send(ctx context.Context, call sluice.Call) error {
	err := w.api.Call(ctx, call)
	w.maybePanic()
	switch {
	case errors.Is(err, sluice.ErrUnauthorized):
		return sluice.Mark(err, sluice.Verdict{Class: sluice.ClassUnauthorized, Scope: sluice.ScopeApp})
	case err != nil:
		return err
	case w.fault("throttle", 80):
		return sluice.Mark(errors.New("injected throttle"), sluice.Verdict{
			Class: sluice.ClassThrottled, Scope: sluice.Scope(w.dice.IntN(4)), RetryAfter: time.Duration(w.dice.IntN(3)) * time.Second,
		})
	case w.fault("hang", 100):
		pause(ctx, 5*time.Second)
		return errors.New("injected hang")
	case w.fault("deaf hang", 200):
		time.Sleep(3 * time.Second)
	case w.fault("failure", 30):
		return errors.New("injected failure")
	}
	return nil
}

func (w *world) runFor(d time.Duration) {
	for range d / time.Second {
		time.Sleep(time.Second)
		w.disturb()
	}
}

// disturb runs once a second. Outages and revocations last a few of them.
func (w *world) disturb() {
	if calm := !w.stormy.Load(); calm || w.oneIn(4) {
		w.api.SetDown(w.fault("outage", 3))
		w.api.SetRevoked(keyNames[0], w.fault("revocation", 3))
	}
	for _, n := range w.nodes {
		if n != nil && w.oneIn(4) {
			n.reconfigure()
		}
	}
}

// checkWindows trusts only the provider's own counts. Injected throttles are not among them.
func (w *world) checkWindows() {
	seen := w.api.Stats()
	if *borrow {
		assert.LessOrEqual(w.t, seen.Peak["reports"], reportQuota, "a day")
	}
	assert.Zero(w.t, seen.Throttled, "the provider throttled; peaks %v", seen.Peak)
	for _, l := range append(providerLimits, keyLimit) {
		if l.Kind != sluice.Bucket { // whose burst comes on top of its quota
			assert.LessOrEqual(w.t, seen.Peak[l.Name], l.Quota, "a window of limit %s", l.Name)
		}
	}
}

// checkRecovery ends the faults, but not the traffic. No breaker may stay open.
func (w *world) checkRecovery() {
	w.stormy.Store(false)
	w.runFor(2 * roundLength)
	before := w.tally.counts()
	refusing := 0
	for range roundLength / time.Second {
		was := w.tally.counts()[string(sluice.ReasonBreakerOpen)]
		if w.runFor(time.Second); w.tally.counts()[string(sluice.ReasonBreakerOpen)] > was {
			refusing++
		}
	}
	// An endpoint that seldom gets a turn may only now send its probe, and others are refused meanwhile.
	assert.LessOrEqual(w.t, refusing, 2, "seconds in which breakers still refuse calls after the faults")
	for _, reason := range []sluice.Reason{sluice.ReasonFailed, sluice.ReasonThrottled, sluice.ReasonUnauthorized} {
		assert.Equal(w.t, before[string(reason)], w.tally.counts()[string(reason)], "calls still end as %s after the faults", reason)
	}
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

type lockedSource struct {
	mu     sync.Mutex
	source rand.Source
}

func (s *lockedSource) Uint64() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.source.Uint64()
}

type tally struct {
	mu   sync.Mutex
	seen map[string]int
}

func (t *tally) add(what string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.seen == nil {
		t.seen = map[string]int{}
	}
	t.seen[what]++
}

func (t *tally) counts() map[string]int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.seen)
}
