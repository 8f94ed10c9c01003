// Package top picks the first few of many items, without sorting them all.
package top

import "slices"

// Keep adds item to a list that is in order, if it is among the first n. Equal items keep
// the order in which they came.
func Keep[T any](list []T, n int, item T, compare func(a, b *T) int) []T {
	// The spare place at the end holds the item, which would otherwise be allocated.
	list = append(list, item)
	last := len(list) - 1
	at := last
	for at > 0 && compare(&list[last], &list[at-1]) < 0 {
		at--
	}
	return slices.Insert(list[:last], at, item)[:min(n, last+1)]
}
