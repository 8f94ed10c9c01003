package breaker

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func spreadOf(accounts string) (s Spread) {
	for _, account := range accounts {
		s.Add(strings.Trim(string(account), "-"))
	}
	return s
}

func TestFailuresAreWideOnceAQuarterAreNotTheLeaders(t *testing.T) {
	for accounts, wide := range map[string]bool{
		"aaaaaaaa": false, "aaaaaaab": false, "baaaaaaa": false, "aaaaaaa-": false,
		"aaaaaabb": true, "aaaaaabc": true, "abcdefgh": true, "aaaaaa--": true, "-": true,
	} {
		s := spreadOf(accounts)
		assert.Equal(t, wide, s.Wide(&Policy{Failures: 8}), accounts)
	}
}

func TestARatioKeepsTheSpreadForItsWindow(t *testing.T) {
	s, p := spreadOf("abc"), &Policy{Failures: 8, Ratio: 0.5, Window: time.Minute}
	s.EndRun(time.Second, p)
	assert.True(t, s.Wide(p))
	s.EndRun(time.Minute, p)
	s.Add("a")
	assert.False(t, s.Wide(p))
}
