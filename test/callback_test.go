package test

import (
	"context"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

// hang returns a function that blocks until the test ends.
func hang(t *testing.T) func() {
	return func() { <-t.Context().Done() }
}

// once returns a function that runs misbehave the first time only.
func once(misbehave func()) func() {
	var done atomic.Bool
	return func() {
		if !done.Swap(true) {
			misbehave()
		}
	}
}

// eachMisdeed runs test for a callback that hangs, exits and panics.
func eachMisdeed(t *testing.T, test func(t *testing.T, misbehave func())) {
	cacheCase(t, "hangs", func(t *testing.T) { test(t, hang(t)) })
	cacheCase(t, "exits", func(t *testing.T) { test(t, runtime.Goexit) })
	cacheCase(t, "panics", func(t *testing.T) { test(t, func() { panic("oops") }) })
}

func TestDiscoveryOutlivesItsHook(t *testing.T) {
	eachMisdeed(t, func(t *testing.T, misbehave func()) {
		d, events, first := answering(1), new(sluicetest.Recorder), once(misbehave)
		partition := d.partition()
		partition.Instances = 1
		g := newGuard(t, sluice.Config{Limits: perSecond(100), Partition: partition, OnEvent: func(ctx context.Context, e sluice.Event) {
			first()
			events.OnEvent(ctx, e)
		}})
		d.report(4)
		passTime(time.Second)
		assert.EqualValues(t, 25, shareOf(g))
		assert.Equal(t, []sluice.Fleet{{Size: 4}}, fleetChanges(events))
	})
}

func TestHooksThatAlwaysHangAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, calls := answering(1), atomic.Int64{}
		d.breakWith(discoveryFails)
		g := newGuard(t, sluice.Config{Limits: perSecond(100), Partition: d.partition(), OnEvent: func(context.Context, sluice.Event) {
			calls.Add(1)
			hang(t)()
		}})
		time.Sleep(time.Hour)
		d.report(10)
		passTime(time.Second)
		assert.EqualValues(t, 1024, calls.Load())
		assert.EqualValues(t, 10, shareOf(g))
	})
}

func TestRecordsAndSavesOutliveTheirCallbacks(t *testing.T) {
	recovers := func(t *testing.T, write func() error, onEvent func()) {
		for _, withCache := range []bool{false, true} {
			store := hookedStore(write)
			g := newGuard(t, sluice.Config{Limits: dailyLimit(10), Store: store, OnEvent: func(_ context.Context, e sluice.Event) {
				if e.Kind == sluice.EventFault {
					onEvent()
				}
			}})
			if withCache {
				new(origin).cache(t, g, intCacheConfig{}).Set(1, 1)
			} else {
				assert.Equal(t, sluice.ReasonStore, errorOf(t, g.Wait(t.Context(), sluice.Call{})).Reason)
			}
			passTime(2 * time.Second)
			store.OnWrite(nil)
			if passTime(10 * time.Second); withCache {
				assert.Len(t, store.Records(), 1)
			}
			assert.Equal(t, 10, spendAll(g, sluice.Call{}))
		}
	}
	cacheCase(t, "Store.Write exits", func(t *testing.T) { recovers(t, func() error { runtime.Goexit(); return nil }, func() {}) })
	t.Run("OnEvent", func(t *testing.T) {
		eachMisdeed(t, func(t *testing.T, misbehave func()) { recovers(t, func() error { return errDiskFull }, misbehave) })
	})
}

func TestCloseGivesUpOnAStoreThatBeginsToHang(t *testing.T) {
	for _, limits := range [][]sluice.Limit{nil, dailyLimit(1000), perSecond(10)} {
		cacheCase(t, fmt.Sprint(limits), func(t *testing.T) {
			store := new(sluicetest.Store)
			g := newGuard(t, sluice.Config{Limits: limits, Store: store})
			spendSome(t, g, sluice.Call{}, 1)
			passTime(time.Millisecond)
			for i := range 20 {
				new(origin).cache(t, g, intCacheConfig{Name: fmt.Sprint(i)}).Set(1, 1)
			}
			store.OnWrite(func() error { hang(t)(); return nil })
			began := time.Now()
			assert.ErrorContains(t, g.Close(), "slow to write")
			assert.LessOrEqual(t, time.Since(began), 15*time.Second)
		})
	}
}

func TestCloseOutlivesARelaysCancel(t *testing.T) {
	eachMisdeed(t, func(t *testing.T, misbehave func()) {
		port := instantHub().port()
		g := newGuard(t, sluice.Config{Partition: sluice.Partition{Relay: port}})
		port.trouble = misbehave
		assert.ErrorContains(t, g.Close(), "the Relay's cancel")
		assert.ErrorIs(t, g.Wait(t.Context(), sluice.Call{}), sluice.ErrClosed)
	})
}

