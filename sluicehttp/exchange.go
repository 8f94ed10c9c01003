package sluicehttp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/layered"
	"github.com/sluice/sluice/sluicehttp/internal/peek"
	"github.com/sluice/sluice/sluicehttp/internal/ratehint"
)

// An exchange is one request and its attempts, which run one at a time.
type exchange struct {
	transport *Transport
	request   *Request
	call      sluice.Call
	// keep is the size up to which a body is read whole, for the cache.
	keep int
	// attempted, if set, is told of each attempt that was sent. The answer is nil
	// if none came.
	attempted func(*answer, sluice.Verdict)
	bodyTaken bool
	resigning bool // the last permit went stale in Sign
	// withheld is the failure that the caller is given a response for, if any.
	withheld *withheld
}

// slowSign is how long Sign may take before its permit counts as stale. The requests
// that wait for one token to be renewed must not then leave together.
const slowSign = 250 * time.Millisecond

func (x *exchange) replayable() bool { return !x.request.hasBody() || x.request.GetBody != nil }

// An answer is a response that is still open, and what it meant.
type answer struct {
	*http.Response
	body    *peek.Body    // nil if it is a stream
	source  io.ReadCloser // what Body reads from
	failed  bool
	verdict sluice.Verdict
	// unchecked says that the profile could not read a body that it asked for.
	unchecked bool
	empty     bool // there is no body to wait for
	// hangUp ends wire, the context that the body is read under.
	wire   context.Context
	hangUp context.CancelCauseFunc
}

func (a *answer) discard() {
	if a != nil {
		a.Body.Close()
	}
}

// do runs the attempts through the guard.
func (x *exchange) do() (*http.Response, error) {
	if !x.replayable() {
		x.call.Attempts = 1
	}
	if x.hedgeable() {
		return x.doHedged()
	}
	var last *answer
	defer func() { last.discard() }()

	caller := x.request.Context()
	_, err := sluice.Do(caller, x.transport.guard, x.call, func(ctx context.Context) (_ struct{}, err error) {
		last.discard()
		last = nil
		if last, err = x.attempt(ctx, caller); err == nil && last.failed {
			err = sluice.Mark(failureOf(last.StatusCode, last.Header), last.verdict)
		}
		return struct{}{}, err
	})
	if last == nil || endedByCaller(err) {
		return nil, err
	}
	resp := last.Response
	last = nil
	x.withhold(resp, err)
	return resp, nil
}

func endedByCaller(err error) bool {
	var e *sluice.Error
	return errors.As(err, &e) && e.Reason == sluice.ReasonCanceled
}

// A failure stands for a failed reply in the guard's errors and logs. It quotes
// nothing from the reply, which may echo a token.
type failure struct {
	status int
	outage bool   // it is a 503 with a Retry-After
	shared *entry // a copy for the readers who shared a load, if they may have one
}

func (f *failure) Error() string {
	return fmt.Sprintf("the provider's reply (HTTP %d) is a failure", f.status)
}

func failureOf(status int, h http.Header) *failure {
	f := &failure{status: status}
	if status == http.StatusServiceUnavailable {
		_, f.outage = ratehint.RetryAfter(canonical(h))
	}
	return f
}

// ServiceUnavailable tells the guard an outage from a throttle. A profile that takes a bare 503 for a throttle knows better.
func (f *failure) ServiceUnavailable() bool { return f.outage }

// attempt sends the request once. ctx bounds it until the reply is classified.
// From then on the body lives until it is closed or lifetime ends.
func (x *exchange) attempt(ctx, lifetime context.Context) (a *answer, err error) {
	wire, hangUp := context.WithCancelCause(layered.Context(lifetime, context.WithoutCancel(ctx), lifetime))
	detach := context.AfterFunc(ctx, func() { hangUp(context.Cause(ctx)) })
	var opened *answer
	defer func() { // also after a panic in a hook
		detach()
		if a == nil {
			opened.discard()
			hangUp(nil)
		}
	}()

	began := time.Now()
	out, err := x.prepare(ctx)
	if err != nil {
		return nil, sluice.NotSent(err)
	}
	// Only once in a row, or a Sign that is always slow would never send.
	if x.resigning = !x.resigning && time.Since(began) > slowSign && x.replayable(); x.resigning {
		out.closeBody()
		return nil, sluice.ErrStalePermit
	}
	var way delivery
	way.follow(wire, out)
	if x.request.Trailer != nil {
		out.Trailer = x.request.Trailer // not a copy: the caller fills it in as the body is read
	}
	if out.GetBody == nil && out.hasBody() {
		out.peeked = true // Base may still be reading it when the profile sees the reply
	}
	resp, err := x.transport.base.RoundTrip(out.Request) //nolint:bodyclose // the answer owns it
	if err != nil {
		return nil, x.unanswered(ctx, err, &way)
	}
	x.transport.guard.Replied(ctx)
	opened = open(wire, resp, hangUp)
	x.judge(ctx, opened, out)
	if x.attempted != nil {
		x.attempted(opened, opened.verdict)
	}
	if !detach() { // the body has been cut off, or is about to be
		if v := opened.verdict; v.Class == sluice.ClassThrottled || v.Class == sluice.ClassExhausted { // which holds for other calls too
			return nil, sluice.Mark(ctx.Err(), v)
		}
		return nil, ctx.Err()
	}
	return opened, nil
}

