// Package comingfrom holds the code of docs/coming-from.md, and tests what that page
// says of sluice and its peers.
package comingfrom

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

// A fetcher stands for a call to the provider.
type fetcher = func(context.Context) (string, error)

func guard(t *testing.T, config sluice.Config) *sluice.Guard {
	g, err := sluice.New(config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, g.Close()) })
	return g
}

// departures returns when each of n calls in a row leaves, from the start of the first.
func departures(t *testing.T, n int, wait func() error) (at []time.Duration) {
	start := time.Now()
	for range n {
		require.NoError(t, wait())
		at = append(at, time.Since(start).Round(time.Millisecond))
	}
	return at
}
