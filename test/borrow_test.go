package test

import (
	"flag"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/fakerelay"
)

var all = flag.Bool("all", false, "run the long simulations")

const halfSecond = 500 * time.Millisecond

func TestBorrowingUsesTheQuota(t *testing.T) {
	type load = func(time.Duration) (int, sluice.Call)
	app, shops := perSecond(100), []sluice.Limit{{Name: "shop", Quota: 30, Per: time.Second, By: sluice.ByAccount}}
	evenly := func(f *sharingFleet) load { return f.evenly }
	onOne := func(*sharingFleet) load { return on(0, sluice.Call{}) }
	moving := func(f *sharingFleet) load { return f.movingHotSpot }
	ownShop := func(f *sharingFleet) load {
		return func(time.Duration) (int, sluice.Call) {
			i := f.random.IntN(5)
			return i, sluice.Call{Account: fmt.Sprint("shop ", i)}
		}
	}
	span := 22 * time.Second
	if *all {
		span = 110 * time.Second
	}
	for _, row := range []struct {
		name         string
		limits       []sluice.Limit
		weather      fakerelay.Weather
		load         func(*sharingFleet) load
		quota, least float64
	}{
		{"even", app, fakerelay.Calm, evenly, 100, 93},
		{"all on one", app, fakerelay.Calm, onOne, 100, 90},
		{"a moving hot spot", app, fakerelay.Calm, moving, 100, 85},
		{"a moving hot spot in a storm", app, stormy, moving, 100, 50},
		{"each shop on its own", shops, fakerelay.Calm, ownShop, 150, 80},
		{"even, the relay cut", app, fakerelay.Weather{Lost: 1}, evenly, 100, 0},
		{"all on one, the relay cut", app, fakerelay.Weather{Lost: 1}, onOne, 100, 0},
		{"a moving hot spot, the relay cut", app, fakerelay.Weather{Lost: 1}, moving, 100, 0},
	} {
		t.Run(row.name, func(t *testing.T) {
			measure := func(borrow bool) (used, messages float64) {
				synctest.Test(t, func(t *testing.T) {
					f := newSharingFleet(t, 5, row.weather, sluice.Config{Limits: row.limits, MaxWait: halfSecond})
					f.startAll(func(c *sluice.Config) { c.Partition.Borrow = borrow })
					messages = float64(f.messagesDuring(func() { used = 100 * f.offer(200, span, row.load(f)) / row.quota })) / span.Seconds()
					f.assertNoThrottle()
				})
				return used, messages
			}
			used, messages := measure(true)
			t.Logf("%.1f%% used, with %.0f messages a second", used, messages)
			assert.GreaterOrEqual(t, used, row.least)
			if row.least == 0 || *all {
				static, _ := measure(false)
				t.Logf("%.1f%% without Borrow", static)
				assert.GreaterOrEqual(t, used, static-0.5)
			}
		})
	}
}
