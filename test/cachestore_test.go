package test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/cache/record"
	"github.com/sluice/sluice/sluicetest"
)

var errCacheDisk = errors.New("disk is full")

func storedCache(t *testing.T, store sluice.Store, config intCacheConfig) (*intCache, *sluice.Guard, *sluicetest.Recorder) {
	t.Helper()
	events := new(sluicetest.Recorder)
	g := newGuard(t, sluice.Config{Store: store, OnEvent: events.OnEvent})
	return (&origin{err: sluice.ErrNotFound}).cache(t, g, config), g, events
}

func putRecord(t *testing.T, s sluice.Store, key int, value string) {
	t.Helper()
	name, err := record.Name(key)
	require.NoError(t, err)
	require.NoError(t, s.Write([]sluice.Change{{Space: `cache/"default"/cache`, Key: name, Value: []byte(value)}}))
}

func TestCacheWarmRestart(t *testing.T) {
	cacheCase(t, "entries come back with their true ages", func(t *testing.T) {
		store, config := counted(new(sluicetest.Store)), intCacheConfig{StaleFor: time.Minute}
		c, g, _ := storedCache(t, store, config)
		for key := range 3 {
			passTime(50 * time.Second)
			c.Set(key, 10+key)
		}
		require.ErrorIs(t, getError(t, c, 9), sluice.ErrNotFound)
		require.NoError(t, g.Close())
		require.Len(t, store.Records(), 3, "not-found is not saved")
		passTime(30 * time.Second)

		c, g, _ = storedCache(t, store, config)
		require.False(t, holdsKey(c, 0))
		r, _ := c.Peek(1)
		require.Equal(t, sluice.Result[int]{Value: 11, Age: 80 * time.Second, Stale: true}, r)
		require.Equal(t, sluice.Result[int]{Value: 12, Age: 30 * time.Second}, mustGet(t, c, 2))
		require.Equal(t, []uint64{2, 0}, []uint64{cacheStats(g).Restored, cacheStats(g).Dropped})
		require.NoError(t, g.Close())
		require.Len(t, store.Records(), 2)
		require.Equal(t, 1, store.writes()[len(store.writes())-1], "restored entries are not written again")
	})

	cacheCase(t, "the format is as documented", func(t *testing.T) {
		store := new(sluicetest.Store)
		c, _, _ := storedCache(t, store, intCacheConfig{Name: "prices"})
		c.Set(7, 1999)
		require.NoError(t, c.Close())
		require.Equal(t, map[string]string{
			`cache/"default"/prices 7902699be42c8a8e46fbbb4501726517`: `{"v":1,"key":7,"value":1999,"loaded":"2000-01-01T00:00:00Z"}`,
		}, recordsOf(store))
	})

	cacheCase(t, "records that no longer decode are dropped and reported", func(t *testing.T) {
		store := new(sluicetest.Store)
		putRecord(t, store, 1, `{"v":1,"key":1,"value":"text","loaded":"2000-01-01T00:00:00Z"}`)
		putRecord(t, store, 2, `{"v":1,"ke`)
		putRecord(t, store, 3, `{"v":2}`)
		putRecord(t, store, 4, `{"v":1,"key":4,"value":4,"loaded":"2000-01-01T00:00:00Z"}`)
		putRecord(t, store, 5, `{"v":1,"key":5,"value":5,"loaded":"2000-01-01T00:00:00Z"}`)
		c, g, events := storedCache(t, store, intCacheConfig{TTLFor: func(key, _ int) time.Duration { return time.Hour / time.Duration(5-key) }})
		require.Equal(t, 4, mustGet(t, c, 4).Value)
		require.Equal(t, []uint64{1, 4}, []uint64{cacheStats(g).Restored, cacheStats(g).Dropped})
		require.Len(t, events.Events(sluice.EventFault), 1)
		require.NoError(t, g.Close())
		require.Len(t, store.Records(), 2, "the newer record is left for its release")
	})

	cacheCase(t, "an entry from the future counts as just expired", func(t *testing.T) {
		store := new(sluicetest.Store)
		putRecord(t, store, 1, `{"v":1,"key":1,"value":1,"loaded":"2030-01-01T00:00:00Z"}`)
		c, _, _ := storedCache(t, store, intCacheConfig{StaleFor: time.Hour})
		r, _ := c.Peek(1)
		require.Equal(t, sluice.Result[int]{Value: 1, Age: time.Minute, Stale: true}, r)
	})

	cacheCase(t, "a large cache is saved in steps, and the Store follows evictions", func(t *testing.T) {
		store := counted(new(sluicetest.Store))
		c, g, _ := storedCache(t, store, intCacheConfig{})
		for key := range 2500 {
			c.Set(key, key)
		}
		require.NoError(t, g.Close())
		require.Equal(t, []int{2000, 500}, store.writes())
		_, g, _ = storedCache(t, store, intCacheConfig{MaxEntries: 100})
		require.NoError(t, g.Close())
		require.Len(t, store.Records(), 100)
	})

	cacheCase(t, "MemoryOnly leaves the Store alone", func(t *testing.T) {
		store := new(sluicetest.Store)
		broken := func() error { return errCacheDisk }
		store.OnScan(broken)
		store.OnWrite(broken)
		c, _, _ := storedCache(t, store, intCacheConfig{MemoryOnly: true})
		c.Set(1, 1)
		require.NoError(t, c.Close())
	})
}

// An explosiveValue panics when it is encoded, unless it is zero.
type explosiveValue int

func (v explosiveValue) MarshalJSON() ([]byte, error) {
	if v != 0 {
		panic("boom")
	}
	return []byte("0"), nil
}

