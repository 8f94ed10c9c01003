package test

import (
	"context"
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
	"github.com/sluice/sluice/internal/testkit/fakeservice"
)

// latencies collects how long calls took. It is safe for concurrent use.
type latencies struct {
	mu   sync.Mutex
	took []time.Duration
}

// time counts the call only if it succeeds.
func (l *latencies) time(call func() error) {
	began := time.Now()
	if call() == nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.took = append(l.took, time.Since(began))
	}
}

// take returns the number of calls since the last take, and their 99th percentile.
func (l *latencies) take() (calls int, p99 time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	took := slices.Sorted(slices.Values(l.took))
	if l.took = nil; len(took) == 0 {
		return 0, 0
	}
	return len(took), took[len(took)*99/100]
}

// arrivals starts calls at random instants, however the earlier ones fare.
func arrivals(perSecond float64, seed uint64, call func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() {
		for r := rand.New(rand.NewPCG(seed, 1)); ctx.Err() == nil; time.Sleep(time.Duration(r.ExpFloat64() / perSecond * 1e9)) {
			wg.Go(func() { call(ctx) })
		}
	})
	return func() { cancel(); wg.Wait() }
}

// A shape draws how long some work takes, as a multiple of the mean. P99 is its 99th percentile.
type shape struct {
	draw func(*rand.Rand) float64
	p99  float64
}

var (
	steady      = shape{func(r *rand.Rand) float64 { return 0.8 + 0.4*r.Float64() }, 1.196}
	constant    = shape{func(r *rand.Rand) float64 { return 1 - r.Float64()/1000 }, 1} // exact ties would end in no seeded order
	exponential = shape{(*rand.Rand).ExpFloat64, math.Log(100)}
	twoKinds    = shape{func(r *rand.Rand) float64 { return []float64{0.25, 0.25, 0.25, 0.25, 4}[r.IntN(5)] }, 4}
)

func (s shape) of(mean time.Duration, seed uint64) func() time.Duration {
	r := rand.New(rand.NewPCG(seed, 2))
	return func() time.Duration { return time.Duration(s.draw(r) * float64(mean)) }
}

func adaptiveGuard(t testing.TB, c sluice.AdaptiveConfig) *sluice.Guard {
	return newGuard(t, sluice.Config{Adaptive: &c, Retry: sluice.RetryConfig{Attempts: 1}})
}

func TestAdaptiveFollowsAServicesCapacity(t *testing.T) {
	const mean = 100 * ms
	for _, row := range []struct {
		name         string
		shape        shape
		workers      int
		weak, slower int // the workers in the bad spell, and how many times as long they take
		extra        bool
	}{
		{"half the workers", steady, 20, 10, 1, false},
		{"workers half as fast", steady, 20, 20, 2, false},
		{"a small service", constant, 8, 4, 1, false},
		{"a large service", steady, 100, 50, 1, true},
		{"widely spread work", exponential, 40, 20, 1, true},
		{"two kinds of work", twoKinds, 40, 20, 1, true},
	} {
		if row.extra && !*all {
			continue
		}
		t.Run(row.name, func(t *testing.T) {
			runs := uint64(1)
			if *all {
				runs = 3
			}
			for seed := range runs {
				synctest.Test(t, func(t *testing.T) {
					s, g := fakeservice.New(0, nil), adaptiveGuard(t, sluice.AdaptiveConfig{})
					var seen latencies
					defer time.Sleep(time.Minute)
					defer arrivals(3*float64(row.workers)/mean.Seconds(), seed, func(ctx context.Context) {
						seen.time(func() error { return do(ctx, g, sluice.Call{MaxWait: 20 * ms}, s.Call) })
					})()
					span := spanOf(20*time.Second, time.Minute)
					if row.workers < 10 {
						span = 2 * time.Minute // for as many replies
					}
					for _, phase := range [][2]int{{row.workers, 1}, {row.weak, row.slower}, {row.workers, 1}} {
						work := time.Duration(phase[1]) * mean
						s.Change(phase[0], row.shape.of(work, seed))
						time.Sleep(span)
						calls, p99 := seen.take()
						served, slower := 100*float64(calls)*work.Seconds()/span.Seconds()/float64(phase[0]), p99.Seconds()/work.Seconds()/row.shape.p99
						t.Logf("%.1f%% served, p99 %.2f times the unloaded, limit %d", served, slower, g.Stats().InFlightLimit)
						assert.GreaterOrEqual(t, served, 90.0)
						assert.LessOrEqual(t, slower, 3.0)
					}
				})
			}
		})
	}
}

