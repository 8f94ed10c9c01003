// Package fakemodel makes a sluicetest.Provider into a model API, for tests and examples. It answers
// at Anthropic's /v1/messages, and at OpenAI's /v1/chat/completions and /v1/responses.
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

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicehttp"
	"github.com/sluice/sluice/sluicetest"
)

// Config configures a model API.
type Config struct {
	// Dialect is Anthropic, which charges for output as it is generated, or OpenAI, which charges
	// the larger of the input and max_tokens up front. Either charge counts as OutputTokens in Stats.
	Dialect sluicetest.Dialect
	// Requests and Tokens are buckets that refill in each Per. Per defaults to a minute.
	Requests, Tokens int
	Per              time.Duration
	// Output gives the length of the next answer. One goroutine at a time calls it.
	Output func() int
	// PerToken is the time to generate one.
	PerToken time.Duration
	// NoHeaders leaves what is left of the buckets out of the answers.
	NoHeaders bool
}

type model struct {
	Config
	mu sync.Mutex // for Output
}

// New returns an API whose buckets are full.
func New(cfg Config) *sluicetest.Provider {
	m, unit := &model{Config: cfg}, sluice.OutputTokens
	if m.upFront() {
		unit = sluice.Tokens
	}
	bucket := func(size int, unit sluice.Unit) sluice.Limit {
		return sluice.Limit{Name: unit.String(), Quota: size, Burst: size, Per: cmp.Or(cfg.Per, time.Minute), Kind: sluice.Bucket, Unit: unit}
	}
	return sluicetest.NewProvider(sluicetest.ProviderConfig{
		Dialect: cfg.Dialect, Call: m.price, Handler: m,
		Limits: []sluice.Limit{bucket(cfg.Requests, sluice.Requests), bucket(cfg.Tokens, unit)},
	})
}

func (m *model) upFront() bool { return m.Dialect == sluicetest.OpenAI }

type prompt struct {
	MaxTokens           int `json:"max_tokens"`
	MaxCompletionTokens int `json:"max_completion_tokens"`
	MaxOutputTokens     int `json:"max_output_tokens"`
	Stream              bool

	input, most int
}

func parse(body []byte) (p prompt, ok bool) {
	ok = json.Unmarshal(body, &p) == nil
	p.input, p.most = len(body)/4, cmp.Or(p.MaxTokens, p.MaxCompletionTokens, p.MaxOutputTokens)
	return p, ok
}

// price ignores the profile's estimate, which is what the tests check. Without room for its first token, no answer begins.
func (m *model) price(r *sluicehttp.Request, _ sluice.Call) sluice.Call {
	tokens := 1
	if m.upFront() {
		body, _ := r.Peek()
		p, _ := parse(body)
		tokens = max(p.input, p.most)
	}
	return sluice.Call{Units: sluice.Units{OutputTokens: tokens}}
}

func (m *model) length(most int) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return min(m.Output(), cmp.Or(most, math.MaxInt))
}

func (m *model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	form, known := forms[r.URL.Path]
	asked, ok := parse(body)
	if !known || !ok {
		http.NotFound(w, r)
		return
	}
	if m.NoHeaders {
		clear(w.Header())
	}
	w.Header().Set("Content-Type", "application/json")
	if asked.Stream {
		w.Header().Set("Content-Type", "text/event-stream")
	}

	output := m.length(asked.most)
	fill := strings.NewReplacer("$IN", strconv.Itoa(asked.input), "$OUT", strconv.Itoa(output), "$TEXT", strings.Repeat("la ", output)).Replace
	send := func(events string) {
		if asked.Stream {
			fmt.Fprint(w, events)
			_ = http.NewResponseController(w).Flush() // the context tells of a client that has gone
		}
	}
	send(fill(form.begin))
	const atOnce = 50
	for left, paid := output, 1; left > 0; left, paid = left-atOnce, 0 {
		n := min(left, atOnce)
		select {
		case <-time.After(time.Duration(n) * m.PerToken):
		case <-r.Context().Done():
			return
		}
		if !m.upFront() {
			sluicetest.Charge(r.Context(), sluice.Units{OutputTokens: n - paid})
		}
		send(strings.ReplaceAll(form.delta, "$TEXT", strings.Repeat("la ", n)))
	}
	if send(fill(form.end)); !asked.Stream {
		fmt.Fprint(w, fill(form.whole))
	}
}
