package sluice

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/document"
)

// A SettingsFile is [Settings] as people type them, in JSON, YAML or TOML:
//
//	{
//	  "utilization": "auto",
//	  "limits": [
//	    {"name": "shop", "quota": 5, "per": "1m", "kind": "bucket", "by": "account"},
//	    {"name": "day", "quota": 9000, "kind": "daily", "location": "Asia/Shanghai"}
//	  ]
//	}
//
// The fields are those of Settings, [Key] and [Limit]. Their names, and those of kinds,
// units and priorities, may be in any letter case, with or without underscores.
//
// Get one from [ReadSettingsFile], or decode into one as a part of your own configuration. It
// is a map so that every library keeps all that was typed: a struct would lose a misspelt
// field without a word. The zero SettingsFile changes nothing.
type SettingsFile map[string]any

const maxSettingsFile = 1 << 20

var errSettingsFileSize = errors.New("it is larger than 1 MiB")

func badSettingsFile(err error) error { return fmt.Errorf("sluice: bad settings file: %w", err) }

// ReadSettingsFile reads a file of at most 1 MiB of UTF-8, with the Unmarshal function
// of encoding/json or of a YAML or TOML library. A file that names nothing is an error, since
// it may be one that is being written.
func ReadSettingsFile(path string, unmarshal func([]byte, any) error) (SettingsFile, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxSettingsFile+1))
	if err != nil {
		return nil, err
	}
	f, err := decodeSettingsFile(data, unmarshal)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return f, nil
}

func decodeSettingsFile(data []byte, unmarshal func([]byte, any) error) (f SettingsFile, err error) {
	if len(data) > maxSettingsFile {
		return nil, badSettingsFile(errSettingsFileSize)
	}
	switch data = bytes.TrimPrefix(data, []byte("\uFEFF")); {
	case !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0:
		return nil, badSettingsFile(errors.New("it is not UTF-8; save it as that"))
	case len(bytes.TrimSpace(data)) > 0:
		err = unmarshal(data, &f)
	}
	var syntax *json.SyntaxError
	switch {
	case errors.As(err, &syntax):
		line := 1 + bytes.Count(data[:min(int(syntax.Offset), len(data))], []byte("\n"))
		return nil, badSettingsFile(fmt.Errorf("line %d: %w", line, err))
	case err != nil:
		return nil, err
	case len(f) == 0:
		return nil, badSettingsFile(errors.New("it is empty"))
	}
	return f, f.readInto(new(Settings)) // some libraries call none of the methods below
}

// UnmarshalJSON replaces f with at most 1 MiB of JSON, unless a field or a value is misspelt.
func (f *SettingsFile) UnmarshalJSON(data []byte) error {
	if len(data) > maxSettingsFile {
		return badSettingsFile(errSettingsFileSize)
	}
	tree, err := document.FromJSON(data)
	if err != nil {
		return badSettingsFile(err)
	}
	return f.replace(tree)
}

// UnmarshalYAML is [SettingsFile.UnmarshalJSON] for the YAML libraries.
func (f *SettingsFile) UnmarshalYAML(unmarshal func(any) error) error {
	var tree map[string]any
	if err := unmarshal(&tree); err != nil {
		return err
	}
	return f.replace(tree)
}

// UnmarshalTOML is [SettingsFile.UnmarshalJSON] for github.com/BurntSushi/toml.
func (f *SettingsFile) UnmarshalTOML(decoded any) error {
	tree, ok := decoded.(map[string]any)
	if !ok {
		return badSettingsFile(errors.New("it must be a table"))
	}
	return f.replace(tree)
}

func (f *SettingsFile) replace(with SettingsFile) error {
	err := with.readInto(new(Settings))
	if err == nil {
		*f = with
	}
	return err
}

// Apply returns s with what the file names, and all else as it was. Give it [Guard.Settings],
// and the result to [Guard.Update]. "limits" and "keys" each replace their whole list, so a
// field that an entry leaves out takes its default.
//
// The error names each bad field and what is allowed, and then s is returned as it came. A
// file that would remove every limit is bad too.
func (f SettingsFile) Apply(s Settings) (Settings, error) {
	next := s
	if err := f.readInto(&next); err != nil {
		return s, err
	}
	var bad check.Fields
	bad.Require(len(next.limits()) > 0 || len(s.limits()) == 0, "it would remove every limit")
	completed := next
	completed.complete(&bad, "", true) // only the guard knows whether Rank may exceed Instances
	if len(bad) > 0 {
		return s, fmt.Errorf("sluice: bad settings, with the file applied: %w", errors.Join(bad...))
	}
	return next, nil
}

// NewGuard is [New], with what the file names in place of the config's own settings. It
// fails if neither has a limit, since the file may be empty or cut off.
func (f SettingsFile) NewGuard(config Config) (*Guard, error) {
	settings, err := f.Apply(config.settings())
	if err != nil {
		return nil, err
	}
	if len(settings.limits()) == 0 {
		return nil, badSettingsFile(errors.New("it names no limit, and the Config has none either"))
	}
	return newGuard(config, settings)
}
