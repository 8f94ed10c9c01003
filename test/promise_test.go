package test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sluice/sluice"
)

// A trial is a random fleet under a random load.
type trial struct {
	Limits      []sluice.Limit
	Utilization float64
	Instances   int
	Ranked      bool
	Calls       []trialCall
}

type trialCall struct {
	sluice.Call
	Instance     int
	At, Patience time.Duration // no patience means Allow
	Cancels      bool          // instead of having a deadline
}

var trials = rapid.Custom(func(t *rapid.T) trial {
	ms := func(least, most int) time.Duration {
		return time.Duration(rapid.IntRange(least, most).Draw(t, "ms")) * time.Millisecond
	}
	tr := trial{
		Utilization: rapid.SampledFrom([]float64{0.5, 0.8, 0.95, 1}).Draw(t, "utilization"),
		Instances:   rapid.IntRange(1, 4).Draw(t, "instances"),
		Ranked:      rapid.Bool().Draw(t, "ranked"),
	}
	for range rapid.IntRange(1, 4).Draw(t, "limits") {
		l := sluice.Limit{
			Quota:     rapid.IntRange(tr.Instances, 40).Draw(t, "quota"),
			Per:       ms(100, 1000),
			Kind:      rapid.SampledFrom([]sluice.Kind{sluice.Sliding, sluice.Bucket, sluice.Fixed}).Draw(t, "kind"),
			By:        sluice.By(rapid.IntRange(0, 3).Draw(t, "by")),
			Endpoints: rapid.SampledFrom([][]string{nil, {"a"}, {"b"}, {"b", "c"}}).Draw(t, "endpoints"),
		}
		l.Burst = rapid.IntRange(tr.Instances, 2*l.Quota).Draw(t, "burst")
		tr.Limits = append(tr.Limits, l)
	}
	for range 120 {
		tr.Calls = append(tr.Calls, trialCall{
			Call: sluice.Call{
				Endpoint: rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "endpoint"),
				Account:  rapid.SampledFrom([]string{"x", "y", "z"}).Draw(t, "account"),
				Cost:     rapid.SampledFrom([]int{1, 1, 1, 1, 2, 5}).Draw(t, "cost"),
				Priority: sluice.Priority(rapid.IntRange(-1, 1).Draw(t, "priority")),
			},
			Instance: rapid.IntRange(0, tr.Instances-1).Draw(t, "instance"),
			At:       ms(0, 2000),
			Patience: rapid.SampledFrom([]time.Duration{0, 50 * time.Millisecond, time.Second, 5 * time.Second}).Draw(t, "patience"),
			Cancels:  rapid.Bool().Draw(t, "cancels"),
		})
	}
	return tr
})

// A departure is a call that got its permit.
type departure struct {
	*trialCall
	left time.Time
}

// run plays the trial, and every few milliseconds shows inspect the waiters, in
// the order in which they are due to be served, and the calls that have left.
func (tr *trial) run(t *testing.T, inspect func(waiting []*trialCall, left []departure)) []departure {
	guards := make([]*sluice.Guard, tr.Instances)
	for i := range guards {
		partition := sluice.Partition{Instances: tr.Instances}
		if tr.Ranked {
			partition.Rank = i + 1
		}
		guards[i] = newGuard(t, sluice.Config{Limits: tr.Limits, Utilization: tr.Utilization, Partition: partition})
	}
	var (
		mu      sync.Mutex
		waiting []*trialCall
		left    []departure
		wg      sync.WaitGroup
	)
	for i := range tr.Calls {
		c := &tr.Calls[i]
		wg.Go(func() {
			time.Sleep(c.At + time.Duration(i)) // no two arrive together
			mu.Lock()
			waiting = append(waiting, c)
			mu.Unlock()
			admitted := c.ask(guards[c.Instance])
			mu.Lock()
			defer mu.Unlock()
			waiting = slices.DeleteFunc(waiting, func(w *trialCall) bool { return w == c })
			if admitted {
				left = append(left, departure{c, time.Now()})
			}
		})
	}
	for end := time.Now().Add(5 * time.Second); inspect != nil && time.Now().Before(end); {
		time.Sleep(17 * time.Millisecond)
		synctest.Wait()
		mu.Lock()
		slices.SortStableFunc(waiting, func(a, b *trialCall) int { return int(b.Priority - a.Priority) })
		line, gone := slices.Clone(waiting), slices.Clone(left)
		mu.Unlock()
		inspect(line, gone)
	}
	wg.Wait()
	return left
}

func (c *trialCall) ask(g *sluice.Guard) bool {
	if c.Patience == 0 {
		ok, _ := g.Allow(c.Call)
		return ok
	}
	if c.Cancels {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		defer time.AfterFunc(c.Patience, cancel).Stop()
		return g.Wait(ctx, c.Call) == nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), c.Patience)
	defer cancel()
	return g.Wait(ctx, c.Call) == nil
}

