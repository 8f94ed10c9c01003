package main

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/examples/start/internal/steptest"
)

func TestAFailedShipmentIsSentAgain(t *testing.T) {
	out := steptest.Output(t, new(shop), func() error { return run(context.Background(), "shop.test") })
	assert.Contains(t, out, "could not ship order 0")
	assert.Equal(t, 1, strings.Count(out, "shipped order 0"), out)
	assert.Equal(t, 1, strings.Count(out, "shipped order 1"), out)
}
