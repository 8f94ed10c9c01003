package main

import (
	"context"
	"errors"
	"net"
	"os/exec"
	"testing"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
)

const (
	redisKey = "app"
	// With a burst of 1, each late wake-up loses its time for good. 2 is the least
	// that makes it up, and so leaves the most headroom.
	redisBurst = 2
)

// whyNoRedis returns "" if Redis can be started.
func whyNoRedis() string {
	for _, program := range []string{"redis-server", "sh"} {
		if _, err := exec.LookPath(program); err != nil {
			return program + " is not installed"
		}
	}
	return ""
}

// untilInputEnds runs a command, and kills it when standard input ends, as it does
// however this program dies. Only the command keeps standard output open.
const untilInputEnds = `"$@" & exec >/dev/null 2>&1; read -r _; kill -KILL $!; wait`

// startRedis returns once a server that stores nothing is listening at addr.
func startRedis(t *testing.T, addr string) *process {
	host, port, _ := net.SplitHostPort(addr)
	p := &process{
		name:      "redis-server",
		args:      []string{"sh", "-c", untilInputEnds, "sh", "redis-server", "--bind", host, "--port", port, "--save", "", "--appendonly", "no"},
		readyLine: "Ready to accept connections",
		wrapped:   true,
	}
	p.start(t)
	p.awaitReady(t)
	return p
}

func newRedisClient(addr string) *redis.Client {
	logging.Disable() // it would log every failure to dial during an outage
	return redis.NewClient(&redis.Options{Addr: addr})
}

var errTooLong = errors.New("the wait is too long")

// guardWithRedis asks Redis before each call, and again after each RetryAfter.
func guardWithRedis(addr string) doFunc {
	limiter := redis_rate.NewLimiter(newRedisClient(addr))
	limit := redis_rate.Limit{Rate: quota * utilization, Period: time.Second, Burst: redisBurst}
	return func(ctx context.Context, fn work) (int, error) {
		deadline := time.Now().Add(fleetMaxWait)
		waiting, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		for {
			result, err := limiter.Allow(waiting, redisKey, limit)
			switch {
			case err != nil:
				return 0, err
			case result.Allowed > 0:
				return fn(ctx)
			case result.RetryAfter > time.Until(deadline):
				return 0, errTooLong
			}
			time.Sleep(result.RetryAfter)
		}
	}
}
