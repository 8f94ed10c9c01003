package sluicehttp

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"io/fs"
	"net"
	"net/http/httptrace"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/sluice/sluice"
)

// A delivery follows one attempt on its way out, to tell what an error from Base means.
type delivery struct {
	// Bytes may leave as soon as there is a connection: HTTP/2 reports them late, from another goroutine.
	connecting, connected, wrote atomic.Bool
	bodyErr                      atomic.Pointer[error]
	// HTTP/1 closes the connection on a request that it finds malformed while writing it,
	// and may then return its reader's error instead.
	malformedErr atomic.Pointer[error]
}

// follow makes r, which is about to go to Base, report to d, and gives it the context wire.
func (d *delivery) follow(wire context.Context, r *Request) {
	r.Request = r.WithContext(httptrace.WithClientTrace(wire, &httptrace.ClientTrace{
		GetConn:           func(string) { d.connecting.Store(true) },
		TLSHandshakeStart: func() { d.connecting.Store(true) },
		GotConn:           func(httptrace.GotConnInfo) { d.connected.Store(true) },
		WroteHeaders:      func() { d.wrote.Store(true) },
		WroteRequest: func(info httptrace.WroteRequestInfo) {
			if info.Err != nil && malformed(info.Err) {
				failure := info.Err
				d.malformedErr.Store(&failure)
			}
		},
	}))
	// A file's errors tell by their type, and net/http can send it without a copy.
	if _, file := r.Body.(*os.File); !file && r.GetBody == nil && r.hasBody() {
		r.Body = &followedBody{r.Body, d}
	}
}

type followedBody struct {
	io.ReadCloser
	*delivery
}

func (b *followedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		failure := err
		b.bodyErr.CompareAndSwap(nil, &failure)
	}
	return n, err
}

// neverLeft reports whether no byte of the request can have reached the provider.
// Of a Base that fires no trace, only a failure to dial tells.
func (d *delivery) neverLeft(err error) bool {
	var op *net.OpError
	return !d.connected.Load() && !d.wrote.Load() && (d.connecting.Load() || errors.As(err, &op) && op.Op == "dial")
}

// ownFault marks err if it is a fault of the request or of its sender, which would recur
// and says nothing of the provider's health. Otherwise it returns nil.
func (d *delivery) ownFault(err error, call sluice.Call) error {
	var (
		certificate *tls.CertificateVerificationError
		file        *fs.PathError
	)
	if cause := d.malformedErr.Load(); cause != nil && !malformed(err) {
		err = *cause
	}
	bodyErr := d.bodyErr.Load()
	unreadable := bodyErr != nil && errors.Is(err, *bodyErr) || d.wrote.Load() && errors.As(err, &file)
	switch {
	case !unreadable && !errors.As(err, &certificate) && !malformed(err):
		return nil
	case unreadable || d.wrote.Load():
		return sluice.Mark(err, sluice.Verdict{Class: sluice.ClassPermanent, KeepUnits: true, UnknownOutcome: call.NonIdempotent})
	}
	return sluice.NotSent(err)
}

// malformedTexts begin the errors with which net/http refuses a request. They have no types, and to look at
// the request would not do: a Base may have added the bad header, as oauth2 adds a token.
var malformedTexts = [...]string{
	"net/http: invalid header", "net/http: invalid trailer", "net/http: invalid method", "net/http: can't write control character",
	"unsupported protocol scheme", "invalid Trailer key", "idna: ",
	"http: nil Request.", "http: no Host in request URL", "http: invalid Host header", "http: Request.ContentLength=", "http: ContentLength=",
	"http2: invalid Host", "http2: invalid Upgrade", "http2: invalid Connection", "http2: invalid Transfer-Encoding", "http2: invalid request :path",
	"http2: invalid HTTP header", "http2: invalid HTTP trailer", "http2: request body larger than", "request header list larger than",
}

func malformed(err error) bool {
	var address *net.AddrError
	if errors.As(err, &address) && address.Err == "invalid port" {
		return true
	}
	for ; err != nil; err = errors.Unwrap(err) {
		text := err.Error()
		if slices.ContainsFunc(malformedTexts[:], func(start string) bool { return strings.HasPrefix(text, start) }) {
			return true
		}
	}
	return false
}
