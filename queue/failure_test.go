package queue

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

func TestPostponementsCostNoAttempts(t *testing.T) {
	for name, err := range map[string]error{
		"throttle":               sluice.Throttled(errBoom, 10*time.Minute),
		"spent quota":            sluice.Mark(errBoom, sluice.Verdict{Class: sluice.ClassExhausted, RetryAfter: 10 * time.Minute}),
		"refusal by a 2nd guard": fmt.Errorf("post: %w", &sluice.Error{Reason: sluice.ReasonBreakerOpen, RetryAfter: 10 * time.Minute}),
	} {
		bubble(t, name, func(t *testing.T) {
			config := Config[string]{Store: newTestStore(), Attempts: 1, Handle: failFirst(err, err, err)}
			r := newRig(t, sluice.Config{}, config)
			r.add(Job[string]{Call: sluice.Call{NonIdempotent: true}})
			stop := r.start()
			pass(time.Minute)
			stop()

			r = newRig(t, sluice.Config{}, config) // a new guard knows of no pause
			r.start()
			pass(time.Hour)
			require.Len(t, r.seen(), 3)
			for i, run := range r.seen() {
				assert.Equal(t, 1, run.Attempt)
				assert.GreaterOrEqual(t, run.at, time.Duration(9+10*i)*time.Minute)
				assert.Less(t, run.at, time.Duration(10+10*i)*time.Minute+30*time.Second)
			}
			assert.Equal(t, Stats{Name: "default", Enqueued: 1, Handled: 1, Postponed: 3}, r.Stats())
		})
	}
}

func TestFailuresBackOffInOneLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sluice.Config{Retry: sluice.RetryConfig{Attempts: 10}}, Config[string]{
			Attempts: 6, Backoff: time.Minute, MaxBackoff: 5 * time.Minute, Handle: func(context.Context, string) error { return errBoom },
		})
		id := r.add(Job[string]{})
		r.start()
		pass(time.Hour)
		runs := r.seen()
		require.Len(t, runs, 6)
		for i, minutes := range []float64{1, 2, 4, 5, 5} {
			gap := runs[i+1].at - runs[i].at
			assert.True(t, minutes/2 <= gap.Minutes() && gap.Minutes() <= minutes, "gap %d is %v", i, gap)
			assert.Equal(t, Delivery{ID: id, Attempt: i + 2, Enqueued: runs[0].Enqueued}, runs[i+1].Delivery)
		}
	})
}

func TestCausesOfDeath(t *testing.T) {
	returns := func(err error) func() error { return func() error { return err } }
	once := sluice.Call{NonIdempotent: true}
	limited := &sluice.Error{Reason: sluice.ReasonLimited, RetryAfter: time.Minute}
	for name, c := range map[string]struct {
		call   sluice.Call
		handle func() error
		cause  Cause
		text   string
		runs   int
	}{
		"permanent":       {handle: returns(sluice.Permanent(errBoom)), cause: CausePermanent, text: "boom", runs: 1},
		"not found":       {handle: returns(sluice.ErrNotFound), cause: CausePermanent, text: "not found", runs: 1},
		"no retry":        {handle: returns(sluice.Mark(errBoom, sluice.Verdict{NoRetry: true})), cause: CausePermanent, text: "boom", runs: 1},
		"over the quota":  {call: sluice.Call{Cost: 101}, cause: CausePermanent, text: "invalid"},
		"out of attempts": {handle: returns(errBoom), cause: CauseOutOfAttempts, text: "boom", runs: 3},
		"own attempts":    {call: sluice.Call{Attempts: 5}, handle: returns(errBoom), cause: CauseOutOfAttempts, text: "boom", runs: 5},
		"unauthorized":    {call: once, handle: returns(sluice.ErrUnauthorized), cause: CauseUnauthorized, text: "unauthorized", runs: 3},
		"unknown outcome": {call: once, handle: returns(errBoom), cause: CauseUnknownOutcome, text: "boom", runs: 1},
		"never applied": {
			call: once, handle: returns(sluice.Mark(errBoom, sluice.Verdict{NotApplied: true})), cause: CauseOutOfAttempts, text: "boom", runs: 3,
		},
		"throttle that forbids a retry": {
			call: once, handle: returns(sluice.Mark(errBoom, sluice.Verdict{Class: sluice.ClassThrottled, NoRetry: true})), cause: CauseUnknownOutcome, text: "boom", runs: 1,
		},
		"refusal marked permanent": {handle: returns(sluice.Permanent(limited)), cause: CausePermanent, text: "limited", runs: 1},
		"refusal marked unsure":    {call: once, handle: returns(sluice.Mark(limited, sluice.Verdict{})), cause: CauseUnknownOutcome, text: "limited", runs: 1},

		"panic":  {handle: func() error { panic("oops") }, cause: CausePanic, text: "panic: oops", runs: 1},
		"goexit": {handle: func() error { runtime.Goexit(); return nil }, cause: CausePanic, text: "Goexit", runs: 1},
	} {
		bubble(t, name, func(t *testing.T) {
			guard := perSecond(100)
			guard.MaxInFlight = 1
			r := newRig(t, guard, Config[string]{Attempts: 3, Workers: 1, Handle: func(_ context.Context, p string) error {
				if p == "next" {
					return nil
				}
				return c.handle()
			}})
			id := r.add(Job[string]{Payload: "doomed", Call: c.call})
			r.add(Job[string]{Payload: "next"})
			r.start()
			pass(time.Hour)
			letter, err := r.DeadLetter(id)
			require.NoError(t, err)
			assert.Equal(t, c.cause, letter.Cause)
			assert.Contains(t, letter.Error, c.text)
			assert.Equal(t, c.runs, letter.Attempts)
			assert.Len(t, r.times("doomed"), c.runs)
			assert.Len(t, r.times("next"), 1)
		})
	}
}

