package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/examples/start/internal/steptest"
)

func TestTenCallsArePacedAtFiveASecond(t *testing.T) {
	out := steptest.Output(t, nil, func() error { main(); return nil })
	assert.Regexp(t, `^00.000 order 0 <nil>\n(.* <nil>\n){4}01.0.. order 5 <nil>\n(.* <nil>\n){4}$`, out)
}
