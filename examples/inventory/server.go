package main

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicehttp"
	"github.com/sluice/sluice/sluicetest"
)

// A server is the provider on loopback. It answers at /ENDPOINT?shop=ACCOUNT.
type server struct{ *httptest.Server }

func listen(api *sluicetest.Provider) server {
	s := httptest.NewServer(api)
	s.Client().Transport.(*http.Transport).MaxIdleConnsPerHost = 512
	return server{s}
}

func callIn(r *sluicehttp.Request, _ sluice.Call) sluice.Call {
	return sluice.Call{Endpoint: strings.TrimPrefix(r.URL.Path, "/"), Account: r.URL.Query().Get("shop")}
}

// send is a sender.
func (s server) send(ctx context.Context, call sluice.Call) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, s.URL+"/"+call.Endpoint+"?shop="+url.QueryEscape(call.Account), nil)
	if err != nil {
		return sluice.NotSent(err)
	}
	resp, err := s.Client().Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if err := (sluicehttp.Provider{}).Check(resp); err != nil {
		_, _ = io.Copy(io.Discard, resp.Body) // so that the connection is used again
		return err
	}
	_, err = io.Copy(io.Discard, resp.Body)
	return err
}
