package sluicehttp

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"sync/atomic"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicehttp/internal/skim"
)

// A UsageReport is how [Provider.Usage] tells the guard what one attempt cost. Use it from that
// function, and from those that it gives to [Watch].
type UsageReport struct {
	// Call is that of the attempt. Its Units is the estimate that was charged.
	Call sluice.Call

	guard    *sluice.Guard
	ctx      context.Context // the attempt's, for its values
	permit   *sluice.Permit
	verdict  sluice.Verdict
	events   bool // the body is an event stream
	watchers []io.Writer
	answered bool        // the attempt has returned, and only its body is left
	failed   atomic.Bool // the guard has been told of a failure, or will be by the attempt
}

// Correct replaces the estimate, as [sluice.Correct] does.
func (u *UsageReport) Correct(actual sluice.Units) { u.permit.Correct(actual) }

// Observe passes on what is left of a budget, as [sluice.Guard.Observe] does.
func (u *UsageReport) Observe(a sluice.Allowance) {
	call := u.Call
	if u.answered { // the guard no longer sets the estimate against the budget
		call.Units = sluice.Units{}
	}
	u.guard.Observe(u.ctx, call, a)
}

// passTo gives the pause or budget of a reply to the endpoint that it turns out to speak for.
func (u *UsageReport) passTo(endpoint string, r *Reply) {
	call, v := sluice.Call{Endpoint: endpoint, Account: u.Call.Account}, u.verdict
	if v.Isolated = false; v.Class == sluice.ClassThrottled && v.Scope == sluice.ScopeCall {
		u.guard.Hold(u.ctx, call).Release(sluice.Mark(failureOf(r.StatusCode, r.Header), v))
	} else if budget, ok := standardAllowance(r); ok {
		u.guard.Observe(u.ctx, call, budget)
	}
}

var errInBody = errors.New("the provider reported an error within its reply")

// Fail says that a reply which began well holds an error. It counts for pauses and
// breakers, once. The request is not sent again, since its caller has the reply.
func (u *UsageReport) Fail(v sluice.Verdict) {
	if !u.failed.Swap(true) {
		// By a permit of its own, since the slot is taken until the body ends.
		u.guard.Hold(u.ctx, u.Call).Release(sluice.Mark(errInBody, v))
	}
}

func (u *UsageReport) release(cut bool) {
	if cut || u.failed.Load() {
		u.permit.Release(context.Canceled) // which says nothing more of the provider
	} else {
		u.permit.Release(nil)
	}
}

// Watch looks for a few members of the body as the caller reads it, in bounded memory
// whatever its size. The body may be a JSON object, a series of them, or an event stream
// whose data are. Call Watch from [Provider.Usage].
//
// A path is names joined by dots, such as "extensions.cost". At the end of each object
// in which any of the paths is there and not null, those are decoded into a T, and found
// runs before the caller's Read returns. A member over 16 KiB is left out, and an object
// that is cut short or does not fit T is passed over.
func Watch[T any](u *UsageReport, found func(T), paths ...string) {
	objects := skim.New(func(pruned []byte) {
		var value T
		if json.Unmarshal(pruned, &value) == nil {
			found(value)
		}
	}, paths...)
	if u.events {
		u.watchers = append(u.watchers, &skim.Events{Data: objects})
	} else {
		u.watchers = append(u.watchers, objects)
	}
}

// watching returns where to copy the body for the watchers, and what to call afterwards.
func (u *UsageReport) watching(h http.Header) (_ io.Writer, done func()) {
	all := io.MultiWriter(u.watchers...)
	switch encoding := encodingOf(h); {
	case len(u.watchers) == 0, encoding == unreadable:
		return io.Discard, func() {}
	case encoding == gzipped:
		z := skim.NewGunzip(all)
		return z, z.Close
	}
	return all, func() {}
}

// follow gives the reply to the profile's Usage, and keeps the permit for as long as the
// body may have something to tell or holds a slot.
func (x *exchange) follow(ctx context.Context, a *answer, reply *Reply) {
	g, count := x.transport.guard, x.transport.provider.Usage
	ctx = context.WithoutCancel(ctx) // the body outlives the attempt, and has a context of its own
	permit := g.Hold(ctx, x.call)
	if count == nil && !permit.HasSlot() {
		permit.Release(context.Canceled)
		return
	}
	u := &UsageReport{Call: x.call, guard: g, ctx: ctx, permit: permit, verdict: a.verdict, events: mediaType(a.Header) == eventStream}
	u.failed.Store(a.failed)
	held := false
	defer func() { // also after a panic in a hook
		if u.answered = true; !held {
			u.release(false)
		}
	}()
	if count != nil {
		count(reply, u)
	}
	if a.empty || len(u.watchers) == 0 && !permit.HasSlot() {
		return
	}
	if a.failed { // the permit ends with the attempt, so the body should too
		a.whole(maxReplyPeek)
	}
	watchers, done := u.watching(a.Header)
	if data, whole := a.arrived(); whole {
		defer done()
		_, _ = watchers.Write(data)
		return
	}
	a.hold(watchers, permit.HasSlot(), func(cut bool) { done(); u.release(cut) })
	held = true
}
