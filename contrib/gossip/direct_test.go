package gossip

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/memberlist"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A tap is a bare UDP socket. It takes no connections, so what it reads is a datagram.
type tap struct{ *net.UDPConn }

func newTap(t *testing.T) tap {
	t.Helper()
	conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.MustParseAddrPort(freeAddr(t))))
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return tap{conn}
}

func (p tap) addr() string { return p.LocalAddr().String() }

// enrol makes the tap a member in n's roster alone, so that memberlist sends it nothing.
func (p tap) enrol(n *Node) { n.roster.markAlive("tap", parseAddr(p.addr())) }

func (p tap) read(t *testing.T) []byte {
	t.Helper()
	require.NoError(t, p.SetReadDeadline(time.Now().Add(patience)))
	data := make([]byte, 64<<10)
	size, err := p.Read(data)
	require.NoError(t, err)
	return data[:size]
}

// requireNothingCame reads up to a marker, which is behind all that was sent before.
func (p tap) requireNothingCame(t *testing.T) {
	t.Helper()
	_, err := p.WriteTo([]byte("marker"), p.LocalAddr())
	require.NoError(t, err)
	require.Equal(t, "marker", string(p.read(t)))
}

func TestSendToReachesOneMemberOrAllTheOthers(t *testing.T) {
	nodes := startFleet(t, 3, Config{})
	const topic = "loans\xff"
	var inboxes []*inbox
	for _, n := range nodes {
		in, _ := subscribe(n, topic)
		inboxes = append(inboxes, in)
	}
	elsewhere, _ := subscribe(nodes[1], "loans\xfe")

	nodes[0].SendTo(nodes[0].Addr(), topic, []byte("itself"))
	nodes[0].SendTo(nodes[1].Addr(), topic, []byte("one"))
	nodes[0].SendTo("", topic, []byte("all"))
	inboxes[1].await(t, "all", "one")
	inboxes[2].await(t, "all")
	assert.Empty(t, inboxes[0].sorted())
	assert.Empty(t, elsewhere.sorted())
}

func TestDatagramIsEncrypted(t *testing.T) {
	n, wire := start(t, Config{}), newTap(t)
	wire.enrol(n)
	n.SendTo(wire.addr(), "loans", []byte("a secret"))
	sealed, label, err := memberlist.RemoveLabelHeaderFromPacket(wire.read(t))
	require.NoError(t, err)

	// memberlist writes a version byte, a nonce and the AES-GCM ciphertext.
	gcm := newGCM(t, key)
	plain, err := gcm.Open(nil, nil, sealed[1:], []byte(label))
	require.NoError(t, err)
	const want = `{"v":1,"notes":[{"topic":"bG9hbnM=","message":"YSBzZWNyZXQ="}],"datagram":true}`
	assert.Equal(t, want, string(plain[1:]), "older nodes read this format")
	for _, text := range []string{"loans", "a secret", "bG9hbnM", "YSBzZWNyZXQ"} {
		assert.NotContains(t, string(sealed), text)
	}
}

func newGCM(t *testing.T, key []byte) cipher.AEAD {
	t.Helper()
	block, err := aes.NewCipher(key)
	require.NoError(t, err)
	gcm, err := cipher.NewGCMWithRandomNonce(block)
	require.NoError(t, err)
	return gcm
}

func TestOnlyMembersAreSentTo(t *testing.T) {
	n, stranger, former := start(t, Config{}), newTap(t), newTap(t)
	former.enrol(n)
	require.NotEmpty(t, n.recipients(former.addr()))
	n.roster.markLeft("tap")

	for _, addr := range []string{stranger.addr(), former.addr(), "", "nonsense", "127.0.0.1"} {
		n.SendTo(addr, "t", []byte("small"))
		n.SendTo(addr, "t", make([]byte, 8<<10))
	}
	n.outbox.mu.Lock()
	assert.Nil(t, n.outbox.queues, "nothing was ever queued for TCP")
	n.outbox.mu.Unlock()
	require.NoError(t, n.Close())
	stranger.requireNothingCame(t)
	former.requireNothingCame(t)
}

func TestDatagramsHoldWhatIsPromisedAndNeedNoFragments(t *testing.T) {
	n, wire := start(t, Config{}), newTap(t)
	wire.enrol(n)
	noise := make([]byte, maxDatagram) // or compression would hide the size
	rand.Read(noise)
	n.SendTo(wire.addr(), "t", noise[:799])
	assert.Greater(t, len(wire.read(t)), 800)

	n.sendDatagram(parseAddr(wire.addr()), noise)
	assert.Less(t, len(wire.read(t)), 1200)

	n.SendTo(wire.addr(), "t", noise)
	require.NoError(t, n.Close())
	wire.requireNothingCame(t)
}

