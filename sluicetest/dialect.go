package sluicetest

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicehttp"
)

// A Dialect is how a [Provider] speaks over HTTP: the words of its throttles and of a spent Daily or
// Monthly quota, and the headers that tell what is left. It sets no limits.
type Dialect string

// The dialects. Each is that of the profile in sluicehttp with the same name. Standard is for the
// zero profile: a 429 whose Retry-After is in whole seconds, with the exact wait in Retry-After-Ms.
const (
	Standard             Dialect = ""
	Alibaba1688          Dialect = "Alibaba1688"
	AmazonSellingPartner Dialect = "AmazonSellingPartner"
	Anthropic            Dialect = "Anthropic"
	AWS                  Dialect = "AWS"
	DingTalk             Dialect = "DingTalk"
	Discord              Dialect = "Discord"
	Feishu               Dialect = "Feishu"
	GitHub               Dialect = "GitHub"
	Google               Dialect = "Google"
	HubSpot              Dialect = "HubSpot"
	Nginx                Dialect = "Nginx"
	OpenAI               Dialect = "OpenAI"
	Salesforce           Dialect = "Salesforce"
	Shopify              Dialect = "Shopify"
	Stripe               Dialect = "Stripe"
	Taobao               Dialect = "Taobao"
	Telegram             Dialect = "Telegram"
	WeChat               Dialect = "WeChat"
)

type dialect struct {
	profile func() sluicehttp.Provider
	// throttled is the usual refusal. If set, spent is that of a Daily or Monthly limit.
	throttled, spent reply
	// special, if set, may give another refusal.
	special func(*visit) (reply, bool)
	// describe, if set, adds the headers that both successes and throttles have.
	describe func(http.Header, *visit)
	outage   int // the status, if not 503
}

// A reply's texts give the wait, rounded up, as $SECONDS, $MILLIS or $DECIMAL seconds.
type reply struct {
	status  int
	body    string
	headers []string
}

func says(status int, body string, headers ...string) reply { return reply{status, body, headers} }

const retryAfter, retryAfterMs = "Retry-After: $SECONDS", "Retry-After-Ms: $MILLIS"

func (d Dialect) lookUp() (dialect, bool) {
	const ok, bad, forbidden, tooMany, unavailable = 200, 400, 403, 429, 503
	found, known := map[Dialect]dialect{
		Standard: {
			profile:   func() sluicehttp.Provider { return sluicehttp.Provider{} },
			throttled: says(tooMany, "Too Many Requests", retryAfter, retryAfterMs),
		},
		Alibaba1688: {
			profile:   sluicehttp.Alibaba1688,
			throttled: says(bad, `{"error_code":"gw.QosAppFrequencyLimit","error_message":"Beyond the app call frequency limit"}`),
		},
		AmazonSellingPartner: {
			profile: sluicehttp.AmazonSellingPartner, describe: describeSellingPartner,
			throttled: says(tooMany, `{"errors":[{"code":"QuotaExceeded","message":"You exceeded your quota for the requested resource."}]}`),
		},
		Anthropic: {
			profile: sluicehttp.Anthropic, describe: describeAnthropic,
			throttled: says(tooMany, `{"type":"error","error":{"type":"rate_limit_error","message":"Rate limit exceeded."}}`, retryAfter, retryAfterMs),
			spent:     says(bad, `{"type":"error","error":{"type":"invalid_request_error","message":"You have reached your specified API usage limits."}}`),
		},
		AWS: {
			profile:   sluicehttp.AWS,
			throttled: says(unavailable, `<Response><Errors><Error><Code>RequestLimitExceeded</Code><Message>Request limit exceeded.</Message></Error></Errors></Response>`),
			spent:     says(bad, `<ErrorResponse><Error><Code>Throttling</Code><Message>Daily message quota exceeded.</Message></Error></ErrorResponse>`),
		},
		DingTalk: {
			profile:   sluicehttp.DingTalk,
			throttled: says(ok, `{"errcode":90018,"errmsg":"too many calls a second"}`),
			spent:     says(ok, `{"errcode":90020,"errmsg":"the quota of calls is spent"}`),
		},
		Discord: {
			profile: sluicehttp.Discord, describe: describeDiscord,
			throttled: says(tooMany, `{"message":"You are being rate limited.","retry_after":$DECIMAL,"global":false}`, retryAfter, "X-RateLimit-Scope: user"),
		},
		Feishu: {
			profile:   sluicehttp.Feishu,
			throttled: says(bad, `{"code":99991400,"msg":"request trigger frequency limit"}`, "X-Ogw-Ratelimit-Reset: $SECONDS"),
			spent:     says(tooMany, `{"code":99991403,"msg":"This month's API call quota has been exceeded"}`),
		},
		GitHub: {
			profile: sluicehttp.GitHub, describe: describeGitHub, special: secondaryLimit,
			throttled: says(forbidden, `{"message":"API rate limit exceeded"}`),
		},
		Google: {
			profile: sluicehttp.Google,
			throttled: says(tooMany, `{"error":{"code":429,"status":"RESOURCE_EXHAUSTED","message":"Resource has been exhausted.",`+
				`"details":[{"@type":"type.googleapis.com/google.rpc.RetryInfo","retryDelay":"$SECONDSs"}]}}`),
			spent: says(forbidden, `{"error":{"code":403,"message":"Daily Limit Exceeded","errors":[{"domain":"usageLimits","reason":"dailyLimitExceeded"}]}}`),
		},
		HubSpot: {
			profile: sluicehttp.HubSpot, describe: describeHubSpot,
			throttled: says(tooMany, `{"status":"error","errorType":"RATE_LIMIT","policyName":"TEN_SECONDLY_ROLLING"}`),
			spent:     says(tooMany, `{"status":"error","errorType":"RATE_LIMIT","policyName":"DAILY"}`),
		},
		Nginx: {
			profile: sluicehttp.Nginx, outage: http.StatusBadGateway,
			throttled: says(unavailable, "Service Temporarily Unavailable"),
		},
		OpenAI: {
			profile: sluicehttp.OpenAI, describe: describeOpenAI,
			throttled: says(tooMany, `{"error":{"type":"rate_limit_error","code":"rate_limit_exceeded","message":"Rate limit reached."}}`, retryAfter, retryAfterMs),
			spent:     says(tooMany, `{"error":{"type":"insufficient_quota","code":"insufficient_quota","message":"You exceeded your current quota."}}`),
		},
		Salesforce: {
			profile:   sluicehttp.Salesforce,
			throttled: says(forbidden, `[{"errorCode":"REQUEST_LIMIT_EXCEEDED","message":"ConcurrentRequests Limit exceeded."}]`),
			spent:     says(forbidden, `[{"errorCode":"REQUEST_LIMIT_EXCEEDED","message":"TotalRequests Limit exceeded."}]`),
		},
		Shopify: {
			profile: sluicehttp.Shopify, describe: describeShopify, special: throttledQuery,
			throttled: says(tooMany, `{"errors":"Exceeded 2 calls per second for api client."}`, "Retry-After: 2.0"),
		},
		Stripe: {
			profile:   sluicehttp.Stripe,
			throttled: says(tooMany, `{"error":{"type":"invalid_request_error","code":"rate_limit","message":"Request rate limit exceeded."}}`),
		},
		Taobao: {
			profile: sluicehttp.Taobao,
			throttled: says(ok, `{"error_response":{"code":7,"msg":"App Call Limited",`+
				`"sub_code":"accesscontrol.limited-by-app-api-access-count","sub_msg":"This ban will last for $SECONDS more seconds"}}`),
			spent: says(ok, `{"error_response":{"code":7,"msg":"App Call Limited",`+
				`"sub_code":"accesscontrol.limited-by-app-access-count","sub_msg":"This ban will last for $SECONDS more seconds"}}`),
		},
		Telegram: {
			profile:   sluicehttp.Telegram,
			throttled: says(tooMany, `{"ok":false,"error_code":429,"description":"Too Many Requests: retry after $SECONDS","parameters":{"retry_after":$SECONDS}}`),
		},
		WeChat: {
			profile:   sluicehttp.WeChat,
			throttled: says(ok, `{"errcode":45011,"errmsg":"api minute-quota reach limit, must slower, retry next minute"}`),
			spent:     says(ok, `{"errcode":45009,"errmsg":"reach max api daily quota limit"}`),
		},
	}[d]
	return found, known
}

