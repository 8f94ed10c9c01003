package sluicehttp_test

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicehttp"
)

// everyUnit has a limit for each field of Units, which makes no call wait.
var everyUnit = sluice.Config{Retry: sluice.RetryConfig{Attempts: 1}, Limits: []sluice.Limit{
	{Quota: 1e9, Kind: sluice.Daily, Unit: sluice.InputTokens},
	{Quota: 1e9, Kind: sluice.Daily, Unit: sluice.OutputTokens},
	{Quota: 1e9, Kind: sluice.Daily, Unit: sluice.Points},
}}

func used(g *sluice.Guard) sluice.Units {
	l := g.Stats().Limits
	return sluice.Units{InputTokens: l[0].Used, OutputTokens: l[1].Used, Points: l[2].Used}
}

func tokens(input, output int) sluice.Units {
	return sluice.Units{InputTokens: input, OutputTokens: output}
}

// prompt is 400 bytes long, so 100 tokens.
var prompt = fmt.Sprintf(`%-399s}`, `{"model":"m","max_tokens":4096,"messages":[]`)

func events(data ...string) reply {
	return says(http.StatusOK, "data: "+strings.Join(data, "\n\ndata: ")+"\n\n", eventType)
}

func zipped(r reply) reply {
	var packed bytes.Buffer
	z := gzip.NewWriter(&packed)
	_, _ = io.WriteString(z, r.body)
	z.Close()
	r.body = packed.String()
	r.header.Set("Content-Encoding", "gzip")
	return r
}

const (
	messageStart = `{"type":"message_start","message":{"usage":{"input_tokens":20,"cache_creation_input_tokens":5,"cache_read_input_tokens":900,"output_tokens":1}}}`
	messageEnd   = `{"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":300}}`
	overloaded   = `{"type":"error","error":{"type":"overloaded_error"}}`
)

