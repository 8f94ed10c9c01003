package sluicetest

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

func TestAFloodOfOneKindHidesNoOther(t *testing.T) {
	var r Recorder
	assert.Empty(t, r.Events())
	r.OnEvent(t.Context(), sluice.Event{Kind: sluice.EventFault})
	for i := range maxEvents + 5 {
		r.OnEvent(t.Context(), sluice.Event{Kind: sluice.EventRetry, Attempt: i})
	}
	r.OnEvent(t.Context(), sluice.Event{Kind: sluice.EventStale})

	all := r.Events()
	require.Len(t, all, maxEvents+2)
	assert.Equal(t, 5, all[1].Attempt)
	assert.Equal(t, []sluice.Event{all[0], all[len(all)-1]}, r.Events(sluice.EventStale, sluice.EventFault))
	assert.Equal(t, sluice.EventFault, all[0].Kind)
}
