package sluicehttp

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicehttp/internal/ratehint"
)

// Discord returns the profile of Discord's HTTP API. The endpoint is the route with its channel, guild or
// webhook, such as "PATCH /channels/123/messages/*". Routes that turn out to share a bucket take the name of
// the first. The account is the [Fingerprint] of the token in the path of a webhook or interaction, or else
// of the bot's. An [ErrorCode] holds code in Code, and the X-RateLimit-Scope of a throttle in SubCode.
func Discord() Provider {
	d := dialect{read: onFailure(readDiscord), rules: []rule{
		{"", "you are being blocked", throttled(sluice.ScopeApp).after(time.Hour)},
		{"address", "", throttled(sluice.ScopeApp)},
		{"global", "", throttled(sluice.ScopeAccount)},
		{"30034", "", exhausted(sluice.ScopeCall).after(time.Hour)},
		{"user shared 20016 20022 20028 20029", "", throttled(sluice.ScopeCall).keepingRate()},
		{"50014 50027", "", unauthorized()},
	}}
	buckets := discordBuckets{first: newLRU[string, string](routesKnown), alias: newLRU[string, string](routesKnown)}
	p := d.provider(func(r *Request, call sluice.Call) sluice.Call {
		route := discordRouteOf(r)
		alias, _ := buckets.alias.Get(route.template)
		call.Endpoint, call.Account = route.named(cmp.Or(alias, route.template)), Fingerprint(cmp.Or(route.token, bearer(r)))
		r.guessed = call.Endpoint
		return call
	})
	p.Usage = buckets.learn
	return p
}

// A discordRoute is a request's path, taken apart.
type discordRoute struct {
	template string // with majorMark for the channel, guild or webhook, each of which has its own budgets
	major    string
	token    string
}

const majorMark = "{}"

func (r discordRoute) named(template string) string {
	return strings.Replace(template, majorMark, r.major, 1)
}

func discordRouteOf(r *Request) (found discordRoute) {
	segments := segmentsOf(r)
	segments = segments[slices.Index(segments, "api")+1:]
	if len(segments) > 0 && versionPattern.compiled().MatchString(segments[0]) {
		segments = segments[1:]
	}
	if i := indexOfAny(segments, "webhooks", "interactions"); i >= 0 && i+2 < len(segments) {
		found.token = segments[i+2]
		segments = slices.Delete(segments, i+2, i+3)
	}
	// An emoji or a code may look like a word.
	if i := indexOfAny(segments, "reactions", "invites", "templates"); i >= 0 && i+1 < len(segments) {
		segments[i+1] = "*"
	}
	found.template = operation(r, segments)
	if len(segments) > 1 && indexOfAny(segments, "channels", "guilds", "webhooks") == 0 && len(segments[1]) <= 20 {
		if _, numeric := ratehint.Number(segments[1]); numeric {
			found.major, found.template = segments[1], strings.Replace(found.template, "*", majorMark, 1)
		}
	}
	return found
}

// discordBuckets learns which routes share a budget.
type discordBuckets struct {
	first *lru.Cache[string, string] // the template that each bucket was first seen on
	alias *lru.Cache[string, string] // that template, by any other with the same bucket
}

func (b discordBuckets) learn(r *Reply, u *UsageReport) {
	bucket := ratehint.First(r.Header, "X-Ratelimit-Bucket")
	if bucket == "" || len(bucket) > 64 || r.Request.guessed == "" {
		return
	}
	route := discordRouteOf(r.Request)
	if route.major != "" { // routes without one cannot take the name
		bucket += majorMark
	}
	first, known := b.first.Get(bucket)
	if !known {
		first = route.template
		b.first.Add(strings.Clone(bucket), first)
	}
	if first == route.template {
		b.alias.Remove(first)
	} else {
		b.alias.Add(route.template, first)
	}
	if name := route.named(first); name != r.Request.guessed {
		u.passTo(name, r)
	}
}

func readDiscord(r *Reply) (f fault) {
	body := decodeJSON[struct {
		Code, Message text
		RetryAfter    text `json:"retry_after"`
		Global        flag
	}](r)
	f.ErrorCode = errorCode(body.Code, "", body.Message)
	if r.StatusCode != http.StatusTooManyRequests {
		return f
	}
	f.SubCode = ratehint.First(r.Header, "X-Ratelimit-Scope")
	switch global := bool(body.Global) || f.SubCode == "global" || ratehint.First(r.Header, "X-Ratelimit-Global") == "true"; {
	case mediaType(r.Header) == "text/html", global && bearer(r.Request) == "": // Cloudflare's ban, or the limit of those with no token
		f.SubCode = "address"
	case global:
		f.SubCode = "global"
	case r.Header.Get("X-Ratelimit-Remaining") != "":
		f.SubCode = cmp.Or(f.SubCode, "user")
	}
	// The body is the more exact, but a path with no version may get it in milliseconds.
	exact, _ := ratehint.Delay(string(body.RetryAfter))
	if header, told := ratehint.RetryAfter(r.Header); !told || exact < 100*header {
		f.wait = ratehint.Aged(r.Header, exact)
	}
	return f
}
