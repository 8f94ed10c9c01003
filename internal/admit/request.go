package admit

import "time"

// Critical is the highest priority.
const Critical = 2

// A Request asks for one permit, and holds the answer.
type Request struct {
	Endpoint, Account string
	Cost              int64
	Priority          int
	// MaxWait is zero or less for a call that will not wait.
	MaxWait time.Duration
	// Awaited says that Done will follow. Only such calls meet the breakers and
	// take a slot.
	Awaited bool
	Retry   bool
	Handle  *Handle

	// Refusal says why Acquire returned false.
	Refusal Refusal

	key    *key
	serial uint64
	sent   time.Duration
}

// Key names the app key of the last permit.
func (r *Request) Key() string {
	if r.key == nil {
		return ""
	}
	return r.key.name
}

// impatient reports whether r waits for nothing but the ledger.
func (r *Request) impatient() bool { return r.MaxWait <= 0 }

// A Handle follows a request from another goroutine.
type Handle struct {
	// OnDelay is called, with no lock held, when the request begins to wait.
	OnDelay func(expected time.Duration)
	// Delay says what holds the request up. Only OnDelay may read it.
	Delay Refusal

	priority int
	ticket   *ticket
}

// A Cause is a kind of refusal.
type Cause int8

// The causes.
const (
	Limited Cause = iota
	Paused
	Shed
	Spent
	BreakerOpen
	Closed
	Canceled
	TooCostly
	StoreFailed
)

// A Refusal says why a call may not leave.
type Refusal struct {
	Cause Cause
	// Scope is which other calls would meet the same refusal.
	Scope      Scope
	Limit      string
	RetryAfter time.Duration
	Err        error
}

func (r *Request) refuse(why Refusal) bool {
	r.Refusal = why
	return false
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
