package queue

import (
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/admit/meter"
)

// stale reports whether a permit of that age must be taken again, or the jobs of one slow
// write would leave in one burst.
func stale(g *sluice.Guard, age time.Duration) bool {
	if age <= meter.AlwaysFresh || age > meter.AlwaysStale {
		return age > meter.AlwaysStale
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
		if q := (meter.Quota{Kind: meter.Kind(l.Kind), Per: l.Per, Utilization: settings.Utilization}); age > q.FreshFor() {
			return true
		}
	}
	return false
}
