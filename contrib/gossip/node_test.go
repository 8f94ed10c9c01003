package gossip

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sluice/sluice"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	probe    = 50 * time.Millisecond
	patience = 15 * time.Second
	tick     = 5 * time.Millisecond
)

var key, otherKey = bytes.Repeat([]byte{1}, 32), bytes.Repeat([]byte{2}, 16)

// start runs a node on loopback. Without seeds it is the first.
func start(t testing.TB, cfg Config, seeds ...string) *Node {
	t.Helper()
	if cfg.Bind == "" {
		cfg.Bind = "127.0.0.1:0"
	}
	if cfg.Key == nil {
		cfg.Key = key
	}
	cfg.Seeds, cfg.First, cfg.ProbeInterval = seeds, len(seeds) == 0, probe
	n, err := New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, n.Close()) })
	return n
}

// startFleet gives cfg.Bind to the first node.
func startFleet(t testing.TB, size int, cfg Config) []*Node {
	t.Helper()
	nodes := []*Node{start(t, cfg)}
	for cfg.Bind = ""; len(nodes) < size; {
		nodes = append(nodes, start(t, cfg, nodes[0].Addr()))
	}
	awaitSize(t, size, nodes...)
	return nodes
}

func awaitSize(t testing.TB, size int, nodes ...*Node) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		for _, n := range nodes {
			fleet, err := n.Discover(t.Context())
			require.NoError(c, err)
			require.Equal(c, size, fleet.Size)
		}
	}, patience, tick)
}

func awaitSilence(t *testing.T, of *Node, nodes ...*Node) {
	t.Helper()
	for _, n := range nodes {
		require.Eventually(t, func() bool { return !slices.Contains(n.roster.addresses(alive), of.advertise) }, patience, tick)
	}
}

// crash stops a node without a word to the others.
func crash(t *testing.T, n *Node) {
	t.Helper()
	n.closeOnce.Do(func() {
		n.datagrams.close(patience)
		n.cancel()
		n.joining.Wait()
		require.NoError(t, n.list.Shutdown())
	})
}

// freeAddr picks a port below the ephemeral range, where no outgoing connection
// can take it before a node does. The test holds the port's twin until it ends, so
// that no other test, in this process or another, picks the same.
func freeAddr(t *testing.T) string {
	t.Helper()
	for range 20 {
		port := 20_000 + rand.IntN(5_000)
		twin, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port+5_000))
		if err != nil {
			continue
		}
		t.Cleanup(func() { twin.Close() })
		if n, err := New(Config{Bind: fmt.Sprint("127.0.0.1:", port), Key: key, First: true}); err == nil {
			require.NoError(t, n.Close())
			return n.Addr()
		}
	}
	t.Fatal("found no free port")
	return ""
}

// inbox collects the messages of one subscription.
type inbox struct {
	mu       sync.Mutex
	messages []string
}

func subscribe(n *Node, topic string) (*inbox, func()) {
	in := new(inbox)
	return in, n.Subscribe(topic, func(message []byte) {
		in.mu.Lock()
		defer in.mu.Unlock()
		in.messages = append(in.messages, string(message))
	})
}

func (in *inbox) sorted() []string {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.Sorted(slices.Values(in.messages))
}

func (in *inbox) await(t *testing.T, want ...string) {
	t.Helper()
	require.Eventually(t, func() bool { return len(in.sorted()) >= len(want) }, patience, tick)
	assert.Equal(t, want, in.sorted())
}

func TestMembersGetDistinctRanks(t *testing.T) {
	var got []sluice.Fleet
	for _, n := range startFleet(t, 3, Config{}) {
		fleet, err := n.Discover(t.Context())
		require.NoError(t, err)
		got = append(got, fleet)
	}
	assert.ElementsMatch(t, []sluice.Fleet{{Size: 3, Rank: 1}, {Size: 3, Rank: 2}, {Size: 3, Rank: 3}}, got)
}

func TestIsolatedNewcomerHasNoShareUntilItsSeedAppears(t *testing.T) {
	seed := freeAddr(t)
	n := start(t, Config{}, seed)
	time.Sleep(3 * firstWait * probe)
	_, err := n.Discover(t.Context())
	require.ErrorContains(t, err, "not joined yet")
	require.ErrorContains(t, err, seed)

	awaitSize(t, 2, n, start(t, Config{Bind: seed}))
}

