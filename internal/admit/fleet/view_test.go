package fleet

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/internal/admit/meter"
)

func joinerView() *View {
	v := NewView(6*time.Second, true)
	v.Configure(0, 2, 0)
	v.Report(0, 5, 0)
	return &v
}

func TestFlappingFleetIsBoundedAndKeepsItsLargestSize(t *testing.T) {
	v := joinerView()
	v.Report(1, 50, 0)
	for i := range int64(10 * maxPast) {
		v.Report(time.Duration(2+i), 3+i%2, 0)
	}
	assert.Len(t, v.past, maxPast)
	seat, _ := v.Member(time.Second, time.Second)
	assert.EqualValues(t, 50, seat.Size)
	seat, until := v.Member(8*time.Second, time.Second)
	assert.Equal(t, meter.Member{Size: 4, EmptyAt: 6 * time.Second}, seat)
	assert.Equal(t, meter.Never, until)
}

func TestJoinerIsReadyOnceTheFleetIsWithinTheFloor(t *testing.T) {
	v := joinerView()
	v.Ask(time.Second, 2*time.Second)
	v.Report(time.Second, 2, 0)
	assert.Equal(t, time.Second, v.ReadyAt())
}

func TestJoinerWaitsForADiscoveryUnderWay(t *testing.T) {
	v := joinerView()
	v.Ask(5*time.Second, 2*time.Second)
	assert.Equal(t, meter.Never, v.ReadyAt())
	v.Report(6500*time.Millisecond, 5, 0)
	assert.Equal(t, 6500*time.Millisecond, v.ReadyAt())
}

func TestJoinerSettlesThoughEveryOtherDiscoveryFails(t *testing.T) {
	v := joinerView()
	for now := time.Second; now < time.Minute; now += time.Second {
		if v.Ask(now, 2*time.Second); now/time.Second%2 == 1 {
			v.Fail()
		} else {
			v.Report(now, 5, 0)
		}
	}
	assert.Equal(t, 23*time.Second, v.ReadyAt(), "twice Settle, and the time that discovery was down")
}
