package queue

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

type sender = func(context.Context, io.Reader) error

func discard(_ context.Context, stream io.Reader) error {
	_, err := io.Copy(io.Discard, stream)
	return err
}

func (r *rig) importing(ctx context.Context, stream io.Reader) error {
	_, err := r.Import(ctx, stream)
	return err
}

var errReplyLost = errors.New("the reply was lost")

func (r *rig) handTo(name string, peer *rig) int {
	n, err := r.HandOver(r.t.Context(), name, peer.importing)
	require.NoError(r.t, err)
	require.NoError(r.t, r.backlog.stay()) // as Run would, so that the test can go on using it
	return n
}

// offerTo is a hand-over whose confirmation never arrives.
func (r *rig) offerTo(name string, send sender) {
	_, err := r.HandOver(r.t.Context(), name, func(ctx context.Context, stream io.Reader) error {
		require.NoError(r.t, send(ctx, stream))
		return errReplyLost
	})
	require.ErrorIs(r.t, err, errReplyLost)
}

func (r *rig) stream() []byte {
	var saved bytes.Buffer
	r.offerTo("file", func(_ context.Context, stream io.Reader) error {
		_, err := saved.ReadFrom(stream)
		return err
	})
	return saved.Bytes()
}

func (r *rig) runAll() []string {
	stop := r.start()
	defer stop()
	require.NoError(r.t, r.Drain(r.t.Context()))
	return r.order()
}

func TestEverythingTravels(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rigOn := func(store sluice.Store) *rig {
			return newRig(t, sluice.Config{}, Config[string]{
				Store: store, Workers: 1, Handle: failByName, Backoff: time.Hour, OffPeak: Window{From: 5 * time.Hour, To: 6 * time.Hour},
			})
		}
		store := newTestStore()
		a, b := rigOn(store), rigOn(newTestStore())
		a.bury(Job[string]{Payload: "dead", Key: "k", Sequence: "s"})
		_, _, err := a.TryNow(t.Context(), jobOf("z", "flaky"))
		require.NoError(t, err)
		a.add(Job[string]{Payload: "background", Call: sluice.Call{Priority: sluice.Background}})
		keyed := a.add(Job[string]{Payload: "z\t1\n", Key: "k", Sequence: "s", Call: sluice.Call{
			Account: "z", Endpoint: "e", Cost: 2, Attempts: 7, NonIdempotent: true, Units: sluice.Units{Points: 3},
		}})
		a.add(jobOf("a", "a"))
		a.add(Job[string]{Payload: "follower", Sequence: "s", Call: sluice.Call{Priority: sluice.Critical}})
		a.add(Job[string]{Payload: "critical", Call: sluice.Call{Priority: sluice.Critical}})
		a.add(Job[string]{Payload: "delayed", NotBefore: time.Now().Add(2 * time.Hour)})
		a.add(Job[string]{Payload: "off-peak", OffPeak: true})
		a.add(jobOf("paused", "paused"))
		require.NoError(t, a.Pause("paused"))
		snapshot := func(r *rig) []any {
			return []any{r.listed(""), r.listed("a"), r.listed("z"), r.listed("paused"), letters(t, r.Queue), r.PausedAccounts(), r.Stats().Bytes}
		}
		before := snapshot(a)

		assert.Equal(t, 10, a.handTo("b", b))
		assert.Equal(t, before, snapshot(b))
		assert.Equal(t, keyed, b.add(Job[string]{Key: "k"}))
		assert.Len(t, store.records(), 3, "only the summary, the owner and the pause are left")
		assert.Equal(t, []uint64{10, 10, 0}, []uint64{a.Stats().HandedOver, b.Stats().Imported, b.Stats().Enqueued})
		audit(t, a.Queue)
		audit(t, b.Queue)

		b.start()
		pass(day)
		assert.Equal(t, []string{"critical", "z\t1\n", "follower", "a", "background", "flaky", "delayed", "off-peak"}, b.order())
		assert.Equal(t, 2, b.seen()[5].Attempt)
	})
}

