package line

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/admit/meter"
)

// A pacedGate passes one unit in each interval, and counts the questions put to it.
type pacedGate struct {
	level    Level
	interval time.Duration
	freeAt   time.Duration
	asked    int
}

func (g *pacedGate) Level() Level { return g.level }

func (g *pacedGate) ReadyAt(now meter.Now, _, ahead int64, _ int) time.Duration {
	if g.asked++; g.freeAt == meter.Never {
		return meter.Never
	}
	return max(now.Mono, g.freeAt) + time.Duration(ahead)*g.interval
}

func (g *pacedGate) Charge(now meter.Now, cost int64, _ uint64) {
	g.freeAt = now.Mono + time.Duration(cost)*g.interval
}

// A rig is a line with a clock, and a note of who left when.
type rig struct {
	Line
	now, next time.Duration
	left      []string
}

type call struct {
	Waiter
	rig   *rig
	name  string
	route []Step
}

func (c *call) Route(meter.Now) ([]Step, bool)           { return c.route, true }
func (c *call) Stopped(meter.Now, []Step, time.Duration) {}

func (c *call) Admit(now meter.Now) {
	for _, s := range c.route {
		s.Gate.Charge(now, s.Cost, 0)
	}
	c.rig.left = append(c.rig.left, fmt.Sprint(c.name, "@", now.Mono))
}

func steps(cost int64, gates ...*pacedGate) (route []Step) {
	for _, g := range gates {
		route = append(route, Step{Gate: g, Cost: cost})
	}
	return route
}

func (r *rig) add(name string, priority int, path Path, route []Step) *call {
	c := &call{rig: r, name: name, route: route}
	c.Client, c.Priority, c.Cost, c.TurnCost = c, priority, meter.Cost{route[0].Cost}, 1000*route[0].Cost
	r.Add(r.now, &c.Waiter, path, route, route[0].Gate)
	r.dispatch()
	return c
}

func (r *rig) dispatch() { r.next = r.Dispatch(meter.Now{Mono: r.now}) }

func (r *rig) drain() []string {
	for r.next != meter.Never {
		r.now = r.next
		r.dispatch()
	}
	return r.left
}

func group(limits uint64) Path { return Path{Group: Signature{Limits: limits}} }

func TestWaitersLeaveByPriorityThenArrival(t *testing.T) {
	r, app := &rig{}, &pacedGate{level: Group, interval: time.Second, freeAt: time.Second}
	for i, priority := range []int{0, 1, 2, 1} {
		r.add(fmt.Sprint(i), priority, Path{Account: fmt.Sprint(i)}, steps(1, app))
	}
	assert.Equal(t, [Priorities]int{1, 2, 1}, r.Counts())
	assert.Equal(t, "0", r.Last().Client.(*call).name)
	assert.Equal(t, []string{"2@1s", "1@2s", "3@3s", "0@4s"}, r.drain())
}

func TestAWaiterHoldsUpOnlyThoseWhoWouldDelayIt(t *testing.T) {
	r := &rig{}
	narrow, wide := &pacedGate{level: Group, interval: time.Second}, &pacedGate{level: Group, interval: time.Second, freeAt: 2500 * time.Millisecond}
	r.add("both", 1, group(3), steps(1, narrow, wide))
	for range 3 {
		r.add("narrow", 1, group(1), steps(1, narrow))
	}
	r.add("other", 1, group(4), steps(1, &pacedGate{level: Group}))
	assert.Equal(t, []string{"narrow@0s", "other@0s", "narrow@1s", "both@2.5s", "narrow@3.5s"}, r.drain())
}

func TestANewcomerIsDecidedByTheSameRule(t *testing.T) {
	r := &rig{}
	narrow, wide := &pacedGate{level: Account, interval: 2 * time.Second}, &pacedGate{level: Group, interval: time.Second, freeAt: time.Second}
	r.add("waiter", 1, Path{}, steps(1, narrow, wide))
	for priority, want := range []bool{true, true, false} {
		_, held := r.Decide(meter.Now{}, steps(1, narrow), priority, Newcomer)
		assert.Equal(t, want, held, "priority %d", priority)
	}
	assert.Equal(t, Forecast{At: 2 * time.Second, Likely: 2 * time.Second, Bottleneck: narrow, Held: true, Behind: true}, r.Forecast(meter.Now{}, steps(1, narrow, wide), Path{}, 1, true))
	assert.Equal(t, Forecast{At: time.Second, Likely: time.Second, Bottleneck: wide, Held: true}, r.Forecast(meter.Now{}, steps(1, narrow, wide), Path{}, 2, true))
}