// shareQuota reports whether two calls draw on the same quota of l.
func shareQuota(l sluice.Limit, a, b *trialCall) bool {
	covers := func(c *trialCall) bool { return l.Endpoints == nil || slices.Contains(l.Endpoints, c.Endpoint) }
	return covers(a) && covers(b) &&
		(l.By&sluice.ByAccount == 0 || a.Account == b.Account) && (l.By&sluice.ByEndpoint == 0 || a.Endpoint == b.Endpoint)
}

func (tr *trial) span(l sluice.Limit) time.Duration {
	return time.Duration(float64(l.Per) / tr.Utilization)
}

func (tr *trial) share(n, instance int) int {
	if tr.Ranked && instance < n%tr.Instances {
		return n/tr.Instances + 1
	}
	return n / tr.Instances
}

func eachTrial(t *testing.T, check func(*testing.T, *trial)) {
	for seed := range 150 {
		tr := trials.Example(seed)
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { synctest.Test(t, func(t *testing.T) { check(t, &tr) }) })
	}
}

func TestNoWindowExceedsThePromise(t *testing.T) {
	departures := 0
	eachTrial(t, func(t *testing.T, tr *trial) {
		left := tr.run(t, nil)
		departures += len(left)
		for _, l := range tr.Limits {
			for i := range left {
				tr.checkSpansFrom(t, l, left[i:])
			}
		}
	})
	require.Greater(t, departures, 5000, "the trials must admit calls to prove anything")
}

// checkSpansFrom checks every span that begins with the first of the departures.
func (tr *trial) checkSpansFrom(t *testing.T, l sluice.Limit, left []departure) {
	first, headroom := left[0], tr.span(l)-l.Per
	// A fixed window is worst off when its first call arrives as late as it may.
	windowEnd := time.Unix(0, (first.left.Add(headroom).UnixNano()/int64(l.Per)+1)*int64(l.Per))
	burst, share := tr.share(l.Burst, first.Instance), tr.share(l.Quota, first.Instance)
	rate := max(float64(share), float64(l.Quota)/float64(tr.Instances)) / tr.span(l).Seconds()
	fleet, own := 0, 0
	for _, d := range left {
		if !shareQuota(l, first.trialCall, d.trialCall) {
			continue
		}
		elapsed := d.left.Sub(first.left)
		fleet += d.Cost
		if d.Instance == first.Instance {
			own += d.Cost
			if paced := float64(max(burst, d.Cost)+max(0, d.Cost-burst)) + rate*(elapsed+2*time.Millisecond).Seconds(); float64(own) > paced+0.01 {
				t.Fatalf("%d units left in %v, but %+v paces %.2f", own, elapsed, l, paced)
			}
		}
		inWindow := l.Kind == sluice.Sliding && elapsed < tr.span(l) || l.Kind == sluice.Fixed && d.left.Before(windowEnd)
		if inWindow && (own > share || fleet > l.Quota) {
			t.Fatalf("%d units of one instance and %d of the fleet left in %v under %+v", own, fleet, elapsed, l)
		}
	}
}

func TestNoWaiterSleepsWhileItCouldBeServed(t *testing.T) {
	judged := 0
	eachTrial(t, func(t *testing.T, tr *trial) {
		tr.Ranked = false // ranks delay calls on purpose, to stagger the fleet
		tr.run(t, func(waiting []*trialCall, left []departure) {
			for i, w := range waiting {
				if slices.ContainsFunc(waiting[:i], func(ahead *trialCall) bool { return tr.compete(ahead, w) }) {
					continue
				}
				judged++
				if !slices.ContainsFunc(tr.Limits, func(l sluice.Limit) bool { return tr.holdsBack(l, w, left) }) {
					t.Fatalf("%+v waits though %+v have room", *w, tr.Limits)
				}
			}
		})
	})
	require.Greater(t, judged, 5000, "the trials must have waiters to prove anything")
}

func (tr *trial) compete(a, b *trialCall) bool {
	return a.Instance == b.Instance && slices.ContainsFunc(tr.Limits, func(l sluice.Limit) bool { return shareQuota(l, a, b) })
}

// holdsBack replays the departures through a model of l, and reports whether it
// lacks room for w.
func (tr *trial) holdsBack(l sluice.Limit, w *trialCall, left []departure) bool {
	burst := float64(l.Burst / tr.Instances)
	rate := float64(l.Quota) / float64(tr.Instances) / tr.span(l).Seconds()
	var last time.Time
	level, inWindow := burst, 0
	for _, d := range left {
		if d.Instance == w.Instance && shareQuota(l, w, d.trialCall) {
			level, last = min(burst, level+rate*d.left.Sub(last).Seconds())-float64(d.Cost), d.left
			if time.Since(d.left) <= tr.span(l)+1 {
				inWindow += d.Cost
			}
		}
	}
	if last.IsZero() {
		return false
	}
	return level+rate*time.Since(last).Seconds() < min(burst, float64(w.Cost))+0.001 ||
		l.Kind != sluice.Bucket && inWindow+w.Cost > l.Quota/tr.Instances
}