func TestLargeMessageReachesOnlyItsMember(t *testing.T) {
	nodes := startFleet(t, 3, Config{})
	named, _ := subscribe(nodes[1], "t")
	other, _ := subscribe(nodes[2], "t")
	toAll, toOne := strings.Repeat("a", 8<<10), strings.Repeat("b", 8<<10)
	nodes[0].SendTo(nodes[1].Addr(), "t", make([]byte, maxMessage))
	nodes[0].SendTo(nodes[1].Addr(), "t", []byte(toOne))
	nodes[0].SendTo("", "t", []byte(toAll))
	named.await(t, toAll, toOne)
	other.await(t, toAll)
}

func TestHungSubscriberStallsNeitherMemberlistNorOtherSubscribers(t *testing.T) {
	nodes := startFleet(t, 2, Config{})
	release := make(chan struct{})
	defer close(release)
	nodes[1].Subscribe("t", func([]byte) { <-release })
	in, _ := subscribe(nodes[1], "t")

	// The second datagram needs the goroutine that handles news of members to be free again.
	nodes[0].SendTo("", "t", []byte("a"))
	in.await(t, "a")
	nodes[0].SendTo("", "t", []byte("b"))
	in.await(t, "a", "b")
	assert.NoError(t, nodes[1].Close())
}

func TestSubscriberHoldsABoundedNumberOfDatagrams(t *testing.T) {
	for name, end := range map[string]func(){"return": func() {}, "panic": func() { panic("boom") }, "Goexit": runtime.Goexit} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := &Node{settings: settings{config: Config{Logger: slog.New(slog.DiscardHandler)}}}
				release := make(chan struct{})
				var calls atomic.Int32
				n.Subscribe("t", func([]byte) { calls.Add(1); <-release; end() })
				for range maxUnfinished + 10 {
					n.deliverDatagram("t", nil)
				}
				close(release)
				synctest.Wait()
				assert.EqualValues(t, maxUnfinished, calls.Load())

				n.deliverDatagram("t", nil)
				synctest.Wait()
				assert.EqualValues(t, maxUnfinished+1, calls.Load(), "there is room again")
			})
		})
	}
}

func TestStuckSocketHasABoundedQueueAndBlocksNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		unstick := make(chan struct{})
		var sent, dropped int
		q := newDatagramQueue(func(netip.AddrPort, []byte) { <-unstick; sent++ })
		for range 1 + maxUnsent + 10 {
			if full := q.add([]netip.AddrPort{addrA}, nil); full {
				dropped++
			}
			synctest.Wait()
		}
		q.close(time.Second)
		close(unstick)
		<-q.drained
		assert.Equal(t, 1+maxUnsent, sent, "the one being written, and a full queue")
		assert.Equal(t, 10, dropped)
	})
}

func TestCloseSendsTheDatagramsThatWait(t *testing.T) {
	nodes := startFleet(t, 2, Config{})
	in, _ := subscribe(nodes[1], "t")
	var want []string
	for i := range 20 {
		want = append(want, fmt.Sprintf("%02d", i))
		nodes[0].SendTo("", "t", []byte(want[i]))
	}
	require.NoError(t, nodes[0].Close())
	in.await(t, want...)
}

func TestSendToIsSafeDuringAndAfterClose(t *testing.T) {
	n, wire, late := start(t, Config{}), newTap(t), newTap(t)
	wire.enrol(n)
	var closed atomic.Bool
	var senders sync.WaitGroup
	for _, size := range []int{1, 1, 8 << 10} {
		senders.Go(func() {
			for !closed.Load() {
				n.SendTo("", "t", make([]byte, size))
				time.Sleep(100 * time.Microsecond)
			}
		})
	}
	assert.NotEmpty(t, wire.read(t))
	assert.NoError(t, n.Close())
	closed.Store(true)
	senders.Wait()

	late.enrol(n)
	n.SendTo(late.addr(), "t", nil)
	late.requireNothingCame(t)
}

func BenchmarkSendToRoundTrip(b *testing.B) {
	nodes := startFleet(b, 2, Config{})
	answered := make(chan struct{})
	nodes[0].Subscribe("t", func([]byte) { answered <- struct{}{} })
	nodes[1].Subscribe("t", func(message []byte) { nodes[1].SendTo(nodes[0].Addr(), "t", message) })
	message := make([]byte, 300)
	rand.Read(message)
	b.ReportAllocs()
	for b.Loop() {
		nodes[0].SendTo(nodes[1].Addr(), "t", message)
		select {
		case <-answered:
		case <-time.After(patience):
			b.Fatal("a datagram was lost")
		}
	}
}
