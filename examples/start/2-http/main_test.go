package main

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/examples/start/internal/steptest"
)

func TestTheClientWaitsOutTheThrottle(t *testing.T) {
	out := steptest.Output(t, new(shop), func() error { return run(context.Background(), "shop.test") })
	assert.Equal(t, `00.000 order 0 <nil>
00.200 order 1 <nil>
00.400 shop: 429, come back in a second
01.400 order 2 <nil>
`, out)
}
