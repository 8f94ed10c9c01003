package queue

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

func refuseAll(_ context.Context, payload string) error {
	if payload == "panic" {
		panic("oops")
	}
	return sluice.Permanent(errBoom)
}

func TestListExportRequeueAndDelete(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newTestStore()
		r := newRig(t, sluice.Config{}, Config[string]{Store: store, Handle: refuseAll})
		job := Job[string]{Payload: "two\nlines", Key: "k", Sequence: "s", Call: sluice.Call{Endpoint: "e", Account: "a", Cost: 2, Priority: sluice.Critical}}
		ids := []string{r.add(job)}
		for range pageJobs + 10 {
			ids = append(ids, r.add(Job[string]{}))
		}
		pass(time.Second)
		stop := r.start()
		synctest.Wait()
		stop()

		r = newRig(t, sluice.Config{}, Config[string]{Store: store})
		want := DeadLetter{
			ID: ids[0], Cause: CausePermanent, Error: "boom", Attempts: 1,
			Enqueued: r.began.Add(-time.Second).UTC(), Died: r.began.UTC(),
			Call: job.Call, Key: "k", Sequence: "s", Payload: json.RawMessage(`"two\nlines"`),
		}
		got, err := r.DeadLetter(ids[0])
		require.NoError(t, err)
		assert.Equal(t, want, got)

		var out bytes.Buffer
		require.NoError(t, r.Export(&out))
		lines := strings.Split(strings.TrimSuffix(out.String(), "\n"), "\n")
		require.Len(t, lines, len(ids))
		var exported DeadLetter
		require.NoError(t, json.Unmarshal([]byte(lines[0]), &exported))
		assert.Equal(t, want, exported)

		twin := r.add(job)
		var listed []string
		for letter, err := range r.DeadLetters() {
			require.NoError(t, err)
			if listed = append(listed, letter.ID); letter.Key == "" {
				require.NoError(t, r.Delete(letter.ID))
			} else {
				require.NoError(t, r.Requeue(letter.ID))
			}
		}
		assert.Equal(t, ids, listed)
		r.start()
		synctest.Wait()
		runs := r.seen()
		require.Len(t, runs, 2)
		assert.Equal(t, []string{twin, ids[0]}, []string{runs[0].ID, runs[1].ID})
		assert.Equal(t, 2, runs[1].Attempt)
		assert.Len(t, store.records(), 2, "only the summary and the owner are left")

		_, err = r.DeadLetter(ids[0])
		assert.ErrorIs(t, err, ErrNotFound)
		assert.ErrorIs(t, r.Requeue(ids[0]), ErrNotFound)
		assert.ErrorIs(t, r.Delete(""), ErrNotFound)
	})
}

func TestDigestKeepsItsScheduleAcrossRestarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		var digests []Digest
		config := Config[string]{
			Store: newTestStore(), Handle: refuseAll, Logger: slog.New(slog.NewTextHandler(&log, nil)),
			OnDigest: func(_ context.Context, d Digest) error { digests = append(digests, d); return nil },
		}
		live := func(d time.Duration, payloads ...string) *rig {
			r := newRig(t, sluice.Config{}, config)
			for _, payload := range payloads {
				r.add(Job[string]{Payload: payload})
			}
			stop := r.start()
			pass(d)
			stop()
			return r
		}
		began := live(10*time.Hour, "a", "b", "panic").began
		live(10 * time.Hour)
		assert.Empty(t, digests)
		live(10 * time.Hour)
		require.Len(t, digests, 1)
		assert.Equal(t, "dead letters in queue \"default\":\n"+
			"permanent: 2 new, 2 held, such as \"boom\"\npanic: 1 new, 1 held, such as \"panic: oops\"", digests[0].String())
		assert.Contains(t, log.String(), `msg="dead letter digest" queue=default cause=permanent new=2 held=2`)

		time.Sleep(50 * time.Hour) // down over two due times
		r := live(17 * time.Hour)
		var hours []float64
		for _, d := range digests {
			hours = append(hours, d.Until.Sub(began).Hours())
		}
		assert.Equal(t, []float64{24, 80, 96}, hours)
		assert.Equal(t, DigestGroup{CausePermanent, 0, 2, "boom"}, digests[2].Groups[0])

		for _, letter := range letters(t, r.Queue) {
			require.NoError(t, r.Delete(letter.ID))
		}
		live(3 * day)
		assert.Len(t, digests, 3, "with nothing to report there is no digest")
	})
}

func TestFailedDigestIsSentAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls, reported atomic.Int64
		r := newRig(t, sluice.Config{}, Config[string]{Handle: refuseAll, OnDigest: func(_ context.Context, d Digest) error {
			switch calls.Add(1) {
			case 1:
				return errBoom
			case 2:
				panic("oops")
			case 3:
				runtime.Goexit()
			}
			reported.Add(int64(d.Groups[0].New))
			return nil
		}})
		r.add(Job[string]{})
		r.start()
		pass(25 * time.Hour)
		assert.EqualValues(t, 4, calls.Load())
		assert.EqualValues(t, 1, reported.Load())
	})
}

func TestAHungDigestHoldsUpNeitherTheNextNorRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int64
		release := make(chan struct{})
		defer close(release)
		r := newRig(t, sluice.Config{}, Config[string]{Handle: refuseAll, DigestEvery: time.Hour, OnDigest: func(context.Context, Digest) error {
			calls.Add(1)
			<-release
			return nil
		}})
		r.add(Job[string]{})
		stop := start(t, r.Queue)
		pass(150 * time.Minute)
		assert.EqualValues(t, 2, calls.Load())
		began := time.Now()
		stop()
		assert.Equal(t, r.config.Grace, time.Since(began))
	})
}
