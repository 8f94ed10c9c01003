package admit

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/admit/meter"
)

// This runs on the real clock, since a virtual one stands still during the work.
func TestCatchUpServesThoseWhoFellDueWhileSharesChanged(t *testing.T) {
	const waiting = 2000
	l := New(Options{MaxWaiters: waiting, MaxScopes: 1})
	quota := meter.Quota{Units: 1, Burst: 1, Per: time.Minute, Utilization: 1}
	require.NoError(t, l.Apply(Plan{Instances: 1, Limits: []LimitPlan{{Quota: quota}}}))
	var waiters sync.WaitGroup
	for range waiting + 1 {
		waiters.Go(func() { l.Acquire(t.Context(), &Request{Cost: meter.Cost{1}, MaxWait: meter.Horizon}, new(Refusal)) })
	}
	require.Eventually(t, func() bool { return l.Snapshot().Waiting[0] == waiting }, 30*time.Second, time.Millisecond)

	l.lock()
	l.meters.limits[0].quota.Units, l.meters.reshareAt = 600_000, 0
	now, next := l.nowLocked(), l.waiting.timerAt
	l.mu.Unlock()
	require.NoError(t, l.Close())
	waiters.Wait()
	require.Less(t, now.Mono, next)
}
