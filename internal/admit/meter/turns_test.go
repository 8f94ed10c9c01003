package meter

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func leaky(perSecond int64) Quota {
	return Quota{Kind: Bucketed, Units: perSecond, Burst: 1, Per: time.Second, Utilization: 1}
}

func TestLinkedTurnsBeginTogetherAndNoTwoRanksShareOne(t *testing.T) {
	for narrow := range 1 << 4 {
		quotas := []Quota{leaky(7), leaky(30), leaky(31), leaky(200)}
		for i := range quotas {
			quotas[i].Narrow = narrow>>i&1 == 1
		}
		checkLinkedTurns(t, quotas)
	}
}

// checkLinkedTurns takes the slowest quota first.
func checkLinkedTurns(t *testing.T, quotas []Quota) {
	for size := int64(2); size <= 12; size++ {
		owners := make([]map[time.Duration]bool, len(quotas))
		for rank := int64(1); rank <= size; rank++ {
			slowest := turnsFor(quotas[0], Member{Size: size, Rank: rank}, quotas)
			for i, q := range quotas {
				own := turnsFor(q, Member{Size: size, Rank: rank}, quotas)
				least, _ := q.spacing(size)
				require.GreaterOrEqual(t, own.cycle, least*time.Duration(size))
				require.Zero(t, slowest.cycle%own.cycle)
				require.Equal(t, own.phase, slowest.phase%own.cycle)
				if owners[i] == nil {
					owners[i] = map[time.Duration]bool{}
				}
				require.False(t, owners[i][own.phase])
				owners[i][own.phase] = true
			}
		}
	}
}

func TestAShortTurnStaysOpenOnlyForALateTimer(t *testing.T) {
	own := turnsFor(leaky(200), Member{Size: 2, Rank: 1}, nil)
	after := func(d, late time.Duration) time.Duration {
		return own.next(Now{Mono: d, Wall: int64(d), Late: late}, d)
	}
	assert.Equal(t, own.cycle, after(time.Millisecond, 0))
	assert.Equal(t, time.Millisecond, after(time.Millisecond, time.Millisecond))
	assert.Equal(t, own.cycle, after(3*time.Millisecond, 3*time.Millisecond))
}