// stubbornCache has loads that hang if their key is negative, whatever their context says.
func stubbornCache(t *testing.T, config sluice.Config, hung *atomic.Int64) *intCache {
	config.Retry.Attempts, config.Breaker.Failures = 1, 1_000_000
	g := newGuard(t, config)
	return openCache(t, g, intCacheConfig{LoadTimeout: time.Second, Load: func(_ context.Context, key int) (int, error) {
		if key < 0 {
			hung.Add(1)
			hang(t)()
		}
		return key, nil
	}})
}

func TestALoadThatHangs(t *testing.T) {
	for _, culprit := range []string{"Load", "TTLFor", "Classify"} {
		cacheCase(t, "in "+culprit+" is abandoned, reported and retried", func(t *testing.T) {
			events, first, loads := new(sluicetest.Recorder), once(hang(t)), atomic.Int64{}
			in := func(name string) {
				if name == culprit {
					first()
				}
			}
			g := newGuard(t, sluice.Config{MaxInFlight: 1, OnEvent: events.OnEvent, Classify: func(error) sluice.Verdict { in("Classify"); return sluice.Verdict{} }})
			c := openCache(t, g, intCacheConfig{
				LoadTimeout: time.Second, TTLFor: func(int, int) time.Duration { in("TTLFor"); return 0 },
				Load: func(context.Context, int) (int, error) {
					n := loads.Add(1)
					if in("Load"); n == 1 && culprit == "Classify" {
						return 0, errDown
					}
					return int(n), nil
				},
			})
			r := startGet(t.Context(), c, 1)
			assert.Equal(t, 2, r.value(t))
			assert.InDelta(t, 1.06, r.took.Seconds(), 0.06)
			assert.Contains(t, faultText(events), "was abandoned")
			assert.Zero(t, g.Stats().InFlight)
		})
	}

	cacheCase(t, "and returns at last changes nothing", func(t *testing.T) {
		loads := atomic.Int64{}
		g := newGuard(t, sluice.Config{})
		c := openCache(t, g, intCacheConfig{LoadTimeout: time.Second, Load: func(context.Context, int) (int, error) {
			n := loads.Add(1)
			if n == 1 {
				time.Sleep(10 * time.Second)
			}
			return int(n), nil
		}})
		assert.Equal(t, 2, mustGet(t, c, 1).Value)
		passTime(10 * time.Second)
		assert.Equal(t, 2, mustGet(t, c, 1).Value)
		assert.Zero(t, g.Stats().InFlight)
	})

	cacheCase(t, "stops no refreshing", func(t *testing.T) {
		c := stubbornCache(t, sluice.Config{}, new(atomic.Int64))
		for key := range 40 {
			require.NoError(t, c.KeepWarm(time.Millisecond, -1-key))
		}
		passTime(time.Millisecond)
		require.NoError(t, c.KeepWarm(time.Second, 7))
		passTime(5 * time.Second)
		assert.True(t, holdsKey(c, 7))
	})

	cacheCase(t, "is one of a bounded number", func(t *testing.T) {
		var hung atomic.Int64
		c := stubbornCache(t, sluice.Config{}, &hung)
		for key := range 4096 {
			if key == 4095 {
				mustGet(t, c, 1)
			}
			require.ErrorIs(t, getError(t, c, -1-key), context.DeadlineExceeded)
		}
		e := getError(t, c, -5000)
		assert.Equal(t, []string{"shed", "MaxLoads"}, []string{string(e.Reason), e.Limit})
		assert.EqualValues(t, 4096, hung.Load())
	})

	cacheCase(t, "every time shuts out no other key", func(t *testing.T) {
		var hung atomic.Int64
		c := stubbornCache(t, sluice.Config{}, &hung)
		for range 1024 {
			require.ErrorIs(t, getError(t, c, -1), context.DeadlineExceeded)
		}
		assert.Equal(t, "MaxLoads", getError(t, c, -1).Limit)
		require.NoError(t, c.KeepWarm(time.Second, -1))
		passTime(time.Minute)
		assert.EqualValues(t, 1024, hung.Load())
		assert.Equal(t, 1, mustGet(t, c, 1).Value)
	})

	cacheCase(t, "past Retry.Timeout still has until LoadTimeout", func(t *testing.T) {
		g := newGuard(t, sluice.Config{Retry: sluice.RetryConfig{Timeout: time.Second}})
		c := openCache(t, g, intCacheConfig{Load: func(context.Context, int) (int, error) {
			time.Sleep(4 * time.Second)
			return 7, nil
		}})
		assert.Equal(t, 7, mustGet(t, c, 1).Value)
	})
}

func TestALoadOutlivesItsHook(t *testing.T) {
	eachMisdeed(t, func(t *testing.T, misbehave func()) {
		o := &origin{err: errDown}
		g := newGuard(t, sluice.Config{OnEvent: func(context.Context, sluice.Event) { o.fail(nil); misbehave() }})
		assert.Equal(t, 2, mustGet(t, o.cache(t, g, intCacheConfig{}), 1).Value)
	})
}
