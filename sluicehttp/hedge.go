package sluicehttp

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice"
)

// hedgeable reports whether the request may be sent twice at once. What is known to be a write may
// not, idempotent or no: its loser could land after the caller's next write, and a provider
// refuses an idempotency key that is in use.
func (x *exchange) hedgeable() bool {
	r := x.request
	// Such a POST is idempotent only if Config.Call or a profile says so.
	reads := r.safe() || r.Method == http.MethodPost && !r.idempotent()
	return x.transport.guard.MayHedge(x.call) && reads && x.attempted == nil && r.Trailer == nil && r.Header.Get("Upgrade") == ""
}

// doHedged is do for attempts that may overlap, and outlive it.
func (x *exchange) doHedged() (*http.Response, error) {
	g, caller := x.transport.guard, x.request.Context()
	shared := exchange{transport: x.transport, request: x.request.clone(caller), call: x.call, bodyTaken: true}
	var resigning atomic.Bool
	var opened answers
	var last, kept *answer
	defer func() { opened.discard(kept, true) }()

	hedged := sluice.Hedged(g, func(ctx context.Context) (*answer, error) {
		own := shared
		own.resigning = resigning.Load()
		a, err := own.attempt(ctx, caller)
		resigning.Store(own.resigning)
		if err != nil {
			return nil, err
		}
		if opened.add(a); a.failed {
			err = sluice.Mark(failureOf(a.StatusCode, a.Header), a.verdict)
		}
		return a, err
	})
	_, err := sluice.Do(caller, g, x.call, func(ctx context.Context) (_ struct{}, err error) {
		opened.discard(nil, false)
		last, err = hedged(ctx)
		return struct{}{}, err
	})
	if last == nil || endedByCaller(err) {
		return nil, err
	}
	kept = last
	x.withhold(kept.Response, err)
	return kept.Response, nil
}

// answers holds those of a request's attempts, so that all but one are closed.
type answers struct {
	mu   sync.Mutex
	open []*answer
	over bool
}

// add closes an answer that comes too late.
func (as *answers) add(a *answer) {
	as.mu.Lock()
	over := as.over
	if !over {
		as.open = append(as.open, a)
	}
	as.mu.Unlock()
	if over {
		a.discard()
	}
}

// discard closes all but one, and with over those yet to come.
func (as *answers) discard(but *answer, over bool) {
	as.mu.Lock()
	open := as.open
	as.open, as.over = nil, over
	as.mu.Unlock()
	for _, a := range open {
		if a != but {
			a.discard()
		}
	}
}
