package sluicehttp

import (
	"cmp"
	"net/http"
	"time"

	"github.com/sluice/sluice"
)

// OpenAI returns the profile of OpenAI's API. The endpoint is the model named in
// a JSON body, or else the collection, such as "files". The account is the
// [Fingerprint] of the key. An [ErrorCode] holds error.type in Code and
// error.code in SubCode.
//
// It counts [sluice.Tokens] as OpenAI does: a request costs the larger of its input and
// its max_tokens, with no refund. A reply whose usage is higher is charged that.
func OpenAI() Provider {
	return modelAPI{
		bucket: func(h http.Header, name string) (limit, remaining string, full time.Duration) {
			full, _ = time.ParseDuration(h.Get("X-Ratelimit-Reset-" + name))
			return h.Get("X-Ratelimit-Limit-" + name), h.Get("X-Ratelimit-Remaining-" + name), full
		},
		budgets:  map[string]sluice.Unit{"tokens": sluice.Tokens},
		estimate: func(p prompt) sluice.Units { return atLeast(p.maxTokens, p.inputTokens, 0) },
		watch:    watchOpenAI,
	}.provider()
}

// atLeast puts down to the output whatever the two fall short of a total.
func atLeast(total, input, output int) sluice.Units {
	return sluice.Units{InputTokens: input, OutputTokens: max(output, total-input)}
}

// openAIUsage has the names of chat completions, and those of Responses.
type openAIUsage struct {
	Prompt     *int `json:"prompt_tokens"`
	Completion *int `json:"completion_tokens"`
	Input      *int `json:"input_tokens"`
	Output     *int `json:"output_tokens"`
}

func watchOpenAI(_ *Reply, u *Usage) {
	type object struct {
		Usage    openAIUsage
		Response struct{ Usage openAIUsage }
	}
	estimate := u.Call.Units
	Watch(u, func(o object) {
		used := cmp.Or(o.Usage, o.Response.Usage)
		input, output := cmp.Or(used.Prompt, used.Input), cmp.Or(used.Completion, used.Output, new(int))
		if input != nil && believable(input, output) {
			u.Correct(atLeast(estimate.InputTokens+estimate.OutputTokens, *input, *output))
		}
	}, "usage", "response.usage")
}
