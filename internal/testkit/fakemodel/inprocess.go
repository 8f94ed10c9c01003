package fakemodel

import (
	"io"
	"net/http"
)

// RoundTrip serves a request with no network, so it works inside testing/synctest.
func (a *API) RoundTrip(r *http.Request) (*http.Response, error) {
	body, pipe := io.Pipe()
	w := &pipeWriter{resp: &http.Response{Header: http.Header{}, Body: body, ContentLength: -1}, pipe: pipe, begun: make(chan struct{})}
	go func() {
		defer r.Body.Close()
		a.ServeHTTP(w, r)
		w.WriteHeader(http.StatusOK)
		pipe.CloseWithError(r.Context().Err())
	}()
	<-w.begun
	return w.resp, nil
}

type pipeWriter struct {
	resp  *http.Response
	pipe  io.Writer
	begun chan struct{}
	sent  bool
}

func (w *pipeWriter) Header() http.Header { return w.resp.Header }

func (w *pipeWriter) WriteHeader(status int) {
	if !w.sent {
		w.resp.StatusCode, w.sent = status, true
		close(w.begun)
	}
}

func (w *pipeWriter) Write(p []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	return w.pipe.Write(p)
}