func TestLeaverThatComesBackIsStillPaused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newTestStore()
		a, b := plainRig(t, store), plainRig(t, nil)
		a.add(jobOf("shop", "first"))
		require.NoError(t, a.Pause("shop"))
		a.handTo("b", b)
		assert.Equal(t, []string{"shop"}, a.PausedAccounts())
		require.NoError(t, b.Resume("shop"))

		a = plainRig(t, store.crash())
		a.add(jobOf("shop", "second"))
		stop := a.start()
		pass(time.Minute)
		stop()
		assert.Empty(t, a.order())
		a.handTo("b", b)
		assert.Equal(t, []string{"shop"}, b.PausedAccounts(), "the pause travels with the new job")
		audit(t, a.Queue)
	})
}

func TestRunningPeerKeepsTheOrderOfALargeImport(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newTestStore()
		a, b := plainRig(t, nil), plainRig(t, store)
		var want []string
		fill(t, a.Queue, pageJobs+100, func(i int) Job[string] {
			want = append(want, strconv.Itoa(i))
			return Job[string]{Payload: want[i], Call: sluice.Call{Account: strconv.Itoa(i % 7)}, Sequence: []string{"", "s", "t"}[i%3]}
		})
		store.writeTime.Store(int64(time.Millisecond))
		b.start()
		a.handTo("b", b)
		require.NoError(t, b.Drain(t.Context()))
		assert.Equal(t, want, b.order())
	})
}

func TestImportedJobsJoinASequenceByAge(t *testing.T) {
	for name, c := range map[string]struct {
		first   string
		running bool
		want    []string
	}{
		"behind an older head":  {"b", false, []string{"slow 0", "slow 1", "slow 2", "slow 3", "new"}},
		"before a younger head": {"a", false, []string{"slow 0", "slow 1", "slow 2", "slow 3", "new"}},
		"behind a running head": {"a", true, []string{"slow 1", "slow 0", "slow 2", "slow 3", "new"}},
	} {
		bubble(t, name, func(t *testing.T) {
			a, b := plainRig(t, nil), plainRig(t, nil)
			turns := []*rig{a, b}
			if c.first == "b" {
				turns = []*rig{b, a}
			}
			for i := range 4 {
				turns[i%2].add(inSequence("s", "slow "+strconv.Itoa(i)))
				pass(time.Millisecond)
			}
			if c.running {
				b.start()
				synctest.Wait()
			}
			a.handTo("b", b)
			b.add(inSequence("s", "new"))
			audit(t, b.Queue)
			if !c.running {
				b.start()
			}
			pass(time.Minute)
			assert.Equal(t, c.want, b.order())
		})
	}
}

func TestImportedJobIsNotMergedByKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := plainRig(t, nil), plainRig(t, nil)
		a.add(Job[string]{Payload: "a", Key: "k"})
		own := b.add(Job[string]{Payload: "b", Key: "k"})
		a.handTo("b", b)
		assert.Equal(t, own, b.add(Job[string]{Key: "k"}))
		assert.ElementsMatch(t, []string{"a", "b"}, b.runAll())
		audit(t, b.Queue)
	})
}

func TestImportingTwiceAddsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newTestStore()
		a, b := plainRig(t, nil), plainRig(t, store)
		dead := a.bury(jobOf("", "dead"))
		a.add(jobOf("", "handled"))
		canceled := a.add(jobOf("", "canceled"))
		require.NoError(t, a.Pause("shop"))
		stream := a.stream()
		added := func() int {
			n, err := b.Import(t.Context(), bytes.NewReader(stream))
			require.NoError(t, err)
			return n
		}
		assert.Equal(t, []int{3, 0}, []int{added(), added()})
		require.NoError(t, errors.Join(b.Cancel(canceled), b.Delete(dead), b.Resume("shop")))
		assert.Equal(t, []string{"handled"}, b.runAll())

		b = plainRig(t, store.crash())
		assert.Zero(t, added())
		assert.Empty(t, b.PausedAccounts())
		audit(t, b.Queue)
	})
}

func TestMemoryOfImportsIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := plainRig(t, nil)
		b.backlog.maxArrivals = 3
		var streams [][]byte
		for i := range 5 {
			a := plainRig(t, nil)
			a.add(jobOf("", strconv.Itoa(i)))
			streams = append(streams, a.stream())
			require.NoError(t, b.importing(t.Context(), bytes.NewReader(streams[i])))
		}
		b.runAll()
		assert.Len(t, recordsOf(t, b.backlog.store, b.backlog.spaces.imported), 3)
		for _, i := range []int{4, 3, 2, 1} {
			require.NoError(t, b.importing(t.Context(), bytes.NewReader(streams[i])))
		}
		assert.Equal(t, []string{"1"}, payloadsOf(b.listed("")))
		audit(t, b.Queue)
	})
}

