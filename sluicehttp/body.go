package sluicehttp

import (
	"context"
	"io"
	"net/http"

	"github.com/sluice/sluice/sluicehttp/internal/peek"
)

// open makes the body of resp one that can be looked at, and that hangs up when
// it is done with.
func open(resp *http.Response, hangUp context.CancelCauseFunc) *answer {
	a := &answer{Response: resp, hangUp: hangUp}
	if resp.Header == nil {
		resp.Header = http.Header{}
	}
	if resp.Body == nil {
		resp.Body = http.NoBody
	}
	if resp.StatusCode == http.StatusSwitchingProtocols {
		hangUp(nil) // the body is now a connection: the caller's own, and writable
		return a
	}
	if !streamed(resp.Header) {
		patience := streamPatience
		if resp.ContentLength > 0 {
			patience = peek.Forever
		}
		a.body = peek.New(resp.Body, patience)
		resp.Body = a.body
	}
	resp.Body = &endingBody{ReadCloser: resp.Body, end: func() { hangUp(nil) }}
	return a
}

// whole returns the body if all of it is at hand, within limit.
func (a *answer) whole(limit int) ([]byte, bool) {
	if a.body == nil || a.ContentLength > int64(limit) {
		return nil, false
	}
	return a.body.Bytes(limit)
}

// endWith cuts the body off when ctx ends.
func (a *answer) endWith(ctx context.Context) {
	stop := context.AfterFunc(ctx, func() { a.hangUp(context.Cause(ctx)) })
	a.Body = &endingBody{ReadCloser: a.Body, end: func() { stop() }}
}

// An endingBody calls end, at least once, when it is read out or closed.
type endingBody struct {
	io.ReadCloser
	end func()
	err error // kept, or a read after EOF would report the hang-up
}

func (b *endingBody) Read(p []byte) (n int, _ error) {
	if b.err != nil {
		return 0, b.err
	}
	if n, b.err = b.ReadCloser.Read(p); b.err != nil {
		b.end()
	}
	return n, b.err
}

func (b *endingBody) Close() error {
	defer b.end()
	return b.ReadCloser.Close()
}
