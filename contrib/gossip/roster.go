package gossip

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice"
)

// maxRecords bounds the roster, those who left lately included.
const maxRecords = 10_000

type status string

const (
	alive  status = "alive"
	silent status = "silent" // holds its share until the record expires
	left   status = "left"   // remembered, so that older news cannot bring it back
)

// The roster says who holds a share. memberlist cannot: it reports a member that
// left and one that failed alike, and tells a newcomer of neither.
type roster struct {
	hold time.Duration

	mu      sync.Mutex
	records map[string]record // by name
	// These spare each message a pass over the records.
	nextExpiry time.Time        // no record expires earlier; zero if none will
	holding    []netip.AddrPort // the result of holders, or nil after a change
}

type record struct {
	addr    netip.AddrPort
	status  status
	expires time.Time // unless alive
}

// A sharedRecord is a record on the wire, where clocks do not agree.
type sharedRecord struct {
	Addr   netip.AddrPort `json:"addr"`
	Status status         `json:"status"`
	TTL    time.Duration  `json:"ttl_ns"`
}

func newRoster(hold time.Duration) *roster {
	return &roster{hold: hold, records: map[string]record{}}
}

// lock locks the roster and drops what has expired.
func (r *roster) lock() (now time.Time) {
	r.mu.Lock()
	now = time.Now()
	if r.nextExpiry.IsZero() || r.nextExpiry.After(now) {
		return now
	}
	maps.DeleteFunc(r.records, func(_ string, rec record) bool { return rec.status != alive && !rec.expires.After(now) })
	r.nextExpiry, r.holding = time.Time{}, nil
	for _, rec := range r.records {
		r.watchExpiry(rec)
	}
	return now
}

func (r *roster) watchExpiry(rec record) {
	if rec.status != alive && (r.nextExpiry.IsZero() || rec.expires.Before(r.nextExpiry)) {
		r.nextExpiry = rec.expires
	}
}

func (r *roster) put(name string, rec record) {
	old, known := r.records[name]
	if old.status != left && (known || len(r.records) < maxRecords) {
		r.records[name], r.holding = rec, nil
		r.watchExpiry(rec)
	}
}

func (r *roster) markAlive(name string, addr netip.AddrPort) {
	r.lock()
	defer r.mu.Unlock()
	r.put(name, record{addr: addr, status: alive})
}

func (r *roster) markSilent(name string) {
	now := r.lock()
	defer r.mu.Unlock()
	if rec := r.records[name]; rec.status == alive {
		r.put(name, record{rec.addr, silent, now.Add(r.hold)})
	}
}

func (r *roster) markLeft(name string) {
	now := r.lock()
	defer r.mu.Unlock()
	// The record outlasts the hold of a member that missed the farewell.
	r.put(name, record{status: left, expires: now.Add(r.hold).Add(r.hold)})
}

func (r *roster) share() map[string]sharedRecord {
	now := r.lock()
	defer r.mu.Unlock()
	shared := make(map[string]sharedRecord, len(r.records))
	for name, rec := range r.records {
		ttl := r.hold
		if rec.status != alive {
			ttl = rec.expires.Sub(now)
		}
		shared[name] = sharedRecord{rec.addr, rec.status, ttl}
	}
	return shared
}

// merge learns of those who left, and of members that this node has not heard
// from. It holds a share for those until memberlist finds them alive.
func (r *roster) merge(shared map[string]sharedRecord) {
	now := r.lock()
	defer r.mu.Unlock()
	for name, rec := range shared {
		if rec.Status == left {
			r.put(name, record{status: left, expires: now.Add(rec.TTL)})
		} else if _, known := r.records[name]; !known && rec.Addr.IsValid() {
			r.put(name, record{rec.Addr, silent, now.Add(rec.TTL)})
		}
	}
}

// addresses returns those of the members in the given states, sorted. Only one
// process can listen at an address, so a member that restarts there counts once.
func (r *roster) addresses(states ...status) []netip.AddrPort {
	r.lock()
	defer r.mu.Unlock()
	return r.addressesLocked(states...)
}

// holders returns the addresses that hold a share, sorted. Callers share the
// slice, and must not change it.
func (r *roster) holders() []netip.AddrPort {
	r.lock()
	defer r.mu.Unlock()
	if r.holding == nil {
		r.holding = r.addressesLocked(alive, silent)
	}
	return r.holding
}

func (r *roster) addressesLocked(states ...status) []netip.AddrPort {
	var addrs []netip.AddrPort
	for _, rec := range r.records {
		if slices.Contains(states, rec.status) {
			addrs = append(addrs, rec.addr)
		}
	}
	return sortedSet(addrs)
}

func (r *roster) fleet(self netip.AddrPort) (sluice.Fleet, error) {
	holders := r.holders()
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.records) >= maxRecords {
		return sluice.Fleet{}, fmt.Errorf("gossip: cannot count past %d present and recent members", maxRecords)
	}
	return sluice.Fleet{Size: len(holders), Rank: slices.Index(holders, self) + 1}, nil
}

func sortedSet(addrs []netip.AddrPort) []netip.AddrPort {
	slices.SortFunc(addrs, netip.AddrPort.Compare)
	return slices.Compact(addrs)
}
