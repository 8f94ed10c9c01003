package peer

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAMessageIsHeardOnceInAnyOrder(t *testing.T) {
	r := NewRoster()
	for _, step := range []struct {
		seq   uint64
		heard bool
	}{{2, true}, {1, true}, {2, false}, {1, false}, {3 + reorder, true}, {3, false}, {4, true}} {
		p, _ := r.Hear(0, &Message{From: 7, Seq: step.seq})
		assert.Equal(t, step.heard, p != nil, "%+v", step)
	}
}

func TestASilentPeerComesBackButOneThatLeftDoesNot(t *testing.T) {
	r := NewRoster()
	p, back := r.Hear(0, &Message{From: 7, Seq: 1})
	require.True(t, back)
	for range silentAfter {
		require.Len(t, r.Live(), 1)
		p.Missed()
	}
	assert.Empty(t, r.Live())
	assert.Equal(t, 1, r.Present(time.Hour), "it may only be cut off")

	_, back = r.Hear(0, &Message{From: 7, Seq: 2})
	assert.True(t, back)
	r.Hear(time.Second, &Message{From: 7, Seq: 4, Left: true})
	_, back = r.Hear(time.Second, &Message{From: 7, Seq: 3})
	assert.False(t, back)
	assert.Equal(t, []int{1, 0}, []int{r.Present(time.Second), r.Present(2 * time.Second)})
}

func TestTheRosterIsBounded(t *testing.T) {
	r := NewRoster()
	first, _ := r.Hear(0, &Message{From: 1, Seq: 1})
	for id := range ID(MaxPeers) {
		r.Hear(0, &Message{From: id + 2, Seq: 1})
	}
	assert.Len(t, r.Live(), MaxPeers)
	assert.True(t, first.Gone())
}

func TestTheHoldFollowsTheUsualRoundTrip(t *testing.T) {
	var p Peer
	assert.Equal(t, firstHold, p.Hold())
	for _, trip := range []int{4, 2000, 4, 4, 900} {
		p.Answered(time.Duration(trip) * time.Millisecond)
	}
	assert.Equal(t, 18*time.Millisecond, p.Hold())
	for range 4 {
		p.Answered(time.Second)
	}
	assert.Equal(t, MaxHold, p.Hold())
}