// secondaryLimit is how GitHub refuses for points and for open calls.
func secondaryLimit(v *visit) (reply, bool) {
	return says(http.StatusForbidden, `{"message":"You have exceeded a secondary rate limit."}`, retryAfter), !v.throttle.countsRequests()
}

// throttledQuery is how Shopify's GraphQL refuses. The client works the wait out from the points that it lacks.
func throttledQuery(v *visit) (reply, bool) {
	t, cost := v.throttle, ""
	if t.Unit == sluice.Points && t.Per > 0 {
		cost = fmt.Sprintf(`,"extensions":{"cost":{"requestedQueryCost":%d,"actualQueryCost":null,`+
			`"throttleStatus":{"maximumAvailable":%d,"currentlyAvailable":%d,"restoreRate":%s}}}`, t.cost, t.size, t.left, t.rate())
	}
	return says(http.StatusOK, `{"errors":[{"message":"Throttled","extensions":{"code":"THROTTLED"}}]`+cost+`}`), v.graphQL
}

func (d *dialect) refusal(v *visit) reply {
	if d.special != nil {
		if r, ok := d.special(v); ok {
			return r
		}
	}
	if v.throttle.spent() && d.spent.status != 0 {
		return d.spent
	}
	return d.throttled
}

// write leaves out the headers of a wait that is unknown, and in the body guesses a second.
func (r reply) write(w http.ResponseWriter, t *throttle) {
	wait := cmp.Or(t.wait, time.Second)
	fill := strings.NewReplacer("$SECONDS", roundUp(wait, time.Second), "$MILLIS", roundUp(wait, time.Millisecond), "$DECIMAL", decimal(wait)).Replace
	for _, line := range r.headers {
		if name, value, _ := strings.Cut(line, ": "); t.wait > 0 || !strings.Contains(value, "$") {
			w.Header().Set(name, fill(value))
		}
	}
	kind := map[byte]string{'{': "application/json", '[': "application/json", '<': "text/xml"}[r.body[0]]
	w.Header().Set("Content-Type", cmp.Or(kind, "text/plain"))
	w.WriteHeader(r.status)
	_, _ = io.WriteString(w, fill(r.body))
}

func roundUp(d, unit time.Duration) string { return strconv.FormatInt(int64((d+unit-1)/unit), 10) }

// decimal gives seconds, rounded up to the millisecond.
func decimal(d time.Duration) string {
	return fmt.Sprintf("%.3f", (d + time.Millisecond - 1).Truncate(time.Millisecond).Seconds())
}
