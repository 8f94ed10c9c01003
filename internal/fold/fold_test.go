package fold

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestRepeatsAreWrittenAsACount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		written := make(chan string, 10)
		var f Folder
		first := func(sort int, e string) bool {
			return f.First(Sort{Numbers: [2]int{sort}}, func(count int) { written <- fmt.Sprint(e, count) })
		}
		assert.Equal(t, []bool{true, false, true, false}, []bool{first(1, "a"), first(1, "b"), first(2, "c"), first(1, "d")})
		assert.Equal(t, "d2", <-written)
		time.Sleep(Every + 1)
		assert.True(t, first(1, "e"), "a sort that has gone quiet is forgotten")
		first(1, "f")
		f.Close()
		assert.Equal(t, "f1", <-written)
		assert.Empty(t, written)
	})
}

func TestSortsPastTheBoundAreCoarsened(t *testing.T) {
	var f Folder
	defer f.Close()
	for sort := range 10 * maxSorts {
		assert.Equal(t, sort <= maxSorts, f.First(Sort{Numbers: [2]int{1 + sort}}, func(int) {}))
	}
}
