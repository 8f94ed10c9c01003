package test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

const (
	churnLag    = 2 * time.Second
	churnPoll   = 500 * time.Millisecond
	churnSettle = 3 * time.Second
)

// A churningFleet runs instances at full load against one provider. Their
// discovery lists the members as they were churnLag ago.
type churningFleet struct {
	t            *testing.T
	provider     *sluicetest.Provider
	quota, floor int
	ranked       bool
	roster       *sluicetest.Fleet
	running      []*churnMember
	started      int

	mu     sync.Mutex
	outage func(context.Context) error
}

type churnMember struct {
	*sluicetest.Instance
	stop func()
}

func newChurningFleet(t *testing.T, quota, floor int, ranked bool) *churningFleet {
	f := &churningFleet{t: t, quota: quota, floor: floor, ranked: ranked, provider: sluicetest.NewProvider(sluicetest.ProviderConfig{
		Limits: []sluice.Limit{{Name: "app", Quota: quota, Per: time.Second}}, Jitter: 45 * time.Millisecond,
	})}
	f.roster = sluicetest.NewFleet(sluicetest.FleetConfig{Lag: churnLag})
	t.Cleanup(func() { f.shrinkTo(0) })
	f.growTo(floor)
	time.Sleep(10 * time.Second)
	return f
}

func (f *churningFleet) discover(ctx context.Context, self *churnMember) (sluice.Fleet, error) {
	f.mu.Lock()
	outage := f.outage
	f.mu.Unlock()
	if outage != nil {
		return sluice.Fleet{}, outage(ctx)
	}
	fleet, err := self.Discover(ctx)
	if !f.ranked {
		fleet.Rank = 0
	}
	return fleet, err
}

func (f *churningFleet) setOutage(outage func(context.Context) error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.outage = outage
}

func discoveryFails(context.Context) error { return errors.New("no such host") }

func discoveryHangs(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func (f *churningFleet) growTo(size int) {
	for len(f.running) < size {
		m := &churnMember{Instance: f.roster.Join()}
		f.started++
		g := newGuard(f.t, sluice.Config{
			Limits: perSecond(f.quota), Utilization: 0.95,
			Partition: sluice.Partition{
				Instances: f.floor, Interval: churnPoll, Settle: churnSettle,
				Discover: func(ctx context.Context) (sluice.Fleet, error) { return f.discover(ctx, m) },
			},
		})
		stop := flood(3, func(ctx context.Context) error { return send(ctx, g, f.provider, sluice.Call{}) })
		m.stop = func() { stop(); assert.NoError(f.t, g.Close()) }
		f.running = append(f.running, m)
		time.Sleep(time.Duration(f.started*37%59) * time.Millisecond) // so that the instances do not poll in step
	}
}

func (f *churningFleet) remove(i int) {
	m := f.running[i]
	m.stop()
	f.running = slices.Delete(f.running, i, i+1)
	m.Leave()
}

func (f *churningFleet) shrinkTo(size int) {
	for len(f.running) > size {
		f.remove(0)
	}
}

// used is the percentage of the quota that is served while act runs.
func (f *churningFleet) used(act func()) float64 {
	began, before := time.Now(), f.provider.Stats().Served
	act()
	return 100 * float64(f.provider.Stats().Served-before) / (float64(f.quota) * time.Since(began).Seconds())
}

func (f *churningFleet) assertWithinQuota() {
	s := f.provider.Stats()
	assert.Zero(f.t, s.Throttled)
	assert.LessOrEqual(f.t, s.Peak["app"], f.quota)
}

func (f *churningFleet) assertSafeAndBusy(churn func()) {
	churning := f.used(churn)
	steady := f.used(func() { time.Sleep(10 * time.Second) })
	s := f.provider.Stats()
	f.t.Logf("%d throttles, fullest window %d of %d, %.1f%% used across the churn, %.1f%% once steady at %d",
		s.Throttled, s.Peak["app"], f.quota, churning, steady, len(f.running))
	f.assertWithinQuota()
	assert.GreaterOrEqual(f.t, churning, 80.0)
	assert.GreaterOrEqual(f.t, steady, 93.0)
}

func withAndWithoutRanks(t *testing.T, test func(t *testing.T, ranked bool)) {
	for _, ranked := range []bool{true, false} {
		t.Run(fmt.Sprint("ranked=", ranked), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, ranked) })
		})
	}
}

