package sluicehttp

import (
	"math"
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
//
// It counts the [sluice.Points] of GraphQL. A query is charged what it requested last time,
// or 1,000 if it is new, and is corrected to its actual cost.
func Shopify() Provider {
	requested := newLRU[digest, int](queriesKnown)
	return Provider{
		Call: func(r *Request, call sluice.Call) sluice.Call {
			call.Endpoint, call.Account = "rest", strings.ToLower(r.URL.Hostname())
			if shopifyGraphQL(r) {
				call.Endpoint, call.Units.Points = "graphql", shopifyMostPoints
				if shape, ok := shapeOf(r); ok {
					if points, known := requested.Get(shape); known {
						call.Units.Points = points
					}
				}
			}
			return call
		},
		Classify:     classifyShopify,
		ClassifyCode: func(e ErrorCode) sluice.Verdict { return knownOrPermanent(shopifyCodes, e.Code) },
		Allowance:    shopifyAllowance,
		Usage: func(r *Reply, u *Usage) {
			if !shopifyGraphQL(r.Request) {
				return
			}
			shape, ok := shapeOf(r.Request)
			Watch(u, func(body shopifyBody) {
				cost := body.Extensions.Cost
				if cost.report(u); ok && cost.RequestedQueryCost >= 1 {
					requested.Add(shape, int(math.Ceil(min(cost.RequestedQueryCost, shopifyMostPoints))))
				}
			}, "extensions.cost.requestedQueryCost", "extensions.cost.actualQueryCost", "extensions.cost.throttleStatus")
		},
	}
}

const (
	shopifyCallLimit = "X-Shopify-Shop-Api-Call-Limit"
	// shopifyDrain is how long a full REST bucket takes to empty: 40 calls at 2 a second.
	shopifyDrain = 20 * time.Second
	// shopifyMostPoints is the most that Shopify lets one query request.
	shopifyMostPoints = 1000
	absurdPoints      = 10 * shopifyMostPoints
	queriesKnown      = 4096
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
	Extensions struct{ Cost shopifyCost }
}

type shopifyCost struct {
	RequestedQueryCost float64
	ActualQueryCost    *float64 // nil if the query did not run
	ThrottleStatus     struct{ MaximumAvailable, CurrentlyAvailable, RestoreRate float64 }
}

func (c shopifyCost) report(u *Usage) {
	status := c.ThrottleStatus
	size := min(max(status.MaximumAvailable, 0), math.MaxInt32)
	u.Observe(sluice.Allowance{
		Unit: sluice.Points, Quota: int(size), Remaining: int(min(max(status.CurrentlyAvailable, 0), size)), Refill: status.RestoreRate,
	})
	if actual := c.ActualQueryCost; actual != nil && *actual >= 0 && *actual <= absurdPoints {
		u.Correct(sluice.Units{Points: int(math.Ceil(*actual))})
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
