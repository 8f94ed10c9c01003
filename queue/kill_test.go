package queue

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/crashtest"
)

func TestKilledAHundredTimes(t *testing.T) {
	if path, child := crashtest.Child(); child {
		workUntilKilled(t, path)
	}
	path := tempPath(t)
	var mu sync.Mutex
	events := map[string]map[string]int{"accepted": {}, "handled": {}, "sent": {}}
	note := func(event, id string) {
		mu.Lock()
		defer mu.Unlock()
		require.Contains(t, events, event, id)
		events[event][id]++
	}
	moments := rand.New(rand.NewPCG(1, 0))
	// A busy machine accepts few jobs between kills, and so takes more kills.
	for kills := 0; kills < 100 || kills < 1000 && len(events["accepted"]) <= 100; kills++ {
		for _, line := range crashtest.Kill(t, path, time.Duration(moments.Int64N(int64(60*time.Millisecond)))) {
			event, id, _ := strings.Cut(line, " ")
			note(event, id)
		}
	}

	q := shakyQueue(t, path, note)
	stop := start(t, q)
	require.Eventually(t, func() bool {
		s := q.Stats()
		return s.Ready+s.Delayed+s.Running == 0
	}, 2*time.Minute, 10*time.Millisecond)
	stop()

	dead := map[string]bool{}
	for _, letter := range letters(t, q) {
		dead[letter.ID] = true
	}
	for id := range events["accepted"] {
		require.True(t, events["handled"][id] > 0 || dead[id], "job %s is lost", id)
	}
	for id, times := range events["sent"] {
		require.Equal(t, 1, times, "NonIdempotent job %s was sent again", id)
	}
	s := q.Stats()
	assert.Equal(t, s.Enqueued, s.Handled+s.Died)
	assert.Len(t, dead, s.Dead)
	assert.Greater(t, len(events["accepted"]), 100)
	t.Logf("accepted %d, stored %d, handled %d, dead %v, lost 0", len(events["accepted"]), s.Enqueued, s.Handled, s.DeadByCause)
}

// shakyQueue has a handler that sometimes fails, and notes what it does.
func shakyQueue(t *testing.T, path string, note func(event, id string)) *Queue[string] {
	return newRig(t, sluice.Config{}, Config[string]{
		Store: openStore(t, path), Backoff: time.Millisecond,
		Handle: func(ctx context.Context, _ string) error {
			d := DeliveryFrom(ctx)
			if d.Call.NonIdempotent {
				note("sent", d.ID)
			}
			time.Sleep(rand.N(2 * time.Millisecond))
			switch rand.N(50) {
			case 0:
				return sluice.Permanent(errBoom)
			case 1, 2:
				return errBoom
			}
			note("handled", d.ID)
			return nil
		},
	}).Queue
}

func workUntilKilled(t *testing.T, path string) {
	crashtest.Ready() // before opening, so that some kills fall in recovery
	note := func(event, id string) { fmt.Println(event, id) }
	q := shakyQueue(t, path, note)
	for range 4 {
		go func() {
			for {
				job := Job[string]{Call: sluice.Call{Account: strconv.Itoa(rand.N(5)), NonIdempotent: rand.N(4) == 0}}
				if rand.N(4) == 0 {
					job.Key, job.Sequence = strconv.Itoa(rand.N(100)), strconv.Itoa(rand.N(20))
				}
				var id string
				var err error
				if rand.N(8) == 0 {
					id, _, err = q.TryNow(t.Context(), job)
				} else {
					id, err = q.Enqueue(t.Context(), job)
				}
				if id == "" {
					panic(err)
				}
				note("accepted", id)
			}
		}()
	}
	t.Fatal(q.Run(t.Context()))
}
