package fakemodel

// A form is that of one endpoint's replies. In the texts, $IN and $OUT stand for
// counts of tokens, and $TEXT for the answer or a piece of it.
type form struct {
	whole, begin, delta, end string
}

func event(name, data string) string { return "event: " + name + "\ndata: " + data + "\n\n" }

const (
	message   = `"id":"msg_1","type":"message","role":"assistant","model":"fake"`
	chunk     = `data: {"id":"chat_1","object":"chat.completion.chunk",`
	chatUsage = `"usage":{"prompt_tokens":$IN,"completion_tokens":$OUT}`
	response  = `{"id":"resp_1","object":"response","status":"completed","error":null,` +
		`"output":[{"type":"message","role":"assistant","content":[{"type":"output_text","text":"$TEXT"}]}],` +
		`"usage":{"input_tokens":$IN,"output_tokens":$OUT}}`
)

var forms = map[string]form{
	"/v1/messages": {
		whole: `{` + message + `,"content":[{"type":"text","text":"$TEXT"}],"stop_reason":"end_turn","usage":{"input_tokens":$IN,"output_tokens":$OUT}}`,
		begin: event("message_start", `{"type":"message_start","message":{`+message+`,"content":[],"usage":{"input_tokens":$IN,"output_tokens":1}}}`) +
			event("content_block_start", `{"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}`),
		delta: event("content_block_delta", `{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"$TEXT"}}`),
		end: event("content_block_stop", `{"type":"content_block_stop","index":0}`) +
			event("message_delta", `{"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":$OUT}}`) +
			event("message_stop", `{"type":"message_stop"}`),
	},
	"/v1/chat/completions": {
		whole: `{"id":"chat_1","object":"chat.completion","choices":[{"index":0,"message":{"role":"assistant","content":"$TEXT"},"finish_reason":"stop"}],` + chatUsage + `}`,
		delta: chunk + `"choices":[{"index":0,"delta":{"content":"$TEXT"}}],"usage":null}` + "\n\n",
		end:   chunk + `"choices":[],` + chatUsage + "}\n\ndata: [DONE]\n\n",
	},
	"/v1/responses": {
		whole: response,
		begin: event("response.created", `{"type":"response.created","response":{"id":"resp_1","status":"in_progress","error":null,"usage":null}}`),
		delta: event("response.output_text.delta", `{"type":"response.output_text.delta","delta":"$TEXT"}`),
		end:   event("response.completed", `{"type":"response.completed","response":`+response+`}`),
	},
}