func TestAdaptiveInstancesShareAServiceAtAGivenLatency(t *testing.T) {
	for _, instances := range []int{2, 8} {
		synctest.Test(t, func(t *testing.T) {
			s := fakeservice.New(20, steady.of(100*ms, 1))
			var seen latencies
			defer time.Sleep(time.Minute)
			for i := range instances {
				g := adaptiveGuard(t, sluice.AdaptiveConfig{Latency: 150 * ms})
				defer arrivals(400/float64(instances), uint64(i), func(ctx context.Context) {
					seen.time(func() error { return do(ctx, g, sluice.Call{MaxWait: sluice.NoWait}, s.Call) })
				})()
				time.Sleep(3300 * ms)
			}
			time.Sleep(spanOf(10*time.Second, 5*time.Minute))
			seen.take()
			time.Sleep(30 * time.Second)
			calls, p99 := seen.take()
			t.Logf("%d instances: %.1f%% served, p99 %v", instances, float64(calls)/60, p99)
			assert.Greater(t, calls, 30*180)
			assert.Less(t, p99, 360*ms)
		})
	}
}

func TestAdaptiveCatchesAMildOverloadFromAColdStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, g := fakeservice.New(4, steady.of(100*ms, 1)), adaptiveGuard(t, sluice.AdaptiveConfig{})
		defer time.Sleep(time.Minute)
		defer arrivals(44, 1, func(ctx context.Context) { _ = do(ctx, g, sluice.Call{MaxWait: 20 * ms}, s.Call) })()
		time.Sleep(time.Minute)
		assert.Less(t, g.Stats().InFlightLimit, 10)
	})
}

func TestAdaptiveLeavesRoomBesideCallsThatHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, g := fakeservice.New(10, steady.of(100*ms, 1)), newGuard(t, sluice.Config{
			Adaptive: &sluice.AdaptiveConfig{}, Retry: sluice.RetryConfig{Attempts: 1, Timeout: 30 * time.Second},
		})
		var seen latencies
		var attempts atomic.Int64
		defer time.Sleep(time.Minute)
		defer flood(150, func(ctx context.Context) error {
			seen.time(func() error {
				return do(ctx, g, sluice.Call{}, func(ctx context.Context) error {
					if attempts.Add(1)%50 == 0 {
						return hangUntilDone(ctx)
					}
					return s.Call(ctx)
				})
			})
			return nil
		})()
		time.Sleep(time.Minute)
		calls, _ := seen.take()
		assert.Greater(t, calls, 60*90)
	})
}

func TestAdaptiveKeepsToItsBounds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, g := fakeservice.New(1000, steady.of(100*ms, 1)), adaptiveGuard(t, sluice.AdaptiveConfig{Min: 5, Max: 40})
		defer time.Sleep(time.Minute)
		defer flood(100, func(ctx context.Context) error { return do(ctx, g, sluice.Call{}, s.Call) })()
		extremes := func() (least, most int) {
			least = math.MaxInt
			for range 200 {
				time.Sleep(100 * ms)
				least, most = min(least, g.Stats().InFlightLimit), max(most, g.Stats().InFlight)
			}
			return least, most
		}
		_, most := extremes()
		assert.Equal(t, 40, most)
		s.Change(2, steady.of(100*ms, 1))
		extremes()
		least, _ := extremes()
		assert.Equal(t, 5, least)
	})
}

