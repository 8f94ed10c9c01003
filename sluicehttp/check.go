package sluicehttp

import (
	"errors"
	"net/http"
	"net/url"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicehttp/internal/peek"
)

// Check returns nil if the profile takes resp for a success, and otherwise an error that is
// marked with its verdict, for a handler or any guarded function to return. In it errors.Is finds
// [sluice.ErrLimited], [sluice.ErrExhausted], [sluice.ErrUnauthorized] or [sluice.ErrNotFound].
//
// Call it before reading the body, which it leaves whole and open. The response may come from any
// client. If that is a [Transport], a failure that has been checked is the caller's to deal with,
// and no longer fails the job or load that it was made in.
func (p Provider) Check(resp *http.Response) error {
	request := &Request{Request: resp.Request}
	if resp.Request == nil {
		request.Request = &http.Request{URL: &url.URL{}}
	}
	var v sluice.Verdict
	if w, _ := request.Context().Value(withheldKey{}).(*withheld); w != nil && w.request == resp.Request {
		v = w.verdict
		w.reveal()
	} else {
		var failed bool
		if v, failed = p.withDefaults().classify(resp, request); !failed {
			return nil
		}
	}
	return sluice.Mark(&rejection{*failureOf(resp.StatusCode, resp.Header), v.Class}, v)
}

// classify judges a response that no Transport has found fault with.
func (p Provider) classify(resp *http.Response, request *Request) (v sluice.Verdict, failed bool) {
	request.peeked = request.GetBody == nil // or else its body is spent
	var body *peek.Body
	if resp.Body != nil && resp.StatusCode != http.StatusSwitchingProtocols {
		if body = peekable(resp); body != nil {
			if resp.Body = body; resp.ContentLength > 0 {
				body.Patience += latePatience
			}
		}
	}
	if v, failed = p.Classify(newReply(resp, request, body, maxReplyPeek)); failed {
		v.UnknownOutcome = v.UnknownOutcome || unsure(p.callFor(request), v, resp)
	}
	return v, failed
}

// unsure reports whether a failed reply leaves it unknown if a call that must not be repeated took effect.
func unsure(call sluice.Call, v sluice.Verdict, resp *http.Response) bool {
	retriable := v.Class == sluice.ClassTransient || v.Class == sluice.ClassThrottled && resp.StatusCode >= http.StatusInternalServerError
	return call.NonIdempotent && retriable && !v.NotApplied
}

// A rejection is a failure as Check reports it.
type rejection struct {
	failure
	class sluice.Class
}

func (r *rejection) Is(target error) bool {
	switch r.class {
	case sluice.ClassThrottled:
		return target == sluice.ErrLimited
	case sluice.ClassExhausted:
		return target == sluice.ErrExhausted
	case sluice.ClassUnauthorized:
		return target == sluice.ErrUnauthorized
	case sluice.ClassNotFound:
		return target == sluice.ErrNotFound
	}
	return false
}

// A withheld is a failure that the caller got as a response. It rides in the context of that
// response's request, the one part of it that http.Client leaves alone.
type withheld struct {
	request *http.Request // tells it from a later one that is made with the same context
	verdict sluice.Verdict
	reveal  func()
}

type withheldKey struct{}

// withhold notes that the caller gets resp in place of err, which may be nil.
func (x *exchange) withhold(resp *http.Response, err error) {
	var e *sluice.Error
	if !errors.As(err, &e) {
		return
	}
	told := x.afterRedirect(e)
	v := told.Verdict
	v.UnknownOutcome = v.UnknownOutcome || unsure(x.call, v, resp)
	x.withheld = &withheld{verdict: v, reveal: sluice.Withhold(x.request.Context(), told, resp.StatusCode < http.StatusBadRequest)}
}

// afterRedirect returns e as the caller must see it, who made one call: if that
// was a write that must not be repeated, the failure of a later hop is no reason to.
func (x *exchange) afterRedirect(e *sluice.Error) *sluice.Error {
	if write := x.request.precedingWrite(); write == nil || !x.transport.callFor(write).NonIdempotent {
		return e
	}
	told := *e
	told.Verdict.UnknownOutcome = true
	return &told
}
