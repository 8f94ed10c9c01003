package meter

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func milliseconds(n int) Now { return Now{Mono: time.Duration(n) * time.Millisecond} }

func loan(from, until int, units int64) Loan {
	return Loan{milliseconds(from).Mono, milliseconds(until).Mono, units}
}

func halfOf20(kind Kind, burst int64) *Meter {
	m := new(Meter)
	m.Follow(Now{}, NewRule(Quota{Kind: kind, Units: 20, Burst: 2 * burst, Per: time.Second, Utilization: 1}, Member{Size: 2}))
	return m
}

func TestALoanCountsAsIfUsedAtItsLastInstant(t *testing.T) {
	window := halfOf20(Sliding, 10)
	window.Lend(Now{}, loan(50, 70, 10))
	assert.Equal(t, 1070*time.Millisecond, window.ReadyAt(Now{}, 1, 0))

	bucket := halfOf20(Bucketed, 1)
	bucket.Lend(Now{}, loan(50, 70, 1))
	assert.Equal(t, 170*time.Millisecond, bucket.ReadyAt(Now{}, 1, 0), "it refills only from then")
}

func TestARefundCannotUndoWhatALoanLetOverflow(t *testing.T) {
	m := halfOf20(Bucketed, 10)
	var e Estimate
	m.Charge(Now{}, 1)
	m.Open(&e)
	m.Lend(Now{}, loan(100, 200, 5))
	m.Amend(Now{}, Now{}, &e, 1, 0)
	room, _ := m.Room(milliseconds(200))
	assert.Equal(t, int64(5), room)
}

func TestAPursePaysWhatItCanAndTheMeterTheRest(t *testing.T) {
	m := halfOf20(Sliding, 10)
	m.Charge(Now{}, 9)
	var p Purse
	for _, l := range []Loan{loan(60, 80, 2), loan(10, 30, 1), loan(70, 90, 2)} {
		p.Add(l)
	}
	for _, row := range []struct {
		now, notBefore int
		cost, ahead    int64
		want           int
	}{
		{0, 0, 1, 0, 0}, {0, 0, 2, 0, 10}, {0, 0, 1, 1, 10}, {31, 0, 2, 0, 60}, {0, 0, 5, 0, 70}, {0, 0, 6, 0, 1000},
		{0, 85, 3, 0, 85}, {91, 0, 2, 0, 1000},
	} {
		at := p.ReadyAt(milliseconds(row.now), m, row.cost, row.ahead, milliseconds(row.notBefore).Mono)
		assert.Equal(t, milliseconds(row.want).Mono, at, "%+v", row)
	}
	assert.Equal(t, int64(3), p.Take(75*time.Millisecond, 3))
	assert.Equal(t, int64(1), p.Expire(75*time.Millisecond))
	assert.Equal(t, int64(1), p.Units())
}

func TestAHoldingIsForOnePeriod(t *testing.T) {
	now := Now{Wall: time.Date(2026, 5, 1, 12, 0, 0, 0, time.UTC).UnixNano()}
	rule := NewRule(Quota{Kind: Daily, Units: 900, Location: time.UTC, Reserve: 0.1}, Member{Size: 3})
	var m Meter
	m.Follow(now, rule)
	end, _ := m.Period(now)
	m.Follow(now, rule.Holding(200, end))
	m.Charge(now, 10)
	m.Move(now, -50)
	assert.Equal(t, []int64{140, 120}, []int64{m.Spendable(now, true), m.Spendable(now, false)})
	assert.Equal(t, int64(60), m.Save(now).Dated, "a gift is stored as spending")

	tomorrow := Now{Mono: 12 * time.Hour, Wall: end}
	assert.Zero(t, m.Spendable(tomorrow, true))
}
