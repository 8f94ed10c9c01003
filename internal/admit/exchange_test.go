package admit

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/admit/ledger"
	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/admit/peer"
)

var seeds = flag.Int("seeds", 13, "the number of schedules that each model test draws")

// overSeeds runs a schedule for each seed, and returns the sum of what they return.
func overSeeds(t *testing.T, schedule func(*simFleet) uint64) (sum uint64) {
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { sum += schedule(newSimFleet(t, seed)) })
		})
	}
	return sum
}

func (in *simInstance) borrowed() uint64 {
	l := in.Snapshot().Limits[0]
	return l.Borrowed - l.Wasted
}

func TestNoScheduleTakesAWindowOverItsQuota(t *testing.T) {
	used := overSeeds(t, func(f *simFleet) (borrowed uint64) {
		size := 2 + f.random.IntN(4)
		q := meter.Quota{
			Kind: pick(f, meter.Sliding, meter.Sliding, meter.Bucketed, meter.Fixed), Units: int64(size) * pick[int64](f, 8, 15),
			Burst: int64(size) * pick[int64](f, 1, 3, 8), Per: time.Second, Location: time.UTC, Utilization: 1,
		}
		if f.skew = time.Hour; q.Kind == meter.Fixed { // whose clocks must agree to within the headroom
			f.skew = 0
		}
		churns, stored := f.random.IntN(4) == 0, f.random.IntN(3) == 0
		if churns { // a burst across a change of size is not guaranteed
			q.Kind, q.Burst, q.Utilization = meter.Sliding, 1, 0.9
			q.Units, f.options.Discovered, f.options.Settle = 60, true, time.Second
		}
		accounts, costs := pick(f, []string{""}, []string{"a", "b"}), pick(f, []int64{1}, []int64{1, 1, 3})
		if q.Kind == meter.Bucketed && q.Burst < 3*int64(size) || churns {
			costs = []int64{1}
		}
		f.plan = Plan{Instances: int64(size), Limits: []LimitPlan{{Name: ledger.Name{Limit: "app"}, Quota: q, ByAccount: len(accounts) > 1}}}
		if churns {
			f.plan.Instances = 1
		}
		for range size {
			f.start(f.newDisk(stored))
		}

		hot, sizes := 0, []int{}
		for tick := range 1200 {
			time.Sleep(f.upTo(20 * time.Millisecond))
			// Each instance hears of a change 0.2 to 0.6 s late.
			if sizes = append(sizes, len(f.running)); churns && tick%10 == 0 {
				for _, in := range f.running {
					in.Report(int64(max(sizes[max(0, tick-20-f.random.IntN(20))], 2)), 0)
				}
			}
			switch in := pick(f, f.running...); f.random.IntN(300) {
			case 0, 1:
				hot++
			case 2:
				in.pause(f.upTo(1500 * time.Millisecond))
			case 3, 4:
				borrowed += in.borrowed()
				switch kill := pick(f, true, true, false); {
				case !churns:
					f.restart(in, kill, q)
				case len(f.running) > 2 && pick(f, true, false):
					f.stop(in, true)
				case len(f.running) < 6:
					f.start(nil)
				}
			}
			for _, account := range accounts {
				to := hot
				if f.random.IntN(10) == 0 {
					to = f.random.IntN(size)
				}
				f.call(f.running[to%len(f.running)], Request{
					Account: account, Cost: meter.Cost{pick(f, costs...)}, Priority: pick(f, 0, 1, 1, 2),
					MaxWait: pick(f, 500*time.Millisecond, 2*time.Second),
				})
			}
		}
		for _, in := range f.running {
			borrowed += in.borrowed()
		}
		for _, calls := range f.end() {
			require.NoError(f.t, judgeWindows(q, calls), "%+v, churns: %v, stored: %v", q, churns, stored)
		}
		return borrowed
	})
	t.Logf("%d borrowed units were used", used)
	assert.Greater(t, used, uint64(20**seeds), "the fleets must borrow to prove anything")
}

// restart keeps to what the docs ask. With no store, the new process makes no call of its own
// until the old one's have run out, but it is asked for loans at once.
func (f *simFleet) restart(old *simInstance, kill bool, q meter.Quota) {
	disk := f.stop(old, kill)
	in := f.start(disk)
	if in.callsFrom = time.Now().Add(peer.Reach); disk == nil {
		in.callsFrom = in.callsFrom.Add(q.Span())
	}
}

// judgeWindows is the provider. It shares no code with the meters.
func judgeWindows(q meter.Quota, calls []simCall) error {
	for i, first := range calls {
		var units int64
		for _, last := range calls[i:] {
			allowed, span := float64(q.Units), last.at.Sub(first.at)
			if q.Kind == meter.Bucketed {
				allowed = float64(q.Burst) + float64(q.Units)*(span+meter.Lateness).Seconds()/q.Per.Seconds() + 1e-6
			} else if span >= q.Per || q.Kind == meter.Fixed && !last.at.Truncate(q.Per).Equal(first.at.Truncate(q.Per)) {
				break
			}
			if units += last.Cost[meter.Requests]; float64(units) > allowed {
				return fmt.Errorf("%d units in the %v from %v", units, span, first.at.Format(time.StampMilli))
			}
		}
	}
	return nil
}

