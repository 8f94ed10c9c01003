package status

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestFormats(t *testing.T) {
	for s, want := range map[seconds]string{0: "0 s", 0.0123: "12 ms", 1.26: "1.3 s", 600: "10 min", 9000: "2.5 h", 31 * 86400: "31 days"} {
		assert.Equal(t, want, s.String())
	}
	for x, want := range map[float64]string{0.00123: "0.0012", 9.99: "10", 999.6: "1,000", 1234567: "1,234,567"} {
		assert.Equal(t, want, number(x))
	}
	for x, want := range map[float64]string{0: "0%", 0.001: "<1%", 0.96: "96%", 0.996: "99.6%", 0.99999: "99.9%", 1: "100%"} {
		assert.Equal(t, want, percent(x))
	}
	for name, want := range map[string]string{
		"淘宝 shop": "淘宝 shop", "a\u202eb\n": `a\u202eb\n`, "bad\xff": "bad\ufffd", "חנות": "\u2068חנות\u2069",
		"start" + strings.Repeat("-", 1000) + "end": "start---------------…----------------end",
	} {
		assert.Equal(t, want, shown(name))
	}
}
