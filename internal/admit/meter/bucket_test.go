package meter

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"
)

func TestBucketAgreesWithPlainArithmetic(t *testing.T) {
	for seed := range uint64(200) {
		dice := rand.New(rand.NewPCG(seed, 0))
		var (
			b                      Bucket
			now                    time.Duration
			perSecond, burst, held float64
		)
		for step := range 500 {
			if step%100 == 0 {
				perSecond, burst = float64(1+dice.IntN(100)), float64(1+dice.IntN(20))
				if held = min(held, burst); step == 0 {
					held = burst
				}
				b.Tune(now, perSecond, burst)
			}
			pause := Seconds(dice.ExpFloat64() * 3 / perSecond)
			now, held = now+pause, min(burst, held+pause.Seconds()*perSecond)
			cost := int64(1 + dice.IntN(4))
			wait := max(0, min(float64(cost), burst)-held) / perSecond
			require.InDelta(t, wait, (b.ReadyAt(now, cost, 0) - now).Seconds(), 0.001/perSecond, "seed %d, step %d", seed, step)
			if wait == 0 {
				b.Take(now, float64(cost))
				held -= float64(cost)
			}
		}
	}
}

func TestABucketThatRefillsBeyondTheHorizonStillEmpties(t *testing.T) {
	var b Bucket
	b.Tune(0, 1/Horizon.Seconds(), 100)
	taken := 0
	for ; taken < 200 && b.ReadyAt(0, 1, 0) == 0; taken++ {
		b.Take(0, 1)
	}
	require.Equal(t, 100, taken)
}

func TestBucketAgreesWithXTime(t *testing.T) {
	for seed := range uint64(200) {
		dice := rand.New(rand.NewPCG(seed, 1))
		perSecond, burst, began := 0.01+100*dice.Float64(), 4+dice.IntN(20), time.Now()
		peer := rate.NewLimiter(rate.Limit(perSecond), burst)
		var b Bucket
		var now time.Duration
		b.Tune(now, perSecond, float64(burst))
		for step := range 500 {
			if step%100 == 99 {
				perSecond = 0.01 + 100*dice.Float64()
				peer.SetLimitAt(began.Add(now), rate.Limit(perSecond))
				b.Tune(now, perSecond, float64(burst))
			}
			now += Seconds(dice.ExpFloat64() * 2 / perSecond)
			cost := 1 + dice.IntN(4)
			wait := peer.ReserveN(began.Add(now), cost).DelayFrom(began.Add(now))
			require.InDelta(t, wait, b.ReadyAt(now, int64(cost), 0)-now, float64(time.Microsecond), "seed %d, step %d", seed, step)
			b.Take(now, float64(cost))
		}
	}
}
