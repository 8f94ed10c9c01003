package sluicehttp

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"path"
	"strings"
)

const (
	bytesPerToken = 4
	// tokensPerFile stands for an image or document in base64, whose size says little.
	tokensPerFile = 1600
	maxPrompt     = 64 << 20
)

// A prompt is what a request to a model says of its cost.
type prompt struct {
	model       string
	inputTokens int
	// maxTokens bounds the output of all its choices, or is zero.
	maxTokens int
}

// promptOf returns false for a request that runs no model. One that cannot be read is
// judged by its length.
func promptOf(r *Request) (_ prompt, ok bool) {
	counting := path.Base(r.URL.Path) == "count_tokens" || path.Base(r.URL.Path) == "input_tokens"
	if r.Method != http.MethodPost || mediaType(r.Header) != "application/json" || counting {
		return prompt{}, false
	}
	data := wholeBody(r)
	var body map[string]any
	if json.Unmarshal(data, &body) != nil {
		model := modelOf(r)
		return prompt{model: model, inputTokens: tokensIn(int(min(max(r.ContentLength, int64(len(data))), maxPrompt)))}, model != ""
	}
	count := func(name string) int {
		n, _ := body[name].(float64)
		return int(min(max(n, 0), mostTokens))
	}
	files, size := filesIn("", body)
	each := cmp.Or(count("max_completion_tokens"), count("max_output_tokens"), count("max_tokens"))
	p := prompt{
		inputTokens: tokensIn(len(data)-size) + files*tokensPerFile,
		maxTokens:   int(min(int64(each)*int64(max(count("n"), 1)), mostTokens)),
	}
	p.model, _ = body["model"].(string)
	// Some hosts name the model in the path.
	return p, p.model != "" || body["messages"] != nil || body["input"] != nil || body["prompt"] != nil
}

func tokensIn(size int) int { return (size + bytesPerToken - 1) / bytesPerToken }

// wholeBody goes beyond what Peek sees, if the body can be had again.
func wholeBody(r *Request) []byte {
	data, whole := r.Peek()
	if whole || r.GetBody == nil {
		return data
	}
	body, err := r.GetBody()
	if err != nil {
		return data
	}
	defer body.Close()
	data, _ = io.ReadAll(io.LimitReader(body, maxPrompt))
	return data
}

// filesIn counts the files within a JSON value of that name, and their bytes.
func filesIn(name string, value any) (files, size int) {
	add := func(moreFiles, moreSize int) { files, size = files+moreFiles, size+moreSize }
	switch value := value.(type) {
	case string:
		encoded := name == "data" || name == "file_data" || strings.HasPrefix(value, "data:")
		if encoded && len(value) > tokensPerFile && !strings.Contains(value, " ") {
			add(1, len(value))
		}
	case []any:
		for _, element := range value {
			add(filesIn(name, element))
		}
	case map[string]any:
		for name, member := range value {
			add(filesIn(name, member))
		}
	}
	return files, size
}

// modelOf reads member by member, so that a prompt longer than Peek sees does
// not hide a model that precedes it.
func modelOf(r *Request) (model string) {
	if mediaType(r.Header) != "application/json" {
		return ""
	}
	data, _ := r.Peek()
	d := json.NewDecoder(bytes.NewReader(data))
	if open, _ := d.Token(); open != json.Delim('{') {
		return ""
	}
	for {
		if name, _ := d.Token(); name == "model" {
			_ = d.Decode(&model)
			return model
		}
		if d.Decode(new(json.RawMessage)) != nil {
			return ""
		}
	}
}
