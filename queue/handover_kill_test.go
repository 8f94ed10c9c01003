package queue

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/boltstore"
	"github.com/sluice/sluice/internal/testkit/crashtest"
)

// A witness hands out numbered jobs of a few sequences, and sees them handled.
type witness struct {
	mu       sync.Mutex
	accepted int
	handled  []int
}

const witnessSequences = 5

func (w *witness) job(int) Job[int] {
	n := w.accepted
	w.accepted++
	return Job[int]{
		Payload: n, Sequence: strconv.Itoa(n % witnessSequences), Key: strconv.Itoa(n),
		Call: sluice.Call{Account: strconv.Itoa(n % 3), Priority: sluice.Priority(n%7%3 - 1)},
	}
}

func (w *witness) handle(_ context.Context, n int) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.handled = append(w.handled, n)
	return nil
}

// verify allows a job to run twice in a row, as it does if a kill follows its handler.
func (w *witness) verify(t testing.TB) {
	var want, got [witnessSequences][]int
	for n := range w.accepted {
		want[n%witnessSequences] = append(want[n%witnessSequences], n)
	}
	for _, n := range w.handled {
		got[n%witnessSequences] = append(got[n%witnessSequences], n)
	}
	for i := range got {
		require.Equal(t, want[i], slices.Compact(got[i]))
	}
}

func numberQueue(t testing.TB, guard sluice.Config, store sluice.Store, handle func(context.Context, int) error) *Queue[int] {
	q, err := New(newGuard(t, guard), Config[int]{Store: store, Handle: handle, MaxCrashes: 1000, Logger: silent})
	require.NoError(t, err)
	return q
}

func into(peer *Queue[int]) sender {
	return func(ctx context.Context, stream io.Reader) error {
		_, err := peer.Import(ctx, stream)
		return err
	}
}

// finishHandOver repeats the hand-over undisturbed, and lets the peer handle all that it has.
func finishHandOver(t *testing.T, w *witness, sourceStore, peerStore sluice.Store) {
	source, peer := numberQueue(t, sluice.Config{}, sourceStore, w.handle), numberQueue(t, sluice.Config{}, peerStore, w.handle)
	audit(t, source)
	audit(t, peer)
	stop := start(t, peer)
	_, err := source.HandOver(t.Context(), "peer", into(peer))
	require.NoError(t, errors.Join(err, peer.Drain(t.Context())))
	stop()
	w.verify(t)
	audit(t, source)
	assert.EqualValues(t, w.accepted, peer.Stats().Imported)
}

func TestThreeInstancesAreReplacedDuringABacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &witness{}
		limit := sluice.Config{Limits: []sluice.Limit{{Quota: 6, Per: time.Second}}, Partition: sluice.Partition{Instances: 3}}
		var fleet [3]*Queue[int]
		var stops [3]func()
		replace := func(i int) {
			fleet[i] = numberQueue(t, limit, newTestStore(), w.handle)
			stops[i] = start(t, fleet[i])
		}
		for i := range fleet {
			replace(i)
		}
		for n := range 450 {
			_, err := fleet[n%witnessSequences%3].Enqueue(t.Context(), w.job(n))
			require.NoError(t, err)
		}
		moved := 0
		for i := range fleet {
			pass(10 * time.Second)
			stops[i]()
			n, err := fleet[i].HandOver(t.Context(), "next", into(fleet[(i+1)%3]))
			require.NoError(t, err)
			require.Greater(t, n, 100)
			moved += n
			replace(i)
		}
		for _, q := range fleet {
			require.NoError(t, q.Drain(t.Context()))
		}
		w.verify(t)
		assert.Len(t, w.handled, w.accepted)
		t.Logf("accepted %d, moved %d times in all, handled %d", w.accepted, moved, len(w.handled))
	})
}

func TestHandOverSurvivesAKillAtEveryWrite(t *testing.T) {
	for _, victim := range []string{"source", "peer"} {
		for writes, killed := 0, true; killed && !t.Failed(); writes++ {
			bubble(t, fmt.Sprint(victim, writes), func(t *testing.T) {
				killed, _ = killAndRepeat(t, victim, sized(10, 2*largeBatch+10), writes)
			})
		}
	}
}

func TestPartialImportIsCompletedByARepeat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, imported := killAndRepeat(t, "peer", pageJobs+10, 3) // two writes fill the inbox
		assert.Equal(t, pageJobs, imported)
	})
}

