package sluicehttp

import (
	"cmp"

	"github.com/sluice/sluice"
)

// OpenAI returns the profile of OpenAI's API. The endpoint is the model named in
// a JSON body, or else the collection, such as "files". The account is the
// [Fingerprint] of the key. An [ErrorCode] holds error.type in Code,
// error.code or error.details.error_code in SubCode, and error.message in Message.
//
// It counts [sluice.Tokens] as OpenAI does: a request costs the larger of its input and
// its max_tokens, with no refund. A reply whose usage is higher is charged that.
func OpenAI() Provider {
	return modelAPI{
		headers: func(name string) (limit, remaining, reset string) {
			return "X-Ratelimit-Limit-" + name, "X-Ratelimit-Remaining-" + name, "X-Ratelimit-Reset-" + name
		},
		budgets:  map[sluice.Unit][]string{sluice.Tokens: {"tokens", "project-tokens"}},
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
	Prompt     *number `json:"prompt_tokens"`
	Completion *number `json:"completion_tokens"`
	Input      *number `json:"input_tokens"`
	Output     *number `json:"output_tokens"`
}

func watchOpenAI(_ *Reply, u *UsageReport) {
	type object struct {
		Usage    openAIUsage
		Response struct{ Usage openAIUsage }
	}
	estimate := u.Call.Units
	Watch(u, func(o object) {
		used := cmp.Or(o.Usage, o.Response.Usage)
		input, output := cmp.Or(used.Prompt, used.Input), cmp.Or(used.Completion, used.Output, new(number))
		if input != nil && believable(input, output) {
			u.Correct(atLeast(estimate.InputTokens+estimate.OutputTokens, input.roundedUp(), output.roundedUp()))
		}
	}, "usage", "response.usage")
}
