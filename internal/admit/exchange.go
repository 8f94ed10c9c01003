package admit

import (
	"math/rand/v2"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/admit/peer"
	"github.com/sluice/sluice/internal/callback"
	"github.com/sluice/sluice/internal/doubling"
	"github.com/sluice/sluice/internal/minheap"
)

const (
	// maxOpen bounds each of the wants, the questions that may yet be answered, the
	// gifts that may be asked for again, and the messages waiting to be sent.
	maxOpen = 4096
	// questionsPerSecond bounds the messages that calls can cause.
	questionsPerSecond = 2000

	// Missing peers are called after firstHello, and then ever less often. After
	// hopefulHellos no call waits for them.
	firstHello, rarestHello = 50 * time.Millisecond, 2 * time.Second
	hopefulHellos           = 4
)

// A Post carries messages to the other instances.
type Post struct {
	// Addr is where they reach this one, or "" if every message goes to all.
	Addr string
	// Send is called with no lock held, and must return. An addr of "" is for all.
	Send func(addr string, message []byte)
}

// The exchange is this instance's dealings with the others. Whoever gives up quota is
// charged before its message leaves, so a message that goes astray can only waste.
//
// Paced limits are borrowed and lent: see borrow.go and lend.go. Days and months are held
// and given: see holding.go, gifts.go and bequest.go. Both begin with a want.
type exchange struct {
	// These never change, and are used without the lock.
	post    Post
	self    peer.ID
	limiter *Limiter
	sender  callback.Group

	seq     uint64
	outbox  []letter
	sending bool
	shut    bool
	dropped uint64

	peers   peer.Roster
	hellos  int // since a peer last came back
	helloAt time.Duration
	limits  map[uint64]*limit // by their terms

	wants     minheap.Heap[time.Duration, *want] // by when each is next pursued
	questions *simplelru.LRU[uint64, *question]  // by nonce
	pace      *rate.Limiter
	lentUntil time.Duration

	gifts   *simplelru.LRU[uint64, *gift] // by the nonce of the plea
	unpaid  []*gift                       // the store is yet to record these
	estates map[estateID]*estate

	timer   *time.Timer
	timerAt time.Duration
}

type letter struct {
	addr    string
	message peer.Message
}

func newExchange(l *Limiter, post *Post) *exchange {
	if post == nil {
		return nil
	}
	return &exchange{
		post: *post, self: peer.ID(newNonce()), limiter: l, peers: peer.NewRoster(), timerAt: meter.Never,
		questions: newLRU[uint64, *question](maxOpen, nil), gifts: newLRU[uint64, *gift](maxOpen, nil),
		pace: rate.NewLimiter(questionsPerSecond, questionsPerSecond/4), estates: map[estateID]*estate{},
	}
}

func newNonce() uint64 { return rand.Uint64() | 1 }

// send queues m for a peer, or for all if that is nil.
func (x *exchange) send(to *peer.Peer, m peer.Message) {
	if x.shut || len(x.outbox) >= maxOpen {
		return
	}
	var addr string
	if to != nil {
		m.To, addr = to.ID, to.Addr
	}
	x.seq++
	m.From, m.Seq, m.Addr = x.self, x.seq, x.post.Addr
	x.outbox = append(x.outbox, letter{addr, m})
	if !x.sending {
		x.sending = true
		x.sender.Go(x.emptyOutbox)
	}
}

func (x *exchange) emptyOutbox() {
	l := x.limiter
	for {
		l.lock()
		if x.sending = len(x.outbox) > 0; !x.sending {
			x.outbox = nil
			l.mu.Unlock()
			return
		}
		next := x.outbox[0]
		x.outbox = x.outbox[1:]
		l.mu.Unlock()
		x.post.Send(next.addr, next.message.Encode())
	}
}

// Receive takes a message from another instance. The limiter must have a Post.
func (l *Limiter) Receive(data []byte) {
	x := l.meters.exchange
	m, err := peer.Decode(data)
	if err == nil && (m.From == x.self || m.To != 0 && m.To != x.self) {
		return
	}
	l.lock()
	defer l.mu.Unlock()
	if x.shut {
		return
	}
	l.nowLocked()
	now := l.clock.withWall()
	if err != nil || !l.receiveLocked(now, m) {
		x.dropped++
	}
	l.dispatchLocked(now)
}

