package admit

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit/ledger"
	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/callback"
)

const (
	retryWriteIn = time.Second
	// recordPatience is how long a write may take before short limits stop waiting for it.
	recordPatience = 250 * time.Millisecond
	// closeAtOnce bounds each of Close's writes, so that a slow store is not taken for a hung one.
	closeAtOnce = 2000
)

var (
	errSlowStore = errors.New("the store is slow to write")
	errSlowScan  = errors.New("the store is slow to read")
)

// A leaseBook is the queue of writes to the ledger. One goroutine serves it while
// it is not empty, so writes never overlap. A lease is in it at most once.
type leaseBook struct {
	// These never change, and are used without the lock.
	ledger   *ledger.Ledger // nil without a store
	onFault  func(error)
	serve    func()
	maxDrops int
	writer   callback.Group

	queue   []*lease
	drops   []ledger.Entry // deletions, which go with the next write
	owed    []*lease       // insisted on, and then not written
	begun   write
	written write // the latest that succeeded
	serving bool
	shut    bool  // no more writes begin, as Close is to make its own
	stalled bool  // the write under way has outlasted recordPatience
	err     error // of the last write, if it failed
	retryAt time.Duration
	// cycle is the longest wait for a turn at a short limit. Timed leases run that much
	// longer, or one that is written too late for a turn would lapse before the next.
	cycle time.Duration
}

// A write is numbered from 1.
type write uint64

// done reports whether the store has all that went into w. It has for the zero write.
func (b *leaseBook) done(w write) bool { return w <= b.written }

func (b *leaseBook) ailing() bool { return b.stalled || b.err != nil }

// load reads the records of the limits that are not yet known. A short limit can do without, so for one of
// those a store that fails or hangs is only reported. For any other, only the first plan waits without
// bound, since a later one holds up every other change. It takes no lock.
func (b *leaseBook) load(plans []LimitPlan, known map[ledger.Name]*limit, first bool) (map[ledger.Name]map[uint64]ledger.Record, error) {
	saved := map[ledger.Name]map[uint64]ledger.Record{}
	if b.ledger == nil {
		return saved, nil
	}
	hung := false
	for _, p := range plans {
		var records map[uint64]ledger.Record
		read := func() (err error) {
			records, err = b.ledger.Load(p.Name)
			return err
		}
		var err error
		needed := long(p.Quota)
		switch {
		case known[p.Name] != nil:
			continue
		case needed && first:
			err = read()
		case !needed && (hung || p.Quota.Kind == meter.Concurrent):
			continue
		default:
			if err = callback.Await(callback.Start("the store", read), callback.Grace); errors.Is(err, callback.ErrSlow) {
				hung, err = true, errSlowScan
			}
		}
		switch {
		case err == nil:
			saved[p.Name] = records
		case needed:
			return nil, err
		default:
			b.onFault(fmt.Errorf("limit %q starts afresh: %w", p.Name.Limit, err))
		}
	}
	return saved, nil
}

// renew queues a write of e, unless one is on its way or the last has just failed. A
// timed lease does not queue behind a stall, where it would keep its gate from being forgotten.
func (b *leaseBook) renew(now meter.Now, e *lease) {
	if e.busy() || now.Mono < b.retryAt || b.stalled && e.timed() {
		return
	}
	e.queued, b.queue = true, append(b.queue, e)
	b.serveSoon()
}

// insist has e written as it now stands, and returns the first write that can have it. All
// that is insisted on in one hold of the lock reaches the store together.
func (b *leaseBook) insist(now meter.Now, e *lease) write {
	if e.owed = true; !e.queued {
		e.queued, b.queue = true, append(b.queue, e)
	}
	if now.Mono >= b.retryAt {
		b.serveSoon()
	}
	return b.begun + 1
}

// resume writes what was insisted on and has not been written, since no call may come to ask
// for it. If the last failure is too recent, it returns when to try.
func (b *leaseBook) resume(now meter.Now) time.Duration {
	if now.Mono < b.retryAt {
		return b.retryAt
	}
	for _, e := range b.owed {
		b.insist(now, e)
	}
	if b.owed = nil; len(b.queue) > 0 {
		b.serveSoon()
	}
	return meter.Never
}

