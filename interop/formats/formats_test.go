// Package formats tries sluice.SettingsFile with the usual YAML and TOML libraries, and its
// schema with a validator.
package formats

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	burntsushi "github.com/BurntSushi/toml"
	goccy "github.com/goccy/go-yaml"
	pelletier "github.com/pelletier/go-toml/v2"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	yaml2 "go.yaml.in/yaml/v2"
	yaml3 "go.yaml.in/yaml/v3"
	yaml4 "go.yaml.in/yaml/v4"
	k8s "sigs.k8s.io/yaml"

	"github.com/sluice/sluice"
)

type library struct {
	ext       string
	marshal   func(any) ([]byte, error)
	unmarshal func([]byte, any) error
}

var libraries = map[string]library{
	"encoding/json": {".json", json.Marshal, json.Unmarshal},
	"yaml v2":       {".yaml", yaml2.Marshal, yaml2.UnmarshalStrict},
	"yaml v3":       {".yaml", yaml3.Marshal, yaml3.Unmarshal},
	"yaml v4":       {".yaml", yaml4.Marshal, yaml4.Unmarshal},
	"goccy":         {".yaml", goccy.Marshal, goccy.Unmarshal},
	"sigs.k8s.io":   {".yaml", k8s.Marshal, func(data []byte, v any) error { return k8s.UnmarshalStrict(data, v) }},
	"BurntSushi":    {".toml", burntsushi.Marshal, burntsushi.Unmarshal},
	"pelletier":     {".toml", pelletier.Marshal, pelletier.Unmarshal},
}

func withEach(t *testing.T, test func(*testing.T, library)) {
	for name, lib := range libraries {
		t.Run(name, func(t *testing.T) { test(t, lib) })
	}
}

func (lib library) sample(t testing.TB, name string) string {
	text, err := os.ReadFile("testdata/" + name + lib.ext)
	require.NoError(t, err)
	return string(text)
}

// apply decodes text as a user who has the bytes already would.
func (lib library) apply(text string, to sluice.Settings) (sluice.Settings, error) {
	var f sluice.SettingsFile
	if err := lib.unmarshal([]byte(text), &f); err != nil {
		return to, err
	}
	return f.Apply(to)
}

func meaningOf(t *testing.T, sample string) sluice.Settings {
	lib := libraries["encoding/json"]
	s, err := lib.apply(lib.sample(t, sample), sluice.Settings{})
	require.NoError(t, err)
	require.NotEmpty(t, s.Limits)
	return s
}

func TestEveryFormatMeansTheSameAndSurvivesARoundTrip(t *testing.T) {
	withEach(t, func(t *testing.T, lib library) {
		for _, sample := range []string{"limits", "everything"} {
			f, err := sluice.ReadSettingsFile("testdata/"+sample+lib.ext, lib.unmarshal)
			require.NoError(t, err)
			written, err := lib.marshal(f)
			require.NoError(t, err)
			for _, text := range []string{lib.sample(t, sample), string(written)} {
				got, err := lib.apply(text, sluice.Settings{})
				require.NoError(t, err, text)
				assert.Equal(t, meaningOf(t, sample), got, text)
			}
		}
	})
}

func TestAFileCanBeASectionOfAnother(t *testing.T) {
	type config struct {
		Port   int
		Sluice sluice.SettingsFile
	}
	withEach(t, func(t *testing.T, lib library) {
		f, err := sluice.ReadSettingsFile("testdata/everything"+lib.ext, lib.unmarshal)
		require.NoError(t, err)
		written, err := lib.marshal(config{80, f})
		require.NoError(t, err)
		var read config
		require.NoError(t, lib.unmarshal(written, &read))
		got, err := read.Sluice.Apply(sluice.Settings{})
		require.NoError(t, err)
		assert.Equal(t, meaningOf(t, "everything"), got)
		assert.Equal(t, 80, read.Port)
	})
}

func TestEveryLibraryNamesAMistake(t *testing.T) {
	withEach(t, func(t *testing.T, lib library) {
		for want, mistake := range map[string]*strings.Replacer{
			`limits[1]."locaton" is not a field`: strings.NewReplacer("location", "locaton"),
			`"limit" is not a field`:             strings.NewReplacer("limits", "limit"),
			`limits[0].per is 60`:                strings.NewReplacer(`"1m"`, "60", "1m", "60"),
			`limits[0].kind is "Buket"`:          strings.NewReplacer("Bucket", "Buket"),
			`quota`:                              strings.NewReplacer(`"per":"1m"`, `"per":"1m","quota":6`, "per: 1m", "per: 1m\n    quota: 6", `per = "1m"`, "per = \"1m\"\nquota = 6"),
		} {
			text := mistake.Replace(lib.sample(t, "limits"))
			_, err := lib.apply(text, sluice.Settings{})
			assert.ErrorContains(t, err, want)

			path := filepath.Join(t.TempDir(), "limits")
			require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
			_, err = sluice.ReadSettingsFile(path, lib.unmarshal)
			assert.ErrorContains(t, err, want)
		}
	})
}

var running = sluice.Settings{Limits: []sluice.Limit{{Quota: 100, Per: time.Second}}, Instances: 4}

func TestNoCutOffFileRemovesEveryLimit(t *testing.T) {
	withEach(t, func(t *testing.T, lib library) {
		text := lib.sample(t, "limits")
		for end := range len(text) {
			got, _ := lib.apply(text[:end], running)
			assert.NotEmpty(t, got.Limits, "%q", text[:end])
			assert.Equal(t, 4, got.Instances)
		}
	})
}

func TestTheSchemaAgreesWithTheDecoder(t *testing.T) {
	schema, err := jsonschema.NewCompiler().Compile("../../docs/settings.schema.json")
	require.NoError(t, err)
	lib := libraries["encoding/json"]
	example, err := os.ReadFile("../../examples/reload/limits.json")
	require.NoError(t, err)
	for text, good := range map[string]bool{
		lib.sample(t, "limits"): true, lib.sample(t, "everything"): true, string(example): true,
		`{"limts": []}`: false, `{"utilization": 80}`: false, `{"instances": 0}`: false, `{"keys": [{}]}`: false,
		`{"limits": [{"per": "1s"}]}`:                               false,
		`{"limits": [{"quota": 5, "per": 60}]}`:                     false,
		`{"limits": [{"quota": 5, "per": "1d"}]}`:                   false,
		`{"limits": [{"quota": 5, "kind": "dayly"}]}`:               false,
		`{"limits": [{"quota": 5, "per": "1s", "by": ["shop"]}]}`:   false,
		`{"limits": [{"quota": 5, "kind": "daily", "reserve": 1}]}`: false,
	} {
		tree, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
		require.NoError(t, err)
		assert.Equal(t, good, schema.Validate(tree) == nil, text)
		_, err = lib.apply(text, sluice.Settings{})
		assert.Equal(t, good, err == nil, text)
	}
}

// The libraries make types that JSON cannot, such as times and maps with numbers for keys.
func FuzzApply(f *testing.F) {
	for _, lib := range []library{libraries["yaml v3"], libraries["pelletier"]} {
		f.Add(lib.sample(f, "everything"))
	}
	f.Add("limits: [{1: 2, ~: 3, per: 2026-01-02, quota: .inf}]")
	f.Fuzz(func(t *testing.T, text string) {
		for _, name := range []string{"yaml v3", "BurntSushi", "pelletier"} {
			got, err := libraries[name].apply(text, running)
			if err != nil {
				require.Equal(t, running, got)
			}
			require.NotZero(t, len(got.Limits)+len(got.Keys))
			require.Positive(t, got.Instances)
		}
	})
}
