package queue

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"flag"
	"io"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

var writeSample = flag.String("sample", "", "write a gzipped file of the current format to this new `path`")

// sampleProgram is the program that writes a sample file and reads it back. In
// a bubble its clock starts at midnight on 1 January 2000.
func sampleProgram(t *testing.T, store sluice.Store, handle func(context.Context, string) error) (*rig, *sluice.Cache[string, int]) {
	r := newRig(t, sluice.Config{
		Store: store,
		Limits: []sluice.Limit{
			{Name: "day", Quota: 1000, Kind: sluice.Daily},
			{Name: "shop", Quota: 2, Kind: sluice.Monthly, By: sluice.ByAccount, Endpoints: []string{"report"}},
			{Name: "hour", Quota: 2, Burst: 2, Per: time.Hour, Endpoints: []string{"export"}},
		},
	}, Config[string]{Name: "ship", Store: store, Handle: handle, Workers: 1, OffPeak: Window{From: 2 * time.Hour, To: 3 * time.Hour}})
	prices, err := sluice.NewCache(r.guard, sluice.CacheConfig[string, int]{
		Name: "prices", TTL: time.Hour,
		Load: func(context.Context, string) (int, error) { return 0, sluice.Permanent(errBoom) },
	})
	require.NoError(t, err)
	return r, prices
}

var (
	report = sluice.Call{Endpoint: "report", Account: "shop-1", Cost: 2}
	export = sluice.Call{Endpoint: "export", Cost: 2}
)

// TestWriteSample makes the test data for a new format. Files of earlier
// formats stay as they are.
func TestWriteSample(t *testing.T) {
	if *writeSample == "" {
		t.Skip("no -sample flag")
	}
	synctest.Test(t, func(t *testing.T) {
		path := tempPath(t)
		var file []byte
		var r *rig
		r, prices := sampleProgram(t, openStore(t, path), func(_ context.Context, payload string) (err error) {
			if payload == "dead" {
				return sluice.Permanent(errBoom)
			}
			require.NoError(t, r.guard.Close())
			file, err = os.ReadFile(path) // as a crash would leave it
			return err
		})
		prices.Set("tea", 42)
		require.NoError(t, errors.Join(r.guard.Wait(t.Context(), report), r.guard.Wait(t.Context(), export)))
		r.add(Job[string]{Payload: "first", Key: "k", Sequence: "s", Call: sluice.Call{Endpoint: "e", Account: "a", Cost: 2, Attempts: 7, NonIdempotent: true}})
		r.add(Job[string]{Payload: "follower", Sequence: "s", Call: sluice.Call{Priority: sluice.Critical}})
		r.add(Job[string]{Payload: "delayed", NotBefore: time.Now().Add(time.Hour)})
		r.add(Job[string]{Payload: "off-peak", OffPeak: true, Call: sluice.Call{Priority: sluice.Background}})
		require.NoError(t, r.Pause("idle"))
		_, _, err := r.TryNow(t.Context(), Job[string]{Payload: "dead"})
		require.ErrorIs(t, err, ErrDeadLetter)
		_, done, err := r.TryNow(t.Context(), Job[string]{Payload: "running"})
		require.True(t, done, err)

		out, err := os.OpenFile(*writeSample, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
		require.NoError(t, err)
		zip := gzip.NewWriter(out)
		_, err = zip.Write(file)
		require.NoError(t, errors.Join(err, zip.Close(), out.Close()))
	})
}

func TestOpensFormat1(t *testing.T) { opensSample(t, "testdata/format1.db.gz", nil) }

func TestOpensFormat2(t *testing.T) { opensSample(t, "testdata/format2.db.gz", []string{"idle"}) }

func opensSample(t *testing.T, sample string, paused []string) {
	synctest.Test(t, func(t *testing.T) {
		zipped, err := os.ReadFile(sample)
		require.NoError(t, err)
		zip, err := gzip.NewReader(bytes.NewReader(zipped))
		require.NoError(t, err)
		file, err := io.ReadAll(zip)
		require.NoError(t, err)
		path := tempPath(t)
		require.NoError(t, os.WriteFile(path, file, 0o600))

		time.Sleep(10 * time.Minute)
		r, prices := sampleProgram(t, openStore(t, path), nil)

		assert.Equal(t, 6, r.guard.Stats().Limits[0].Used)
		for _, spent := range []sluice.Call{report, export} {
			allowed, _ := r.guard.Allow(spent)
			assert.False(t, allowed, spent.Endpoint)
		}
		price, err := prices.Get(t.Context(), "tea")
		require.NoError(t, err)
		assert.Equal(t, sluice.Result[int]{Value: 42, Age: 10 * time.Minute}, price)

		letter := letters(t, r.Queue)[0]
		assert.Equal(t, []string{"permanent", "boom", `"dead"`}, []string{string(letter.Cause), letter.Error, string(letter.Payload)})
		audit(t, r.Queue)
		assert.Equal(t, []string{"follower", "delayed", "off-peak", "running"}, payloadsOf(r.listed("")))
		assert.Equal(t, paused, r.PausedAccounts())
		twin := r.add(Job[string]{Key: "k"})
		r.start()
		pass(3 * time.Hour)
		require.Equal(t, []string{"first", "follower", "running", "delayed", "off-peak"}, r.order())
		runs := r.seen()
		assert.Equal(t, twin, runs[0].ID)
		assert.Equal(t, sluice.Call{Endpoint: "e", Account: "a", Cost: 2, Attempts: 7, NonIdempotent: true}, runs[0].Call)
		assert.Equal(t, 2, runs[2].Attempt)
		assert.Equal(t, []time.Duration{50 * time.Minute, 110 * time.Minute}, []time.Duration{runs[3].at, runs[4].at})
		assert.Equal(t, Stats{
			Name: "ship", Dead: 1, DeadByCause: []CauseCount{{CausePermanent, 1}}, Bytes: 6, PausedAccounts: len(paused),
			Enqueued: 6, Merged: 1, Handled: 5, Died: 1, Retried: 1,
		}, r.Stats())
	})
}

func TestUnreadableQueueIsRefusedUntouched(t *testing.T) {
	for summary, want := range map[string]string{`{"format":3,"ready":"many"}`: "newer version", `junk`: "damaged"} {
		store := newTestStore()
		before := []sluice.Change{{Space: "queue/default/meta", Key: "summary", Value: []byte(summary)}}
		require.NoError(t, store.Write(before))
		_, err := New(newGuard(t, sluice.Config{}), Config[string]{Store: store, Handle: failFirst()})
		assert.ErrorContains(t, err, want)
		assert.Equal(t, before, store.records())
	}
}
