package sluicehttp

import (
	"cmp"
	"net/http"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicehttp/internal/ratehint"
)

// AmazonSellingPartner returns the profile of Amazon's Selling Partner API. The endpoint is the operation,
// such as "GET /orders/v0/orders/*". The account is the [Fingerprint] of the access token, which changes every
// hour, so name the seller in [Config.Call]. An [ErrorCode] holds the code of the first of errors in Code,
// and its message and details in Message.
//
// After a throttle, the operation is paced for a minute at the rate that Amazon last gave for it.
func AmazonSellingPartner() Provider {
	d := dialect{read: onFailure(readSellingPartner), rules: []rule{
		{"QuotaExceeded", "", throttled(sluice.ScopeCall)},
		{"Unauthorized", "token", unauthorized()}, // with no such word, a role is missing
		{"InternalFailure ServiceUnavailable", "", transient()},
		{"NotFound NOT_FOUND", "", notFound()},
	}}
	rates := sellerRates{newLRU[[2]string, float64](routesKnown)}
	p := d.provider(sellingPartnerCall, "X-Amz-Date")
	p.Classify = func(r *Reply) (sluice.Verdict, bool) {
		v, failed := d.classify(r)
		if rate := rates.of(r); failed && v.Class == sluice.ClassThrottled && rate > 0 {
			v.RetryAfter = cmp.Or(v.RetryAfter, ratehint.Seconds(1/rate))
		}
		return v, failed
	}
	p.Usage = func(r *Reply, u *UsageReport) {
		if r.StatusCode == http.StatusTooManyRequests {
			// A little under the rate, or the bucket would stay so low that any jitter drew another throttle.
			u.Observe(sluice.Allowance{Quota: 1, Refill: 0.97 * rates.of(r)})
		}
	}
	return p
}

func sellingPartnerCall(r *Request, call sluice.Call) sluice.Call {
	segments := segmentsOf(r)
	for i := 2; i < len(segments); i++ { // what sellers name themselves may look like a word
		switch parent := segments[i-1]; {
		case segments[0] == "listings" && i > 2, parent == "listings", parent == "items" && segments[1] == "inventory",
			parent == "fulfillmentOrders" && segments[i] != "preview":
			segments[i] = "*"
		}
	}
	call.Endpoint, call.Account = operation(r, segments), Fingerprint(r.field("X-Amz-Access-Token"))
	return call
}

// sellerRates remembers the calls a second of each operation, since a throttle does not tell them.
// They are kept by account too, and with none for a token that is new.
type sellerRates struct {
	known *lru.Cache[[2]string, float64]
}

func (s sellerRates) of(r *Reply) float64 {
	call := sellingPartnerCall(r.Request, sluice.Call{})
	own, anyones := [2]string{call.Endpoint, call.Account}, [2]string{call.Endpoint}
	if rate, _ := ratehint.Number(ratehint.First(r.Header, "X-Amzn-Ratelimit-Limit")); rate > 0 {
		s.known.Add(own, rate)
		s.known.Add(anyones, rate)
		return rate
	}
	rate, ok := s.known.Get(own)
	if !ok {
		rate, _ = s.known.Get(anyones)
	}
	return rate
}

func readSellingPartner(r *Reply) (f fault) {
	if errs := decodeJSON[struct {
		Errors []struct{ Code, Message, Details text }
	}](r).Errors; len(errs) > 0 {
		f.ErrorCode = errorCode(errs[0].Code, "", errs[0].Message+" "+errs[0].Details)
	}
	return f
}