// receiveLocked reports whether m made sense here.
func (l *Limiter) receiveLocked(now meter.Now, m *peer.Message) bool {
	x := l.meters.exchange
	from, back := x.peers.Hear(now.Mono, m)
	if from == nil {
		return false
	}
	if back {
		x.hellos, x.helloAt = 0, min(x.helloAt, now.Mono+firstHello)
		x.pursueAll(now)
	}
	switch {
	case m.Hello && !l.closed:
		x.send(from, peer.Message{})
	case m.Left:
		x.farewell(now, from)
	case m.Ask != nil:
		return l.lendLocked(now, from, m.Ask)
	case m.Plea != nil:
		return l.giveLocked(now, from, m.Plea)
	case m.Answer != nil:
		return l.answeredByLocked(now, from, m.Answer)
	case m.Roll != nil:
		return l.hearRollLocked(now, from, m.Roll, m.To != 0)
	case m.Offer != nil:
		return l.considerOfferLocked(now, from, m.Offer)
	case m.Accept != nil:
		return l.heirAcceptsLocked(now, from, m.Accept)
	case m.Page != nil:
		return l.readPageLocked(now, from, m.Page)
	}
	return true
}

func (x *exchange) farewell(now meter.Now, from *peer.Peer) {
	for _, m := range x.limits {
		if m.holding != nil {
			m.holding.call.Left(from.ID)
			delete(x.estates, estateID{from.ID, m})
		}
	}
	x.pursueAll(now)
}

// missing is the number of the fleet's other instances that are not among the live peers.
func (x *exchange) missing(live int) int { return max(0, int(x.fleetSize())-1-live) }

func (x *exchange) fleetSize() int64 {
	size, _, _ := x.limiter.meters.fleet.view.Latest()
	return size
}

// callMissing says hello if it is time to, and returns when it next will be.
func (x *exchange) callMissing(now meter.Now, live int) time.Duration {
	if x.missing(live) == 0 {
		return meter.Never
	}
	if now.Mono >= x.helloAt {
		x.hellos++
		// Everyone answers, so a large fleet is called less often.
		x.helloAt = now.Mono + doubling.Delay(x.hellos, firstHello, rarestHello*time.Duration(1+live/8))
		x.send(nil, peer.Message{Hello: true})
	}
	return x.helloAt
}

// wakeBy makes the timer ring no later than at.
func (x *exchange) wakeBy(now meter.Now, at time.Duration) {
	if at >= x.timerAt || x.limiter.closed {
		return
	}
	if x.timerAt = at; x.timer == nil {
		x.timer = time.AfterFunc(at-now.Mono, x.ring)
	} else {
		x.timer.Reset(at - now.Mono)
	}
}

func (x *exchange) ring() {
	l := x.limiter
	l.lock()
	l.nowLocked()
	now := l.clock.withWall()
	x.timerAt = meter.Never
	var faults []error
	if !l.closed {
		faults = l.callRollsLocked(now)
		l.pursueWantsLocked(now)
		x.wakeBy(now, l.leases.resume(now))
		l.dispatchLocked(now)
	}
	l.mu.Unlock()
	for _, err := range faults {
		l.Fault(err)
	}
}

// close follows the limiter's. It hands over what is held, says goodbye, and waits until
// the last loan is over, since whoever takes this instance's place knows nothing of it.
func (x *exchange) close() {
	l := x.limiter
	l.bequeath()
	l.lock()
	if x.timer != nil {
		x.timer.Stop()
	}
	if x.peers.Present(0) > 0 {
		for _, m := range l.meters.limits {
			if m.holding != nil { // a starter may not yet have heard that the period is taken
				m.holding.speak(l.clock.withWall(), nil)
			}
		}
		x.send(nil, peer.Message{Left: true})
	}
	x.shut, l.leases.shut = true, true
	lentFor := x.lentUntil - l.clock.now().Mono
	l.mu.Unlock()
	time.Sleep(lentFor)
	x.sender.Wait()
	l.lock()
	defer l.mu.Unlock()
	x.outbox = nil // which stops a sender that a hung relay has slowed
}
