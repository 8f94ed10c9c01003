// Package doubling gives every growing delay in sluice.
package doubling

import (
	"time"

	"github.com/cenkalti/backoff/v4"
)

// Delay is the wait after the nth failure in a row: first after one, twice that
// after two, and never above most. It has no jitter, since backoff would add that
// after applying the cap; and it takes a count, which can be stored.
func Delay(n int, first, most time.Duration) time.Duration {
	schedule := backoff.ExponentialBackOff{InitialInterval: min(first, most), MaxInterval: most, Multiplier: 2, Clock: backoff.SystemClock}
	schedule.Reset()
	delay := schedule.NextBackOff()
	for ; n > 1 && 0 < delay && delay < most; n-- {
		delay = schedule.NextBackOff()
	}
	return delay
}
