package loader

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/cache/table"
	"github.com/sluice/sluice/internal/doubling"
)

// looksPerLife bounds how often the hits on one entry do more than read it.
const looksPerLife = 64

// ConsiderRefresh schedules a refresh of e if, at the pace it is being read, the
// refresh point may pass before it is read twice more. Waiting for a read after
// that point would miss whenever reads are further apart than the rest of the TTL.
// A hit calls it from e.NextLook on, and of several at once only one goes far.
func (l *Loader[K, G, V]) ConsiderRefresh(ctx context.Context, e *table.Entry[K, V], now time.Duration) {
	life, look := l.Table.Life(e), e.NextLook.Load()
	if l.RefreshAt == 1 {
		e.NextLook.Store(int64(never))
		return
	}
	if look > int64(now) || !e.NextLook.CompareAndSwap(look, int64(now+life/looksPerLife)) {
		return
	}
	gap := min(now-time.Duration(e.LastRead.Swap(int64(now))), life)
	// A slow load needs a longer start.
	at := e.LoadedAt + min(time.Duration(float64(life)*l.RefreshAt), max(life/2, life-2*e.Took))
	if now+2*gap < at {
		return
	}
	if load, ok := l.RefreshGroup(e.Key); ok {
		e.NextLook.Store(int64(never))
		if !l.refresh(context.WithoutCancel(ctx), e.Key, load, at, life/4) {
			e.NextLook.Store(int64(now + life/looksPerLife))
		}
	}
}

// BackOff lets a read of key, whose load has failed, ask for another refresh after
// a growing delay, and no sooner than retryAfter.
func (l *Loader[K, G, V]) BackOff(key K, retryAfter time.Duration) {
	if e := l.Table.Peek(key); e != nil {
		delay := doubling.Delay(int(e.Failures.Add(1)), max(l.RetryBase, l.Table.Life(e)/looksPerLife), l.RetryCap)
		e.NextLook.Store(int64(l.Now() + max(delay, min(retryAfter, meter.Horizon))))
	}
}
