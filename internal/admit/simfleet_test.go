package admit

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/admit/ledger"
	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/testkit/fakenet"
)

// A simFleet runs limiters on a bad network, and notes each call that they let go.
type simFleet struct {
	t       *testing.T
	random  *rand.Rand
	network *fakenet.Network
	plan    Plan
	options Options
	skew    time.Duration // the most that a wall clock is wrong by
	running []*simInstance
	work    sync.WaitGroup

	began    time.Time
	splitFor time.Duration // of every splitEvery

	mu    sync.Mutex
	calls []simCall
	ports []*fakenet.Port // of all that ever ran, or nil for one that was killed
}

type simCall struct {
	Request
	at, localAt time.Time
}

type simInstance struct {
	*Limiter
	port        *fakenet.Port
	unsubscribe func()
	disk        *simDisk
	callsFrom   time.Time

	pausing    sync.Mutex
	pausedTill time.Time
}

// A simDisk is a store that takes a while to write. A nil one is no store.
type simDisk struct {
	mu      sync.Mutex
	records map[string][]byte
	skew    time.Duration // of its machine's clock
}

func (d *simDisk) copy() *simDisk {
	if d == nil {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return &simDisk{records: maps.Clone(d.records), skew: d.skew}
}

func (d *simDisk) ledger() *ledger.Ledger {
	if d == nil {
		return nil
	}
	return &ledger.Ledger{
		Scan: func(from string, visit func(string, []byte) bool) error {
			records := d.copy().records
			for _, key := range slices.Sorted(maps.Keys(records)) {
				if key >= from && records[key] != nil && !visit(key, records[key]) {
					break
				}
			}
			return nil
		},
		Write: func(keys []string, values [][]byte) error {
			time.Sleep(20 * time.Millisecond)
			d.mu.Lock()
			defer d.mu.Unlock()
			for i, key := range keys {
				d.records[key] = values[i]
			}
			return nil
		},
	}
}

func newSimFleet(t *testing.T, seed uint64) *simFleet {
	f := &simFleet{t: t, random: rand.New(rand.NewPCG(seed, 0)), began: time.Now()}
	fastest, slowest := pick(f, time.Nanosecond, time.Millisecond), time.Duration(pick(f, 3, 3, 15, 80))*time.Millisecond
	f.network = fakenet.New(fakenet.Weather{
		Latency: fastest, Jitter: slowest - fastest, Lost: pick(f, 0, 0.05, 0.3), Doubled: pick(f, 0, 0.3),
		Late: pick(f, 0, 0.1, 0.3), LateBy: time.Duration(pick(f, 30, 300, 2000)) * time.Millisecond,
	}, seed)
	f.splitFor = time.Duration(pick(f, 0, 1, 3)) * time.Second
	f.options = Options{MaxWaiters: 1000, MaxScopes: 100, Settle: 15 * time.Second, OnFault: func(error) {}}
	return f
}

const splitEvery = 7 * time.Second

// publish first parts every second instance from the rest, or joins them, as the time requires.
func (f *simFleet) publish(from *fakenet.Port, message []byte) {
	sides := 1
	if time.Since(f.began)%splitEvery >= splitEvery-f.splitFor {
		sides = 2
	}
	f.mu.Lock()
	for i, port := range f.ports {
		if port != nil {
			port.Move(i % sides)
		}
	}
	f.mu.Unlock()
	from.Publish("", message)
}

func pick[T any](f *simFleet, choices ...T) T { return choices[f.random.IntN(len(choices))] }

func (f *simFleet) upTo(most time.Duration) time.Duration {
	return time.Duration(f.random.Int64N(int64(most) + 1))
}

func (f *simFleet) drawSkew() time.Duration { return f.upTo(2*f.skew) - f.skew }

func (f *simFleet) newDisk(stored bool) *simDisk {
	if !stored {
		return nil
	}
	return &simDisk{records: map[string][]byte{}, skew: f.drawSkew()}
}

func (f *simFleet) start(disk *simDisk) *simInstance {
	in, options := &simInstance{port: f.network.Port(), disk: disk}, f.options
	f.mu.Lock()
	f.ports = append(f.ports, in.port)
	f.mu.Unlock()
	options.Ledger = disk.ledger()
	options.Post = &Post{Send: func(_ string, message []byte) { in.awaken(); f.publish(in.port, message) }}
	in.Limiter = New(options)
	if in.clock.wallAhead = f.drawSkew(); disk != nil {
		in.clock.wallAhead = disk.skew
	}
	x := in.meters.exchange
	in.waiting.ring = func() { in.awaken(); in.ring() }
	x.timer = time.AfterFunc(meter.Horizon, func() { in.awaken(); x.ring() })
	require.NoError(f.t, in.Apply(f.plan))
	in.unsubscribe = in.port.Subscribe("", func(message []byte) { in.awaken(); in.Receive(message) })
	f.running = append(f.running, in)
	return in
}

// pause holds up the instance's timers, messages and new calls, as a stopped process would.
func (in *simInstance) pause(d time.Duration) {
	in.pausing.Lock()
	defer in.pausing.Unlock()
	in.pausedTill = time.Now().Add(d)
}

func (in *simInstance) awaken() {
	in.pausing.Lock()
	till := in.pausedTill
	in.pausing.Unlock()
	time.Sleep(time.Until(till))
}

// stop closes or kills an instance, and returns its disk as that leaves it.
func (f *simFleet) stop(in *simInstance, kill bool) *simDisk {
	f.running = slices.DeleteFunc(f.running, func(other *simInstance) bool { return other == in })
	closeDown := func() { _ = in.Close(); in.unsubscribe() }
	if !kill {
		closeDown()
		return in.disk
	}
	f.mu.Lock()
	f.ports[slices.Index(f.ports, in.port)] = nil
	in.port.Move(fakenet.Nowhere)
	f.mu.Unlock()
	in.unsubscribe()
	in.lock()
	in.closed = true
	in.mu.Unlock()
	left := in.disk.copy()
	f.work.Go(closeDown)
	return left
}

func (f *simFleet) call(in *simInstance, r Request) {
	if time.Now().Before(in.callsFrom) {
		return
	}
	f.work.Go(func() {
		in.awaken()
		if _, ok := in.Acquire(context.Background(), &r, new(Refusal)); ok {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.calls = append(f.calls, simCall{r, time.Now(), time.Now().Add(in.clock.wallAhead)})
		}
	})
}

// end returns the calls of each account, in order.
func (f *simFleet) end() map[string][]simCall {
	for _, in := range slices.Clone(f.running) {
		f.stop(in, true)
	}
	f.work.Wait()
	time.Sleep(10 * time.Second) // for the pauses and late messages
	byAccount := map[string][]simCall{}
	for _, c := range f.calls {
		byAccount[c.Account] = append(byAccount[c.Account], c)
	}
	return byAccount
}