func TestWhatEachReplyIsCharged(t *testing.T) {
	ok := func(body string) reply { return says(http.StatusOK, body, jsonType) }
	points := func(n int) sluice.Units { return sluice.Units{Points: n} }
	large := `"data":"` + strings.Repeat("x", 200_000) + `",`
	type row struct {
		line, body string // if not the usual
		reply      reply
		want       sluice.Units
	}
	for provider, c := range map[string]struct {
		profile    func() sluicehttp.Provider
		line, body string
		rows       map[string]row
	}{
		"Anthropic": {sluicehttp.Anthropic, "POST /v1/messages", prompt, map[string]row{
			"whole":             {reply: ok(`{` + large + `"usage":{"input_tokens":20,"cache_creation_input_tokens":5,"cache_read_input_tokens":900,"output_tokens":300}}`), want: tokens(25, 300)},
			"streamed":          {reply: events(messageStart, `{"delta":{"text":"\"usage\":{}"}}`, messageEnd), want: tokens(25, 300)},
			"gzip":              {reply: zipped(events(messageStart, messageEnd)), want: tokens(25, 300)},
			"input grew":        {reply: events(messageStart, `{"usage":{"input_tokens":700,"output_tokens":5000}}`), want: tokens(705, 5000)},
			"stream cut off":    {reply: events(messageStart, `{"delta":{"stop_reason":null},"usage":{"output_tokens":9}}`, messageEnd[:70]), want: tokens(25, 4096)},
			"an error event":    {reply: events(messageStart, overloaded), want: tokens(25, 4096)},
			"cut off":           {reply: ok(`{"usage":{"input_tokens":20,"output_tokens":3`), want: tokens(100, 4096)},
			"missing":           {reply: ok(`{"usage":{}}`), want: tokens(100, 4096)},
			"negative":          {reply: ok(`{"usage":{"input_tokens":20,"output_tokens":-1}}`), want: tokens(100, 4096)},
			"absurd":            {reply: ok(`{"usage":{"input_tokens":2000000000,"output_tokens":1}}`), want: tokens(100, 4096)},
			"no number":         {reply: ok(`{"usage":{"input_tokens":1e300,"output_tokens":"1"}}`), want: tokens(100, 4096)},
			"other compression": {reply: says(http.StatusOK, `{"usage":{"input_tokens":1}}`, "Content-Encoding: br"), want: tokens(100, 4096)},
			"throttled":         {reply: says(http.StatusTooManyRequests, "")},
			"invalid":           {reply: says(http.StatusBadRequest, "")},
			"no such model":     {reply: says(http.StatusNotFound, "")},
			"overloaded":        {reply: says(529, "")},
			"unknown outcome":   {reply: says(http.StatusInternalServerError, ""), want: tokens(100, 4096)},
			"no answer":         {reply: reply{err: io.ErrUnexpectedEOF}, want: tokens(100, 4096)},
			"counting tokens":   {line: "POST /v1/messages/count_tokens", reply: ok(`{"input_tokens":20}`)},
			"an image":          {body: `{"messages":[{"source":{"data":"` + strings.Repeat("QUJD", 500_000) + `"}}],"max_tokens":9}`, reply: ok(`{}`), want: tokens(1613, 9)},
		}},
		"OpenAI": {sluicehttp.OpenAI, "POST /v1/chat/completions", prompt, map[string]row{
			"no refund":     {reply: ok(`{"usage":{"prompt_tokens":90,"completion_tokens":300}}`), want: tokens(90, 4006)},
			"a top-up":      {reply: events(`{"usage":null}`, `{"usage":{"prompt_tokens":900,"completion_tokens":4000}}`, "[DONE]"), want: tokens(900, 4000)},
			"Responses":     {body: `{"input":"Sing."}`, reply: events(`{"response":{` + large + `"error":null,"usage":{"input_tokens":9,"output_tokens":70}}}`), want: tokens(9, 70)},
			"three choices": {body: `{"model":"m","n":3,"max_completion_tokens":100}`, reply: ok(`{}`), want: tokens(12, 288)},
			"embeddings":    {body: `{"model":"m","input":"a"}`, reply: ok(`{"usage":{"prompt_tokens":50}}`), want: tokens(50, 0)},
			"fetched again": {line: "GET /v1/responses/resp_1", reply: ok(`{"usage":{"input_tokens":9,"output_tokens":70}}`)},
		}},
		"Shopify": {sluicehttp.Shopify, shopifyQuery, `{"query":"{shop{id}}"}`, map[string]row{
			"after large data": {reply: ok(`{` + large + shopifyCost(750, 150, 1000) + `}`), want: points(150)},
			"with errors":      {reply: ok(`{"errors":[{"message":"no access"}],` + shopifyCost(750, 150, 1000) + `}`), want: points(150)},
			"throttled":        {reply: ok(`{"errors":[{"extensions":{"code":"THROTTLED"}}],` + shopifyCost(750, "null", 10) + `}`)},
			"missing":          {reply: ok(`{"data":{}}`), want: points(1000)},
			"negative":         {reply: ok(`{` + shopifyCost(750, -1, 1000) + `}`), want: points(1000)},
			"absurd":           {reply: ok(`{` + shopifyCost(750, 1e9, 1000) + `}`), want: points(1000)},
			"REST":             {line: "GET /admin/api/2026-10/shop.json", reply: fine},
		}},
		"GitHub": {sluicehttp.GitHub, "POST /graphql", `{"query":"{search(query:\"mutation tests\"){id}}"}`, map[string]row{
			"a query":     {reply: fine, want: points(1)},
			"a mutation":  {body: `{"query":"fragment F on Issue {id} mutation {addStar{...F}}"}`, reply: fine, want: points(5)},
			"a read":      {line: "GET /user", reply: fine, want: points(1)},
			"a bad write": {line: "PUT /user/starred/a/b", reply: says(http.StatusUnprocessableEntity, ""), want: points(5)},
			"throttled":   {reply: says(http.StatusForbidden, "", "Retry-After: 60")},
		}},
	} {
		for name, row := range c.rows {
			inBubble(t, provider+"/"+name, func(t *testing.T) {
				r := newRig(t, everyUnit, sluicehttp.Config{Provider: c.profile()}, inTurn(row.reply))
				got := r.try(request(cmp.Or(row.line, c.line), cmp.Or(row.body, c.body), jsonType))
				assert.True(t, row.reply.body == got.body, "the body was changed")
				assert.Equal(t, row.want, used(r.guard))
				for _, l := range r.guard.Stats().Limits {
					assert.Equal(t, []int{0, l.Used}, []int{l.Open, int(l.Spent)})
				}
			})
		}
	}
}

