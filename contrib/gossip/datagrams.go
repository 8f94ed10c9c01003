package gossip

import (
	"net/netip"
	"sync"
	"time"
)

// maxUnsent bounds the datagrams waiting for the socket. One for all members counts once.
const maxUnsent = 1024

// A datagramQueue writes on a goroutine of its own, because even a UDP write waits
// when the socket's buffer is full.
type datagramQueue struct {
	drained chan struct{} // closed when the goroutine has ended

	mu     sync.Mutex // held to send on unsent, or to close it
	unsent chan datagram
	closed bool
}

type datagram struct {
	members []netip.AddrPort
	data    []byte
}

func newDatagramQueue(send func(netip.AddrPort, []byte)) *datagramQueue {
	q := &datagramQueue{drained: make(chan struct{}), unsent: make(chan datagram, maxUnsent)}
	go func() {
		defer close(q.drained)
		for d := range q.unsent {
			for _, to := range d.members {
				send(to, d.data)
			}
		}
	}()
	return q
}

// add queues data for each member, unless the queue is closed or full.
func (q *datagramQueue) add(members []netip.AddrPort, data []byte) (full bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return false
	}
	select {
	case q.unsent <- datagram{members, data}:
		return false
	default:
		return true
	}
}

// close refuses further datagrams, and waits up to patience for the rest to leave.
// Call it once.
func (q *datagramQueue) close(patience time.Duration) {
	q.mu.Lock()
	q.closed = true
	close(q.unsent)
	q.mu.Unlock()
	select {
	case <-q.drained:
	case <-time.After(patience):
	}
}
