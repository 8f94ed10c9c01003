// Package ratehint reads the headers in which servers say how long to wait and
// how much quota is left. It ignores malformed hints, and absurd ones saturate.
package ratehint

import (
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// MaxWait is where waits saturate, far enough from overflow to be added to.
const MaxWait = 366 * 24 * time.Hour

// RetryAfter reads Retry-After: seconds, whole or not, or an HTTP date.
func RetryAfter(h http.Header) (time.Duration, bool) {
	value := strings.TrimSpace(h.Get("Retry-After"))
	if seconds, ok := Number(value); ok {
		return Seconds(seconds), true
	}
	date, err := http.ParseTime(value)
	if err != nil {
		return 0, false
	}
	return Until(h, date), true
}

// Until returns the wait for t by the server's clock, which may differ from ours.
func Until(h http.Header, t time.Time) time.Duration {
	now, err := http.ParseTime(h.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return min(max(t.Sub(now), 0), MaxWait)
}

// Seconds converts to a wait from zero to MaxWait. NaN is zero.
func Seconds(s float64) time.Duration {
	if s > 0 {
		return time.Duration(math.Round(min(s, MaxWait.Seconds()) * float64(time.Second)))
	}
	return 0
}

// Number parses an unsigned decimal. One too long for a float64 is +Inf.
func Number(s string) (float64, bool) {
	s = strings.TrimSpace(s)
	if strings.Trim(s, "0123456789.") != "" {
		return 0, false
	}
	n, err := strconv.ParseFloat(s, 64)
	return n, err == nil || math.IsInf(n, 1)
}

// Count parses an unsigned decimal, rounded down, that saturates at MaxInt32.
func Count(s string) (int, bool) {
	n, ok := Number(s)
	return int(min(n, math.MaxInt32)), ok
}
