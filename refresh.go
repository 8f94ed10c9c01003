package sluice

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/cache/loader"
	"github.com/sluice/sluice/internal/cache/table"
)

// looksPerLife bounds how often the hits on one entry do more than read it.
const looksPerLife = 64

// considerRefresh schedules a refresh of e if, at the pace it is being read, the
// refresh point may pass before it is read twice more. Waiting for a read after
// that point would miss whenever reads are further apart than the rest of the TTL.
func (c *Cache[K, V]) considerRefresh(ctx context.Context, e *table.Entry[K, V], now time.Duration) {
	life, look := c.table.Life(e), e.NextLook.Load()
	if c.config.RefreshAt == 1 {
		e.NextLook.Store(int64(meter.Never))
		return
	}
	if look > int64(now) || !e.NextLook.CompareAndSwap(look, int64(now+life/looksPerLife)) {
		return
	}
	gap := min(now-time.Duration(e.LastRead.Swap(int64(now))), life)
	// A slow load needs a longer start.
	at := e.LoadedAt + min(time.Duration(float64(life)*c.config.RefreshAt), max(life/2, life-2*e.Took))
	if now+2*gap < at || c.guard.settings.Load().Degraded {
		return
	}
	if group, _, err := c.callFor(e.Key); err == nil {
		e.NextLook.Store(int64(meter.Never))
		if !c.loader.Refresh(context.WithoutCancel(ctx), e.Key, group, at, life/4) {
			e.NextLook.Store(int64(now + life/looksPerLife))
		}
	}
}

// backOffRefresh lets a read of key ask for another refresh, after a delay that
// doubles with each failure.
func (c *Cache[K, V]) backOffRefresh(key K, retryAfter time.Duration) {
	if e := c.table.Peek(key); e != nil {
		retry := &c.guard.config.Retry
		delay := max(retry.Base, c.table.Life(e)/looksPerLife).Seconds() * float64(int(1)<<min(e.Failures.Add(1)-1, 20))
		e.NextLook.Store(int64(c.now() + max(min(meter.Seconds(delay), retry.Cap), min(retryAfter, meter.Horizon))))
	}
}

// KeepWarm loads each key at the given interval, at Background priority, whether
// or not it is read. The first loads are spread over one interval. For a key that
// is already kept warm it changes the interval. Give the keys a TTL longer than
// the interval, or readers will find them expired. On an error no key is taken.
func (c *Cache[K, V]) KeepWarm(every time.Duration, keys ...K) error {
	if every < time.Millisecond || every > maxPer {
		return fmt.Errorf("sluice: KeepWarm: the interval is %v; it must be from 1ms to 366 days", every)
	}
	groups := make(map[K]batchGroup, len(keys))
	for _, key := range keys {
		group, _, err := c.callFor(key)
		if err != nil {
			return err
		}
		groups[key] = group
	}
	switch err := c.loader.KeepWarm(every, groups, keys); {
	case errors.Is(err, loader.ErrClosed):
		return ErrClosed
	case err != nil:
		return fmt.Errorf("sluice: KeepWarm: %w", err)
	}
	return nil
}

// StopWarm stops keeping the keys warm. Their values stay until they expire.
func (c *Cache[K, V]) StopWarm(keys ...K) { c.loader.StopWarm(keys) }
