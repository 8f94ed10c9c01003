package sluicehttp

import (
	"cmp"
	"math"
	"net/http"
	"path"
	"slices"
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
// or 1,000 if it is new, and is corrected to its actual cost. One that is no mutation may be sent again.
func Shopify() Provider {
	requested := newLRU[digest, int](queriesKnown)
	p := dialect{read: readShopify, amend: unlessPartlyDone, rules: []rule{
		{"http429", "daily variant creation limit", exhausted(sluice.ScopeCall).isolated()},
		{"VARIANT_THROTTLE_EXCEEDED", "", exhausted(sluice.ScopeCall).isolated()},
		{"http429", "exceeded order api rate limit", throttled(sluice.ScopeCall).isolated().after(time.Minute)},
		{"THROTTLED", "", throttled(sluice.ScopeCall)},
		{"SHOP_INACTIVE http423", "", exhausted(sluice.ScopeAccount)},
		{"INTERNAL_SERVER_ERROR", "", transient()},
		{"http783", "", permanent()},
	}}.provider(func(r *Request, call sluice.Call) sluice.Call {
		call.Endpoint, call.Account = "rest", strings.ToLower(r.URL.Hostname())
		if shopifyGraphQL(r) {
			q := graphQLOf(r)
			points, _ := requested.Get(q.shape(r.URL.Path))
			call.Endpoint, call.Units.Points = "graphql", cmp.Or(points, shopifyMostPoints)
			call.NonIdempotent = call.NonIdempotent && !q.reads()
		}
		return call
	})
	p.Allowance = shopifyAllowance
	p.Usage = func(r *Reply, u *UsageReport) {
		if !shopifyGraphQL(r.Request) {
			return
		}
		q := graphQLOf(r.Request)
		shape, readable, age := q.shape(r.Request.URL.Path), q.Query != "", ratehint.Age(r.Header)
		Watch(u, func(body shopifyBody) {
			cost := body.Extensions.Cost
			if cost.report(u, age); readable && cost.RequestedQueryCost >= 1 {
				requested.Add(shape, min(cost.RequestedQueryCost, shopifyMostPoints).roundedUp())
			}
		}, "extensions.cost.requestedQueryCost", "extensions.cost.actualQueryCost", "extensions.cost.throttleStatus")
	}
	return p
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

func shopifyGraphQL(r *Request) bool {
	return strings.TrimSuffix(path.Base(r.URL.Path), ".json") == "graphql"
}

type shopifyBody struct {
	Errors     []struct{ Extensions struct{ Code text } }
	Extensions struct{ Cost shopifyCost }
}

type shopifyCost struct {
	RequestedQueryCost number
	ActualQueryCost    *number // nil if the query did not run
	ThrottleStatus     struct{ MaximumAvailable, CurrentlyAvailable, RestoreRate number }
}

// report is given the age of the reply, during which the bucket has refilled.
func (c shopifyCost) report(u *UsageReport, age time.Duration) {
	status := c.ThrottleStatus
	size, left := min(max(status.MaximumAvailable, 0), math.MaxInt32), status.CurrentlyAvailable+status.RestoreRate*number(age.Seconds())
	u.Observe(sluice.Allowance{Unit: sluice.Points, Quota: int(size), Remaining: int(min(max(left, 0), size)), Refill: float64(status.RestoreRate)})
	if actual := c.ActualQueryCost; actual != nil && *actual >= 0 && *actual <= absurdPoints {
		u.Correct(sluice.Units{Points: actual.roundedUp()})
	}
}

func readShopify(r *Reply) (f fault, found bool) {
	if r.StatusCode == http.StatusTooManyRequests {
		f.Message = string(decodeJSON[struct{ Errors text }](r).Errors)
	}
	if r.StatusCode != http.StatusOK || !shopifyGraphQL(r.Request) {
		return f, false
	}
	body := decodeJSON[shopifyBody](r)
	for _, e := range body.Errors {
		f.others = append(f.others, string(e.Extensions.Code))
	}
	cost, isThrottled := body.Extensions.Cost, func(code string) bool { return strings.EqualFold(code, "THROTTLED") }
	if _, hinted := r.wait(); !hinted && cost.ThrottleStatus.RestoreRate > 0 && slices.ContainsFunc(f.others, isThrottled) {
		lacking := cost.RequestedQueryCost - cost.ThrottleStatus.CurrentlyAvailable
		f.wait = ratehint.Aged(r.Header, ratehint.Seconds(float64(lacking/cost.ThrottleStatus.RestoreRate)))
	}
	return f, len(body.Errors) > 0
}

func shopifyAllowance(r *Reply) (sluice.Allowance, bool) {
	before, after, _ := strings.Cut(ratehint.First(r.Header, shopifyCallLimit), "/")
	used, ok := ratehint.Count(before)
	size, _ := ratehint.Count(after)
	age := ratehint.Age(r.Header)
	if !ok || size == 0 || age >= shopifyDrain {
		return sluice.Allowance{}, false
	}
	used -= int(float64(size) * age.Seconds() / shopifyDrain.Seconds())
	return bucketAllowance(size, size-min(max(used, 0), size), shopifyDrain/time.Duration(size)), true
}
