package test

import (
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

func TestEventsCarryTheCallersContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type traceKey struct{}
		var g *sluice.Guard
		var seen []string
		g = newGuard(t, sluice.Config{
			Breaker: sluice.BreakerConfig{Failures: 2},
			OnEvent: func(ctx context.Context, e sluice.Event) {
				g.Stats() // would hang under the guard's lock
				seen = append(seen, fmt.Sprintf("%v %s %s %s%s", ctx.Value(traceKey{}), e.Call.Endpoint, e.Kind, e.Reason, e.Breaker))
			},
		})
		ctx, call := context.WithValue(t.Context(), traceKey{}, "trace"), sluice.Call{Endpoint: "orders"}
		replies := []error{sluice.Throttled(nil, time.Second), errDown, errDown}
		require.ErrorIs(t, do(ctx, g, call, func(context.Context) (err error) {
			err, replies = replies[0], replies[1:]
			return err
		}), sluice.ErrBreakerOpen)
		time.Sleep(time.Second)
		require.NoError(t, do(ctx, g, call, succeed))
		assert.Equal(t, []string{
			"trace orders throttle throttled", "trace orders retry throttled", "trace orders retry failed", "trace orders breaker open",
			"trace orders retry failed", "trace orders refusal breaker_open", "trace orders breaker closed",
		}, seen)
	})
}

// loggedGuard returns a guard, and a function that closes it and returns its log.
func loggedGuard(t *testing.T, config sluice.Config) (*sluice.Guard, func() []string) {
	var log strings.Builder
	config.Logger = slog.New(slog.NewTextHandler(&log, nil))
	g := newGuard(t, config)
	return g, func() []string {
		synctest.Wait()
		require.NoError(t, g.Close())
		return strings.Split(strings.TrimSpace(log.String()), "\n")
	}
}

func sumOfCounts(t *testing.T, lines []string) (sum int) {
	count := regexp.MustCompile(` count=(\d+)`)
	for _, line := range lines {
		n, err := strconv.Atoi(count.FindStringSubmatch(line)[1])
		require.NoError(t, err)
		sum += n
	}
	return sum
}

func TestTheLogFoldsAHundredThousandThrottles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, closeAndRead := loggedGuard(t, sluice.Config{MaxScopes: 1000})
		throttle := failWith(sluice.Throttled(nil, time.Second))
		for i := range 100_000 {
			_ = do(t.Context(), g, sluice.Call{Account: strconv.Itoa(i), Attempts: 1}, throttle)
			if i%1000 == 0 {
				time.Sleep(time.Second)
			}
		}
		lines := closeAndRead()
		assert.Len(t, lines, 5)
		assert.Equal(t, 100_000, sumOfCounts(t, lines))
	})
}

func TestTheLogFoldsEndlessSortsOfEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, closeAndRead := loggedGuard(t, sluice.Config{Breaker: sluice.BreakerConfig{Failures: 1}})
		for i := range 2000 {
			_ = do(t.Context(), g, sluice.Call{Endpoint: fmt.Sprint("line\n", i), Attempts: 1}, failWith(errDown))
		}
		lines := closeAndRead()
		assert.Less(t, len(lines), 300)
		assert.Equal(t, 2000, sumOfCounts(t, lines))
	})
}

func TestAPanickingHookIsLoggedAndHarmsNoCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, closeAndRead := loggedGuard(t, sluice.Config{OnEvent: func(context.Context, sluice.Event) { panic("hook") }})
		assert.Equal(t, 4, errorOf(t, do(t.Context(), g, sluice.Call{}, failWith(errDown))).Attempts)
		assert.Contains(t, strings.Join(closeAndRead(), "\n"), "OnEvent panicked: hook")
	})
}