func TestAPokeWakesThoseAtAGateThatCannotTellTheTime(t *testing.T) {
	r, shut := &rig{}, &pacedGate{level: Account, freeAt: meter.Never}
	for i := range 3 {
		r.add(fmt.Sprint(i), 1, Path{Endpoint: fmt.Sprint(i)}, steps(1, shut))
	}
	require.Empty(t, r.drain())
	require.True(t, r.Knows(shut))
	shut.freeAt = 0
	r.Poke(meter.Now{Mono: r.now}, shut)
	r.dispatch()
	assert.Equal(t, []string{"0@0s", "1@0s", "2@0s"}, r.left)
	assert.False(t, r.Knows(shut))
}

func TestAGroupAsleepKeepsNoOtherFromASharedGate(t *testing.T) {
	r := &rig{}
	account, slow := &pacedGate{level: Account, interval: time.Second, freeAt: time.Second}, &pacedGate{level: Group, interval: time.Hour, freeAt: time.Hour}
	for i := range 3 {
		r.add("slow", 1, Path{Group: Signature{Limits: 3}, Endpoint: fmt.Sprint(i)}, steps(1, account, slow))
	}
	r.add("quick", 1, group(1), steps(1, account))
	assert.Equal(t, "quick@1s", r.drain()[0])
}

// The work is counted in questions to gates, so that this needs no clock.
func TestOneAccountOnManyEndpointsDrainsAsCheaplyAsOnOne(t *testing.T) {
	const waiters = 3000
	for name, c := range map[string]struct{ account, app time.Duration }{
		"the account binds": {time.Second, 0}, "the app binds": {0, time.Second}, "both do": {time.Second, time.Second + 1}, "a pause": {},
	} {
		questions := func(endpoints int) int {
			r := &rig{}
			account, app := &pacedGate{level: Account, interval: c.account, freeAt: time.Hour}, &pacedGate{level: Group, interval: c.app}
			for i := range waiters {
				r.add("", 1, Path{Endpoint: fmt.Sprint(i % endpoints)}, steps(1, account, app))
			}
			require.Len(t, r.drain(), waiters)
			return account.asked + app.asked
		}
		one, many := questions(1), questions(waiters)
		t.Logf("%s: %d questions on one endpoint, and %d on many", name, one, many)
		assert.LessOrEqual(t, many, 3*one, name)
	}
}

func TestEveryWaiterLeavesAndNothingIsLeft(t *testing.T) {
	for seed := range uint64(300) {
		dice, r := rand.New(rand.NewPCG(seed, 0)), &rig{}
		if seed%2 == 1 {
			r.BeFair()
		}
		gates := func(level Level) (all [3]*pacedGate) {
			for i := range all {
				all[i] = &pacedGate{level: level, interval: time.Duration(dice.IntN(4)) * time.Second}
			}
			return all
		}
		accounts, endpoints, groups := gates(Account), gates(Endpoint), gates(Group)
		var calls []*call
		for range 100 {
			a, e, g := dice.IntN(3), dice.IntN(3), dice.IntN(3)
			path := Path{Signature{Limits: uint64(g)}, fmt.Sprint(e), fmt.Sprint(a)}
			calls = append(calls, r.add("", dice.IntN(Priorities), path, steps(1+dice.Int64N(3), append([]*pacedGate{accounts[a], endpoints[e]}, groups[g:]...)...)))
			if c := calls[dice.IntN(len(calls))]; dice.IntN(4) == 0 && c.Waiting() {
				r.Remove(&c.Waiter)
			}
			r.now += time.Duration(dice.IntN(2)) * time.Second
			r.dispatch()

			waiting := slices.Clone(r.All())
			require.Len(t, waiting, r.Len())
			if waiting = slices.DeleteFunc(waiting, func(w *Waiter) bool { return w != w.lane.first }); len(waiting) > 0 {
				first := slices.MinFunc(waiting, func(a, b *Waiter) int { return cmp.Compare(a.Rank(), b.Rank()) })
				_, held := r.Decide(meter.Now{Mono: r.now}, first.Client.(*call).route, first.Priority, first.place())
				require.True(t, held, "seed %d: the first waiter could leave", seed)
			}
		}
		r.drain()
		require.Equal(t, []int{0, 0, 0, 0}, []int{r.Len(), len(r.groups), len(r.queues), r.sleepers.Len()}, "seed %d", seed)
	}
}
