package shop

import (
	"path/filepath"
	"testing"
	"testing/synctest"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/boltstore"
	"github.com/sluice/sluice/sluicetest"
)

func TestCrashesNeverOverspendTheDay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, sent := new(sluicetest.Store), 0
		for range 3 {
			g := newGuard(t, sluice.Config{Limits: []sluice.Limit{{Quota: 1000, Kind: sluice.Daily}}, Store: disk})
			for range 400 {
				if g.Wait(t.Context(), sluice.Call{}) == nil {
					sent++
				}
			}
			disk = disk.Crash()
		}
		if sent < 900 || sent > 1000 {
			t.Errorf("sent %d calls of the day's 1,000", sent)
		}
	})
}

func TestOurStoreKeepsTheContract(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state.db")
	if err := sluicetest.TestStore(func() (sluice.Store, error) { return boltstore.Open(path) }); err != nil {
		t.Fatal(err)
	}
}
