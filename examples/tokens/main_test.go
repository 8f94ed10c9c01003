package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryCallThroughSluiceIsAnswered(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(&out, 20))
	assert.Regexp(t, `(?m)^sluice +20 of 20 +0 `, out.String())
}
