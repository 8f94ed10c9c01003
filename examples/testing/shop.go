package shop

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/queue"
	"github.com/sluice/sluice/sluicehttp"
)

// Refund returns a queue's handler that refunds a charge, once however often it is delivered.
func Refund(client *http.Client) func(ctx context.Context, charge string) error {
	profile := sluicehttp.Stripe()
	return func(ctx context.Context, charge string) error {
		if charge == "" {
			return sluice.Permanent(errors.New("no charge to refund"))
		}
		form := url.Values{"charge": {charge}}
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://stripe.test/v1/refunds", strings.NewReader(form.Encode()))
		if err != nil {
			return sluice.NotSent(err)
		}
		req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		req.Header.Set("Idempotency-Key", queue.DeliveryFrom(ctx).ID)
		resp, err := client.Do(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		return profile.Check(resp)
	}
}
