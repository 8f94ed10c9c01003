package sluicehttp_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicehttp"
)

// overTLS runs a test for HTTP/1.1 and for HTTP/2. Start is given the server before it listens.
func overTLS(t *testing.T, name string, test func(t *testing.T, start func(*httptest.Server) *http.Transport)) {
	for protocol, h2 := range map[string]bool{"HTTP/1.1": false, "HTTP/2": true} {
		t.Run(name+" "+protocol, func(t *testing.T) {
			test(t, func(server *httptest.Server) *http.Transport {
				server.EnableHTTP2, server.Config.ErrorLog = h2, log.New(io.Discard, "", 0)
				server.StartTLS()
				t.Cleanup(server.Close)
				return server.Client().Transport.(*http.Transport)
			})
		})
	}
}

var quickRetries = sluice.Config{Retry: sluice.RetryConfig{Base: time.Millisecond}, Breaker: sluice.BreakerConfig{Failures: 3, Cooldown: time.Hour}}

// A spoiler gives the first connection to spoil, and the rest to the server.
type spoiler struct {
	net.Listener
	once  sync.Once
	spoil func(net.Conn)
}

func (s *spoiler) Accept() (net.Conn, error) {
	s.once.Do(func() {
		if conn, err := s.Listener.Accept(); err == nil {
			s.spoil(conn)
			conn.Close()
		}
	})
	return s.Listener.Accept()
}

func TestAPOSTThatNeverLeftIsSentOnce(t *testing.T) {
	for stage, spoil := range map[string]func(net.Conn){
		"closed at once":   func(net.Conn) {},
		"cut in handshake": func(c net.Conn) { _, _ = c.Read(make([]byte, 1)) },
		"handshake stalls": func(c net.Conn) { _, _ = io.Copy(io.Discard, c) },
	} {
		overTLS(t, stage, func(t *testing.T, start func(*httptest.Server) *http.Transport) {
			t.Parallel()
			var received atomic.Int32
			server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body)
				assert.Equal(t, "order", string(body))
				received.Add(1)
			}))
			server.Listener = &spoiler{Listener: server.Listener, spoil: spoil}
			base := start(server)
			base.TLSHandshakeTimeout = time.Second
			g := newGuard(t, quickRetries)
			require.NoError(t, fetch(newTransport(t, g, sluicehttp.Config{Base: base}), request("POST "+server.URL, "order")).err)
			assert.EqualValues(t, 1, received.Load())
			assert.NotZero(t, g.Stats().Retries)
		})
	}
}

func TestAPOSTThatMayHaveArrivedIsNotSentAgain(t *testing.T) {
	type connKey struct{}
	for stage, serve := range map[string]func(http.ResponseWriter, *http.Request){
		"after the headers": func(http.ResponseWriter, *http.Request) {},
		"within the body":   func(_ http.ResponseWriter, r *http.Request) { _, _ = io.CopyN(io.Discard, r.Body, 1000) },
		"after the body":    func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) },
		"after a 103": func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			w.WriteHeader(http.StatusEarlyHints)
		},
		"within the reply": func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			w.Header().Set("Content-Length", "900")
			_, _ = io.WriteString(w, `{"err`)
			w.(http.Flusher).Flush()
		},
	} {
		for _, how := range []string{"closed", "closed when reused", "aborted"} {
			overTLS(t, how+" "+stage, func(t *testing.T, start func(*httptest.Server) *http.Transport) {
				var received atomic.Int32
				server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if r.Method == http.MethodGet {
						return
					}
					received.Add(1)
					if serve(w, r); how == "aborted" {
						panic(http.ErrAbortHandler) // HTTP/2 resets the stream, and keeps the connection
					}
					r.Context().Value(connKey{}).(*tls.Conn).NetConn().Close()
				}))
				server.Config.ConnContext = func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, connKey{}, c) }
				g := newGuard(t, quickRetries)
				transport := newTransport(t, g, sluicehttp.Config{Base: start(server), Provider: sluicehttp.Taobao()})
				if how == "closed when reused" {
					require.NoError(t, fetch(transport, request("GET "+server.URL, "")).err)
				}
				require.Error(t, fetch(transport, request("POST "+server.URL, strings.Repeat("x", 256<<10))).err)
				assert.EqualValues(t, 1, received.Load())
				assert.Zero(t, g.Stats().Retries)
			})
		}
	}
}

func TestWhatATraceTellsOfAPOST(t *testing.T) {
	noRoute := &net.OpError{Op: "dial", Err: errors.New("refused")}
	for name, tc := range map[string]struct {
		connects, gets bool
		err            error // nil to hang
		visits         int
	}{
		"no trace":                       {err: errors.New("net/http: TLS handshake timeout"), visits: 1},
		"no trace, and no route":         {err: noRoute, visits: 2},
		"no connection":                  {connects: true, err: io.EOF, visits: 2},
		"out of time before connecting":  {connects: true, visits: 2},
		"out of time with a connection":  {connects: true, gets: true, visits: 1},
		"a Base that retries and fails ": {connects: true, gets: true, err: noRoute, visits: 1},
	} {
		inBubble(t, name, func(t *testing.T) {
			r := newRig(t, sluice.Config{Retry: sluice.RetryConfig{Attempts: 2, Timeout: time.Second}}, sluicehttp.Config{}, func(v visit) reply {
				if trace := httptrace.ContextClientTrace(v.Context()); tc.connects {
					if trace.GetConn("api.test:443"); tc.gets {
						trace.GotConn(httptrace.GotConnInfo{})
					}
				}
				if tc.err == nil {
					return hang(v)
				}
				return reply{err: tc.err}
			})
			var traced int
			own := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GetConn: func(string) { traced++ }})
			require.Error(t, r.try(request("POST /", "order").WithContext(own)).err)
			assert.Len(t, r.seen(), tc.visits)
			assert.Equal(t, tc.connects, traced == tc.visits, "the caller's own trace still fires")
		})
	}
}