func TestChurnFromThreeToEightToFour(t *testing.T) {
	withAndWithoutRanks(t, func(t *testing.T, ranked bool) {
		f := newChurningFleet(t, 100, 3, ranked)
		f.assertSafeAndBusy(func() {
			f.growTo(8)
			time.Sleep(time.Second)
			f.setOutage(discoveryFails) // before the old three have heard of the new five
			time.Sleep(5 * time.Second)
			f.setOutage(nil)
			time.Sleep(19 * time.Second)
			f.shrinkTo(4)
			time.Sleep(15 * time.Second)
		})
	})
}

func TestChurnWithAnOutageAtAnyMoment(t *testing.T) {
	for after := time.Duration(0); after <= churnSettle; after += 50 * time.Millisecond {
		for name, outage := range map[string]func(context.Context) error{"fails": discoveryFails, "hangs": discoveryHangs} {
			t.Run(fmt.Sprint(name, " after ", after), func(t *testing.T) {
				t.Parallel()
				synctest.Test(t, func(t *testing.T) {
					f := newChurningFleet(t, 24, 3, true)
					f.growTo(8)
					time.Sleep(after)
					f.setOutage(outage)
					time.Sleep(4 * time.Second)
					f.setOutage(nil)
					time.Sleep(5 * time.Second)
					f.assertWithinQuota()
				})
			})
		}
	}
}

func TestChurnOfARollingRestart(t *testing.T) {
	t.Run("new one first", func(t *testing.T) {
		withAndWithoutRanks(t, func(t *testing.T, ranked bool) {
			f := newChurningFleet(t, 100, 5, ranked)
			f.assertSafeAndBusy(func() {
				for range 5 {
					f.growTo(6)
					time.Sleep(churnSettle)
					f.shrinkTo(5)
					time.Sleep(12 * time.Second)
				}
			})
		})
	})
	t.Run("old one first", func(t *testing.T) {
		withAndWithoutRanks(t, func(t *testing.T, ranked bool) {
			f := newChurningFleet(t, 100, 5, ranked)
			f.assertSafeAndBusy(func() {
				for range 5 {
					f.shrinkTo(4)
					time.Sleep(time.Second)
					f.growTo(5)
					time.Sleep(9 * time.Second)
				}
			})
		})
	})
}

// wander moves the fleet through the sizes. At each step a random tenth of the
// instances is replaced as well, and discovery may fail for a while.
func (f *churningFleet) wander(random *rand.Rand, sizes []int, rest time.Duration) {
	for _, size := range sizes {
		for keep := max(f.floor, min(size, len(f.running))*9/10); len(f.running) > keep; {
			f.remove(random.IntN(len(f.running)))
		}
		f.growTo(size)
		time.Sleep(time.Duration(random.Int64N(int64(churnSettle))))
		if random.IntN(3) == 0 {
			f.setOutage(discoveryFails)
			time.Sleep(2 * time.Second)
			f.setOutage(nil)
		}
		time.Sleep(rest)
	}
}

func TestChurnAtRandomUpToAHundred(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		random := rand.New(rand.NewPCG(1, 0))
		f := newChurningFleet(t, 400, 3, true)
		sizes := []int{10 + random.IntN(30), 100, 50 + random.IntN(50), 10 + random.IntN(40)}
		t.Log("sizes", sizes)
		f.assertSafeAndBusy(func() { f.wander(random, sizes, 15*time.Second) })
	})
}

// With a quota of 12 the share passes below one call per window and back, and
// each change comes before the last has settled.
func TestChurnThatNeverSettles(t *testing.T) {
	for seed := range uint64(churnSeeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				random := rand.New(rand.NewPCG(seed, 0))
				f := newChurningFleet(t, 12, 2, true)
				for range 8 {
					f.wander(random, []int{2 + random.IntN(18)}, time.Duration(random.IntN(8))*time.Second)
				}
				f.assertWithinQuota()
			})
		})
	}
}

const churnSeeds = 200