func (b *leaseBook) serveSoon() {
	if !b.serving {
		b.serving = true
		b.writer.Go(b.serve)
	}
}

// drop deletes the record of a gate that has been forgotten. Past the bound the record
// stays, and a restart finds it idle.
func (b *leaseBook) drop(g *quotaGate) {
	if g.lease != nil && g.lease.stored && len(b.drops) < b.maxDrops {
		b.drops = append(b.drops, g.lease.deletion())
	}
}

// writeLeases is the goroutine that serves the book.
func (l *Limiter) writeLeases() {
	for {
		leases, entries := l.beginWrite()
		if len(leases) == 0 {
			return
		}
		result := l.leases.ledger.Save(entries)
		err := callback.Await(result, recordPatience)
		if errors.Is(err, callback.ErrSlow) {
			l.writeStalled(leases)
			err = <-result
		}
		if l.endWrite(leases, err); err != nil {
			l.leases.onFault(writeFailed(err))
		}
	}
}

func (l *Limiter) beginWrite() (leases []*lease, entries []ledger.Entry) {
	l.lock()
	defer l.mu.Unlock()
	b := &l.leases
	if len(b.queue) == 0 || b.shut {
		b.serving = false
		return nil, nil
	}
	now := l.clock.withWall()
	b.begun++
	leases, entries, b.queue, b.drops = b.queue, b.drops, nil, nil
	leases, b.owed = append(leases, slices.DeleteFunc(b.owed, func(e *lease) bool { return e.queued })...), nil
	for _, e := range leases {
		entries = append(entries, e.ask(now))
	}
	return leases, entries
}

func (l *Limiter) writeStalled(leases []*lease) {
	l.lock()
	defer l.mu.Unlock()
	b := &l.leases
	b.stalled = true
	l.wakeLeasesLocked(leases)
	b.queue = slices.DeleteFunc(b.queue, func(e *lease) bool {
		e.queued = !e.timed()
		return e.timed()
	})
}

func (l *Limiter) endWrite(leases []*lease, err error) {
	l.lock()
	defer l.mu.Unlock()
	b := &l.leases
	now := l.clock.now()
	if b.stalled, b.err, b.retryAt = false, err, 0; err != nil {
		b.retryAt = now.Mono + retryWriteIn
	} else {
		b.written = b.begun
	}
	for _, e := range leases {
		if e.writing = false; err == nil {
			e.held, e.owed = e.asked, e.owed && e.queued
		} else if e.owed {
			b.owed = append(b.owed, e)
		}
		if !e.timed() && e.spent > e.held.units { // by a top-up, which no later call may come to record
			b.renew(now, e)
		}
	}
	if x := l.meters.exchange; x != nil {
		if x.sendPaid(); err != nil {
			x.wakeBy(now, b.retryAt)
		}
	}
	l.wakeLeasesLocked(leases)
}

// wakeLeasesLocked has those who wait for a write look at their routes again.
func (l *Limiter) wakeLeasesLocked(written []*lease) {
	if l.leases.ailing() {
		written = slices.Concat(written, l.leases.queue)
	}
	now := l.clock.now()
	for _, e := range written {
		l.waiting.Poke(now, e)
	}
	l.dispatchLocked(now)
	// Others may have taken the permits of those who would wait only for the write.
	l.rerouteLocked(now, func(t *ticket) bool { return t.request.impatient() })
}

// returnLeases gives back what is left of each lease, once no call can leave.
func (l *Limiter) returnLeases() error {
	b := &l.leases
	if b.ledger == nil {
		return nil
	}
	if !b.writer.Wait() {
		return writeFailed(errSlowStore)
	}
	l.lock()
	now, entries := l.clock.withWall(), b.drops
	for _, m := range l.meters.limits {
		if m.records != nil {
			entries = append(entries, m.exactEntries(now)...)
		}
	}
	l.mu.Unlock()
	for batch := range slices.Chunk(entries, closeAtOnce) {
		switch err := callback.Await(b.ledger.Save(batch), callback.Grace); {
		case errors.Is(err, callback.ErrSlow):
			return writeFailed(errSlowStore)
		case err != nil:
			return writeFailed(err)
		}
	}
	return nil
}

func writeFailed(err error) error { return fmt.Errorf("recording what a limit has spent: %w", err) }
