package metrics

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice"
)

func TestLoansAndPressuresAreRead(t *testing.T) {
	pressure := sluice.Pressure{Held: 5 * time.Second, Waiting: sluice.PerPriority[int]{Normal: 7}, Refusals: sluice.PerPriority[uint64]{Background: 8, Critical: 9}}
	var got []string
	for _, s := range Read[Queue](sluice.Stats{
		Limits: []sluice.LimitStats{{Limit: sluice.Limit{Name: "app"}, Key: "k", Lent: 1, Borrowed: 2, Wasted: 3, Pressure: pressure}},
		Bounds: []sluice.BoundStats{{Name: "MaxInFlight", Waited: 6 * time.Second, Pressure: pressure}},
		Fleet:  sluice.FleetStats{Dropped: 4}, Recent: sluice.RecentStats{Span: 10 * time.Second},
	}, nil) {
		got = append(got, fmt.Sprintf("%s%v %v", s.Name, s.Values, s.Value))
	}
	assert.Subset(t, got, []string{
		"limit_lent[app k] 1", "limit_borrowed[app k] 2", "limit_wasted[app k] 3", "fleet_dropped_messages[] 4",
		"limit_held_ratio[app k] 0.5", "limit_refusals[app k background] 8", "limit_refusals[app k normal] 0", "limit_refusals[app k critical] 9",
		"bound_held_ratio[MaxInFlight] 0.5", "bound_wait_seconds[MaxInFlight] 6", "bound_waiting[MaxInFlight] 7", "bound_refusals[MaxInFlight critical] 9",
	})
}
