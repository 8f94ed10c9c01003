package document

import (
	"bytes"
	"encoding/json"
	"fmt"
)

// FromJSON decodes an object. It refuses a name that one object holds twice, as most YAML
// and TOML libraries do, where encoding/json would silently keep the later value.
func FromJSON(data []byte) (tree map[string]any, _ error) {
	if err := json.Unmarshal(data, &tree); err != nil {
		return nil, fmt.Errorf(`it must be one JSON object, such as {"limits": [...]}: %w`, err)
	}
	return tree, findRepeat(json.NewDecoder(bytes.NewReader(data)))
}

// findRepeat reads one value.
func findRepeat(d *json.Decoder) error {
	opening, err := d.Token()
	if _, nested := opening.(json.Delim); err != nil || !nested {
		return err
	}
	seen := map[json.Token]bool{}
	for d.More() {
		if opening == json.Delim('{') {
			name, err := d.Token()
			if err != nil {
				return err
			}
			if seen[name] {
				return fmt.Errorf("%.*q is given twice", maxQuoted, name)
			}
			seen[name] = true
		}
		if err := findRepeat(d); err != nil {
			return err
		}
	}
	_, err = d.Token()
	return err
}
