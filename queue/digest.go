package queue

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/callback"
)

// A Digest reports on the dead letters. [Queue.Run] makes one each
// [Config.DigestEvery], unless none is held and no job has died since the last.
// One that fell due while the process was down is made at the next Run.
type Digest struct {
	Queue string
	// Since is when the previous digest was due, and Until is now.
	Since, Until time.Time
	// Groups has an entry for each cause, those with most new deaths first.
	Groups []DigestGroup
}

// A DigestGroup sums up the dead letters of one [Cause].
type DigestGroup struct {
	Cause Cause
	// New counts the deaths since the last digest, and Held the dead letters
	// still in the queue, old and new.
	New, Held int
	// Example is the [DeadLetter.Error] of one of them, or empty if none is
	// among the first 10,000 dead letters.
	Example string
}

// String gives the digest as plain text, with a line for each cause.
func (d Digest) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "dead letters in queue %q:", d.Queue)
	for _, g := range d.Groups {
		fmt.Fprintf(&b, "\n%s: %d new, %d held", g.Cause, g.New, g.Held)
		if g.Example != "" {
			fmt.Fprintf(&b, ", such as %q", g.Example)
		}
	}
	return b.String()
}

const (
	digestRetry    = 10 * time.Minute
	digestExamples = 10_000
)

func (q *Queue[T]) sendDigests(ctx context.Context) {
	every := q.config.DigestEvery
	for ctx.Err() == nil {
		s, now := q.backlog.committed(), time.Now()
		elapsed := now.Sub(time.Unix(0, s.Digested))
		wait := min(every-elapsed, longestNap)
		// A clock set far back must not put the next digest years away.
		if elapsed >= every || elapsed < -every {
			err := q.sendDigest(ctx, s, now, now.Add(-(elapsed % every).Abs()))
			if err == nil {
				continue
			}
			q.backlog.log.Error("the digest failed and will be sent again", "error", describe(err))
			wait = min(every, digestRetry)
		}
		select {
		case <-ctx.Done():
		case <-time.After(wait):
		}
	}
}

// sendDigest reports on s, and then records that the digest due at due is done.
func (q *Queue[T]) sendDigest(ctx context.Context, s summary, now, due time.Time) error {
	if len(s.Dead)+len(s.Unreported) > 0 {
		d := Digest{Queue: q.config.Name, Since: time.Unix(0, s.Digested), Until: now, Groups: q.digestGroups(s)}
		for _, g := range d.Groups {
			q.backlog.log.Warn("dead letter digest", "cause", g.Cause, "new", g.New, "held", g.Held, "example", g.Example)
		}
		if err := q.callOnDigest(ctx, d); err != nil {
			return err
		}
	}
	return q.backlog.update(func(tx *txn) error {
		tx.summary.Digested = due.UnixNano()
		for cause, n := range s.Unreported {
			tally(&tx.summary.Unreported, cause, -n)
		}
		return nil
	})
}

func (q *Queue[T]) digestGroups(s summary) []DigestGroup {
	examples, seen := map[Cause]string{}, 0
	for letter, err := range q.DeadLetters() {
		if seen++; err != nil || seen > digestExamples {
			break // the counts matter more than the examples
		}
		examples[letter.Cause] = letter.Error
	}
	causes := map[Cause]int{}
	maps.Copy(causes, s.Dead)
	maps.Copy(causes, s.Unreported)
	var groups []DigestGroup
	for cause := range causes {
		groups = append(groups, DigestGroup{cause, s.Unreported[cause], s.Dead[cause], examples[cause]})
	}
	slices.SortFunc(groups, func(a, b DigestGroup) int {
		return cmp.Or(b.New-a.New, b.Held-a.Held, cmp.Compare(a.Cause, b.Cause))
	})
	return groups
}

// callOnDigest gives the callback a goroutine, so that neither a Goexit nor a hang ends the digests.
func (q *Queue[T]) callOnDigest(ctx context.Context, d Digest) error {
	if q.config.OnDigest == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, max(q.config.DigestEvery, digestRetry))
	defer cancel()
	return new(callback.Group).Do("OnDigest", func() (err error) {
		defer func() {
			if r := recover(); r != nil {
				err = q.panicked(r)
			}
		}()
		return q.config.OnDigest(ctx, d)
	}, ctx.Done(), max(q.config.Grace, callback.Grace))
}
