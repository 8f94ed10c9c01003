package queue

import (
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/admit/meter"
)

// These bound how long a job may hold its permit while its start is being written.
const (
	alwaysFresh = 25 * time.Millisecond
	alwaysStale = 250 * time.Millisecond
)

// stale reports whether a permit of that age must be taken again, or the jobs of one slow
// write would leave in one burst. Taking it again costs some of the rate, so a write may
// use half the headroom of the guard's windows, and the network has the rest. A bucket's
// headroom is in its rate, and absorbs no delay.
func stale(g *sluice.Guard, age time.Duration) bool {
	if age <= alwaysFresh || age > alwaysStale {
		return age > alwaysStale
	}
	settings := g.Settings()
	if settings.Utilization == sluice.Auto { // which falls back on it
		settings.Utilization = meter.DefaultUtilization
	}
	limits := settings.Limits
	for _, key := range settings.Keys {
		limits = append(limits, key.Limits...)
	}
	for _, l := range limits {
		headroom := l.Per.Seconds() * (1/settings.Utilization - 1)
		if l.Kind == sluice.Bucket || l.Per > 0 && age.Seconds() > headroom/2 {
			return true
		}
	}
	return false
}
