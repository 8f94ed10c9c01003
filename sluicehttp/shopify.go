package sluicehttp

import (
	"net/http"
	"path"
	"strings"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicehttp/internal/ratehint"
)

// Shopify returns the profile of Shopify's Admin APIs. The endpoint is "rest" or
// "graphql", and the account is the shop's host name. An [ErrorCode] holds the
// extensions.code of a GraphQL error in Code.
func Shopify() Provider {
	return Provider{
		Call: func(r *Request, call sluice.Call) sluice.Call {
			call.Endpoint, call.Account = "rest", strings.ToLower(r.URL.Hostname())
			if shopifyGraphQL(r) {
				call.Endpoint = "graphql"
			}
			return call
		},
		Classify:     classifyShopify,
		ClassifyCode: func(e ErrorCode) sluice.Verdict { return knownOrPermanent(shopifyCodes, e.Code) },
		Allowance:    shopifyAllowance,
	}
}

const (
	shopifyCallLimit = "X-Shopify-Shop-Api-Call-Limit"
	// shopifyDrain is how long a full REST bucket takes to empty: 40 calls at 2 a second.
	shopifyDrain = 20 * time.Second
)

var shopifyCodes = map[string]sluice.Verdict{
	"THROTTLED":             {Class: sluice.ClassThrottled},
	"INTERNAL_SERVER_ERROR": {Class: sluice.ClassTransient},
}

func shopifyGraphQL(r *Request) bool {
	return strings.TrimSuffix(path.Base(r.URL.Path), ".json") == "graphql"
}

type shopifyBody struct {
	Errors     []struct{ Extensions struct{ Code string } }
	Extensions struct {
		Cost struct {
			RequestedQueryCost float64
			ThrottleStatus     struct{ CurrentlyAvailable, RestoreRate float64 }
		}
	}
}

func classifyShopify(r *Reply) (sluice.Verdict, bool) {
	if r.StatusCode != http.StatusOK || !shopifyGraphQL(r.Request) {
		return r.Standard()
	}
	body := decodeJSON[shopifyBody](r.Body())
	v := sluice.Verdict{Class: sluice.ClassPermanent}
	for _, e := range body.Errors {
		if known, ok := shopifyCodes[e.Extensions.Code]; ok && v.Class != sluice.ClassThrottled {
			v = known
		}
	}
	if v.Class == sluice.ClassThrottled {
		var hinted bool
		cost := body.Extensions.Cost
		if v.RetryAfter, hinted = r.wait(); !hinted && cost.ThrottleStatus.RestoreRate > 0 {
			lacking := cost.RequestedQueryCost - cost.ThrottleStatus.CurrentlyAvailable
			v.RetryAfter = ratehint.Seconds(lacking / cost.ThrottleStatus.RestoreRate)
		}
	}
	return v, len(body.Errors) > 0
}

func shopifyAllowance(r *Reply) (sluice.Allowance, bool) {
	before, after, _ := strings.Cut(r.Header.Get(shopifyCallLimit), "/")
	used, ok := ratehint.Count(before)
	size, _ := ratehint.Count(after)
	if !ok || size == 0 {
		return sluice.Allowance{}, false
	}
	return bucketAllowance(size, max(size-used, 0), shopifyDrain/time.Duration(size)), true
}
