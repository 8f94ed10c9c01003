// Package soak runs every feature together under seeded faults:
//
//	go test -race ./test/soak -v -timeout 0 -soak=10m
//
// The clock is simulated unless -realclock is given. Goroutines still run in
// parallel, but a busy machine cannot be mistaken for an overrun window, and ten
// real minutes cover hours. The seed fixes the draws, not their interleaving.
package soak

import (
	"flag"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

var (
	length    = flag.Duration("soak", 0, "real time to keep running for, at least")
	seed      = flag.Uint64("seed", 1, "seed of the faults and the traffic")
	borrow    = flag.Bool("borrow", true, "set Partition.Borrow")
	realClock = flag.Bool("realclock", false, "run on the real clock, which takes about seven minutes")
)

const (
	minRounds   = 16
	maxRounds   = 4 * minRounds // for a short soak that by chance has yet to see something, such as a hedge
	roundLength = 15 * time.Second
)

func TestSoak(t *testing.T) {
	defer goleak.VerifyNone(t)
	var timeUp atomic.Bool
	defer time.AfterFunc(*length, func() { timeUp.Store(true) }).Stop()

	if *realClock {
		soak(t, &timeUp)
		return
	}
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(24*time.Hour - minRounds*roundLength/2) // so that even a short run crosses midnight
		soak(t, &timeUp)
	})
}

func soak(t *testing.T, timeUp *atomic.Bool) {
	w, start := newWorld(t), time.Now()
	defer w.stopAll()
	w.startFleet()

	var heap []uint64
	for round := 0; (round < minRounds || !timeUp.Load() || round < maxRounds && w.unseen() != nil) && !t.Failed(); round++ {
		w.stormy.Store(round%4 >= 2) // in the calm, learned rates recover and the limits bind
		w.lull.Store(round%16 == 0 || round%16 == 10)
		w.runFor(roundLength)
		w.lull.Store(false)
		w.checkWindows()
		if w.roster.size() == usualNodes {
			heap = append(heap, liveHeap())
		}
		w.churn()
	}
	w.checkRecovery()
	w.drainJobs()
	w.checkWindows()

	seen := w.api.Stats()
	t.Logf("seed %d, %v on the clock: %d calls, %d throttled, peaks %v", *seed, time.Since(start).Round(time.Second), seen.Calls(), seen.Throttled, seen.Peak)
	t.Logf("%v", w.tally.counts())
	for _, l := range append(providerLimits, keyLimit) {
		assert.Greater(t, seen.Peak[l.Name], l.Quota/3, "limit %s was never under pressure", l.Name)
	}
	assert.Empty(t, w.unseen(), "the soak never saw these")
	checkFlat(t, heap)
}

func (w *world) unseen() (missing []string) {
	counts := w.tally.counts()
	for _, what := range mustHappen {
		if counts[what] == 0 {
			missing = append(missing, what)
		}
	}
	return missing
}

func liveHeap() uint64 {
	runtime.GC()
	runtime.GC() // the first only marks what sync.Pool holds for release
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return m.HeapAlloc
}

// checkFlat compares the last quarter with the second, by when the bounded tables have filled.
func checkFlat(t *testing.T, heap []uint64) {
	quarter := len(heap) / 4
	require.Positive(t, quarter)
	median := func(s []uint64) uint64 { return slices.Sorted(slices.Values(s))[len(s)/2] }
	early, late := median(heap[quarter:2*quarter]), median(heap[len(heap)-quarter:])
	t.Logf("heap: %d KB in the second quarter, %d KB in the last", early>>10, late>>10)
	assert.LessOrEqual(t, late, early+early/10+512<<10, "the heap grows")
}
