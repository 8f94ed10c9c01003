package main

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheBatchIsChargedWhatItCost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		require.NoError(t, run(&out))
		assert.Regexp(t, `^100 answers in \d s, with 0 throttles\n`, out.String())
		assert.Contains(t, out.String(), "output: 30000 spent")
	})
}
