package sluicehttp

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice"
)

// A reader is one request that reads the cache. It rides in the context to the
// load that it may cause, which takes the request from it and leaves it the live
// response. Only this reader can have a body that is streamed, large or private.
type reader struct {
	request   *Request // a copy, as a load may outlive RoundTrip
	policy    Policy
	resigning atomic.Bool // that of the exchange, from one attempt to the next

	mu     sync.Mutex
	gone   bool
	answer *answer
	entry  *entry // what the load made of answer
}

type readerKey struct{}

func newReader(x *exchange, policy Policy) *reader {
	r := x.request.clone(context.Background())
	r.Cancel = nil // http.Client sets it, and one client's timeout must not end a shared load
	if data, _ := x.request.Peek(); r.hasBody() {
		r.GetBody = replay(data)
	}
	return &reader{request: r, policy: policy}
}

// hand replaces the response that awaits the reader. One that nobody will read
// is closed.
func (rd *reader) hand(a *answer, e *entry) {
	rd.mu.Lock()
	if !rd.gone {
		a, rd.answer, rd.entry = rd.answer, a, e
	}
	rd.mu.Unlock()
	a.discard()
}

// leave takes what the reader's own load has left for it, if anything.
func (rd *reader) leave() (*answer, *entry) {
	rd.mu.Lock()
	defer rd.mu.Unlock()
	a, e := rd.answer, rd.entry
	rd.gone, rd.answer, rd.entry = true, nil, nil
	return a, e
}

// load is one attempt, which the guard runs.
func (c *cache) load(ctx context.Context, k key) (*entry, error) {
	rd, ok := ctx.Value(readerKey{}).(*reader)
	if !ok {
		return nil, sluice.NotSent(errors.New("no request to load the reply with"))
	}
	rd.hand(nil, nil)

	x := &exchange{transport: c.transport, request: rd.request, call: c.callFor(k), keep: c.MaxReplyBytes, bodyTaken: true}
	if c.transport.sign != nil { // the load's permit is for this request, and not for one that Sign makes
		if err := c.transport.guard.Wait(ctx, x.call); err != nil {
			return nil, err
		}
	}
	held, _ := c.entries.Peek(k)
	// On a POST, If-None-Match is a precondition and not a validator.
	revalidating := held.Value.etag() != "" && rd.request.safe()
	if revalidating {
		x.request = rd.request.clone(ctx)
		x.request.Header.Set("If-None-Match", held.Value.etag())
	}
	x.resigning = rd.resigning.Load()
	a, err := x.attempt(ctx, context.Background())
	rd.resigning.Store(x.resigning)
	if err != nil {
		return nil, err
	}
	if revalidating && a.StatusCode == http.StatusNotModified {
		a.discard()
		e := c.renewed(held.Value, a.Header, rd.policy)
		rd.hand(nil, e)
		return e, nil
	}

	e := c.entryFor(a, rd)
	if a.failed && a.verdict.Class != sluice.ClassNotFound {
		f := failureOf(a.StatusCode, a.Header)
		f.shared, err = e, sluice.Mark(f, a.verdict)
	}
	rd.hand(a, e) // from here on, a is the reader's
	if err != nil {
		return nil, err
	}
	return e, nil
}
