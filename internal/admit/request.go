package admit

import (
	"time"

	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/nocompare"
)

// Critical is the highest priority.
const Critical = 2

// A Request asks for one permit. Acquire changes only its Wait and waited.
type Request struct {
	_                 nocompare.Marker
	Endpoint, Account string
	Cost              meter.Cost
	Priority          int
	// MaxWait is zero or less for a call that will not wait.
	MaxWait time.Duration
	// Attempt says that Finish will follow. Only attempts meet the breakers and
	// take a slot, since nothing tells when any other call ends.
	Attempt bool
	// Repeat says that the call has asked before, and Retry that it was sent then.
	Repeat, Retry bool
	// Kept says that the caller keeps the work if it is refused, so that nothing is lost.
	Kept   bool
	Handle *Handle
	// Wait is set if the call has been in the line. Its reader clears it.
	Wait *Wait

	// hasty says that the call has no time to wait for a record that it can do without.
	hasty bool
	// queued says that it is a ticket's.
	queued bool
	// waited is how long the call has been in the line, over all its attempts.
	waited time.Duration
	// repays is the transfer whose charges the call pays again, if any.
	repays *Transfer
}

// impatient reports whether r waits for nothing but the ledger.
func (r *Request) impatient() bool { return r.MaxWait <= 0 }

// A Handle follows a request from another goroutine.
type Handle struct {
	// OnDelay is called, with no lock held, when the request begins to wait. It is
	// given the refusal that a caller in a hurry would get.
	OnDelay func(expected time.Duration, why Refusal)

	// The limiter's lock guards these.
	priority int
	ticket   *ticket
}

// A Cause is a kind of refusal.
type Cause int8

// The causes.
const (
	None Cause = iota
	Limited
	NoSlot
	Paused
	Shed
	Exhausted
	BreakerOpen
	Closed
	Canceled
	TooCostly
	StoreFailed
	Halted
)

// A Refusal says why a call may not leave. The zero Refusal is none.
type Refusal struct {
	Cause Cause
	// Scope is which other calls would meet the same refusal.
	Scope      Scope
	Limit      string
	RetryAfter time.Duration
	Err        error
	// culprit is nil for the bound that Limit names.
	culprit *culprit
}

// A Wait is a stay in the line, and the limit or bound that caused most of it.
type Wait struct {
	For   time.Duration
	Limit string
}

// A Scope is a set of calls, within one app key.
type Scope int8

// The scopes, in the order of the public ones.
const (
	ScopeCall Scope = iota
	ScopeEndpoint
	ScopeAccount
	ScopeApp
	scopeKinds
)

func (s Scope) byEndpoint() bool { return s == ScopeCall || s == ScopeEndpoint }
func (s Scope) byAccount() bool  { return s == ScopeCall || s == ScopeAccount }
