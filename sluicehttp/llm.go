package sluicehttp

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicehttp/internal/ratehint"
)

// A modelAPI holds what differs between the providers of models.
type modelAPI struct {
	errors dialect
	// headers names those that describe a budget, such as "requests". Its reset is the time until it is full.
	headers  func(budget string) (limit, remaining, reset string)
	budgets  map[sluice.Unit][]string // those of tokens
	estimate func(prompt) sluice.Units
	// watch is called for a successful reply to a request that had an estimate.
	watch func(*Reply, *UsageReport)
}

func (api modelAPI) provider() Provider {
	api.errors = modelDialect()
	api.errors.amend = api.amend
	p := api.errors.provider(func(r *Request, call sluice.Call) sluice.Call {
		call.Endpoint = cmp.Or(modelOf(r), collection(r.URL.Path), call.Endpoint)
		call.Account = Fingerprint(cmp.Or(r.field("X-Api-Key"), r.field("Api-Key"), bearer(r)))
		if p := r.prompt(); p.runsModel {
			call.Units = api.estimate(p)
		}
		return call
	}, "X-Stainless-Retry-Count", "X-Stainless-Timeout")
	p.Allowance, p.Usage = api.requestsLeft, api.usage
	return p
}

// modelDialect serves both providers, since gateways put the errors of one in the API of the other.
func modelDialect() dialect {
	return dialect{read: onFailure(readTypedError), reword: nameTooLarge, waitIn: &lazyRegexp{text: `try again in ([\d.hms]*[hms])\b`}, rules: []rule{
		{"request_too_large", "", permanent()},
		{"linked_organization_spend_limit_reached", "", exhausted(sluice.ScopeCall).isolated()}, // one customer's
		{"insufficient_quota credit_balance_exhausted billing_* *_spend_limit_* *usage_limit_exceeded", "", exhausted(sluice.ScopeAccount)},
		{"invalid_request_error", "credit balance is too low|you have reached your specified", exhausted(sluice.ScopeAccount)},
		{"overloaded_error http529", "", throttled(sluice.ScopeEndpoint).keepingRate().notApplied()},
		{"flex_unavailable", "", throttled(sluice.ScopeCall).isolated()},
		{"server_is_overloaded server_overloaded", "", transient()},
		{"rate_limit_exceeded rate_limit_error slow_down http429", "", throttled(sluice.ScopeCall)},
		{"invalid_api_key authentication_error", "", unauthorized()},
		{"not_found_error", "", notFound()},
		{"server_error api_error timeout_error service_unavailable_error request_timeout internal_error connection_failed http409", "", transient()},
	}}
}

var (
	limitPattern     = lazyRegexp{text: `\blimit:? (\d+)`}
	requestedPattern = lazyRegexp{text: `\brequested:? (\d+)`}
)

// nameTooLarge gives a code to a request that the whole limit could not hold, which OpenAI words as a throttle.
func nameTooLarge(e ErrorCode) ErrorCode {
	message := plain(e.Message)
	limit, limited := ratehint.Number(limitPattern.group(message))
	requested, counted := ratehint.Number(requestedPattern.group(message))
	tooLarge := strings.HasPrefix(message, "request too large")
	if limited && counted {
		tooLarge = requested > limit
	}
	if tooLarge {
		e.SubCode = "request_too_large"
	}
	return e
}

func (api modelAPI) amend(v sluice.Verdict, r *Reply) sluice.Verdict {
	tooMany := r.StatusCode == http.StatusTooManyRequests
	if v.Class == sluice.ClassExhausted || tooMany && v.Class == sluice.ClassPermanent {
		return v
	}
	if _, told := ratehint.RetryAfter(r.Header); tooMany && !told && v.RetryAfter == 0 && !v.Isolated {
		v.RetryAfter = api.untilRoom(r)
	}
	return obeyShouldRetry(v, r, "X-Should-Retry")
}

// A budget is a bucket as a reply describes it.
type budget struct {
	size, left int
	counted    bool // left is known
	full       time.Duration
}

// budget returns the named one as it is now, which may be long after the reply was made.
func (api modelAPI) budget(r *Reply, name string) (b budget) {
	limit, remaining, reset := api.headers(name)
	b.size, _ = ratehint.Count(ratehint.First(r.Header, limit))
	b.left, b.counted = ratehint.Count(ratehint.First(r.Header, remaining))
	b.full, _ = ratehint.WaitIn(r.Header, reset)
	if age := ratehint.Age(r.Header); age > 0 && b.left < b.size {
		b.left += int(float64(b.size-b.left) * age.Seconds() / (age + b.full).Seconds())
	}
	return b
}

