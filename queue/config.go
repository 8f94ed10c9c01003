package queue

import (
	"context"
	"log/slog"
	"strings"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/check"
)

// Config configures a [Queue]. It needs only Handle.
type Config[T any] struct {
	// Name identifies the queue in the Store, statistics and logs. It may not
	// contain a slash. Default "default".
	Name string
	// Store keeps the jobs. Without one they are held in memory, and all of
	// them, dead letters included, are lost when the process ends.
	Store sluice.Store

	// Handle calls the provider. Its errors are classified as those of any guarded
	// function. A call that it makes on the same guard, with its ctx, runs on the
	// job's permit, and further calls pay their own way: see docs/handlers.md.
	Handle func(ctx context.Context, payload T) error
	// Workers bounds the jobs that [Queue.Run] handles at once. A handler that runs far
	// longer than usual, and for at least 10 seconds, stops counting against it for other
	// accounts. So one account never has more than Workers running, and all together
	// never more than four times as many. Default 16.
	Workers int
	// Grace is how long running jobs may go on after Run's context ends, before
	// their own is canceled. Default 10 seconds.
	Grace time.Duration
	// OffPeak is the part of each day in which jobs marked OffPeak may start.
	OffPeak Window

	// Attempts is the number of failures that make a job a dead letter, unless
	// its Call.Attempts is set. Default 25, which with the default backoff
	// takes about five hours.
	Attempts int
	// Backoff is the longest delay after a job's first failure. It doubles with
	// each failure up to MaxBackoff, and up to half is taken off at random.
	// Defaults 1 second, and 30 minutes or Backoff if that is longer.
	Backoff, MaxBackoff time.Duration
	// MaxCrashes is the number of times that the process may die while a job
	// runs before the job becomes a dead letter. Default 5.
	MaxCrashes int

	// MaxJobs and MaxBytes bound what is held, dead letters included. Bytes are
	// those of each job's JSON payload, Key, Sequence, endpoint and account.
	// Defaults 5,000,000 and 1 GiB, or without a Store 100,000 and 256 MiB.
	MaxJobs  int
	MaxBytes int64
	// MaxPayload bounds the JSON of one payload. Default 1 MiB.
	MaxPayload int

	// OnDigest, if set, is given each [Digest]. If it fails or panics, the
	// digest is offered again within ten minutes. Its context ends with Run's, or
	// after DigestEvery and at least ten minutes. If it then outlasts Grace, and
	// at least 5 seconds, it is abandoned and has failed.
	OnDigest func(context.Context, Digest) error
	// DigestEvery is the time between digests. Default 24 hours.
	DigestEvery time.Duration
	// Logger is told of dead letters, digests, hand-overs, the backlog that Run
	// leaves and failures of the Store. The default is [slog.Default], so that
	// no job dies unseen.
	Logger *slog.Logger
}

// complete checks c and fills in its defaults.
func (c *Config[T]) complete() error {
	var bad check.Fields
	if c.Name == "" {
		c.Name = "default"
	}
	if c.Logger == nil {
		c.Logger = slog.Default()
	}
	bad.Require(len(c.Name) <= maxNameLen && !strings.Contains(c.Name, "/"), "Config.Name must be at most %d bytes long, with no slash", maxNameLen)
	bad.Require(c.Handle != nil, "Config.Handle is nil")
	maxJobs, maxBytes := 5_000_000, int64(1<<30)
	if c.Store == nil {
		c.Store, maxJobs, maxBytes = newMemoryStore(), 100_000, 256<<20
	} else {
		c.Store = containedStore{c.Store}
	}
	bad.Add(c.OffPeak.check())
	check.OrDefault(&bad, "Config.Workers", &c.Workers, 16)
	check.OrDefault(&bad, "Config.Grace", &c.Grace, 10*time.Second)
	check.OrDefault(&bad, "Config.Attempts", &c.Attempts, 25)
	check.OrDefault(&bad, "Config.Backoff", &c.Backoff, time.Second)
	check.OrDefault(&bad, "Config.MaxCrashes", &c.MaxCrashes, 5)
	check.OrDefault(&bad, "Config.MaxJobs", &c.MaxJobs, maxJobs)
	check.OrDefault(&bad, "Config.MaxBytes", &c.MaxBytes, maxBytes)
	check.OrDefault(&bad, "Config.MaxPayload", &c.MaxPayload, 1<<20)
	check.OrDefault(&bad, "Config.DigestEvery", &c.DigestEvery, 24*time.Hour)
	if c.MaxBackoff == 0 {
		c.MaxBackoff = max(c.Backoff, 30*time.Minute)
	}
	bad.Require(c.MaxBackoff >= c.Backoff && c.MaxBackoff <= longestBackoff, "Config.MaxBackoff is %v; it must be from Backoff to 366 days", c.MaxBackoff)
	return bad.Err("queue")
}

const longestBackoff = 366 * 24 * time.Hour
