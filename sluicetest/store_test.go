package sluicetest

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

var errDisk = errors.New("disk is full")

func TestTheStoreConforms(t *testing.T) {
	var s Store
	require.NoError(t, TestStore(func() (sluice.Store, error) { return &s, nil }))
}

func TestAHookFailsTheStoreUntilItIsRemoved(t *testing.T) {
	var s Store
	changes, fail := []sluice.Change{put("s", "k", "v")}, func() error { return errDisk }
	s.OnWrite(fail)
	s.OnScan(fail)
	assert.ErrorIs(t, s.Write(changes), errDisk)
	assert.ErrorIs(t, s.Scan("s", "", nil), errDisk)
	assert.Empty(t, s.Records())

	s.OnWrite(func() error { s.OnWrite(nil); return nil })
	assert.NoError(t, s.Write(changes), "a hook may use the store")
	assert.ErrorContains(t, s.Write([]sluice.Change{put("s", "other", "v"), put("s", "", "v")}), "change 1 has an empty Key")
	assert.Equal(t, changes, s.Records())
}

func TestACrashLosesAStalledWriteAndAllThatFollows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var old Store
		require.NoError(t, old.Write([]sluice.Change{put("s", "a", "1")}))
		old.OnWrite(func() error { time.Sleep(time.Second); return nil })
		go func() { assert.NoError(t, old.Write([]sluice.Change{put("s", "a", "2")})) }()
		synctest.Wait()
		next := old.Crash()
		require.NoError(t, next.Write([]sluice.Change{put("s", "b", "1")}))
		time.Sleep(time.Minute)
		assert.Equal(t, []sluice.Change{put("s", "a", "1"), put("s", "b", "1")}, next.Records())
		assert.Equal(t, []sluice.Change{put("s", "a", "2")}, old.Records())
	})
}