// refill is the time that one unit takes to return.
func (b budget) refill() time.Duration { return b.full / time.Duration(max(b.size-b.left, 1)) }

// untilRoom returns the wait for the budgets that are spent: until there is one request, or all the tokens.
// If none is seen to be, it waits for each that may be.
func (api modelAPI) untilRoom(r *Reply) time.Duration {
	var spent, unknown time.Duration
	blamed := plain(readTypedError(r).Code) // OpenAI's type is "requests" or "tokens"
	note := func(b budget, kind string, need int, wait time.Duration) {
		if blamed == kind || b.counted && b.left < need {
			spent = max(spent, wait)
		} else if !b.counted {
			unknown = max(unknown, wait)
		}
	}
	requests := api.budget(r, "requests")
	note(requests, "requests", 1, requests.refill())
	units := api.estimate(r.Request.prompt())
	for unit, need := range map[sluice.Unit]int{
		sluice.InputTokens: units.InputTokens, sluice.OutputTokens: 1, sluice.Tokens: units.InputTokens + units.OutputTokens,
	} {
		tokens := api.tightest(r, unit)
		note(tokens, "tokens", max(need, 1), tokens.full)
	}
	return cmp.Or(spent, unknown)
}

// tightest returns the budget of that unit with least left.
func (api modelAPI) tightest(r *Reply, unit sluice.Unit) (tightest budget) {
	for i, name := range api.budgets[unit] {
		if b := api.budget(r, name); i == 0 || b.counted && (!tightest.counted || b.left < tightest.left) {
			tightest = b
		}
	}
	return tightest
}

func (api modelAPI) requestsLeft(r *Reply) (sluice.Allowance, bool) {
	b := api.budget(r, "requests")
	if !b.counted || b.left >= b.size || b.full <= 0 {
		return sluice.Allowance{}, false
	}
	return bucketAllowance(b.size, b.left, b.refill()), true
}

func (api modelAPI) usage(r *Reply, u *UsageReport) {
	for unit := range api.budgets {
		if b := api.tightest(r, unit); b.counted {
			refill := float64(b.size) / time.Minute.Seconds() // all that a full bucket tells
			if b.left < b.size && b.full > 0 {
				refill = float64(b.size-b.left) / b.full.Seconds()
			}
			u.Observe(sluice.Allowance{Unit: unit, Quota: b.size, Remaining: b.left, Reset: b.full, Refill: refill})
		}
	}
	if r.StatusCode != http.StatusOK {
		if r.StatusCode == http.StatusNotFound || r.StatusCode/100 == 3 { // no model has run
			u.Correct(sluice.Units{})
		}
		return
	}
	if u.Call.Units != (sluice.Units{}) { // a stored reply that is fetched again has usage too
		api.watch(r, u)
	}
	if u.events {
		Watch(u, func(e errorEvent) { e.report(u, api.errors) }, "error", "response.error", "code", "message")
	}
}

// An errorEvent has the forms of Anthropic and of OpenAI's chat, and the two of its Responses.
type errorEvent struct {
	Error    *typedError
	Response struct{ Error *typedError }
	// Other events have a program in their code, or an object in their message.
	Code, Message text
}

func (e errorEvent) report(u *UsageReport, d dialect) {
	if inner := cmp.Or(e.Error, e.Response.Error); inner != nil {
		u.Fail(d.classifyCode(inner.errorCode()))
	} else if e.Message != "" {
		u.Fail(d.classifyCode(errorCode("", e.Code, e.Message)))
	} else if oneWord := e.Code != "" && !strings.ContainsAny(string(e.Code), " (=\n"); oneWord {
		if m, known := d.find(errorCode("", e.Code, "")); known {
			u.Fail(m.Verdict)
		}
	}
}

// mostTokens is far above any model's context. A count beyond it is not believed.
const mostTokens = 1 << 24

// believable reports whether every count that a reply has given could be true.
func believable(counts ...*number) bool {
	return !slices.ContainsFunc(counts, func(n *number) bool { return n != nil && (*n < 0 || *n > mostTokens) })
}
