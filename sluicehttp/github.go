package sluicehttp

import (
	"net/http"
	"strings"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicehttp/internal/ratehint"
)

// GitHub returns the profile of GitHub's REST and GraphQL APIs. The endpoint is
// the rate-limit resource, such as "core", "search" or "graphql", and the account
// is the [Fingerprint] of the token. An [ErrorCode] holds the type of a GraphQL
// error in Code, or the message of a REST error in Message.
//
// It counts the [sluice.Points] of the secondary limits: 1 for a read and 5 for a write.
func GitHub() Provider {
	return Provider{
		Call: func(r *Request, call sluice.Call) sluice.Call {
			call.Endpoint, call.Account = githubResource(r), Fingerprint(bearer(r))
			call.Units.Points = githubPoints(r)
			return call
		},
		Classify:     classifyGitHub,
		ClassifyCode: githubVerdict,
		Allowance: func(r *Reply) (sluice.Allowance, bool) {
			// The budget of a resource that we cannot tell by path must not slow "core".
			if name := r.Header.Get("X-Ratelimit-Resource"); name != "" && name != githubResource(r.Request) {
				return sluice.Allowance{}, false
			}
			return standardAllowance(r)
		},
		Usage: func(r *Reply, u *Usage) {
			// Points are for asking, so a request that is turned down for its content pays too.
			if r.StatusCode != http.StatusTooManyRequests && r.StatusCode != http.StatusForbidden {
				u.Correct(u.Call.Units)
			}
		},
	}
}

func githubPoints(r *Request) int {
	const read, write = 1, 5
	if r.safe() {
		return read
	}
	if githubResource(r) == "graphql" {
		if q, ok := graphQLOf(r); ok && !q.mutates() {
			return read
		}
	}
	return write
}

// githubSecondary is the least wait that GitHub asks for when it names none.
var githubSecondary = sluice.Verdict{Class: sluice.ClassThrottled, Scope: sluice.ScopeAccount, RetryAfter: time.Minute}

func githubResource(r *Request) string {
	path := strings.TrimPrefix(r.URL.Path, "/api/v3") // Enterprise Server
	root, rest, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	switch {
	case path == "/graphql", path == "/api/graphql":
		return "graphql"
	case path == "/search/code":
		return "code_search"
	case root == "search", root == "scim":
		return root
	case root == "app-manifests":
		return "integration_manifest"
	case root == "orgs", root == "enterprises":
		if _, rest, _ = strings.Cut(rest, "/"); rest == "audit-log" {
			return "audit_log"
		}
	case root == "repos":
		if parts := strings.SplitN(rest, "/", 3); len(parts) == 3 && githubRepoResources[parts[2]] != "" {
			return githubRepoResources[parts[2]]
		}
	}
	return "core"
}

var githubRepoResources = map[string]string{
	"import":                     "source_import",
	"code-scanning/sarifs":       "code_scanning_upload",
	"dependency-graph/snapshots": "dependency_snapshots",
	"dependency-graph/sbom":      "dependency_sbom",
}

type githubBody struct {
	Message string
	Errors  []struct{ Type string }
}

func classifyGitHub(r *Reply) (sluice.Verdict, bool) {
	switch {
	case r.StatusCode == http.StatusForbidden, r.StatusCode == http.StatusTooManyRequests:
		if v, hinted := githubThrottle(r); hinted {
			return v, true
		}
		if r.StatusCode == http.StatusTooManyRequests {
			return githubSecondary, true
		}
		return githubVerdict(ErrorCode{Message: decodeJSON[githubBody](r.Body()).Message}), true
	case r.StatusCode == http.StatusOK && githubResource(r.Request) == "graphql":
		failures := decodeJSON[githubBody](r.Body()).Errors
		for _, e := range failures {
			if v := githubVerdict(ErrorCode{Code: e.Type}); v.Class == sluice.ClassThrottled {
				if exact, hinted := githubThrottle(r); hinted {
					v = exact
				}
				return v, true
			}
		}
		return sluice.Verdict{Class: sluice.ClassPermanent}, len(failures) > 0
	}
	return r.Standard()
}

// githubThrottle reads the headers of a throttle. A spent budget returns whole
// at its reset, so it is no reason to lower the rate.
func githubThrottle(r *Reply) (v sluice.Verdict, hinted bool) {
	wait, timed := r.wait()
	if r.Header.Get("X-Ratelimit-Remaining") == "0" {
		if !timed {
			wait = githubSecondary.RetryAfter
		}
		return sluice.Verdict{Class: sluice.ClassThrottled, RetryAfter: wait, KeepRate: true}, true
	}
	v = githubSecondary
	v.RetryAfter, hinted = ratehint.RetryAfter(r.Header)
	return v, hinted
}

func githubVerdict(e ErrorCode) sluice.Verdict {
	message := strings.ToLower(e.Message)
	switch {
	case e.Code == "RATE_LIMITED", e.Code == "RATE_LIMIT", strings.HasPrefix(message, "api rate limit exceeded"):
		return sluice.Verdict{Class: sluice.ClassThrottled, RetryAfter: githubSecondary.RetryAfter}
	case strings.Contains(message, "secondary rate limit"):
		return githubSecondary
	}
	return sluice.Verdict{Class: sluice.ClassPermanent}
}
