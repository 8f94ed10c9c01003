package sluicetest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"strings"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicehttp"
)

// ServeHTTP counts a request as [Provider.Call] counts a call, and leaves those that are served to
// [ProviderConfig.Handler], until whose return they are open. A throttle is in the provider's [Dialect].
// An outage is a 503, or a 502 from Nginx, whose throttle is the 503. A bad key is a 401.
func (p *Provider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	r = r.Clone(r.Context())
	r.URL.Host = cmp.Or(r.URL.Host, r.Host) // where the profiles look for it
	v, err := p.receiveRequest(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusRequestTimeout)
		return
	}
	v.answer(w, r)
}

// RoundTrip is [Provider.ServeHTTP] with no network, for any host. It is for [sluicehttp.Config.Base]
// or an http.Client. A handler that flushes streams its reply, and one that panics fails the request.
func (p *Provider) RoundTrip(req *http.Request) (*http.Response, error) {
	r := req.Clone(req.Context())
	if r.Body == nil {
		r.Body = http.NoBody
	}
	if r.URL == nil {
		r.Body.Close()
		return nil, errors.New("sluicetest: the request has no URL")
	}
	r.Method, r.Host, r.RequestURI = cmp.Or(r.Method, http.MethodGet), cmp.Or(r.Host, r.URL.Host), r.URL.RequestURI()
	v, err := p.receiveRequest(r)
	if err != nil {
		r.Body.Close()
		return nil, err
	}
	return serveInProcess(req, v.end, func(ctx context.Context, w http.ResponseWriter) {
		defer r.Body.Close()
		v.answer(w, r.WithContext(ctx))
	})
}

// receiveRequest may replace r.Body with one that reads the same.
func (p *Provider) receiveRequest(r *http.Request) (*visit, error) {
	request, call := &sluicehttp.Request{Request: r}, sluice.Call{Endpoint: strings.ToLower(r.URL.Host)}
	for _, name := range []func(*sluicehttp.Request, sluice.Call) sluice.Call{p.profile.Call, p.config.Call} {
		if name != nil {
			call = name(request, call)
		}
	}
	if err := call.Validate(); err != nil {
		return &visit{provider: p, err: fmt.Errorf("sluicetest: %w", err)}, nil
	}
	return p.receive(r.Context(), call)
}

// answer writes the reply, and ends the visit.
func (v *visit) answer(w http.ResponseWriter, r *http.Request) {
	defer v.end()
	v.graphQL = strings.HasPrefix(path.Base(r.URL.Path), "graphql")
	d, handler := &v.provider.dialect, v.provider.config.Handler
	if d.describe != nil && (v.err == nil || v.throttle != nil) {
		d.describe(w.Header(), v)
	}
	switch {
	case v.throttle != nil:
		d.refusal(v).write(w, v.throttle)
	case errors.Is(v.err, ErrDown):
		http.Error(w, v.err.Error(), cmp.Or(d.outage, http.StatusServiceUnavailable))
	case errors.Is(v.err, sluice.ErrUnauthorized):
		http.Error(w, v.err.Error(), http.StatusUnauthorized)
	case v.err != nil:
		http.Error(w, v.err.Error(), http.StatusBadRequest)
	case handler != nil:
		handler.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), visitKey{}, v)))
	default:
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, "{}")
	}
}
