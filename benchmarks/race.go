package main

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// A runner is one side's operation. It reports whether call number i succeeded,
// so that a quick refusal is never timed as a call.
type runner struct {
	name   string
	op     func(i int) bool
	target float64 // the most that sluice may cost, as a fraction of this peer
}

// A heat is a set of runners that do the same job. The first is sluice.
type heat struct {
	name    string
	runners []runner
}

var cpuCounts = []int{1, 2}

// race times the runners of each heat in turn, round after round, so that noise
// falls on all alike.
func race(t *testing.T, e effort, title, method string, heats []heat) table {
	result := table{
		title:  title,
		method: fmt.Sprintf("%s Medians of %d interleaved samples of %v; on 2 CPUs, wall time over the calls of both. A ratio below 1 means that sluice is cheaper.", method, e.rounds, e.sample),
		header: []string{"Case", "Side", "ns, 1 CPU", "sluice ÷ side", "ns, 2 CPUs", "sluice ÷ side", "Allocations", "Target"},
	}
	for _, h := range heats {
		nanos := make([][2][]float64, len(h.runners))
		allocs := make([][]float64, len(h.runners))
		for round := range e.rounds {
			for c, cpus := range cpuCounts {
				for turn := range h.runners {
					r := (turn + round) % len(h.runners)
					ns, mallocs := sample(t, h.runners[r], cpus, e.sample)
					nanos[r][c], allocs[r] = append(nanos[r][c], ns), append(allocs[r], mallocs)
				}
			}
		}
		for r, side := range h.runners {
			row, worst := []string{h.name, side.name}, 0.0
			for c := range cpuCounts {
				ratio := median(nanos[0][c]) / median(nanos[r][c])
				worst = max(worst, ratio)
				row = append(row, fmt.Sprintf("%.0f", median(nanos[r][c])), formatRatio(ratio))
			}
			result.rows = append(result.rows, append(row, fmt.Sprintf("%.1f", median(allocs[r])), judge(worst, side.target)))
		}
	}
	return result
}

// formatRatio keeps a very small ratio from printing as zero.
func formatRatio(ratio float64) string {
	if ratio < 0.02 {
		return fmt.Sprintf("%.4f", ratio)
	}
	return fmt.Sprintf("%.2f", ratio)
}

func judge(ratio, target float64) string {
	switch {
	case target == 0:
		return ""
	case ratio <= target:
		return fmt.Sprintf("≤ %v: met", target)
	default:
		return fmt.Sprintf("≤ %v: **missed**", target)
	}
}

// sample runs r on one goroutine for each CPU, and returns the cost of a call.
func sample(t *testing.T, r runner, cpus int, length time.Duration) (nanos, allocs float64) {
	const batch = 1024 // calls between looks at the clock
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(cpus))
	runtime.GC() // no side pays for another's garbage
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)

	var calls, failures atomic.Int64
	var workers sync.WaitGroup
	began := time.Now()
	for worker := range cpus {
		workers.Go(func() {
			for from, more := worker*batch/2, true; more; from, more = from+batch, time.Since(began) < length {
				for i := range batch {
					if !r.op(from + i) {
						failures.Add(1)
					}
				}
				calls.Add(batch)
			}
		})
	}
	workers.Wait()
	took := time.Since(began)

	runtime.ReadMemStats(&after)
	if failures.Load() > 0 {
		t.Fatalf("%s: %d of %d calls failed", r.name, failures.Load(), calls.Load())
	}
	return float64(took) / float64(calls.Load()), float64(after.Mallocs-before.Mallocs) / float64(calls.Load())
}
