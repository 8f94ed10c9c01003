package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestFleetIsSkippedWithoutRedis(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	for _, p := range fleetParts() {
		assert.Contains(t, p.measure(t, quick).String(), "Skipped: redis-server is not installed.", p.name)
	}
}

// The system closes a child's input when its parent dies.
func TestChildrenEndWithTheirInput(t *testing.T) {
	if why := whyNoRedis(); why != "" {
		t.Skip(why)
	}
	addrs := freeAddrs(t, 1+fleetSize)
	unjoined := memberConfig{Side: borrowing, Fleet: newGossipFleet(addrs[1:], 0)}
	for _, p := range []*process{startRedis(t, addrs[0]), startMember(t, unjoined)} {
		require.NoError(t, p.stdin.Close())
		select {
		case <-p.ended:
		case <-time.After(patience / 2):
			assert.Fail(t, "still running", p.name)
		}
		p.stop(t)
	}
	assert.True(t, isFree(addrs[0]), "Redis still listens")
}
