package sluicehttp

import (
	"cmp"
	"encoding/json"
	"hash/maphash"
	"slices"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/sluice/sluice"
)

// Anthropic returns the profile of Anthropic's API. Endpoint, account and
// [ErrorCode] are as for [OpenAI].
//
// It counts [sluice.InputTokens] and [sluice.OutputTokens], and corrects both to the
// reply's usage, in which reads from the prompt cache are free. Anthropic charges output
// as it is generated. So the estimate is max_tokens only until 16 such requests have been
// answered, and then a quarter above the longest of the last 128 answers, if that is less.
// A stream that outgrows its estimate is charged max_tokens until it ends.
func Anthropic() Provider {
	outputs := &outputs{recent: newLRU[uint64, *lengths](promptsKnown), seed: maphash.MakeSeed()}
	return modelAPI{
		headers: func(name string) (limit, remaining, reset string) {
			prefix := "Anthropic-Ratelimit-" + name
			return prefix + "-Limit", prefix + "-Remaining", prefix + "-Reset"
		},
		budgets: map[sluice.Unit][]string{sluice.Tokens: {"tokens"}, sluice.InputTokens: {"input-tokens"}, sluice.OutputTokens: {"output-tokens"}},
		estimate: func(p prompt) sluice.Units {
			return sluice.Units{InputTokens: p.inputTokens, OutputTokens: outputs.estimate(p)}
		},
		watch: func(r *Reply, u *UsageReport) {
			p := r.Request.prompt()
			sort := outputs.sortOf(p)
			watchAnthropic(u, p.maxTokens, func(output int) { outputs.add(sort, output) })
		},
	}.provider()
}

type anthropicUsage struct {
	Input   *number `json:"input_tokens"`
	Written *number `json:"cache_creation_input_tokens"`
	Output  *number `json:"output_tokens"`
}

// watchAnthropic tells finished the length of the output, once that is final.
func watchAnthropic(u *UsageReport, maxTokens int, finished func(output int)) {
	type object struct {
		Message struct{ Usage anthropicUsage } // of message_start, whose output has only begun
		Usage   anthropicUsage                 // of a whole message, or of message_delta
		Delta   struct {
			StopReason     json.RawMessage `json:"stop_reason"`
			Text, Thinking string
			PartialJSON    string `json:"partial_json"`
		}
	}
	actual, written, streamed := u.Call.Units, new(number), 0
	paths := []string{"message.usage", "usage", "delta.stop_reason"}
	if actual.OutputTokens < maxTokens {
		paths = append(paths, "delta.text", "delta.thinking", "delta.partial_json")
	}
	Watch(u, func(o object) {
		// Anthropic is charging an answer that outgrows its estimate already, so later calls must wait.
		if more := len(o.Delta.Text) + len(o.Delta.Thinking) + len(o.Delta.PartialJSON); more > 0 && actual.OutputTokens < maxTokens {
			if streamed += more; streamed/bytesPerToken > actual.OutputTokens {
				actual.OutputTokens = maxTokens
				u.Correct(actual)
			}
		}
		used := cmp.Or(o.Usage, o.Message.Usage)
		if used == (anthropicUsage{}) || !believable(used.Input, used.Written, used.Output) {
			return
		}
		if written = cmp.Or(used.Written, written); used.Input != nil {
			actual.InputTokens = (*used.Input + *written).roundedUp()
		}
		switch output := o.Usage.Output; {
		case output == nil:
		case string(o.Delta.StopReason) == "null": // more is to come
			actual.OutputTokens = max(actual.OutputTokens, output.roundedUp())
		default:
			actual.OutputTokens = output.roundedUp()
			finished(actual.OutputTokens)
		}
		u.Correct(actual)
	}, paths...)
}

const (
	promptsKnown  = 1024
	fewestAnswers = 16
)

// outputs remembers how long the answers have been to each sort of prompt: a model and a
// max_tokens. With max_tokens reserved for as long as each stream lasts, a limit's Burst
// would allow too few streams to use its rate.
type outputs struct {
	seed   maphash.Seed
	mu     sync.Mutex // guards what is in recent
	recent *lru.Cache[uint64, *lengths]
}

type lengths struct {
	last    [128]int32
	answers uint64
}

func (o *outputs) sortOf(p prompt) uint64 {
	p.inputTokens = 0
	return maphash.Comparable(o.seed, p)
}

func (o *outputs) estimate(p prompt) int {
	o.mu.Lock()
	defer o.mu.Unlock()
	known, _ := o.recent.Get(o.sortOf(p))
	if known == nil || known.answers < fewestAnswers {
		return p.maxTokens
	}
	longest := int(slices.Max(known.last[:]))
	return min(p.maxTokens, longest+longest/4)
}

func (o *outputs) add(sort uint64, output int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	known, _ := o.recent.Get(sort)
	if known == nil {
		known = &lengths{}
		o.recent.Add(sort, known)
	}
	known.last[known.answers%uint64(len(known.last))] = int32(output)
	known.answers++
}
