package sluicehttp

import (
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"slices"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicehttp/internal/ratehint"
)

// A Provider is the profile of one API. A nil field follows the HTTP standards,
// so the zero Provider suits most. To write your own, fill in what differs, or
// change a field of a ready one. The functions must be safe for concurrent use.
type Provider struct {
	// Call finds the endpoint and account of a request, and estimates its Units. It is
	// given the standard Call: the host is the Endpoint, there is no Account, and a
	// POST or PATCH without an Idempotency-Key is NonIdempotent.
	Call func(*Request, sluice.Call) sluice.Call
	// Classify reports whether a reply is a failure, and what it means.
	// Default [Reply.Standard].
	Classify func(*Reply) (v sluice.Verdict, failed bool)
	// Allowance reports what a reply says is left of a quota, for
	// [sluice.Guard.Observe]. The default reads RateLimit and X-RateLimit headers.
	Allowance func(*Reply) (sluice.Allowance, bool)
	// Usage finds the tokens or points that an attempt really cost, and what is left of
	// their budgets. It is given every reply, after Classify. It may read the headers at
	// once, and [Watch] the body. By default the estimate stands.
	Usage func(*Reply, *UsageReport)

	// Volatile names the parameters and headers that change from one request to
	// the next and leave the reply the same. They stay out of cache keys, so none
	// may be all that tells one user from another.
	Volatile []string
	// Resource names what a request reads or writes. A write drops the cached
	// replies with the same name. The default is the URL without its query.
	Resource func(*Request) string

	// ClassifyCode gives the meaning of an error that an SDK has already decoded,
	// for use in [sluice.Config.Classify]. The Transport does not call it. It is
	// nil in the zero Provider and in [Nginx], which have no codes.
	ClassifyCode func(ErrorCode) sluice.Verdict
}

// An ErrorCode is an error in a provider's own terms. Each profile says what
// belongs in the fields.
type ErrorCode struct {
	Code, SubCode, Message string
}

// Fingerprint returns a short hash of a token, fit for [sluice.Call.Account],
// where the token itself must never go. The fingerprint of "" is "".
func Fingerprint(token string) string {
	if token == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(token))
	return hex.EncodeToString(sum[:8])
}

// Nginx returns the profile of a server behind nginx's limit_req, which
// throttles with a bare 503. In all else it follows the standards.
func Nginx() Provider {
	return Provider{Classify: func(r *Reply) (sluice.Verdict, bool) {
		v, failed := r.Standard()
		if r.StatusCode == http.StatusServiceUnavailable {
			v.Class = sluice.ClassThrottled
		}
		return v, failed
	}}
}

func (p Provider) withDefaults() Provider {
	p.Volatile = slices.Clone(p.Volatile)
	if p.Classify == nil {
		p.Classify = (*Reply).Standard
	}
	if p.Allowance == nil {
		p.Allowance = standardAllowance
	}
	if p.Resource == nil {
		p.Resource = standardResource
	}
	return p
}

// callFor returns the Call that the profile finds for r.
func (p *Provider) callFor(r *Request) sluice.Call {
	call := sluice.Call{Endpoint: strings.ToLower(r.URL.Host), NonIdempotent: !r.idempotent()}
	if p.Call != nil {
		return p.Call(r, call)
	}
	return call
}

func standardAllowance(r *Reply) (sluice.Allowance, bool) {
	b, ok := ratehint.Tightest(r.Header)
	return sluice.Allowance{Quota: b.Quota, Remaining: b.Remaining, Reset: b.Reset}, ok
}

func standardResource(r *Request) string {
	return r.URL.Scheme + "://" + strings.ToLower(r.URL.Host) + "/" + strings.TrimPrefix(r.URL.Path, "/")
}

// bucketAllowance describes a budget that regains one unit in each refill.
// The time until it is full would overstate the wait, so Reset is chosen to
// spread what remains at just under the rate of refill.
func bucketAllowance(size, remaining int, refill time.Duration) sluice.Allowance {
	return sluice.Allowance{Quota: size, Remaining: remaining, Reset: ratehint.Seconds(refill.Seconds() * (float64(remaining) + 1))}
}

func newLRU[K comparable, V any](bound int) *lru.Cache[K, V] {
	c, _ := lru.New[K, V](bound) // fails only for a bound below 1
	return c
}
