package breaker

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A rig numbers the calls of one breaker.
type rig struct {
	Breaker
	policy Policy
	now    time.Duration
	latest uint64
}

func newRig() *rig {
	return &rig{policy: Policy{Failures: 3, Window: 10 * time.Second, Cooldown: time.Second, MaxCooldown: 5 * time.Second}}
}

func (r *rig) leave() uint64 {
	r.latest++
	r.Leave(r.now, r.latest)
	return r.latest
}

func (r *rig) end(serial uint64, o Outcome) bool {
	return r.Record(r.now, &r.policy, serial, r.latest, o)
}

func (r *rig) calls(outcomes ...Outcome) State {
	for _, o := range outcomes {
		r.end(r.leave(), o)
	}
	state, _ := r.State(r.now)
	return state
}

func (r *rig) wait() time.Duration {
	_, wait := r.State(r.now)
	return wait
}

func TestOnlyAnUnbrokenRunOpensIt(t *testing.T) {
	r := newRig()
	require.Equal(t, Closed, r.calls(Failure, Failure, Success))
	require.True(t, r.Calm())
	require.Equal(t, Closed, r.calls(Failure, Neutral, Failure))
	require.False(t, r.Calm())
	require.Equal(t, Open, r.calls(Failure))
}

func TestEachFailedProbeDoublesTheCooldown(t *testing.T) {
	r := newRig()
	r.calls(Failure, Failure, Failure)
	for _, seconds := range []int{1, 2, 4, 5, 5} {
		require.Equal(t, time.Duration(seconds)*time.Second, r.wait())
		r.now += r.wait()
		require.Equal(t, HalfOpen, r.calls(Neutral), "a probe with no verdict makes way for another")
		require.Equal(t, Open, r.calls(Failure))
	}
	r.now += r.wait()
	assert.Equal(t, Closed, r.calls(Success))
	assert.True(t, r.Calm())
}

func TestLateResultsCountForNothing(t *testing.T) {
	r := newRig()
	early, alsoEarly := r.leave(), r.leave()
	r.calls(Failure, Failure, Failure)
	assert.False(t, r.end(early, Success))
	r.now += r.wait()
	hung := r.leave()
	assert.Positive(t, r.wait(), "one probe at a time")
	r.now += probePatience
	require.Zero(t, r.wait())
	probe := r.leave()
	assert.False(t, r.end(hung, Failure))
	assert.True(t, r.end(probe, Success))
	r.end(alsoEarly, Failure)
	assert.Zero(t, r.Failures())
}

func TestARatioCountsOnlyItsWindow(t *testing.T) {
	r := newRig()
	r.policy.Ratio = 0.6
	require.Equal(t, Closed, r.calls(Success, Success, Success, Success, Failure, Success, Failure, Success))
	r.now += r.policy.Window
	assert.Equal(t, Open, r.calls(Failure, Success, Failure))
}

func TestStreamsThatBreakCountAsARunDespiteTheirGoodStarts(t *testing.T) {
	for gap, opens := range map[time.Duration]bool{time.Second: true, time.Hour: false} {
		var b Breaker
		p, opened := &Policy{Failures: 3, Cooldown: time.Second}, false
		for serial := uint64(1); serial <= 3; serial++ {
			now := time.Duration(serial) * gap
			b.Record(now, p, serial, serial, Success)
			opened = b.Record(now, p, serial, serial, StreamBroke)
		}
		assert.Equal(t, opens, opened, gap)
	}
}