func TestFirstNodeListensBeforeFoundingAFleet(t *testing.T) {
	addr := freeAddr(t)
	for name, seeds := range map[string][]string{"First": nil, "its own seed": {addr}} {
		t.Run(name, func(t *testing.T) {
			began := time.Now()
			awaitSize(t, 1, start(t, Config{Bind: addr}, seeds...))
			assert.GreaterOrEqual(t, time.Since(began), firstWait*probe)
		})
	}
}

func TestSeedByName(t *testing.T) {
	first := start(t, Config{})
	awaitSize(t, 2, first, start(t, Config{}, fmt.Sprint("localhost:", first.advertise.Port())))
}

func TestKeys(t *testing.T) {
	first := start(t, Config{ExtraKeys: [][]byte{otherKey}})
	var logged syncBuffer
	stranger := start(t, Config{Key: bytes.Repeat([]byte{3}, 32), Logger: slog.New(slog.NewTextHandler(&logged, nil))}, first.Addr())
	require.Eventually(t, func() bool { return strings.Contains(logged.String(), "check Seeds and Key") }, patience, tick)
	_, err := stranger.Discover(t.Context())
	require.Error(t, err)
	awaitSize(t, 1, first)

	awaitSize(t, 2, first, start(t, Config{Key: otherKey, ExtraKeys: [][]byte{key}}, first.Addr()))
}

type syncBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}

func TestLeavingFreesTheShare(t *testing.T) {
	nodes := startFleet(t, 3, Config{Hold: time.Hour})
	require.NoError(t, nodes[2].Close())
	awaitSize(t, 2, nodes[:2]...)
	_, err := nodes[2].Discover(t.Context())
	assert.ErrorIs(t, err, errClosed)
}

func TestSilenceKeepsTheShareEvenInANewcomersEyes(t *testing.T) {
	nodes := startFleet(t, 3, Config{Hold: time.Hour})
	crash(t, nodes[2])
	awaitSilence(t, nodes[2], nodes[:2]...)
	awaitSize(t, 3, nodes[:2]...)
	awaitSize(t, 4, nodes[0], nodes[1], start(t, Config{Hold: time.Hour}, nodes[0].Addr()))
}

func TestSilentShareIsFreedAfterHold(t *testing.T) {
	const hold = time.Second
	nodes := startFleet(t, 2, Config{Hold: hold})
	crashed := time.Now()
	crash(t, nodes[1])
	awaitSize(t, 1, nodes[0])
	assert.Greater(t, time.Since(crashed), hold)
}

func TestRestartedSeedIsFoundAndCountedOnce(t *testing.T) {
	nodes := startFleet(t, 3, Config{Bind: freeAddr(t), Hold: time.Hour})
	crash(t, nodes[0])
	awaitSilence(t, nodes[0], nodes[1:]...)
	nodes[0] = start(t, Config{Bind: nodes[0].Addr()})
	awaitSize(t, 3, nodes...)
}

func TestRelayReachesTheOthersOnce(t *testing.T) {
	nodes := startFleet(t, 3, Config{})
	const topic = "prices\xff"
	var inboxes []*inbox
	for _, n := range nodes {
		in, _ := subscribe(n, topic)
		inboxes = append(inboxes, in)
	}
	elsewhere, _ := subscribe(nodes[1], "prices\xfe")
	canceled, cancel := subscribe(nodes[1], topic)
	cancel()

	var want []string
	for i := range 2000 {
		want = append(want, fmt.Sprintf("%04d", i))
	}
	want = append(want, strings.Repeat("z", 8<<10))
	nodes[0].Publish(topic, make([]byte, maxMessage))
	for _, message := range want {
		nodes[0].Publish(topic, []byte(message))
	}
	require.NoError(t, nodes[0].Close(), "Close sends what is waiting")
	nodes[0].Publish(topic, []byte("too late"))

	inboxes[1].await(t, want...)
	inboxes[2].await(t, want...)
	assert.Empty(t, inboxes[0].sorted())
	assert.Empty(t, elsewhere.sorted())
	assert.Empty(t, canceled.sorted())
}

func TestPanickingSubscriberHarmsNoOther(t *testing.T) {
	nodes := startFleet(t, 2, Config{})
	nodes[1].Subscribe("t", func(message []byte) { clear(message); panic("boom") })
	in, _ := subscribe(nodes[1], "t")
	nodes[0].Publish("t", []byte("a"))
	nodes[0].Publish("t", []byte("b"))
	in.await(t, "a", "b")
}

