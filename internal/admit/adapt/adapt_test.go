package adapt

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// A service has workers, and callers who always fill the limit. Its times are in units of the mean work.
type service struct {
	limit   *Limit
	now     float64
	serial  uint64
	queued  []call
	running []call
}

type call struct {
	serial     uint64
	sent, ends float64
}

// run returns the part of the workers' time that was used, and the mean latency in units of slowness.
func (s *service) run(span float64, workers int, slowness float64, work func() float64) (used, latency float64) {
	var took []float64
	for end := s.now + span; s.now < end; {
		for len(s.queued)+len(s.running) < s.limit.Calls() {
			s.serial++
			s.queued = append(s.queued, call{serial: s.serial, sent: s.now})
		}
		for ; len(s.queued) > 0 && len(s.running) < workers; s.queued = s.queued[1:] {
			s.running = append(s.running, call{s.queued[0].serial, s.queued[0].sent, s.now + slowness*work()})
		}
		first := 0
		for i, c := range s.running {
			if c.ends < s.running[first].ends {
				first = i
			}
		}
		c := s.running[first]
		s.now, took = c.ends, append(took, (c.ends-c.sent)/slowness)
		s.limit.Ended(c.serial, s.serial, time.Duration(c.ends*1e9), len(s.queued)+len(s.running))
		s.limit.Replied(time.Duration((c.ends-c.sent)*float64(time.Second)), len(s.queued)+len(s.running))
		s.running = slices.Delete(s.running, first, first+1)
	}
	for _, t := range took {
		latency += t / float64(len(took))
	}
	return float64(len(took)) * slowness / span / float64(workers), latency
}

func TestTheLimitKeepsAServiceBusyAndItsQueueShort(t *testing.T) {
	for name, row := range map[string]struct {
		work    func(*rand.Rand) float64
		slowest float64 // the mean latency allowed
	}{
		"constant":    {func(*rand.Rand) float64 { return 1 }, 1.6},
		"steady":      {func(r *rand.Rand) float64 { return 0.8 + 0.4*r.Float64() }, 1.6},
		"exponential": {(*rand.Rand).ExpFloat64, 2.5},
		"two kinds":   {func(r *rand.Rand) float64 { return []float64{0.25, 0.25, 0.25, 0.25, 4}[r.IntN(5)] }, 3.2},
		"a long tail": {func(r *rand.Rand) float64 { return (1 + 19*math.Floor(r.Float64()+0.02)) / 1.38 }, 2},
	} {
		for seed := range uint64(3) {
			r, s := rand.New(rand.NewPCG(seed, 0)), &service{limit: New(1, 1000, 0)}
			for i, phase := range []struct {
				workers  int
				slowness float64
			}{{20, 1}, {10, 1}, {20, 1}, {20, 2}} {
				used, latency := s.run(600, phase.workers, phase.slowness, func() float64 { return row.work(r) })
				assert.Greater(t, used, 0.9, "%s, seed %d, phase %d", name, seed, i)
				assert.Less(t, latency, row.slowest, "%s, seed %d, phase %d", name, seed, i)
			}
		}
	}
}

func TestTheLimitDoesNotDriftInALongOverload(t *testing.T) {
	r, s := rand.New(rand.NewPCG(1, 0)), &service{limit: New(1, 1000, 0)}
	work := func() float64 { return 0.5 + r.Float64() }
	s.run(20_000, 5, 1, work)
	used, latency := s.run(1000, 5, 1, work)
	assert.Greater(t, used, 0.95)
	assert.Less(t, latency, 1.7)
}

func TestOnlyLateFailuresLowerTheLimit(t *testing.T) {
	l := New(2, 100, 0)
	for range 100 {
		l.Replied(time.Second, 1)
	}
	for range 1000 {
		l.Failed(time.Second, false, l.Calls())
	}
	assert.Equal(t, idle, l.Calls())
	for range 1000 {
		l.Failed(3*time.Second, false, l.Calls())
	}
	assert.Equal(t, 2, l.Calls(), "though they all take equally long")
}