// estimating returns a function that sends a request, and returns what it was charged on leaving.
func estimating(t *testing.T, p sluicehttp.Provider, answer *string) (estimateOf func(line, body string) sluice.Units) {
	var r *rig
	var open sluice.Units
	r = newRig(t, everyUnit, sluicehttp.Config{Provider: p}, func(visit) reply {
		l := r.guard.Stats().Limits
		open = sluice.Units{InputTokens: l[0].Open, OutputTokens: l[1].Open, Points: l[2].Open}
		return says(http.StatusOK, *answer)
	})
	return func(line, body string) sluice.Units { r.send(line, body, jsonType); return open }
}

func TestShopifyRemembersWhatEachQueryRequested(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		answer := `{` + shopifyCost(52, 7, 2000) + `}`
		estimateOf := estimating(t, sluicehttp.Shopify(), &answer)
		page := func(first int, after string) int {
			return estimateOf(shopifyQuery, fmt.Sprintf(`{"query":"query($first:Int,$after:String){x}","variables":{"first":%d,"after":%q}}`, first, after)).Points
		}
		assert.Equal(t, []int{1000, 52, 1000}, []int{page(50, "a"), page(50, "b"), page(250, "b")})
		for first := range 4096 {
			page(1000+first, "")
		}
		assert.Equal(t, 1000, page(50, "a"), "the memory is bounded")
	})
}

func TestAnthropicsEstimateFollowsItsAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		answer := `{"usage":{"output_tokens":400}}`
		estimateOf := estimating(t, sluicehttp.Anthropic(), &answer)
		output := func(body string) int { return estimateOf("POST /v1/messages", body).OutputTokens }
		for range 16 {
			require.Equal(t, 4096, output(prompt))
		}
		assert.Equal(t, 8000, output(`{"model":"m","max_tokens":8000}`), "another sort of prompt")
		answer = `{"usage":{"output_tokens":4000}}`
		assert.Equal(t, []int{500, 4096}, []int{output(prompt), output(prompt)})
	})
}

func TestBudgetsOfTokensAndPointsAreFollowed(t *testing.T) {
	in := func(d time.Duration) string {
		return time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC).Add(d).Format(time.RFC3339)
	}
	for name, c := range map[string]struct {
		profile    sluicehttp.Provider
		line, body string
		reply      reply
		wait       time.Duration
	}{
		"OpenAI": {sluicehttp.OpenAI(), "POST /v1/chat/completions", prompt, says(http.StatusOK, "",
			"X-Ratelimit-Limit-Tokens: 6096", "X-Ratelimit-Remaining-Tokens: 96", "X-Ratelimit-Reset-Tokens: 1m0s"), 40 * time.Second},
		"Anthropic": {sluicehttp.Anthropic(), "POST /v1/messages", prompt, says(http.StatusOK, "", "Anthropic-Ratelimit-Input-Tokens-Limit: 1000",
			"Anthropic-Ratelimit-Input-Tokens-Remaining: 0", "Anthropic-Ratelimit-Input-Tokens-Reset: "+in(50*time.Second)), 5 * time.Second},
		"Shopify": {sluicehttp.Shopify(), shopifyQuery, `{"query":"{x}"}`, says(http.StatusOK, `{`+shopifyCost(750, 150, 50)+`}`), 7 * time.Second},
	} {
		inBubble(t, name, func(t *testing.T) {
			r := newRig(t, sluice.Config{}, sluicehttp.Config{Provider: c.profile}, inTurn(c.reply))
			r.send(c.line, c.body, jsonType)
			r.send(c.line, c.body, jsonType)
			assert.Equal(t, c.wait, r.seen()[1].at.Sub(r.seen()[0].at))
		})
	}
}

