package test

import (
	"context"
	"fmt"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

// A tracerFunc is told of each step in words.
type tracerFunc func(step string)

func (f tracerFunc) Waited(_ context.Context, s sluice.Step) {
	f(fmt.Sprintf("wait %v for %s", s.Waited, s.Limit))
}

func (f tracerFunc) Attempt(ctx context.Context, s sluice.Step) (context.Context, func(sluice.Reason)) {
	f(fmt.Sprint("attempt ", s.Attempt))
	return ctx, func(r sluice.Reason) { f("end " + string(r)) }
}

func (f tracerFunc) Event(_ context.Context, e sluice.Event) { f(string(e.Kind)) }

func TestATracerHearsOfEveryWayToEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var steps []string
		g := newGuard(t, sluice.Config{Limits: perSecond(1), Utilization: 1, Tracer: tracerFunc(func(s string) { steps = append(steps, s) })})
		require.Error(t, do(t.Context(), g, sluice.Call{}, failWith(sluice.ErrNotFound)))
		require.NoError(t, g.Wait(t.Context(), sluice.Call{}))
		assert.Panics(t, func() { _ = do(t.Context(), g, sluice.Call{}, func(context.Context) error { panic("oops") }) })
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(300*time.Millisecond, cancel)
		require.Error(t, do(ctx, g, sluice.Call{}, succeed))
		assert.Equal(t, []string{"attempt 1", "end not_found", "wait 1s for app", "wait 1s for app", "attempt 1", "end failed", "wait 300ms for app"}, steps)
	})
}

func TestATracerThatMisbehavesLeavesNothingStuck(t *testing.T) {
	for name, misbehave := range map[string]func(context.Context){
		"panics": func(context.Context) { panic("oops") },
		"exits":  func(context.Context) { runtime.Goexit() },
		"hangs":  func(ctx context.Context) { <-ctx.Done() },
	} {
		for _, at := range []string{"wait", "attempt", "end"} {
			t.Run(name+" at "+at, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					life, end := context.WithCancel(t.Context())
					defer end()
					g := newGuard(t, sluice.Config{Limits: perSecond(1), MaxInFlight: 1, Tracer: tracerFunc(func(step string) {
						if step[:3] == at[:3] {
							misbehave(life)
						}
					})})
					c, err := sluice.NewCache(g, sluice.CacheConfig[int, int]{TTL: time.Hour, Load: func(_ context.Context, k int) (int, error) { return k, nil }})
					require.NoError(t, err)
					for key := range 3 {
						r, err := c.Get(life, key)
						require.NoError(t, err)
						assert.Equal(t, key, r.Value)
					}
					if name != "hangs" { // which on the caller's goroutine is a function that hangs
						for range 3 {
							go func() { _ = do(life, g, sluice.Call{}, succeed) }()
						}
					}
					passTime(time.Minute)
					s := g.Stats()
					assert.Zero(t, s.InFlight+s.Waiting[sluice.Normal])
				})
			})
		}
	}
}
