package shop

import (
	"net/http"
	"testing"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/queue"
	"github.com/sluice/sluice/sluicetest"
)

func TestARefundCarriesItsJobsID(t *testing.T) {
	var key string
	api := sluicetest.NewProvider(sluicetest.ProviderConfig{
		Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { key = r.Header.Get("Idempotency-Key") }),
	})
	refund := Refund(&http.Client{Transport: api})

	ctx := sluicetest.WithDelivery(t.Context(), queue.Delivery{ID: "job-1", Attempt: 2})
	if err := refund(ctx, "ch_1"); err != nil || key != "job-1" {
		t.Errorf("got key %q and error %v", key, err)
	}
	if v, _ := sluicetest.VerdictOf(refund(ctx, "")); v.Class != sluice.ClassPermanent {
		t.Errorf("a refund of nothing is %v, so it would be retried", v.Class)
	}
}
