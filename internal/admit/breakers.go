package admit

import (
	"math"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/sluice/sluice/internal/admit/breaker"
	"github.com/sluice/sluice/internal/admit/meter"
)

// accountMemory is how long an account's breaker is kept without a call. Otherwise one failure
// of an account that never returns would keep every call off the fast path.
const accountMemory = 10 * time.Minute

// breakers holds a breaker for each endpoint that has failed, and for each account that has
// failed there. Both hear of every outcome, but an endpoint's opens only if its failures span accounts.
type breakers struct {
	policy breaker.Policy
	// They are apart so that many accounts cannot push out an endpoint.
	endpoints, accounts *simplelru.LRU[scopeID, *circuit]
	troubled            int // those that are not calm
}

// A circuit is a breaker in one of the tables.
type circuit struct {
	breaker.Breaker
	id      scopeID
	heardAt time.Duration

	// These are an endpoint's.
	spread breaker.Spread
	// If the account that opened it, or made its last probe in time, had been failing for a while,
	// that says little of the rest. Those with failures below trusted may then make a few early probes.
	trusted, earlyProbes int
}

const earlyProbes = 3

// doubt takes the earlier failures of the account that has opened c or is probing it.
func (c *circuit) doubt(failures int) { c.trusted, c.earlyProbes = failures/2, earlyProbes }

func (bs *breakers) init(policy breaker.Policy, bound int) {
	forget := func(_ scopeID, c *circuit) { bs.countTrouble(c, -1) }
	bs.policy, bs.endpoints, bs.accounts = policy, newLRU(bound, forget), newLRU(bound, forget)
}

func (bs *breakers) countTrouble(c *circuit, sign int) {
	if !c.Calm() {
		bs.troubled += sign
	}
}

// troubledAt returns the breakers of r's endpoint and account, each unless it is calm.
func (bs *breakers) troubledAt(r *Request) (endpoint, account *circuit) {
	if bs.troubled == 0 {
		return nil, nil
	}
	find := func(table *simplelru.LRU[scopeID, *circuit], s Scope) *circuit {
		if c, ok := table.Peek(idOf(s, "", r.Endpoint, r.Account)); ok && !c.Calm() {
			return c
		}
		return nil
	}
	return find(bs.endpoints, ScopeEndpoint), find(bs.accounts, ScopeCall)
}

// failures is zero for a nil circuit, and state is closed.
func (c *circuit) failures() int {
	if c == nil {
		return 0
	}
	return c.Failures()
}

func (c *circuit) closed(now meter.Now) bool {
	state, _ := c.state(now)
	return state == breaker.Closed
}

func (c *circuit) state(now meter.Now) (breaker.State, time.Duration) {
	if c == nil {
		return breaker.Closed, 0
	}
	return c.State(now.Mono)
}

// refusal is that of the breaker which lets no attempt like r leave, if there is one.
func (bs *breakers) refusal(now meter.Now, r *Request) Refusal {
	endpoint, account := bs.troubledAt(r)
	_, wait := endpoint.state(now)
	_, own := account.state(now)
	switch {
	case wait > 0 && min(endpoint.trusted, endpoint.earlyProbes) <= 0:
		return Refusal{Cause: BreakerOpen, Scope: ScopeEndpoint, RetryAfter: max(wait, own), culprit: boundBreaker}
	case wait > 0 && account.failures() >= endpoint.trusted, own > 0:
		return Refusal{Cause: BreakerOpen, Scope: ScopeCall, RetryAfter: max(wait, own), culprit: boundBreaker}
	}
	return Refusal{}
}

// probing reports whether an attempt like r would be a probe.
func (bs *breakers) probing(now meter.Now, r *Request) bool {
	endpoint, account := bs.troubledAt(r)
	return !endpoint.closed(now) || !account.closed(now)
}

// leave tells r's breakers of its attempt, which may be the probe of one of them.
func (bs *breakers) leave(now meter.Now, r *Request, serial uint64) {
	endpoint, account := bs.troubledAt(r)
	if !account.closed(now) {
		account.Leave(now.Mono, serial)
	} else if !endpoint.closed(now) {
		if _, wait := endpoint.state(now); wait > 0 {
			endpoint.earlyProbes--
		} else {
			endpoint.doubt(max(account.failures(), endpoint.trusted)) // which fades by halves
		}
		endpoint.Leave(now.Mono, serial)
	}
}

// judge gives an attempt's health to its breakers, and notes in e what that changed.
func (bs *breakers) judge(now meter.Now, e *lesson, health breaker.Outcome) {
	if health != breaker.Failure && bs.policy.Ratio == 0 && bs.endpoints.Len() == 0 { // so no account has failed either
		return
	}
	r, failedBefore := &e.of.Request, 0
	if r.Account != "" {
		if c := bs.findOrAdd(bs.accounts, ScopeCall, r, health); c != nil {
			broken := !c.closed(now)
			failedBefore = c.Failures()
			if e.accountOpened = bs.record(now, e, c, &bs.policy, health); broken && health == breaker.Failure {
				health = breaker.Neutral // it says nothing of the endpoint
			}
		}
	}
	if c := bs.findOrAdd(bs.endpoints, ScopeEndpoint, r, health); c != nil {
		policy := bs.policy
		if health == breaker.Failure {
			c.spread.Add(r.Account)
		}
		if !c.spread.Wide(&policy) {
			policy.Failures = math.MaxInt
		}
		wasClosed := c.closed(now)
		if e.endpointOpened = bs.record(now, e, c, &policy, health); e.endpointOpened && wasClosed {
			c.doubt(failedBefore)
		} else if c.Calm() {
			c.spread.EndRun(now.Mono, &bs.policy)
		}
	}
	for range 2 {
		if _, c, ok := bs.accounts.GetOldest(); ok && now.Mono > c.heardAt+accountMemory+bs.policy.MaxCooldown {
			bs.accounts.RemoveOldest()
		}
	}
}

func (bs *breakers) record(now meter.Now, e *lesson, c *circuit, policy *breaker.Policy, health breaker.Outcome) (opened bool) {
	bs.countTrouble(c, -1)
	defer bs.countTrouble(c, 1)
	c.heardAt = now.Mono
	return e.judge(now, &c.Breaker, c.id.Scope, policy, health)
}

// findOrAdd returns r's breaker in a table, or nil if it has none and needs none.
func (bs *breakers) findOrAdd(table *simplelru.LRU[scopeID, *circuit], s Scope, r *Request, health breaker.Outcome) *circuit {
	id := idOf(s, "", r.Endpoint, r.Account)
	c, ok := table.Get(id)
	if !ok && (health == breaker.Failure || bs.policy.Ratio > 0) {
		c = &circuit{id: id}
		table.Add(id, c)
	}
	return c
}
