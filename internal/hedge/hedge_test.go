package hedge

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestTheDelayFollowsEachEndpointsRecentReplies(t *testing.T) {
	p := New(0, 0.9, 0.05)
	for i := range 1000 {
		assert.Equal(t, i >= renewEvery, p.Begin("a") > 0)
		p.Answered("a", time.Duration(i%10+1)*time.Second)
	}
	assert.InDelta(t, 10.4, p.Begin("a").Seconds(), 0.6)
	assert.Zero(t, p.Begin("b"))
	for range remembered + renewEvery {
		p.Answered("a", time.Second)
	}
	assert.Equal(t, 1100*time.Millisecond, p.Begin("a"))
	for i := range 2 * maxEndpoints {
		p.Answered(fmt.Sprint(i), time.Second)
	}
	assert.Equal(t, maxEndpoints, p.endpoints.Len())
}

func TestOnlyAHedgeThatIsSentSpendsTheBudget(t *testing.T) {
	p := New(time.Second, 0, 0.25)
	spendAll := func() (n int) {
		assert.False(t, p.Spend(func() bool { return false }))
		for p.Spend(func() bool { return true }) {
			n++
		}
		return n
	}
	assert.Equal(t, firstHedges, spendAll())
	for calls, hedges := range map[int]int{8: 2, 10_000: mostHedges} {
		for range calls {
			assert.Equal(t, time.Second, p.Begin("a"))
		}
		assert.Equal(t, hedges, spendAll())
	}
}
