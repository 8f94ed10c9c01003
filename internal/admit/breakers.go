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
	endpoint, account string
	heardAt           time.Duration

	// These are an endpoint's.
	spread breaker.Spread
	// inDoubt says that it was opened or last probed by an account which had failed before. One that
	// has not may then probe at once, so that a few failing accounts cannot keep the rest out.
	inDoubt bool
}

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
	case wait > 0 && !endpoint.inDoubt:
		return Refusal{Cause: BreakerOpen, Scope: ScopeEndpoint, RetryAfter: max(wait, own)}
	case wait > 0 && account != nil, own > 0:
		return Refusal{Cause: BreakerOpen, Scope: ScopeCall, RetryAfter: max(wait, own)}
	}
	return Refusal{}
}

// probing reports whether an attempt like r would be a probe.
func (bs *breakers) probing(now meter.Now, r *Request) bool {
	endpoint, account := bs.troubledAt(r)
	shared, _ := endpoint.state(now)
	own, _ := account.state(now)
	return shared != breaker.Closed || own != breaker.Closed
}

// leave tells r's breakers of its attempt, which may be their probe.
func (bs *breakers) leave(now meter.Now, r *Request, serial uint64) {
	endpoint, account := bs.troubledAt(r)
	if account != nil {
		account.Leave(now.Mono, serial)
	}
	if state, _ := endpoint.state(now); state != breaker.Closed {
		endpoint.Leave(now.Mono, serial)
		endpoint.inDoubt = account != nil
	}
}

// judge gives an attempt's health to its breakers, and notes in e what that changed.
func (bs *breakers) judge(now meter.Now, e *lesson, health breaker.Outcome) {
	r, failedBefore := &e.of.Request, false
	if r.Account != "" {
		if c := bs.findOrAdd(bs.accounts, ScopeCall, r, health); c != nil {
			failedBefore = !c.Calm()
			e.accountOpened = bs.record(now, e, c, &bs.policy, health)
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
		if e.endpointOpened = bs.record(now, e, c, &policy, health); e.endpointOpened {
			c.inDoubt = failedBefore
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
	return e.judge(now, &c.Breaker, policy, health)
}

// findOrAdd returns r's breaker in a table, or nil if it has none and needs none.
func (bs *breakers) findOrAdd(table *simplelru.LRU[scopeID, *circuit], s Scope, r *Request, health breaker.Outcome) *circuit {
	id := idOf(s, "", r.Endpoint, r.Account)
	c, ok := table.Get(id)
	if !ok && (health == breaker.Failure || bs.policy.Ratio > 0) {
		c = &circuit{endpoint: id.endpoint, account: id.account}
		table.Add(id, c)
	}
	return c
}
