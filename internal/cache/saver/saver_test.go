package saver

import (
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/cache/table"
)

type entry = table.Entry[int, string]

// A space is one part of a store, whose next write can be made to go wrong.
type space struct {
	sync.Map
	trouble chan func()
	faults  chan error
}

func newSpace() *space { return &space{trouble: make(chan func(), 1), faults: make(chan error, 10)} }

func (s *space) saver() *Saver[int, string] {
	began := time.Now()
	return New[int, string](Config{
		Name: "c", Now: func() time.Duration { return time.Since(began) },
		OnFault: func(err error) {
			if err != nil {
				s.faults <- err
			}
		},
		Scan: func(_ string, visit func(string, []byte) bool) error {
			s.Range(func(key, value any) bool { return visit(key.(string), value.([]byte)) })
			return nil
		},
		Write: func(keys []string, values [][]byte) error {
			if len(s.trouble) > 0 {
				(<-s.trouble)()
			}
			for i, key := range keys {
				if s.Store(key, values[i]); values[i] == nil {
					s.Delete(key)
				}
			}
			return nil
		},
	})
}

// restored returns the values that a new process would find, and their ages.
func (s *space) restored(t *testing.T) map[string]time.Duration {
	ages := map[string]time.Duration{}
	require.NoError(t, s.saver().Restore(func(_ int, value string, age time.Duration, _ bool) *entry {
		ages[value] = age
		return nil
	}))
	return ages
}

func TestOnlyTheLatestOfEachKeyIsSaved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		space := newSpace()
		s := space.saver()
		s.Start()
		s.Note(1, &entry{Value: "replaced"})
		s.Note(2, &entry{Value: "removed"})
		time.Sleep(2 * saveAfter)
		assert.Len(t, space.restored(t), 2)
		s.Note(1, &entry{Value: "kept", LoadedAt: time.Second})
		s.Note(2, nil)
		require.NoError(t, s.Close())
		assert.Equal(t, map[string]time.Duration{"kept": time.Second}, space.restored(t))
	})
}

func TestTheWriterOutlivesAStoreThatExits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		space := newSpace()
		space.trouble <- runtime.Goexit
		s := space.saver()
		s.Start()
		s.Note(1, &entry{Value: "kept"})
		assert.ErrorContains(t, <-space.faults, "Store.Write ended its goroutine")
		time.Sleep(2 * resaveAfter)
		assert.Len(t, space.restored(t), 1)
		assert.NoError(t, s.Close())
	})
}

func TestNoWriteOvertakesOneThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		space := newSpace()
		space.trouble <- func() { time.Sleep(time.Hour) }
		s := space.saver()
		s.Start()
		s.Note(1, &entry{Value: "old"})
		time.Sleep(time.Minute)
		s.Note(1, &entry{Value: "new"})
		time.Sleep(2 * time.Hour)
		assert.Contains(t, space.restored(t), "new")
		assert.NoError(t, s.Close())
	})
}
