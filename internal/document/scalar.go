package document

import (
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"
)

// Text reads a string. A number is refused, as the library may have changed its spelling.
func (v Value) Text() string {
	if v.raw.Kind() != reflect.String {
		v.Refuse("text, in quotes")
		return ""
	}
	return v.raw.String()
}

// Word returns a string without the blanks around it, or "" for any other value. It notes no mistake.
func (v Value) Word() string {
	if v.raw.Kind() != reflect.String {
		return ""
	}
	return strings.TrimSpace(v.raw.String())
}

// number returns NaN for what is not a number. Templates often put one in quotes.
func (v Value) number() float64 {
	switch {
	case v.raw.CanInt():
		return float64(v.raw.Int())
	case v.raw.CanUint():
		return float64(v.raw.Uint())
	case v.raw.CanFloat():
		return v.raw.Float()
	}
	if n, err := strconv.ParseFloat(v.Word(), 64); err == nil {
		return n
	}
	return math.NaN()
}

// Number reads a number from least to most, which is what allowed must say.
func (v Value) Number(least, most float64, allowed string) float64 {
	if n := v.number(); least <= n && n <= most {
		return n
	}
	v.Refuse(allowed)
	return 0
}

// maxInt is the largest whole number that every library reads exactly, and that an int holds.
const maxInt = min(1<<53-1, math.MaxInt)

// Int reads a whole number, from least up.
func (v Value) Int(least int) int {
	switch n := v.number(); {
	case n > maxInt:
		v.Refuse("at most " + strconv.Itoa(maxInt))
	case n >= float64(least) && n == math.Trunc(n) && !strings.Contains(v.Word(), "."): // "1.000" may mean a thousand
		return int(n)
	default:
		v.Refuse("a whole number from " + strconv.Itoa(least) + " up, in plain digits")
	}
	return 0
}

// Bool reads true or false, and the other words for them that YAML once had.
func (v Value) Bool() bool {
	if v.raw.Kind() == reflect.Bool {
		return v.raw.Bool()
	}
	i := index([]string{"false", "true", "no", "yes", "off", "on"}, v.Word())
	if i < 0 {
		v.Refuse("true or false")
	}
	return i%2 == 1
}

// Duration reads a duration with its unit. A bare number could mean any.
func (v Value) Duration() time.Duration {
	d, err := time.ParseDuration(v.Word())
	if err != nil {
		v.Refuse(`a duration with a unit of ms, s, m or h, such as "1s", "1m30s" or "24h"`)
	}
	return d
}

// Zone reads the name of a time zone.
func (v Value) Zone() *time.Location {
	zone, err := time.LoadLocation(v.Word())
	if err != nil || v.Word() == "" {
		v.Refuse(`a zone such as "Asia/Shanghai" or "UTC", in that letter case (where the machine has no zone files, import time/tzdata)`)
		return nil
	}
	return zone
}

// Choice reads one of two or more names, and returns its index.
func (v Value) Choice(names ...string) int {
	i := index(names, v.Word())
	if i < 0 {
		v.Refuse(either(names))
	}
	return max(i, 0)
}

// Enum reads the name of one of the constants from first to last.
func Enum[T interface {
	~int8
	String() string
}](v Value, first, last T) T {
	var names []string
	for c := first; c <= last; c++ {
		names = append(names, c.String())
	}
	return first + T(v.Choice(names...))
}