// Each step is a hand-over between two of three queues, confirmed or not.
func TestNoRouteLosesAJob(t *testing.T) {
	const choices = 3 * 2 * 2
	routes := 1
	for range sized(3, 5) {
		routes *= choices
	}
	g := newGuard(t, sluice.Config{})
	for route := range routes {
		if from := route % 3; from != 0 {
			continue // the job begins in the first
		}
		var queues [3]*rig
		for i := range queues {
			q, err := New(g, Config[string]{Handle: failByName, Logger: silent})
			require.NoError(t, err)
			q.backlog.summary.Reserved = true // saves time
			queues[i] = &rig{Queue: q, t: t}
		}
		queues[0].add(jobOf("", "job"))
		confirmed := true
		for steps, left := route, routes; left > 1; steps, left = steps/choices, left/choices {
			from, to := steps%3, (steps%3+1+steps/3%2)%3
			if steps/6%2 == 0 {
				queues[from].handTo(strconv.Itoa(to), queues[to])
			} else {
				queues[from].offerTo(strconv.Itoa(to), queues[to].importing)
				confirmed = false
			}
			copies := queues[0].Stats().Ready + queues[1].Stats().Ready + queues[2].Stats().Ready
			require.True(t, copies == 1 || copies > 1 && !confirmed, "route %d leaves %d copies", route, copies)
		}
	}
}

func TestSourceWorksBetweenTwoTries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newTestStore()
		a, b := plainRig(t, store), plainRig(t, nil)
		requeued := a.bury(jobOf("", "dead, and requeued"))
		a.add(inSequence("s", "slow 1"))
		a.add(inSequence("s", "2"))
		a.offerTo("b", b.importing)

		a = plainRig(t, store.crash())
		stop := a.start()
		synctest.Wait()
		stop()
		assert.Equal(t, []string{"slow 1"}, a.order())
		a.add(inSequence("s", "3"))
		require.NoError(t, a.Requeue(requeued))
		assert.Equal(t, 3, a.handTo("b", b))
		assert.Equal(t, []string{"slow 1", "2", "3", "dead, and requeued"}, b.runAll())
		assert.Zero(t, b.Stats().Dead)
		audit(t, b.Queue)
	})
}

func TestNonIdempotentJobIsNeverSentByTwoQueues(t *testing.T) {
	once := func(payload string) Job[string] {
		return Job[string]{Payload: payload, Call: sluice.Call{NonIdempotent: true}}
	}
	unconfirmed := func(t *testing.T) (a, b *rig) {
		store := newTestStore()
		a, b = plainRig(t, store), plainRig(t, nil)
		a.add(once("once"))
		a.offerTo("b", b.importing)
		return plainRig(t, store.crash()), b
	}
	bubble(t, "the source runs again", func(t *testing.T) {
		a, _ := unconfirmed(t)
		a.add(once("later"))
		assert.Equal(t, []string{"later"}, a.runAll())
		letter := letters(t, a.Queue)[0]
		assert.Equal(t, CauseUnknownOutcome, letter.Cause)
		assert.Contains(t, letter.Error, `peer "b" may have taken the job`)
		assert.Zero(t, letter.Attempts)
		require.NoError(t, a.Requeue(letter.ID))
		assert.Equal(t, []string{"later", "once"}, a.runAll())
		audit(t, a.Queue)
	})
	bubble(t, "a repeat to the same peer", func(t *testing.T) {
		a, _ := unconfirmed(t)
		restored := plainRig(t, nil) // the peer had not got the stream after all
		a.handTo("b", restored)
		assert.Equal(t, []string{"once"}, restored.runAll())
	})
	bubble(t, "a repeat to another peer", func(t *testing.T) {
		a, b := unconfirmed(t)
		c := plainRig(t, nil)
		a.handTo("c", c)
		assert.Empty(t, c.runAll())
		assert.Equal(t, CauseUnknownOutcome, letters(t, c.Queue)[0].Cause)
		assert.Equal(t, []string{"once"}, b.runAll())
	})
	bubble(t, "two repeats to another peer", func(t *testing.T) {
		a, _ := unconfirmed(t)
		a.offerTo("c", func(_ context.Context, stream io.Reader) error { return discard(t.Context(), stream) })
		c := plainRig(t, nil)
		a.handTo("c", c)
		assert.Empty(t, c.runAll())
	})
	bubble(t, "no doubt after a refusal or a cut", func(t *testing.T) {
		a, c := plainRig(t, nil), plainRig(t, nil)
		a.add(once("once"))
		_, err := a.HandOver(t.Context(), "full", func(ctx context.Context, stream io.Reader) error {
			return errors.Join(discard(ctx, stream), ErrNotImported)
		})
		require.Error(t, err)
		_, err = a.HandOver(t.Context(), "down", func(context.Context, io.Reader) error { return errBoom })
		require.Error(t, err)
		_, err = a.HandOver(t.Context(), "cut", func(_ context.Context, stream io.Reader) error {
			_, err := stream.Read(make([]byte, 4096)) // all but the last line
			return errors.Join(err, errBoom)
		})
		require.Error(t, err)
		a.handTo("c", c)
		assert.Equal(t, []string{"once"}, c.runAll())
	})
}

