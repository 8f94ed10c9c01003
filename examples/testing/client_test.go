package shop

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicehttp"
	"github.com/sluice/sluice/sluicetest"
)

func newGuard(t *testing.T, config sluice.Config) *sluice.Guard {
	g, err := sluice.New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = g.Close() })
	return g
}

func TestNoRefundIsLostToAThrottle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := sluicetest.NewProvider(sluicetest.ProviderConfig{
			Dialect: sluicetest.Stripe,
			Limits:  []sluice.Limit{{Quota: 25, Per: time.Second, Kind: sluice.Bucket, Burst: 25}},
		})
		var events sluicetest.Recorder
		g := newGuard(t, sluice.Config{Limits: []sluice.Limit{{Quota: 50, Per: time.Second}}, OnEvent: events.OnEvent})
		transport, err := sluicehttp.NewTransport(g, sluicehttp.Config{Provider: sluicehttp.Stripe(), Base: api})
		if err != nil {
			t.Fatal(err)
		}
		refund := Refund(&http.Client{Transport: transport})
		for range 200 {
			if err := refund(t.Context(), "ch_1"); err != nil {
				t.Fatal(err)
			}
		}
		if len(events.Events(sluice.EventThrottle)) == 0 {
			t.Error("the guard is given twice the real quota, so it should have met a throttle")
		}
	})
}
