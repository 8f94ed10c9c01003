package main

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/examples/start/internal/steptest"
)

func TestTwoInstancesKeepToOneQuota(t *testing.T) {
	out := steptest.Output(t, new(shop), func() error { return runFleet(context.Background(), "shop.test") })
	assert.Contains(t, out, "instance 1 has a share of 3")
	assert.Contains(t, out, "instance 2 has a share of 2")
	assert.Equal(t, 4, strings.Count(out, "shop: shipped"), out)
	assert.NotContains(t, out, "over the quota")
}
