package test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

var errDown = errors.New("provider is down")

// newGuard returns a guard that closes with the test.
func newGuard(t testing.TB, config sluice.Config) *sluice.Guard {
	t.Helper()
	g, err := sluice.New(config)
	require.NoError(t, err)
	t.Cleanup(func() { _ = g.Close() })
	return g
}

// perSecond is one sliding limit named "app".
func perSecond(quota int) []sluice.Limit {
	return []sluice.Limit{{Name: "app", Quota: quota, Per: time.Second}}
}

// do is Do for a function with no result.
func do(ctx context.Context, g *sluice.Guard, call sluice.Call, fn func(context.Context) error) error {
	_, err := sluice.Do(ctx, g, call, func(ctx context.Context) (struct{}, error) { return struct{}{}, fn(ctx) })
	return err
}

func succeed(context.Context) error { return nil }

func failWith(err error) func(context.Context) error {
	return func(context.Context) error { return err }
}

// send makes a guarded call to a fake provider.
func send(ctx context.Context, g *sluice.Guard, p *sluicetest.Provider, call sluice.Call) error {
	return do(ctx, g, call, func(ctx context.Context) error { return p.Call(ctx, call) })
}

// flood keeps callers repeating act until the function that it returns is
// called. A caller rests after an error, so that virtual time can pass.
func flood(callers int, act func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	for range callers {
		wg.Go(func() {
			for ctx.Err() == nil {
				if act(ctx) != nil && ctx.Err() == nil {
					time.Sleep(10 * time.Millisecond)
				}
			}
		})
	}
	return func() { cancel(); wg.Wait() }
}

// errorOf returns the *sluice.Error that err must hold.
func errorOf(t testing.TB, err error) *sluice.Error {
	t.Helper()
	var e *sluice.Error
	require.ErrorAs(t, err, &e)
	return e
}

// A timeline records when things happened. It is safe for concurrent use.
type timeline struct {
	mu    sync.Mutex
	times []time.Time
}

func (l *timeline) mark() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.times = append(l.times, time.Now())
}

func (l *timeline) all() []time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.times)
}

// between counts the marks from start, up to but not including end.
func (l *timeline) between(start, end time.Time) int {
	return len(slices.DeleteFunc(l.all(), func(at time.Time) bool { return at.Before(start) || !at.Before(end) }))
}

// peak is the most marks in any half-open span of that length.
func (l *timeline) peak(span time.Duration) (most int) {
	times, first := l.all(), 0
	for last, at := range times {
		for at.Sub(times[first]) >= span {
			first++
		}
		most = max(most, last-first+1)
	}
	return most
}

func faultText(events *sluicetest.Recorder) string {
	var faults []string
	for _, e := range events.Events(sluice.EventFault) {
		faults = append(faults, e.Err.Error())
	}
	return fmt.Sprint(faults)
}

func fleetChanges(events *sluicetest.Recorder) (fleets []sluice.Fleet) {
	for _, e := range events.Events(sluice.EventFleet) {
		fleets = append(fleets, e.Fleet)
	}
	return fleets
}
