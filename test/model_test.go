package test

import (
	"context"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

var seeds = flag.Int("seeds", 40, "the number of fleets that TestNoFleetExceedsTheProvidersQuota draws, and four times the seeds of other property tests")

func TestNoFleetExceedsTheProvidersQuota(t *testing.T) {
	total := 0
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := drawWorld(seed)
				arrivals := w.run(t)
				total += len(arrivals)
				for _, key := range append([]sluice.Key{{Limits: w.published.Limits}}, w.published.Keys...) {
					for _, l := range key.Limits {
						require.NoError(t, judge(l, key.Name, arrivals), "%d instances, %+v", w.published.Instances, l)
					}
				}
			})
		})
	}
	t.Logf("%d calls reached the provider", total)
	assert.Greater(t, total, 50**seeds, "the fleets must send calls to prove anything")
}

// An arrival is a call as the provider sees it.
type arrival struct {
	sluice.Call
	key        string
	sent, came time.Time
}

// judge is the provider. It shares no code with the guard, and counts in the plainest way.
func judge(l sluice.Limit, key string, arrivals []arrival) error {
	byCounter := map[sluice.Call][]arrival{}
	for _, a := range arrivals {
		var counter sluice.Call
		if l.By&sluice.ByAccount != 0 {
			counter.Account = a.Account
		}
		if l.By&sluice.ByEndpoint != 0 {
			counter.Endpoint = a.Endpoint
		}
		if (key == "" || key == a.key) && (l.Endpoints == nil || slices.Contains(l.Endpoints, a.Endpoint)) {
			// Only a window has headroom for the network.
			if l.Kind != sluice.Sliding && l.Kind != sluice.Fixed {
				a.came = a.sent
			}
			byCounter[counter] = append(byCounter[counter], a)
		}
	}
	for _, calls := range byCounter {
		slices.SortStableFunc(calls, func(a, b arrival) int { return a.came.Compare(b.came) })
		for i, first := range calls {
			units := 0
			for _, last := range calls[i:] {
				if units += last.Cost; float64(units) > allowed(l, first.came, last.came) {
					return fmt.Errorf("%d units came in the %v from %s", units, last.came.Sub(first.came), first.came.UTC().Format("15:04:05.000000"))
				}
			}
		}
	}
	return nil
}

// allowed is the most that l lets through from one instant to another, both included.
func allowed(l sluice.Limit, from, to time.Time) float64 {
	var together bool
	switch l.Kind {
	case sluice.Bucket: // with the 2 ms by which the guard may run ahead of its pace
		return float64(l.Burst) + float64(l.Quota)*float64(to.Sub(from)+2*time.Millisecond)/float64(l.Per) + 1e-6
	case sluice.Sliding:
		together = to.Sub(from) < l.Per
	case sluice.Fixed:
		together = from.UnixNano()/int64(l.Per) == to.UnixNano()/int64(l.Per)
	case sluice.Daily:
		together = from.UTC().Day() == to.UTC().Day()
	case sluice.Monthly:
		together = from.UTC().Month() == to.UTC().Month()
	}
	if together {
		return float64(l.Quota)
	}
	return math.Inf(1)
}

// A world is a ranked fleet, and the limits that its provider has published.
type world struct {
	*rand.Rand
	published sluice.Settings
	tick      time.Duration // windows are a few of these long
	mostCost  int
	stored    bool
	auto      bool // the instances mostly count by replies
	writeTime time.Duration
}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func drawWorld(seed uint64) *world {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 11))}
	w.tick = pick(w.Rand, 100*time.Millisecond, time.Second, 12*time.Second, 40*time.Second)
	w.stored, w.writeTime = w.IntN(3) > 0, pick(w.Rand, 0, 3*time.Millisecond, 40*time.Millisecond)
	w.mostCost = pick(w.Rand, 1, 1, 2, 5)
	w.published = sluice.Settings{Instances: 1 + w.IntN(8), Utilization: pick(w.Rand, 0.8, 0.95, 1)}
	if w.auto = seed%3 == 2; w.auto {
		w.published.Utilization = 0.8 // the headroom that Auto falls back on
	}
	w.published.Limits = w.drawLimits(1 + w.IntN(3))
	for _, name := range []string{"j", "k"}[:pick(w.Rand, 0, 0, 2)] {
		w.published.Keys = append(w.published.Keys, sluice.Key{Name: name, Limits: w.drawLimits(1)})
	}
	return w
}

func (w *world) drawLimits(n int) (limits []sluice.Limit) {
	for range n {
		l := sluice.Limit{
			Kind:      pick(w.Rand, sluice.Sliding, sluice.Sliding, sluice.Bucket, sluice.Bucket, sluice.Fixed, sluice.Daily, sluice.Monthly),
			By:        pick(w.Rand, 0, 0, 0, sluice.ByAccount, sluice.ByEndpoint, sluice.ByAccount|sluice.ByEndpoint),
			Endpoints: pick(w.Rand, nil, nil, []string{"a"}, []string{"a", "b"}),
			Quota:     20 + w.IntN(200),
		}
		if !l.Kind.Calendar() {
			l.Quota, l.Per = 1+w.IntN(pick(w.Rand, 6, 40)), w.tick*time.Duration(1+w.IntN(5))
			l.Burst = pick(w.Rand, 1, 1+w.IntN(4), l.Quota, 1+w.IntN(2*l.Quota))
		}
		if l.Kind == sluice.Bucket { // a bucket is kept only for costs within an instance's part of its burst
			w.mostCost = min(w.mostCost, max(1, l.Burst/w.published.Instances))
		}
		limits = append(limits, l)
	}
	return limits
}

