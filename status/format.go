package status

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// seconds is a duration: a number in JSON, and rounded text on the page.
type seconds float64

func inSeconds(d time.Duration) seconds { return seconds(d.Seconds()) }

func (s seconds) String() string {
	switch {
	case s > 0 && s < 1:
		return number(float64(s)*1000) + " ms"
	case s < 120:
		return number(float64(s)) + " s"
	case s < 2*3600:
		return number(float64(s)/60) + " min"
	case s < 48*3600:
		return number(float64(s)/3600) + " h"
	default:
		return number(float64(s)/86400) + " days"
	}
}

// number keeps two significant digits of a small number, and groups a large one's.
func number(x float64) string {
	if x < 10 {
		rounded, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'g', 2, 64), 64)
		return strconv.FormatFloat(rounded, 'f', -1, 64)
	}
	digits := strconv.FormatFloat(math.Round(x), 'f', 0, 64)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

func counted[T int | uint64](n T, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return number(float64(n)) + " " + noun
}

// percent says 0% only of nothing, and 100% only of all.
func percent(fraction float64) string {
	switch {
	case fraction > 0 && fraction < 0.005:
		return "<1%"
	case fraction >= 0.995 && fraction < 1:
		return fmt.Sprintf("%.1f%%", math.Floor(1000*fraction+1e-9)/10)
	}
	return fmt.Sprintf("%.0f%%", 100*fraction)
}

// longestName is the number of characters shown of a name. The JSON has all.
const longestName = 40

// shown makes a name fit for a sentence. Characters that are invisible, or could reorder the
// text around it, are spelt out, and a long name loses its middle.
func shown(name string) string {
	var text []rune
	for _, c := range name {
		if unicode.IsGraphic(c) {
			text = append(text, c)
		} else {
			text = append(text, []rune(strings.Trim(strconv.QuoteRuneToASCII(c), "'"))...)
		}
	}
	if len(text) > longestName {
		name = string(text[:longestName/2]) + "…" + string(text[len(text)-longestName/2+1:])
	} else {
		name = string(text)
	}
	if strings.ContainsFunc(name, rightToLeft) {
		return "\u2068" + name + "\u2069" // an isolate, or it would draw in the figures that follow
	}
	return name
}

// rightToLeft covers the blocks that Unicode sets aside for such scripts.
func rightToLeft(c rune) bool {
	return c >= 0x590 && c < 0x900 || c >= 0xfb1d && c < 0xff00 || c >= 0x10800 && c < 0x11000 || c >= 0x1e800 && c < 0x1f000
}

func quoted(name string) string { return "“" + shown(name) + "”" }

func words[S ~string](name S) string { return strings.ReplaceAll(string(name), "_", " ") }

func capitalized(s string) string { return strings.ToUpper(s[:1]) + s[1:] }

func (s scope) String() string {
	var parts []string
	for _, part := range [][2]string{{"endpoint", s.Endpoint}, {"account", s.Account}, {"key", s.Key}} {
		if part[1] != "" {
			parts = append(parts, part[0]+" "+quoted(part[1]))
		}
	}
	if parts == nil {
		return "the app"
	}
	return strings.Join(parts, ", ")
}
