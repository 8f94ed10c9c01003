package queue

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

// peak is the most handlers that started within any one second.
func (r *rig) peak() (most int) {
	runs, first := r.seen(), 0
	for last := range runs {
		for runs[last].at-runs[first].at >= time.Second {
			first++
		}
		most = max(most, last-first+1)
	}
	return most
}

// firstOnly returns a store's hook that does something the first time it runs.
func firstOnly(do func()) func() error {
	var done atomic.Bool
	return func() error {
		if !done.Swap(true) {
			do()
		}
		return nil
	}
}

func TestAWriteThatStallsBunchesNoHandlers(t *testing.T) {
	for _, burst := range []int{1, 20} {
		guard := sluice.Config{Limits: []sluice.Limit{{Quota: 20, Per: time.Second, Burst: burst}}, Utilization: 1}
		stall := func() { time.Sleep(3 * time.Second) }
		bubble(t, fmt.Sprint("TryNow, burst ", burst), func(t *testing.T) {
			store := NewHookedStore()
			r := newRig(t, guard, Config[string]{Store: store})
			store.OnWrite(firstOnly(stall))
			var callers sync.WaitGroup
			for range 200 {
				callers.Go(func() {
					_, _, err := r.TryNow(t.Context(), Job[string]{})
					assert.NoError(t, err)
				})
				time.Sleep(25 * time.Millisecond)
			}
			callers.Wait()
			r.start()
			pass(15 * time.Second)
			t.Logf("at most %d in a second", r.peak())
			assert.LessOrEqual(t, r.peak(), 20)
			require.Len(t, r.seen(), 200)
			for _, run := range r.seen() {
				require.Equal(t, 1, run.Attempt)
			}
		})
		bubble(t, fmt.Sprint("Run, burst ", burst), func(t *testing.T) {
			store := NewHookedStore()
			r := newRig(t, guard, Config[string]{Store: store, Workers: 64})
			for range 100 {
				r.add(Job[string]{})
			}
			store.OnWrite(firstOnly(stall))
			r.start()
			pass(10 * time.Second)
			assert.LessOrEqual(t, r.peak(), 20)
			assert.Len(t, r.seen(), 100)
		})
	}
}

func TestAStoreThatIsAlwaysSlowCostsNoQuota(t *testing.T) {
	slow := func() error { time.Sleep(40 * time.Millisecond); return nil }
	bubble(t, "Run", func(t *testing.T) {
		store := NewHookedStore()
		r := newRig(t, sluice.Config{Limits: []sluice.Limit{{Quota: 5, Per: time.Second}, {Quota: 100, Kind: sluice.Daily}}}, Config[string]{Store: store})
		for range 100 {
			r.add(Job[string]{})
		}
		store.OnWrite(slow)
		r.start()
		pass(time.Minute)
		require.Len(t, r.seen(), 100)
		t.Logf("the last began at %v", r.seen()[99].at)
		assert.Less(t, r.seen()[99].at, 30*time.Second)
	})
	bubble(t, "TryNow", func(t *testing.T) {
		store := NewHookedStore()
		store.OnWrite(slow)
		r := newRig(t, sluice.Config{Limits: []sluice.Limit{{Quota: 1, Per: time.Hour}}}, Config[string]{Store: store})
		_, done, err := r.TryNow(t.Context(), Job[string]{})
		assert.NoError(t, err)
		assert.True(t, done)
	})
}

func TestAStoreThatCrashesHasOnlyFailed(t *testing.T) {
	for name, crash := range map[string]func(){"panicked": func() { panic("oops") }, "ended its goroutine": runtime.Goexit} {
		for method, hook := range map[string]func(HookedStore, func() error){
			"Write": HookedStore.OnWrite, "Scan": HookedStore.OnScan,
		} {
			bubble(t, method+" "+name, func(t *testing.T) {
				store := NewHookedStore()
				r := newRig(t, sluice.Config{}, Config[string]{Store: store})
				hook(store, firstOnly(crash))
				_, _, err := r.TryNow(t.Context(), Job[string]{})
				assert.ErrorContains(t, err, "Store."+method+" "+name)

				r.add(Job[string]{Payload: "order"})
				r.start()
				pass(time.Second)
				hook(store, func() error { crash(); return nil })
				_, err = r.Enqueue(t.Context(), Job[string]{})
				assert.Error(t, err)
				hook(store, nil)
				r.add(Job[string]{Payload: "later", NotBefore: time.Now().Add(time.Second)})
				var writes atomic.Int64
				hook(store, func() error {
					if writes.Add(1) == 2 { // for Write, the one that starts the job
						crash()
					}
					return nil
				})
				pass(time.Minute)
				assert.Equal(t, []string{"order", "later"}, r.order())
				assert.Empty(t, letters(t, r.Queue))
			})
		}
	}
}

func TestAGuardsHookKillsNoJobAndStopsNoOther(t *testing.T) {
	for _, name := range []string{"exits", "hangs"} {
		bubble(t, name, func(t *testing.T) {
			misbehave := firstOnly(runtime.Goexit)
			if name == "hangs" {
				misbehave = firstOnly(func() { time.Sleep(time.Minute) })
			}
			guard := perSecond(1)
			guard.OnEvent = func(context.Context, sluice.Event) { _ = misbehave() }
			r := newRig(t, guard, Config[string]{})
			for range 5 {
				r.add(Job[string]{})
			}
			r.start()
			pass(30 * time.Second)
			assert.GreaterOrEqual(t, len(r.seen()), 4)
			pass(time.Minute)
			assert.Len(t, r.seen(), 5)
			assert.Empty(t, letters(t, r.Queue))
		})
	}
}

func TestWritesThatFitTheHeadroomCostNoRate(t *testing.T) {
	for _, burst := range []int{1, 10} {
		bubble(t, fmt.Sprint("burst ", burst), func(t *testing.T) {
			store := NewHookedStore()
			r := newRig(t, sluice.Config{Limits: []sluice.Limit{{Quota: 100, Per: time.Second, Burst: burst}}}, Config[string]{Store: store})
			for range 200 {
				r.add(Job[string]{})
			}
			store.OnWrite(func() error { time.Sleep(30 * time.Millisecond); return nil })
			r.start()
			pass(2700 * time.Millisecond)
			assert.Len(t, r.seen(), 200)
			assert.LessOrEqual(t, r.peak(), 100)
		})
	}
}

func TestAnotherGuardsRefusalIsNotClassified(t *testing.T) {
	inner := newGuard(t, sluice.Config{Limits: []sluice.Limit{{Quota: 1, Per: time.Hour}}})
	inner.Allow(sluice.Call{})
	r := newRig(t, sluice.Config{Classify: func(err error) sluice.Verdict {
		t.Errorf("classified %v", err)
		return sluice.Verdict{}
	}}, Config[string]{Handle: func(ctx context.Context, _ string) error { return inner.Wait(ctx, sluice.Call{}) }})
	_, done, err := r.TryNow(t.Context(), Job[string]{})
	require.NoError(t, err)
	assert.False(t, done)
	assert.Len(t, r.seen(), 1)
}