func TestNoScheduleOverspendsADay(t *testing.T) {
	const quota, day = 600, 24 * time.Hour
	percent := overSeeds(t, func(f *simFleet) uint64 {
		size, stored, accounts := 2+f.random.IntN(3), pick(f, true, false), pick(f, []string{""}, []string{"a", "b", "c"})
		f.skew = pick(f, 0, 200*time.Millisecond)
		q := meter.Quota{Kind: meter.Daily, Units: quota, Location: time.UTC, Utilization: 1, Reserve: pick(f, 0, 0.1)}
		f.plan = Plan{Instances: int64(size), Limits: []LimitPlan{{Name: ledger.Name{Limit: "day"}, Quota: q, ByAccount: len(accounts) > 1}}}
		time.Sleep(day - 5*time.Second - f.upTo(40*time.Second)) // the fleet starts afresh, and meets midnight
		for range size - pick(f, 0, 0, 1) {
			f.start(f.newDisk(stored))
			time.Sleep(f.upTo(time.Second))
		}
		hot, replacedAt := 0, time.Now()
		for range 500 {
			time.Sleep(f.upTo(300 * time.Millisecond))
			switch in := pick(f, f.running...); f.random.IntN(40) {
			case 0, 1:
				hot++
			case 2:
				in.pause(f.upTo(2 * time.Second))
			case 3, 4, 5:
				if len(f.running) < size {
					f.start(f.newDisk(stored))
					replacedAt = time.Now()
				} else if time.Since(replacedAt) > 6*time.Second { // or every instance may be new to the day
					disk := f.stop(in, pick(f, true, false, false))
					time.Sleep(2 * f.skew)
					f.start(pick(f, disk, f.newDisk(stored)))
					replacedAt = time.Now()
				}
			}
			for _, account := range accounts {
				to := pick(f, hot, hot, f.random.IntN(size)) % len(f.running)
				f.call(f.running[to], Request{Account: account, Cost: meter.Cost{pick[int64](f, 1, 2, 15)}, Priority: pick(f, 1, 1, 2), MaxWait: pick(f, 0, time.Second)})
			}
		}
		fullest := []int64{0}
		for account, calls := range f.end() {
			days := map[time.Time]int64{}
			for _, c := range calls {
				days[c.localAt.Truncate(day)] += c.Cost[meter.Requests]
			}
			for date, units := range days {
				require.LessOrEqual(f.t, units, int64(quota), "account %q on %v; %d instances, stored: %v", account, date, size, stored)
				fullest = append(fullest, units)
			}
		}
		return uint64(100 * slices.Max(fullest) / quota)
	})
	t.Logf("the fuller day of a schedule was %d%% spent, on average", percent/uint64(*seeds))
	assert.Greater(t, percent, uint64(70**seeds), "the fleets must spend to prove anything")
}

// A message may be well formed and still make no sense.
func FuzzReceive(f *testing.F) {
	plan := Plan{Instances: 2, Limits: []LimitPlan{
		{Name: ledger.Name{Limit: "app"}, Quota: meter.Quota{Units: 10, Burst: 10, Per: time.Second, Utilization: 1}},
		{Name: ledger.Name{Limit: "day"}, Quota: meter.Quota{Kind: meter.Daily, Units: 10, Location: time.UTC, Utilization: 1}, ByAccount: true},
	}}
	start := func(t testing.TB) *Limiter {
		l := New(Options{MaxWaiters: 1, MaxScopes: 2, OnFault: func(error) {}, Post: &Post{Send: func(string, []byte) {}}})
		l.meters.exchange.self = 2
		require.NoError(t, l.Apply(plan))
		return l
	}
	l := start(f)
	app, day := l.meters.limits[0].terms, peer.Period{Limit: l.meters.limits[1].terms, Quota: 10, End: 946771200e9} // a bubble's first day
	require.NoError(f, l.Close())
	for _, m := range []peer.Message{
		{Ask: &peer.Ask{Parts: []peer.Part{{Limit: app, Cost: 1}}, Calls: [3]int64{peer.MaxCalls}, Hold: 1}},
		{Plea: &peer.Plea{Period: day, Subject: 1, Needs: 100}},
		{Answer: &peer.Answer{Nonce: 1, Gift: 5, Slots: []peer.Slot{{Until: 1, Calls: 1}}}},
		{Roll: &peer.Roll{Period: day, Taker: 1, Award: 10}},
		{Offer: &day}, {Accept: &peer.Accept{Limit: day.Limit}}, {Page: &peer.Page{Last: true, Base: 10}}, {Left: true},
	} {
		m.From, m.To, m.Seq = 1, 2, 1
		f.Add(m.Encode())
	}
	f.Fuzz(func(t *testing.T, message []byte) {
		synctest.Test(t, func(t *testing.T) {
			l := start(t)
			time.Sleep(2 * time.Second)
			l.Receive(message)
			time.Sleep(time.Second)
			s := l.Snapshot()
			require.NoError(t, l.Close())
			require.LessOrEqual(t, s.Limits[0].Lent, uint64(5))
			require.Zero(t, s.Limits[0].Borrowed+s.Limits[1].Borrowed, "nothing was asked for")
			require.Zero(t, s.Limits[1].Share, "one message gives a starter nothing")
		})
	})
}
