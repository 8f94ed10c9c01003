// Package check collects what is wrong with a configuration, so that one error
// names every bad field.
package check

import (
	"errors"
	"fmt"
)

// Fields holds an error for each bad field. The zero Fields has none.
type Fields []error

// Require adds the formatted error unless ok.
func (f *Fields) Require(ok bool, format string, args ...any) {
	if !ok {
		f.Add(fmt.Errorf(format, args...))
	}
}

// Add adds err unless it is nil.
func (f *Fields) Add(err error) {
	if err != nil {
		*f = append(*f, err)
	}
}

// Err returns nil, or all the errors as one that begins with the package's name.
func (f *Fields) Err(pkg string) error {
	if len(*f) == 0 {
		return nil
	}
	return fmt.Errorf("%s: bad config: %w", pkg, errors.Join(*f...))
}

// OrDefault refuses a negative or NaN field, and gives a zero one its default.
func OrDefault[T ~int | ~int64 | ~float64](f *Fields, name string, field *T, otherwise T) {
	f.Require(*field >= 0, "%s is %v; it must be zero or more", name, *field)
	if *field == 0 {
		*field = otherwise
	}
}