func TestTheCallersMistakeFailsOnceAndLeavesTheBreakerAlone(t *testing.T) {
	streamOf := func(body io.Reader) func(*http.Request) {
		return func(r *http.Request) { r.Body, r.GetBody, r.ContentLength = io.NopCloser(body), nil, -1 }
	}
	mistakes := map[string]func(*http.Request){
		"header value":  func(r *http.Request) { r.Header.Set("Authorization", "Bearer x\n") },
		"header name":   func(r *http.Request) { r.Header.Set("Bad Name", "x") },
		"added by Base": func(r *http.Request) { r.Header.Set("Spoil", "yes") },
		"no header":     func(r *http.Request) { r.Header = nil },
		"trailer":       func(r *http.Request) { r.Trailer = http.Header{"Sum": {"\n"}} },
		"trailer name":  func(r *http.Request) { r.Trailer, r.ContentLength = http.Header{"Content-Length": nil}, -1 },
		"scheme":        func(r *http.Request) { r.URL.Scheme = "htps" },
		"no host":       func(r *http.Request) { r.URL.Host = "" },
		"port":          func(r *http.Request) { r.URL.Host = "127.0.0.1:99999" },
		"long body":     func(r *http.Request) { r.ContentLength = 2 },
		"failing body":  streamOf(iotest.ErrReader(errors.New("the export failed"))),
		"unreadable file": func(r *http.Request) {
			r.Body, _ = os.Open(".")
			r.GetBody, r.ContentLength = nil, 5
		},
	}
	only := map[bool]map[string]func(*http.Request){
		false: {
			"method":            func(r *http.Request) { r.Method = "GET ME" },
			"control character": func(r *http.Request) { r.URL.RawQuery = "a=\n" },
			"short body":        func(r *http.Request) { r.ContentLength = 900 },
			"no body":           func(r *http.Request) { r.Body, r.GetBody = nil, nil },
		},
		true: {
			"Connection": func(r *http.Request) { r.Header.Set("Connection", "other") },
			"Host":       func(r *http.Request) { r.Host = "a b" },
			"long":       func(r *http.Request) { r.Header.Set("Cookie", strings.Repeat("x", 8<<10)) },
		},
	}
	overTLS(t, "", func(t *testing.T, start func(*httptest.Server) *http.Transport) {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if _, err := io.Copy(io.Discard, r.Body); err != nil || r.ContentLength == 2 {
				<-r.Context().Done()
				panic(http.ErrAbortHandler) // a client that is closing its connection could still read a 200
			}
		}))
		server.Config.MaxHeaderBytes = 4 << 10
		base := start(server)
		g := newGuard(t, sluice.Config{Breaker: sluice.BreakerConfig{Failures: 1, Cooldown: time.Hour}})
		transport := newTransport(t, g, sluicehttp.Config{Base: roundTripper(func(r *http.Request) (*http.Response, error) {
			if r.Header.Get("Spoil") != "" {
				r.Header.Set("Authorization", "Bearer x\n")
			}
			return base.RoundTrip(r)
		})})
		for _, set := range []map[string]func(*http.Request){mistakes, only[server.EnableHTTP2]} {
			for name, mistake := range set {
				require.NoError(t, fetch(transport, request("GET "+server.URL, "")).err)
				req := request("PUT "+server.URL, "order")
				mistake(req)
				err := fetch(transport, req).err
				require.Error(t, err, name)
				e := refusal(t, err)
				require.Equal(t, sluice.ReasonPermanent, e.Reason, "%s: %v", name, e)
				assert.Equal(t, 1, e.Attempts, name)
			}
		}
		assert.Empty(t, g.Stats().Breakers)
	})
}

func TestAMistakeIsFoundBehindTheErrorOfTheConnectionThatItClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Breaker: sluice.BreakerConfig{Failures: 1}})
		transport := newTransport(t, g, sluicehttp.Config{Base: roundTripper(func(r *http.Request) (*http.Response, error) {
			_ = r.Write(io.Discard) // which tells the trace
			return nil, &net.OpError{Op: "read", Net: "tcp", Err: net.ErrClosed}
		})})
		for _, length := range []int64{2, 900} {
			req := request("PUT /", "order")
			req.ContentLength = length
			e := refusal(t, fetch(transport, req).err)
			assert.Equal(t, sluice.ReasonPermanent, e.Reason)
			assert.ErrorContains(t, e, "with Body length 5")
		}
		assert.Empty(t, g.Stats().Breakers)
	})
}

func TestARefusedRequestCostsNoQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sluice.Config{Limits: []sluice.Limit{{Quota: 5, Kind: sluice.Daily}}})
		transport := newTransport(t, g, sluicehttp.Config{Base: &http.Transport{}})
		require.Error(t, fetch(transport, request("GET http://127.0.0.1:1/", "", "Authorization: Bearer x\n")).err)
		assert.Zero(t, g.Stats().Limits[0].Used)
	})
}
