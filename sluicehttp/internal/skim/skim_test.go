package skim

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func collector() (*JSON, *[]string) {
	found := new([]string)
	return New(func(pruned []byte) { *found = append(*found, string(pruned)) }, "usage", "a.b"), found
}

func writeIn(w io.Writer, text []byte, size int) {
	for piece := range slices.Chunk(text, size) {
		_, _ = w.Write(piece)
	}
}

func TestMembersArePickedHoweverTheTextIsCut(t *testing.T) {
	for text, want := range map[string][]string{
		`{"data":[{"usage":1}],"usage":{"n": [1, "}"]}}`:                  {`{"usage":{"n":[1,"}"]}}`},
		` { "x" : "\"usage\":1,\\" , "a" : { "c":{"b":1}, "b" : 2 } } `:   {`{"a":{"b":2}}`},
		"{\"usage\":1}\n{\"other\":1}\n{\"a\":{\"b\":\"x\"},\"usage\":2}": {`{"usage":1}`, `{"a":{"b":"x"},"usage":2}`},
		`{"usage":null}{"a":{"b":1}}{"usage":null,"a":{"b":1}}`:           {`{"a":{"b":1}}`, `{"a":{"b":1},"usage":null}`},
		`{"usage":1,"usage":2}`:                                           {`{"usage":2}`},
		`{"usage":"` + strings.Repeat("x", MaxValue) + `","a":{"b":1}}`:   {`{"a":{"b":1}}`},
		`{"usage":{"n":1}`: nil,
		`{"usage":tru}`:    nil,
		`[{"usage":1}]`:    nil,
		`{"a":[{"b":1}]}`:  nil,
	} {
		for _, size := range []int{1, 3, len(text)} {
			s, found := collector()
			writeIn(s, []byte(text), size)
			assert.Equal(t, want, *found, "%.80s", text)
		}
	}
}

func TestOnlyTheDataOfWholeEventsIsSkimmed(t *testing.T) {
	const stream = ": {\"usage\":0}\nevent: {\"usage\":0}\ndata: {\"usage\":\ndata:1}\n\n" +
		"data: {\"usage\":0,\"cut\":\"short\n\ndata: [DONE]\n\ndata: {\"usage\":2}\n\n"
	for _, lineEnd := range []string{"\n", "\r\n", "\r"} {
		for _, size := range []int{1, 4, 1000} {
			s, found := collector()
			writeIn(&Events{Data: s}, []byte(strings.ReplaceAll(stream, "\n", lineEnd)), size)
			assert.Equal(t, []string{`{"usage":1}`, `{"usage":2}`}, *found, "%q", lineEnd)
		}
	}
}

func TestGunzipPassesOnWhatItCanBeforeWriteReturns(t *testing.T) {
	var plain bytes.Buffer
	z := NewGunzip(&plain)
	defer z.Close()
	packer, want := gzip.NewWriter(z), ""
	for _, piece := range []string{"one", strings.Repeat("two", 100_000), "three"} {
		_, _ = io.WriteString(packer, piece)
		require.NoError(t, packer.Flush())
		want += piece
		require.Equal(t, want, plain.String())
	}
	require.NoError(t, packer.Close())
	_, _ = z.Write([]byte("what follows the end"))
	require.Equal(t, want, plain.String())
}

// What is picked from valid JSON is what a full decoding finds. Nothing else may panic or grow.
func FuzzSkim(f *testing.F) {
	f.Add([]byte(`{"x":["\\\"",{}],"a":{"b":[1.5,{"usage":2}]},"usage":{"n":"}"}}`), uint8(3))
	f.Add([]byte("data: {\"usage\":1}\r\n\r\n"), uint8(0))
	f.Add([]byte("\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff\x01"), uint8(1))
	f.Fuzz(func(t *testing.T, text []byte, size uint8) {
		s, found := collector()
		other, _ := collector()
		z := NewGunzip(io.Discard)
		defer z.Close()
		writeIn(io.MultiWriter(s, &Events{Data: other}, z), text, int(size)+1)
		require.LessOrEqual(t, max(len(s.text), len(other.text)), MaxValue+1)
		require.LessOrEqual(t, max(len(s.open), len(other.open)), 2)
		for _, pruned := range *found {
			require.True(t, json.Valid([]byte(pruned)), pruned)
		}

		var whole, picked map[string]json.RawMessage
		if json.Unmarshal(text, &whole) != nil || len(text) > MaxValue || bytes.Contains(text, []byte(`\u`)) {
			return
		}
		if usage := whole["usage"]; usage != nil && string(usage) != "null" {
			require.Len(t, *found, 1)
			require.NoError(t, json.Unmarshal([]byte((*found)[0]), &picked))
			want, _ := json.Marshal(usage)
			require.Equal(t, string(want), string(picked["usage"]))
		}
	})
}