// prepare returns a signed copy of the request, with a body of its own.
func (x *exchange) prepare(ctx context.Context) (signed *Request, err error) {
	out := x.request.clone(ctx)
	if x.bodyTaken && out.hasBody() {
		if out.Body, err = out.GetBody(); err != nil {
			return nil, fmt.Errorf("replaying the request body: %w", err)
		}
	}
	x.bodyTaken = true
	if x.transport.sign == nil || out.redirectedAway() {
		return out, nil
	}
	defer func() {
		if signed == nil {
			out.closeBody()
		}
	}()
	if out.Header == nil {
		out.Header = http.Header{}
	}
	if err := x.transport.sign(out); err != nil {
		return nil, fmt.Errorf("signing the request: %w", err)
	}
	return out, nil
}

func (x *exchange) closeUnsentBody() {
	if !x.bodyTaken {
		x.request.closeBody()
	}
}

// unanswered marks the errors of Base whose meaning is certain, and leaves the
// rest to the guard's Classify.
func (x *exchange) unanswered(ctx context.Context, err error, way *delivery) error {
	neverLeft := way.neverLeft(err)
	if x.attempted != nil && !neverLeft {
		x.attempted(nil, sluice.Verdict{})
	}
	if ctx.Err() == nil {
		if fault := way.ownFault(err, x.call); fault != nil {
			return fault
		}
	} else if errors.Is(err, context.Canceled) {
		err = ctx.Err() // Base saw only the hang-up, and not the deadline behind it
	}
	if neverLeft {
		return sluice.Mark(err, sluice.Verdict{NotApplied: true})
	}
	return err
}

// judge classifies a reply and passes its hints on to the guard.
func (x *exchange) judge(ctx context.Context, a *answer, sent *Request) {
	reply := newReply(a.Response, sent, a.body, max(maxReplyPeek, x.keep))
	x.classify(a, reply)
	// The wait in a verdict wins over any other hint.
	if a.verdict.Class != sluice.ClassThrottled && a.verdict.RetryAfter == 0 {
		if allowance, ok := x.transport.provider.Allowance(reply); ok {
			x.transport.guard.Observe(ctx, x.call, allowance)
		}
	}
	if a.body != nil {
		x.readAhead(a, reply)
	}
	x.follow(ctx, a, reply)
}

func (x *exchange) classify(a *answer, reply *Reply) {
	var v sluice.Verdict
	if v, a.failed = x.transport.provider.Classify(reply); !a.failed {
		v = sluice.Verdict{}
	}
	// A 5xx may come from a proxy, after the provider has acted.
	if x.call.NonIdempotent && a.StatusCode >= http.StatusInternalServerError && !v.NotApplied {
		v.NoRetry = true
	}
	a.verdict, a.unchecked = v, reply.unreadable
}

// readAhead takes as much of the body as the cache or a retry has use for.
func (x *exchange) readAhead(a *answer, reply *Reply) {
	switch v, unseen := a.verdict, a.body.Starved(); {
	case v.Class == sluice.ClassThrottled, v.Class == sluice.ClassExhausted, v.RetryAfter > 0:
		a.body.Patience = min(a.body.Patience, drainPatience)
	case !a.failed && a.ContentLength > 0 && a.ContentLength <= int64(x.keep):
		if a.body.Follow(x.keep, longestSilence); unseen {
			x.classify(a, reply)
		}
	case unseen && a.ContentLength > 0: // it is no stream, and may be all that tells of a throttle
		a.body.Patience = latePatience
		x.classify(a, reply)
	}
	if x.keep > 0 {
		a.whole(x.keep)
	} else if a.failed && retried(a.verdict.Class) {
		a.whole(maxReplyPeek) // frees the connection for the length of the wait
	}
	a.failed = a.failed || a.body.Err() != nil
}

func retried(c sluice.Class) bool { return c == sluice.ClassTransient || c == sluice.ClassThrottled }
