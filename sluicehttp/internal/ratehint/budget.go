package ratehint

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"
)

// A Budget is what a server says is left of one quota.
type Budget struct {
	Quota     int // zero if unknown
	Remaining int
	Reset     time.Duration
}

// Tightest returns the budget nearest to running out, among those in the
// RateLimit fields of IETF drafts 06 to 10 and in the X-RateLimit ones.
func Tightest(h http.Header) (Budget, bool) {
	budgets := structured(h)
	for _, prefix := range []string{"Ratelimit-", "X-Ratelimit-"} {
		quota, _, _ := strings.Cut(h.Get(prefix+"Limit"), ",") // early drafts list policies after it
		budgets = appendBudget(budgets, h, quota, h.Get(prefix+"Remaining"), h.Get(prefix+"Reset"))
	}
	if len(budgets) == 0 {
		return Budget{}, false
	}
	return slices.MinFunc(budgets, func(a, b Budget) int {
		return cmp.Or(cmp.Compare(a.Remaining, b.Remaining), cmp.Compare(b.Reset, a.Reset))
	}), true
}

// structured reads the RateLimit field, a dictionary in draft 07 and a list of
// named policies since.
func structured(h http.Header) (budgets []Budget) {
	members := list(h, "Ratelimit")
	if len(members) == 0 {
		return nil
	}
	policies := list(h, "Ratelimit-Policy")
	for _, member := range members {
		params := split(member, ';')
		var policy []string
		if i := slices.IndexFunc(policies, func(p string) bool { return split(p, ';')[0] == params[0] }); i >= 0 {
			policy = split(policies[i], ';')
		}
		// A budget of bytes or of concurrent requests says nothing of calls.
		if unit := lookup(policy, "qu"); unit == "" || unit == `"requests"` {
			budgets = appendBudget(budgets, h, lookup(policy, "q"), lookup(params, "r"), lookup(params, "t"))
		}
	}
	return appendBudget(budgets, h, lookup(members, "limit"), lookup(members, "remaining"), lookup(members, "reset"))
}

func appendBudget(budgets []Budget, h http.Header, quota, remaining, reset string) []Budget {
	left, hasLeft := Count(remaining)
	at, hasReset := Number(reset)
	if !hasLeft || !hasReset {
		return budgets
	}
	size, _ := Count(quota)
	return append(budgets, Budget{Quota: size, Remaining: left, Reset: untilReset(h, at)})
}

// untilReset tells a date from a delay by size: no window lasts 31 years.
func untilReset(h http.Header, reset float64) time.Duration {
	const epochSeconds, epochMillis, farFuture = 9e8, 9e11, 9e15
	switch {
	case reset < epochSeconds:
		return Seconds(reset)
	case reset < epochMillis:
		reset *= 1000
	}
	return Until(h, time.UnixMilli(int64(min(reset, farFuture))))
}

// maxParts bounds the members of a list, and the parameters of a member.
const maxParts = 32

func list(h http.Header, name string) []string {
	if len(h[name]) == 0 {
		return nil
	}
	return split(strings.Join(h[name], ","), ',')
}

// split cuts s at each sep outside quotes. It returns at least one part.
func split(s string, sep byte) (parts []string) {
	start, quoted := 0, false
	for i := 0; i < len(s); i++ {
		switch {
		case quoted && s[i] == '\\':
			i++
		case s[i] == '"':
			quoted = !quoted
		case !quoted && s[i] == sep:
			if parts = append(parts, strings.TrimSpace(s[start:i])); len(parts) == maxParts {
				return parts
			}
			start = i + 1
		}
	}
	return append(parts, strings.TrimSpace(s[start:]))
}

func lookup(pairs []string, name string) string {
	for _, pair := range pairs {
		if key, value, _ := strings.Cut(pair, "="); key == name {
			return value
		}
	}
	return ""
}
