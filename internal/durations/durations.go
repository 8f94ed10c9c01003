// Package durations sorts them with the code that every program links already. slices.Sort
// would add a sort of its own to the binary.
package durations

import (
	"sort"
	"time"
)

type list []time.Duration

func (l list) Len() int           { return len(l) }
func (l list) Less(i, j int) bool { return l[i] < l[j] }
func (l list) Swap(i, j int)      { l[i], l[j] = l[j], l[i] }

// Sort puts the shortest first.
func Sort(ds []time.Duration) { sort.Sort(list(ds)) }
