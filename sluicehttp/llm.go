package sluicehttp

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicehttp/internal/ratehint"
)

// A modelAPI holds what differs between the providers of models.
type modelAPI struct {
	// bucket reads the headers that describe one budget, such as "requests", with the
	// time until it is full.
	bucket   func(h http.Header, name string) (limit, remaining string, full time.Duration)
	budgets  map[string]sluice.Unit // those of tokens
	estimate func(prompt) sluice.Units
	// watch is called for a successful reply to a request that had an estimate.
	watch func(*Reply, *Usage)
}

func (api modelAPI) provider() Provider {
	return Provider{
		Call: func(r *Request, call sluice.Call) sluice.Call {
			call.Endpoint = cmp.Or(modelOf(r), collection(r.URL.Path), call.Endpoint)
			call.Account = Fingerprint(cmp.Or(r.Header.Get("X-Api-Key"), r.Header.Get("Api-Key"), bearer(r)))
			if p := r.prompt(); p.runsModel {
				call.Units = api.estimate(p)
			}
			return call
		},
		Classify:     func(r *Reply) (sluice.Verdict, bool) { return classifyLLM(r, api.requestsLeft) },
		ClassifyCode: func(e ErrorCode) sluice.Verdict { return typedVerdict(llmCodes, e) },
		Allowance:    api.requestsLeft,
		Usage:        api.usage,
		Volatile:     []string{"X-Stainless-Retry-Count", "X-Stainless-Timeout"},
	}
}

// budget returns false if the reply does not say what is left of the named one.
func (api modelAPI) budget(r *Reply, name string) (size, left int, full time.Duration, ok bool) {
	limit, remaining, full := api.bucket(r.Header, name)
	size, _ = ratehint.Count(limit)
	left, ok = ratehint.Count(remaining)
	return size, left, full, ok
}

func (api modelAPI) requestsLeft(r *Reply) (sluice.Allowance, bool) {
	size, left, full, ok := api.budget(r, "requests")
	if !ok || left >= size || full <= 0 {
		return sluice.Allowance{}, false
	}
	return bucketAllowance(size, left, full/time.Duration(size-left)), true
}

func (api modelAPI) usage(r *Reply, u *Usage) {
	for name, unit := range api.budgets {
		if size, left, full, ok := api.budget(r, name); ok {
			refill := float64(size) / time.Minute.Seconds() // all that a full bucket tells
			if left < size && full > 0 {
				refill = float64(size-left) / full.Seconds()
			}
			u.Observe(sluice.Allowance{Unit: unit, Quota: size, Remaining: left, Reset: full, Refill: refill})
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
		Watch(u, func(e errorEvent) { e.report(u) }, "error", "response.error", "code", "message")
	}
}

// An errorEvent has the forms of Anthropic and of OpenAI's chat, and the two of its Responses.
type errorEvent struct {
	Error    *struct{ Type, Code code }
	Response struct{ Error *struct{ Type, Code code } }
	// Other events have a program in their code, or an object in their message.
	Code, Message code
}

func (e errorEvent) report(u *Usage) {
	_, known := llmCodes[string(e.Code)]
	if inner := cmp.Or(e.Error, e.Response.Error); inner != nil {
		u.Fail(typedVerdict(llmCodes, ErrorCode{Code: string(inner.Type), SubCode: string(inner.Code)}))
	} else if known || e.Message != "" {
		u.Fail(knownOrPermanent(llmCodes, string(e.Code)))
	}
}

// mostTokens is far above any model's context. A count beyond it is not believed.
const mostTokens = 1 << 24

// believable reports whether every count that a reply has given could be true.
func believable(counts ...*int) bool {
	return !slices.ContainsFunc(counts, func(n *int) bool { return n != nil && (*n < 0 || *n > mostTokens) })
}

const statusOverloaded = 529

var llmCodes = map[string]sluice.Verdict{
	"insufficient_quota":   {Class: sluice.ClassExhausted, Scope: sluice.ScopeAccount},
	"rate_limit_exceeded":  {Class: sluice.ClassThrottled},
	"rate_limit_error":     {Class: sluice.ClassThrottled},
	"overloaded_error":     {Class: sluice.ClassThrottled, Scope: sluice.ScopeEndpoint, KeepRate: true, NotApplied: true},
	"server_error":         {Class: sluice.ClassTransient},
	"api_error":            {Class: sluice.ClassTransient},
	"invalid_api_key":      {Class: sluice.ClassUnauthorized},
	"authentication_error": {Class: sluice.ClassUnauthorized},
	"not_found_error":      {Class: sluice.ClassNotFound},
}

func classifyLLM(r *Reply, allowance func(*Reply) (sluice.Allowance, bool)) (sluice.Verdict, bool) {
	v, failed := r.Standard()
	if !failed {
		return v, false
	}
	switch r.StatusCode {
	case http.StatusConflict:
		v.Class = sluice.ClassTransient
	case statusOverloaded:
		v = llmCodes["overloaded_error"]
	case http.StatusTooManyRequests:
		if known := typedVerdict(llmCodes, typedError(r)); known.Class == sluice.ClassExhausted {
			v = known
		} else if a, ok := allowance(r); ok && a.Remaining == 0 {
			v.RetryAfter = a.Reset
		}
	}
	if millis, ok := ratehint.Number(r.Header.Get("Retry-After-Ms")); ok {
		v.RetryAfter = ratehint.Seconds(millis / 1000)
	} else if wait, ok := ratehint.RetryAfter(r.Header); ok {
		v.RetryAfter = wait
	}
	if v.Class == sluice.ClassExhausted {
		return v, true
	}
	return obeyShouldRetry(v, r, "X-Should-Retry"), true
}
