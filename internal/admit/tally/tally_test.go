package tally

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBusiestFindsHeavyNamesAmongEndlessLightOnes(t *testing.T) {
	var b Busiest
	const rounds = 10_000
	for i := range rounds {
		b.Add(strconv.Itoa(i), 1)
		b.Add("second", 1)
		b.Add("first", 2)
		b.Add("", 3)
		require.LessOrEqual(t, b.Len(), tracked)
	}
	top := b.Top(2)
	assert.Equal(t, []string{"first", "second"}, []string{top[0].Name, top[1].Name})
	assert.InDelta(t, 2*rounds, top[0].Units, 7*rounds/tracked)

	b.Age(1)
	assert.Equal(t, top[0].Units/2, b.Top(1)[0].Units)
}