func TestUnknownPacketsAreIgnored(t *testing.T) {
	n := start(t, Config{})
	in, _ := subscribe(n, "")
	for _, data := range []string{``, `[`, `{"v":2,"notes":[{"message":"YQ=="}]}`, `{"v":1,"notes":[{"message":"Yg==","new":1}]}`} {
		n.receive([]byte(data))
	}
	assert.Equal(t, []string{"b"}, in.sorted())
}

func TestThrottlePausesTheOtherGuard(t *testing.T) {
	var guards []*sluice.Guard
	for _, n := range startFleet(t, 2, Config{}) {
		g, err := sluice.New(sluice.Config{Partition: sluice.Partition{Instances: 2, Discover: n.Discover, Relay: n}})
		require.NoError(t, err)
		defer g.Close()
		require.Eventually(t, g.Ready, patience, tick)
		guards = append(guards, g)
	}
	var calls atomic.Int32
	throttled := func(context.Context) (int, error) { calls.Add(1); return 0, sluice.Throttled(nil, time.Minute) }
	call := sluice.Call{Endpoint: "orders", Attempts: 1, MaxWait: sluice.NoWait}

	_, err := sluice.Do(t.Context(), guards[0], call, throttled)
	require.ErrorIs(t, err, sluice.ErrLimited)
	require.Eventually(t, func() bool { return len(guards[1].Stats().Pauses) > 0 }, patience, tick)
	_, err = sluice.Do(t.Context(), guards[1], call, throttled)
	require.ErrorIs(t, err, sluice.ErrLimited)
	assert.EqualValues(t, 1, calls.Load())
}

func TestBindsOnlyWhereTold(t *testing.T) {
	n := start(t, Config{})
	assert.Equal(t, "127.0.0.1", n.advertise.Addr().String())
	// On Linux this would collide with a wildcard listener.
	if runtime.GOOS == "linux" {
		beside := fmt.Sprint("127.0.0.2:", n.advertise.Port())
		assert.Equal(t, beside, start(t, Config{Bind: beside}).Addr())
	}

	_, err := New(Config{Bind: n.Addr(), Key: key, First: true})
	assert.ErrorContains(t, err, "listener")
}

func TestBadConfigNamesTheField(t *testing.T) {
	for want, spoil := range map[string]func(*Config){
		`Bind is ""`:            func(c *Config) { c.Bind = "" },
		`Bind is ":7946"`:       func(c *Config) { c.Bind = ":7946" },
		`Bind is "localhost:1"`: func(c *Config) { c.Bind = "localhost:1" },
		`Bind is "[::1%lo]:1"`:  func(c *Config) { c.Bind = "[::1%lo]:1" },
		"Advertise is needed":   func(c *Config) { c.Bind = "0.0.0.0:7946" },
		`Advertise is "[::]:1"`: func(c *Config) { c.Advertise = "[::]:1" },
		`Advertise is "pod"`:    func(c *Config) { c.Advertise = "pod" },
		"Key has 0 bytes":       func(c *Config) { c.Key = nil },
		"ExtraKeys[0] has 6":    func(c *Config) { c.ExtraKeys = [][]byte{[]byte("SECRET")} },
		"Seeds is empty":        func(c *Config) { c.First = false },
		"Seeds has 1025":        func(c *Config) { c.Seeds = slices.Repeat([]string{"a:1"}, maxSeeds+1) },
		`Seeds[0] is ""`:        func(c *Config) { c.Seeds = []string{""} },
		`Seeds[1] is "peers"`:   func(c *Config) { c.Seeds = []string{"a:1", "peers"} },
		"Hold is -1s":           func(c *Config) { c.Hold = -time.Second },
		"ProbeInterval is 1ns":  func(c *Config) { c.ProbeInterval = 1 },
	} {
		cfg := Config{Bind: "127.0.0.1:0", Key: key, First: true}
		spoil(&cfg)
		_, err := cfg.settings()
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "SECRET")
	}
	_, err := New(Config{})
	assert.ErrorContains(t, err, "gossip: bad config: Bind")
}

func TestANodeShowsNeitherItsConfigNorItsKey(t *testing.T) {
	for _, field := range reflect.VisibleFields(reflect.TypeFor[Node]()) {
		assert.False(t, field.IsExported(), field.Name)
	}
	n := start(t, Config{ExtraKeys: [][]byte{otherKey}})
	require.NoError(t, n.Close())
	assert.NotContains(t, fmt.Sprint(n.config), fmt.Sprintf("%d", key))
	assert.NotContains(t, fmt.Sprint(n.config), fmt.Sprintf("%d", otherKey))
}