func TestAdaptiveLetsUrgentCallsGoFirstAndNamesItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, g := fakeservice.New(10, steady.of(100*ms, 1)), adaptiveGuard(t, sluice.AdaptiveConfig{})
		defer time.Sleep(time.Minute)
		defer flood(300, func(ctx context.Context) error { return do(ctx, g, sluice.Call{Priority: sluice.Background}, s.Call) })()
		time.Sleep(5 * time.Second)
		var urgent latencies
		for range 100 {
			urgent.time(func() error { return do(t.Context(), g, sluice.Call{Priority: sluice.Critical}, s.Call) })
		}
		calls, p99 := urgent.take()
		assert.Equal(t, 100, calls)
		assert.Less(t, p99, 300*ms)
		time.Sleep(ms)
		e := errorOf(t, do(t.Context(), g, sluice.Call{MaxWait: sluice.NoWait}, succeed))
		assert.Equal(t, "Adaptive", e.Limit)
		assert.True(t, e.NoSlot)
	})
}

func TestAdaptiveHoldsUpNobodyUnderALightLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, g := fakeservice.New(1000, exponential.of(20*ms, 1)), adaptiveGuard(t, sluice.AdaptiveConfig{})
		defer time.Sleep(time.Minute)
		defer arrivals(50, 1, func(ctx context.Context) {
			hurried, cancel := context.WithTimeout(ctx, ms)
			defer cancel()
			_, _ = do(hurried, g, sluice.Call{}, s.Call), do(ctx, g, sluice.Call{}, s.Call)
		})()
		time.Sleep(30 * time.Second)
		s.Change(1000, exponential.of(100*ms, 1)) // slower, though not by our doing
		time.Sleep(time.Minute)
		assert.Zero(t, g.Stats().Waits)
	})
}

func TestAdaptiveBacksOffFromAServiceThatOutlastsItsGateway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, g := fakeservice.New(100, steady.of(200*ms, 1)), adaptiveGuard(t, sluice.AdaptiveConfig{})
		gateway := func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			if s.Call(ctx) != nil {
				return errDown
			}
			return nil
		}
		var seen latencies
		defer time.Sleep(time.Minute)
		defer flood(200, func(ctx context.Context) (err error) {
			seen.time(func() error { err = do(ctx, g, sluice.Call{}, gateway); return err })
			return err
		})()
		time.Sleep(10 * time.Second)
		require.Greater(t, g.Stats().InFlightLimit, 70)
		s.Change(5, steady.of(200*ms, 1))
		time.Sleep(2 * time.Minute)
		seen.take()
		time.Sleep(time.Minute)
		calls, _ := seen.take()
		assert.Greater(t, calls, 60*25*9/10)
	})
}

func TestABadAdaptiveConfigIsNamed(t *testing.T) {
	for want, c := range map[string]sluice.Config{
		"Adaptive.Min is -1":                       {Adaptive: &sluice.AdaptiveConfig{Min: -1}},
		"Adaptive.Max is -1":                       {Adaptive: &sluice.AdaptiveConfig{Max: -1}},
		"Adaptive.Min is 9, which is above":        {Adaptive: &sluice.AdaptiveConfig{Min: 9}, MaxInFlight: 8},
		"Adaptive.Max is 9, which is above MaxInF": {Adaptive: &sluice.AdaptiveConfig{Max: 9}, MaxInFlight: 8},
	} {
		_, err := sluice.New(c)
		assert.ErrorContains(t, err, want)
	}
	own := &sluice.AdaptiveConfig{}
	assert.Equal(t, 8, newGuard(t, sluice.Config{Adaptive: own, MaxInFlight: 8}).Stats().InFlightLimit)
	assert.Zero(t, *own)
}
