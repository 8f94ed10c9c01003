package top

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestKeepAgreesWithAStableSort(t *testing.T) {
	items := rand.New(rand.NewPCG(1, 2)).Perm(200)
	var kept []int
	for i, item := range items {
		kept = Keep(kept, 15, item, func(a, b *int) int { return *a/10 - *b/10 })
		want := slices.Clone(items[:i+1])
		slices.SortStableFunc(want, func(a, b int) int { return a/10 - b/10 })
		require.Equal(t, want[:min(15, i+1)], kept)
	}
}