func TestOnlyALimitInItsUnitHasABudgetReserveEstimates(t *testing.T) {
	for rounds, config := range map[int]sluice.Config{1: {}, 5: everyUnit} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, config, sluicehttp.Config{Provider: sluicehttp.Shopify()}, func(visit) reply {
				time.Sleep(time.Second)
				return says(http.StatusOK, `{`+shopifyCost(1, 1, 2000)+`}`)
			})
			r.send(shopifyQuery, `{"query":"{first}"}`, jsonType)
			began := time.Now()
			var callers sync.WaitGroup
			for i := range 10 {
				callers.Go(func() { r.send(shopifyQuery, fmt.Sprintf(`{"query":"{q%d}"}`, i), jsonType) })
			}
			callers.Wait()
			assert.Equal(t, time.Duration(rounds)*time.Second, time.Since(began))
		})
	}
}

func TestAnErrorEventCountsAsThatError(t *testing.T) {
	for event, want := range map[string]sluice.Reason{
		`{"type":"error","code":null,"message":"bad"}`: sluice.ReasonPermanent,
		overloaded: sluice.ReasonThrottled,
		`{"error":{"type":"server_error","code":null}}`:                                  sluice.ReasonFailed,
		`{"type":"error","code":"insufficient_quota"}`:                                   sluice.ReasonExhausted,
		`{"type":"response.failed","response":{"error":{"code":"rate_limit_exceeded"}}}`: sluice.ReasonThrottled,
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, sluice.Config{}, sluicehttp.Config{Provider: sluicehttp.OpenAI()}, inTurn(events(`{"error":null}`, `{"code":"print(1)"}`, messageStart, event, event)))
			assert.Contains(t, r.send("POST /v1/responses", prompt, jsonType).body, event)
			s := r.guard.Stats()
			assert.Equal(t, []sluice.ErrorCount{{Reason: want, Count: 1}}, s.Errors)
			assert.Equal(t, want == sluice.ReasonThrottled || want == sluice.ReasonExhausted, len(s.Pauses) == 1, event)
			assert.Len(t, r.seen(), 1)
		})
	}
}

func TestStreamsThatKeepBreakingOpenTheBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broken, whole := events(messageStart, `{"error":{"type":"api_error"}}`), events(messageStart, messageEnd)
		r := newRig(t, sluice.Config{Breaker: sluice.BreakerConfig{Failures: 3}}, sluicehttp.Config{Provider: sluicehttp.Anthropic()}, inTurn(broken, broken, whole, broken))
		for range 6 {
			r.send("POST /v1/messages", prompt, jsonType)
		}
		assert.ErrorIs(t, r.try(request("POST /v1/messages", prompt, jsonType)).err, sluice.ErrBreakerOpen)
	})
}

func TestACachedQueryIsChargedOnceWhateverItsEstimate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r *rig
		r = newRig(t, everyUnit, sluicehttp.Config{Provider: sluicehttp.Shopify(), Cache: sluicehttp.CacheConfig{
			Route: func(*sluicehttp.Request) sluicehttp.Policy {
				return sluicehttp.Policy{TTL: time.Hour, ReadByPOST: true}
			},
		}}, func(visit) reply {
			assert.Equal(t, 1000, used(r.guard).Points)
			return says(http.StatusOK, `{`+shopifyCost(750, 150, 1000)+`}`)
		})
		for range 3 {
			r.send(shopifyQuery, `{"query":"{x}"}`, jsonType)
		}
		assert.Equal(t, 150, used(r.guard).Points)
	})
}

func TestEachEventReachesTheCallerAsItArrives(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pieces := []string{"data: " + messageStart + "\n\n", "data: " + messageEnd[:30], messageEnd[30:] + "\n\n"}
		r := newRig(t, everyUnit, sluicehttp.Config{Provider: sluicehttp.Anthropic()}, func(visit) reply {
			return reply{status: http.StatusOK, header: header(eventType), stream: drip(time.Second, pieces...)}
		})
		began, buffer := time.Now(), make([]byte, 1000)
		resp, err := r.transport.RoundTrip(request("POST /v1/messages", prompt, jsonType))
		require.NoError(t, err)
		defer resp.Body.Close()
		for i, piece := range pieces {
			n, _ := resp.Body.Read(buffer)
			assert.Equal(t, piece, string(buffer[:n]))
			assert.Equal(t, time.Duration(i+1)*time.Second, time.Since(began))
		}
		assert.Equal(t, tokens(25, 300), used(r.guard), "before the body has ended")
	})
}

