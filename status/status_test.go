package status

import (
	"context"
	"encoding/json"
	"errors"
	"html"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/queue"
)

const (
	markup = `<script>document.title="ran"</script>`
	secret = "hunter2"
)

var quietLogger = slog.New(slog.DiscardHandler)

type fixedQueue queue.Stats

func (q fixedQueue) Stats() queue.Stats { return queue.Stats(q) }

func get(h http.Handler, target string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
	return w
}

func fail(t *testing.T, g *sluice.Guard, call sluice.Call, cause error) {
	_, err := sluice.Do(t.Context(), g, call, func(context.Context) (int, error) { return 0, cause })
	require.ErrorIs(t, err, cause)
}

// troubled fills every section of the page, with one name for everything and a
// secret in every key, value and error.
func troubled(t *testing.T, name string) http.Handler {
	g, err := sluice.New(sluice.Config{
		Name:    name,
		Limits:  []sluice.Limit{{Name: name, Quota: 1000, Per: time.Second, By: sluice.ByAccount, Endpoints: []string{name}}},
		Keys:    []sluice.Key{{Name: name, Limits: []sluice.Limit{{Name: "month", Quota: 1000, Kind: sluice.Monthly}}}},
		Retry:   sluice.RetryConfig{Attempts: 1},
		Breaker: sluice.BreakerConfig{Failures: 2, Cooldown: time.Hour},
	})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, g.Close()) })
	cache, err := sluice.NewCache(g, sluice.CacheConfig[string, string]{
		Name: name, TTL: time.Hour, Load: func(context.Context, string) (string, error) { return secret, nil },
	})
	require.NoError(t, err)
	_, err = cache.Get(t.Context(), secret)
	require.NoError(t, err)

	fail(t, g, sluice.Call{Endpoint: "orders", Account: name}, sluice.Throttled(errors.New(secret), time.Hour))
	for range 2 {
		fail(t, g, sluice.Call{Endpoint: name, Account: "bad\xffbytes"}, errors.New(secret))
	}
	return Handler(g, fixedQueue{Name: name, Ready: 3, Dead: 1, DeadByCause: []queue.CauseCount{{Cause: queue.CauseOutOfAttempts, Count: 1}}})
}

func TestNamesStayTextAndSecretsStayOut(t *testing.T) {
	h := troubled(t, markup)
	w := get(h, "/")
	require.Equal(t, http.StatusOK, w.Code, w.Body.String())
	require.Contains(t, w.Header().Get("Content-Security-Policy"), "default-src 'none'")
	body := w.Body.String()
	for _, want := range []string{
		"Limits", "Busiest endpoints", "Busiest accounts", "Breakers", "Calls refused", "Held back", "App keys", "Caches",
		"out of attempts: 1", `<td class="name">` + html.EscapeString(markup),
	} {
		require.Contains(t, body, want)
	}
	for _, body := range []string{body, get(h, "/?format=json").Body.String()} {
		for _, unwanted := range []string{"<script", secret, "ZgotmplZ", "NaN"} {
			require.NotContains(t, body, unwanted)
		}
	}
}

func TestJSON(t *testing.T) {
	w := get(troubled(t, markup), "/?format=json")
	require.Equal(t, "application/json", w.Header().Get("Content-Type"))
	var got struct {
		Version, Throttles int
		Name               string
		Pauses             []struct {
			Account string
			Left    float64 `json:"left_seconds"`
		}
	}
	require.NoError(t, json.NewDecoder(w.Body).Decode(&got))
	require.Equal(t, 1, got.Version)
	require.Equal(t, 1, got.Throttles)
	require.Equal(t, markup, got.Name)
	require.Equal(t, markup, got.Pauses[0].Account)
	require.InDelta(t, 3600, got.Pauses[0].Left, 60)
}

func TestRequests(t *testing.T) {
	g, err := sluice.New(sluice.Config{})
	require.NoError(t, err)
	h := Handler(g)
	require.Contains(t, get(h, "/").Body.String(), "No limit binds")
	require.Contains(t, get(h, "/").Body.String(), "http-equiv")
	require.NotContains(t, get(h, "/?paused").Body.String(), "http-equiv")
	require.Equal(t, http.StatusBadRequest, get(h, "/?format=xml").Code)

	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", nil))
	require.Equal(t, http.StatusMethodNotAllowed, w.Code)

	require.NoError(t, g.Close())
	require.Equal(t, http.StatusOK, get(h, "/").Code)
}
