package sluicehttp_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicehttp"
)

const eventType = "Content-Type: text/event-stream"

func slots(n int) sluice.Config {
	return sluice.Config{Limits: []sluice.Limit{{Name: "streams", Quota: n, Kind: sluice.Concurrent}}, MaxWait: time.Hour}
}

// fiveSeconds is a stream of five events.
func fiveSeconds(visit) reply {
	return reply{status: http.StatusOK, header: header(eventType), stream: drip(time.Second, "1", "2", "3", "4", "5")}
}

func openSlots(g *sluice.Guard) int { return g.Stats().Limits[0].Open }

func TestTenStreamsShareTwoSlots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r *rig
		r = newRig(t, slots(2), sluicehttp.Config{}, func(v visit) reply {
			assert.Equal(t, time.Duration((v.n-1)/2)*5*time.Second, v.at.Sub(r.seen()[0].at), "stream %d", v.n)
			return fiveSeconds(v)
		})
		var callers sync.WaitGroup
		for range 10 {
			callers.Go(func() { assert.Equal(t, "12345", r.get("/").body) })
		}
		passTime(time.Second)
		assert.Equal(t, []int{2, 0}, []int{openSlots(r.guard), r.guard.Stats().InFlight})
		callers.Wait()
		assert.Len(t, r.seen(), 10)
		assert.Zero(t, openSlots(r.guard))
	})
}

func passTime(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestNoSlotIsLost(t *testing.T) {
	open := func(ctx context.Context, r *rig) io.ReadCloser {
		resp, err := r.transport.RoundTrip(request("GET /", "").WithContext(ctx))
		require.NoError(r.t, err)
		require.Equal(r.t, 1, openSlots(r.guard))
		return resp.Body
	}
	panics := func(r *rig) { assert.Panics(r.t, func() { r.get("/") }) }
	cached := sluicehttp.CacheConfig{Route: func(*sluicehttp.Request) sluicehttp.Policy { return sluicehttp.Policy{TTL: time.Hour} }}
	cancels := func(r *rig) {
		ctx, cancel := context.WithCancel(context.Background())
		body := open(ctx, r)
		cancel()
		synctest.Wait()
		_, err := body.Read(make([]byte, 1))
		assert.ErrorIs(r.t, err, context.Canceled)
	}
	drops := func(r *rig) {
		open(r.t.Context(), r)
		runtime.GC()
		passTime(time.Second)
	}
	for name, c := range map[string]struct {
		config sluicehttp.Config
		first  reply
		act    func(*rig)
	}{
		"closed unread":       {act: func(r *rig) { open(context.Background(), r).Close() }},
		"cancelled":           {act: cancels},
		"cancelled, cached":   {act: cancels, config: sluicehttp.Config{Cache: cached}},
		"dropped":             {act: drops},
		"dropped, cached":     {act: drops, config: sluicehttp.Config{Cache: cached}},
		"retried":             {first: says(http.StatusTooManyRequests, "wait"), act: func(r *rig) { r.get("/") }},
		"retried, a stream":   {first: says(http.StatusBadGateway, "down", eventType), act: func(r *rig) { r.get("/") }},
		"no answer":           {first: reply{err: io.ErrUnexpectedEOF}, act: func(r *rig) { r.get("/") }},
		"a panic in Classify": {act: panics, config: sluicehttp.Config{Provider: sluicehttp.Provider{Classify: func(*sluicehttp.Reply) (sluice.Verdict, bool) { panic("no") }}}},
		"a panic in Usage":    {act: panics, config: sluicehttp.Config{Provider: sluicehttp.Provider{Usage: func(*sluicehttp.Reply, *sluicehttp.UsageReport) { panic("no") }}}},
		"a panic in what it found": {act: panics, first: says(http.StatusOK, `{"n":1}`), config: sluicehttp.Config{Provider: sluicehttp.Provider{Usage: func(_ *sluicehttp.Reply, u *sluicehttp.UsageReport) {
			sluicehttp.Watch(u, func(struct{}) { panic("no") }, "n")
		}}}},
		"kept unread": {act: func(r *rig) {
			body := open(context.Background(), r)
			passTime(4 * time.Minute)
			_, _ = body.Read(make([]byte, 1))
			passTime(4 * time.Minute)
			require.Equal(r.t, 1, openSlots(r.guard))
			passTime(2 * time.Minute)
			_, err := body.Read(make([]byte, 1))
			assert.ErrorContains(r.t, err, "not read for 5 minutes")
		}},
	} {
		inBubble(t, name, func(t *testing.T) {
			var r *rig
			r = newRig(t, slots(1), c.config, func(v visit) reply {
				assert.Zero(t, r.open.Load(), "bodies open as another request arrives")
				if v.n == 1 && (c.first.status != 0 || c.first.err != nil) {
					return c.first
				}
				return fiveSeconds(v)
			})
			c.act(r)
			assert.Zero(t, openSlots(r.guard))
		})
	}
}

func TestAReaderWhoWaitsForASilentStreamKeepsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, slots(1), sluicehttp.Config{}, func(visit) reply {
			return reply{status: http.StatusOK, header: header(eventType), stream: drip(time.Hour, "at last")}
		})
		assert.Equal(t, "at last", r.get("/").body)
	})
}

func TestADroppedBodyOnARealConnectionIsClosed(t *testing.T) {
	for _, h2 := range []bool{false, true} {
		var hungUp atomic.Bool
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if _ = http.NewResponseController(w).Flush(); r.URL.Path == "/trailer" {
				w.Header().Set(http.TrailerPrefix+"Sum", "42")
				return
			}
			<-r.Context().Done()
			hungUp.Store(true)
		}))
		server.EnableHTTP2 = h2
		server.StartTLS()
		defer server.Close()
		g := newGuard(t, slots(1))
		client := &http.Client{Transport: newTransport(t, g, sluicehttp.Config{Base: server.Client().Transport})}
		_, err := client.Get(server.URL) //nolint:bodyclose // that is the test
		require.NoError(t, err)
		require.Eventually(t, func() bool { runtime.GC(); return hungUp.Load() && openSlots(g) == 0 }, 30*time.Second, 100*time.Millisecond)

		resp, err := client.Get(server.URL + "/trailer")
		require.NoError(t, err)
		_, _ = io.ReadAll(resp.Body)
		assert.Equal(t, "42", resp.Trailer.Get("Sum"))
		resp.Body.Close()
	}
}

type baseFunc func(*http.Request) (*http.Response, error)

func (f baseFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestASwitchedConnectionHoldsItsSlotAndCanBeWritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours, theirs := net.Pipe()
		g := newGuard(t, slots(1))
		resp, err := newTransport(t, g, sluicehttp.Config{Base: baseFunc(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusSwitchingProtocols, Body: ours}, nil
		})}).RoundTrip(request("GET /", ""))
		require.NoError(t, err)
		conn := resp.Body.(io.WriteCloser)
		defer resp.Body.Close()
		go func() {
			defer conn.Close()
			for range 4 {
				time.Sleep(3 * time.Minute)
				assert.Equal(t, 1, openSlots(g))
				_, _ = io.WriteString(conn, "hi")
			}
		}()
		heard, _ := io.ReadAll(theirs)
		synctest.Wait()
		assert.Equal(t, strings.Repeat("hi", 4), string(heard))
		assert.Zero(t, openSlots(g))
	})
}
