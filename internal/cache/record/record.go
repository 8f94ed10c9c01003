// Package record is the stored form of a cache entry.
package record

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"time"
)

const version = 1

// ErrNewer is the error for a record that a later release wrote.
var ErrNewer = errors.New("the record has a newer format version")

// A Record is one saved value.
type Record[K comparable, V any] struct {
	Version int       `json:"v"`
	Key     K         `json:"key"`
	Value   V         `json:"value"`
	Loaded  time.Time `json:"loaded"`
}

// Name returns the store's key for a cache's key.
func Name[K comparable](key K) (string, error) {
	encoded, err := json.Marshal(key)
	if err != nil {
		return "", err
	}
	var decoded K
	if err := json.Unmarshal(encoded, &decoded); err != nil || decoded != key {
		return "", fmt.Errorf("a key of type %T does not survive encoding/json; it needs exported fields and valid UTF-8", key)
	}
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:16]), nil
}

// Encode returns the record of a value.
func Encode[K comparable, V any](key K, value V, loaded time.Time) ([]byte, error) {
	encoded, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	if v := reflect.Indirect(reflect.ValueOf(value)); string(encoded) == "{}" && v.Kind() == reflect.Struct && !v.IsZero() {
		return nil, fmt.Errorf("a value of type %T does not survive encoding/json; export its fields, or set MemoryOnly", value)
	}
	if mangled(encoded) {
		return nil, errors.New("a string in the value is not valid UTF-8; use []byte, or set MemoryOnly")
	}
	return json.Marshal(Record[K, json.RawMessage]{version, key, encoded, loaded.UTC()})
}

// mangled reports whether encoding/json replaced invalid bytes. It escapes only
// the U+FFFD that it puts in itself.
func mangled(encoded []byte) bool {
	mark := []byte(`\ufffd`)
	return bytes.Contains(encoded, mark) && bytes.Contains(bytes.ReplaceAll(encoded, []byte(`\\`), nil), mark)
}

// Decode reads the record stored under name. A field that the types no longer
// have is an error, since a renamed one would come back as zero.
func Decode[K comparable, V any](name string, encoded []byte) (r Record[K, V], _ error) {
	var head struct {
		Version int `json:"v"`
	}
	if err := json.Unmarshal(encoded, &head); err != nil {
		return r, err
	}
	if head.Version > version {
		return r, ErrNewer
	}
	if head.Version < version {
		return r, errors.New("the record has no format version")
	}
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&r); err != nil {
		return r, err
	}
	if now, err := Name(r.Key); err != nil || now != name {
		return r, errors.New("the key's type has changed")
	}
	return r, nil
}

// Age is the time since the value was loaded. It is unknown if the clock now
// stands before the load, as on a box that boots in 1970.
func (r *Record[K, V]) Age(now time.Time) (age time.Duration, known bool) {
	age = now.Sub(r.Loaded)
	return min(max(age, 0), 100*365*24*time.Hour), age > -time.Second && r.Loaded.Year() >= 1990
}
