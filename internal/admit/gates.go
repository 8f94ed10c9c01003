package admit

import (
	"time"

	"github.com/sluice/sluice/internal/admit/fleet"
	"github.com/sluice/sluice/internal/admit/line"
	"github.com/sluice/sluice/internal/admit/meter"
)

// A gate is one of the things that a call must pass.
type gate interface {
	line.Gate
	// charge records a call that leaves. Its serial is zero unless it is awaited.
	charge(now meter.Now, cost int64, serial uint64)
	// refusal is given to a call that cannot wait for the gate. Its RetryAfter
	// serves when the gate cannot tell the time.
	refusal(now meter.Now) Refusal
}

// untimed is embedded by the gates that lose nothing to a late timer.
type untimed struct{}

func (untimed) Expect(meter.Now, time.Duration) {}

// slotGate bounds the attempts in flight.
type slotGate struct {
	untimed
	most, taken int
}

func (*slotGate) Level() line.Level { return line.Group }

func (s *slotGate) ReadyAt(now meter.Now, _, _ int64, _ int) time.Duration {
	if s.taken >= s.most {
		return meter.Never
	}
	return now.Mono
}

// Slots are counted even when there is no bound, and so no gate, by admit.
func (*slotGate) charge(meter.Now, int64, uint64) {}

func (*slotGate) refusal(meter.Now) Refusal {
	return Refusal{Scope: ScopeApp, Limit: "MaxInFlight", RetryAfter: 100 * time.Millisecond}
}

// settleGate holds every call until the fleet has made room for this instance.
type settleGate struct {
	untimed
	fleet *fleet.View
}

func (*settleGate) Level() line.Level { return line.Group }

func (s *settleGate) ReadyAt(now meter.Now, _, _ int64, _ int) time.Duration {
	return max(now.Mono, s.fleet.ReadyAt())
}

func (*settleGate) charge(meter.Now, int64, uint64) {}

func (s *settleGate) refusal(meter.Now) Refusal {
	return Refusal{Scope: ScopeApp, Limit: "Settle", RetryAfter: s.fleet.Settle()}
}
