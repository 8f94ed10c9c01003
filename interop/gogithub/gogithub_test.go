package gogithub

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-github/v93/github"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicehttp"
)

func guarded(t *testing.T, cache sluicehttp.CacheConfig) http.RoundTripper {
	guard, err := sluice.New(sluice.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { guard.Close() })
	transport, err := sluicehttp.NewTransport(guard, sluicehttp.Config{Provider: sluicehttp.GitHub(), Cache: cache})
	require.NoError(t, err)
	return transport
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	t.Parallel()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL + "/"
}

func connect(t *testing.T, transport http.RoundTripper, url, token string, more ...github.ClientOptionsFunc) *github.Client {
	client, err := github.NewClient(append(more, github.WithTransport(transport), github.WithAuthToken(token), github.WithURLs(&url, &url))...)
	require.NoError(t, err)
	return client
}

func setBudget(w http.ResponseWriter, remaining int, reset time.Time) {
	w.Header().Set("X-RateLimit-Limit", "5")
	w.Header().Set("X-RateLimit-Remaining", strconv.Itoa(remaining))
	w.Header().Set("X-RateLimit-Reset", strconv.FormatInt(reset.Unix(), 10))
	w.Header().Set("X-RateLimit-Resource", "core")
}

func TestASpentBudgetIsWaitedOut(t *testing.T) {
	var resets sync.Map // of each token, from its first request, which is so throttled however late it comes
	var throttles atomic.Int32
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		now := time.Now()
		stored, _ := resets.LoadOrStore(r.Header.Get("Authorization"), now.Add(3*time.Second).Truncate(time.Second))
		if reset := stored.(time.Time); now.Before(reset) {
			throttles.Add(1)
			setBudget(w, 0, reset)
			http.Error(w, `{"message":"API rate limit exceeded"}`, http.StatusForbidden)
			return
		}
		fmt.Fprint(w, `{"name":"sluice"}`)
	})

	_, _, err := connect(t, http.DefaultTransport, url, "unguarded").Repositories.Get(t.Context(), "o", "r")
	require.ErrorAs(t, err, new(*github.RateLimitError), "without the transport")

	repo, _, err := connect(t, guarded(t, sluicehttp.CacheConfig{}), url, "token").Repositories.Get(t.Context(), "o", "r")
	require.NoError(t, err)
	assert.Equal(t, "sluice", repo.GetName())
	assert.EqualValues(t, 2, throttles.Load(), "one for each client, and no early retry")
}

func TestASecondaryLimitOnAWriteIsRetried(t *testing.T) {
	bodies := make(chan string, 4)
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if bodies <- string(body); len(bodies) == 1 {
			w.Header().Set("Retry-After", "1")
			http.Error(w, `{"message":"You have exceeded a secondary rate limit."}`, http.StatusForbidden)
			return
		}
		w.WriteHeader(http.StatusCreated)
		_, _ = w.Write(body)
	})
	start := time.Now()
	repo, _, err := connect(t, guarded(t, sluicehttp.CacheConfig{}), url, "token").Repositories.Create(t.Context(), "", github.CreateRepositoryRequest{Name: "sluice"})
	require.NoError(t, err)
	assert.Equal(t, "sluice", repo.GetName())
	assert.GreaterOrEqual(t, time.Since(start), time.Second)
	require.Len(t, bodies, 2)
	assert.Equal(t, <-bodies, <-bodies)
}

// go-github refuses a call itself once a reply says that the budget is spent.
// Without that check, the transport waits for the reset instead.
func TestPagingThroughSeveralBudgets(t *testing.T) {
	var mu sync.Mutex
	var reset time.Time
	left, throttles := 0, 0
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		if now := time.Now(); !now.Before(reset) {
			left, reset = 5, now.Add(2*time.Second).Truncate(time.Second)
		}
		left--
		setBudget(w, max(left, 0), reset)
		if left < 0 {
			throttles++
			http.Error(w, "{}", http.StatusForbidden)
			return
		}
		page, _ := strconv.Atoi(r.FormValue("page"))
		if page < 12 {
			w.Header().Set("Link", fmt.Sprintf(`<http://%s/?page=%d>; rel="next"`, r.Host, page+1))
		}
		fmt.Fprint(w, `[{"name":"v1"}]`)
	})
	client := connect(t, guarded(t, sluicehttp.CacheConfig{}), url, "token", github.WithDisableRateLimitCheck())
	tags := 0
	for _, err := range client.Repositories.ListTagsIter(t.Context(), "o", "r", &github.ListOptions{Page: 1}) {
		require.NoError(t, err)
		tags++
	}
	assert.Equal(t, 12, tags)
	mu.Lock()
	defer mu.Unlock()
	assert.Zero(t, throttles)
}

func TestTheClientKeepsItsOwnErrors(t *testing.T) {
	var visits atomic.Int32
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if visits.Add(1); r.URL.Path == "/repos/o/spent" {
			setBudget(w, 0, time.Now().Add(time.Hour))
		}
		http.Error(w, `{"message":"no"}`, http.StatusForbidden)
	})
	client := connect(t, guarded(t, sluicehttp.CacheConfig{}), url, "token")

	var denied *github.ErrorResponse
	_, _, err := client.Repositories.Get(t.Context(), "o", "private")
	require.ErrorAs(t, err, &denied)
	assert.Equal(t, "no", denied.Message)

	_, _, err = client.Repositories.Get(t.Context(), "o", "spent")
	assert.ErrorAs(t, err, new(*github.RateLimitError))
	assert.EqualValues(t, 2, visits.Load())
}

func TestTokensDoNotShareCachedReplies(t *testing.T) {
	var visits atomic.Int32
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		visits.Add(1)
		fmt.Fprintf(w, `{"login":%q}`, r.Header.Get("Authorization"))
	})
	transport := guarded(t, sluicehttp.CacheConfig{Route: func(*sluicehttp.Request) sluicehttp.Policy {
		return sluicehttp.Policy{TTL: time.Minute}
	}})
	for _, token := range []string{"alice", "bob", "alice", "bob"} {
		user, _, err := connect(t, transport, url, token).Users.Get(t.Context(), "")
		require.NoError(t, err)
		assert.Equal(t, "Bearer "+token, user.GetLogin())
	}
	assert.EqualValues(t, 2, visits.Load())
}
