package status

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/queue"
)

type fixedQueue queue.Stats

func (q fixedQueue) Stats() queue.Stats { return queue.Stats(q) }

func quiet() sluice.Stats {
	paced := func(l sluice.Limit) sluice.LimitStats {
		l.Quota, l.Per = 100, time.Second
		return sluice.LimitStats{Limit: l, Share: 100, Rate: 80, Learned: 80, Recent: []int{80, 0, 10, 10}}
	}
	return sluice.Stats{
		Admitted: 100,
		Fleet:    sluice.FleetStats{Size: 1, Divisor: 1, Ready: true},
		Limits: []sluice.LimitStats{
			paced(sluice.Limit{Name: "app"}),
			paced(sluice.Limit{Name: "shop", By: sluice.ByAccount}),
			paced(sluice.Limit{Name: "orders", Endpoints: []string{"orders"}}),
			{Limit: sluice.Limit{Name: "day", Quota: 1000, Kind: sluice.Daily, Reserve: 0.2}, Share: 1000, Used: 100},
		},
		Endpoints: []sluice.Usage{{Name: "items", Units: 75}, {Name: "orders", Units: 25}},
		Accounts:  []sluice.Usage{{Name: "big", Units: 90}, {Name: "small", Units: 10}},
	}
}

func TestDiagnosis(t *testing.T) {
	type stats = sluice.Stats
	failing := func(reason sluice.Reason, limit string) func(*stats) {
		return func(s *stats) { s.Errors = []sluice.ErrorCount{{Reason: reason, Limit: limit, Count: 3}} }
	}
	unbatched := []sluice.CacheStats{{Name: "items", Loads: 75, MaxBatch: 1}}
	for name, tc := range map[string]struct {
		change  func(*stats)
		binding string
		remedy  remedy
		says    string
	}{
		"full rate": {func(s *stats) { s.Limits[0].Recent = []int{80, 80} }, "app", buyVolume, "100% used. Endpoint “items” takes 75%"},
		"waiters put down to a limit with room": {func(s *stats) {
			s.Limits[0].Recent, s.Limits[1].Waiting, s.Waiting = []int{80, 80}, 200, map[sluice.Priority]int{sluice.Normal: 200}
		}, "app", buyVolume, "200 calls waiting"},
		"background flood": {func(s *stats) {
			s.Limits[0].Waiting, s.Limits[2].Waiting, s.Waiting = 500, 1, map[sluice.Priority]int{sluice.Background: 500}
		}, "app", slowDown, "500 calls waiting"},
		"every slot taken": {func(s *stats) {
			s.Limits[0] = sluice.LimitStats{Limit: sluice.Limit{Name: "streams", Quota: 2, Kind: sluice.Concurrent}, Share: 2, Open: 2, Waiting: 8}
		}, "streams", buyVolume, "100% used, 8 calls waiting"},
		"waiters for tokens": {func(s *stats) { s.Limits[0].Limit.Unit, s.Limits[0].Waiting = sluice.Tokens, 40 }, "app", buyVolume, "40 calls waiting"},
		"unbatched cache":    {func(s *stats) { s.Limits[0].Waiting, s.Caches = 90, unbatched }, "app", batch, "90 calls waiting"},
		"cache of another endpoint": {func(s *stats) { s.Limits[2].Waiting, s.Caches = 90, unbatched },
			"orders", buyVolume, "90 calls waiting."},
		"one busy account": {func(s *stats) { s.Limits[1].Waiting, s.Limits[1].Recent = 5, []int{88, 88} }, "shop", spreadAccounts, "Account “big” makes 90%"},
		"learned rate":     {func(s *stats) { s.Limits[0].Learned = 10 }, "app", slowDown, "100% used"},
		"limit of a key":   {func(s *stats) { s.Limits[0].Key, s.Limits[0].Waiting = "k", 90 }, "k/app", buyVolume, "“k/app”"},
		"only the reserve": {func(s *stats) { s.Limits[3].Used = 800 }, "day", buyVolume, "80% used"},
		"refusals":         {failing(sluice.ReasonExhausted, "day"), "day", buyVolume, "3 calls refused"},
		"throttles":        {func(s *stats) { s.Throttles = 1200 }, "", slowDown, "1,200 calls"},
		"throttle breaker": {func(s *stats) {
			s.Breakers = []sluice.BreakerStats{{Account: "big", Throttled: true, State: sluice.BreakerOpen}}
		}, "", slowDown, "account “big”"},
		"credit spent": {func(s *stats) { s.Pauses = []sluice.PauseStats{{Exhausted: true}} }, "", buyVolume, "spent for the app"},
		"outage": {func(s *stats) {
			s.Breakers = []sluice.BreakerStats{{Endpoint: "a", State: sluice.BreakerOpen}, {Endpoint: "b", State: sluice.BreakerHalfOpen, RetryAfter: time.Second}, {State: sluice.BreakerClosed}}
		}, "", wait, "endpoint “a” and endpoint “b”."},
		"wide outage": {func(s *stats) {
			s.Breakers = slices.Repeat([]sluice.BreakerStats{{Endpoint: "a", State: sluice.BreakerOpen}}, 3)
		}, "", wait, "endpoint “a” and 2 more"},
		"failures":      {failing(sluice.ReasonFailed, ""), "", wait, "3 calls failed"},
		"expired token": {failing(sluice.ReasonUnauthorized, ""), "", fixPermission, "token"},
		"permanent":     {failing(sluice.ReasonPermanent, ""), "", fixPermission, "permanent"},
		"revoked key":   {func(s *stats) { s.Keys = []sluice.KeyStats{{Name: "k", Revoked: true}} }, "", fixPermission, "key “k”"},
		"full line":     {failing(sluice.ReasonShed, "MaxWaiters"), "", slowDown, "MaxWaiters"},
		"store":         {failing(sluice.ReasonStore, ""), "", checkSetup, "stored"},
		"degraded":      {func(s *stats) { s.Degraded = true }, "", checkSetup, "Degraded"},
		"joining":       {func(s *stats) { s.Fleet.Ready = false }, "", wait, "joining"},
		"discovery":     {func(s *stats) { s.Fleet.Failing = true }, "", checkSetup, "discovery"},
		"weakened":      {func(s *stats) { s.Fleet.Weakened = true }, "", checkSetup, "ranks"},
		"slip":          {func(s *stats) { s.Caches = []sluice.CacheStats{{MaxBatch: 1, Slip: time.Hour}} }, "", batch, "60 min late"},
	} {
		t.Run(name, func(t *testing.T) {
			s := quiet()
			s.Limits[1].Waiting, s.Limits[2].Waiting = 1, 3 // mere pacing
			h := &handler{stats: func() stats { return s }}
			require.Empty(t, h.report().Findings)
			tc.change(&s)
			r := h.report()
			require.Equal(t, tc.binding, r.Binding)
			require.Len(t, r.Findings, 1)
			require.Equal(t, tc.remedy, r.Findings[0].Remedy)
			require.Contains(t, r.Findings[0].Problem, tc.says)
			require.Contains(t, get(h, "/").Body.String(), "<b>"+tc.remedy.String()+".</b>")
		})
	}
}

