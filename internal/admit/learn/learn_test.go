package learn

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

const second = time.Second

func TestARateCreepsUpToItsCeilingAndIsThenForgotten(t *testing.T) {
	r := NewRate(0, second, second, 100)
	for at, want := range map[time.Duration]float64{0: 67.5, 16 * second: 75, 24 * second: 150} {
		assert.InDelta(t, want, r.PerSecond(at), 0.01, at)
	}
	assert.False(t, r.Forgotten(61*second))
	assert.True(t, r.Forgotten(r.ForgottenAt()))
}

func TestOnlyANewEpisodeCutsTheRateToWhatWasAccepted(t *testing.T) {
	r := NewRate(0, 0, second, 100)
	r.Throttled(second/2, second/2, second/2, 1, 100)
	assert.InDelta(t, 67.5, r.PerSecond(0), 0.01)
	for range 51 {
		r.Charge(5*second, 1, 100)
	}
	r.Throttled(5*second, 5*second, 6*second, 1, 100)
	assert.InDelta(t, 50*restart, r.PerSecond(6*second), 0.01)
}

func TestARateWithNoEstimateHoldsNothingBack(t *testing.T) {
	r := NewRate(0, 0, second, 0)
	r.Charge(0, 1000, 0)
	assert.True(t, math.IsInf(r.PerSecond(0), 1))
	assert.Zero(t, r.ReadyAt(0, 1, 1000))
}

func TestARatePacesAndRefunds(t *testing.T) {
	r := NewRate(0, 0, second, 100)
	r.Charge(0, 1, 100)
	assert.InDelta(t, 1/67.5, r.ReadyAt(0, 1, 0).Seconds(), 1e-6)
	r.Refund(0, 0, 1)
	assert.Zero(t, r.ReadyAt(0, 1, 0))
}

func TestAnAllowanceSpreadsOnlyItsLastFifth(t *testing.T) {
	for _, c := range []struct {
		remaining, instances int64
		normal, critical     time.Duration
	}{{21, 1, 0, 0}, {19, 1, 5 * second, 0}, {18, 2, 10 * second, 0}, {1, 2, 100 * second, 100 * second}, {0, 1, 100 * second, 100 * second}} {
		var a Allowance
		a.Observe(0, Report{Quota: 100, Remaining: c.remaining, Reset: 100 * second, Own: 1}, c.instances)
		assert.Equal(t, []time.Duration{c.normal, c.critical}, []time.Duration{a.ReadyAt(0, 1, 0, false), a.ReadyAt(0, 1, 0, true)}, "%+v", c)
		assert.True(t, a.Lapsed(100*second))
	}
}

func TestAnAllowanceDisbelievesAReplyThatWasOvertaken(t *testing.T) {
	var a Allowance
	a.Charge(0, 1, 1)
	a.Charge(0, 1, 2)
	a.Observe(0, Report{Quota: 100, Reset: 100 * second, Own: 1}, 1)
	a.Answered(1, 2, false)
	a.Observe(0, Report{Quota: 100, Remaining: 50, Reset: 100 * second, Own: 1}, 1)
	assert.Equal(t, 100*second, a.ReadyAt(0, 1, 0, true))
}

func TestAnAllowanceThatRefillsWaitsForWhatACallLacks(t *testing.T) {
	var a Allowance
	a.Charge(0, 750, 7)
	a.Charge(0, 300, 8)
	a.Answered(300, 6, true) // which was never charged here
	a.Observe(0, Report{Quota: 2000, Remaining: 400, Refill: 100, Reset: 60 * second, Own: 750}, 1)
	for cost, want := range map[int64]time.Duration{100: 0, 750: 6500 * time.Millisecond, 9000: 19 * second} {
		assert.Equal(t, want, a.ReadyAt(0, cost, 0, false), cost)
	}
	a.Charge(30*second, 2000, 0)
	assert.Equal(t, 31*second, a.ReadyAt(30*second, 100, 0, false), "it refills no further than its quota")
}
