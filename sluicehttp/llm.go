package sluicehttp

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net/http"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicehttp/internal/ratehint"
)

// OpenAI returns the profile of OpenAI's API. The endpoint is the model named in
// a JSON body, or else the collection, such as "files". The account is the
// [Fingerprint] of the key. An [ErrorCode] holds error.type in Code and
// error.code in SubCode.
func OpenAI() Provider {
	return llmProvider(func(h http.Header) (limit, remaining string, full time.Duration) {
		full, _ = time.ParseDuration(h.Get("X-Ratelimit-Reset-Requests"))
		return h.Get("X-Ratelimit-Limit-Requests"), h.Get("X-Ratelimit-Remaining-Requests"), full
	})
}

// Anthropic returns the profile of Anthropic's API. Endpoint, account and
// [ErrorCode] are as for [OpenAI].
func Anthropic() Provider {
	return llmProvider(func(h http.Header) (limit, remaining string, full time.Duration) {
		if at, err := time.Parse(time.RFC3339, h.Get("Anthropic-Ratelimit-Requests-Reset")); err == nil {
			full = ratehint.Until(h, at)
		}
		return h.Get("Anthropic-Ratelimit-Requests-Limit"), h.Get("Anthropic-Ratelimit-Requests-Remaining"), full
	})
}

// llmProvider is given the one thing in which the two differ: the headers that
// describe the bucket of requests, with the time until it is full.
func llmProvider(bucket func(http.Header) (limit, remaining string, full time.Duration)) Provider {
	allowance := func(r *Reply) (sluice.Allowance, bool) {
		limit, remaining, full := bucket(r.Header)
		size, _ := ratehint.Count(limit)
		left, ok := ratehint.Count(remaining)
		if !ok || left >= size || full <= 0 {
			return sluice.Allowance{}, false
		}
		return bucketAllowance(size, left, full/time.Duration(size-left)), true
	}
	return Provider{
		Call: func(r *Request, call sluice.Call) sluice.Call {
			call.Endpoint = cmp.Or(modelOf(r), collection(r.URL.Path), call.Endpoint)
			call.Account = Fingerprint(cmp.Or(r.Header.Get("X-Api-Key"), r.Header.Get("Api-Key"), bearer(r)))
			return call
		},
		Classify:     func(r *Reply) (sluice.Verdict, bool) { return classifyLLM(r, allowance) },
		ClassifyCode: func(e ErrorCode) sluice.Verdict { return typedVerdict(llmCodes, e) },
		Allowance:    allowance,
		Volatile:     []string{"X-Stainless-Retry-Count", "X-Stainless-Timeout"},
	}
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

// modelOf reads member by member, so that a prompt longer than Peek sees does
// not hide a model that precedes it.
func modelOf(r *Request) (model string) {
	if mediaType(r.Header) != "application/json" {
		return ""
	}
	data, _ := r.Peek()
	d := json.NewDecoder(bytes.NewReader(data))
	if open, _ := d.Token(); open != json.Delim('{') {
		return ""
	}
	for {
		if name, _ := d.Token(); name == "model" {
			_ = d.Decode(&model)
			return model
		}
		if d.Decode(new(json.RawMessage)) != nil {
			return ""
		}
	}
}
