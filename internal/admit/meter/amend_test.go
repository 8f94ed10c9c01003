package meter

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// second returns an instant of a box that started at a true midnight.
func second(s float64) Now {
	return Now{Mono: Seconds(s), Wall: boxMidnight.UnixNano() + int64(Seconds(s))}
}

// meterOf returns a meter of 10 units in 10 s, or in a day, that its pace never holds back.
func meterOf(kind Kind) *Meter {
	m := &Meter{}
	m.Follow(second(0), NewRule(Quota{Kind: kind, Units: 10, Burst: 100, Per: 10 * time.Second, Utilization: 1, Location: time.UTC}, Member{Size: 1}))
	return m
}

func room(m *Meter, at float64) int64 {
	units, _ := m.Room(second(at))
	return units
}

func TestAnAmendmentBelongsToTheChargeThatItCorrects(t *testing.T) {
	m := meterOf(Sliding)
	for at := range 3 {
		m.Charge(second(float64(at)), 3)
	}
	m.Amend(second(5), second(0), nil, 3, 1)
	m.Amend(second(5), second(1), nil, 3, 7)
	assert.Equal(t, second(11).Mono, m.ReadyAt(second(5), 1, 0), "the top-up has run it into debt")
	assert.Equal(t, []int64{0, 0, 7, 10}, []int64{room(m, 5), room(m, 10), room(m, 11), room(m, 12)})
}

func TestARefundNeverReachesALaterWindow(t *testing.T) {
	for kind, later := range map[Kind]float64{Sliding: 11, Fixed: 11, Daily: 86_401} {
		m := meterOf(kind)
		m.Charge(second(1), 8)
		m.Amend(second(2), second(1), nil, 8, 6)
		assert.EqualValues(t, 4, room(m, 2), kind)
		m.Charge(second(later), 5)
		m.Amend(second(later), second(1), nil, 6, 0)
		assert.EqualValues(t, 5, room(m, later), kind)
	}
}

func TestARefundLeavesABucketNoFullerThanTheRealCostsWould(t *testing.T) {
	type take struct {
		at              time.Duration
		charged, actual float64
	}
	refunded := 0.0
	for seed := range uint64(200) {
		dice := rand.New(rand.NewPCG(seed, 0))
		var b Bucket
		b.Tune(0, 1, 10)
		var takes []take
		for now := time.Duration(0); now < time.Minute; now += time.Duration(dice.Int64N(int64(3 * time.Second))) {
			if i := dice.IntN(2 * (len(takes) + 1)); i >= len(takes) || takes[i].actual != takes[i].charged {
				cost := float64(1 + dice.IntN(6))
				b.Take(now, cost)
				takes = append(takes, take{now, cost, cost})
			} else {
				before := b.Level(now)
				takes[i].actual = float64(dice.IntN(int(takes[i].charged)))
				b.Refund(takes[i].at, takes[i].charged, takes[i].charged-takes[i].actual)
				refunded += b.Level(now) - before
			}
			var ideal Bucket
			ideal.Tune(0, 1, 10)
			for _, take := range takes {
				ideal.Take(take.at, take.actual)
			}
			require.LessOrEqual(t, b.Level(now), ideal.Level(now)+1e-9, "seed %d", seed)
		}
	}
	assert.Greater(t, refunded, 200.0, "the refunds must give something to prove anything")
}

func TestARefundOfAnEstimateIsExactlyWhatTheRealCostWouldHaveLeft(t *testing.T) {
	type take struct {
		at       Now
		units    int64
		estimate *Estimate // nil once closed
	}
	for seed := range uint64(200) {
		dice := rand.New(rand.NewPCG(seed, 0))
		rule := NewRule(Quota{Kind: Bucketed, Units: 10, Burst: 100, Per: time.Second, Utilization: 1}, Member{Size: 1})
		var m Meter
		m.Follow(second(0), rule)
		var takes []*take
		for at := 0.0; at < 60; at += 2 * dice.Float64() {
			switch now, i := second(at), dice.IntN(8); {
			case i >= len(takes) || takes[len(takes)-1-i].estimate == nil:
				take := &take{now, dice.Int64N(50), &Estimate{}}
				m.Charge(now, take.units)
				m.Open(take.estimate)
				takes = append(takes, take)
			case dice.IntN(4) == 0:
				take := takes[len(takes)-1-i]
				m.Close(take.estimate)
				take.estimate = nil
			default:
				take := takes[len(takes)-1-i]
				actual := dice.Int64N(take.units/4 + 1)
				m.Amend(now, take.at, take.estimate, take.units, actual)
				take.units = actual
			}
			var ideal Meter
			ideal.Follow(second(0), rule)
			for _, take := range takes {
				ideal.Charge(take.at, take.units)
			}
			require.InDelta(t, ideal.bucket.Level(second(at).Mono), m.bucket.Level(second(at).Mono), 1e-6, "seed %d", seed)
		}
	}
}
