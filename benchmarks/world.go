package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

// A scenario plays one load against each entrant, in virtual time.
type scenario struct {
	title, method string
	columns       []column
	entrants      []entrant
}

type column struct{ name, format string }

// An entrant plays the scenario for one side, and returns a value for each column.
type entrant struct {
	side, setup string
	play        func(*world) []float64
}

func (s scenario) measure(t *testing.T, e effort) table {
	result := table{
		title:  s.title,
		method: fmt.Sprintf("%s Virtual time; medians of %d runs.", s.method, e.seeds),
		header: []string{"Set-up", "Side"},
	}
	for _, c := range s.columns {
		result.header = append(result.header, c.name)
	}
	for _, entrant := range s.entrants {
		runs := make([][]float64, len(s.columns))
		for seed := range e.seeds {
			for c, value := range inWorld(t, uint64(seed), entrant.play) {
				runs[c] = append(runs[c], value)
			}
		}
		row := []string{entrant.setup, entrant.side}
		for c, values := range runs {
			row = append(row, fmt.Sprintf(s.columns[c].format, median(values)))
		}
		result.rows = append(result.rows, row)
	}
	return result
}

// A world is one run: a provider, and the callers that load it until ctx ends.
type world struct {
	ctx      context.Context
	provider *sluicetest.Provider
	random   *rand.Rand // for the scenario's own goroutine
	began    time.Time
	callers  sync.WaitGroup
}

func inWorld(t *testing.T, seed uint64, play func(*world) []float64) (values []float64) {
	synctest.Test(t, func(t *testing.T) {
		ctx, end := context.WithCancel(t.Context())
		w := &world{ctx: ctx, random: rand.New(rand.NewPCG(seed, 0)), began: time.Now()}
		w.provider = sluicetest.NewProvider(sluicetest.ProviderConfig{
			Limits: []sluice.Limit{{Name: "app", Quota: quota, Per: time.Second}},
			Jitter: 30 * time.Millisecond, Latency: 20 * time.Millisecond, Seed: seed,
		})
		values = play(w)
		end()
		w.callers.Wait()
		time.Sleep(time.Hour) // for the peers' background refreshes to end
	})
	return values
}

func (w *world) now() time.Duration { return time.Since(w.began) }

// call returns the time at which the provider answered, in milliseconds.
func (w *world) call(ctx context.Context) (int, error) {
	err := w.provider.Call(ctx, sluice.Call{})
	return int(w.now().Milliseconds()), err
}

// saturate keeps some callers calling until ctx ends.
func (w *world) saturate(ctx context.Context, do doFunc, callers int, seen *tally) {
	for range callers {
		w.callers.Go(func() {
			for ctx.Err() == nil {
				if seen.time(func() (int, error) { return do(ctx, w.call) }) != nil {
					sleep(ctx, 10*time.Millisecond)
				}
			}
		})
	}
}

// arrive starts calls at random moments for a while, however earlier ones fare.
// next runs on the scenario's goroutine, and the call it returns on its own.
func (w *world) arrive(perSecond float64, length time.Duration, next func() (call func())) {
	for end := time.Now().Add(length); ; {
		gap := time.Duration(w.random.ExpFloat64() * float64(interval(perSecond)))
		time.Sleep(min(gap, time.Until(end)))
		if !time.Now().Before(end) {
			return
		}
		w.callers.Go(next())
	}
}

// usage returns the throttles so far, and the calls served as a percentage of
// perSecond over the whole run.
func (w *world) usage(perSecond float64) (throttles, used float64) {
	stats := w.provider.Stats()
	return float64(stats.Throttled), 100 * float64(stats.Served) / perSecond / w.now().Seconds()
}

// A tally collects what callers saw.
type tally struct {
	mu     sync.Mutex
	millis []float64 // of the calls that succeeded
	failed float64
}

func (t *tally) time(call func() (int, error)) error {
	began := time.Now()
	_, err := call()
	if err == nil {
		t.add(time.Since(began))
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.failed++
	return err
}

func (t *tally) add(took time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.millis = append(t.millis, took.Seconds()*1000)
}

func (t *tally) successes() float64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return float64(len(t.millis))
}

func (t *tally) latency(q float64) float64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return quantile(t.millis, q)
}

func (t *tally) failures() float64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.failed
}

// sleep reports false if ctx ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
