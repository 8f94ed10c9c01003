package test

import (
	"encoding/json"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

type schema struct {
	Description             string
	Properties, Definitions map[string]schema
	AnyOf                   []schema
	Enum                    []string
	Pattern                 string
}

func readSchema(t *testing.T) (s schema) {
	text, err := os.ReadFile("../docs/settings.schema.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &s))
	return s
}

// allowedBy returns the names that the error for a file lists after the given words.
func allowedBy(t *testing.T, text, words string) []string {
	err := json.Unmarshal([]byte(text), new(sluice.SettingsFile))
	require.ErrorContains(t, err, words)
	_, list, _ := strings.Cut(err.Error(), words)
	return regexp.MustCompile(", | or ").Split(list, -1)
}

func TestTheSchemaAndTheDecoderHaveEveryFieldOfTheTypes(t *testing.T) {
	root := readSchema(t)
	for _, tc := range []struct {
		schema   schema
		goType   reflect.Type
		misspelt string
	}{
		{root, reflect.TypeFor[sluice.Settings](), `{"x": 1}`},
		{root.Definitions["key"], reflect.TypeFor[sluice.Key](), `{"keys": [{"x": 1}]}`},
		{root.Definitions["limit"], reflect.TypeFor[sluice.Limit](), `{"limits": [{"x": 1}]}`},
	} {
		assert.ElementsMatch(t, allowedBy(t, tc.misspelt, "; use "), slices.Collect(maps.Keys(tc.schema.Properties)))
		var inType, inSchema []string
		for _, field := range reflect.VisibleFields(tc.goType) {
			inType = append(inType, strings.ToLower(field.Name))
		}
		for name, property := range tc.schema.Properties {
			if assert.NotEmpty(t, property.Description, name); name != "$schema" {
				inSchema = append(inSchema, strings.ReplaceAll(name, "_", ""))
			}
		}
		assert.ElementsMatch(t, inType, inSchema)
	}
}

func namesOf[T interface {
	~int8
	String() string
}]() (names []string) {
	for c := T(-10); c < 100; c++ {
		if c.String() != "invalid" {
			names = append(names, c.String())
		}
	}
	return names
}

func TestTheSchemaAndTheDecoderHaveEveryConstant(t *testing.T) {
	root := readSchema(t)
	for _, tc := range []struct {
		schema   schema
		names    []string
		misspelt string
	}{
		{root.Definitions["limit"].Properties["kind"], namesOf[sluice.Kind](), `{"limits": [{"kind": "x"}]}`},
		{root.Definitions["limit"].Properties["unit"], namesOf[sluice.Unit](), `{"limits": [{"unit": "x"}]}`},
		{root.Definitions["by"], []string{"account", "endpoint"}, `{"limits": [{"by": "x"}]}`},
		{root.Properties["shed_below"], namesOf[sluice.Priority](), `{"shed_below": "x"}`},
	} {
		assert.Equal(t, tc.names, allowedBy(t, tc.misspelt, "; it must be "))
		assert.Equal(t, tc.names, tc.schema.AnyOf[0].Enum)
		for _, name := range tc.names {
			assert.Regexp(t, tc.schema.AnyOf[1].Pattern, strings.ToUpper(name))
		}
	}
}
