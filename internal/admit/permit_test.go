package admit

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/admit/ledger"
	"github.com/sluice/sluice/internal/admit/meter"
)

// twoUnits allows 3 requests and 1,000 tokens in a minute.
func twoUnits(tokens int64) Plan {
	limit := func(name string, unit meter.Unit, units int64) LimitPlan {
		return LimitPlan{Name: ledger.Name{Limit: name}, Unit: unit, Quota: meter.Quota{Units: units, Burst: units, Per: time.Minute, Utilization: 1}}
	}
	return Plan{Instances: 1, Limits: []LimitPlan{limit("requests", meter.Requests, 3), limit("tokens", meter.Tokens, tokens)}}
}

func limiterWith(t *testing.T, p Plan) *Limiter {
	l := New(Options{MaxWaiters: 10, MaxScopes: 10})
	require.NoError(t, l.Apply(p))
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	return l
}

func tokens(n int64) *meter.Cost { return &meter.Cost{meter.Requests: 1, meter.Tokens: n} }

// ask returns a function that finishes the call at its actual cost, or else the refusal.
func ask(t *testing.T, l *Limiter, estimate int64, maxWait time.Duration) (finish func(actual int64), why Refusal) {
	r := &Request{Cost: *tokens(estimate), Attempt: true, MaxWait: maxWait}
	permit, _ := l.Acquire(t.Context(), r, &why)
	return func(actual int64) {
		permit.Tab.Correct(tokens(actual))
		permit.Finish(r, &Outcome{})
	}, why
}

func TestEachLimitIsChargedItsOwnCost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := limiterWith(t, twoUnits(1000))
		for _, step := range []struct {
			estimate int64
			refuser  string
		}{{900, ""}, {200, "tokens"}, {50, ""}, {0, ""}, {0, "requests"}} {
			_, why := ask(t, l, step.estimate, 0)
			assert.Equal(t, step.refuser, why.Limit, "%+v", step)
		}
		s := l.Snapshot()
		assert.Equal(t, []uint64{3, 950}, []uint64{s.Limits[0].Spent, uint64(s.Limits[1].Open)})
	})
}

func TestFinishAmendsTheChargeAndWakesTheLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, began := limiterWith(t, twoUnits(1000)), time.Now()
		first, _ := ask(t, l, 900, 0)
		time.AfterFunc(time.Second, func() { first(50) })
		second, why := ask(t, l, 900, time.Hour)
		require.Zero(t, why)
		assert.Equal(t, time.Second, time.Since(began))
		second(1000)
		_, why = ask(t, l, 0, 0)
		assert.Equal(t, Refusal{Cause: Limited, Scope: ScopeApp, Limit: "tokens", RetryAfter: time.Minute, culprit: &l.meters.limits[1].culprit}, why, "a debt holds up even a free call")
		assert.Zero(t, l.Snapshot().InFlight)
	})
}

func TestAfterALimitChangesOnlyATopUpReachesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := limiterWith(t, twoUnits(2000))
		refund, _ := ask(t, l, 400, 0)
		topUp, _ := ask(t, l, 400, 0)
		require.NoError(t, l.Apply(twoUnits(1000)))
		refund(0)
		topUp(600)
		_, why := ask(t, l, 1, 0)
		assert.Equal(t, "tokens", why.Limit)
	})
}