func TestUsageThatComesWithTheEndOfTheBodyIsRead(t *testing.T) {
	r := newRig(t, everyUnit, sluicehttp.Config{Provider: sluicehttp.Anthropic()}, func(visit) reply {
		return reply{status: http.StatusOK, header: header(), stream: io.NopCloser(iotest.DataErrReader(strings.NewReader(`{"usage":{"input_tokens":1,"output_tokens":2}}`)))}
	})
	for range 200 {
		r.send("POST /v1/messages", prompt, jsonType)
	}
	assert.Equal(t, tokens(200, 400), used(r.guard))
}

// repeated reads as its text over and over, and notes the most live heap that it meets.
type repeated struct {
	text     string
	read     int
	mostHeap uint64
}

func liveHeap() uint64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return m.HeapAlloc
}

func (r *repeated) Read(p []byte) (int, error) {
	n := copy(p, r.text[r.read%len(r.text):])
	if every := streamSize() / 8; (r.read+n)/every > r.read/every {
		r.mostHeap = max(r.mostHeap, liveHeap())
	}
	r.read += n
	return n, nil
}

func streamSize() int {
	if *allRows {
		return 1 << 30
	}
	return 4 << 20
}

func TestAHugeReplyTakesLittleMemory(t *testing.T) {
	const usage = `"usage":{"input_tokens":25,"output_tokens":300}}`
	for name, c := range map[string]struct{ kind, head, text, tail string }{
		"many events": {eventType, "", `data: {"type":"content_block_delta","delta":{"text":"` + strings.Repeat("la ", 30) + "\"}}\n\n", "\n\ndata: {" + usage + "\n\n"},
		"one event":   {eventType, `data: {"delta":{"stop_reason":"`, strings.Repeat("la ", 5000), `"},` + usage},
		"one object":  {jsonType, `{"`, strings.Repeat("key", 5000), `":[],` + usage},
	} {
		t.Run(name, func(t *testing.T) {
			middle := &repeated{text: c.text}
			r := newRig(t, everyUnit, sluicehttp.Config{Provider: sluicehttp.Anthropic()}, func(visit) reply {
				body := io.MultiReader(strings.NewReader(c.head), io.LimitReader(middle, int64(streamSize())), strings.NewReader(c.tail))
				return reply{status: http.StatusOK, header: header(c.kind), stream: io.NopCloser(body)}
			})
			liveHeap()
			before := liveHeap()
			resp, err := r.transport.RoundTrip(request("POST /v1/messages", prompt, jsonType))
			require.NoError(t, err)
			defer resp.Body.Close()
			n, err := io.Copy(io.Discard, resp.Body)
			require.NoError(t, err)
			grown := int64(middle.mostHeap) - int64(before)
			t.Logf("%d bytes passed in %d of heap", n, grown)
			assert.Less(t, grown, int64(1<<20))
			assert.EqualValues(t, len(c.head)+streamSize()+len(c.tail), n)
			assert.Equal(t, tokens(25, 300), used(r.guard))
		})
	}
}

// Whatever a reply holds, the caller gets it unchanged, and its charge is closed and sane.
func FuzzUsage(f *testing.F) {
	for _, seed := range []reply{events(messageStart, overloaded, messageEnd), zipped(events(messageEnd)),
		{body: `{"usage":{"prompt_tokens":1,"completion_tokens":2}}`}, {body: `{` + shopifyCost(750, 150, 50) + `}`}} {
		for form := range uint8(12) {
			f.Add(prompt, seed.body, form)
		}
	}
	f.Fuzz(func(t *testing.T, sent, body string, form uint8) {
		answer := says(http.StatusOK, body, []string{jsonType, eventType}[form%2], []string{"Content-Encoding: ", "Content-Encoding: gzip"}[form/2%2])
		profile := []func() sluicehttp.Provider{sluicehttp.Anthropic, sluicehttp.OpenAI, sluicehttp.Shopify}[form/4%3]
		r := newRig(t, everyUnit, sluicehttp.Config{Provider: profile()}, inTurn(answer))
		if got := r.try(request(shopifyQuery, sent, jsonType)); got.err == nil {
			require.Equal(t, body, got.body)
		}
		for _, l := range r.guard.Stats().Limits {
			require.Zero(t, l.Open)
			require.LessOrEqual(t, l.Spent, uint64(1<<25))
		}
	})
}
