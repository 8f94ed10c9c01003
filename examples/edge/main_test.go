package main

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/sluicetest"
)

// The outage is longer than the five hours or so that a queue's default Attempts would last.
func TestNoSaleIsLostInANightOffline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		require.NoError(t, story(t.Context(), &out, new(sluicetest.Store), 6*time.Hour))
		assert.Equal(t, `sold tea for 350 cents (stale: false)
the link goes down
sold tea for 350 cents (stale: true)
the till restarts
sold tea for 350 cents (stale: true)
the link is back
uploaded 3 sales in all, and gave up on 0
`, out.String())
	})
}
