// Package fakemodel is a model API for tests and examples. It answers at Anthropic's
// /v1/messages, and at OpenAI's /v1/chat/completions and /v1/responses, and counts tokens
// by each one's rule. It shares no code with the limiter.
package fakemodel

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Config configures an [API].
type Config struct {
	// Requests and Tokens are buckets that refill in each Per. For Anthropic the tokens
	// are the output's, charged as it is generated. OpenAI charges the larger of the
	// input and max_tokens up front. Per defaults to a minute.
	Requests, Tokens int
	Per              time.Duration
	// Output gives the length of the next answer, under the API's lock.
	Output func() int
	// PerToken is the time to generate one.
	PerToken time.Duration
	// NoHeaders leaves out what is left of the buckets.
	NoHeaders bool
}

// Stats counts what has happened so far.
type Stats struct {
	Served, Throttled int
	// Charged is the tokens taken from the bucket.
	Charged int
}

// An API is an http.Handler that is safe for concurrent use.
type API struct {
	cfg Config

	mu               sync.Mutex
	requests, tokens bucket
	stats            Stats
}

// New returns an API whose buckets are full.
func New(cfg Config) *API {
	per, now := cmp.Or(cfg.Per, time.Minute), time.Now()
	return &API{
		cfg:      cfg,
		requests: bucket{size: float64(cfg.Requests), level: float64(cfg.Requests), per: per, at: now},
		tokens:   bucket{size: float64(cfg.Tokens), level: float64(cfg.Tokens), per: per, at: now},
	}
}

// Stats returns the counts so far.
func (a *API) Stats() Stats {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.stats
}

type bucket struct {
	size, level float64
	per         time.Duration
	at          time.Time
}

func (b *bucket) take(units int) {
	now := time.Now()
	b.level, b.at = min(b.size, b.level+b.size*float64(now.Sub(b.at))/float64(b.per))-float64(units), now
}

// until is the time until b holds that many units.
func (b *bucket) until(units float64) time.Duration {
	b.take(0)
	return time.Duration(math.Ceil(max(0, units-b.level) / b.size * float64(b.per)))
}

type request struct {
	MaxTokens           int `json:"max_tokens"`
	MaxCompletionTokens int `json:"max_completion_tokens"`
	MaxOutputTokens     int `json:"max_output_tokens"`
	Stream              bool
}

func (a *API) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var asked request
	body, _ := io.ReadAll(r.Body)
	d, known := dialects[r.URL.Path]
	if !known || json.Unmarshal(body, &asked) != nil {
		http.NotFound(w, r)
		return
	}
	input, most := len(body)/4, cmp.Or(asked.MaxTokens, asked.MaxCompletionTokens, asked.MaxOutputTokens)
	w.Header().Set("Content-Type", "application/json")
	output, wait := a.admit(w.Header(), d, input, most)
	if wait > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(wait.Seconds()))))
		w.Header().Set("Retry-After-Ms", strconv.FormatInt(wait.Milliseconds()+1, 10))
		w.WriteHeader(http.StatusTooManyRequests)
		fmt.Fprint(w, `{"type":"error","error":{"type":"rate_limit_error","code":"rate_limit_exceeded","message":"slow down"}}`)
		return
	}

	fill := strings.NewReplacer("$IN", strconv.Itoa(input), "$OUT", strconv.Itoa(output), "$TEXT", strings.Repeat("la ", output)).Replace
	send := func(events string) {
		if asked.Stream {
			fmt.Fprint(w, events)
			_ = http.NewResponseController(w).Flush() // the context tells of a client that has gone
		}
	}
	if asked.Stream {
		w.Header().Set("Content-Type", "text/event-stream")
	}
	send(fill(d.begin))
	const atOnce = 50
	for left := output; left > 0; left -= atOnce {
		n := min(left, atOnce)
		select {
		case <-time.After(time.Duration(n) * a.cfg.PerToken):
		case <-r.Context().Done():
			return
		}
		if !d.upFront {
			a.generate(n)
		}
		send(strings.ReplaceAll(d.delta, "$TEXT", strings.Repeat("la ", n)))
	}
	if send(fill(d.end)); !asked.Stream {
		fmt.Fprint(w, fill(d.whole))
	}
}

// admit returns the length of the answer, or else the time to come back.
func (a *API) admit(h http.Header, d dialect, input, most int) (output int, wait time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	var charge int
	if d.upFront {
		charge = max(input, most)
	}
	if wait = max(a.requests.until(1), a.tokens.until(float64(max(charge, 1)))); wait > 0 {
		a.stats.Throttled++
	} else {
		a.requests.take(1)
		a.tokens.take(charge)
		a.stats.Served, a.stats.Charged = a.stats.Served+1, a.stats.Charged+charge
		output = min(a.cfg.Output(), cmp.Or(most, math.MaxInt))
	}
	if !a.cfg.NoHeaders {
		d.describe(h, "requests", &a.requests)
		d.describe(h, d.tokens, &a.tokens)
	}
	return output, wait
}

func (a *API) generate(tokens int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.tokens.take(tokens)
	a.stats.Charged += tokens
}