// drawSettings returns settings that ask for no more than is published.
func (w *world) drawSettings() sluice.Settings {
	lower := func(limits []sluice.Limit) []sluice.Limit {
		limits = slices.Clone(limits)
		for i := range limits {
			if l := &limits[i]; w.IntN(2) == 0 {
				l.Quota -= w.IntN(l.Quota/2 + 1)
				if l.Burst > 1 && (l.Kind != sluice.Bucket || w.mostCost == 1) {
					l.Burst -= w.IntN(l.Burst)
				}
			}
		}
		return limits
	}
	s := w.published
	s.Limits, s.Keys, s.Utilization = lower(s.Limits), slices.Clone(s.Keys), min(s.Utilization, pick(w.Rand, 0.5, 0.8, 1))
	for i := range s.Keys {
		s.Keys[i].Limits = lower(s.Keys[i].Limits)
	}
	if w.auto && w.IntN(3) > 0 {
		s.Utilization = sluice.Auto
	}
	return s
}

// An instance is one rank of the fleet, through its restarts.
type instance struct {
	guard  atomic.Pointer[sluice.Guard]
	store  *sluicetest.Store
	killed *atomic.Bool
}

func (w *world) start(t *testing.T, in *instance, rank int, s sluice.Settings) {
	config := sluice.Config{
		Limits: s.Limits, Keys: s.Keys, Utilization: s.Utilization, MaxWait: 6 * w.tick,
		Partition: sluice.Partition{Instances: s.Instances, Rank: rank},
	}
	killed := new(atomic.Bool)
	if in.killed = killed; w.stored {
		in.store = in.store.Crash()
		in.store.OnWrite(func() error {
			if time.Sleep(w.writeTime); killed.Load() {
				return errDiskFull
			}
			return nil
		})
		config.Store = in.store
	}
	in.guard.Store(newGuard(t, config))
}

// run plays bursts of calls against live changes, restarts and crashes.
func (w *world) run(t *testing.T) (arrivals []arrival) {
	const ticks = 30
	time.Sleep(pick(w.Rand, 0, 31*24*time.Hour-ticks/2*w.tick) + time.Duration(w.Int64N(int64(w.tick)))) // perhaps over a month's end
	fleet, settings := make([]instance, w.published.Instances), w.published
	if w.auto {
		settings.Utilization = sluice.Auto
	}
	for i := range fleet {
		fleet[i].store = new(sluicetest.Store)
		w.start(t, &fleet[i], i+1, settings)
	}

	var mu sync.Mutex
	var callers sync.WaitGroup
	headroom := time.Duration(float64(w.tick) * (1/w.published.Utilization - 1))
	for range 40 {
		at := time.Duration(w.IntN(ticks*4)) * w.tick / 4
		for range 1 + w.IntN(30) {
			in, network, unsent := &fleet[w.IntN(len(fleet))], pick(w.Rand, 0, headroom), w.IntN(10) == 0
			call := sluice.Call{
				Endpoint: pick(w.Rand, "a", "a", "b", "c"), Account: pick(w.Rand, "x", "x", "y"), Cost: 1 + w.IntN(w.mostCost),
				Priority: sluice.Priority(w.IntN(3) - 1), MaxWait: pick(w.Rand, 0, 0, w.tick, sluice.NoWait),
			}
			heldUp := time.Duration(w.Int64N(int64(w.tick)))
			callers.Go(func() {
				time.Sleep(at)
				_ = do(t.Context(), in.guard.Load(), call, func(ctx context.Context) error {
					if unsent {
						unsent = false
						time.Sleep(heldUp)
						return sluice.ErrStalePermit
					}
					if w.auto {
						defer time.Sleep(network) // for the reply
					}
					mu.Lock()
					defer mu.Unlock()
					arrivals = append(arrivals, arrival{call, sluice.KeyName(ctx), time.Now(), time.Now().Add(network)})
					return nil
				})
			})
		}
	}

	for range 10 {
		time.Sleep(time.Duration(w.Int64N(int64(ticks * w.tick / 5))))
		switch i := w.IntN(len(fleet)); {
		case w.IntN(3) == 0:
			settings = w.drawSettings()
			for i := range fleet {
				settings.Rank = i + 1
				require.NoError(t, fleet[i].guard.Load().Update(settings))
			}
		case w.stored:
			fleet[i].killed.Store(w.IntN(2) == 0)
			_ = fleet[i].guard.Load().Close() // which fails to write if it was killed
			w.start(t, &fleet[i], i+1, settings)
		}
	}
	callers.Wait()
	return arrivals
}
