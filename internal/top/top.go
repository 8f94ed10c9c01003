// Package top picks the first few of many items, without sorting them all.
package top

import (
	"slices"
	"sort"
)

// Keep adds item to a list that is in order, if it is among the first n. Equal items keep
// the order in which they came.
func Keep[T any](list []T, n int, item T, compare func(a, b *T) int) []T {
	// The spare place at the end holds the item, which would otherwise be allocated.
	list = append(list, item)
	last := len(list) - 1
	before := func(i int) bool { return compare(&list[last], &list[i]) < 0 }
	if last >= n && !before(last-1) {
		return list[:last]
	}
	return slices.Insert(list[:last], sort.Search(last, before), item)[:min(n, last+1)]
}
