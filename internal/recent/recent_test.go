package recent

import (
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const ms = time.Millisecond

func TestACountForgetsAfterTheWindow(t *testing.T) {
	var c Count
	c.Add(1500*ms, 1)
	c.Add(2500*ms, 10)
	for now, want := range map[time.Duration]uint64{3000 * ms: 11, 11999 * ms: 11, 12000 * ms: 10, 14000 * ms: 0, time.Hour: 0} {
		assert.Equal(t, want, c.Sum(now), now)
	}
	c.Add(13*time.Second, 100) // in the slot of the first
	assert.Equal(t, []uint64{110, 111}, []uint64{c.Sum(13 * time.Second), c.Total})
}

func TestCoverageIsTheUnion(t *testing.T) {
	var c Coverage
	for _, step := range []struct{ from, now, covered, unbroken int64 }{ // in milliseconds
		{1000, 1500, 500, 500}, {1200, 2500, 1500, 1500}, {3000, 3100, 1600, 100},
		{0, 5000, 5000, 5000}, // a long wait that ends after shorter ones
		{4000, 61_000, 11_000, 61_000},
	} {
		c.Cover(time.Duration(step.from)*ms, time.Duration(step.now)*ms)
		covered, unbroken := c.Read(time.Duration(step.now) * ms)
		assert.Equal(t, []int64{step.covered, step.unbroken}, []int64{covered.Milliseconds(), unbroken.Milliseconds()}, step)
	}
	covered, unbroken := c.Read(72 * time.Second)
	assert.Zero(t, covered+unbroken)
}

func TestCallersFindALeaderAmongMany(t *testing.T) {
	for _, calls := range []int{2000, 2_000_000} {
		var c Callers
		random := rand.New(rand.NewPCG(1, 2))
		for i := range calls {
			account := "leader"
			if i%4 != 0 { // a pattern that a plain sample would fall in with
				account = strconv.Itoa(random.IntN(100_000))
			}
			c.Add(time.Second, "", account, 3)
		}
		b := Sum(time.Second, c)
		require.Equal(t, "leader", b.Accounts[0].Name)
		assert.InEpsilon(t, 3*calls, b.Total, 0.01)
		assert.InEpsilon(t, b.Total/4, b.Accounts[0].Units, 0.02)
		assert.Equal(t, []Part{{"", b.Total}}, b.Endpoints)
		assert.Zero(t, Sum(time.Minute, c))
		assert.Zero(t, testing.AllocsPerRun(100, func() { c.Add(time.Hour, "other", "other", 1) }))
	}
}
