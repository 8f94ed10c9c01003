// Package status serves a page that shows what holds up the calls of a [sluice.Guard],
// who is behind it, and what to do about it.
//
// The page is read-only and self-contained: it runs no script and loads nothing
// else. It shows no payloads, cache keys or error texts, but it does name
// endpoints and accounts, so serve it where only operators can reach it.
package status

import (
	"bytes"
	"encoding/json"
	"net/http"
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/queue"
)

// A Queue is a [queue.Queue] of any payload type. A wrapper should have its Progress
// method too, or the page shows no backlog.
type Queue interface{ Stats() queue.Stats }

// Handler serves the state of g, and of the queues that run on it, at whatever
// path it is mounted on. It answers in HTML, or in JSON for ?format=json.
// It keeps no state, starts no goroutine and is safe for concurrent use.
func Handler(g *sluice.Guard, queues ...Queue) http.Handler {
	return &handler{stats: g.Stats, queues: slices.Clone(queues)}
}

type handler struct {
	stats  func() sluice.Stats
	queues []Queue
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "the status page is read-only", http.StatusMethodNotAllowed)
		return
	}

	var body bytes.Buffer
	var contentType string
	var err error
	switch query := r.URL.Query(); query.Get("format") {
	case "", "html":
		contentType, err = "text/html; charset=utf-8", pageTemplate().Execute(&body, page{h.report(), query.Has("paused")})
	case "json":
		contentType, err = "application/json", json.NewEncoder(&body).Encode(h.report())
	default:
		http.Error(w, "format must be html or json", http.StatusBadRequest)
		return
	}
	if err != nil {
		http.Error(w, "rendering the status: "+err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	_, _ = body.WriteTo(w) // a reader who has left needs no answer
}

func (h *handler) report() report {
	r := newReport(h.stats(), time.Now())
	for _, q := range h.queues {
		r.Queues = append(r.Queues, newQueueReport(q))
	}
	r.diagnose()
	return r
}
