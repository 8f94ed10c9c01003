package loader

import (
	"errors"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/cache/table"
)

// Package test tests the loader through Cache. These tests stop it between
// steps that a Cache takes without a pause, and look inside.

type (
	batch   = Batch[int, int, int]
	results = map[int]Result[int, int]
)

func fresh() bool { return true }

var errRefused = errors.New("refused")

func newLoader(t *testing.T, run func(*batch)) *Loader[int, int, int] {
	s, err := table.New(100, 100, func(int, *table.Entry[int, int]) {})
	require.NoError(t, err)
	began := time.Now()
	l := New(Config[int, int, int]{
		Table: s, Limiter: admit.New(admit.Options{MaxScopes: 1}), Now: func() time.Duration { return time.Since(began) }, Run: func(b *batch) { run(b); b.End() },
		MaxBatch: 3, MaxLoads: 20, MaxWarm: 100, MaxTasks: 100,
	})
	t.Cleanup(func() { l.Close(); l.Running.Wait() })
	return l
}

func joinKey(t *testing.T, l *Loader[int, int, int], key, priority int, maxAge time.Duration) *Flight[int, int, int] {
	wants := []Want[int, int, int]{{Key: key, Load: Load[int]{Group: key % 3}, Priority: priority}}
	l.Join(t.Context(), wants, maxAge)
	return wants[0].Flight
}

func completeAll(b *batch, err error) {
	all := results{}
	for _, key := range b.Keys() {
		if all[key] = (Result[int, int]{Err: err}); err == nil {
			all[key] = Result[int, int]{Entry: &table.Entry[int, int]{Key: key, Cost: 1}}
		}
	}
	b.Complete(all)
}

func TestAnUrgentReaderDoesNotJoinARefusalThatStands(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLoader(t, func(b *batch) { <-b.Context.Done() })
		l.MaxBatch = 1
		first := joinKey(t, l, 1, 0, time.Hour)
		b := first.batch
		b.Call()
		require.False(t, b.Outranked())
		same, urgent := joinKey(t, l, 1, 0, time.Hour), joinKey(t, l, 1, admit.Critical, time.Hour)
		completeAll(b, errRefused)
		require.ErrorIs(t, l.Progress(same).Err, errRefused)
		require.False(t, l.Progress(urgent).Done)
	})
}

func TestABatchCalledOffAsItsPermitComesSendsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLoader(t, func(b *batch) { <-b.Context.Done() })
		f := joinKey(t, l, 1, 0, time.Hour)
		b := f.batch
		l.Leave(f, false)
		keys, ok := b.Send(nil, fresh)
		require.True(t, ok)
		require.Empty(t, keys)
		require.Zero(t, l.Counts().Loads)
	})
}

func TestNothingIsLeftOnceIdle(t *testing.T) {
	for seed := range uint64(30) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			l := newLoader(t, func(b *batch) {
				luck := rand.New(rand.NewPCG(seed, uint64(time.Now().UnixNano())))
				for attempts := 1 + luck.IntN(2); attempts > 0; attempts-- {
					time.Sleep(time.Duration(luck.IntN(50)) * time.Millisecond)
					b.Send(nil, fresh)
					time.Sleep(time.Duration(luck.IntN(50)) * time.Millisecond)
					if attempts > 1 {
						b.Retry(errRefused, 0)
					}
				}
				completeAll(b, []error{errRefused, nil, nil}[luck.IntN(3)])
			})
			for range 300 {
				key, delay := random.IntN(12), time.Duration(1+random.IntN(100))*time.Millisecond
				switch random.IntN(8) {
				case 0:
					l.Invalidate(key)
					l.Reload(key, Load[int]{Group: key % 3}, l.Now()+delay)
				case 1:
					l.Set(&table.Entry[int, int]{Key: key, Cost: 1}, true)
				case 2:
					l.refresh(t.Context(), key, Load[int]{Group: key % 3}, l.Now()+delay, delay/2)
				case 3:
					require.NoError(t, l.KeepWarm(delay, []Grouped[int, int]{{key, Load[int]{Group: key % 3}}}))
				default:
					if f, wanted := joinKey(t, l, key, random.IntN(3), delay), random.IntN(2) == 0; f != nil {
						time.AfterFunc(delay, func() { l.Leave(f, wanted) })
					}
				}
				time.Sleep(delay / 10)
			}
			l.StopWarm([]int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11})
			time.Sleep(time.Hour)
			require.Positive(t, l.Counts().Loads)
			l.mu.Lock()
			defer l.mu.Unlock()
			left := []int{len(l.flights), l.loading, len(l.groups), len(l.batches), len(l.tasks), l.warm, l.agenda.Len(), l.refreshing}
			require.Equal(t, make([]int, len(left)), left, "seed %d", seed)
		})
	}
}

func TestABatchWithAStalePermitSendsNothingYet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLoader(t, func(b *batch) { <-b.Context.Done() })
		f := joinKey(t, l, 1, 0, time.Hour)
		_, ok := f.batch.Send(nil, func() bool { return false })
		require.False(t, ok)
		require.False(t, l.Progress(f).Sent)
		keys, _ := f.batch.Send(nil, fresh)
		require.Equal(t, []int{1}, keys)
		require.EqualValues(t, 1, l.Counts().Loads)
	})
}