// killAndRepeat kills one side of a hand-over after some writes, and says what the peer had by then.
func killAndRepeat(t *testing.T, victim string, jobs, writes int) (killed bool, imported int) {
	w := &witness{}
	stores := map[string]*dyingStore{"source": dieAfter(newTestStore(), 1000), "peer": dieAfter(newTestStore(), 1000)}
	source, peer := numberQueue(t, sluice.Config{}, stores["source"], w.handle), numberQueue(t, sluice.Config{}, stores["peer"], w.handle)
	fill(t, source, jobs, w.job)
	stores[victim].left.Store(int64(writes))
	_, _ = source.HandOver(t.Context(), "peer", into(peer))

	// Both restart. The peer handles what it has, and the source takes new jobs.
	sourceStore, peerStore := stores["source"].crash(), stores["peer"].crash()
	peer = numberQueue(t, sluice.Config{}, peerStore, w.handle)
	stop := start(t, peer)
	require.NoError(t, peer.Drain(t.Context()))
	stop()
	fill(t, numberQueue(t, sluice.Config{}, sourceStore, w.handle), 10, w.job)
	finishHandOver(t, w, sourceStore, peerStore)
	return stores[victim].died(), int(peer.Stats().Imported)
}

// TestEitherSideIsKilledDuringHandOvers runs one side in a child, and the other here.
func TestEitherSideIsKilledDuringHandOvers(t *testing.T) {
	if arg, child := crashtest.Child(); child {
		fields := strings.SplitN(arg, " ", 3)
		conn, err := net.Dial("tcp", fields[1])
		require.NoError(t, err)
		playSide(t, fields[0], fields[2], conn, crashtest.Ready, func(_ context.Context, n int) error {
			_, err := fmt.Println(n)
			return err
		})
		time.Sleep(time.Minute)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	w, dir, moments := &witness{}, t.TempDir(), rand.New(rand.NewPCG(1, 0))
	kills, interrupted, within := sized(6, 300), 0, 50*time.Millisecond
	for kill := range kills {
		store := openStore(t, filepath.Join(dir, "source"))
		source := numberQueue(t, sluice.Config{}, store, w.handle)
		fill(t, source, max(5, sized(40, 300)-source.backlog.summary.live()), w.job)
		require.NoError(t, store.Close())

		victim, survivor := "source", "peer"
		if kill%2 == 1 {
			victim, survivor = survivor, victim
		}
		confirmed := make(chan bool, 1)
		go func() {
			defer close(confirmed)
			if conn, err := listener.Accept(); assert.NoError(t, err) {
				confirmed <- playSide(t, survivor, dir, conn, nil, w.handle)
			}
		}()
		lines := crashtest.Kill(t, victim+" "+listener.Addr().String()+" "+dir, time.Duration(moments.Int64N(int64(within))))
		// The kills follow the time that a hand-over takes on this machine.
		if <-confirmed {
			within = within * 3 / 4
		} else {
			interrupted, within = interrupted+1, within*9/8
		}
		for _, line := range lines {
			n, err := strconv.Atoi(line)
			require.NoError(t, errors.Join(err, w.handle(t.Context(), n)))
		}
	}
	finishHandOver(t, w, openStore(t, filepath.Join(dir, "source")), openStore(t, filepath.Join(dir, "peer")))
	t.Logf("%d kills, %d before a confirmation; accepted %d, lost 0, out of order 0, run again %d", kills, interrupted, w.accepted, len(w.handled)-w.accepted)
}

// playSide makes one try at a hand-over, and reports whether its side succeeded. Given
// ready, it is the victim, and leaves its queue at work.
func playSide(t *testing.T, side, dir string, conn net.Conn, ready func(), handle func(context.Context, int) error) bool {
	defer conn.Close()
	store, err := boltstore.Open(filepath.Join(dir, side))
	require.NoError(t, err)
	q := numberQueue(t, sluice.Config{}, store, handle)
	if ready == nil {
		defer store.Close()
	}
	if side == "peer" {
		if stop := start(t, q); ready == nil {
			defer stop()
		}
	}
	// Both sides begin together.
	_, _ = conn.Write([]byte{0})
	_, _ = conn.Read([]byte{0})
	if ready != nil {
		ready()
	}
	if side == "peer" {
		if _, err = q.Import(t.Context(), conn); err == nil {
			_, _ = conn.Write([]byte{0})
		}
		return err == nil
	}
	_, err = q.HandOver(t.Context(), "peer", func(_ context.Context, stream io.Reader) error {
		_, sending := io.Copy(conn, stream)
		closing := conn.(*net.TCPConn).CloseWrite()
		_, confirming := conn.Read([]byte{0})
		return errors.Join(sending, closing, confirming)
	})
	return err == nil
}
