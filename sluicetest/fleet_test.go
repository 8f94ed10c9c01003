package sluicetest

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

// views gives each instance's size and rank.
func views(t *testing.T, instances ...*Instance) (all [][2]int) {
	for _, in := range instances {
		found, err := in.Discover(t.Context())
		require.NoError(t, err)
		all = append(all, [2]int{found.Size, found.Rank})
	}
	return all
}

func listen(in *Instance) *atomic.Int64 {
	heard := new(atomic.Int64)
	in.Subscribe("topic", func([]byte) { heard.Add(1) })
	return heard
}

func TestDiscoveryLagsBehindEachChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := NewFleet(FleetConfig{Lag: time.Second})
		a, b := f.Join(), f.Join()
		time.Sleep(time.Second)
		c := f.Join()
		assert.Equal(t, [][2]int{{2, 1}, {2, 2}, {3, 0}}, views(t, a, b, c))
		time.Sleep(time.Second)
		f.Split(b)
		assert.Equal(t, [][2]int{{3, 1}, {3, 2}, {3, 3}}, views(t, a, b, c))
		time.Sleep(time.Second)
		assert.Equal(t, [][2]int{{2, 1}, {1, 1}, {2, 2}}, views(t, a, b, c))
		f.Heal()
		a.Leave()
		time.Sleep(time.Second)
		assert.Equal(t, [][2]int{{2, 1}, {2, 2}}, views(t, b, c))
		_, err := a.Discover(t.Context())
		assert.ErrorContains(t, err, "has left")
		assert.Len(t, f.history, 1)
	})
}

func TestAMessageReachesTheOthersOnItsSide(t *testing.T) {
	f := NewFleet(FleetConfig{})
	a, b, c := f.Join(), f.Join(), f.Join()
	heard := []*atomic.Int64{listen(a), listen(b), listen(c)}
	reach := func(from *Instance) [3]int64 {
		from.Publish("topic", nil)
		from.Publish("another", nil)
		return [3]int64{heard[0].Swap(0), heard[1].Swap(0), heard[2].Swap(0)}
	}
	assert.Equal(t, [3]int64{0, 1, 1}, reach(a))
	f.Split(a, b)
	assert.Equal(t, [3]int64{0, 1, 0}, reach(a))
	assert.Zero(t, reach(c))
	f.Split(b)
	assert.Zero(t, reach(a))
	c.Leave()
	f.Heal()
	assert.Equal(t, [3]int64{0, 1, 0}, reach(a))
	b.Leave()
	assert.Zero(t, reach(c))
}

func TestTheNetworkFollowsItsChancesAndItsSeed(t *testing.T) {
	arrivals := func(n Network) (inTime, late int64) {
		synctest.Test(t, func(t *testing.T) {
			f := NewFleet(FleetConfig{Seed: 7})
			n.Latency, n.Jitter = 5*ms, 5*ms
			f.SetNetwork(n)
			from, heard := f.Join(), listen(f.Join())
			cancel := f.Join().Subscribe("topic", func([]byte) { t.Error("received after its cancel") })
			for range 1000 {
				from.Publish("topic", nil)
			}
			cancel()
			time.Sleep(4 * ms)
			assert.Zero(t, heard.Load())
			time.Sleep(7 * ms)
			inTime = heard.Swap(0)
			time.Sleep(time.Minute)
			late = heard.Load()
		})
		return inTime, late
	}
	for n, want := range map[Network][2]float64{
		{}: {1000, 0}, {Lost: 1}: {0, 0}, {Lost: 0.3}: {700, 0}, {Doubled: 0.3}: {1300, 0}, {Late: 0.2, LateBy: time.Minute / 2}: {800, 200},
	} {
		inTime, late := arrivals(n)
		assert.InDelta(t, want[0], inTime, 50, "%+v", n)
		assert.InDelta(t, want[1], late, 50, "%+v", n)
		again, _ := arrivals(n)
		assert.Equal(t, inTime, again)
	}
}

func TestAReceiverMayUseTheFleet(t *testing.T) {
	f := NewFleet(FleetConfig{})
	a, b := f.Join(), f.Join()
	b.Subscribe("ping", func([]byte) { b.Publish("topic", nil); b.Leave() })
	heard := listen(a)
	a.Publish("ping", nil)
	assert.EqualValues(t, 1, heard.Load())
}

func TestGuardsBorrowOverTheZeroNetwork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limits, f := []sluice.Limit{{Quota: 60, Per: time.Second}}, NewFleet(FleetConfig{})
		p := enforcing(limits...)
		var busy *sluice.Guard
		for _, in := range []*Instance{f.Join(), f.Join(), f.Join()} {
			busy = newGuard(t, sluice.Config{Limits: limits, Partition: sluice.Partition{Instances: 3, Discover: in.Discover, Relay: in, Borrow: true}})
		}
		time.Sleep(5 * time.Second)
		ctx, stop := context.WithTimeout(t.Context(), 5*time.Second)
		defer stop()
		for range 400 {
			go do(ctx, busy, func(ctx context.Context) error { return p.Call(ctx, sluice.Call{}) }) //nolint:errcheck // Stats counts the outcomes
			time.Sleep(10 * ms)
		}
		<-ctx.Done()
		assert.Greater(t, p.Stats().Served, 150, "its own share would be 80")
		assert.Zero(t, p.Stats().Throttled)
	})
}
