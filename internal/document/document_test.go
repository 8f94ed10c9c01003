package document

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// readOne reads a tree whose field x holds raw.
func readOne[T any](raw any, read func(Value) T) (got T, _ error) {
	err := Read(map[string]any{"x": raw}, func(v Value) {
		v.Fields([]Field{{"x", func(v Value) { got = read(v) }}, {"y", nil}})
	})
	return got, err
}

func TestEveryLibrarysNumbersAreRead(t *testing.T) {
	read := func(v Value) int { return v.Int(1) }
	for _, raw := range []any{1000, int64(1000), uint64(1000), 1000.0, "1000", " 1000 "} {
		n, err := readOne(raw, read)
		require.NoError(t, err, "%#v", raw)
		assert.Equal(t, 1000, n)
	}
	for _, raw := range []any{0, -1, 1.5, "1.000", "1,000", "1k", "", true, nil, []any{1}, math.NaN(), math.Inf(1), uint64(math.MaxUint64), int64(1 << 53)} {
		n, err := readOne(raw, read)
		assert.ErrorContains(t, err, "; it must be ", "%#v", raw)
		assert.Zero(t, n)
	}
}

func TestEveryLibrarysMapsAndListsAreRead(t *testing.T) {
	type named map[string]any
	for _, raw := range []any{
		[]any{map[string]any{"long_name": true}}, []map[string]any{{"LongName": "Yes"}}, []any{map[any]any{"long-name": "on"}}, []any{named{"LONG NAME": "TRUE"}},
	} {
		got, err := readOne(raw, func(v Value) []bool {
			return List(v, 1, func(v Value) (b bool) {
				v.Fields([]Field{{"long_name", func(v Value) { b = v.Bool() }}, {"other", nil}})
				return b
			})
		})
		require.NoError(t, err)
		assert.Equal(t, []bool{true}, got)
	}
}

func TestAnErrorIsBoundedAndHasOneLineForEachMistake(t *testing.T) {
	tree := map[string]any{}
	for i := range 1000 {
		tree[fmt.Sprint(i, strings.Repeat("\n", 1000))] = i
	}
	err := Read(tree, func(v Value) { v.Fields([]Field{{"a", nil}, {"b", nil}}) })
	assert.Equal(t, maxMistakes, strings.Count(err.Error(), "\n"))
	assert.Less(t, len(err.Error()), 4000)

	_, err = readOne([]any{1, 2, 3}, func(v Value) []string { return List(v, 2, Value.Text) })
	assert.EqualError(t, err, "x has 3 entries; at most 2 are allowed")
}

func TestFromJSONRefusesARepeatOnlyWithinOneObject(t *testing.T) {
	_, err := FromJSON([]byte(`{"a": {"a": "a", "b": ["a", "a"]}, "b": [{"a": 1}, {"a": 2}, [], {}]}`))
	require.NoError(t, err)
	_, err = FromJSON([]byte(`{"b": [{"a": {"c": 1}, "\u0061": 2}]}`))
	assert.EqualError(t, err, `"a" is given twice`)
}
