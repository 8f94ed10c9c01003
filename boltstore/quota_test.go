package boltstore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/crashtest"
)

const share = 5000

// dailyGuard is one of three instances, in a zone where it is about noon, so
// that the day cannot end during the test.
func dailyGuard(t *testing.T, path string, hour int) (*sluice.Guard, *Store) {
	store := mustOpen(t, path)
	g, err := sluice.New(sluice.Config{
		Limits:    []sluice.Limit{{Name: "day", Quota: 3 * share, Kind: sluice.Daily, Location: time.FixedZone("", (12-hour)*3600)}},
		Partition: sluice.Partition{Instances: 3},
		Store:     store,
	})
	require.NoError(t, err)
	return g, store
}

// spend makes calls from several goroutines until the share is gone.
func spend(t *testing.T, g *sluice.Guard, call func()) {
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			var err error
			for err == nil {
				_, err = sluice.Do(t.Context(), g, sluice.Call{}, func(context.Context) (bool, error) { call(); return true, nil })
			}
			assert.ErrorIs(t, err, sluice.ErrExhausted)
		})
	}
	wg.Wait()
}

func TestKilledFiftyTimesNeverOverspends(t *testing.T) {
	if arg, child := crashtest.Child(); child {
		var path string
		var hour int
		_, err := fmt.Sscanf(arg, "%q %d", &path, &hour)
		require.NoError(t, err)
		crashtest.Ready() // before opening, so that some kills fall there
		g, _ := dailyGuard(t, path, hour)
		spend(t, g, func() { fmt.Println("call"); time.Sleep(2 * time.Millisecond) })
		time.Sleep(time.Minute)
	}

	path, hour := newPath(t), time.Now().UTC().Hour()
	moments := rand.New(rand.NewPCG(1, 0))
	calls, forfeited, worst := 0, 0, 0
	// A busy machine makes few calls between kills, and so takes more kills.
	for kills := 0; kills < 50 || kills < 500 && calls <= 50; kills++ {
		for _, line := range crashtest.Kill(t, fmt.Sprintf("%q %d", path, hour), time.Duration(moments.Int64N(int64(60*time.Millisecond)))) {
			require.Equal(t, "call", line)
			calls++
		}
		// Looking at a copy leaves the next child the file as the crash left it.
		used := 0
		if file, err := os.ReadFile(path); !errors.Is(err, fs.ErrNotExist) {
			g, store := dailyGuard(t, fileOf(t, file), hour)
			used = g.Stats().Limits[0].Used
			require.NoError(t, errors.Join(err, g.Close(), store.Close()))
		}
		require.GreaterOrEqual(t, used, calls+forfeited, "every call made is charged")
		worst, forfeited = max(worst, used-calls-forfeited), used-calls
	}
	assert.LessOrEqual(t, worst, share/100)
	require.Greater(t, calls, 50)

	g, _ := dailyGuard(t, path, hour)
	defer g.Close()
	var rest atomic.Int64
	spend(t, g, func() { rest.Add(1) })
	assert.Equal(t, share, calls+forfeited+int(rest.Load()))
	t.Logf("share %d: %d calls between kills, %d afterwards, %d forfeited, at most %d (%.2f%%) in one crash",
		share, calls, rest.Load(), forfeited, worst, 100*float64(worst)/share)
}
