package test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

// guardOn returns a guard that has a port of hub as its relay.
func guardOn(t *testing.T, hub *hub, config sluice.Config) *sluice.Guard {
	config.Partition.Relay = hub.port()
	return newGuard(t, config)
}

func pausedFor(g *sluice.Guard, call sluice.Call) time.Duration {
	_, wait := g.Allow(call)
	return wait
}

func TestRelaySpreadsAPauseToItsScopeAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := instantHub()
		here, there := guardOn(t, hub, sluice.Config{}), guardOn(t, hub, sluice.Config{})
		impatient := guardOn(t, hub, sluice.Config{MaxPause: time.Second})
		stranger := guardOn(t, hub, sluice.Config{Name: "another provider"})
		throttleOnce(t, here, sluice.Call{Endpoint: "orders", Account: "a"}, sluice.Verdict{Scope: sluice.ScopeAccount, RetryAfter: time.Minute})

		call := sluice.Call{Endpoint: "items", Account: "a"}
		assert.Equal(t, time.Minute, pausedFor(there, call))
		assert.Equal(t, time.Second, pausedFor(impatient, call))
		assert.Zero(t, pausedFor(stranger, call))
		assert.Zero(t, pausedFor(there, sluice.Call{Endpoint: "orders", Account: "b"}))
		assert.Len(t, hub.messages(), 1, "a relayed pause is not relayed again")

		require.NoError(t, there.Close())
		assert.EqualValues(t, 3, hub.subscriptions.Load())
	})
}

func TestRelaySpreadsThatOneKeyIsExhausted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub, config := instantHub(), sluice.Config{Keys: keysOf(nil, "a", "b")}
		here, there := guardOn(t, hub, config), guardOn(t, hub, config)
		spent := sluice.Mark(errDown, sluice.Verdict{Class: sluice.ClassExhausted, Scope: sluice.ScopeApp, RetryAfter: 9 * time.Hour})
		require.NoError(t, failKey(t, here, sluice.Call{}, "a", spent))
		assert.Equal(t, map[string]int{"b": 4}, keysChosen(t, there, sluice.Call{}, 4))
		assert.Equal(t, []sluice.PauseStats{{Scope: sluice.ScopeApp, Key: "a", Left: 9 * time.Hour, Exhausted: true}}, there.Stats().Pauses)
	})
}

func TestRelayIgnoresBadMessages(t *testing.T) {
	hub, events := instantHub(), new(sluicetest.Recorder)
	g := guardOn(t, hub, sluice.Config{OnEvent: events.OnEvent})
	for _, message := range []string{
		`{"scope":3,"for":`, `{"scope":9,"for":1000000000000}`, `{"scope":3,"for":-1}`,
		`{"for":1000000000000,"account":"` + strings.Repeat("a", 1025) + `"}`,
	} {
		hub.port().Publish(`sluice/1/"default"/pause`, []byte(message))
	}
	assert.Empty(t, g.Stats().Pauses)
	assert.Contains(t, faultText(events), "a message relayed to pause")
}

func TestRelayReportsWhatItCannotSend(t *testing.T) {
	hub, events := instantHub(), new(sluicetest.Recorder)
	g := guardOn(t, hub, sluice.Config{OnEvent: events.OnEvent})
	escaped := strings.Repeat("\x00", 1024)
	throttleOnce(t, g, sluice.Call{Endpoint: escaped, Account: escaped}, sluice.Verdict{})
	assert.Contains(t, faultText(events), "at most 8192")

	cache, err := sluice.NewCache(g, sluice.CacheConfig[complex128, int]{
		TTL: time.Minute, Load: func(context.Context, complex128) (int, error) { return 1, nil },
	})
	require.NoError(t, err)
	cache.Invalidate(1i)
	assert.Contains(t, faultText(events), "unsupported type")
	assert.Empty(t, hub.messages())
}

func TestRelayThatPanicsLeavesNothingStuck(t *testing.T) {
	port, events := instantHub().port(), new(sluicetest.Recorder)
	g := newGuard(t, sluice.Config{Partition: sluice.Partition{Relay: port}, OnEvent: events.OnEvent})
	port.trouble = func() { panic("oops") }
	throttleOnce(t, g, sluice.Call{}, sluice.Verdict{})
	assert.Contains(t, faultText(events), "Relay.Publish panicked")
	require.ErrorContains(t, g.Close(), "cancel panicked")
	assert.ErrorIs(t, g.Wait(t.Context(), sluice.Call{}), sluice.ErrClosed)
}