func TestUndecodablePayloadIsKeptAndCostsNoQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newTestStore()
		r := newRig(t, sluice.Config{}, Config[string]{Store: store})
		r.add(Job[string]{Payload: "text"})
		q, err := New(r.guard, Config[int]{Store: store, Logger: silent, Handle: func(context.Context, int) error { return nil }})
		require.NoError(t, err)
		start(t, q)
		synctest.Wait()
		letter := letters(t, q)[0]
		assert.Equal(t, CauseUndecodable, letter.Cause)
		assert.JSONEq(t, `"text"`, string(letter.Payload))
		assert.Zero(t, r.guard.Stats().Admitted)
	})
}

func TestSecretsReachNoFileLogOrError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		store := newTestStore()
		leaky := fmt.Errorf("%w %s", &url.Error{Op: "Post", URL: "https://u:SECRET@api.test/ship?session=SECRET", Err: errBoom}, strings.Repeat("é", 2000))
		r := newRig(t, sluice.Config{}, Config[string]{Store: store, Logger: slog.New(slog.NewTextHandler(&out, nil)), Handle: func(_ context.Context, p string) error {
			if p == "panic" {
				panic(leaky)
			}
			return sluice.Permanent(leaky)
		}})
		r.add(Job[string]{Payload: "panic"})
		_, _, err := r.TryNow(t.Context(), Job[string]{})
		stop := r.start()
		pass(25 * time.Hour)
		stop()
		fmt.Fprint(&out, err)
		for _, c := range store.records() {
			out.Write(c.Value)
		}
		assert.Contains(t, out.String(), "api.test/ship")
		assert.NotContains(t, out.String(), "SECRET")
		assert.LessOrEqual(t, len(letters(t, r.Queue)[0].Error), maxDetail)
	})
}

func TestCrashesCondemnOnlyTheCulprit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newTestStore()
		r := newRig(t, sluice.Config{}, Config[string]{Store: store})
		r.add(Job[string]{Payload: "before"})
		r.add(Job[string]{Payload: "culprit"})
		r.add(Job[string]{Payload: "after"})
		r.add(Job[string]{Payload: "once", Call: sluice.Call{NonIdempotent: true}})
		var runs []run
		for range 4 {
			current := store
			r = newRig(t, sluice.Config{}, Config[string]{Store: current, MaxCrashes: 3, Handle: func(_ context.Context, p string) error {
				if time.Sleep(time.Second); p == "culprit" {
					store = current.crash()
					runs = append(runs, r.seen()...)
					return nil
				}
				time.Sleep(time.Second)
				return nil
			}})
			stop := r.start()
			pass(time.Minute)
			stop()
		}
		assert.Equal(t, []CauseCount{{CauseCrash, 1}, {CauseUnknownOutcome, 1}}, r.Stats().DeadByCause)
		assert.EqualValues(t, 2, r.Stats().Handled)
		attempts := map[string][]int{}
		for _, run := range slices.Concat(runs, r.seen()) {
			attempts[run.payload] = append(attempts[run.payload], run.Attempt)
		}
		assert.Equal(t, map[string][]int{"before": {1, 2, 3}, "culprit": {1, 2, 3}, "after": {1, 2, 3}, "once": {1}}, attempts)
	})
}

