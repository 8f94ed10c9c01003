package status

import (
	"context"
	"encoding/json"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/queue"
	"github.com/sluice/sluice/sluicetest"
)

func newGuard(t testing.TB, config sluice.Config) *sluice.Guard {
	g, err := sluice.New(config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, g.Close()) })
	return g
}

type slowQueue struct {
	fixedQueue
	progress queue.Progress
}

func (q slowQueue) Progress() queue.Progress { return q.progress }

// These are the findings that a single fact gives. The scenarios have those that take time.
func TestPlainFindings(t *testing.T) {
	type stats = sluice.Stats
	recently := func(reason sluice.Reason) func(*stats) {
		return func(s *stats) {
			s.Errors = []sluice.ErrorCount{{Reason: reason, Count: 30}}
			s.Recent.Errors = []sluice.ErrorCount{{Reason: reason, Count: 3}}
		}
	}
	backlog := func(running int, p queue.Progress) Queue {
		p.Behind = time.Minute
		return slowQueue{fixedQueue{Ready: 600, Running: running}, p}
	}
	for says, tc := range map[string]struct {
		change func(*stats)
		queue  Queue
		remedy remedy
	}{
		"3 calls met a permanent error": {change: recently(sluice.ReasonPermanent), remedy: fixPermission},
		"could never have been served":  {change: recently(sluice.ReasonInvalid), remedy: checkSetup},
		"joining the fleet":             {change: func(s *stats) { s.Fleet.Ready = false }, remedy: wait},
		"ranks are unknown":             {change: func(s *stats) { s.Fleet.Weakened = true }, remedy: checkSetup},
		"60 min late": {remedy: batch, change: func(s *stats) {
			s.Caches, s.Recent.Loads = []sluice.CacheStats{{MaxBatch: 1, Slip: time.Hour}}, make([]sluice.Usage, 1)
		}},
		"held back for account “big”": {remedy: slowDown, change: func(s *stats) {
			s.Breakers = []sluice.BreakerStats{{Account: "big", Throttled: true, State: sluice.BreakerOpen, RetryAfter: time.Second}}
		}},
		"open for endpoint “a” and others": {remedy: wait, change: func(s *stats) {
			for _, name := range []string{"c", "a", "b"} {
				s.Breakers = append(s.Breakers, sluice.BreakerStats{Endpoint: name, State: sluice.BreakerOpen, RetryAfter: time.Second})
			}
		}},
		"Adaptive allows 4 calls": {remedy: slowDown, change: func(s *stats) {
			s.InFlightLimit, s.Bounds = 4, []sluice.BoundStats{{Name: "Adaptive", Pressure: sluice.Pressure{Streak: time.Minute}}}
		}},
		"cannot use its store":     {queue: fixedQueue{Failing: true}, remedy: checkSetup},
		"holds 1 dead letter":      {queue: fixedQueue{Dead: 1}, remedy: reviewJobs},
		"holds 2 dead letters":     {queue: fixedQueue{Dead: 2, DeadByCause: []queue.CauseCount{{Cause: queue.CauseUnauthorized}}}, remedy: fixPermission},
		"done in about 5 min":      {queue: backlog(16, queue.Progress{Outgoing: 2}), remedy: wait},
		"not shrinking: 9 come in": {queue: backlog(16, queue.Progress{Incoming: 9, Outgoing: 2}), remedy: slowDown},
		"none is getting done":     {queue: backlog(0, queue.Progress{}), remedy: checkSetup},
		"back: shed MaxWaiters":    {queue: backlog(0, queue.Progress{Reason: sluice.ReasonShed, Limit: "MaxWaiters"}), remedy: wait},
	} {
		t.Run(says, func(t *testing.T) {
			s := stats{Fleet: sluice.FleetStats{Ready: true}, Breakers: []sluice.BreakerStats{{Endpoint: "idle", State: sluice.BreakerHalfOpen, Failures: 20}}}
			h := &handler{stats: func() stats { return s }}
			require.Empty(t, h.report().Findings)
			if tc.queue != nil {
				h.queues = []Queue{tc.queue}
			} else {
				tc.change(&s)
			}
			found := h.report().Findings
			require.Len(t, found, 1)
			assert.Equal(t, tc.remedy, found[0].Remedy)
			assert.Contains(t, found[0].Problem, says)
			assert.Contains(t, get(h, "/").Body.String(), "<b>"+tc.remedy.String()+".</b>")
		})
	}
}

func TestThePageAndTheJSONCountTheSameWaiters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: limits{shop(50, sluice.ByAccount), app(100)}})
		for i := range 279 {
			go g.Wait(t.Context(), ofAccount("abc"[i%3:][:1])) //nolint:errcheck // only the waiting matters
		}
		time.Sleep(1005 * time.Millisecond)
		h := Handler(g)
		var page struct {
			Binding string `json:"binding_limit"`
			Limits  []struct{ Waiting int }
		}
		require.NoError(t, json.NewDecoder(get(h, "/?format=json").Body).Decode(&page))
		assert.Equal(t, "app", page.Binding)
		assert.Equal(t, []struct{ Waiting int }{{0}, {198}}, page.Limits)
		assert.Contains(t, get(h, "/").Body.String(), "Limit “app” binds: 198 calls waiting.")
		assert.Contains(t, get(h, "/").Body.String(), `data-head="Waiting">198`)
	})
}

func TestAFirstLookDoesNotTakeOldTroubleForNew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: limits{app(50)}, Retry: sluice.RetryConfig{Attempts: 1}})
		for range 20 {
			fail(t, g, orders, errDown)
			g.Allow(items)
		}
		require.Len(t, Handler(g).(*handler).report().Findings, 2)
		time.Sleep(15 * time.Second)
		r := Handler(g).(*handler).report()
		assert.Empty(t, r.Findings)
		assert.Equal(t, r.Time.Add(-r.facts.Span), r.RecentSince)
	})
}

func TestWarningsOfAQuotaThatCouldBeOverspent(t *testing.T) {
	day := limits{app(50), {Name: "day", Quota: 1000, Kind: sluice.Daily}}
	discovered := sluice.Partition{Discover: func(context.Context) (sluice.Fleet, error) { return sluice.Fleet{Size: 1}, nil }}
	for want, config := range map[string]sluice.Config{
		"":        {Limits: day, Store: new(sluicetest.Store)},
		"restart": {Limits: day},
		"fleet":   {Limits: day, Store: new(sluicetest.Store), Partition: discovered},
	} {
		h, got := Handler(newGuard(t, config)).(*handler), ""
		for _, w := range h.report().Warnings {
			got += w.Kind
			assert.Contains(t, get(h, "/").Body.String(), "could overspend “day”")
		}
		assert.Equal(t, want, got)
	}
}

func TestABurstDoesNotFillAnHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, with(sluice.Limit{Quota: 5000, Per: time.Hour, Burst: 5000}))
		g.Allow(call{Cost: 100})
		time.Sleep(2 * time.Second)
		assert.InDelta(t, 0.02, Handler(g).(*handler).report().Limits[0].InUse(), 0.001)
	})
}
