package main

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/examples/start/internal/steptest"
)

func TestAnOrderThatIsReadAgainCostsNoRequest(t *testing.T) {
	var s shop
	out := steptest.Output(t, &s, func() error { return run(context.Background(), "shop.test") })
	assert.Regexp(t, `order 2 <nil>\n.* order 0 <nil>\n.* order 1 <nil>\n.* order 2 <nil>\n$`, out)
	assert.Equal(t, 4, s.requests, "three orders and the throttle")
}
