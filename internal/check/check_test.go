package check

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOneErrorNamesEveryBadField(t *testing.T) {
	var f Fields
	unset, set, negative, nan := 0, 2, -1, math.NaN()
	OrDefault(&f, "Unset", &unset, 7)
	OrDefault(&f, "Set", &set, 7)
	f.Add(nil)
	assert.Equal(t, []int{7, 2}, []int{unset, set})
	assert.NoError(t, f.Err("pkg"))

	OrDefault(&f, "A", &negative, 7)
	OrDefault(&f, "B", &nan, 7)
	assert.EqualError(t, f.Err("pkg"), "pkg: bad config: A is -1; it must be zero or more\nB is NaN; it must be zero or more")
}