func TestOfferedJobThatComesBackIsSentOnce(t *testing.T) {
	for name, sentByPeer := range map[string]bool{"waiting": false, "dead": true} {
		bubble(t, name, func(t *testing.T) {
			a, b := plainRig(t, nil), plainRig(t, nil)
			a.add(Job[string]{Payload: "dead", Key: "k", Sequence: "s", Call: sluice.Call{NonIdempotent: true}})
			a.offerTo("b", b.importing)
			a.add(inSequence("s", "follower"))
			if sentByPeer {
				b.runAll()
			}
			b.handTo("a", a)
			audit(t, a.Queue)
			last := a
			if sentByPeer {
				a.handTo("b", b)
				last = b
			}
			assert.Equal(t, []string{"dead", "follower"}, last.runAll())
			assert.Equal(t, []CauseCount{{CausePermanent, 1}}, last.Stats().DeadByCause)
			audit(t, last.Queue)
		})
	}
}

// Each step is a Run, or a hand-over that is confirmed, unconfirmed or lost on its way.
func TestNoRouteSendsANonIdempotentJobTwice(t *testing.T) {
	for seed := range uint64(sized(40, 20_000)) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			queues := make([]*rig, 2+seed%2)
			for i := range queues {
				queues[i] = plainRig(t, nil)
				queues[i].backlog.summary.Reserved = true // saves time
			}
			queues[0].add(Job[string]{Payload: []string{"dead", "handled"}[seed/2%2], Call: sluice.Call{NonIdempotent: true}})
			for range 12 {
				from := random.IntN(len(queues))
				to := (from + 1 + random.IntN(len(queues)-1)) % len(queues)
				switch random.IntN(6) {
				case 0:
					queues[from].runAll()
				case 1:
					queues[from].offerTo(strconv.Itoa(to), discard)
				case 2, 3:
					queues[from].offerTo(strconv.Itoa(to), queues[to].importing)
				default:
					queues[from].handTo(strconv.Itoa(to), queues[to])
				}
			}
			sent, dead := 0, 0
			for _, r := range queues {
				sent += len(r.runAll())
				dead += r.Stats().Dead
			}
			require.True(t, sent == 1 || sent == 0 && dead > 0, "seed %d sent it %d times, and left %d dead letters", seed, sent, dead)
		})
	}
}

