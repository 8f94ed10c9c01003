package admit

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/admit/ledger"
	"github.com/sluice/sluice/internal/admit/line"
	"github.com/sluice/sluice/internal/admit/meter"
)

const (
	// leasesPerShare makes a lease 0.8% of the share. With the calls that were
	// charged but not yet sent, a crash then forfeits under 1%.
	leasesPerShare = 125
	retryWriteIn   = time.Second
)

var errSlowStore = errors.New("the store is slow to write")

// A leaseGate lets calls spend only what the ledger already counts as possibly
// spent, so that a crash gains nothing.
type leaseGate struct {
	untimed
	limiter         *Limiter
	gate            *quotaGate
	spent, covered  int64 // running totals
	wanted          int64 // the cost of the call that waits
	queued, writing bool
}

// leaseBook is the queue of writes to the ledger. One goroutine serves it while
// it is not empty, so each gate is in it at most once.
type leaseBook struct {
	queue   []*leaseGate
	drops   []ledger.Entry
	drained chan struct{} // closed as the goroutine ends; nil while there is none
	err     error         // of the last write that failed
	retryAt time.Duration
}

func (g *leaseGate) Level() line.Level      { return g.gate.Level() }
func (g *leaseGate) busy() bool             { return g.queued || g.writing }
func (g *leaseGate) covers(cost int64) bool { return cost <= g.covered-g.spent }

func (g *leaseGate) block() int64 {
	share := int64(g.gate.Rule().Share)
	return max(share/leasesPerShare, min(share/100, 1))
}

func (g *leaseGate) ReadyAt(now meter.Now, cost, _ int64, _ int) time.Duration {
	if g.covers(cost) {
		return now.Mono
	}
	g.wanted = max(g.wanted, cost)
	g.renew(now)
	return meter.Never
}

func (g *leaseGate) charge(now meter.Now, cost int64, _ uint64) {
	g.spent += cost
	if 2*(g.covered-g.spent) < g.block() {
		g.renew(now)
	}
}

func (g *leaseGate) refusal(meter.Now) Refusal {
	err := cmp.Or(g.limiter.leases.err, errSlowStore)
	return Refusal{Cause: StoreFailed, Limit: g.gate.limit.name.Limit, RetryAfter: retryWriteIn, Err: err}
}

func (g *leaseGate) renew(now meter.Now) {
	book := &g.limiter.leases
	if g.busy() || now.Mono < book.retryAt {
		return
	}
	g.queued, book.queue = true, append(book.queue, g)
	if book.drained == nil {
		book.drained = make(chan struct{})
		go g.limiter.writeLeases()
	}
}

func (g *leaseGate) entry(now meter.Now, lease int64) ledger.Entry {
	q := g.gate
	return ledger.Entry{Name: q.limit.name, Scope: q.id,
		Record: &ledger.Record{Calendar: q.Rule().Kind.Calendar(), Lease: lease, State: q.Save(now)}}
}

// dropLease deletes a forgotten scope's record along with the next write.
func (l *Limiter) dropLease(g *quotaGate) {
	if g.lease != nil && len(l.leases.drops) < l.opts.MaxScopes {
		l.leases.drops = append(l.leases.drops, ledger.Entry{Name: g.limit.name, Scope: g.id})
	}
}

func (l *Limiter) writeLeases() {
	for {
		gates, covers, entries := l.takeLeases()
		if len(gates) == 0 {
			return
		}
		err := l.opts.Ledger.Save(entries)
		l.grantLeases(gates, covers, err)
		if err != nil {
			l.opts.OnFault(writeFailed(err))
		}
	}
}

func (l *Limiter) takeLeases() (gates []*leaseGate, covers []int64, entries []ledger.Entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.leases.queue) == 0 || l.closed {
		close(l.leases.drained)
		l.leases.drained = nil
		return nil, nil, nil
	}
	now := l.clock()
	gates, entries, l.leases.queue, l.leases.drops = l.leases.queue, l.leases.drops, nil, nil
	for _, g := range gates {
		lease := max(g.block(), g.wanted)
		// Either record may be the one that survives, and the calls that leave
		// during the write must not spend what the waiter needs.
		g.covered = min(g.covered, g.spent+lease-g.wanted)
		g.queued, g.writing, g.wanted = false, true, 0
		covers, entries = append(covers, g.spent+lease), append(entries, g.entry(now, lease))
	}
	return gates, covers, entries
}

func (l *Limiter) grantLeases(gates []*leaseGate, covers []int64, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.clock()
	for i, g := range gates {
		if g.writing = false; err == nil {
			g.covered = covers[i]
		}
		l.line.Poke(g)
	}
	if l.leases.err = err; err != nil {
		l.leases.retryAt = now.Mono + retryWriteIn
	}
	l.dispatch(now)
	l.reroute(now, (*Request).impatient) // others may have taken their permits
}

// awaitWriter is bounded, since the store may hang, and the writer may be the
// one that is closing the guard, from OnFault.
func (l *Limiter) awaitWriter() (ended bool) {
	l.mu.Lock()
	drained := l.leases.drained
	l.mu.Unlock()
	if drained == nil {
		return true
	}
	timer := time.NewTimer(diskPatience)
	defer timer.Stop()
	select {
	case <-drained:
		return true
	case <-timer.C:
		return false
	}
}

// settleLeases gives back what is left of each lease, once no call can leave.
func (l *Limiter) settleLeases() error {
	if !l.awaitWriter() {
		return writeFailed(errSlowStore)
	}
	l.mu.Lock()
	now, entries := l.clock(), l.leases.drops
	l.leases.drops = nil
	for _, m := range l.limits {
		if !m.durable {
			continue
		}
		for _, g := range m.gates() {
			if g.lease != nil && g.lease.covered > 0 {
				entries = append(entries, g.lease.entry(now, 0))
			}
		}
	}
	l.mu.Unlock()
	if len(entries) == 0 {
		return nil
	}
	if err := l.opts.Ledger.Save(entries); err != nil {
		return writeFailed(err)
	}
	return nil
}

func writeFailed(err error) error { return fmt.Errorf("recording what a limit has spent: %w", err) }