func TestShutdownFinishesJobsOrPutsThemBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newTestStore()
		r := newRig(t, sluice.Config{}, Config[string]{Store: store, Workers: 3, Attempts: 1, Handle: func(ctx context.Context, p string) error {
			if p == "quick" {
				time.Sleep(5 * time.Second)
			} else {
				<-ctx.Done()
			}
			return ctx.Err()
		}})
		r.add(Job[string]{Payload: "quick"})
		r.add(Job[string]{Payload: "slow"})
		r.add(Job[string]{Payload: "once", Call: sluice.Call{NonIdempotent: true}})
		r.add(Job[string]{Payload: "unstarted"})
		stop := r.start()
		synctest.Wait()
		stop()
		assert.Equal(t, 10*time.Second, time.Since(r.began))
		assert.Equal(t, []CauseCount{{CauseUnknownOutcome, 1}}, r.Stats().DeadByCause)

		r = newRig(t, sluice.Config{}, Config[string]{Store: store, Workers: 1, MaxCrashes: 1})
		r.start()
		synctest.Wait()
		assert.Equal(t, []string{"slow", "unstarted"}, r.order())
	})
}

func TestClosedGuardEndsRunAndKeepsTheJobs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sluice.Config{}, Config[string]{})
		require.NoError(t, r.guard.Close())
		r.add(Job[string]{})
		assert.ErrorIs(t, r.Run(t.Context()), sluice.ErrClosed)
		assert.Equal(t, 1, r.Stats().Ready)
	})
}

func TestRunOutlastsAFailingStore(t *testing.T) {
	for name, breakAt := range map[string]time.Duration{"before a job": 0, "during a job": time.Second / 2} {
		bubble(t, name, func(t *testing.T) {
			store := newTestStore()
			r := newRig(t, sluice.Config{}, Config[string]{Store: store, Workers: 1, Handle: func(context.Context, string) error {
				time.Sleep(time.Second)
				return nil
			}})
			once := sluice.Call{NonIdempotent: true}
			r.add(Job[string]{Payload: "a", Call: once})
			r.add(Job[string]{Payload: "b", Call: once})
			r.add(Job[string]{Payload: "c", Call: once, NotBefore: time.Now().Add(time.Minute)})
			time.AfterFunc(breakAt, func() { store.broken.Store(true) })
			synctest.Wait()
			r.start()
			pass(time.Hour)
			assert.True(t, r.Stats().Failing)
			assert.Less(t, store.writes.Load(), int64(10*60), "a few tries a minute")
			_, err := r.Enqueue(t.Context(), Job[string]{})
			assert.ErrorContains(t, err, "no space left")

			store.broken.Store(false)
			pass(2 * time.Minute)
			assert.Equal(t, []string{"a", "b", "c"}, r.order())
			assert.Equal(t, Stats{Name: "default", Enqueued: 3, Handled: 3}, r.Stats())
		})
	}
}

func TestDamagedJobBlocksOnlyItsLane(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newTestStore()
		r := newRig(t, sluice.Config{}, Config[string]{Store: store})
		r.add(Job[string]{})
		for _, c := range store.records() {
			if c.Space == r.backlog.spaces.ready {
				c.Value = []byte("junk")
				require.NoError(t, store.Write([]sluice.Change{c}))
			}
		}
		r.add(Job[string]{Payload: "sound", Call: sluice.Call{Account: "other"}})
		r.start()
		pass(time.Minute)
		assert.Equal(t, []string{"sound"}, r.order())
		assert.True(t, r.Stats().Failing)
		assert.Equal(t, 1, r.Stats().Ready)
	})
}
