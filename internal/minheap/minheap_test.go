package minheap

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAgreesWithAMap(t *testing.T) {
	dice := rand.New(rand.NewPCG(1, 0))
	var h Heap[int, int]
	var slots [60]Slot
	keys := map[int]int{}
	for range 5000 {
		item := dice.IntN(len(slots))
		if dice.IntN(3) == 0 {
			h.Remove(&slots[item])
			delete(keys, item)
		} else {
			keys[item] = dice.IntN(100)
			h.Put(&slots[item], item, keys[item])
		}
		_, queued := keys[item]
		require.Equal(t, queued, slots[item].Queued())
		require.Equal(t, slices.Sorted(maps.Keys(keys)), slices.Sorted(h.All))
		if h.Len() > 0 {
			first, key := h.Min()
			require.Equal(t, []int{key, key}, []int{keys[first], slices.Min(slices.Collect(maps.Values(keys)))})
		}
	}
}