func TestPeerRefusesWhatItCannotTake(t *testing.T) {
	night := Window{From: time.Hour, To: 2 * time.Hour}
	for want, c := range map[string]struct {
		config Config[string]
		is     error
	}{
		"MaxJobs is 2":                       {Config[string]{OffPeak: night, MaxJobs: 2}, ErrFull},
		"MaxBytes is 1000":                   {Config[string]{OffPeak: night, MaxBytes: 1000}, ErrFull},
		"100002 bytes, and MaxPayload is 99": {Config[string]{OffPeak: night, MaxPayload: 99_000}, ErrTooLarge},
		"MaxPayload is 10":                   {Config[string]{OffPeak: night, MaxPayload: 10}, ErrTooLarge},
		"Config.OffPeak is not set":          {Config[string]{}, ErrNotImported},
		`another Name, "default"`:            {Config[string]{OffPeak: night, Name: "other"}, ErrNotImported},
	} {
		a, b := newRig(t, sluice.Config{}, Config[string]{OffPeak: night}), newRig(t, sluice.Config{}, c.config)
		a.add(Job[string]{})
		a.add(Job[string]{Payload: strings.Repeat("x", 100_000)})
		a.add(Job[string]{OffPeak: true})
		require.NoError(t, a.Pause("shop"))
		_, err := a.HandOver(t.Context(), "b", b.importing)
		assert.ErrorContains(t, err, want)
		assert.ErrorIs(t, err, c.is)
		assert.ErrorIs(t, err, ErrNotImported)
		assert.Equal(t, []int{3, 0, 0}, []int{a.Stats().Ready, b.Stats().Ready, b.Stats().PausedAccounts})
		audit(t, b.Queue)
		a.add(Job[string]{})
	}
}

func TestSourceKeepsItsJobsUnlessSendTookThemAll(t *testing.T) {
	r := plainRig(t, nil)
	r.add(jobOf("", "job"))
	for want, send := range map[string]sender{
		"before it had read the whole stream": func(context.Context, io.Reader) error { return nil },
		ErrHandingOver.Error():                r.importing,
		"http://peer/jobs": func(context.Context, io.Reader) error {
			return errors.New(`Post "http://peer/jobs?token=secret": refused`)
		},
		"needs the name of a peer and a function": nil,
	} {
		_, err := r.HandOver(t.Context(), "peer", send)
		assert.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "secret")
	}
	assert.Panics(t, func() {
		_, _ = r.HandOver(t.Context(), "peer", func(context.Context, io.Reader) error { panic("boom") })
	})
	ctx, cancel := context.WithCancel(t.Context())
	_, err := r.HandOver(ctx, "peer", func(ctx context.Context, _ io.Reader) error {
		cancel()
		return ctx.Err()
	})
	assert.ErrorIs(t, err, context.Canceled)
	r.add(jobOf("", "another"))
	assert.Equal(t, []string{"job", "another"}, r.runAll())
}

func TestLeavingQueueStandsStill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := plainRig(t, nil), plainRig(t, nil)
		stream := b.stream()
		stop := a.start()
		synctest.Wait()
		_, err := a.HandOver(t.Context(), "b", b.importing)
		assert.ErrorContains(t, err, "must wait until Run")
		stop()

		dead, id := a.bury(jobOf("", "dead")), a.add(jobOf("", "waiting"))
		go func() { _, _, _ = a.TryNow(t.Context(), inSequence("s", "slow")) }()
		synctest.Wait()
		a.add(inSequence("s", "follower"))
		refusesChanges := func() {
			_, enqueueing := a.Enqueue(t.Context(), Job[string]{})
			_, _, trying := a.TryNow(t.Context(), Job[string]{})
			for _, err := range []error{
				enqueueing, trying, a.Cancel(id), a.Requeue(dead), a.Delete(dead), a.Pause(""), a.importing(t.Context(), bytes.NewReader(stream)),
			} {
				assert.ErrorIs(t, err, ErrHandingOver)
			}
		}
		n, err := a.HandOver(t.Context(), "b", func(ctx context.Context, stream io.Reader) error {
			assert.Equal(t, time.Second, time.Since(a.began), "it waits for TryNow")
			refusesChanges()
			assert.Error(t, a.Run(ctx))
			return b.importing(ctx, stream)
		})
		require.NoError(t, err)
		assert.Equal(t, 3, n)
		refusesChanges()
		assert.Equal(t, []string{"waiting", "follower"}, b.runAll())

		a.start()
		synctest.Wait()
		a.add(jobOf("", "again"))
		synctest.Wait()
		assert.Equal(t, []string{"slow", "again"}, a.order())
	})
}

func TestRunLogsTheBacklogThatItLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		r := newRig(t, sluice.Config{}, Config[string]{Store: newTestStore(), Logger: logTo(&log)})
		r.start()()
		assert.Empty(t, log.String())
		r.add(Job[string]{NotBefore: time.Now().Add(time.Hour)})
		r.start()()
		assert.Contains(t, log.String(), `level=WARN msg="stopped with a backlog" queue=default ready=0 delayed=1 running=0 dead=0 stored=true`)
	})
}