func TestBreakerOfAnIdleEndpointIsNoOutage(t *testing.T) {
	s := quiet()
	s.Breakers = []sluice.BreakerStats{{Endpoint: "a", State: sluice.BreakerHalfOpen}, {Account: "b", Throttled: true, State: sluice.BreakerHalfOpen}}
	h := &handler{stats: func() sluice.Stats { return s }}
	require.Empty(t, h.report().Findings)
}

func TestTableAgreesWithTheFindingOnWaiters(t *testing.T) {
	s := quiet()
	s.Limits[0].Recent, s.Limits[0].Waiting, s.Limits[1].Waiting = []int{80, 80}, 10, 190
	s.Waiting = map[sluice.Priority]int{sluice.Normal: 200}
	body := get(&handler{stats: func() sluice.Stats { return s }}, "/").Body.String()
	require.Contains(t, body, "200 calls waiting")
	require.Contains(t, body, `<td class="n">200`+"\n")
	require.Contains(t, body, `<td class="n">190<small>of those 200</small>`)
}

func TestUrgentFindingsComeFirst(t *testing.T) {
	h := &handler{stats: quiet, queues: []Queue{
		fixedQueue{Name: "a", Dead: 2, DeadByCause: []queue.CauseCount{{Cause: queue.CauseUnauthorized, Count: 2}}},
		fixedQueue{Name: "b", Dead: 1, Failing: true},
	}}
	var remedies []remedy
	for _, f := range h.report().Findings {
		remedies = append(remedies, f.Remedy)
	}
	require.Equal(t, []remedy{checkSetup, fixPermission, reviewJobs}, remedies)
}

func TestFormats(t *testing.T) {
	for s, want := range map[seconds]string{0: "0 s", 0.0123: "12 ms", 1.26: "1.3 s", 600: "10 min", 9000: "2.5 h", 31 * 86400: "31 days"} {
		require.Equal(t, want, s.String())
	}
	for x, want := range map[float64]string{0.00123: "0.0012", 9.99: "10", 999.6: "1,000", 1234567: "1,234,567"} {
		require.Equal(t, want, number(x))
	}
}
