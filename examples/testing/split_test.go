package shop

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

func TestAnInstanceThatIsCutOffKeepsToItsShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fleet := sluicetest.NewFleet(sluicetest.FleetConfig{Lag: 2 * time.Second})
		fleet.Join()
		fleet.Join()
		self := fleet.Join()
		g := newGuard(t, sluice.Config{Partition: sluice.Partition{Instances: 3, Discover: self.Discover, Relay: self}})
		fleet.Split(self)
		time.Sleep(time.Minute)
		if shares := g.Stats().Fleet.Divisor; shares != 3 {
			t.Errorf("it divides the quota by %d", shares)
		}
	})
}
