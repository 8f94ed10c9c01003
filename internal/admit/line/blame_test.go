package line

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestBlameGoesToTheGateThatIsShutLongest(t *testing.T) {
	const ms = time.Millisecond
	for name, tc := range map[string]struct {
		narrow, wide time.Duration
		narrowBinds  bool
	}{
		"the narrow one":                      {100 * ms, 90 * ms, true},
		"the wide one, though it stops later": {90 * ms, 100 * ms, false},
		"the wide one of two alike":           {100 * ms, 100 * ms, false},
	} {
		r := &rig{}
		narrow, wide := &pacedGate{level: Account, interval: tc.narrow}, &pacedGate{level: Group, interval: tc.wide}
		var last *call
		for range 100 {
			last = r.add("", 1, Path{}, steps(1, narrow, wide))
		}
		for r.now < 5*time.Second {
			gate, wanted := last.Blame(r.now, true)
			assert.Same(t, map[bool]Gate{true: narrow, false: wide}[tc.narrowBinds], gate, "%s, at %v", name, r.now)
			assert.Equal(t, r.now, wanted)
			r.now = r.next
			r.dispatch()
		}
		r.drain()
		assert.Empty(t, r.watches)
	}
}

func TestBlameOfLateFollowsAChange(t *testing.T) {
	r := &rig{}
	paused, paced := &pacedGate{level: Group, freeAt: time.Minute}, &pacedGate{level: Group, interval: time.Second}
	var last *call
	for range 20 {
		last = r.add("", 1, Path{}, steps(1, paused, paced))
	}
	for r.now < 65*time.Second {
		r.now = r.next
		r.dispatch()
	}
	mostly, _ := last.Blame(r.now, false)
	lately, _ := last.Blame(r.now, true)
	assert.Same(t, paused, mostly)
	assert.Same(t, paced, lately)
	assert.Same(t, paced, r.Blame(r.now, last.route))
}