func TestCacheSaving(t *testing.T) {
	cacheCase(t, "a value is saved within a second, and an invalidation at once", func(t *testing.T) {
		store := new(sluicetest.Store)
		c, _, _ := storedCache(t, store, intCacheConfig{})
		c.Set(1, 1)
		passTime(time.Second)
		require.Len(t, store.Records(), 1)
		c.Invalidate(1)
		passTime(0)
		require.Empty(t, store.Records())
	})

	cacheCase(t, "an invalidation during the first write is not lost", func(t *testing.T) {
		store := counted(new(sluicetest.Store))
		c, _, _ := storedCache(t, store, intCacheConfig{})
		store.OnWrite(func() error { time.Sleep(time.Second); return nil })
		c.Set(1, 1)
		passTime(1500 * time.Millisecond)
		c.Invalidate(1)
		require.NoError(t, c.Close())
		require.Equal(t, []int{1, 1}, store.writes())
		require.Empty(t, store.Records())
	})

	for name, trouble := range map[string]func() error{"fails": func() error { return errCacheDisk }, "panics": func() error { panic("boom") }} {
		cacheCase(t, "a Store that "+name+" is retried, and owed a bounded amount", func(t *testing.T) {
			store := counted(new(sluicetest.Store))
			c, _, events := storedCache(t, store, intCacheConfig{MaxEntries: 10})
			c.Set(-1, 1)
			passTime(time.Second)
			store.OnWrite(trouble)
			c.Invalidate(-1)
			for key := range 200 {
				c.Set(key, key)
				passTime(time.Second)
			}
			require.InDelta(t, 41, len(events.Events(sluice.EventFault)), 1)
			store.OnWrite(nil)
			passTime(5 * time.Second)
			require.Len(t, store.Records(), 10)
			require.Equal(t, 11, slices.Max(store.writes()))

			store.OnWrite(trouble)
			c.Set(1, 1)
			require.ErrorContains(t, c.Close(), `saving cache "cache"`)
		})
	}

	cacheCase(t, "Close saves what a Store that exited did not", func(t *testing.T) {
		store := new(sluicetest.Store)
		c, _, _ := storedCache(t, store, intCacheConfig{})
		store.OnWrite(func() error { runtime.Goexit(); return nil })
		c.Set(1, 1)
		passTime(time.Second)
		store.OnWrite(nil)
		require.NoError(t, c.Close())
		require.Len(t, store.Records(), 1)
	})

	cacheCase(t, "OnEvent may close the guard when a save fails", func(t *testing.T) {
		store, closed := new(sluicetest.Store), make(chan error)
		var g *sluice.Guard
		g = newGuard(t, sluice.Config{Store: store, OnEvent: func(context.Context, sluice.Event) { closed <- g.Close() }})
		c := new(origin).cache(t, g, intCacheConfig{})
		store.OnWrite(func() error { return errCacheDisk })
		c.Set(1, 1)
		require.ErrorIs(t, <-closed, errCacheDisk)
	})

	cacheCase(t, "a Store that cannot be read fails NewCache", func(t *testing.T) {
		store, config := new(sluicetest.Store), intCacheConfig{Load: new(origin).load, TTL: time.Minute}
		g := newGuard(t, sluice.Config{Store: store})
		store.OnScan(func() error { return errCacheDisk })
		_, err := sluice.NewCache(g, config)
		require.ErrorIs(t, err, errCacheDisk)
		store.OnScan(func() error { panic("boom") })
		require.Panics(t, func() { openCache(t, g, config) })
	})

	cacheCase(t, "an entry that cannot be encoded costs only itself", func(t *testing.T) {
		store, events := new(sluicetest.Store), new(sluicetest.Recorder)
		g := newGuard(t, sluice.Config{Store: store, OnEvent: events.OnEvent})
		c := openCache(t, g, sluice.CacheConfig[string, explosiveValue]{Load: func(context.Context, string) (explosiveValue, error) { return 0, nil }})
		c.Set("replaced", 0)
		passTime(time.Second)
		c.Set("replaced", 1)
		c.Set("bad key \xff", 0)
		c.Set("good", 0)
		passTime(time.Second)
		require.Len(t, store.Records(), 1)
		require.EqualValues(t, 2, cacheStats(g).Dropped)
		require.Len(t, events.Events(sluice.EventFault), 1)
	})
}

func TestCacheCloseReturnsItsOwnFaults(t *testing.T) {
	cacheCase(t, "so an OnEvent that closes the guard cannot block it", func(t *testing.T) {
		var g *sluice.Guard
		g = newGuard(t, sluice.Config{Store: new(sluicetest.Store), OnEvent: func(context.Context, sluice.Event) { _ = g.Close() }})
		c := openCache(t, g, sluice.CacheConfig[string, int]{Load: func(context.Context, string) (int, error) { return 0, nil }})
		c.Set("bad key \xff", 0)
		require.ErrorContains(t, g.Close(), "an entry was not saved")
	})
}

func TestCacheCloseGivesUpOnAWriteThatHangs(t *testing.T) {
	cacheCase(t, "the writer is stuck", func(t *testing.T) {
		store, release := new(sluicetest.Store), make(chan struct{})
		defer close(release)
		c, _, _ := storedCache(t, store, intCacheConfig{})
		store.OnWrite(func() error { <-release; return nil })
		c.Set(1, 1)
		passTime(time.Second)
		require.ErrorContains(t, c.Close(), "slow to write")
	})

	cacheCase(t, "a long save that makes progress is waited for", func(t *testing.T) {
		store := new(sluicetest.Store)
		c, _, _ := storedCache(t, store, intCacheConfig{})
		store.OnWrite(func() error { time.Sleep(3 * time.Second); return nil })
		for key := range 5000 {
			c.Set(key, key)
		}
		passTime(time.Second)
		require.NoError(t, c.Close())
		require.Len(t, store.Records(), 5000)
	})
}
