package test

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

func TestCacheBadConfigNamesTheField(t *testing.T) {
	g, o := newGuard(t, sluice.Config{}), &origin{}
	cost := func(int, int) int64 { return 1 }
	for want, spoil := range map[string]func(*intCacheConfig){
		"Name is longer":            func(c *intCacheConfig) { c.Name = strings.Repeat("n", 1025) },
		"Call.Cost":                 func(c *intCacheConfig) { c.Call.Cost = -1 },
		"one of Load and":           func(c *intCacheConfig) { c.Load = nil },
		"and LoadMany must":         func(c *intCacheConfig) { c.LoadMany = o.loadMany },
		"MaxBatch and Linger":       func(c *intCacheConfig) { c.MaxBatch = 2 },
		"Linger need":               func(c *intCacheConfig) { c.Linger = 1 },
		"MaxBatch is -1":            func(c *intCacheConfig) { c.MaxBatch = -1 },
		"Linger is":                 func(c *intCacheConfig) { c.Linger = -1 },
		"LoadTimeout":               func(c *intCacheConfig) { c.LoadTimeout = -1 },
		"TTL is 0s":                 func(c *intCacheConfig) { c.TTL = 0 },
		"StaleFor":                  func(c *intCacheConfig) { c.StaleFor = -1 },
		"Jitter is 1":               func(c *intCacheConfig) { c.Jitter = 1 },
		"Jitter is NaN":             func(c *intCacheConfig) { c.Jitter = math.NaN() },
		"RefreshAt is 1.5":          func(c *intCacheConfig) { c.RefreshAt = 1.5 },
		"RefreshAt is NaN":          func(c *intCacheConfig) { c.RefreshAt = math.NaN() },
		"ReloadAfter":               func(c *intCacheConfig) { c.ReloadAfter = -1 },
		"Cost and MaxCost":          func(c *intCacheConfig) { c.Cost = cost },
		"MaxCost must be set":       func(c *intCacheConfig) { c.MaxCost = 1 },
		"MaxCost is -1":             func(c *intCacheConfig) { c.MaxCost = -1 },
		"MaxEntries and MaxCost ar": func(c *intCacheConfig) { c.Cost, c.MaxCost, c.MaxEntries = cost, 1, 1 },
		"MaxEntries is -1":          func(c *intCacheConfig) { c.MaxEntries = -1 },
		"MaxLoads":                  func(c *intCacheConfig) { c.MaxLoads = -1 },
		"MaxWarm":                   func(c *intCacheConfig) { c.MaxWarm = -1 },
	} {
		config := intCacheConfig{Load: o.load, TTL: time.Minute}
		spoil(&config)
		_, err := sluice.NewCache(g, config)
		require.ErrorContains(t, err, want)
	}
	_, err := sluice.NewCache(nil, intCacheConfig{})
	for _, want := range []string{"Guard", "Load", "TTL"} {
		require.ErrorContains(t, err, want)
	}
	require.Empty(t, g.Stats().Caches)
}

func TestCacheOpening(t *testing.T) {
	config := intCacheConfig{Load: new(origin).load, TTL: time.Minute, MaxEntries: 1}

	cacheCase(t, "the largest settings do not overflow", func(t *testing.T) {
		const forever = time.Duration(math.MaxInt64)
		o := &origin{}
		c := o.cache(t, newGuard(t, sluice.Config{}), intCacheConfig{
			TTL: forever, StaleFor: forever, StaleWait: forever, NotFoundTTL: forever, LoadTimeout: forever, ReloadAfter: forever,
			MaxBatch: math.MaxInt, MaxEntries: math.MaxInt, MaxLoads: math.MaxInt, MaxWarm: math.MaxInt,
		})
		c.Invalidate(1)
		for range 3 {
			require.Equal(t, 1, mustGet(t, c, 1).Value)
			passTime(1000 * time.Hour)
		}
		require.Less(t, cacheHeap(), int64(100<<20))
	})

	cacheCase(t, "names must differ only where they are shared", func(t *testing.T) {
		plain, stored := newGuard(t, sluice.Config{}), newGuard(t, sluice.Config{Store: new(sluicetest.Store)})
		openCache(t, plain, config)
		openCache(t, plain, config)
		first := openCache(t, stored, config)
		_, err := sluice.NewCache(stored, config)
		require.ErrorContains(t, err, `Name "cache"`)
		require.NoError(t, first.Close())
		openCache(t, stored, config)
	})

	cacheCase(t, "a full or closed guard takes no more", func(t *testing.T) {
		g := newGuard(t, sluice.Config{})
		for range 1024 {
			openCache(t, g, config)
		}
		_, err := sluice.NewCache(g, config)
		require.ErrorContains(t, err, "1024 caches")
		require.NoError(t, g.Close())
		_, err = sluice.NewCache(g, config)
		require.ErrorIs(t, err, sluice.ErrClosed)
	})
}
