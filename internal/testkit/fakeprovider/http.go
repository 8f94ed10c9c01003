package fakeprovider

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"strings"
	"time"
)

const limitHeader = "X-Limit-Name"

// ServeHTTP serves /ENDPOINT?account=A&key=K&cost=N, with any method and every
// parameter optional. It answers 200 with the body "ok", 429 with Retry-After in
// decimal seconds, 503 in an outage, or 401 for a revoked key.
func (p *Provider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	req := Request{Endpoint: strings.TrimPrefix(r.URL.Path, "/"), Account: query.Get("account"), Key: query.Get("key")}
	if query.Has("cost") {
		var err error
		if req.Cost, err = strconv.Atoi(query.Get("cost")); err != nil {
			http.Error(w, "cost is not a number", http.StatusBadRequest)
			return
		}
	}

	var throttle *Throttle
	switch err := p.Call(r.Context(), req); {
	case err == nil:
		_, _ = io.WriteString(w, "ok")
	case errors.As(err, &throttle):
		w.Header().Set(limitHeader, throttle.Limit)
		if wait := throttle.RetryAfter; wait > 0 {
			w.Header().Set("Retry-After", fmt.Sprintf("%.3f", math.Ceil(wait.Seconds()*1000)/1000))
		}
		http.Error(w, err.Error(), http.StatusTooManyRequests)
	case errors.Is(err, ErrRevoked):
		http.Error(w, err.Error(), http.StatusUnauthorized)
	default:
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	}
}

// A Server is a [Provider] listening on loopback, with a client for it.
type Server struct{ *httptest.Server }

// Listen serves p on a free loopback port until the server is closed.
func (p *Provider) Listen() Server {
	s := httptest.NewServer(p)
	s.Client().Transport.(*http.Transport).MaxIdleConnsPerHost = 512
	return Server{s}
}

// Call is [Provider.Call] over HTTP.
func (s Server) Call(ctx context.Context, r Request) error {
	query := url.Values{"account": {r.Account}, "key": {r.Key}, "cost": {strconv.Itoa(r.Cost)}}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, s.URL+"/"+url.PathEscape(r.Endpoint)+"?"+query.Encode(), nil)
	if err != nil {
		return err
	}
	resp, err := s.Client().Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if _, err := io.Copy(io.Discard, resp.Body); err != nil {
		return err
	}
	switch resp.StatusCode {
	case http.StatusOK:
		return nil
	case http.StatusTooManyRequests:
		wait, _ := time.ParseDuration(resp.Header.Get("Retry-After") + "s") // zero without a hint
		return &Throttle{Limit: resp.Header.Get(limitHeader), RetryAfter: wait}
	case http.StatusUnauthorized:
		return ErrRevoked
	case http.StatusServiceUnavailable:
		return ErrDown
	}
	return fmt.Errorf("provider answered %s", resp.Status)
}
