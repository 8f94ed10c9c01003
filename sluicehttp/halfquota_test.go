package sluicehttp_test

import (
	"fmt"
	"maps"
	"math"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicehttp"
	"github.com/sluice/sluice/sluicetest"
)

// An enforcer is the rule of a simulated provider, which speaks its profile's dialect.
type enforcer struct {
	line, header string // of a request, with ACCOUNT for its token
	kind         sluice.Kind
	quota, burst int
	per          time.Duration
	// asks, if set, gives the wait that a throttle asks for, from the time until there is room.
	asks func(room time.Duration) time.Duration
	// reword, if set, makes the provider tell less than its dialect does.
	reword func(reply) reply
}

func exactly(room time.Duration) time.Duration { return room }

func inSeconds(room time.Duration) time.Duration {
	return (room + time.Second - 1).Truncate(time.Second)
}

// always is for a wait that is in the provider's documents.
func always(wait time.Duration) func(time.Duration) time.Duration {
	return func(time.Duration) time.Duration { return wait }
}

// without drops the headers that begin so.
func without(prefixes ...string) func(reply) reply {
	return func(r reply) reply {
		for _, prefix := range prefixes {
			maps.DeleteFunc(r.header, func(name string, _ []string) bool { return strings.HasPrefix(name, prefix) })
		}
		return r
	}
}

func withNoWait(r reply) reply {
	if r.status == 429 {
		return googleError(429, "rateLimitExceeded", "Quota exceeded for quota metric 'Writes' and limit 'Writes per minute per user'")
	}
	return r
}

func enforcers() map[string]enforcer {
	const bearer, second, minute = "Authorization: Bearer ACCOUNT", time.Second, time.Minute
	return map[string]enforcer{
		"Nginx":                {"GET /", "", sluice.Bucket, 25, 5, second, nil, nil},
		"Alibaba1688":          {"POST /openapi/param2/1/ns/api/key", "", sluice.Fixed, 10, 0, second, nil, nil},
		"Taobao":               {"POST /?method=m", "", sluice.Fixed, 60, 0, minute, inSeconds, nil},
		"GitHub":               {"GET /search/issues", bearer, sluice.Fixed, 30, 0, minute, exactly, nil},
		"Stripe":               {"POST /v1/charges", bearer, sluice.Bucket, 25, 25, second, nil, nil},
		"Shopify":              {"POST https://ACCOUNT.test/admin/api/2026-10/orders.json", "", sluice.Bucket, 2, 40, second, always(2 * second), nil},
		"OpenAI":               {"POST /v1/moderations", bearer, sluice.Bucket, 60, 60, minute, exactly, without("Retry-After")},
		"Anthropic":            {"POST /v1/messages", "X-Api-Key: ACCOUNT", sluice.Bucket, 50, 50, minute, inSeconds, without("Anthropic-", "Retry-After-Ms")},
		"Google":               {"POST /v1beta/models/m:generateContent", "X-Goog-Api-Key: ACCOUNT", sluice.Fixed, 60, 0, minute, inSeconds, nil},
		"Google, with no wait": {"POST /sheets/v4/spreadsheets", bearer, sluice.Fixed, 60, 0, minute, nil, withNoWait},
		"AWS":                  {"POST /?Action=RunInstances", strings.ReplaceAll(signedFor("ec2"), "SECRET", "ACCOUNT"), sluice.Bucket, 20, 100, second, nil, nil},
		"AmazonSellingPartner": {"GET /orders/v0/orders/902-1", "x-amz-access-token: ACCOUNT", sluice.Bucket, 30, 30, minute, nil, nil},
		"Discord":              {"POST /api/v10/channels/1/messages", "Authorization: Bot ACCOUNT", sluice.Fixed, 5, 0, 5 * second, exactly, nil},
		"Telegram":             {"POST /bot1:ACCOUNT/sendMessage", "", sluice.Sliding, 20, 0, minute, inSeconds, nil},
		"WeChat":               {"POST /cgi-bin/send?access_token=ACCOUNT", "", sluice.Fixed, 100, 0, minute, inSeconds, nil},
		"Feishu":               {"POST /open-apis/im/v1/messages", bearer, sluice.Fixed, 100, 0, minute, inSeconds, nil},
		"DingTalk":             {"POST /topapi/send?access_token=ACCOUNT", "", sluice.Fixed, 20, 0, second, always(second), nil},
		"HubSpot":              {"POST /crm/v3/objects/deals", bearer, sluice.Sliding, 110, 0, 10 * second, nil, nil},
	}
}

