package fakemodel

import (
	"net/http"
	"strconv"
	"time"
)

// A dialect is the form of one endpoint's replies. In the texts, $IN and $OUT stand for
// counts of tokens, and $TEXT for the answer or a piece of it.
type dialect struct {
	upFront                  bool
	tokens                   string // the name of that bucket
	describe                 func(h http.Header, name string, b *bucket)
	whole, begin, delta, end string
}

func event(name, data string) string { return "event: " + name + "\ndata: " + data + "\n\n" }

func describeAnthropic(h http.Header, name string, b *bucket) {
	prefix := "Anthropic-Ratelimit-" + name
	h.Set(prefix+"-Limit", strconv.Itoa(int(b.size)))
	h.Set(prefix+"-Remaining", strconv.Itoa(int(max(0, b.level))))
	h.Set(prefix+"-Reset", time.Now().Add(b.until(b.size)+time.Second-1).UTC().Format(time.RFC3339))
}

func describeOpenAI(h http.Header, name string, b *bucket) {
	h.Set("X-Ratelimit-Limit-"+name, strconv.Itoa(int(b.size)))
	h.Set("X-Ratelimit-Remaining-"+name, strconv.Itoa(int(max(0, b.level))))
	h.Set("X-Ratelimit-Reset-"+name, b.until(b.size).Round(time.Millisecond).String())
}

const (
	message   = `"id":"msg_1","type":"message","role":"assistant","model":"fake"`
	chunk     = `data: {"id":"chat_1","object":"chat.completion.chunk",`
	chatUsage = `"usage":{"prompt_tokens":$IN,"completion_tokens":$OUT}`
	response  = `{"id":"resp_1","object":"response","status":"completed","error":null,` +
		`"output":[{"type":"message","role":"assistant","content":[{"type":"output_text","text":"$TEXT"}]}],` +
		`"usage":{"input_tokens":$IN,"output_tokens":$OUT}}`
)

var dialects = map[string]dialect{
	"/v1/messages": {
		tokens: "output-tokens", describe: describeAnthropic,
		whole: `{` + message + `,"content":[{"type":"text","text":"$TEXT"}],"stop_reason":"end_turn","usage":{"input_tokens":$IN,"output_tokens":$OUT}}`,
		begin: event("message_start", `{"type":"message_start","message":{`+message+`,"content":[],"usage":{"input_tokens":$IN,"output_tokens":1}}}`) +
			event("content_block_start", `{"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}`),
		delta: event("content_block_delta", `{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"$TEXT"}}`),
		end: event("content_block_stop", `{"type":"content_block_stop","index":0}`) +
			event("message_delta", `{"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":$OUT}}`) +
			event("message_stop", `{"type":"message_stop"}`),
	},
	"/v1/chat/completions": {
		upFront: true, tokens: "tokens", describe: describeOpenAI,
		whole: `{"id":"chat_1","object":"chat.completion","choices":[{"index":0,"message":{"role":"assistant","content":"$TEXT"},"finish_reason":"stop"}],` + chatUsage + `}`,
		delta: chunk + `"choices":[{"index":0,"delta":{"content":"$TEXT"}}],"usage":null}` + "\n\n",
		end:   chunk + `"choices":[],` + chatUsage + "}\n\ndata: [DONE]\n\n",
	},
	"/v1/responses": {
		upFront: true, tokens: "tokens", describe: describeOpenAI,
		whole: response,
		begin: event("response.created", `{"type":"response.created","response":{"id":"resp_1","status":"in_progress","error":null,"usage":null}}`),
		delta: event("response.output_text.delta", `{"type":"response.output_text.delta","delta":"$TEXT"}`),
		end:   event("response.completed", `{"type":"response.completed","response":`+response+`}`),
	},
}
