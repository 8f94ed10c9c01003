package sluice

import (
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/check"
)

// An Account says how one shop, user or tenant differs from the rest. The zero Account does not.
type Account struct {
	// Weight is the size of its turns under [Config.Fair], from 0.01 to 1,000. While both
	// wait, an account of weight 3 gets three times as much as one of weight 1. Default 1.
	Weight float64
	// Quotas raises limits that are kept ByAccount.
	Quotas []AccountQuota
}

// An AccountQuota is what one account may spend under a [Limit] that is kept ByAccount. The Limit
// itself describes the smallest plan, so an instance that has not heard of the account stays safe.
type AccountQuota struct {
	// Limit is the limit's Name. It stands for that limit of every [Key]. The quota
	// ends when an update removes the limit.
	Limit string
	// Quota and Burst replace the limit's, and may not be lower. If [Guard.Update] raises
	// the limit's past them, or changes its Per, the limit's hold. Default the limit's.
	Quota, Burst int
}

// SetAccount replaces what is known of an account, at once and for its waiting calls too.
// What it has spent still counts. Up to [Config.MaxScopes] accounts may differ from the rest.
// Tell each instance of a fleet, and tell it again after a restart.
func (g *Guard) SetAccount(name string, a Account) error {
	g.updating.Lock()
	defer g.updating.Unlock()
	if g.life.Err() != nil {
		return ErrClosed
	}
	var bad check.Fields
	bad.Require(name != "" && len(name) <= maxNameLen, "the account's name must be 1 to %d bytes long", maxNameLen)
	bad.Require(a.Weight == 0 || a.Weight >= 0.01 && a.Weight <= 1000, "Account.Weight is %v; it must be from 0.01 to 1000", a.Weight)
	terms := admit.Terms{Weight: a.Weight}
	for i, q := range a.Quotas {
		at := fmt.Sprintf("Account.Quotas[%d]", i)
		bad.Require(!slices.ContainsFunc(a.Quotas[:i], func(b AccountQuota) bool { return b.Limit == q.Limit }), "%s names limit %q again", at, q.Limit)
		terms.Quotas = append(terms.Quotas, q.under(&bad, at, g.settings.Load())...)
	}
	if err := bad.Err("sluice"); err != nil {
		return err
	}
	if !g.limiter.SetTerms(name, terms) {
		return g.tooMany("accounts differ from the rest")
	}
	return nil
}

// under checks q against each limit that it names, and returns it for each.
func (q *AccountQuota) under(f *check.Fields, at string, s *Settings) (quotas []admit.OwnQuota) {
	for _, l := range s.limits() {
		if l.Name != q.Limit {
			continue
		}
		quotas = append(quotas, admit.OwnQuota{Limit: q.Limit, Own: meter.Own{Units: int64(q.Quota), Burst: int64(q.Burst), Per: l.Per}})
		f.Require(l.By&ByAccount != 0, "%s names limit %q, which is not kept ByAccount", at, l.Name)
		f.Require(q.Quota == 0 || q.Quota >= l.Quota, "%s.Quota is %d, below the limit's %d; give the limit the smallest plan's", at, q.Quota, l.Quota)
		if l.Per == 0 {
			f.Require(q.Burst == 0, "%s.Burst is set, but a %v limit is not paced", at, l.Kind)
		} else {
			f.Require(q.Burst == 0 || q.Burst >= l.Burst, "%s.Burst is %d, below the limit's %d; give the limit the smallest plan's", at, q.Burst, l.Burst)
		}
	}
	f.Require(quotas != nil, "%s names limit %q, which does not exist", at, q.Limit)
	return quotas
}

func (g *Guard) tooMany(what string) error {
	return fmt.Errorf("sluice: %d %s already, which is all that MaxScopes allows", g.config.MaxScopes, what)
}

// TurnCost is what a call counts for when accounts take turns, or zero without [Config.Fair]. It
// is the time that the scarcest shared limit needs to earn what the call takes, divided by its
// account's weight. Queues order their jobs by it.
func (g *Guard) TurnCost(call Call) time.Duration {
	if !g.config.Fair {
		return 0
	}
	var r admit.Request
	call.describe(&r)
	return g.limiter.TurnCost(&r)
}