// An enforcedAccount has a provider of its own, and a twin that is given the same calls and tells the exact wait.
type enforcedAccount struct {
	provider, twin *sluicetest.Provider
	waits          [][2]time.Time
}

func (e enforcer) account(profile string) *enforcedAccount {
	config := sluicetest.ProviderConfig{
		Dialect: sluicetest.Dialect(profile), Limits: []sluice.Limit{{Kind: e.kind, Quota: e.quota, Burst: e.burst, Per: e.per}},
	}
	return &enforcedAccount{provider: sluicetest.NewProvider(config), twin: sluicetest.NewProvider(config)}
}

func TestAProviderWithHalfTheQuotaLosesNoCallAndIsNeverEarly(t *testing.T) {
	for name, e := range enforcers() {
		inBubble(t, name, func(t *testing.T) {
			const latency, callers = 30 * time.Millisecond, 4
			var mu sync.Mutex
			profile, _, _ := strings.Cut(name, ",")
			accounts, limit := map[string]*enforcedAccount{"one": e.account(profile)}, sluice.Limit{Quota: 2 * e.quota, Per: e.per}
			if strings.Contains(e.line+e.header, "ACCOUNT") {
				accounts["two"], limit.By = e.account(profile), sluice.ByAccount
			}
			r := newRig(t, sluice.Config{Limits: []sluice.Limit{limit}}, sluicehttp.Config{Provider: profiles[profile]()}, func(v visit) reply {
				defer time.Sleep(latency)
				mu.Lock()
				defer mu.Unlock()
				a := accounts[v.Header.Get("Sent-For")]
				for _, wait := range a.waits {
					assert.False(t, v.at.After(wait[0]) && v.at.Before(wait[1]), "a call left %v early", wait[1].Sub(v.at))
				}
				if room, throttled := sluicetest.VerdictOf(a.twin.Call(t.Context(), sluice.Call{})); throttled && e.asks != nil {
					a.waits = append(a.waits, [2]time.Time{v.at.Add(latency), v.at.Add(e.asks(room.RetryAfter))})
				}
				answer := fetch(a.provider, v.Request)
				if e.reword != nil {
					answer = e.reword(answer)
				}
				return answer
			})

			each, start := max(e.quota, e.burst, 25), time.Now()
			if *allRows {
				each *= 5
			}
			var group sync.WaitGroup
			for token := range accounts {
				fill := strings.NewReplacer("ACCOUNT", token).Replace
				for range callers {
					group.Go(func() {
						for range each {
							r.send(fill(e.line), "", fill(e.header), "Sent-For: "+token)
						}
					})
				}
			}
			group.Wait()
			throttles := 0
			for _, a := range accounts {
				assert.Equal(t, callers*each, a.provider.Stats().Served, "calls were lost")
				throttles += a.provider.Stats().Throttled
			}
			allowed := float64(e.burst) + float64(e.quota)*time.Since(start).Seconds()/e.per.Seconds()
			if e.kind != sluice.Bucket {
				allowed = float64(e.quota) * math.Ceil(time.Since(start).Seconds()/e.per.Seconds())
			}
			t.Logf("%s: %d calls, %d throttles, %.0f%% of the real quota", name, len(accounts)*callers*each, throttles, 100*float64(callers*each)/allowed)
		})
	}
}

// Salesforce's rule is on calls open at once, beside a day's.
func TestSalesforceWithHalfTheOpenCallsLosesNone(t *testing.T) {
	inBubble(t, "", func(t *testing.T) {
		const most = 25
		provider := sluicetest.NewProvider(sluicetest.ProviderConfig{
			Dialect: sluicetest.Salesforce, Limits: []sluice.Limit{{Quota: most, Kind: sluice.Concurrent}}, Latency: 30 * time.Millisecond,
			Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				time.Sleep(20*time.Second - 30*time.Millisecond)
				fmt.Fprint(w, "fine")
			}),
		})
		r := newRig(t, sluice.Config{Limits: []sluice.Limit{{Quota: 2 * most, Kind: sluice.Concurrent}}, MaxWait: 10 * time.Minute},
			sluicehttp.Config{Provider: sluicehttp.Salesforce()}, func(v visit) reply { return fetch(provider, v.Request) })
		start := time.Now()
		var group sync.WaitGroup
		for range 2 * most {
			group.Go(func() {
				for range 10 {
					assert.Equal(t, "fine", r.send("POST /services/apexrest/report", "").body)
				}
			})
		}
		group.Wait()
		t.Logf("Salesforce: 500 calls, %d throttles, %.0f%% of the real quota", len(r.seen())-500, 100*400/time.Since(start).Seconds())
	})
}
