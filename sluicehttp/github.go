package sluicehttp

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicehttp/internal/ratehint"
)

// GitHub returns the profile of GitHub's REST and GraphQL APIs. The endpoint is
// the rate-limit resource, such as "core", "search" or "graphql", and the account
// is the [Fingerprint] of the token. An [ErrorCode] holds the type of a GraphQL
// error in Code, and the message of either kind of error in Message.
//
// It counts the [sluice.Points] of the secondary limits: 1 for a read and 5 for a write.
// A GraphQL query that is no mutation may be sent again.
func GitHub() Provider {
	secondary := throttled(sluice.ScopeAccount).after(time.Minute) // the least that GitHub asks for when it names no wait
	g := github{learned: newLRU[string, string](routesKnown)}
	p := dialect{read: readGitHub, amend: g.amend, rules: []rule{
		{"secondary", "", secondary},
		{"", "secondary rate|abuse detection|was submitted too quickly", secondary},
		{"spent", "", throttled(sluice.ScopeCall).keepingRate().after(time.Minute)}, // it returns whole at its reset
		{"", "something went wrong while executing your query", transient()},        // a timeout, which may have taken effect
		{"told", "", secondary},
		{"RATE_LIMITED RATE_LIMIT", "", throttled(sluice.ScopeCall).after(time.Minute)},
		{"", "api rate limit exceeded|api rate limit already exceeded", throttled(sluice.ScopeCall).after(time.Minute)},
		{"http429", "", secondary},
		{"", "maximum number of login attempts exceeded", exhausted(sluice.ScopeAccount)},
	}}.provider(g.call)
	p.Usage = g.usage
	p.Allowance = func(r *Reply) (sluice.Allowance, bool) {
		if g.otherResource(r) != "" {
			return sluice.Allowance{}, false
		}
		return standardAllowance(r)
	}
	return p
}

type github struct {
	// learned holds the resource of each route that was throttled under another than its path suggests.
	learned *lru.Cache[string, string]
}

func (g github) call(r *Request, call sluice.Call) sluice.Call {
	const read, write = 1, 5
	call.Account, call.Units.Points = Fingerprint(bearer(r)), write
	if r.safe() || githubResource(r) == "graphql" && graphQLOf(r).reads() {
		call.Units.Points, call.NonIdempotent = read, false
	}
	r.guessed = g.resource(r)
	call.Endpoint = r.guessed
	return call
}

// resource is the one that a throttle has taught for the route, or else the one that its path suggests.
func (g github) resource(r *Request) string {
	if g.learned.Len() > 0 {
		if learned, ok := g.learned.Get(githubRoute(r)); ok {
			return learned
		}
	}
	return githubResource(r)
}

func (g github) amend(v sluice.Verdict, r *Reply) sluice.Verdict {
	if other := g.otherResource(r); other != "" && v.Class == sluice.ClassThrottled && v.Scope == sluice.ScopeCall {
		v.Isolated = true // Usage pauses the right resource
		g.learned.Add(githubRoute(r.Request), other)
	}
	return unlessPartlyDone(v, r)
}

func (g github) usage(r *Reply, u *UsageReport) {
	// Points are for asking, so a request that is turned down for its content pays too.
	if r.StatusCode != http.StatusTooManyRequests && r.StatusCode != http.StatusForbidden {
		u.Correct(u.Call.Units)
	}
	if other := g.otherResource(r); other != "" {
		u.passTo(other, r)
	}
}

// otherResource returns the resource that a reply speaks of, unless the request was sent under that name.
func (g github) otherResource(r *Reply) string {
	name := ratehint.First(r.Header, "X-Ratelimit-Resource")
	sentAs := r.Request.guessed
	if sentAs == "" { // by another client, or under another Provider.Call
		sentAs = g.resource(r.Request)
	}
	if len(name) > 64 || name == sentAs {
		return ""
	}
	return strings.Clone(name)
}

// githubRoute leaves out the names of owners and repositories, which look like words.
func githubRoute(r *Request) string {
	segments := segmentsOf(r)
	for i, segment := range segments {
		if names := map[string]int{"repos": 2, "orgs": 1, "enterprises": 1, "users": 1}[segment]; names > 0 {
			return operation(r, slices.Delete(segments, i+1, min(i+1+names, len(segments))))
		}
	}
	return operation(r, segments)
}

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
		if parts := strings.SplitN(rest, "/", 3); len(parts) == 3 {
			return githubRepoResource(parts[2])
		}
	}
	return "core"
}

func githubRepoResource(path string) string {
	switch path {
	case "import":
		return "source_import"
	case "code-scanning/sarifs":
		return "code_scanning_upload"
	case "dependency-graph/snapshots":
		return "dependency_snapshots"
	case "dependency-graph/sbom", "dependency-graph/sbom/generate-report":
		return "dependency_sbom"
	}
	return "core"
}

// readGitHub adds codes for what the headers of a refusal say: "secondary", "spent" and "told", for a Retry-After.
func readGitHub(r *Reply) (f fault, found bool) {
	graphQL := r.StatusCode == http.StatusOK && githubResource(r.Request) == "graphql"
	refusal := r.StatusCode == http.StatusForbidden || r.StatusCode == http.StatusTooManyRequests
	if !graphQL && !refusal && r.StatusCode != http.StatusUnprocessableEntity {
		return f, false
	}
	body := decodeJSON[struct {
		Message text
		Docs    text `json:"documentation_url"`
		Errors  []githubError
	}](r)
	f.Message = string(body.Message)
	for _, e := range body.Errors {
		kind := plain(string(e.Type))
		f.others, refusal = append(f.others, kind), refusal || strings.HasPrefix(kind, "rate_limit")
		if kind != "not_found" { // whose message quotes the caller
			f.Message += "\n" + string(e.Message)
		}
	}
	if docs := plain(string(body.Docs)); refusal && (strings.HasSuffix(docs, "secondary-rate-limits") || strings.HasSuffix(docs, "abuse-rate-limits")) {
		f.others = append(f.others, "secondary")
	}
	if left, counted := ratehint.Count(ratehint.First(r.Header, "X-Ratelimit-Remaining")); refusal && counted && left == 0 {
		f.others = append(f.others, "spent")
	}
	if _, told := ratehint.RetryAfter(r.Header); told && (refusal || graphQL) {
		f.others = append(f.others, "told")
	}
	return f, len(body.Errors) > 0
}

// A githubError may be a bare message.
type githubError struct{ Type, Message text }

func (e *githubError) UnmarshalJSON(data []byte) error {
	type object githubError
	_ = json.Unmarshal(data, (*object)(e))
	if data[0] == '"' {
		return e.Message.UnmarshalJSON(data)
	}
	return nil
}
