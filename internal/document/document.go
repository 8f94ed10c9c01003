// Package document reads the tree that a JSON, YAML or TOML library makes of a file that
// a person has typed. Each mistake is reported with its path and what is allowed there.
//
// The libraries disagree on the Go types of maps, lists and numbers, so values are told
// apart by their reflect.Kind.
package document

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

const (
	maxMistakes = 20 // that one error lists
	maxQuoted   = 60 // characters of a name or a value, in an error
)

// A Value is one place in a tree. A method that finds something else than it
// wants there notes the mistake, and returns zero.
type Value struct {
	path     string
	raw      reflect.Value // invalid for null
	mistakes *[]error
}

// Read passes the root of the tree to read, and returns the mistakes that it met.
func Read(tree map[string]any, read func(Value)) error {
	var mistakes []error
	read(Value{raw: reflect.ValueOf(tree), mistakes: &mistakes})
	return errors.Join(mistakes...)
}

func (v Value) child(path string, raw reflect.Value) Value {
	if raw.Kind() == reflect.Interface {
		raw = raw.Elem()
	}
	return Value{path, raw, v.mistakes}
}

func (v Value) note(format string, args ...any) {
	switch n := len(*v.mistakes); {
	case n < maxMistakes:
		*v.mistakes = append(*v.mistakes, fmt.Errorf(format, args...))
	case n == maxMistakes:
		*v.mistakes = append(*v.mistakes, errors.New("and there are more mistakes"))
	}
}

// Refuse notes that v is not what is allowed.
func (v Value) Refuse(allowed string) {
	var is string
	switch v.raw.Kind() {
	case reflect.Invalid:
		is = "has no value"
	case reflect.Map:
		is = "is a set of fields"
	case reflect.Slice:
		is = "is a list"
	case reflect.String:
		is = fmt.Sprintf("is %.*q", maxQuoted, v.raw)
	default:
		is = fmt.Sprintf("is %v", v.raw)
	}
	v.note("%s %s; it must be %s", v.path, is, allowed)
}

// A Field is a name that a map may hold, and the way to read its value.
type Field struct {
	Name string
	Read func(Value)
}

// Fields reads a map, which may hold each of the fields once and nothing else.
func (v Value) Fields(fields []Field) {
	var names []string
	for _, f := range fields {
		names = append(names, f.Name)
	}
	if v.raw.Kind() != reflect.Map {
		v.Refuse("a set of fields, among " + either(names))
		return
	}
	type entry struct {
		name  string
		value reflect.Value
	}
	var entries []entry
	for name, value := range v.raw.Seq2() {
		entries = append(entries, entry{fmt.Sprint(name), value})
	}
	slices.SortFunc(entries, func(a, b entry) int { return strings.Compare(a.name, b.name) })

	prefix := v.path
	if prefix != "" {
		prefix += "."
	}
	seen := make([]bool, len(fields))
	for _, e := range entries {
		switch i := index(names, e.name); {
		case i < 0:
			v.note("%s%.*q is not a field; use %s", prefix, maxQuoted, e.name, either(names))
		case seen[i]:
			v.note("%s%s is given twice", prefix, names[i])
		default:
			seen[i] = true
			fields[i].Read(v.child(prefix+names[i], e.value))
		}
	}
}

// List reads a list of at most so many entries.
func List[T any](v Value, most int, read func(Value) T) (list []T) {
	switch {
	case v.raw.Kind() != reflect.Slice:
		v.Refuse("a list")
	case v.raw.Len() > most:
		v.note("%s has %d entries; at most %d are allowed", v.path, v.raw.Len(), most)
	default:
		for i := range v.raw.Len() {
			list = append(list, read(v.child(fmt.Sprintf("%s[%d]", v.path, i), v.raw.Index(i))))
		}
	}
	return list
}

// OneOrList is List, but takes any other value as a list of one.
func OneOrList[T any](v Value, most int, read func(Value) T) []T {
	if v.raw.Kind() != reflect.Slice {
		return []T{read(v)}
	}
	return List(v, most, read)
}

// index finds a name however it is typed: "shed_below" is also "ShedBelow" and "shed-below".
func index(names []string, typed string) int {
	letters := func(name string) string {
		return strings.Join(strings.FieldsFunc(name, func(r rune) bool { return r == '_' || r == '-' || r == ' ' }), "")
	}
	typed = letters(typed)
	return slices.IndexFunc(names, func(name string) bool { return strings.EqualFold(letters(name), typed) })
}

// either lists two or more names.
func either(names []string) string {
	last := len(names) - 1
	return strings.Join(names[:last], ", ") + " or " + names[last]
}
