package doubling

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestDelay(t *testing.T) {
	for _, c := range []struct {
		n                 int
		first, most, want time.Duration
	}{
		{1, 3, 20, 3}, {2, 3, 20, 6}, {3, 3, 20, 12}, {4, 3, 20, 20}, {1, 30, 20, 20},
		{math.MaxInt, 1, math.MaxInt64, math.MaxInt64}, {math.MaxInt, 0, 20, 0},
	} {
		assert.Equal(t, c.want, Delay(c.n, c.first, c.most), "%+v", c)
	}
}
