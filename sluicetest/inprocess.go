package sluicetest

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
)

// maxBuffered is how much of a reply is held back before it becomes a stream.
const maxBuffered = 1 << 20

// serveInProcess runs a handler on a goroutine of its own, and returns its response to req. The handler's
// context has none of the client's values. When the client hangs up, hungUp is called at once.
func serveInProcess(req *http.Request, hungUp func(), handle func(context.Context, http.ResponseWriter)) (*http.Response, error) {
	ctx, cancel := context.WithCancel(context.Background())
	stream, pipe := io.Pipe()
	hangUp := func(why error) { hungUp(); pipe.CloseWithError(why); cancel() }
	stop := context.AfterFunc(req.Context(), func() { hangUp(req.Context().Err()) })
	w := &responseWriter{header: http.Header{}, pipe: pipe, bodiless: req.Method == http.MethodHead, begun: make(chan struct{}), resp: &http.Response{
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Request: req, ContentLength: -1,
		Body: streamBody{stream, func() { hangUp(http.ErrBodyReadAfterClose) }},
	}}
	go func() {
		defer cancel()
		defer stop()
		returned := false
		defer func() {
			if !returned {
				w.finish(fmt.Errorf("sluicetest: the handler panicked or exited: %v", recover()))
			}
		}()
		handle(ctx, w)
		returned = true
		w.finish(req.Context().Err())
	}()
	select {
	case <-w.begun:
	case <-req.Context().Done():
		hungUp()
		return nil, req.Context().Err()
	}
	if w.err != nil {
		return nil, w.err
	}
	return w.resp, nil
}

type streamBody struct {
	io.Reader
	close func()
}

func (b streamBody) Close() error { b.close(); return nil }

// A responseWriter holds a reply back until it is whole or flushed, as a server does. So a
// short body that nobody reads leaves no goroutine waiting.
type responseWriter struct {
	header    http.Header
	held      bytes.Buffer
	pipe      *io.PipeWriter
	streaming bool
	bodiless  bool

	// Once begun is closed, these are the client's.
	begun chan struct{}
	resp  *http.Response
	err   error
}

func (w *responseWriter) Header() http.Header { return w.header }

func (w *responseWriter) WriteHeader(status int) {
	if !w.streaming && w.resp.StatusCode == 0 && status >= http.StatusOK {
		w.resp.StatusCode, w.resp.Status, w.resp.Header = status, fmt.Sprint(status, " ", http.StatusText(status)), w.header.Clone()
	}
}

func (w *responseWriter) Write(p []byte) (int, error) {
	if w.bodiless {
		w.WriteHeader(http.StatusOK)
		return len(p), nil
	}
	if w.held.Len()+len(p) > maxBuffered {
		w.Flush()
	}
	if w.streaming {
		return w.pipe.Write(p)
	}
	w.WriteHeader(http.StatusOK)
	return w.held.Write(p)
}

func (w *responseWriter) Flush() {
	if w.streaming {
		return
	}
	w.WriteHeader(http.StatusOK)
	w.streaming = true
	close(w.begun)
	_, _ = w.held.WriteTo(w.pipe) // the next Write meets any error
}

// finish ends the reply, or with an error breaks it off.
func (w *responseWriter) finish(err error) {
	if w.streaming {
		w.pipe.CloseWithError(err)
		return
	}
	w.WriteHeader(http.StatusOK)
	w.resp.Body, w.resp.ContentLength, w.err = io.NopCloser(&w.held), int64(w.held.Len()), err
	close(w.begun)
}
