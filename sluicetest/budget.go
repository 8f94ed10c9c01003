package sluicetest

import (
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicehttp"
)

// A budget is what a provider may tell of one scope of a limit.
type budget struct {
	sluice.Limit
	at         time.Time
	size, left int64
	whole      time.Duration // until all of it is left
}

func (b *budget) countsRequests() bool {
	return b.Unit == sluice.Requests && b.Kind != sluice.Concurrent
}

// rate is the units of a second. The limit must have a Per.
func (b *budget) rate() string {
	return strconv.FormatFloat(float64(b.Quota)/b.Per.Seconds(), 'f', -1, 64)
}

// wholeAt is rounded up to the second.
func (b *budget) wholeAt() time.Time {
	return b.at.Add(b.whole + time.Second - 1).Truncate(time.Second)
}

// tightest returns the budget of that unit with least left. Days and months are left out, since
// no dialect has headers for them.
func (v *visit) tightest(unit sluice.Unit) (tightest budget, found bool) {
	for _, b := range v.budgets {
		if b.Unit == unit && b.Per > 0 && (!found || b.left < tightest.left) {
			tightest, found = b, true
		}
	}
	return tightest, found
}

// tell sets the headers for the size of the budget and for what is left.
func (b *budget) tell(h http.Header, size, left string) {
	h.Set(size, fmt.Sprint(b.size))
	h.Set(left, fmt.Sprint(b.left))
}

func describeAnthropic(h http.Header, v *visit) {
	for unit, name := range map[sluice.Unit]string{
		sluice.Requests: "Requests", sluice.InputTokens: "Input-Tokens", sluice.OutputTokens: "Output-Tokens", sluice.Tokens: "Tokens",
	} {
		if b, ok := v.tightest(unit); ok {
			prefix := "Anthropic-Ratelimit-" + name
			b.tell(h, prefix+"-Limit", prefix+"-Remaining")
			h.Set(prefix+"-Reset", b.wholeAt().UTC().Format(time.RFC3339))
		}
	}
}

func describeOpenAI(h http.Header, v *visit) {
	for unit, name := range map[sluice.Unit]string{sluice.Requests: "Requests", sluice.Tokens: "Tokens"} {
		if b, ok := v.tightest(unit); ok {
			b.tell(h, "X-Ratelimit-Limit-"+name, "X-Ratelimit-Remaining-"+name)
			h.Set("X-Ratelimit-Reset-"+name, b.whole.Round(time.Millisecond).String())
		}
	}
}

// describeGitHub gives the wait of a primary limit as its reset, which is all that the reply says of it.
func describeGitHub(h http.Header, v *visit) {
	b, ok := v.tightest(sluice.Requests)
	if t := v.throttle; t != nil && t.countsRequests() {
		b, ok = t.budget, true
		b.left, b.whole = 0, t.wait
	}
	if ok {
		b.tell(h, "X-Ratelimit-Limit", "X-Ratelimit-Remaining")
		h.Set("X-Ratelimit-Reset", fmt.Sprint(b.wholeAt().Unix()))
	}
}

func describeDiscord(h http.Header, v *visit) {
	if b, ok := v.tightest(sluice.Requests); ok {
		b.tell(h, "X-Ratelimit-Limit", "X-Ratelimit-Remaining")
		h.Set("X-Ratelimit-Reset-After", decimal(b.whole))
		if b.By&sluice.ByEndpoint != 0 { // or the client would take all routes to share one
			b.Name += v.call.Endpoint
		}
		h.Set("X-Ratelimit-Bucket", sluicehttp.Fingerprint(b.Name))
	}
}

func describeHubSpot(h http.Header, v *visit) {
	if b, ok := v.tightest(sluice.Requests); ok && v.throttle == nil {
		b.tell(h, "X-Hubspot-Ratelimit-Max", "X-Hubspot-Ratelimit-Remaining")
		h.Set("X-Hubspot-Ratelimit-Interval-Milliseconds", roundUp(b.Per, time.Millisecond))
	}
}

func describeShopify(h http.Header, v *visit) {
	if b, ok := v.tightest(sluice.Requests); ok && v.throttle == nil && !v.graphQL {
		h.Set("X-Shopify-Shop-Api-Call-Limit", fmt.Sprintf("%d/%d", b.size-b.left, b.size))
	}
}

func describeSellingPartner(h http.Header, v *visit) {
	if b, ok := v.tightest(sluice.Requests); ok && v.throttle == nil {
		h.Set("X-Amzn-Ratelimit-Limit", b.rate())
	}
}
